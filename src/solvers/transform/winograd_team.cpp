// The search for a team's tiling, which winograd_team.hpp describes.
#include "solvers/transform/winograd_team.hpp"

namespace faltung {
namespace {

/// Sharing must bring the duration below this share, since the threads then wait for each other
/// twice in each box.
constexpr double worthwhile = 0.97;

/// A larger box would gain little more, and delay an interrupt.
constexpr Index most_shared_tiles = 256;

/// Returns the cycles that pass until a team has finished all boxes of a tiling that shares them.
double shared_duration(const WinogradTiling& t, const ThreadTeam& team, const Machine& machine) {
  const std::size_t scratch = machine.bytes(t.scratch());
  const Index blocks = t.patch_channels.count;
  const double handing = machine.rates.far_byte * real(machine.bytes(t.inputs_size));
  const double box = team.duration(blocks, t.input_cycles() / real(blocks), scratch) + handing +
                     team.duration(t.outs.count, t.task_cycles() - t.input_cycles(), scratch);
  return real(t.box_count()) * (box + Machine::least_shared_cycles);
}

}  // namespace

WinogradTiling tiling_for_team(const ConvProblem& problem, const WinogradTiling& alone,
                               const Machine& machine, std::size_t weight_bytes) {
  using Limits = WinogradTiling::Limits;
  const auto build = [&](const Limits& most) {
    return WinogradTiling(problem, machine, alone.axes, most, alone.weight_transform);
  };
  const ThreadTeam team(machine.resources, alone.cycles(), weight_bytes);
  Limits limits = alone.limits;
  // Every box of tiles transforms the weights anew if that is done on the fly. Many threads
  // should then rather get fewer output channels each.
  limits.narrow_block = alone.weights_on_the_fly() && team.is_many();
  WinogradTiling best =
      balance_tasks(alone, limits, {&Limits::tiles, &Limits::outs}, team, machine, build);
  if (team.most() == 1 || problem.out_channels <= alone.block) return best;

  double shortest =
      worthwhile * team.duration(best.tasks(), best.task_cycles(), machine.bytes(best.scratch()));
  limits.shares_tiles = true;
  limits.outs = limits.narrow_block
                    ? std::min(alone.block, ceil_div(problem.out_channels, team.most()))
                    : alone.block;
  for (; limits.tiles <= most_shared_tiles; limits.tiles += ceil_div(limits.tiles, 2)) {
    const WinogradTiling shared = build(limits);
    const std::size_t held = weight_bytes + machine.bytes(shared.shared_tiles());
    if (held + 2 * machine.bytes(shared.scratch()) > machine.resources.workspace_limit) break;
    const double duration =
        shared_duration(shared, ThreadTeam(machine.resources, alone.cycles(), held), machine);
    if (duration < shortest) {
      best = shared;
      shortest = duration;
    }
    if (shared.boxes.count() == 1) break;
  }
  return best;
}

}  // namespace faltung
