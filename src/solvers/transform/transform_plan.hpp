// The base of the plans of Winograd's algorithm and the FFT. A call has three steps:
//
//  1. Transform the weights, unless a layer has packed them ahead.
//  2. Run the tasks. They write NaN for an output that is not finite, or that has failed the
//     accuracy check and is too costly to recompute on the spot.
//  3. *Repair* the result if need be: a direct plan recomputes the boxes that hold a NaN, or
//     everything if the RepairBudget is exhausted.
#pragma once

#include "runtime/host_threads.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solvers/direct/direct.hpp"
#include "solvers/operands.hpp"
#include "solvers/thread_team.hpp"
#include "solvers/transform/accuracy_check.hpp"

namespace faltung {

template <class T>
class TransformPlan : public Plan {
 public:
  void pack(const void* weight, void* packed) const final {
    const Workspace scratch(tasks_.threads * tasks_.scratch_bytes, summary_.workspace_bytes);
    transform_weights({weight, p_.types.weight}, static_cast<T*>(packed),
                      {.workspace = scratch.bytes(), .executor = &current_executor()});
  }

  void run(const Operands& given, const Context& context) const final {
    Operands operands = given;
    Context rest = context;
    if (!p_.prepared) {
      rest.workspace = context.workspace.subspan(weight_bytes_);
      transform_weights({operands.weight, p_.types.weight},
                        reinterpret_cast<T*>(context.workspace.data()), rest);
      operands.packed = context.workspace.data();
    }
    const Index outputs = p_.batch * p_.groups * p_.out_channels * p_.pixels();
    // With pooling the tasks overlap, so what they spend would depend on the threads. The budget
    // then has no limit.
    RepairBudget budget(checked_ && has_integer_operands(p_, kernels_, given),
                        repair_.cost / real(outputs), p_.pooled() ? any_cost : real(outputs));
    run_tasks(operands, budget, rest);
    Context repairing = context;
    repairing.only_nan = !budget.is_exhausted();
    context.count_recomputed(budget.is_exhausted() ? outputs : budget.recomputed.load());
    if (budget.is_exhausted() || budget.wrote_nan) repair_.plan->run(given, repairing);
  }

 protected:
  /// `weights` is the number of elements that transform_weights() writes.
  TransformPlan(const ConvProblem& problem, Index weights, const Machine& machine,
                const PartPlanner& parts)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        checked_(is_checked(machine.resources)),
        repair_(plan_repair(problem, machine.resources, parts)),
        weight_bytes_(machine.bytes(weights)) {}

  /// Returns the part of the workspace that holds the transformed weights.
  std::size_t shared_bytes() const { return p_.prepared ? 0 : weight_bytes_; }

  /// Divides the tasks among the thread team, and fills in the plan's summary. A thread's scratch
  /// serves both the `tasks` and the `weight_tasks`. `form` names the layout of the transformed
  /// weights, so that plans with the same form can share them. The tasks may also share
  /// `common_bytes` of the workspace, which the team must have allowed for.
  void summarize(const ThreadTeam& team, std::size_t scratch_bytes, Index tasks, Index weight_tasks,
                 const std::string& form, std::size_t common_bytes = 0) {
    tasks_ = team.divide(p_.prepared ? tasks : std::max(tasks, weight_tasks), scratch_bytes);
    tasks_.tasks = tasks;
    summary_.threads = tasks_.threads;
    summary_.workspace_bytes =
        std::max(shared_bytes() + common_bytes + tasks_.threads * scratch_bytes,
                 repair_.summary().workspace_bytes);
    if (p_.prepared) summary_.packing = {checked_ ? "checked " + form : form, weight_bytes_};
  }

  virtual void transform_weights(Source weight, T* transformed, const Context& context) const = 0;

  /// Calls body(task, scratch) on the plan's threads.
  template <class Body>
  void for_each_task(const Context& context, Index tasks, const Body& body) const {
    parallel_for(context, {tasks, tasks_.threads, tasks_.scratch_bytes},
                 [&](Index task, const Worker& worker) {
                   body(task, reinterpret_cast<T*>(worker.scratch));
                 });
  }

  const Division& division() const { return tasks_; }

  /// Runs all tasks, unless the budget is exhausted first.
  virtual void run_tasks(const Operands& operands, RepairBudget& budget,
                         const Context& context) const {
    parallel_for(context, tasks_, [&](Index task, const Worker& worker) {
      if (!budget.is_exhausted()) run_task(operands, task, budget, worker);
    });
  }

  /// Computes one task. It writes NaN for the sums that need the repair, and tells the budget.
  virtual void run_task(const Operands& operands, Index task, RepairBudget& budget,
                        const Worker& worker) const = 0;

  ConvProblem p_;
  const Kernels<T>& kernels_;
  bool checked_;

 private:
  Choice repair_;
  Division tasks_;
  std::size_t weight_bytes_;
};

}  // namespace faltung
