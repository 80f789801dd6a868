// Finds the rule by which a Pad or a Slice moves the end of its signal. The probes give only
// numbers, so this tries the three rules that networks have: the end moves by a constant, or to
// that of another signal, or to a multiple of some stride.
#include "streams/wiring.hpp"

namespace faltung::streams {
namespace {

/// Returns a - b if that is the same for all probes.
std::optional<Index> constant_gap(const Integers& a, const Integers& b) {
  const Index gap = a[0] - b[0];
  const auto keeps_gap = [&](Index x, Index y) { return x - y == gap; };
  return std::ranges::equal(a, b, keeps_gap) ? std::optional(gap) : std::nullopt;
}

}  // namespace

Signal Wiring::fitted(const Node& node, Index shift, FunctionRef<Index(const Network&)> end_in,
                      FunctionRef<Signal(Index)> moved_by) {
  const int from = node.operands[0];
  Integers ends;
  for (const Network& probe : timing_.probes()) ends.push_back(end_in(probe));
  if (const auto gap = constant_gap(ends, timing_.lengths_of(from))) return moved_by(*gap);

  // Otherwise the end moves as far as it ever does, and a stage stops short of that.
  const auto stopped = [&](Index farthest, std::optional<Signal> most, Grid grid) {
    const Signal longest = moved_by(farthest);
    const Frames frames = frames_of(longest);
    const Signal result = add_stage(node, {{longest}}, {frames}, 1, by_copying({frames}));
    circuit_.stages.back().most = most;
    circuit_.stages.back().grid = grid;
    return result;
  };
  for (auto [value, other] : signals_) {
    const auto gap = constant_gap(ends, timing_.lengths_of(value));
    if (!gap) continue;
    Counts counts;
    Index farthest = std::numeric_limits<Index>::min();
    for (Index more = 0; more <= timing_.step(); ++more) {
      circuit_.count(probe_lengths_[0] + more, true, counts);
      farthest = std::max(farthest, other.count(counts.tracks).length + *gap -
                                        signal_of(from).count(counts.tracks).length);
    }
    other.after += *gap + shift;
    return stopped(farthest, other, {});
  }

  // Bisection finds the length at which the end jumps to the next multiple.
  const auto probe_at = [&](Index length) {
    std::optional<Network> probe = timing_.probe_at(length);
    if (!probe) refuse(node, "its end depends on the length of the whole signal");
    return std::pair(probe->values[from].shape[axis_of(from)], end_in(*probe));
  };
  Index low = probe_lengths_[0];
  for (Index high = low + timing_.step(); high > low + 1;) {
    const Index middle = (low + high) / 2;
    (probe_at(middle).second == ends[0] ? low : high) = middle;
  }
  const auto [length, end] = probe_at(low + 1);
  if (end <= ends[0] || length != probe_at(low).first + 1)
    refuse(node, "its end depends on the length of the whole signal");
  return stopped(end - length, std::nullopt, {end - ends[0], end + shift});
}

}  // namespace faltung::streams
