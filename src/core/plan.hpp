// A plan: one algorithm for one problem, with its blocking. Immutable, and shared between threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>

#include "core/context.hpp"
#include "faltung/fused.hpp"

namespace faltung {

/// The memory of one call. Shapes and strides are the problem's.
struct Operands {
  const void* input = nullptr;   ///< Of a product, a.
  const void* weight = nullptr;  ///< Of a product, b.
  const void* packed = nullptr;  ///< What Plan::pack wrote, if the plan has a packing.
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;  ///< Overlaps none of the others.
  float number = 0;        ///< On a GPU, this is the scalar bias if `bias` is null.
  const void* scale = nullptr;
  Blend blend{};  ///< It counts only if the problem's epilogue blends.
};

/// A form of prepared weights. Plans with equal packings of one weight share one packed copy.
struct Packing {
  std::string form;
  std::size_t bytes = 0;  ///< 0 if the plan reads the weight as it is.

  friend bool operator==(const Packing&, const Packing&) = default;
};

class Plan {
 public:
  struct Summary {
    int threads = 1;
    std::size_t workspace_bytes = 0;  ///< For all threads together.
    Packing packing;                  ///< Only for a prepared problem.
  };

  virtual ~Plan() = default;

  const Summary& summary() const { return summary_; }

  /// Its blocking, for people.
  virtual std::string describe() const = 0;

  /// Writes summary().packing.bytes at `packed`, which is aligned to 64 bytes.
  virtual void pack(const void* /*weight*/, void* /*packed*/) const {}

  /// Allocates nothing, and on the CPU throws nothing. Returns early once the context is cancelled.
  /// On a GPU it only queues the work, and may throw DeviceError.
  virtual void run(const Operands& operands, const Context& context) const = 0;

 protected:
  /// Makes room for a part, which runs while this plan holds `beside` bytes of workspace itself.
  void include(const Summary& part, std::size_t beside) {
    summary_.threads = std::max(summary_.threads, part.threads);
    summary_.workspace_bytes = std::max(summary_.workspace_bytes, beside + part.workspace_bytes);
  }

  Summary summary_;
};

using PlanPtr = std::shared_ptr<const Plan>;

}  // namespace faltung
