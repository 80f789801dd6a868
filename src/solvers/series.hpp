// A series of bands, for each of which a plan runs a part and then moves its result into place.
// What one core has just written can take another longer to fetch than it took to compute. So if
// the bands are many, they run side by side, each on one thread; otherwise in turn, each on all.
#pragma once

#include "solvers/thread_team.hpp"

namespace faltung {

class Series {
 public:
  /// Each band takes `band_cycles`, and holds `band_bytes` while its parts need `part_bytes`.
  Series(Index bands, double band_cycles, std::size_t band_bytes, std::size_t part_bytes,
         const Resources& resources)
      : limit_(resources.workspace_limit), parts_(resources.without(band_bytes)) {
    const ThreadTeam team(resources, real(bands) * band_cycles);
    division_ = team.divide(bands, band_bytes + part_bytes);
    const double use = real(bands) / real(ceil_div(bands, division_.threads) * team.most());
    // In turn, the threads would meet after each of a band's two steps.
    const double share = band_cycles / team.most();
    const double use_in_turn = share / (share + 2 * Machine::least_shared_cycles);
    if (use < (team.is_many() ? std::min(least_use, use_in_turn) : least_use) ||
        band_cycles > longest_band)
      division_.threads = 1;
    if (side_by_side()) parts_.threads = 1;
  }

  /// Of so many bands, each of which hands `band_bytes` from its part to its second step.
  static double cost(double bands, double part, double step, std::size_t band_bytes,
                     const Machine& machine) {
    if (bands > 1.5) return bands * (part + step);
    return bands * (machine.as_part(part) + machine.as_part(step) +
                    machine.rates.handed_byte * static_cast<double>(band_bytes));
  }

  bool side_by_side() const { return division_.threads > 1; }

  /// What the parts may use. Only the threads vary, so a part's algorithm is the same either way.
  const Resources& for_parts() const { return parts_; }

  /// Takes the summary of one band, and gives that of all.
  Plan::Summary settle(const Plan::Summary& band) {
    if (!side_by_side()) return band;
    division_.scratch_bytes = band.workspace_bytes;
    division_.threads =
        static_cast<int>(std::min<std::size_t>(division_.threads, limit_ / band.workspace_bytes));
    return {division_.threads, division_.threads * band.workspace_bytes, band.packing};
  }

  /// Calls body(band, context, holds), where `holds` is as in Worker.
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
  static constexpr double least_use = 0.7;     ///< Of the threads' time.
  static constexpr double longest_band = 3e7;  ///< In cycles; a band alone cannot be interrupted.

  std::size_t limit_;
  Resources parts_;
  Division division_;
};

}  // namespace faltung
