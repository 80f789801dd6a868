// Brings problems into canonical form, so that calls which do the same work share one plan, and
// solvers see few cases. The adjoint and the transpose of a problem are here too.
#include <algorithm>
#include <utility>

#include "core/merge_axes.hpp"
#include "core/problem.hpp"

namespace faltung {
namespace {

/// Merges `outer` into `inner` if one loop can walk both, and returns whether it did.
bool absorb(BatchAxis& inner, const BatchAxis& outer) {
  if (!continues<&BatchAxis::a, &BatchAxis::b, &BatchAxis::bias, &BatchAxis::residual,
                 &BatchAxis::c>(inner, outer))
    return false;
  inner.size *= outer.size;
  return true;
}

/// Everything that a convolution has for one spatial axis.
struct Axis {
  Window window;
  Window pool;
  Index input = 0;
  Index weight = 0;
  Index residual = 0;
  Index output = 0;

  bool is_pointwise() const { return window.is_identity() && pool.is_identity(); }
  bool reads_padding() const {
    return window.pad > 0 || window.reach(window.output) - window.pad > window.input;
  }

  void simplify(Pass pass) {
    if (window.kernel == 1) {
      // A transposed convolution keeps its dilation, which bounds its output padding.
      if (pass != Pass::input_gradient) window.dilation = 1;
      weight = 0;
      if (pass != Pass::input_gradient && window.pad == 0 && !reads_padding()) {
        input *= std::exchange(window.stride, 1);  // A stride only selects from the input.
        window.input = window.output;
      }
    }
    if (pool.input == 1 && pool.output == 1) pool = {};
    if (window.input == 1) input = 0;
    if (window.output == 1) residual = 0;
    if (pool.output == 1) output = 0;
  }

  /// Along a pointwise axis, the same work repeats as it does along a batch.
  BatchAxis as_batch() const {
    return {.size = window.input, .a = input, .residual = residual, .c = output};
  }

  /// Merges the next outer axis into this one if one loop can walk both, and returns whether it
  /// did.
  bool absorb(const Axis& outer) {
    BatchAxis pixels = as_batch();
    if (!is_pointwise() || !outer.is_pointwise() || !faltung::absorb(pixels, outer.as_batch()))
      return false;
    window = pool = {.input = pixels.size, .output = pixels.size};
    return true;
  }
};

void drop_unit_strides(ConvProblem& p) {
  if (p.batch == 1) p.input.outer = p.residual.outer = p.output.outer = 0;
  if (p.groups * p.in_channels == 1) p.input.channel = 0;
  if (p.groups * p.out_channels == 1) p.residual.channel = p.output.channel = 0;
  const bool forward = p.pass != Pass::input_gradient;
  if (p.groups == 1 || p.in_channels == 0) p.weight_group = 0;
  if ((forward ? p.out_channels : p.in_channels) == 1) p.weight.outer = 0;
  if ((forward ? p.in_channels : p.out_channels) == 1) p.weight.channel = 0;
}

/// Products that share B are one taller product, if their rows are evenly spaced. Returns whether
/// the axis has become part of the rows.
bool fold_into_rows(MatmulProblem& p, const BatchAxis& axis) {
  if (axis.b != 0 || p.prepared == Factor::a) return false;
  BatchAxis rows = {p.m, p.a.row, 0, p.bias.row, p.residual.row, p.c.row};
  if (p.m == 1 && axis.bias == 0) {
    rows = axis;
  } else if (!absorb(rows, axis)) {
    return false;
  }
  p.m = rows.size;
  p.a.row = rows.a;
  p.residual.row = rows.residual;
  p.c.row = rows.c;
  return true;
}

/// Folds batch axes into the rows where it can, merges the others where it can, and drops those of
/// size 1.
void simplify_batch(MatmulProblem& p) {
  std::array<BatchAxis, max_rank - 2> kept;  // The innermost axis comes first.
  int count = 0;
  for (int at = p.batch_rank - 1; at >= 0; --at) {
    const BatchAxis axis = std::exchange(p.batch[at], {});
    if (axis.size == 1 || fold_into_rows(p, axis)) continue;
    if (count == 0 || !absorb(kept[count - 1], axis)) kept[count++] = axis;
  }
  std::reverse_copy(kept.begin(), kept.begin() + count, p.batch.begin());
  p.batch_rank = count;
}

}  // namespace

ConvProblem canonical(ConvProblem p) {
  if (!p.epilogue.residual) p.residual = {};
  if (p.in_channels == 0) p.input = p.weight = {};
  if (p.epilogue.bias == BiasKind::vector && p.groups * p.out_channels == 1) {
    p.epilogue.bias = BiasKind::scalar;
  }
  drop_unit_strides(p);

  std::array<Axis, spatial_axes> kept;
  int first = spatial_axes;
  bool reads_padding = false;
  for (int at = spatial_axes - 1; at >= 0; --at) {
    Axis axis = {p.axes[at],
                 p.pool[at],
                 p.input.spatial[at],
                 p.weight.spatial[at],
                 p.residual.spatial[at],
                 p.output.spatial[at]};
    axis.simplify(p.pass);
    reads_padding = reads_padding || (p.padding_mode != PaddingMode::zeros && axis.reads_padding());
    if (axis.is_pointwise() && axis.window.input == 1) continue;
    if (first == spatial_axes || !kept[first].absorb(axis)) kept[--first] = axis;
  }
  for (int at = 0; at < spatial_axes; ++at) {
    p.axes[at] = kept[at].window;
    p.pool[at] = kept[at].pool;
    p.input.spatial[at] = kept[at].input;
    p.weight.spatial[at] = kept[at].weight;
    p.residual.spatial[at] = kept[at].residual;
    p.output.spatial[at] = kept[at].output;
  }
  if (!reads_padding) p.padding_mode = PaddingMode::zeros;
  return p;
}

ConvProblem adjoint(ConvProblem p) {
  p.pass = p.pass == Pass::forward ? Pass::input_gradient : Pass::forward;
  std::swap(p.in_channels, p.out_channels);
  std::swap(p.input, p.output);
  for (int axis = 0; axis < spatial_axes; ++axis) {
    Window& w = p.axes[axis];
    std::swap(w.input, w.output);
    // An output padding of a stride or more has left room for a window that is not wanted.
    if (p.pass == Pass::forward)
      w.input = std::clamp<Index>(w.reach(w.output + 1) - w.pad - 1, 1, w.input);
    p.pool[axis] = {.input = w.output, .output = w.output};
  }
  return p;
}

MatmulProblem transposed(MatmulProblem p) {
  std::swap(p.m, p.n);
  std::swap(p.a, p.b);
  std::swap(p.types.input, p.types.weight);
  for (MatrixStrides* strides : {&p.a, &p.b, &p.bias, &p.residual, &p.c}) {
    std::swap(strides->row, strides->column);
  }
  for (int at = 0; at < p.batch_rank; ++at) std::swap(p.batch[at].a, p.batch[at].b);
  if (p.prepared != Factor::neither) p.prepared = p.prepared == Factor::a ? Factor::b : Factor::a;
  return p;
}

MatmulProblem canonical(MatmulProblem p) {
  if (!p.epilogue.residual) p.residual = {};
  if (p.epilogue.bias != BiasKind::vector) p.bias = {};
  if (p.m == 1) p.a.row = p.bias.row = p.residual.row = p.c.row = 0;
  if (p.n == 1) p.b.column = p.bias.column = p.residual.column = p.c.column = 0;
  if (p.k <= 1) p.a.column = p.b.row = 0;
  bool bias_varies = p.bias != MatrixStrides{};
  for (int at = 0; at < p.batch_rank; ++at) {
    if (!p.epilogue.residual) p.batch[at].residual = 0;
    if (p.epilogue.bias != BiasKind::vector || p.batch[at].size == 1) p.batch[at].bias = 0;
    bias_varies = bias_varies || p.batch[at].bias != 0;
  }
  if (p.epilogue.bias == BiasKind::vector && !bias_varies) p.epilogue.bias = BiasKind::scalar;
  simplify_batch(p);
  return p;
}

}  // namespace faltung
