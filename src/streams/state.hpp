// The state of one stream in one circuit: the frames that its tracks still hold, and its
// processors.
#pragma once

#include "streams/pipeline.hpp"
#include "streams/tracks.hpp"

namespace faltung::streams {

class State {
 public:
  State(std::shared_ptr<const Circuit> circuit, const Request& request);
  State(const State& other);
  State& operator=(const State&) = delete;

  const Circuit& circuit() const { return *circuit_; }
  Index position() const { return position_; }

  /// Gets the memory and the programs for chunks of up to so many frames.
  void reserve(Index frames);

  /// Returns the most frames that an output can get from such a chunk, or from the end.
  Index most_outputs(std::size_t output, Index frames) const;

  /// Sets the lengths of the outputs that so many more frames, or else the end, would complete.
  /// Throws ValueError if the signal cannot end here.
  void foresee(Index frames, bool ends, std::span<Index> lengths);

  /// Takes the chunks that were foreseen, and writes the outputs. An empty list ends the signal.
  void advance(std::span<const Tensor> chunks, Index frames, std::span<const Tensor> outputs);

  void reset();
  std::string explain() const;

  /// The saved form is the position, the frames that each track holds, and the processors' states.
  std::vector<Tensor> save() const;
  void restore(std::span<const Tensor> saved);

 private:
  class Slice;

  /// What one thread needs to run stages. It counts for itself, which is quicker than to fetch the
  /// counts from another core.
  struct alignas(128) Desk {
    Scratches scratches;
    std::vector<Cursor> cursors;
    Counts before;  ///< These are the counts before a wave,
    Counts after;   ///< after it,
    Counts last;    ///< and after the slice.
    std::vector<Index> oldest;
    bool knows_oldest = false;
  };

  /// Returns the frames of a track that are still needed.
  static Range held_of(std::size_t track, const Counts& counts, std::span<const Index> oldest) {
    return {oldest[track], counts.tracks[track].ready - oldest[track]};
  }

  void prepare(Index slice, const State& from);

  std::shared_ptr<const Circuit> circuit_;
  Request request_;
  std::vector<ProcessorPtr> processors_;
  std::vector<TrackStore> stores_;
  std::vector<Desk> desks_;
  Index slice_ = 0;  ///< A chunk passes through the stages in slices of at most so many frames.
  Index position_ = 0;

  Counts counts_;
  std::vector<Index> first_outputs_;  ///< Each output of the present call begins at this frame.
};

}  // namespace faltung::streams
