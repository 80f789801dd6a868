// All that the solvers need of NVIDIA's libraries. nvidia/ has the real thing, and the tests have
// one of their own on the host.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/gpu_library.hpp"

namespace faltung::cuda {

const GpuDriver& driver();

/// Queues an engine's work on the selected GPU. Any thread may call it. The workspace is aligned to
/// 256 bytes.
using Launcher = std::function<void(const Operands& operands, void* workspace, Stream stream)>;

/// One way of the vendor's to compute something, and what it says about that.
struct Engine {
  std::string name;                 ///< With its settings, for people.
  std::size_t workspace_bytes = 0;  ///< Its launcher needs no more.

  bool last_resort = false;   ///< It is listed because it works, not because it is fast.
  bool tensor_cores = false;  ///< On float32, that means TF32.
  bool imprecise = false;     ///< It narrows its inputs, or sums in less than float32.
  bool transforms = false;    ///< Winograd or FFT.
  bool varies = false;        ///< From run to run.
  bool keeps_nan = false;     ///< Through a fused activation. cuDNN vouches only for its slowest.
  bool compiles = false;      ///< When it is built, which takes seconds. So none is.

  /// Returns an empty launcher if the vendor now turns it down.
  std::function<Launcher()> build{};
};

/// A convolution as cuDNN takes it. The operands have the roles that they have in a ConvProblem of
/// this pass, but the sizes are always those of the forward convolution.
struct DenseConv {
  Pass pass = Pass::forward;
  DType dtype = DType::float32;
  bool channels_last = false;  ///< Of the images and the weight alike. None has gaps.
  int alignment = 0;           ///< Of every operand, in bytes.
  /// Only in Pass::forward. A bias is a vector, and a residual is laid out as the output.
  Epilogue epilogue;

  Index batch = 1;
  Index groups = 1;
  Index in_channels = 1;  ///< Of one group.
  Index out_channels = 1;
  Windows axes;  ///< `pad` is at both ends, and gives `output` as torch.nn.functional would.

  friend bool operator==(const DenseConv&, const DenseConv&) = default;
};

/// A product as cuBLASLt takes it: output (m x n) = input (m x k) times weight (k x n), with the
/// matrices stored by columns.
struct Gemm {
  struct Matrix {
    bool transposed = false;  ///< Never the residual or the output.
    Index leading = 1;        ///< From one stored column to the next; at least its length.
    Index step = 0;           ///< From one of the batch to the next. May be 0, but for the output.

    friend bool operator==(const Matrix&, const Matrix&) = default;
  };

  DType dtype = DType::float32;
  bool tf32 = false;
  int alignment = 0;  ///< Of every matrix of the batch and the bias, in bytes.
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

// For the selected GPU, in the order in which the vendor expects them to be fastest. Empty if it
// has none.
std::vector<Engine> vendor_engines(const DenseConv& conv, const Gpu& gpu);
std::vector<Engine> vendor_engines(const Gemm& gemm, const Gpu& gpu);

}  // namespace faltung::cuda
