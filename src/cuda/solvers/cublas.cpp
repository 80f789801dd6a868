// cublas: reduces a product to one of cuBLASLt's algorithms. They take matrices with one contiguous
// axis, evenly spaced in a batch, and write a column-major result. So a row-major result is formed
// as C^T = B^T A^T, and an operand that fits neither way is copied through the workspace.
#include <optional>
#include <utility>

#include "core/text.hpp"
#include "cuda/solvers/engines.hpp"
#include "cuda/solvers/staging.hpp"

namespace faltung::cuda {
namespace {

// On large matrices, a good algorithm reaches these multiples of the float32 peak.
constexpr double gemm_float32_efficiency = 0.75;
constexpr double gemm_tf32_efficiency = 5;
constexpr double gemm_half_efficiency = 10;

/// Algorithms pad each side of the result to about this size.
constexpr double side_of_a_tile = 64;
// Special algorithms for vectors reach at least this efficiency.
constexpr double gemm_least_efficiency = 0.05;

/// Tensor cores keep this fraction of their speed when columns are not aligned to 16 bytes.
constexpr double unaligned_efficiency = 0.3;

/// NVIDIA recommends this much workspace for its largest GPUs. More gains nothing.
constexpr std::size_t most_useful_workspace = std::size_t{32} << 20;

/// One operand of a product.
struct Matrices {
  Index rows;
  Index columns;
  MatrixStrides strides;
  Index BatchAxis::*step;

  /// Returns the matrices as cuBLASLt describes them, or nothing if it cannot read them in place.
  std::optional<Gemm::Matrix> in_place(const MatmulProblem& p, bool may_transpose) const {
    const Index first = p.batch_rank > 0 ? p.batch[p.batch_rank - 1].*step : 0;
    for (Index at = p.batch_rank - 1, expected = first; at >= 0; expected *= p.batch[at--].size) {
      if (p.batch[at].*step != expected || expected < 0) return std::nullopt;
    }
    const auto lies = [](Index length, Index along, Index count, Index across) {
      return (length == 1 || along == 1) && (count == 1 || across >= length);
    };
    const bool by_columns = lies(rows, strides.row, columns, strides.column);
    const bool by_rows = may_transpose && lies(columns, strides.column, rows, strides.row);
    if (by_columns && !(by_rows && strides.column == 1))
      return Gemm::Matrix{false, columns == 1 ? rows : strides.column, first};
    if (by_rows) return Gemm::Matrix{true, rows == 1 ? columns : strides.row, first};
    return std::nullopt;
  }

  /// Returns the map to a dense copy, and describes that copy in `copy`. A matrix that the whole
  /// batch shares is copied once.
  Map stage(const MatmulProblem& p, Gemm::Matrix& copy, bool may_transpose) const {
    const bool by_rows =
        may_transpose && strides.column != 0 && std::abs(strides.column) < std::abs(strides.row);
    Map map = {.dtype = p.types.input};
    map.add({.size = rows, .input = strides.row, .output = by_rows ? columns : 1});
    map.add({.size = columns, .input = strides.column, .output = by_rows ? 1 : rows});
    const bool shared =
        std::ranges::all_of(p.batch, [&](const BatchAxis& axis) { return axis.*step == 0; });
    copy = {by_rows, by_rows ? columns : rows, shared ? 0 : rows * columns};
    for (Index at = p.batch_rank - 1, stride = copy.step; at >= 0 && !shared;
         stride *= p.batch[at--].size) {
      map.add({.size = p.batch[at].size, .input = p.batch[at].*step, .output = stride});
    }
    return map;
  }
};

/// Returns whether to form C^T rather than C. The one that is formed should be column-major. A
/// vector is formed as a column, since cuBLASLt takes a bias only along the columns.
bool is_exchanged(const MatmulProblem& p) {
  if (p.m == 1 || p.n == 1) return p.n > 1;
  return std::abs(p.c.column) < std::abs(p.c.row);
}

struct GemmStaging {
  bool exchanged;
  MatmulProblem p;
  bool fuses;
  Gemm gemm;

  StagingArea stages;
  StagingBuffer input, weight, output;
  Map input_map, weight_map;
  Map finish;  ///< This map applies the post-ops to the sums, and writes the result.
  FusedBias bias;

  GemmStaging(const MatmulProblem& problem, const Resources& resources, WantedEngine pick)
      : exchanged(is_exchanged(problem)),
        p(exchanged ? transposed(problem) : problem),
        fuses(pick.fuses) {
    const auto place = [&](const Matrices& given, Gemm::Matrix& matrix, Map& map,
                           bool may_transpose) {
      const std::optional<Gemm::Matrix> as_given = given.in_place(p, may_transpose);
      map = given.stage(p, matrix, may_transpose);
      if (as_given) matrix = *as_given;
      return as_given ? StagingBuffer{} : stages.add(bytes_of(map));
    };
    input = place({p.m, p.k, p.a, &BatchAxis::a}, gemm.input, input_map, true);
    weight = place({p.k, p.n, p.b, &BatchAxis::b}, gemm.weight, weight_map, true);
    output = place({p.m, p.n, p.c, &BatchAxis::c}, gemm.output, finish, false);
    map_post_ops();
    if (fuses) {
      bias = {p.epilogue.bias, p.types.input, p.m, stages};
      gemm.epilogue = {bias.as_fused(), p.epilogue.residual, p.epilogue.activation};
      if (p.epilogue.residual) gemm.residual = residual().value_or(Gemm::Matrix{});
    }
    gemm.dtype = p.types.input;
    gemm.tf32 = resources.tf32;
    gemm.alignment = is_vector_aligned(&Gemm::Matrix::step)
                         ? resources.alignment
                         : static_cast<int>(size_of(p.types.input));
    gemm.workspace_limit =
        std::min(resources.without(stages.bytes()).workspace_limit, most_useful_workspace);
    gemm.batch = p.batch_size();
    gemm.m = p.m;
    gemm.k = p.k;
    gemm.n = p.n;
  }

  /// Returns why the engine cannot apply the post-ops, or null if it can.
  const char* why_not_fused() const {
    const Activation::Kind activation = p.epilogue.activation.kind;
    if (!has_post_ops(p.epilogue)) return "has no steps to fuse";
    if (activation != Activation::none && activation != Activation::relu)
      return "can fuse no activation but relu";
    if (p.bias.column != 0 || std::ranges::any_of(p.batch, &BatchAxis::bias))
      return "needs a bias along the contiguous axis of the result";
    if (output || (p.epilogue.residual && !residual()))
      return "needs the result and the residual to be contiguous along the same axis";
    return nullptr;
  }

  double engine_cost(const Gpu& gpu) const {
    const auto filled = [](Index size) {
      return std::min(1.0, static_cast<double>(size) / side_of_a_tile);
    };
    double efficiency = p.types.input != DType::float32 ? gemm_half_efficiency
                        : gemm.tf32                     ? gemm_tf32_efficiency
                                                        : gemm_float32_efficiency;
    const bool aligned =
        gemm.alignment == Resources::vector_bytes && is_vector_aligned(&Gemm::Matrix::leading);
    if (efficiency > 1 && !aligned) efficiency *= unaligned_efficiency;
    const double multiply_adds =
        static_cast<double>(gemm.batch * p.m * p.n) * static_cast<double>(p.k);
    return kernel_cost(
        gpu, static_cast<double>(bytes_of(input_map) + bytes_of(weight_map) + bytes_of(finish)),
        multiply_adds, std::max(efficiency * filled(p.m) * filled(p.n), gemm_least_efficiency));
  }

  bool finishes() const { return output || (!fuses && has_post_ops(p.epilogue)); }

  double own_cost(const Gpu& gpu) const {
    const auto cost = [&](bool passes, const Map& map) {
      return passes ? pass_cost(gpu, bytes_of(map)) : 0;
    };
    return cost(bool(input), input_map) + cost(bool(weight), weight_map) +
           cost(finishes(), finish) + bias.cost();
  }

 private:
  std::optional<Gemm::Matrix> residual() const {
    return Matrices{p.m, p.n, p.residual, &BatchAxis::residual}.in_place(p, false);
  }

  /// Returns whether this stride is a multiple of 16 bytes in all matrices.
  bool is_vector_aligned(Index Gemm::Matrix::*distance) const {
    const Index all = gemm.input.*distance | gemm.weight.*distance | gemm.output.*distance |
                      (gemm.epilogue.residual ? gemm.residual.*distance : 0);
    return all * size_of(p.types.input) % Resources::vector_bytes == 0;
  }

  /// `finish` starts as the map from the result to a dense copy. This reverses it, and adds the
  /// post-ops.
  void map_post_ops() {
    finish.activation = p.epilogue.activation;
    for (int at = 0; at < finish.rank; ++at) {
      MapAxis& axis = finish.axes[at];
      const Index of_sums = output ? axis.output : axis.input;
      const BatchAxis along = at == 0 ? BatchAxis{.bias = p.bias.row, .residual = p.residual.row}
                              : at == 1
                                  ? BatchAxis{.bias = p.bias.column, .residual = p.residual.column}
                                  : p.batch[p.batch_rank + 1 - at];
      axis = {axis.size, of_sums, along.bias, along.residual, axis.input};
    }
  }
};

class CublasPlan final : public Plan {
 public:
  CublasPlan(const GemmStaging& staging, const PickedEngine& engine)
      : s_(staging), engine_(engine) {
    summary_.workspace_bytes = engine.workspace_bytes;
  }

  std::string describe() const override {
    std::string text = engine_.description;
    if (s_.exchanged ? s_.weight : s_.input) text += "; copies a";
    if (s_.exchanged ? s_.input : s_.weight) text += "; copies b";
    if (s_.output) text += "; sums into the workspace";
    return s_.finishes() ? text + "; a second kernel finishes" : text;
  }

  void run(const Operands& operands, const Context& context) const override {
    Operands given = operands;
    if (s_.exchanged) std::swap(given.input, given.weight);
    const Operands dense = {.input = s_.input.copy_in(s_.input_map, given.input, context),
                            .weight = s_.weight.copy_in(s_.weight_map, given.weight, context),
                            .bias = s_.fuses ? s_.bias.copy_in(given, context) : nullptr,
                            .residual = s_.fuses ? given.residual : nullptr,
                            .output = s_.output ? s_.output.address(context) : given.output};
    engine_.launch(dense, context.workspace.data() + s_.stages.bytes(), context.stream);
    given.input = dense.output;
    if (s_.finishes()) launch_map(s_.finish, given, context.stream);
  }

 private:
  GemmStaging s_;
  PickedEngine engine_;
};

}  // namespace

Offer offer_cublas(const MatmulProblem& p, const BidRequest& request, WantedEngine pick) {
  if (p.k == 0) return Refusal{"needs a sum of at least one term"};
  const Resources& resources = request.resources;
  const GemmStaging staging(p, resources, pick);
  if (const char* reason = staging.why_not_fused(); staging.fuses && reason != nullptr)
    return Refusal{reason};
  const EngineRequest engine_request = {.resources = resources,
                                        .pick = pick,
                                        .staged_bytes = staging.stages.bytes(),
                                        .engine_cost = staging.engine_cost(*resources.gpu),
                                        .own_cost = staging.own_cost(*resources.gpu),
                                        .to_beat = request.to_beat};
  return offer_with<CublasPlan>(staging, pick_engine(staging.gemm, engine_request));
}

}  // namespace faltung::cuda
