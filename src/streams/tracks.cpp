// Allocates and slides the window of a track.
#include "streams/tracks.hpp"

#include <cstring>

namespace faltung::streams {

// With a quarter of the backlog as slack, sliding copies at most four frames for each new one.
TrackStore::TrackStore(const Track& track, Index periods, Range held, const TrackStore* from)
    : frame_bytes_(track.frames.bytes),
      capacity_(track.backlog + track.backlog / 4 + track.rate * periods),
      first_(held.first),
      memory_(allocate_once(graph::count_bytes(track.frames.type, track.frames.shape_of(capacity_)),
                            "a stream's history")) {
  clear({first_, capacity_});  // A real-time call must not meet a fresh page either.
  if (from != nullptr) std::memcpy(frame(first_), from->frame(first_), held.size * frame_bytes_);
}

void TrackStore::slide_to(Range held) {
  std::memmove(memory_.get(), frame(held.first), held.size * frame_bytes_);
  first_ = held.first;
}

void TrackStore::clear(Range frames) const {
  std::memset(frame(frames.first), 0, frames.size * frame_bytes_);
}

}  // namespace faltung::streams
