// What Winograd's algorithm and the FFT share: weights that are transformed ahead or by each call,
// and the repair of what has failed its check, or has been spoilt by a NaN or an infinity.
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
    // Under pooling the tasks overlap, so their account would depend on the threads.
    RepairBudget budget(checked_ && has_integer_operands(p_, kernels_, given),
                        repair_.cost / real(outputs), p_.pooled() ? any_cost : real(outputs));
    parallel_for(rest, tasks_, [&](Index task, const Worker& worker) {
      if (!budget.has_failed()) run_task(operands, task, budget, worker);
    });
    Context repairing = context;
    repairing.only_nan = !budget.has_failed();
    context.count_recomputed(budget.has_failed() ? outputs : budget.recomputed.load());
    if (budget.has_failed() || budget.spoilt) repair_.plan->run(given, repairing);
  }

 protected:
  TransformPlan(const ConvProblem& problem, Index weights, const Machine& machine,
                const PartPlanner& parts)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, problem.types)),
        checked_(is_checked(machine.resources)),
        repair_(plan_repair(problem, machine.resources, parts)),
        weight_bytes_(machine.bytes(weights)) {}

  std::size_t shared_bytes() const { return p_.prepared ? 0 : weight_bytes_; }

  /// The scratch serves either kind of task. `form` names the transformed weights.
  void summarize(const ThreadTeam& team, std::size_t scratch_bytes, Index tasks, Index weight_tasks,
                 const std::string& form) {
    tasks_ = team.divide(p_.prepared ? tasks : std::max(tasks, weight_tasks), scratch_bytes);
    tasks_.tasks = tasks;
    summary_.threads = tasks_.threads;
    summary_.workspace_bytes = std::max(shared_bytes() + tasks_.threads * scratch_bytes,
                                        repair_.summary().workspace_bytes);
    if (p_.prepared) summary_.packing = {checked_ ? "checked " + form : form, weight_bytes_};
  }

  virtual void transform_weights(Source weight, T* transformed, const Context& context) const = 0;

  /// Calls body(task, scratch) on the plan's threads.
  template <class Body>
  void share(const Context& context, Index tasks, const Body& body) const {
    parallel_for(context, {tasks, tasks_.threads, tasks_.scratch_bytes},
                 [&](Index task, const Worker& worker) {
                   body(task, reinterpret_cast<T*>(worker.scratch));
                 });
  }

  /// Writes NaN for the sums that need the repair, and tells the budget.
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
