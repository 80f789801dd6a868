// A Gemm in cuBLASLt's descriptors, which need no GPU.
#pragma once

#include <cublasLt.h>

#include <memory>

#include "cuda/vendor.hpp"

namespace faltung::cuda {

using MatmulOperation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
using MatmulPreference = std::shared_ptr<cublasLtMatmulPreferenceOpaque_t>;
using MatrixLayout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

/// The layouts of the matrices in cuBLASLt's product d = a b + beta c.
struct GemmLayouts {
  MatrixLayout a, b, c, d;
};

/// Returns whether cuBLASLt supports the product, and can be trusted with it.
bool suits_cublas(const Gemm& gemm);

GemmLayouts layouts_of(const Gemm& gemm);
MatmulOperation operation_of(const Gemm& gemm, const void* bias);
MatmulPreference preference_of(const Gemm& gemm);

}  // namespace faltung::cuda
