// The schedule of a solver that works in bands. A band is a piece of the output, for which the
// solver runs another plan, its part, into the workspace, and then moves that result into place.
//
// Fetching what another core has just written can take longer than computing it. So if the bands
// are many, they run side by side, each on one thread. Otherwise they run in turn, each on all
// threads.
#pragma once

#include "solvers/thread_team.hpp"

namespace faltung {

class BandSchedule {
 public:
  /// Each band takes `band_cycles`. It holds `band_bytes`, and its part needs `part_bytes` more.
  BandSchedule(Index bands, double band_cycles, std::size_t band_bytes, std::size_t part_bytes,
               const Resources& resources)
      : limit_(resources.workspace_limit), parts_(resources.without(band_bytes)) {
    const ThreadTeam team(resources, real(bands) * band_cycles);
    division_ = team.divide(bands, band_bytes + part_bytes);
    // These are the shares of the threads' time that do work, side by side and in turn.
    const double use = real(bands) / real(ceil_div(bands, division_.threads) * team.most());
    // In turn, the threads would meet after each of a band's two steps.
    const double share = band_cycles / team.most();
    const double use_in_turn = share / (share + 2 * Machine::least_shared_cycles);
    if (use < (team.is_many() ? std::min(least_use, use_in_turn) : least_use) ||
        band_cycles > longest_band)
      division_.threads = 1;
    if (side_by_side()) parts_.threads = 1;
  }

  /// Returns the cost of so many bands. Each takes `part` cycles for its part, and hands
  /// `band_bytes` to a second step of `step` cycles. A lone band hands them from one thread to
  /// another.
  static double cost(double bands, double part, double step, std::size_t band_bytes,
                     const Machine& machine) {
    if (bands > 1.5) return machine.cost_in_tasks(bands * (part + step), static_cast<Index>(bands));
    return bands * (machine.cost_as_part(part) + machine.cost_as_part(step) +
                    machine.rates.handed_byte * static_cast<double>(band_bytes));
  }

  bool side_by_side() const { return division_.threads > 1; }

  /// Returns what the parts may use. The schedule changes only their threads, so a part has the
  /// same algorithm either way.
  const Resources& for_parts() const { return parts_; }

  /// Takes the summary of one band, and returns that of all. It also fixes the threads' scratch, so
  /// it must be called before run().
  Plan::Summary summarize(const Plan::Summary& band) {
    if (!side_by_side()) return band;
    division_.scratch_bytes = band.workspace_bytes;
    division_.threads =
        static_cast<int>(std::min<std::size_t>(division_.threads, limit_ / band.workspace_bytes));
    return {division_.threads, division_.threads * band.workspace_bytes, band.packing};
  }

  /// Calls body(band, context, holds) for each band. In `holds`, which starts as -1, the body may
  /// note what it has left in its workspace for the same thread's next band.
  template <class Body>
  void run(const Context& context, const Body& body) const {
    if (!side_by_side()) {
      Index holds = -1;
      for (Index band = 0; band < division_.tasks; ++band) body(band, context, holds);
      return;
    }
    parallel_for(context, division_, [&](Index band, const Worker& worker) {
      const Context alone = {.workspace = {worker.scratch, division_.scratch_bytes},
                             .flush_subnormals = context.flush_subnormals,
                             .recomputed = context.recomputed};
      body(band, alone, worker.holds);
    });
  }

 private:
  /// Bands run side by side if that keeps the threads busy for this share of their time.
  static constexpr double least_use = 0.7;

  /// A band that runs on one thread cannot be interrupted, so it may take at most so many cycles.
  static constexpr double longest_band = 3e7;

  std::size_t limit_;
  Resources parts_;
  Division division_;
};

}  // namespace faltung
