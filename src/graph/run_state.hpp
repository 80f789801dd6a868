// A RunState holds all that the runs of one program keep from one to the next. One thread uses it
// at a time, so it needs no lock; threads that call a model at once each have their own.
#pragma once

#include "api/execute.hpp"
#include "graph/item.hpp"
#include "graph/program.hpp"
#include "runtime/block_pool.hpp"

namespace faltung::graph {

class RunState {
 public:
  /// The arena, the workspaces and the outputs come from `pool`. All states of a model share it, so
  /// that programs for many shapes do not each hold an arena, and an idle model gives its back.
  RunState(std::shared_ptr<const Program> program, std::shared_ptr<BlockPool> pool);

  const Program& program() const { return *program_; }

  /// The inputs must be those that the program was made for.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const Run& run);

 private:
  void plan_ahead(const Request& request, const Context& context);

  std::shared_ptr<const Program> program_;
  std::shared_ptr<BlockPool> pool_;
  std::vector<CallSite> sites_;  ///< Each convolution and product keeps its plan in one.
  bool has_run_ = false;
};

/// Runs a step all of whose buffers are constants.
void run_on_constants(const Step& step, std::span<const Buffer> buffers);

}  // namespace faltung::graph
