// How a team of threads divides a Winograd convolution. Mostly each thread takes boxes of its own.
// But a deep layer's tiles are large, so that each thread has room for few, and then reads or
// transforms the weights often. The threads do better to *share* the tiles of one larger box: they
// transform its blocks of input channels side by side, and then take some outputs each.
#pragma once

#include "solvers/thread_team.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {

/// Returns the tiling with which the threads finish soonest. It gives the same bits as `alone`, the
/// tiling for one thread. The plan holds `weight_bytes` of the workspace.
WinogradTiling tiling_for_team(const ConvProblem& problem, const WinogradTiling& alone,
                               const Machine& machine, std::size_t weight_bytes);

}  // namespace faltung
