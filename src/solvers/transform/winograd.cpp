// winograd: minimal filtering, with the lanes along the channels. A task takes its tiles through
// all three stages while they are in cache.
#include <optional>

#include "core/text.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/slices.hpp"
#include "solvers/transform/refusal.hpp"
#include "solvers/transform/transform_plan.hpp"
#include "solvers/transform/winograd_check.hpp"
#include "solvers/transform/winograd_weights.hpp"

namespace faltung {
namespace {

template <class T>
class WinogradPlan final : public TransformPlan<T> {
  using TransformPlan<T>::p_;
  using TransformPlan<T>::kernels_;
  using Check = WinogradCheck<T>;
  using Limits = WinogradTiling::Limits;

 public:
  WinogradPlan(const ConvProblem& problem, const WinogradTiling& alone, const Machine& machine,
               const PartPlanner& parts)
      : TransformPlan<T>(problem, alone.shared(), machine, parts),
        micro_(machine.micro_kernel<T>()),
        t_(alone),
        weights_(p_, t_, kernels_, micro_, ThreadTeam(machine.resources, alone.cycles()).is_many()),
        weights_are_far_(alone.weights > machine.l2 / 2) {
    const ThreadTeam team(machine.resources, alone.cycles(), this->shared_bytes());
    Limits limits = alone.limits;
    // Each cut of the tiles repeats the work on the weights, so many threads cut the outputs finer.
    limits.narrows = alone.own_weights && team.is_many();
    t_ = balance_tasks(
        alone, limits, {&Limits::tiles, &Limits::outs}, team, machine, [&](const Limits& most) {
          return WinogradTiling(problem, machine, alone.axes, most, alone.own_weights);
        });
    this->summarize(team, machine.bytes(t_.scratch()), t_.tasks(),
                    t_.own_weights ? 0 : weights_.tasks(),
                    concat("winograd ", name_of(t_.axes), ' ', t_.panel));
    positions_ = t_.patch.window_strides();
    if (t_.checked) check_.emplace(p_, t_, kernels_);
  }

  std::string describe() const override {
    return concat(name_of(t_.axes), "; ", counted(t_.tasks(), "task"), " of ", t_.tiles,
                  " tiles by ", t_.outs.size, " outputs",
                  t_.own_weights ? "; each transforms its weights" : "",
                  t_.staged ? "; the result is staged" : "");
  }

 private:
  void transform_weights(Source weight, T* transformed, const Context& context) const override {
    if (t_.checked) choose_scales(weight, transformed, context);
    if (t_.own_weights) return;
    this->share(context, weights_.tasks(), [&](Index task, T* scratch) {
      weights_.transform_share(weight, task, transformed, scratch);
    });
    for (Index group = 0; t_.checked && group < p_.groups; ++group)
      add_up_shares(Survey<T>(t_, transformed, group), t_);
  }

  /// Of the channels, and then of the filters.
  void choose_scales(Source weight, T* transformed, const Context& context) const {
    const auto survey = [&](Index group) { return Survey<T>(t_, transformed, group); };
    const Index slices = ceil_div(p_.in_channels, WinogradTiling::weight_slice);
    this->share(context, p_.groups * slices, [&](Index task, T* scratch) {
      weights_.sample_channels(weight, task / slices, task % slices, survey(task / slices),
                               scratch);
    });
    for (Index group = 0; group < p_.groups; ++group)
      scale_channels(survey(group), p_.in_channels, t_);
    const Index panels = ceil_div(p_.out_channels, t_.panel);
    this->share(context, p_.groups * panels, [&](Index task, T* scratch) {
      weights_.sample_filters(weight, task / panels, task % panels * t_.panel,
                              survey(task / panels), scratch);
    });
    for (Index group = 0; group < p_.groups; ++group) scale_filters(survey(group));
  }

  /// The parts of a thread's scratch.
  struct Scratch {
    T* patch;
    T* products;
    T* inputs;
    T* tile;
    T* staging;
    typename Check::Scratch check;
    T* weights;
    T* taps;

    Scratch(const WinogradTiling& t, std::byte* bytes)
        : patch(reinterpret_cast<T*>(bytes)),
          products(patch),
          inputs(patch + t.patch_size),
          tile(inputs + t.points * t.input_point),
          staging(tile + t.tile_size),
          check(t, staging + t.staging_size),
          weights(check.l1 + t.check_size),
          taps(weights + t.points * t.weight_point) {}
  };

  void run_task(const Operands& operands, Index task, RepairBudget& budget,
                const Worker& worker) const override {
    const Box box = t_.boxes.take(task);
    Box covering = box;
    for (int axis = 1; axis < pixel_axes; ++axis) {
      const Range sums = covered(p_.pool[axis - 1], box[axis]);
      const Index pitch = t_.axes[axis - 1].pitch();
      covering[axis].first = sums.first / pitch * pitch;
      covering[axis].size = round_up(sums.end(), pitch) - covering[axis].first;
    }
    const Range outs = t_.outs.take(task);
    const Index group = task;

    const Scratch scratch(t_, worker.scratch);
    // The tasks only read it.
    const Survey<T> survey(t_, static_cast<T*>(const_cast<void*>(operands.packed)), group);
    Index tiles = 0;
    for (Index number = 0; number < t_.gathered.count; ++number) {
      const Range ins = t_.gathered[number];
      const Index first = group * p_.in_channels + ins.first;
      t_.patch.gather(kernels_, Source(operands.input, p_.types.input) + first * p_.input.channel,
                      ins.size, covering, number > 0, scratch.patch);
      const Range values = t_.gathered.count > 1 ? ins : Range{0, t_.width};  // Of each position.
      if (check_) check_->measure_patch(scratch.patch, covering, values, survey, scratch.check);
      tiles = transform_patch<Stage::inputs_to_points>(
          kernels_, t_.axes, covering, scratch.patch, positions_, values.size, t_.slice,
          scratch.tile, scratch.inputs + values.first, {t_.input_point, t_.input_row, t_.width});
    }
    if (check_) check_->add_up_windows(covering, scratch.check);
    for (Index out = outs.first; out < outs.end() && !budget.has_failed(); out += t_.block) {
      const Index count = std::min(t_.block, outs.end() - out);
      if (!multiply(operands, group, {out, count}, tiles, survey, scratch, worker)) break;
      const typename Check::Filters filters = {
          group,
          {out, count},
          survey.filter_scales + out,
          t_.own_weights ? Rows<const T>{scratch.check.findings, t_.block}
                         : Rows<const T>{survey.findings + out, survey.row}};
      const BoxResult<T> result(p_, kernels_, operands, {group * p_.out_channels + out, count}, box,
                                {t_.staged ? scratch.staging : nullptr,
                                 PixelStrides(t_.block, t_.sums, Layout::channels_last)});
      result.load_residual();
      transform_output(operands, covering, scratch, filters, result, budget);
      result.store();
    }
  }

  /// Returns false if the call was cancelled.
  bool multiply(const Operands& operands, Index group, Range outs, Index tiles,
                const Survey<T>& survey, const Scratch& scratch, const Worker& worker) const {
    const Source given(operands.weight, p_.types.weight);
    const bool surveys = check_ && t_.own_weights;
    if (surveys) std::fill_n(scratch.check.findings, finding_count * t_.block, 0);
    for (Index number = 0; number < t_.chunk_count(); ++number) {
      if (number % 4 == 3 && worker.cancelled()) return false;
      const Range chunk = t_.chunk(number);
      const Index point_weights = t_.own_weights ? t_.weight_point : chunk.size * t_.block;
      Product<T> product;
      product.rows = tiles;
      product.columns = outs.size;
      product.depth = chunk.size;
      product.a = {scratch.inputs + chunk.first, t_.input_row, 1};
      product.b = {scratch.weights, t_.panel, chunk.size * t_.panel};
      product.c = {scratch.products, t_.block};
      product.accumulate = number > 0;
      product.repeat = {
          .size = t_.points, .a = t_.input_point, .b = point_weights, .c = t_.product_point};
      if (t_.own_weights) {
        weights_.transform_chunk(given, group, outs, chunk, {scratch.weights, point_weights},
                                 survey, scratch.check.findings, scratch.taps);
        product.prefetch = weights_.read_after(given, group, outs.first, number);
      } else {
        product.b.data = static_cast<const T*>(operands.packed) +
                         weights_.chunk_offset(group, outs.first, chunk);
        if (weights_are_far_) {
          product.prefetch = {.data = product.b.data + point_weights,
                              .rows = 1,
                              .width = point_weights,
                              .repeat = point_weights};
        }
      }
      micro_.multiply(product);
    }
    if (surveys) conclude<T>({scratch.check.findings, t_.block}, t_.block, t_);
    return true;
  }

  void transform_output(const Operands& operands, const Box& covering, const Scratch& scratch,
                        const typename Check::Filters& filters, const BoxResult<T>& result,
                        RepairBudget& budget) const {
    const Index outs = filters.outs.size;
    const Extent points = each_axis(t_.axes, &WinogradAxis::points);
    const Extent point_strides = strides_of(points, t_.product_point);
    const Grid<T> held = {scratch.tile, strides_of(points, t_.slice)};
    const PixelStrides& strides = result.strides();
    const bool stream = t_.stream && reinterpret_cast<std::uintptr_t>(result.data()) % 64 == 0;
    bool finite = true;
    for_each_tile(t_.axes, covering, [&](Index tile, Index image, const Extent& origin) {
      if (budget.has_failed()) return;
      const T* from = held.data;
      T* to = result.data() + image * strides.pixel[0];
      std::array<CopyAxis, spatial_axes> wanted;  // The tile's outputs that lie in the box.
      for (int at = 0; at < spatial_axes; ++at) {
        const WinogradAxis& axis = t_.axes[at];
        const Range box = result.box()[at + 1];
        const Index start = covering[at + 1].first + origin[at] - box.first;
        const bool inside = start >= 0 && start + (axis.outputs - 1) * axis.shift < box.size;
        const Range steps = inside ? Range{0, axis.outputs}
                                   : steps_within(start, axis.shift, axis.outputs, 0, box.size);
        if (steps.size == 0) return;
        wanted[at] = {steps.size, held.strides[at], axis.shift * strides.pixel[at + 1]};
        from += steps.first * held.strides[at];
        to += (start + steps.first * axis.shift) * strides.pixel[at + 1];
      }
      const auto measured = check_ ? check_->measure_tile(covering, image, origin, scratch.check)
                                   : typename Check::Tile{};
      for (Index done = 0; done < outs; done += t_.slice) {
        const Index width = std::min(t_.slice, outs - done);
        const T* products = scratch.products + tile * t_.block + done;
        transform_tile<Stage::points_to_outputs, T>(kernels_, t_.axes, {products, point_strides},
                                                    held, held, width);
        if (check_)
          check_->check(operands, measured, filters.part({done, width}), products, held.data,
                        scratch.check, budget);
        for (Index z = 0; z < wanted[0].size; ++z) {
          finite &= kernels_.transforms.finish(
              {from + z * wanted[0].from, to + z * wanted[0].to + done, wanted[1], wanted[2], width,
               result.post_ops(done), p_.epilogue.residual, stream});
        }
      }
    });
    if (stream) kernels_.end_streaming();
    if (!finite) budget.spoilt = true;
  }

  const MicroKernel<T>& micro_;
  WinogradTiling t_;
  WinogradWeights<T> weights_;
  std::optional<Check> check_;
  bool weights_are_far_;
  PixelStrides positions_;  ///< Of the patch.
};

Offer offer_unsliced_winograd(const ConvProblem& p, const BidRequest& request) {
  const Machine machine(request.resources, p);
  const auto tiling = WinogradTiling::choose(p, machine, request.to_beat);
  if (!tiling && request.to_beat < any_cost) return Bid{};
  if (!tiling) return Refusal{"needs a kernel that is longer than the stride"};
  return Bid{tiling->cost(), machine.bytes(tiling->scratch() + (p.prepared ? 0 : tiling->shared())),
             builder<WinogradPlan>(p, *tiling, machine, std::cref(request.parts))};
}

}  // namespace

Offer offer_winograd(const ConvProblem& problem, const BidRequest& request) {
  if (auto refusal = refuse_transform(problem, request.resources)) return *std::move(refusal);
  return offer_in_slices(problem, request, offer_unsliced_winograd);
}

}  // namespace faltung
