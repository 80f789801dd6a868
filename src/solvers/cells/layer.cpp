// Brings convolutions and products into the form of a CellLayer, and finds the kernels for one.
#include "solvers/cells/layer.hpp"

namespace faltung {

CellLayer::CellLayer(const MatmulProblem& product)
    : rank_(product.batch_rank), axes_(product.batch) {
  const auto image = [](MatrixStrides matrix) {
    return ImageStrides{0, matrix.column, {0, 0, matrix.row}};
  };
  p.types = product.types;
  p.prepared = product.prepared == Factor::b;
  p.epilogue = product.epilogue;
  p.in_channels = product.k;
  p.out_channels = product.n;
  p.axes.back() = p.pool.back() = {.input = product.m, .output = product.m};
  p.input = image(product.a);
  p.weight = {product.b.column, product.b.row, {}};
  p.residual = image(product.residual);
  p.output = image(product.c);
}

CellLayer::CellLayer(const ConvProblem& problem, Index groups) : p(problem), rank_(1) {
  p.groups = groups;
  axes_[0] = {problem.groups / groups,        groups * p.in_channels * p.input.channel,
              groups * p.weight_group,        columns() * bias_step_of(p),
              columns() * p.residual.channel, columns() * p.output.channel};
}

Index CellLayer::repeats() const {
  Index count = 1;
  for (int at = 0; at < rank_; ++at) count *= axes_[at].size;
  return count;
}

Index CellLayer::matrices() const {
  Index count = 1;
  for (int at = 0; at < rank_; ++at) count *= axes_[at].b != 0 ? axes_[at].size : 1;
  return count;
}

CellLayer::Repeat CellLayer::repeat(Index number) const {
  Repeat found;
  Index matrices_within = 1;
  for (int at = rank_ - 1; at >= 0 && number > 0; --at) {
    const BatchAxis& axis = axes_[at];
    const Index steps = number % axis.size;
    number /= axis.size;
    found.offsets.input += steps * axis.a;
    found.offsets.weight += steps * axis.b;
    found.offsets.channel += steps * axis.bias;
    found.offsets.residual += steps * axis.residual;
    found.offsets.output += steps * axis.c;
    if (axis.b == 0) continue;
    found.matrix += steps * matrices_within;
    matrices_within *= axis.size;
  }
  return found;
}

Index CellLayer::weight_of(Index matrix) const {
  Index offset = 0;
  for (int at = rank_ - 1; at >= 0; --at) {
    if (axes_[at].b == 0) continue;
    offset += matrix % axes_[at].size * axes_[at].b;
    matrix /= axes_[at].size;
  }
  return offset;
}

Index groups_dividing(const ConvProblem& p, Index most) {
  Index groups = std::max<Index>(most, 1);
  while (p.groups % groups != 0) --groups;
  return groups;
}

const CellKernel* find_cell_kernel(const KernelSet& set, CellKind kind) {
  for (const CellKernel& kernel : std::span(set.cells->kernels, set.cells->kernel_count)) {
    if (kernel.kind == kind && (kernel.needs == nullptr || cpu().*kernel.needs)) return &kernel;
  }
  return nullptr;
}

const CellKernel& integer_kernel(const KernelSet& set, DType weight) {
  const CellKernel* bytes = weight == DType::int8 ? find_cell_kernel(set, CellKind::int8) : nullptr;
  return bytes != nullptr ? *bytes : *find_cell_kernel(set, CellKind::int16);
}

}  // namespace faltung
