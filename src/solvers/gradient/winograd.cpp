// winograd, for a weight gradient. With the matrices and the terms of ../transform/winograd.cpp,
// and with dy for a tile of grad_output,
//
//     dw = G^T [the sum over all tiles of (A dy) . (B^T x)].
//
// So each point has one matrix product, whose sum runs over the tiles.
//
//     for each task: a block of channels x a slab               see blocking.hpp
//       for each box of the slab
//         gather the input, and for each tile: B^T x
//         gather grad_output, and for each tile: A dy
//         for each point: add [input channels x tiles] times [tiles x output channels]
//       apply G^T, once for the whole slab
//     for each block: add up the slabs, run the accuracy check, and store
#include <vector>

#include "solvers/gradient/gradient_plan.hpp"
#include "solvers/gradient/winograd_check.hpp"
#include "solvers/gradient/winograd_tiling.hpp"
#include "solvers/offers.hpp"
#include "solvers/transform/bidding.hpp"
#include "solvers/transform/winograd_grid.hpp"

namespace faltung {
namespace {

/// Returns a direct plan, which takes over if the operands are integers, or if a sum of an
/// unchecked plan is not finite. Plain sums keep a NaN or an infinity to its own taps, whereas a
/// transform spreads it over all.
PlanPtr plan_repair(const ConvProblem& problem, const BidRequest& request) {
  const Offer offer = offer_gradient_channels(problem, request);
  const Bid* bid = std::get_if<Bid>(&offer);
  if (bid != nullptr && bid->workspace_bytes <= request.resources.workspace_limit)
    return bid->build();
  return std::get<Bid>(offer_gradient_reference(problem, request)).build();
}

template <class T>
class WinogradGradient final : public GradientPlan<T> {
  using GradientPlan<T>::p_;
  using GradientPlan<T>::kernels_;
  using GradientPlan<T>::micro_;
  using Task = typename GradientPlan<T>::Task;

 public:
  WinogradGradient(const ConvProblem& problem, const WinogradGradientTiling& tiling,
                   const Machine& machine, const PartPlanner& parts)
      : GradientPlan<T>(problem, tiling, machine, plan_repair(problem, {machine.resources, parts})),
        t_(tiling),
        check_(p_, t_, kernels_, micro_) {
    for (int at = 0; at < spatial_axes; ++at) {
      const WinogradAxis& axis = t_.axes[at];
      for_each_position({1, axis.taps, axis.points}, [&](const Extent& entry) {
        matrices_[at].push_back(static_cast<T>(axis.matrices->filter[entry[2]][entry[1]]));
      });
    }
  }

  std::string describe() const override {
    return concat(name_of(t_.axes), "; ", this->describe_tasks());
  }

 private:
  /// The parts of a thread's scratch.
  struct Scratch {
    T* products;  ///< This holds the sums at the points, over the boxes so far.
    T* patch;     ///< The input and grad_output are gathered here in turn.
    T* tile;      ///< One slice of one tile passes through here from axis to axis.
    T* inputs;    ///< This holds B^T x of every tile of a box.
    T* outputs;   ///< This holds A dy of every tile of a box.
    T* check;

    Scratch(const WinogradGradientTiling& t, T* first)
        : products(first),
          patch(products + t.product_count * t.product_point_stride),
          tile(patch + t.patch_size),
          inputs(tile + t.points * t.slice),
          outputs(inputs + t.tiles * t.input_row_stride),
          check(inputs + t.product_count * t.tile_point_stride) {}
  };

  bool sum(const Task& task) const override {
    const Scratch scratch(t_, task.scratch);
    const Index outs = task.block.outs.size;
    for (Index number = 0; number < task.boxes.size; ++number) {
      if (number > 0 && task.worker.cancelled()) return true;
      const Box box = t_.box(task.boxes.first + number);
      t_.patch.gather(kernels_, this->input_of(task), task.block.channels.size, box, false,
                      scratch.patch);
      const Index tiles =
          transform<Stage::inputs_to_points>(box, t_.patch, t_.width, scratch, scratch.inputs,
                                             {t_.tile_point_stride, t_.input_row_stride, t_.width});
      t_.output_patch.gather(kernels_, this->grad_output_of(task), outs, box, false, scratch.patch);
      transform<Stage::outputs_to_points>(box, t_.output_patch, outs, scratch, scratch.outputs,
                                          {t_.tile_point_stride, t_.columns, 0});

      Product<T> product;
      product.rows = t_.rows;
      product.columns = t_.columns;
      product.depth = tiles;
      product.a = {scratch.inputs, 1, t_.input_row_stride};
      product.b = {scratch.outputs, t_.columns, micro_.shape.nr};
      product.c = {scratch.products, t_.columns};
      product.accumulate = number > 0;
      product.repeat = {.size = t_.product_count,
                        .a = t_.tile_point_stride,
                        .b = t_.tile_point_stride,
                        .c = t_.product_point_stride};
      if (number + 1 == task.boxes.size) {
        product.prefetch = this->prefetches_after(task, number)[0];
        product.prefetch.rows = ceil_div(product.prefetch.rows, t_.points);
        product.prefetch.repeat = product.prefetch.rows * product.prefetch.stride;
      }
      micro_.multiply(product);
    }
    const bool finite = transform_back(task, scratch);
    if (!t_.checked) return finite;
    // The estimated errors travel with the sums. The check recomputes any sum that is not finite.
    copy(kernels_, scratch.products + t_.points * t_.product_point_stride,
         task.sums + t_.errors_offset, {{t_.rows * t_.columns, 1, 1}});
    return true;
  }

  Index check(const Task& task, Index first_in, Index slab_stride) const override {
    T* const errors = task.sums + t_.errors_offset + first_in * t_.columns;
    const std::array<CopyAxis, 2> axes = {
        {{t_.rows / t_.ins.size, t_.ins.size * t_.columns, t_.ins.size * t_.columns},
         {task.block.channels.size * t_.columns, 1, 1}}};
    for (Index slab = 1; slab < t_.slabs; ++slab)
      kernels_.add(errors + slab * slab_stride, errors, axes.data(), axes.size());
    const Scratch scratch(t_, task.scratch);
    return check_.check({this->input_of(task), this->grad_output_of(task), task.block,
                         task.sums + first_in * t_.sums.in, errors},
                        {scratch.patch, scratch.inputs, scratch.products, scratch.check},
                        task.worker);
  }

  /// Transforms the tiles of the patch in the scratch, and returns their number.
  template <Stage Which>
  Index transform(const Box& box, const Patch& patch, Index values, const Scratch& scratch, T* to,
                  const PointStrides& to_strides) const {
    if (t_.checked) check_.template add_energies<Which>(scratch.patch, box, values, to, to_strides);
    return transform_patch<Which>(kernels_, t_.axes, box, scratch.patch, patch.window_strides(),
                                  values, t_.slice, scratch.tile, to, to_strides);
  }

  /// Applies G^T to the products, and writes the task's sums. Returns whether all were finite.
  bool transform_back(const Task& task, const Scratch& scratch) const {
    bool finite = true;
    T* part = scratch.products;
    for_each_position(each_axis(t_.axes, &WinogradAxis::pieces), [&](const Extent& piece) {
      for_each_position(each_axis(t_.axes, &WinogradAxis::runs), [&](const Extent& run) {
        std::array<CopyAxis, spatial_axes> wanted;  // The part's taps that the kernel has.
        T* sums = task.sums;
        for (int at = 0; at < spatial_axes; ++at) {
          const WinogradAxis& axis = t_.axes[at];
          const Index first = run[at] + axis.runs * piece[at] * axis.taps;
          wanted[at] = {steps_within(first, axis.runs, axis.taps, 0, p_.axes[at].kernel).size, 0,
                        axis.runs * t_.sums.tap[at]};
          sums += first * t_.sums.tap[at];
        }
        for (Index in = 0; in < task.block.channels.size; in += t_.inverse_rows) {
          const Index rows = std::min(t_.inverse_rows, task.block.channels.size - in);
          if (t_.checked) check_.estimate(part + in * t_.columns, rows * t_.columns);
          const T* taps = points_to_taps(part + in * t_.columns, rows * t_.columns, scratch.patch);
          const Extent steps =
              strides_of(each_axis(t_.axes, &WinogradAxis::taps), rows * t_.columns);
          for_each_position({wanted[0].size, wanted[1].size, 1}, [&](const Extent& tap) {
            finite &= kernels_.transforms.finish(
                {taps + dot(tap, steps),
                 sums + in * t_.sums.in + tap[0] * wanted[0].to + tap[1] * wanted[1].to,
                 {wanted[2].size, steps[2], wanted[2].to},
                 {rows, t_.columns, t_.sums.in},
                 task.block.outs.size,
                 {}});
          });
        }
        part += t_.ins.size * t_.columns;
      });
    });
    return finite;
  }

  /// Applies G^T along each axis to `width` values of every point. Returns the dense result, which
  /// lies in `buffer`. That must have room for twice the values of all points.
  const T* points_to_taps(const T* from, Index width, T* buffer) const {
    std::array<T*, 2> buffers = {buffer, buffer + t_.points * width};
    Index outer = 1;
    Index inner = t_.points;
    for (int at = 0; at < spatial_axes; ++at) {
      const WinogradAxis& axis = t_.axes[at];
      if (axis.points == 1) continue;
      // The first pass reads the products, whose points are not contiguous.
      const bool first = inner == t_.points;
      inner /= axis.points;
      const Index row = inner * width;
      Product<T> product;
      product.rows = axis.taps;
      product.columns = first ? width : row;
      product.depth = axis.points;
      product.a = {matrices_[at].data(), axis.points, 1};
      product.b = {from, first ? inner * t_.product_point_stride : row, micro_.shape.nr};
      product.c = {buffers[0], row};
      product.repeat = first
                           ? BatchAxis{.size = inner, .b = t_.product_point_stride, .c = width}
                           : BatchAxis{.size = outer, .b = axis.points * row, .c = axis.taps * row};
      micro_.multiply(product);
      outer *= axis.taps;
      from = buffers[0];
      std::swap(buffers[0], buffers[1]);
    }
    return from;
  }

  WinogradGradientTiling t_;
  GradientCheck<T> check_;
  std::array<std::vector<T>, spatial_axes> matrices_;  ///< This holds G^T of each axis.
};

}  // namespace

Offer offer_gradient_winograd(const ConvProblem& p, const BidRequest& request) {
  constexpr Index most_taps = 1 << 20;  // The check lists them outside the workspace.
  if (p.taps() > most_taps) return Refusal{"needs a smaller kernel"};
  if (auto refusal = refuse_transform(p, request.resources)) return *std::move(refusal);
  const Machine machine(request.resources, p);
  const auto best = WinogradGradientTiling::choose(p, machine, request.to_beat);
  if (!best && request.to_beat < any_cost) return Bid{};
  if (!best) return Refusal{"needs a kernel that is longer than the stride"};
  const auto narrowed = [=, axes = best->axes, most = best->limits](const BlockLimits& finer) {
    return WinogradGradientTiling(p, machine, axes, most, finer);
  };
  return gradient_bid<WinogradGradient>(p, *best, machine, narrowed, std::cref(request.parts));
}

}  // namespace faltung
