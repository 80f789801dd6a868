#include "solvers/machine.hpp"

#include <algorithm>

#include "kernels/select.hpp"
#include "runtime/cpu.hpp"
#include "solvers/blocks.hpp"

namespace faltung {
namespace {

constexpr Index line_bytes = 64;

// Every core with these vectors starts two multiply-adds and two loads in a cycle, and takes four
// cycles over a multiply-add.
constexpr double per_cycle = 2;
constexpr double latency = 4;

constexpr double tile_overhead = 20;
constexpr double call_overhead = 60;
constexpr double far_bytes_per_cycle = 24;
constexpr double memory_bytes_per_cycle = 5;

}  // namespace

Move move_for(Index along, Index other) {
  if (along == 0 || along == 1) return Move::rows;
  if (along == 2 || along == 4) return Move::spaced_rows;
  return other == 1 ? Move::transposed : Move::elements;
}

Machine::Machine(const Resources& resources, DType dtype)
    : element_bytes(size_of(working_type(dtype))),
      l1(static_cast<Index>(cpu().l1_bytes) / element_bytes),
      // A larger second cache is shared between cores, as on Apple's.
      l2(std::min<Index>(static_cast<Index>(cpu().l2_bytes), 2 << 20) / element_bytes),
      // A server's last cache is reported whole, but shared with many others.
      l3(std::min<Index>(static_cast<Index>(cpu().l3_bytes), 32 << 20) / element_bytes),
      workspace(static_cast<Index>(resources.workspace_limit / element_bytes)) {
  with_kernels(*resources.kernels, dtype, [&](const auto& kernels) {
    lanes = kernels.lanes;
    panel = kernels.panel;
    accumulators = kernels.accumulators;
  });
}

// Long enough to hide a tile's loads and stores, while its rows take a third of the first cache.
Index Machine::depth() const { return std::clamp<Index>(l1 / 24 / 64 * 64, 128, 512); }

bool Machine::should_stream(Index elements) const { return elements > l3 / 4 * 3; }

Index Machine::whole_lines(Index elements) const {
  return round_up(elements, line_bytes / element_bytes);
}

Index Machine::odd_lines(Index elements) const { return whole_lines(elements) | whole_lines(1); }

std::size_t Machine::bytes(Index elements) const {
  return static_cast<std::size_t>(whole_lines(elements)) * element_bytes;
}

double Machine::multiply_cycles(Index rows, Index columns, Index depth) const {
  const auto one_panel = [&](Index vectors) {
    const auto tiles = real(ceil_div(rows, std::min<Index>(max_tile_rows, accumulators / vectors)));
    const double height = real(rows) / tiles;
    const double sums = height * real(vectors);
    const double step = std::max(std::max(sums, height + real(vectors) + 1) / per_cycle, latency);
    return tiles * (real(depth) * step + sums + tile_overhead);
  };
  const Index rest = ceil_div(columns % panel, lanes);
  const Index whole = columns / panel;
  return call_overhead + real(whole) * one_panel(panel / lanes) + (rest > 0 ? one_panel(rest) : 0);
}

double Machine::copy_cycles(Move move, Index runs, Index run_length) const {
  const double vectors = real(runs) * real(ceil_div(run_length, lanes));
  const double singly = real(runs) * real(run_length);
  switch (move) {
    case Move::rows: return call_overhead + 2 * vectors + 2 * real(runs);
    case Move::spaced_rows: return call_overhead + 4 * vectors + 4 * real(runs);
    case Move::transposed:
      return call_overhead +
             std::min(singly, 6 * vectors * real(round_up(runs, lanes)) / real(runs));
    case Move::elements: break;
  }
  return call_overhead + singly;
}

double Machine::while_streaming(double cycles, Index elements, Index total) const {
  if (total <= l2 / 2) return cycles;
  const double cached = std::min(1.0, 0.6 * real(l3) / real(total));
  const double waiting = real(elements) * real(element_bytes) *
                         (cached / far_bytes_per_cycle + (1 - cached) / memory_bytes_per_cycle);
  return std::max(cycles, waiting) + std::min(cycles, waiting) / 4;
}

double Machine::fetch_cycles(Index elements) const {
  return real(elements) * real(element_bytes) / far_bytes_per_cycle;
}

}  // namespace faltung
