// Cuts a block of sums into lines that the output stage can take, and stages what is not
// contiguous.
#include "solvers/cells/result.hpp"

#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

/// No panel has more columns.
constexpr Index widest_panel = 64;

void move_matrix(const KernelSet& kernels, Source from, void* to, CopyAxis rows, CopyAxis columns) {
  if (from.element_bytes == 1) return kernels.cells->copy_bytes(from.data, to, rows, columns, 0);
  const std::array axes = {rows, columns};
  copies_for(kernels, DType::float32).move(from.data, to, axes.data(), axes.size());
}

}  // namespace

double CellResult::vector_cycles(const ConvProblem& p) {
  constexpr double plain = 3;
  constexpr double staged = 6;
  const auto cycles = [&](const ImageStrides& image) {
    return plain + (is_contiguous(p.groups * p.out_channels, image.channel) ? 0 : staged);
  };
  return cycles(p.output) + (p.epilogue.residual ? cycles(p.residual) : 0);
}

void CellResult::store(Rows<Cell> sums, const Box& box, Range pixels, Range columns,
                       const Cell* weight_sums) const {
  const PixelStrides output(p_.output);
  const PixelStrides residual(p_.residual);
  // A line runs along the innermost axis that the box has, and on through those that continue it.
  int along = innermost;
  while (along > 0 && box[along].size == 1) --along;
  Index length = box[along].size;
  int outer = along - 1;
  for (; outer >= 0; length *= box[outer--].size) {
    if (box[outer].size > 1 && (output.pixel[outer] != length * output.pixel[along] ||
                                residual.pixel[outer] != length * residual.pixel[along]))
      break;
  }
  const bool is_flat = sums.stride == 1 && output.pixel[along] == 1 &&
                       (!p_.epilogue.residual || residual.pixel[along] == 1);
  for (Index pixel = pixels.first; pixel < pixels.end();) {
    Box first = box;
    Index within = pixel;
    if (outer >= 0) {
      within %= length;
      Index digits = pixel / length;
      for (int axis = outer; axis >= 0; digits /= box[axis--].size)
        first[axis].first += digits % box[axis].size;
    }
    first[along].first += within;
    const Line line = {
        std::min({length - within, pixels.end() - pixel, is_flat ? length : most_rows}),
        Target(operands_.output, p_.types.output) + output.offset(columns.first, first),
        output.pixel[along],
        Source(operands_.residual, p_.types.residual) + residual.offset(columns.first, first),
        residual.pixel[along],
        is_flat};
    if (p_.types.are_integers()) {
      store_integers(sums, line, columns, weight_sums);
    } else {
      store_reals({reinterpret_cast<float*>(sums.data), sums.stride}, line, columns);
    }
    sums.data += line.pixels * sums.stride;
    pixel += line.pixels;
  }
}

void CellResult::store_integers(Rows<Cell> sums, const Line& line, Range columns,
                                const Cell* weight_sums) const {
  const Index step = bias_step_of(p_);
  const Index first = columns.first * step;
  const Index size = line.output.element_bytes;
  IntegerStage stage = {.sums = {sums.data, sums.stride},
                        .rows = line.pixels,
                        .columns = columns.size,
                        .step = step,
                        .bias = moved(static_cast<const std::int32_t*>(operands_.bias), first),
                        .scale = moved(static_cast<const float*>(operands_.scale), first),
                        .shift = moved(operands_.quantization->shift, channel_ + first),
                        .weight_sums = reinterpret_cast<const std::int32_t*>(weight_sums),
                        .zero = zero_,
                        .quantization = operands_.quantization,
                        .activation = p_.epilogue.activation,
                        .type = p_.types.output,
                        .residual = {line.residual.data, line.residual_step * size},
                        .to = {line.output.data, line.output_step * size}};
  if (line.is_flat) {
    std::swap(stage.rows, stage.columns);
    stage.step = 0;
    return kernels_.cells->finish(stage);
  }

  alignas(64) Cell gathered[most_rows * widest_panel];
  if (p_.epilogue.residual && !is_contiguous(columns.size, p_.residual.channel)) {
    move_matrix(kernels_, line.residual, gathered, {line.pixels, line.residual_step, widest_panel},
                {columns.size, p_.residual.channel, 1});
    stage.residual = {reinterpret_cast<const std::byte*>(gathered), widest_panel * size};
  }
  if (is_contiguous(columns.size, p_.output.channel)) return kernels_.cells->finish(stage);
  stage.to = {reinterpret_cast<std::byte*>(sums.data), sums.stride * Index{sizeof(Cell)}};
  kernels_.cells->finish(stage);
  move_matrix(kernels_, {sums.data, stage.type}, line.output.data,
              {line.pixels, stage.to.stride / size, line.output_step},
              {columns.size, 1, p_.output.channel});
}

void CellResult::store_reals(Rows<float> sums, const Line& line, Range columns) const {
  const Kernels<float>& kernels = kernels_for<float>(kernels_, p_.types);
  const OutputStage<float> stage(kernels, p_.epilogue, operands_);
  const auto add_residual = [&] {
    add(kernels, line.residual, sums.data,
        {{line.pixels, line.residual_step, sums.stride}, {columns.size, p_.residual.channel, 1}});
  };
  if (p_.epilogue.residual && !p_.epilogue.scales) add_residual();
  const Index step = bias_step_of(p_);
  stage.finish(stage.post_ops(columns.first * step, {0, step}), sums, line.pixels, columns.size,
               add_residual);
  stage.store(sums.data, line.output,
              {{line.pixels, sums.stride, line.output_step}, {columns.size, 1, p_.output.channel}});
}

}  // namespace faltung
