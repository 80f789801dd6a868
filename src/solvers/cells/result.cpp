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

/// Finishes a single column whose pixels are contiguous, as rows of a panel's width and a rest.
void finish_flat(const CellSet& set, IntegerStage stage, const Cell* sums) {
  const Index pixels = stage.rows;
  const Index size = size_of(stage.type);
  stage.step = 0;
  stage.sums = {sums, set.nr};
  stage.residual.stride = stage.to.stride = set.nr * size;
  stage.rows = pixels / set.nr;
  stage.columns = set.nr;
  set.finish(stage);
  const Index done = stage.rows * set.nr;
  stage.sums.data += done;
  stage.residual.data = moved(stage.residual.data, done * size);
  stage.to.data += done * size;
  stage.rows = 1;
  stage.columns = pixels - done;
  if (stage.columns > 0) set.finish(stage);
}

}  // namespace

double CellResult::vector_cycles(const ConvProblem& p) {
  // The transposition of fewer channels than a vector has goes element by element.
  const double staged = p.groups * p.out_channels < 16 ? 1.5 * real(p.groups * p.out_channels) : 6;
  const auto cycles = [&](const ImageStrides& image) {
    return plain_cycles + (is_contiguous(p.groups * p.out_channels, image.channel) ? 0 : staged);
  };
  return cycles(p.output) + (p.epilogue.residual ? cycles(p.residual) : 0);
}

CellResult::CellResult(const ConvProblem& p, const KernelSet& kernels, const Operands& operands,
                       Index channel, std::int32_t zero, const Box& box)
    : p_(p),
      kernels_(kernels),
      operands_(operands),
      channel_(channel),
      zero_(zero),
      box_(box),
      output_(Target(operands.output, p.types.output) + PixelStrides(p.output).offset(0, box)),
      residual_(Source(operands.residual, p.types.residual) +
                PixelStrides(p.residual).offset(0, box)) {
  const PixelStrides output(p.output);
  const PixelStrides residual(p.residual);
  // A line runs along the innermost axis that the box has, and on through those that continue it.
  int along = innermost;
  while (along > 0 && box[along].size == 1) --along;
  output_step_ = output.pixel[along];
  residual_step_ = residual.pixel[along];
  length_ = box[along].size;
  for (outer_ = along - 1; outer_ >= 0; length_ *= box[outer_--].size) {
    if (box[outer_].size > 1 && (output.pixel[outer_] != length_ * output_step_ ||
                                 residual.pixel[outer_] != length_ * residual_step_))
      break;
  }
}

CellResult::Line CellResult::line_at(Range pixels, Index column) const {
  Index within = pixels.first;
  Index output = column * p_.output.channel;
  Index residual = column * p_.residual.channel;
  if (outer_ >= 0) {
    within %= length_;
    Index digits = pixels.first / length_;
    for (int axis = outer_; axis >= 0; digits /= box_[axis--].size) {
      output += digits % box_[axis].size * PixelStrides(p_.output).pixel[axis];
      residual += digits % box_[axis].size * PixelStrides(p_.residual).pixel[axis];
    }
  }
  return {std::min(length_ - within, pixels.size), output_ + (output + within * output_step_),
          residual_ + (residual + within * residual_step_)};
}

void CellResult::form(CellProduct product, FunctionRef<void(const CellProduct&)> kernel,
                      Index first_pixel, Range columns) const {
  const Cell* const weight_sums = product.b - product.c.stride;
  const Index count = product.row_count;
  const Index tile_rows = kernels_.cells->mr;
  const bool rounds_in_tiles =
      is_byte(p_.types.output) && operands_.quantization->shift == nullptr &&
      is_contiguous(columns.size, p_.output.channel) &&
      (!p_.epilogue.residual || is_contiguous(columns.size, p_.residual.channel)) &&
      length_ >= std::min(count, 2 * tile_rows);
  const Index chunk = rounds_in_tiles ? 0 : Blocks(count, most_rows, tile_rows).size;
  const Index row_prefetch = ceil_div(product.prefetch_bytes, count);
  const auto run = [&](Index rows) {
    product.row_count = rows;
    product.prefetch_bytes = rows * row_prefetch;
    kernel(product);
    product.rows += rows;
    product.prefetch = moved(product.prefetch, product.prefetch_bytes);
  };
  for (Index done = 0; done < count; done += product.row_count) {
    if (rounds_in_tiles) {
      const Line line = line_at({first_pixel + done, count - done}, columns.first);
      const IntegerStage stage = stage_of(line, columns, weight_sums);
      product.stage = &stage;
      run(line.pixels);
    } else {
      run(std::min(chunk, count - done));
      store(product.c, {first_pixel + done, product.row_count}, columns, weight_sums);
    }
  }
}

void CellResult::store(Rows<Cell> sums, Range pixels, Range columns,
                       const Cell* weight_sums) const {
  const bool is_flat =
      sums.stride == 1 && output_step_ == 1 && (!p_.epilogue.residual || residual_step_ == 1);
  for (Index pixel = pixels.first; pixel < pixels.end();) {
    const Index rest = pixels.end() - pixel;
    const Line line = line_at({pixel, is_flat ? rest : std::min(rest, most_rows)}, columns.first);
    if (is_flat) {
      finish_flat(*kernels_.cells, stage_of(line, columns, weight_sums), sums.data);
    } else if (p_.types.are_integers()) {
      store_integers(sums, line, columns, weight_sums);
    } else {
      store_reals({reinterpret_cast<float*>(sums.data), sums.stride}, line, columns);
    }
    sums.data += line.pixels * sums.stride;
    pixel += line.pixels;
  }
}

IntegerStage CellResult::stage_of(const Line& line, Range columns, const Cell* weight_sums) const {
  const Index step = bias_step_of(p_);
  const Index first = columns.first * step;
  const Index size = output_.element_bytes;
  return {.sums = {},
          .sums_are_floats = sums_are_floats,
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
          .residual = {line.residual.data, residual_step_ * size},
          .to = {line.output.data, output_step_ * size}};
}

void CellResult::store_integers(Rows<Cell> sums, const Line& line, Range columns,
                                const Cell* weight_sums) const {
  const Index size = output_.element_bytes;
  IntegerStage stage = stage_of(line, columns, weight_sums);
  stage.sums = {sums.data, sums.stride};
  alignas(64) Cell gathered[most_rows * widest_panel];
  if (p_.epilogue.residual && !is_contiguous(columns.size, p_.residual.channel)) {
    move_matrix(kernels_, line.residual, gathered, {line.pixels, residual_step_, widest_panel},
                {columns.size, p_.residual.channel, 1});
    stage.residual = {reinterpret_cast<const std::byte*>(gathered), widest_panel * size};
  }
  if (is_contiguous(columns.size, p_.output.channel)) return kernels_.cells->finish(stage);
  stage.to = {reinterpret_cast<std::byte*>(sums.data), sums.stride * Index{sizeof(Cell)}};
  kernels_.cells->finish(stage);
  move_matrix(kernels_, {sums.data, stage.type}, line.output.data,
              {line.pixels, stage.to.stride / size, output_step_},
              {columns.size, 1, p_.output.channel});
}

void CellResult::store_reals(Rows<float> sums, const Line& line, Range columns) const {
  const Kernels<float>& kernels = kernels_for<float>(kernels_, p_.types);
  const OutputStage<float> stage(kernels, p_.epilogue, operands_);
  const auto add_residual = [&] {
    add(kernels, line.residual, sums.data,
        {{line.pixels, residual_step_, sums.stride}, {columns.size, p_.residual.channel, 1}});
  };
  if (p_.epilogue.residual && !p_.epilogue.scales) add_residual();
  const Index step = bias_step_of(p_);
  stage.finish(stage.post_ops(columns.first * step, {0, step}), sums, line.pixels, columns.size,
               add_residual);
  stage.store(sums.data, line.output,
              {{line.pixels, sums.stride, output_step_}, {columns.size, 1, p_.output.channel}});
}

}  // namespace faltung
