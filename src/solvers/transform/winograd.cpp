// winograd: minimal filtering, which reduces a convolution to a batch of matrix products. F(m, r)
// computes a *tile* of m outputs of a filter w of r taps from n = m + r - 1 inputs x:
//
//     y = A^T [the sum over the input channels of (G w) . (B^T x)]
//
// The dot is an element-wise product, which takes n multiplications in place of m r. Its n elements
// are the tile's *points*. With several axes, each matrix is applied along each axis. At one point,
// the sums of many tiles and output channels are a matrix product. Its depth is the input channels,
// times the parts into which a strided or long kernel is cut (see WinogradAxis).
//
//     transform the weights: G w                                  a layer does this ahead
//     for each task: a box of tiles x some output channels        the threads share out these
//       copy the input under the box into a padded patch
//       for each tile: B^T x
//       for each block of output channels
//         for each chunk of the depth
//           G w of the chunk, if not done above                   see WeightTransform
//           for each point: [tiles x chunk] [chunk x block]       the micro-kernel runs this
//         for each tile: A^T, the accuracy check, the post-ops
//
// A task thus takes its tiles through all three stages while they are in cache. The lanes of a
// vector always run along the channels. winograd_search.cpp chooses m and r, winograd_tiling.hpp
// holds the sizes of these loops, and accuracy_check.hpp explains the check. The threads may also
// share one box's tiles (winograd_team.hpp), and the sums may be paired (winograd_strips.hpp).
#include <optional>

#include "core/text.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/transform/bidding.hpp"
#include "solvers/transform/transform_plan.hpp"
#include "solvers/transform/winograd_check.hpp"
#include "solvers/transform/winograd_strips.hpp"
#include "solvers/transform/winograd_team.hpp"
#include "solvers/transform/winograd_weights.hpp"

namespace faltung {
namespace {

template <class T>
class WinogradPlan final : public TransformPlan<T> {
  using TransformPlan<T>::p_;
  using TransformPlan<T>::kernels_;
  using Check = WinogradCheck<T>;

 public:
  /// `alone` is the tiling for one thread. The plan cuts it finer for the thread team.
  WinogradPlan(const ConvProblem& problem, const WinogradTiling& alone, const Machine& machine,
               const PartPlanner& parts)
      : TransformPlan<T>(problem, alone.shared(), machine, parts),
        micro_(machine.micro_kernel<T>()),
        t_(tiling_for_team(problem, alone, machine, this->shared_bytes())),
        strips_(t_, kernels_),
        weights_(p_, t_, kernels_, micro_, ThreadTeam(machine.resources, alone.cycles()).is_many()),
        prefetches_weights_(alone.weights > machine.l2 / 2),
        shared_tile_bytes_(machine.bytes(t_.shared_tiles())) {
    const ThreadTeam team(machine.resources, alone.cycles(),
                          this->shared_bytes() + shared_tile_bytes_);
    this->summarize(team, machine.bytes(t_.scratch()), t_.tasks(),
                    t_.weights_on_the_fly() ? 0 : weights_.tasks(),
                    concat("winograd ", name_of(t_.axes), ' ', t_.panel, ' ', micro_.shape.name,
                           t_.weights_late() ? concat(" late ", kernels_.lanes) : "",
                           t_.is_paired() ? concat(" paired ", kernels_.lanes) : ""),
                    shared_tile_bytes_);
    patch_strides_ = t_.patch.window_strides();
    if (t_.checked) check_.emplace(p_, t_, kernels_);
  }

  std::string describe() const override {
    return concat(
        name_of(t_.axes), "; ", counted(t_.tasks(), "task"), " of ", t_.tiles, " tiles by ",
        t_.outs.size, " outputs",
        t_.weights_on_the_fly() || t_.weights_late() ? "; each transforms its weights" : "",
        t_.limits.shares_tiles ? "; the threads share the tiles" : "",
        t_.is_paired() ? "; the sums are paired" : "", t_.staged ? "; the result is staged" : "");
  }

 private:
  void transform_weights(Source weight, T* transformed, const Context& context) const override {
    if (t_.checked) choose_scales(weight, transformed, context);
    if (t_.weights_on_the_fly()) return;
    this->for_each_task(context, weights_.tasks(), [&](Index task, T* scratch) {
      weights_.transform_share(weight, task, transformed, scratch);
    });
    if (t_.is_paired()) {
      this->for_each_task(context, p_.groups * ceil_div(p_.out_channels, t_.panel),
                          [&](Index task, T* /*scratch*/) {
                            weights_.balance_panels(strips_.kernel(), task, transformed);
                          });
    }
    for (Index group = 0; t_.checked && group < p_.groups; ++group)
      add_up_shares(WeightStats<T>(t_, transformed, group), t_);
  }

  /// Chooses the scales by which the check normalizes the weights: first those of the input
  /// channels, and then those of the filters. See winograd_weight_stats.hpp.
  void choose_scales(Source weight, T* transformed, const Context& context) const {
    const auto stats = [&](Index group) { return WeightStats<T>(t_, transformed, group); };
    const Index slices = ceil_div(p_.in_channels, WinogradTiling::weight_slice);
    this->for_each_task(context, p_.groups * slices, [&](Index task, T* scratch) {
      weights_.sample_channels(weight, task / slices, task % slices, stats(task / slices), scratch);
    });
    for (Index group = 0; group < p_.groups; ++group)
      scale_channels(stats(group), p_.in_channels, t_);
    const Index panels = ceil_div(p_.out_channels, t_.panel);
    this->for_each_task(context, p_.groups * panels, [&](Index task, T* scratch) {
      weights_.sample_filters(weight, task / panels, task % panels * t_.panel, stats(task / panels),
                              scratch);
    });
    for (Index group = 0; group < p_.groups; ++group) scale_filters(stats(group));
  }

  /// The parts of a thread's scratch.
  struct Scratch {
    T* patch;     ///< The input under the box is gathered here.
    T* products;  ///< The sums at the points overwrite the patch.
    T* batch;     ///< A few tiles pass through here on their way to the paired kernel's strips.
    T* inputs;    ///< This holds B^T x of every tile.
    T* tile;      ///< One slice of one tile passes through here from axis to axis.
    T* staging;   ///< A result that cannot be written in place is formed here.
    typename Check::Scratch check;
    T* weights;  ///< This holds G w of one chunk, if a task forms it.
    T* taps;     ///< The weights are gathered here for that transform.

    /// `shared` is the transformed input, if the threads share it.
    Scratch(const WinogradTiling& t, std::byte* bytes, T* shared = nullptr)
        : patch(reinterpret_cast<T*>(bytes)),
          products(patch),
          batch(patch + t.patch_size),
          inputs(batch + (t.is_paired() ? t.points * t.input_point_stride : 0)),
          tile(inputs + (shared != nullptr ? 0 : t.inputs_size)),
          staging(tile + t.tile_size),
          check(t, staging + t.staging_size),
          weights(check.l1 + t.check_size),
          taps(weights + t.points * t.weight_point_stride) {
      if (shared != nullptr) inputs = shared;
    }
  };

  /// One box of one group.
  struct Place {
    Index group;
    Box box;       ///< It counts pooled outputs.
    Box covering;  ///< These are the whole tiles that hold the sums under the box.
    Index tiles;
    WeightStats<T> stats;
  };

  Place place_of(const Operands& operands, const Box& box, Index group) const {
    // The cast is safe, since the tasks only read the statistics.
    const WeightStats<T> stats(t_, static_cast<T*>(const_cast<void*>(operands.packed)), group);
    Place place = {group, box, box, box[0].size, stats};
    for (int axis = 1; axis < pixel_axes; ++axis) {
      const Range sums = covered(p_.pool[axis - 1], box[axis]);
      const Index pitch = t_.axes[axis - 1].pitch();
      Range& covering = place.covering[axis];
      covering.first = sums.first / pitch * pitch;
      covering.size = round_up(sums.end(), pitch) - covering.first;
      place.tiles *= t_.axes[axis - 1].tiles_in(covering.size);
    }
    return place;
  }

  void run_task(const Operands& operands, Index task, RepairBudget& budget,
                const Worker& worker) const override {
    const Box box = t_.boxes.take(task);
    const Range outs = t_.outs.take(task);
    const Place place = place_of(operands, box, task);
    const Scratch scratch(t_, worker.scratch);
    for (Index number = 0; number < t_.patch_channels.count; ++number)
      transform_input(operands, place, number, number > 0, scratch);
    form_outputs(operands, place, outs, scratch, budget, worker);
  }

  void run_tasks(const Operands& operands, RepairBudget& budget,
                 const Context& context) const override {
    if (!t_.limits.shares_tiles) return TransformPlan<T>::run_tasks(operands, budget, context);
    T* const inputs = reinterpret_cast<T*>(context.workspace.data());
    // Each block of input channels leaves its own two norms for each position.
    const Rows<T> norms = {inputs + t_.inputs_size, 2 * t_.norms_size};
    Context rest = context;
    rest.workspace = context.workspace.subspan(shared_tile_bytes_);
    const auto share_out = [&](Index tasks, const auto& body) {
      const Division& team = this->division();
      const auto threads = static_cast<int>(std::min<Index>(team.threads, tasks));
      parallel_for(rest, {tasks, threads, team.scratch_bytes},
                   [&](Index task, const Worker& worker) {
                     body(task, Scratch(t_, worker.scratch, inputs), worker);
                   });
    };
    for (Index number = 0; number < t_.box_count() && !budget.is_exhausted(); ++number) {
      Index digits = number;
      const Box box = t_.boxes.take(digits);
      const Place place = place_of(operands, box, digits);  // What remains is the group.
      share_out(t_.patch_channels.count, [&](Index task, Scratch scratch, const Worker&) {
        scratch.check.l1 = norms.data + task * norms.stride;
        scratch.check.squares = scratch.check.l1 + t_.norms_size;
        transform_input(operands, place, task, false, scratch);
      });
      share_out(t_.outs.count, [&](Index task, const Scratch& scratch, const Worker& worker) {
        for (Index block = 0; check_ && block < t_.patch_channels.count; ++block) {
          const CopyAxis run = {norms.stride, 1, 1};
          (block == 0 ? kernels_.copy : kernels_.add)(norms.data + block * norms.stride,
                                                      scratch.check.l1, &run, 1);
        }
        form_outputs(operands, place, t_.outs[task], scratch, budget, worker);
      });
    }
  }

  /// Applies B^T to one block of the input channels. If it `follows` another block in this scratch,
  /// the patch has its padding already, and the norms are added to.
  void transform_input(const Operands& operands, const Place& place, Index block, bool follows,
                       const Scratch& scratch) const {
    const Range ins = t_.patch_channels[block];
    const Index first = place.group * p_.in_channels + ins.first;
    t_.patch.gather(kernels_, Source(operands.input, p_.types.input) + first * p_.input.channel,
                    ins.size, place.covering, follows, scratch.patch);
    // These are the values of each position that this patch holds.
    const Range values = t_.patch_channels.count > 1 ? ins : Range{0, t_.width};
    if (check_)
      check_->measure_patch(scratch.patch, place.covering, values, follows, place.stats,
                            scratch.check);
    constexpr Stage stage = Stage::inputs_to_points;
    if (!t_.is_paired()) {
      transform_patch<stage>(kernels_, t_.axes, place.covering, scratch.patch, patch_strides_,
                             values.size, t_.slice, scratch.tile, scratch.inputs + values.first,
                             {t_.input_point_stride, t_.input_row_stride, t_.width});
      return;
    }
    const auto transform = tile_transform<stage>(kernels_, t_.axes, patch_strides_, values.size,
                                                 t_.slice, scratch.tile, t_.input_point_stride);
    for_each_piece<stage>(
        t_.axes, place.covering, patch_strides_, {.point = 0, .tile = 1, .piece = 0},
        [&](Index from, Index tile) {
          const Index row = tile % t_.strip_batch;
          transform(scratch.patch + from, scratch.batch + row * t_.input_row_stride);
          if (row + 1 == t_.strip_batch || tile + 1 == place.tiles)
            strips_.pack(scratch.batch, {tile - row, row + 1}, values, scratch.inputs);
        });
  }

  /// Takes the transformed input of a box to some of its output channels.
  void form_outputs(const Operands& operands, const Place& place, Range outs,
                    const Scratch& scratch, RepairBudget& budget, const Worker& worker) const {
    const auto& [group, box, covering, tiles, stats] = place;
    if (check_) check_->add_up_windows(covering, scratch.check);
    for (Index out = outs.first; out < outs.end() && !budget.is_exhausted(); out += t_.block) {
      const Index count = std::min(t_.block, outs.end() - out);
      if (!multiply(operands, group, {out, count}, tiles, stats, scratch, worker)) break;
      const typename Check::Filters filters = {
          group,
          {out, count},
          stats.filter_scales + out,
          t_.weights_on_the_fly() ? Rows<const T>{scratch.check.statistics, t_.block}
                                  : Rows<const T>{stats.statistics + out, stats.row_stride}};
      const BoxResult<T> result(p_, kernels_, operands, {group * p_.out_channels + out, count}, box,
                                {t_.staged ? scratch.staging : nullptr,
                                 PixelStrides(t_.block, t_.sums, Layout::channels_last)});
      result.load_residual();
      transform_output(operands, covering, scratch, filters, result, budget);
      result.store();
    }
  }

  /// Forms the sums at all points of the tiles, for one block of output channels. Returns false if
  /// the call was cancelled.
  bool multiply(const Operands& operands, Index group, Range outs, Index tiles,
                const WeightStats<T>& stats, const Scratch& scratch, const Worker& worker) const {
    const Source given(operands.weight, p_.types.weight);
    const bool measures_weights = check_ && t_.weights_on_the_fly();
    if (measures_weights) std::fill_n(scratch.check.statistics, statistic_count * t_.block, 0);
    for (Index number = 0; number < t_.chunk_count(); ++number) {
      if (number % 4 == 3 && worker.cancelled()) return false;
      const Range chunk = t_.chunk(number);
      const Index point_weights =
          t_.weights_on_the_fly() ? t_.weight_point_stride : weights_.point_size(chunk);
      Product<T> product;
      product.rows = tiles;
      product.columns = outs.size;
      product.depth = chunk.size;
      product.a = {scratch.inputs + chunk.first, t_.input_row_stride, 1};
      product.b = {scratch.weights, t_.panel, chunk.size * t_.panel};
      product.c = {scratch.products, t_.block};
      product.accumulate = number > 0;
      product.repeat = {.size = t_.points,
                        .a = t_.input_point_stride,
                        .b = point_weights,
                        .c = t_.product_point_stride};
      if (t_.weights_late()) {
        multiply_late(product,
                      static_cast<const T*>(operands.packed) +
                          weights_.chunk_offset(group, outs.first, chunk),
                      scratch.weights);
        continue;
      }
      if (t_.weights_on_the_fly()) {
        weights_.transform_chunk(given, group, outs, chunk, {scratch.weights, point_weights}, stats,
                                 scratch.check.statistics, scratch.taps);
        product.prefetch = weights_.prefetch_for(given, group, outs.first, number);
      } else {
        product.b.data = static_cast<const T*>(operands.packed) +
                         weights_.chunk_offset(group, outs.first, chunk);
        if (prefetches_weights_) {
          product.prefetch = {.data = product.b.data + point_weights,
                              .rows = 1,
                              .width = point_weights,
                              .repeat = point_weights};
        }
      }
      t_.is_paired() ? strips_.multiply(scratch.inputs, number, product) : micro_.multiply(product);
    }
    if (measures_weights) derive_bounds<T>({scratch.check.statistics, t_.block}, t_.block, t_);
    return true;
  }

  /// Runs a chunk's products panel by panel and row of points by row, each just after the transform
  /// of its weights into `points`.
  void multiply_late(const Product<T>& all, const T* taps, T* points) const {
    const Index row_points = t_.axes[2].points;
    const Index panel_taps = all.depth * t_.panel * t_.taps;
    const Index share = ceil_div(panel_taps, t_.points);  // Each product prefetches so much.
    Product<T> product = all;
    product.b = {points, t_.panel};
    product.repeat.size = row_points;
    product.repeat.b = t_.weight_point_stride;
    for (Index out = 0; out < all.columns; out += t_.panel, taps += panel_taps) {
      product.columns = std::min(t_.panel, all.columns - out);
      for (Index row = 0; row < t_.points / row_points; ++row) {
        const Index point = row * row_points;
        weights_.transform_late(taps, all.depth, row, {points, t_.weight_point_stride});
        product.a.data = all.a.data + point * all.repeat.a;
        product.c.data = all.c.data + point * all.repeat.c + out;
        product.prefetch = {
            .data = taps + panel_taps + point * share, .rows = 1, .width = share, .repeat = share};
        micro_.multiply(product);
      }
    }
  }

  /// Applies A^T to each tile of a block, checks the outputs, and writes those that lie in the box.
  void transform_output(const Operands& operands, const Box& covering, const Scratch& scratch,
                        const typename Check::Filters& filters, const BoxResult<T>& result,
                        RepairBudget& budget) const {
    const Index outs = filters.outs.size;
    const Extent points = each_axis(t_.axes, &WinogradAxis::points);
    const Extent point_strides = strides_of(points, t_.product_point_stride);
    const Grid<T> buffer = {scratch.tile, strides_of(points, t_.slice)};
    const PixelStrides& strides = result.strides();
    const bool stream = t_.stream && reinterpret_cast<std::uintptr_t>(result.data()) % 64 == 0;
    bool finite = true;
    for_each_tile(t_.axes, covering, [&](Index tile, Index image, const Extent& origin) {
      if (budget.is_exhausted()) return;
      const T* from = buffer.data;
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
        wanted[at] = {steps.size, buffer.strides[at], axis.shift * strides.pixel[at + 1]};
        from += steps.first * buffer.strides[at];
        to += (start + steps.first * axis.shift) * strides.pixel[at + 1];
      }
      const auto measured = check_ ? check_->measure_tile(covering, image, origin, scratch.check)
                                   : typename Check::Tile{};
      for (Index done = 0; done < outs; done += t_.slice) {
        const Index width = std::min(t_.slice, outs - done);
        const T* products = scratch.products + tile * t_.block + done;
        transform_tile<Stage::points_to_outputs, T>(kernels_, t_.axes, {products, point_strides},
                                                    buffer, buffer, width);
        if (check_)
          check_->check(operands, measured, filters.part({done, width}), products, buffer.data,
                        scratch.check, budget);
        for (Index z = 0; z < wanted[0].size; ++z) {
          finite &= kernels_.transforms.finish(
              {from + z * wanted[0].from, to + z * wanted[0].to + done, wanted[1], wanted[2], width,
               result.post_ops(done), p_.epilogue.residual, stream});
        }
      }
    });
    if (stream) kernels_.end_streaming();
    if (!finite) budget.wrote_nan = true;
  }

  const MicroKernel<T>& micro_;
  WinogradTiling t_;
  WinogradStrips<T> strips_;
  WinogradWeights<T> weights_;
  std::optional<Check> check_;

  /// It is true if the transformed weights are too large to stay in L2.
  bool prefetches_weights_;

  std::size_t shared_tile_bytes_;
  PixelStrides patch_strides_;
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
  return offer_transform(problem, request, offer_unsliced_winograd);
}

}  // namespace faltung
