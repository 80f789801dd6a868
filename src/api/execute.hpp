// Runs a problem: finds its plan, gets the plan's memory, and logs the call if that is asked for.
#pragma once

#include <optional>

#include "api/prepared.hpp"
#include "core/plan.hpp"
#include "planner/planner.hpp"

namespace faltung {

class BlockPool;

/// A place in a program that runs the same problem again and again. It remembers its plan, and has
/// a pool for the workspace, so that a repeated call takes no global lock. One
/// thread may use it at a time.
class CallSite {
 public:
  CallSite(BlockPool* workspaces, Surroundings network) : pool(workspaces), network_(network) {}

  /// Returns what faltung::decide() would, but asks the planner only if the options or the tunings
  /// have changed. The problem must be the same in every call.
  template <class Problem>
  const Decision& decide(const Problem& problem, const Request& request);

  BlockPool* pool;

 private:
  Surroundings network_;
  Request request_;
  std::uint64_t edition_ = 0;  ///< This is the tunings' edition at the time of the decision.
  Decision decision_;
};

/// Runs a canonical ConvProblem or MatmulProblem. `layer` is null for a plain function, and `site`
/// is null for a call from outside a program.
template <class Problem>
void execute(const Problem& problem, const Operands& operands, Prepared* layer,
             const Location& location = {}, CallSite* site = nullptr);

/// Writes the log's line, if there is a log, for a call whose result is empty.
template <class Problem>
void log_empty(const Problem& problem);

/// Returns nothing if a workspace of this size fits in the scratch that the caller has lent, or in
/// the free memory of the GPU. Otherwise it returns a request with a limit that does fit.
std::optional<Request> request_that_fits(Request request, std::size_t workspace_bytes);

}  // namespace faltung
