// What Winograd's algorithm and the FFT share: weights that are transformed ahead or by each call,
// and the repair of what a NaN or an infinity has spoilt.
#pragma once

#include <atomic>
#include <optional>

#include "core/text.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solvers/blocks.hpp"
#include "solvers/direct/direct.hpp"
#include "solvers/machine.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// Why neither can take the problem.
inline std::optional<Refusal> refuse_transform(const ConvProblem& p, const Resources& resources) {
  if (resources.accuracy == Accuracy::strict)
    return Refusal{"is not a plain sum, as 'strict' asks"};
  if (p.pass != Pass::forward) return Refusal{"needs a convolution that is not transposed"};
  if (p.taps() == 1 || p.in_channels == 0) return Refusal{"needs a kernel of more than one tap"};
  return std::nullopt;
}

template <class T>
class TransformPlan : public Plan {
 public:
  void pack(const void* weight, void* packed) const final {
    const Workspace scratch(tasks_.scratch_bytes);
    transform_all(weight, packed, 1, {.workspace = scratch.bytes()});
  }

  void run(const Operands& given, const Context& context) const final {
    Operands operands = given;
    Context rest = context;
    if (!p_.prepared) {
      rest.workspace = context.workspace.subspan(weight_bytes_);
      transform_all(operands.weight, context.workspace.data(), summary_.threads, rest);
      operands.packed = context.workspace.data();
    }
    std::atomic<bool> spoilt = false;
    parallel_for(rest, tasks_, [&](Index task, const Worker& worker) {
      if (!run_task(operands, task, worker)) spoilt = true;
    });
    if (spoilt) repair_->run(given, context);
  }

 protected:
  struct Sizes {
    double cycles;
    Index weights;  ///< Elements, once transformed.
    Index scratch;  ///< Elements for each thread, in either kind of task.
  };

  TransformPlan(const ConvProblem& problem, const Resources& resources, PlanPtr repair)
      : p_(problem),
        kernels_(kernels_for<T>(*resources.kernels, problem.dtype)),
        repair_(std::move(repair)) {}

  int threads_for(const Sizes& sizes, const Machine& machine, const Resources& resources) const {
    return useful_threads(resources, sizes.cycles, machine.bytes(sizes.scratch),
                          p_.prepared ? 0 : machine.bytes(sizes.weights));
  }

  /// `form` names the transformed weights.
  void summarize(const Sizes& sizes, const Machine& machine, int threads, Index tasks,
                 Index weight_tasks, std::string form) {
    threads = static_cast<int>(
        std::min<Index>(threads, p_.prepared ? tasks : std::max(tasks, weight_tasks)));
    tasks_ = {tasks, threads, machine.bytes(sizes.scratch)};
    weight_tasks_ = weight_tasks;
    weight_bytes_ = machine.bytes(sizes.weights);
    summary_.cost = sizes.cycles;
    summary_.threads = threads;
    summary_.workspace_bytes =
        std::max((p_.prepared ? 0 : weight_bytes_) + threads * tasks_.scratch_bytes,
                 repair_->summary().workspace_bytes);
    if (p_.prepared) summary_.packing = {std::move(form), weight_bytes_};
  }

  virtual void transform_weights(Source weight, Index task, T* transformed, T* scratch) const = 0;

  /// Returns whether all sums were finite. It has written NaN for those that were not.
  virtual bool run_task(const Operands& operands, Index task, const Worker& worker) const = 0;

  ConvProblem p_;
  const Kernels<T>& kernels_;

 private:
  void transform_all(const void* weight, void* to, int threads, const Context& context) const {
    parallel_for(context, {weight_tasks_, threads, tasks_.scratch_bytes},
                 [&](Index task, const Worker& worker) {
                   transform_weights(Source(weight, p_.dtype), task, static_cast<T*>(to),
                                     reinterpret_cast<T*>(worker.scratch));
                 });
  }

  PlanPtr repair_;
  Division tasks_;
  Index weight_tasks_ = 0;
  std::size_t weight_bytes_ = 0;
};

}  // namespace faltung
