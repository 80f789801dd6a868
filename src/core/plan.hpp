// A plan is one algorithm for one problem, with its blocking. It is immutable, and threads share
// it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>

#include "core/context.hpp"
#include "core/quantization.hpp"
#include "faltung/fused.hpp"

namespace faltung {

/// The memory of one call. Shapes and strides are the problem's.
struct Operands {
  const void* input = nullptr;   ///< In a matrix product, this is A.
  const void* weight = nullptr;  ///< In a matrix product, this is B.
  const void* packed = nullptr;  ///< This is what Plan::pack wrote, if the plan has a packing.
  const void* bias = nullptr;
  const void* residual = nullptr;

  /// The output overlaps no other operand. Only the 1x1 parts of tapwise, and convolutions
  /// of integers, may get it as their residual too.
  void* output = nullptr;

  float number = 0;  ///< On a GPU, this is the scalar bias if `bias` is null.
  const void* scale = nullptr;
  Blend blend{};  ///< It counts only if the problem's epilogue blends.
  const Quantization* quantization = &no_quantization;  ///< Only an integer problem reads it.

  /// The data was float32 and was only widened, so a check may allow that type's errors.
  bool stands_for_float32 = false;
};

/// The form into which a plan packs a layer's weights. Plans with equal packings of one weight
/// share one packed copy.
struct Packing {
  std::string form;
  std::size_t bytes = 0;  ///< The size is 0 if the plan reads the weight as it is.

  friend bool operator==(const Packing&, const Packing&) = default;
};

class Plan {
 public:
  struct Summary {
    int threads = 1;
    std::size_t workspace_bytes = 0;  ///< The scratch of all threads together.
    Packing packing;                  ///< Only the plan of a prepared problem has a packing.
  };

  virtual ~Plan() = default;

  const Summary& summary() const { return summary_; }

  /// Returns a description of the plan's blocking, for people to read.
  virtual std::string describe() const = 0;

  /// Writes summary().packing.bytes at `packed`, which is aligned to 64 bytes.
  virtual void pack(const void* /*weight*/, void* /*packed*/) const {}

  /// Returns whether the packed form stands for the weight: run() then reads only that form, and
  /// unpack() restores every bit of the weight from it, except that a NaN may become quiet.
  virtual bool can_unpack() const { return false; }
  virtual void unpack(const void* /*packed*/, void* /*weight*/) const {}

  /// Allocates nothing, and on the CPU throws nothing. Returns early once the context is cancelled.
  /// On a GPU it only queues the work, and may throw DeviceError.
  virtual void run(const Operands& operands, const Context& context) const = 0;

 protected:
  /// Makes room in the summary for another plan that this one runs, while it holds `beside` bytes
  /// of workspace itself.
  void include(const Summary& part, std::size_t beside) {
    summary_.threads = std::max(summary_.threads, part.threads);
    summary_.workspace_bytes = std::max(summary_.workspace_bytes, beside + part.workspace_bytes);
  }

  Summary summary_;
};

using PlanPtr = std::shared_ptr<const Plan>;

}  // namespace faltung
