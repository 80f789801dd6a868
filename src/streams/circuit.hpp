// A circuit is a network as a stream runs it: stages, which read and write tracks of frames. It
// does not change once it is made.
//
// How far each track has come depends only on how many frames went in. A track has two counts: its
// *length* is what it would have if the signal ended now, and of that, some frames are *ready*,
// because no later input can change them. Padding and cropping at the end change only the length.
// So a causal layer that is spelled as padding on both sides and a crop has no delay.
#pragma once

#include "streams/processor.hpp"
#include "streams/timing.hpp"

namespace faltung::streams {

struct Count {
  Index ready = 0;
  Index length = 0;
};

struct Track {
  Frames frames;

  /// So many frames of zeros lie before the track's first frame, and after its last.
  Index before = 0;
  Index after = 0;

  /// It has `rate` frames for each of the circuit's periods.
  Index rate = 0;

  /// Besides those of new periods, it never has to hold more frames than this.
  Index backlog = 0;
};

/// A view of a track that is padded with zeros, or is cropped where a number is negative.
struct Signal {
  int track = absent;
  Index before = 0;
  Index after = 0;

  Count count(std::span<const Count> tracks) const {
    const Index length = std::max<Index>(tracks[track].length + before + after, 0);
    return {std::clamp<Index>(tracks[track].ready + before, 0, length), length};
  }
};

struct Read {
  Signal signal;
  Stride stride{};
  Index waits = 0;  ///< Nothing is read before the track has so many frames,
  Index keeps = 0;  ///< and so many stay in memory after they were read.

  /// Returns the track's frame at which a step begins.
  Index start_of(Index step) const { return step * stride.hop - signal.before; }
};

/// The numbers that differ from `point` by a multiple of `spacing`.
struct Grid {
  Index spacing = 1;
  Index point = 0;

  Index round_down(Index count) const {
    if (spacing == 1) return count;
    return std::max<Index>(point + floor_div(count - point, spacing) * spacing, 0);
  }
};

struct Stage {
  std::string name;
  std::vector<Read> reads;
  std::vector<int> writes;
  Index yield = 1;               ///< Each step writes so many frames.
  std::optional<Signal> most{};  ///< The stage takes no more steps than this signal has frames,
  Grid grid{};                   ///< and in the end their number lies on this grid.
  ProcessorPtr processor{};      ///< It has not run yet. Each stream takes a clone.
  double work = 0;  ///< It does about so many multiply-adds for each frame of the circuit's input.
};

/// How far a stream has come.
struct Counts {
  std::vector<Count> tracks;
  std::vector<Index> steps;  ///< Each stage has taken so many.
};

struct Circuit {
  std::vector<Track> tracks;
  std::vector<Stage> stages;
  std::vector<Feed> feeds;
  std::vector<int> inputs;  ///< Each feed has a track, or `absent` if it is a condition.
  std::vector<Signal> outputs;

  /// After so many inputs, every stage is back at the same place in its stride.
  Index period = 1;
  Index delay = 0;

  double work = 0;           ///< This is the sum of the stages' work,
  double heaviest_work = 0;  ///< and this the largest.
  bool is_uniform = true;    ///< All processors are; see Processor::uniform_work().

  /// Sets the counts for so many input frames, and allocates nothing if they have their sizes.
  void count(Index frames, bool has_ended, Counts& counts) const;

  /// Sets for each track the oldest frame that is still needed.
  void find_oldest(const Counts& counts, std::vector<Index>& oldest) const;

  /// Throws ValueError if the operands of some stage differ in length, with these final counts.
  void check_lengths(const Counts& counts) const;

  /// Sets the period, the delay, the work, and the margins, rates and backlogs of the tracks.
  void measure();
};

/// Makes the circuit for these inputs. Throws as Timing does.
Circuit wire(const Network& network, std::vector<Feed> feeds, const Request& request);

}  // namespace faltung::streams
