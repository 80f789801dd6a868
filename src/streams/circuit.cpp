// Counts the frames of a circuit, and measures its delay and its memory by counting them.
#include "streams/circuit.hpp"

#include <numeric>

namespace faltung::streams {
namespace {

/// A circuit is counted through frame by frame, so its delay and its period are limited.
constexpr Index longest_wait = Index{1} << 24;

/// Returns each track's frames for so many inputs, if all strides divide that. Otherwise it returns
/// nothing, and multiplies `period` by the factor that one of them lacks.
std::optional<Integers> rates_in(const Circuit& circuit, Index& period) {
  Integers rates(circuit.tracks.size(), period);
  for (const Stage& stage : circuit.stages) {
    const Index frames = rates[stage.reads[0].signal.track];
    const Index hop = stage.reads[0].stride.hop;
    if (const Index unit = hop * stage.grid.spacing; frames % unit != 0) {
      period *= unit / std::gcd(frames, unit);
      if (period > longest_wait)
        fail(stage.name, " cannot be streamed: the strides multiply to over ", longest_wait);
      return std::nullopt;
    }
    // Otherwise one track would run ever further ahead of the other.
    const auto keeps_pace = [&](const Read& read) {
      return rates[read.signal.track] == frames / hop * read.stride.hop;
    };
    if (!std::ranges::all_of(stage.reads, keeps_pace) || (stage.most && !keeps_pace({*stage.most})))
      fail(stage.name, " cannot be streamed: it joins signals of different rates");
    for (const int track : stage.writes) rates[track] = frames / hop * stage.yield;
  }
  return rates;
}

}  // namespace

void Circuit::count(Index frames, bool has_ended, Counts& counts) const {
  counts.tracks.resize(tracks.size());
  counts.steps.resize(stages.size());
  if (frames == 0) {
    std::ranges::fill(counts.tracks, Count{});
    std::ranges::fill(counts.steps, 0);
    return;
  }
  for (const int track : inputs) {
    if (track != absent) counts.tracks[track] = {frames, frames};
  }
  for (std::size_t number = 0; number < stages.size(); ++number) {
    const Stage& stage = stages[number];
    constexpr Index any = std::numeric_limits<Index>::max();
    Count steps = {any, stage.most ? stage.most->count(counts.tracks).length : any};
    for (const Read& read : stage.reads) {
      const Count given = read.signal.count(counts.tracks);
      const Count& track = counts.tracks[read.signal.track];
      const bool is_empty = read.waits > 0 && track.length == 0;
      steps.ready =
          std::min(steps.ready, track.ready < read.waits ? 0 : read.stride.steps_in(given.ready));
      steps.length = std::min(steps.length, is_empty ? 0 : read.stride.steps_in(given.length));
    }
    steps.length = stage.grid.round_down(steps.length);
    counts.steps[number] = has_ended ? steps.length : std::min(steps.ready, steps.length);
    for (const int track : stage.writes)
      counts.tracks[track] = {counts.steps[number] * stage.yield, steps.length * stage.yield};
  }
}

void Circuit::find_oldest(const Counts& counts, std::vector<Index>& oldest) const {
  oldest.resize(tracks.size());
  for (std::size_t track = 0; track < tracks.size(); ++track)
    oldest[track] = counts.tracks[track].ready;
  const auto keep = [&](int track, Index frame) {
    oldest[track] = std::max(std::min(oldest[track], frame), -tracks[track].before);
  };
  for (std::size_t number = 0; number < stages.size(); ++number) {
    for (const Read& read : stages[number].reads)
      keep(read.signal.track, read.start_of(counts.steps[number]) - read.keeps);
  }
  for (const Signal& output : outputs)
    keep(output.track, output.count(counts.tracks).ready - output.before);
}

void Circuit::check_lengths(const Counts& counts) const {
  for (const Stage& stage : stages) {
    const auto steps_of = [&](const Read& read) {
      return read.stride.steps_in(read.signal.count(counts.tracks).length);
    };
    for (const Read& read : stage.reads) {
      if (steps_of(read) == steps_of(stage.reads[0])) continue;
      fail("the signal cannot end here: ", stage.name, " would get operands of the lengths ",
           steps_of(stage.reads[0]), " and ", steps_of(read),
           "; pad it to a length that the model takes, or call reset()");
    }
  }
}

void Circuit::measure() {
  for (const Stage& stage : stages) {
    for (const Read& read : stage.reads) {
      Track& track = tracks[read.signal.track];
      track.before = std::max(track.before, read.signal.before);
      track.after = std::max(track.after, read.signal.after);
    }
  }
  std::optional<Integers> rates;
  while (!rates) rates = rates_in(*this, period);
  for (std::size_t at = 0; at < tracks.size(); ++at) tracks[at].rate = (*rates)[at];
  for (Stage& stage : stages) {
    const std::optional<double> each = stage.processor->uniform_work();
    is_uniform = is_uniform && each;
    stage.work = each.value_or(0) * real(tracks[stage.writes[0]].rate) / real(stage.yield * period);
    work += stage.work;
    heaviest_work = std::max(heaviest_work, stage.work);
  }

  // Once every stage runs, the counts only repeat themselves.
  Counts counts;
  std::vector<Index> oldest;
  count(0, false, counts);
  for (Index frames = 1, steady = 0; steady <= 2 * period; ++frames) {
    if (frames > 4 * longest_wait) fail("the stream's delay would be over ", 4 * longest_wait);
    find_oldest(counts, oldest);
    count(frames, false, counts);
    for (std::size_t at = 0; at < tracks.size(); ++at) {
      Track& track = tracks[at];
      track.backlog = std::max(track.backlog, counts.tracks[at].length + track.after - oldest[at]);
    }
    bool all_run = std::ranges::count(counts.steps, 0) == 0;
    for (const Signal& output : outputs) {
      const Index ready = output.count(counts.tracks).ready;
      delay = std::max(delay, frames - ready * period / tracks[output.track].rate);
      all_run = all_run && ready > 0;
    }
    steady += all_run ? 1 : 0;
  }
}

}  // namespace faltung::streams
