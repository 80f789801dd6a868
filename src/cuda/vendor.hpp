// All that the solvers need of NVIDIA's libraries. nvidia/ implements it with CUDA, cuDNN and
// cuBLASLt, and tests/cuda/emulated/ implements it on the host.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/gpu_library.hpp"

namespace faltung::cuda {

const GpuDriver& driver();

/// Queues an engine's work on the selected GPU. Any thread may call it. The workspace is aligned to
/// 256 bytes.
using Launcher = std::function<void(const Operands& operands, void* workspace, GpuStream stream)>;

/// One of a vendor's kernel configurations for a problem, and the properties that the vendor
/// reports for it.
struct Engine {
  std::string name;  ///< The name includes the settings, and is shown in explanations.
  std::size_t workspace_bytes = 0;  ///< The launcher needs no more than this.

  bool last_resort = false;   ///< It is listed because it works, not because it is fast.
  bool tensor_cores = false;  ///< It uses tensor cores, which on float32 means TF32.
  bool imprecise = false;     ///< It narrows its inputs, or sums in less than float32.
  bool transforms = false;    ///< It uses Winograd's algorithm or an FFT.
  bool varies = false;        ///< Its result may vary from run to run.
  /// Its fused activation passes NaN on. cuDNN promises that only of its slowest engine.
  bool keeps_nan = false;
  /// Building it compiles code, which takes seconds. No solver uses such an engine.
  bool compiles = false;

  /// Builds the engine. The launcher is empty if the vendor rejects the engine after all.
  std::function<Launcher()> build{};
};

/// A convolution as cuDNN takes it. The operands have the roles that they have in a ConvProblem of
/// this pass, but the sizes are always those of the forward convolution.
struct DenseConv {
  Pass pass = Pass::forward;
  DType dtype = DType::float32;
  bool channels_last = false;  ///< The images and the weight share this layout, and have no gaps.
  int alignment = 0;           ///< Every operand is aligned to so many bytes.
  /// Only Pass::forward has post-ops. A bias is a vector, and a residual is laid out as the output.
  Epilogue epilogue;

  Index batch = 1;
  Index groups = 1;
  Index in_channels = 1;  ///< Each group has so many input channels.
  Index out_channels = 1;
  Windows axes;  ///< `pad` applies at both ends, and gives `output` as torch.nn.functional would.

  friend bool operator==(const DenseConv&, const DenseConv&) = default;
};

/// A product as cuBLASLt takes it: output (m x n) = input (m x k) times weight (k x n), with the
/// matrices stored by columns.
struct Gemm {
  struct Matrix {
    bool transposed = false;  ///< The residual and the output are never transposed.
    Index leading = 1;        ///< This stride between stored columns is at least their length.
    Index step = 0;           ///< This stride between matrices may be 0, except in the output.

    friend bool operator==(const Matrix&, const Matrix&) = default;
  };

  DType dtype = DType::float32;
  bool tf32 = false;
  int alignment = 0;  ///< The bias and every matrix of the batch are aligned to so many bytes.
  /// A bias is a vector of m. The activation is none or relu.
  Epilogue epilogue;
  std::size_t workspace_limit = 0;

  Index batch = 1;
  Index m = 1;
  Index k = 1;
  Index n = 1;
  Matrix input, weight, residual, output;

  friend bool operator==(const Gemm&, const Gemm&) = default;
};

// These list the vendor's engines for the selected GPU, with those that it expects to be fastest
// first. The list is empty if the vendor has none.
std::vector<Engine> vendor_engines(const DenseConv& conv, const Gpu& gpu);
std::vector<Engine> vendor_engines(const Gemm& gemm, const Gpu& gpu);

}  // namespace faltung::cuda
