// Runs a problem: finds its plan, gets the plan's memory, and says what it did if that is asked
// for.
#pragma once

#include <optional>

#include "api/prepared.hpp"
#include "core/plan.hpp"
#include "planner/planner.hpp"

namespace faltung {

class BlockPool;

/// A place in a program that runs the same problem again and again. It remembers its plan, and has
/// a pool for the workspace, so that a repeated call touches nothing that the process shares. One
/// thread may use it at a time.
class CallSite {
 public:
  explicit CallSite(BlockPool* workspaces) : pool(workspaces) {}

  /// Is like faltung::decide(), but asks the planner only if the options or tunings have changed.
  template <class Problem>
  const Decision& decide(const Problem& problem, const Request& request);

  BlockPool* pool;

 private:
  Request request_;
  std::uint64_t edition_ = 0;
  Decision decision_;
};

/// Runs a canonical ConvProblem or MatmulProblem. `layer` is null for a plain function, and `site`
/// for a call from outside a program.
template <class Problem>
void execute(const Problem& problem, const Operands& operands, Prepared* layer,
             const Location& location = {}, CallSite* site = nullptr);

/// Writes the log's line, if there is a log, for a call whose result is empty.
template <class Problem>
void log_empty(const Problem& problem);

/// A plan runs as it is if its workspace fits in the scratch that the caller has lent, or in what
/// is free on its GPU. If not, this is the request for one that does.
std::optional<Request> within_reach(Request request, std::size_t workspace_bytes);

}  // namespace faltung
