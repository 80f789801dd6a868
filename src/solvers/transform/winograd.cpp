// winograd: minimal filtering, with the lanes along the channels. A task takes its tiles through
// all three stages while they are in cache.
#include "kernels/winograd_matrices.hpp"
#include "solvers/box_result.hpp"
#include "solvers/offers.hpp"
#include "solvers/transform/transform_plan.hpp"
#include "solvers/transform/winograd_weights.hpp"

namespace faltung {
namespace {

/// The values of a tile, each a run of channels.
template <class T>
struct Grid {
  T* data;
  Extent strides;
};

Index dot(const Extent& a, const Extent& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

template <class T>
class WinogradPlan final : public TransformPlan<T> {
  using TransformPlan<T>::p_;
  using TransformPlan<T>::kernels_;
  using Limits = WinogradTiling::Limits;

 public:
  WinogradPlan(const ConvProblem& problem, const WinogradTiling& alone, const Machine& machine,
               const PartPlanner& parts)
      : TransformPlan<T>(problem, alone.weights, machine, parts),
        t_(alone),
        weights_(p_, t_, kernels_),
        weights_are_far_(alone.weights > machine.l2 / 2) {
    const Crew crew(machine.resources, alone.cycles(), this->shared_bytes());
    t_ = share_out(alone, alone.limits, {&Limits::tiles, &Limits::outs}, crew, machine,
                   [&](const Limits& most) {
                     return WinogradTiling(problem, machine, alone.axes, most, alone.own_weights);
                   });
    this->summarize(crew, machine.bytes(t_.scratch()), t_.tasks(),
                    t_.own_weights ? 0 : weights_.tasks(),
                    concat("winograd ", t_.shape(), ' ', t_.panel));
    positions_ = t_.patch.window_strides();
    for (int at = 0; at < spatial_axes; ++at) {
      if (t_.axes[at].points > 1) last_transformed_ = at;
    }
  }

  std::string describe() const override {
    return concat(t_.shape(), "; ", t_.tasks(), " tasks of ", t_.tiles, " tiles by ", t_.outs.size,
                  " outputs", t_.own_weights ? "; each transforms its weights" : "",
                  t_.staged ? "; the result is staged" : "");
  }

 private:
  void transform_weights(Source weight, Index task, T* transformed, T* scratch) const override {
    weights_.transform_share(weight, task, transformed, scratch);
  }

  /// Calls visit(number, image, origin) for each tile of `covering`, counting from its corner.
  template <class Visit>
  Index for_each_tile(const Box& covering, const Visit& visit) const {
    const auto along = [&](int at, const auto& inner) {
      const WinogradAxis& axis = t_.axes[at];
      const Index interleaved = axis.points == 1 ? 1 : axis.shift;
      for (Index start = 0; start < covering[at + 1].size; start += axis.pitch()) {
        for (Index phase = 0; phase < interleaved; ++phase) inner(start + phase);
      }
    };
    Index number = 0;
    for (Index image = 0; image < covering[0].size; ++image) {
      along(0, [&](Index z) {
        along(1, [&](Index y) {
          along(2, [&](Index x) { visit(number++, image, Extent{z, y, x}); });
        });
      });
    }
    return number;
  }

  /// Takes a tile through each transformed axis in turn. All but the last pass end in `held`. It
  /// rounds the width up to whole vectors, since a load after a partial store has to wait for the
  /// cache. The surplus lanes stay in scratch, and are overwritten or never read.
  template <bool ToPoints>
  void transform(Grid<const T> from, const Grid<T>& held, const Grid<T>& to, Index width) const {
    Extent sizes = t_.each_axis(&WinogradAxis::points);
    for (int at = 0; at <= last_transformed_; ++at) {
      const auto points = static_cast<int>(t_.axes[at].points);
      if (points == 1) continue;
      const Grid<T>& next = at == last_transformed_ ? to : held;
      const int across = at == 2 ? 1 : 2;
      const int outer = at == 0 ? 1 : 0;
      Lines<T> lines = {from.data,
                        next.data,
                        {1, from.strides[at], next.strides[at]},
                        {sizes[across], from.strides[across], next.strides[across]},
                        round_up(width, kernels_.lanes)};
      for (Index done = 0; done < sizes[outer]; ++done) {
        if constexpr (ToPoints) {
          kernels_.transforms.to_points(lines, points);
        } else {
          kernels_.transforms.from_points(lines, points, static_cast<int>(t_.axes[at].outputs));
        }
        lines.from += from.strides[outer];
        lines.to += next.strides[outer];
      }
      if (!ToPoints) sizes[at] = t_.axes[at].outputs;
      from = {next.data, next.strides};
    }
  }

  /// The parts of a thread's scratch.
  struct Scratch {
    T* patch;
    T* products;
    T* inputs;
    T* tile;
    T* staging;
    T* weights;
    T* taps;

    Scratch(const WinogradTiling& t, std::byte* bytes)
        : patch(reinterpret_cast<T*>(bytes)),
          products(patch),
          inputs(patch + t.patch_size),
          tile(inputs + t.points * t.input_point),
          staging(tile + t.tile_size),
          weights(staging + t.staging_size),
          taps(weights + t.points * t.weight_point) {}
  };

  bool run_task(const Operands& operands, Index task, const Worker& worker) const override {
    Box box;
    Box covering;
    for (int axis = innermost; axis >= 0; --axis) {
      covering[axis] = box[axis] = t_.boxes[axis].take(task);
      if (axis == 0) continue;
      const Range sums = covered(p_.pool[axis - 1], box[axis]);
      const Index pitch = t_.axes[axis - 1].pitch();
      covering[axis].first = sums.first / pitch * pitch;
      covering[axis].size = round_up(sums.end(), pitch) - covering[axis].first;
    }
    const Range outs = t_.outs.take(task);
    const Index group = task;

    const Scratch scratch(t_, worker.scratch);
    Index tiles = 0;
    for (Index number = 0; number < t_.gathered.count; ++number) {
      const Range ins = t_.gathered[number];
      const Index first = group * p_.in_channels + ins.first;
      t_.patch.gather(kernels_, Source(operands.input, p_.dtype) + first * p_.input.channel,
                      ins.size, covering, number > 0, scratch.patch);
      tiles = transform_input(covering, t_.gathered.count > 1 ? ins : Range{0, t_.width}, scratch);
    }
    bool finite = true;
    for (Index out = outs.first; out < outs.end(); out += t_.block) {
      const Index count = std::min(t_.block, outs.end() - out);
      if (!multiply(operands, group, {out, count}, tiles, scratch, worker)) break;
      const BoxResult<T> result(p_, kernels_, operands, {group * p_.out_channels + out, count}, box,
                                {t_.staged ? scratch.staging : nullptr,
                                 PixelStrides(t_.block, t_.sums, Layout::channels_last)});
      result.start();
      finite = transform_output(covering, scratch, count, result) && finite;
      result.deliver();
    }
    return finite;
  }

  /// The patch holds these `values` of each position. Returns the number of tiles.
  Index transform_input(const Box& covering, Range values, const Scratch& scratch) const {
    const Extent points = t_.each_axis(&WinogradAxis::points);
    const Extent positions = {positions_.pixel[1], positions_.pixel[2], positions_.pixel[3]};
    Extent steps;
    Extent piece_steps;
    for (int at = 0; at < spatial_axes; ++at) {
      steps[at] = positions[at] * t_.axes[at].shift;
      piece_steps[at] = steps[at] * t_.axes[at].taps;
    }
    const Grid<T> held = {scratch.tile, strides_of(points, t_.slice)};
    const Extent point_strides = strides_of(points, t_.input_point);
    return for_each_tile(covering, [&](Index tile, Index image, const Extent& origin) {
      const T* from = scratch.patch + image * positions_.pixel[0] + dot(origin, positions);
      T* to = scratch.inputs + tile * t_.input_row + values.first;
      for_each_position(t_.each_axis(&WinogradAxis::pieces), [&](const Extent& piece) {
        for (Index done = 0; done < values.size; done += t_.slice) {
          transform<true>({from + dot(piece, piece_steps) + done, steps}, held,
                          {to + done, point_strides}, std::min(t_.slice, values.size - done));
        }
        to += t_.width;
      });
    });
  }

  /// Returns false if the call was cancelled.
  bool multiply(const Operands& operands, Index group, Range outs, Index tiles,
                const Scratch& scratch, const Worker& worker) const {
    const Source given(operands.weight, p_.dtype);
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
      if (number > 0) product.addend = {scratch.products, t_.block};
      product.repeat = {t_.points, t_.input_point,   point_weights,
                        0,         t_.product_point, t_.product_point};
      if (t_.own_weights) {
        weights_.transform_chunk(given, group, outs, chunk, {scratch.weights, point_weights},
                                 scratch.taps);
        product.upcoming = weights_.read_after(given, group, outs.first, number);
      } else {
        product.b.data = static_cast<const T*>(operands.packed) +
                         weights_.chunk_offset(group, outs.first, chunk);
        if (weights_are_far_) {
          product.upcoming = {.data = product.b.data + point_weights,
                              .rows = 1,
                              .width = point_weights,
                              .repeat = point_weights};
        }
      }
      kernels_.multiply(product);
    }
    return true;
  }

  bool transform_output(const Box& covering, const Scratch& scratch, Index outs,
                        const BoxResult<T>& result) const {
    const Extent points = t_.each_axis(&WinogradAxis::points);
    const Extent point_strides = strides_of(points, t_.product_point);
    const Grid<T> held = {scratch.tile, strides_of(points, t_.slice)};
    const PixelStrides& strides = result.strides();
    const bool stream = t_.stream && reinterpret_cast<std::uintptr_t>(result.data()) % 64 == 0;
    bool finite = true;
    for_each_tile(covering, [&](Index tile, Index image, const Extent& origin) {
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
      for (Index done = 0; done < outs; done += t_.slice) {
        const Index width = std::min(t_.slice, outs - done);
        transform<false>({scratch.products + tile * t_.block + done, point_strides}, held, held,
                         width);
        for (Index z = 0; z < wanted[0].size; ++z) {
          finite &= kernels_.transforms.finish(
              {from + z * wanted[0].from, to + z * wanted[0].to + done, wanted[1], wanted[2], width,
               moved(result.bias(), done * result.bias_step()), result.bias_step(),
               p_.epilogue.residual, p_.epilogue.activation, stream});
        }
      }
    });
    if (stream) kernels_.end_streaming();
    return finite;
  }

  WinogradTiling t_;
  WinogradWeights<T> weights_;
  bool weights_are_far_;
  PixelStrides positions_;  ///< Of the patch.
  int last_transformed_ = 0;
};

Offer offer_whole(const ConvProblem& p, const Tender& tender) {
  const Machine machine(tender.resources, p);
  const auto tiling = WinogradTiling::choose(p, machine, tender.to_beat);
  if (!tiling && tender.to_beat < any_cost) return Bid{};
  if (!tiling) return Refusal{"needs a kernel that is longer than the stride"};
  return Bid{tiling->cost(), machine.bytes(tiling->scratch() + (p.prepared ? 0 : tiling->weights)),
             builder<WinogradPlan>(p, *tiling, machine, std::cref(tender.parts))};
}

}  // namespace

Offer offer_winograd(const ConvProblem& problem, const Tender& tender) {
  if (auto refusal = refuse_transform(problem, tender.resources)) return *std::move(refusal);
  return offer_in_slices(problem, tender, offer_whole);
}

}  // namespace faltung
