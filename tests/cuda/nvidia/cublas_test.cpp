// cuBLASLt has no heuristics without a GPU. But it checks each attribute, and gives them back.
#include "cuda/nvidia/cublas.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>

namespace faltung::cuda {
namespace {

template <class T, class Handle, class Getter, class Name>
T attribute(Getter get, const Handle& descriptor, Name name) {
  T value{};
  std::size_t written = 0;
  EXPECT_EQ(get(descriptor.get(), name, &value, sizeof value, &written), CUBLAS_STATUS_SUCCESS);
  return value;
}

/// A layout's rows, columns, leading dimension, batch count and batch stride.
using Stored = std::array<std::int64_t, 5>;

Stored stored(const MatrixLayout& layout) {
  const auto get = cublasLtMatrixLayoutGetAttribute;
  return {attribute<std::int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          attribute<std::int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          attribute<std::int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD),
          attribute<std::int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
          attribute<std::int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

Gemm some_gemm() {
  return {.alignment = 16,
          .epilogue = {BiasKind::vector, true, Activation::relu},
          .workspace_limit = 1000,
          .batch = 2,
          .m = 3,
          .k = 5,
          .n = 7,
          .input = {true, 8, 0},
          .weight = {false, 12, 100},
          .residual = {false, 16, 200},
          .output = {false, 4, 28}};
}

TEST(Cublas, LayoutsDescribeTheMatricesAsTheyAreStored) {
  Gemm gemm = some_gemm();
  const GemmLayouts layouts = layouts_of(gemm);
  EXPECT_EQ(stored(layouts.a), (Stored{5, 3, 8, 2, 0}));
  EXPECT_EQ(stored(layouts.b), (Stored{5, 7, 12, 2, 100}));
  EXPECT_EQ(stored(layouts.c), (Stored{3, 7, 16, 2, 200}));
  EXPECT_EQ(stored(layouts.d), (Stored{3, 7, 4, 2, 28}));
  gemm.epilogue.residual = false;
  EXPECT_EQ(stored(layouts_of(gemm).c), stored(layouts.d));
}

TEST(Cublas, TheOperationHoldsTheTranspositionsAndTheEpilogue) {
  const auto get = cublasLtMatmulDescGetAttribute;
  const float bias = 0;
  const MatmulOperation operation = operation_of(some_gemm(), &bias);
  EXPECT_EQ(attribute<int>(get, operation, CUBLASLT_MATMUL_DESC_TRANSA), CUBLAS_OP_T);
  EXPECT_EQ(attribute<int>(get, operation, CUBLASLT_MATMUL_DESC_TRANSB), CUBLAS_OP_N);
  EXPECT_EQ(attribute<int>(get, operation, CUBLASLT_MATMUL_DESC_EPILOGUE),
            CUBLASLT_EPILOGUE_RELU_BIAS);
  EXPECT_EQ(attribute<const void*>(get, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER), &bias);
}

TEST(Cublas, SumsAreInFloat32AndTf32IsOnlyByRequest) {
  const auto compute_type = [](DType dtype, bool tf32) {
    Gemm gemm = some_gemm();
    gemm.dtype = dtype;
    gemm.tf32 = tf32;
    return attribute<int>(cublasLtMatmulDescGetAttribute, operation_of(gemm, nullptr),
                          CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  };
  EXPECT_EQ(compute_type(DType::float32, false), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(compute_type(DType::float32, true), CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_EQ(compute_type(DType::float16, true), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(compute_type(DType::bfloat16, false), CUBLAS_COMPUTE_32F);
}

TEST(Cublas, ThePreferenceHoldsOurLimits) {
  const auto get = cublasLtMatmulPreferenceGetAttribute;
  Gemm gemm = some_gemm();
  gemm.dtype = DType::bfloat16;
  const MatmulPreference preference = preference_of(gemm);
  EXPECT_EQ(attribute<std::int64_t>(get, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES),
            1000);
  EXPECT_EQ(attribute<int>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES), 16);
  EXPECT_EQ(attribute<int>(get, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK),
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

TEST(Cublas, WhatItCannotDoHasNoEngines) {
  Gemm gemm = some_gemm();
  EXPECT_TRUE(suits_cublas(gemm));
  gemm.epilogue.activation = Activation::gelu;
  EXPECT_TRUE(vendor_engines(gemm, Gpu{}).empty());
  gemm = some_gemm();
  gemm.n = Index{1} << 31;
  EXPECT_TRUE(vendor_engines(gemm, Gpu{}).empty());
}

}  // namespace
}  // namespace faltung::cuda
