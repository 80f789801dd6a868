// Describes a product to cuBLASLt, and lists the algorithms that it suggests as engines.
#include "cuda/nvidia/cublas.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <mutex>

#include "core/text.hpp"
#include "cuda/nvidia/handles.hpp"
#include "cuda/nvidia/process.hpp"

namespace faltung::cuda {
namespace {

/// Listing more algorithms would lengthen the search at each new size, and tuning tries only the
/// first few.
constexpr int most_algorithms = 8;

/// NVIDIA recommends this much workspace for Hopper, and less for older GPUs.
constexpr std::size_t useful_workspace = std::size_t{32} << 20;

constexpr const char* describing = "describing a product";

cudaDataType_t element_type(DType dtype) {
  return with_float_type(dtype, []<class T>(T) {
    if (std::same_as<T, Float16>) return CUDA_R_16F;
    if (std::same_as<T, BFloat16>) return CUDA_R_16BF;
    return std::same_as<T, float> ? CUDA_R_32F : CUDA_R_64F;
  });
}

bool uses_tf32(const Gemm& gemm) { return gemm.tf32 && gemm.dtype == DType::float32; }

template <class Opaque>
std::shared_ptr<Opaque> owned(Opaque* descriptor, cublasStatus_t (*destroy)(Opaque*)) {
  return {descriptor, [destroy](Opaque* dead) {
            if (!is_exiting_or_forked()) destroy(dead);
          }};
}

// cuBLASLt checks the size of a value, so its type must be the documented one.
template <class T>
void set(const MatrixLayout& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof value), describing);
}

template <class T>
void set(const MatmulOperation& operation, cublasLtMatmulDescAttributes_t name, T value) {
  check(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof value), describing);
}

template <class T>
void set(const MatmulPreference& preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value),
        describing);
}

/// The rows and columns are those of the matrix in the product; a layout has the stored ones.
MatrixLayout layout_of(const Gemm& gemm, const Gemm::Matrix& matrix, Index rows, Index columns) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  check(cublasLtMatrixLayoutCreate(&made, element_type(gemm.dtype), rows, columns, matrix.leading),
        describing);
  MatrixLayout layout = owned(made, cublasLtMatrixLayoutDestroy);
  if (gemm.batch > 1) {
    set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, gemm.batch);
    set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.step);
  }
  return layout;
}

cublasLtEpilogue_t epilogue_of(const Epilogue& epilogue) {
  const bool relu = epilogue.activation.kind == Activation::relu;
  if (epilogue.bias == BiasKind::none)
    return relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  return relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
}

/// Returns one of an algorithm's settings, or 0 if cuBLASLt does not report it.
std::uint32_t setting(const cublasLtMatmulAlgo_t& algorithm,
                      cublasLtMatmulAlgoConfigAttributes_t name) {
  std::uint32_t value = 0;
  std::size_t written = 0;
  cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof value, &written);
  return value;
}

std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  const auto splits = static_cast<int>(setting(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
  return concat("algo", setting(algorithm, CUBLASLT_ALGO_CONFIG_ID), "_tile",
                setting(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID), "_stages",
                setting(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID), "_option",
                setting(algorithm, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION),
                splits > 1 ? concat("_split", splits) : "");
}

bool uses_tensor_cores(const cublasLtMatmulAlgo_t& algorithm, const Gemm& gemm) {
  if (gemm.dtype == DType::float32 && !gemm.tf32) return false;  // The compute type forbids them.
  std::uint64_t flags = CUBLASLT_NUMERICAL_IMPL_FLAGS_HMMA;
  std::size_t written = 0;
  cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS, &flags,
                                    sizeof flags, &written);
  return (flags & CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK) != 0;
}

struct Product {
  cublasLtHandle_t handle;
  Gemm gemm;
  GemmLayouts layouts;
  MatmulOperation operation;
  cublasLtMatmulHeuristicResult_t choice;

  void operator()(const Operands& operands, void* workspace, GpuStream stream) const {
    // The operation holds the bias's address, so each call with a bias needs its own.
    const MatmulOperation own =
        gemm.epilogue.bias == BiasKind::none ? operation : operation_of(gemm, operands.bias);
    const float alpha = 1;
    const float beta = gemm.epilogue.residual ? 1 : 0;  // With 0, c is not read.
    const void* c = gemm.epilogue.residual ? operands.residual : operands.output;
    const cublasStatus_t status =
        cublasLtMatmul(handle, own.get(), &alpha, operands.input, layouts.a.get(), operands.weight,
                       layouts.b.get(), &beta, c, layouts.c.get(), operands.output, layouts.d.get(),
                       &choice.algo, choice.workspaceSize > 0 ? workspace : nullptr,
                       choice.workspaceSize, static_cast<cudaStream_t>(stream));
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
      fail<LaunchRefused>("cuBLASLt refused a launch: ", cublasLtGetStatusName(status));
    check(status, "launching a product");
  }
};

}  // namespace

bool suits_cublas(const Gemm& gemm) {
  const Activation::Kind kind = gemm.epilogue.activation.kind;
  if (gemm.dtype == DType::float64 || gemm.epilogue.bias == BiasKind::scalar) return false;
  if (kind != Activation::none && kind != Activation::relu) return false;
  // PyTorch avoids the epilogues at these sizes, so a fault there could have gone unnoticed.
  if (epilogue_of(gemm.epilogue) != CUBLASLT_EPILOGUE_DEFAULT && (gemm.m == 1 || gemm.k == 1))
    return false;
  const Index residual = gemm.epilogue.residual ? gemm.residual.leading : 1;
  const auto [least, most] = std::minmax({gemm.batch, gemm.m, gemm.k, gemm.n, gemm.input.leading,
                                          gemm.weight.leading, gemm.output.leading, residual});
  return least >= 1 && most <= std::numeric_limits<std::int32_t>::max();
}

GemmLayouts layouts_of(const Gemm& gemm) {
  const MatrixLayout d = layout_of(gemm, gemm.output, gemm.m, gemm.n);
  return {.a = layout_of(gemm, gemm.input, gemm.m, gemm.k),
          .b = layout_of(gemm, gemm.weight, gemm.k, gemm.n),
          .c = gemm.epilogue.residual ? layout_of(gemm, gemm.residual, gemm.m, gemm.n) : d,
          .d = d};
}

MatmulOperation operation_of(const Gemm& gemm, const void* bias) {
  cublasLtMatmulDesc_t made = nullptr;
  const auto compute = uses_tf32(gemm) ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check(cublasLtMatmulDescCreate(&made, compute, CUDA_R_32F), describing);
  MatmulOperation operation = owned(made, cublasLtMatmulDescDestroy);
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
                    gemm.input.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
                    gemm.weight.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(gemm.epilogue));
  if (gemm.epilogue.bias != BiasKind::none) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return operation;
}

MatmulPreference preference_of(const Gemm& gemm) {
  cublasLtMatmulPreference_t made = nullptr;
  check(cublasLtMatmulPreferenceCreate(&made), describing);
  MatmulPreference preference = owned(made, cublasLtMatmulPreferenceDestroy);
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                     std::min(gemm.workspace_limit, useful_workspace));
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set<std::uint32_t>(preference, matrix, gemm.alignment);
  }
  if (gemm.dtype != DType::float32) {  // The other schemes round partial sums to the output's type.
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return preference;
}

std::vector<Engine> vendor_engines(const Gemm& gemm, const Gpu& gpu) {
  if (!suits_cublas(gemm)) return {};
  const RelaxedCapture relaxed;
  cublasLtHandle_t handle = cublas_handle(gpu.index);
  const GemmLayouts layouts = layouts_of(gemm);
  // The heuristics learn the bias's alignment from an address, which they do not follow.
  constexpr std::uintptr_t some_page = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* bias = reinterpret_cast<const void*>(some_page + gemm.alignment);
  const MatmulOperation operation = operation_of(gemm, bias);

  std::array<cublasLtMatmulHeuristicResult_t, most_algorithms> choices{};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, operation.get(), layouts.a.get(), layouts.b.get(), layouts.c.get(), layouts.d.get(),
      preference_of(gemm).get(), most_algorithms, choices.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "listing algorithms");
  static std::once_flag watching;
  std::call_once(watching, watch_for_exit);

  std::vector<Engine> engines;
  for (const auto& choice : std::span(choices).first(count)) {
    if (choice.state != CUBLAS_STATUS_SUCCESS) continue;
    // Some algorithms differ only in settings that the name leaves out.
    std::string name = name_of(choice.algo);
    if (std::ranges::count(engines, name, &Engine::name) > 0) name += concat('_', engines.size());
    engines.push_back({.name = name,
                       .workspace_bytes = choice.workspaceSize,
                       .tensor_cores = uses_tensor_cores(choice.algo, gemm),
                       .keeps_nan = gemm.epilogue.activation.kind == Activation::none,
                       .build = [product = Product{handle, gemm, layouts, operation, choice}] {
                         return Launcher(product);
                       }});
  }
  return engines;
}

}  // namespace faltung::cuda
