// The frames that one stream holds of each track: a window that slides on when it is full.
#pragma once

#include "streams/circuit.hpp"

namespace faltung::streams {

class TrackStore {
 public:
  /// Makes room for the track's backlog and so many new periods. It holds the `held` frames, which
  /// it copies from `from` unless that is null, and they are zeros.
  TrackStore(const Track& track, Index periods, Range held, const TrackStore* from);

  std::byte* frame(Index number) const {
    return static_cast<std::byte*>(memory_.get()) + (number - first_) * frame_bytes_;
  }

  /// Returns whether there is room for the frames before this one.
  bool reaches(Index end) const { return end <= first_ + capacity_; }

  /// Moves these frames to the front, and forgets the older ones.
  void slide_to(Range held);

  /// Forgets all, and begins with this frame.
  void restart_at(Index first) { first_ = first; }

  void clear(Range frames) const;

 private:
  Index frame_bytes_;
  Index capacity_;
  Index first_;
  std::shared_ptr<void> memory_;
};

}  // namespace faltung::streams
