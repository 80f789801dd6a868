// Copies between a box in shared memory and the part of an image that it covers, in the order of
// the image's memory.
#pragma once

#include "cuda/kernels/depthwise.hpp"
#include "cuda/kernels/staging.hpp"

namespace faltung::cuda {

/// Turns a number into the coordinates of a point in a box.
class BoxCounter {
 public:
  BoxCounter(const Box& size, bool channels_last)
      : inner_channels_(channels_last ? size[0] : 1),
        outer_channels_(channels_last ? 1 : size[0]),
        spatial_{Divisor(size[1]), Divisor(size[2]), Divisor(size[3])} {}

  FALTUNG_DEVICE Box at(unsigned number) const {
    Box point = divmod_inner(number);
    point[0] += static_cast<int>(number);
    return point;
  }

  /// Returns the point, and leaves in `number` how many whole boxes come before it.
  FALTUNG_DEVICE Box divmod(unsigned& number) const {
    Box point = divmod_inner(number);
    point[0] += outer_channels_.divmod(number);
    return point;
  }

 private:
  FALTUNG_DEVICE Box divmod_inner(unsigned& number) const {
    Box point;
    point[0] = inner_channels_.divmod(number);
    FALTUNG_UNROLL
    for (int axis = spatial_axes; axis > 0; --axis) point[axis] = spatial_[axis - 1].divmod(number);
    return point;
  }

  Divisor inner_channels_;
  Divisor outer_channels_;
  Divisor spatial_[spatial_axes];
};

/// One image of an array, as if it had 2^spread - 1 zeros between its elements.
struct SpreadImage {
  Box size{};
  Box strides{};
  Box spread{};
};

template <int Threads>
class BoxCopy {
 public:
  BoxCopy(const SharedBox& box, const SpreadImage& image, bool channels_last)
      : image_(image),
        pitch_(box.pitch),
        phase_pitch_(box.phase_pitch),
        period_(box.period),
        walk_(box, image, box.walked_axis(channels_last)),
        lines_(volume(box.size) / walk_.length),
        starts_(flattened(box.size, box.walked_axis(channels_last)), channels_last),
        is_spread_(image.spread != Box{}) {}

  /// Starts the copy from the image into the box. The box's corner lies at `origin` in the image,
  /// which starts at `offset` in the array.
  template <class T>
  FALTUNG_DEVICE void fetch(const T* array, int offset, const Box& origin, float* box,
                            int thread) const {
    if (is_spread_) return fetch_lines<true>(array, offset, origin, box, thread);
    fetch_lines<false>(array, offset, origin, box, thread);
  }

  /// Does what fetch() does, where it is known at compile time whether the image is spread.
  template <bool Spread, class T>
  FALTUNG_DEVICE void fetch_lines(const T* array, int offset, Box origin, float* box,
                                  int thread) const {
    const int start = take_walked(origin);
    const int spread = Spread ? walk_.spread : 0;
    FALTUNG_NO_UNROLL
    for (int index = thread; index < lines_; index += Threads) {
      const Line line = line_at<Spread>(index, origin, offset);
      const int size = line.inside ? walk_.size : 0;
      fetch_all<DepthwiseTiling::fetch_batch>(
          walk_.length,
          [&](int nth) {
            const int at = start + nth;
            return GlobalElement<T>{array, line.offset + (at >> spread) * walk_.stride,
                                    holds(at, size, spread)};
          },
          [&](int nth) { return box + line.place + nth * walk_.pitch; });
    }
  }

  /// Copies the box into the image through finish(value), `Batch` elements at a time. The image
  /// must not be spread, and must contain `origin`.
  template <int Batch, class T, class Finish>
  FALTUNG_DEVICE void store(T* array, int offset, Box origin, const float* box, int thread,
                            const Finish& finish) const {
    const int start = take_walked(origin);
    const int count = walk_.size - start < walk_.length ? walk_.size - start : walk_.length;
    FALTUNG_NO_UNROLL
    for (int index = thread; index < lines_; index += Threads) {
      Line line = line_at<false>(index, origin, offset + start * walk_.stride);
      const auto store_next = [&] {
        round_to(array[line.offset], finish(box[line.place]));
        line.offset += walk_.stride;
        line.place += walk_.pitch;
      };
      int left = line.inside ? count : 0;
      FALTUNG_NO_UNROLL
      for (; Batch > 1 && left >= Batch; left -= Batch) {
        FALTUNG_UNROLL
        for (int at = 0; at < Batch; ++at) store_next();
      }
      FALTUNG_NO_UNROLL
      for (; left > 0; --left) store_next();
    }
  }

 private:
  /// The axis along which threads walk.
  struct Walk {
    int length;
    int pitch;
    int size;
    int stride;
    int spread;
    /// This is a unit vector, because indexing by an axis would move a Box out of registers.
    Box direction{};

    Walk(const SharedBox& box, const SpreadImage& image, int axis)
        : length(box.size[axis]),
          pitch(box.pitch[axis]),
          size(image.size[axis]),
          stride(image.strides[axis]),
          spread(image.spread[axis]) {
      direction[axis] = 1;
    }
  };

  struct Line {
    int place;    ///< The line starts at this offset in the box.
    int offset;   ///< The line starts at this offset in the array.
    bool inside;  ///< The line is inside the image along the other axes.
  };

  static Box flattened(Box size, int axis) {
    size[axis] = 1;
    return size;
  }

  static FALTUNG_DEVICE bool holds(int at, int size, int spread) {
    return within(at, size) && (at & ((1 << spread) - 1)) == 0;
  }

  /// Returns a point's coordinate on the walked axis, and leaves 0 there.
  FALTUNG_DEVICE int take_walked(Box& point) const {
    int taken = 0;
    FALTUNG_UNROLL
    for (int axis = 0; axis <= spatial_axes; ++axis) {
      taken += point[axis] * walk_.direction[axis];
      point[axis] -= point[axis] * walk_.direction[axis];
    }
    return taken;
  }

  template <bool Spread>
  FALTUNG_DEVICE Line line_at(int index, const Box& origin, int offset) const {
    const Box local = starts_.at(index);
    unsigned column = local[3];
    const int phase = period_.divmod(column);
    Line line = {phase * phase_pitch_ + static_cast<int>(column), offset, true};
    FALTUNG_UNROLL
    for (int axis = 0; axis <= spatial_axes; ++axis) {
      if (axis < spatial_axes) line.place += local[axis] * pitch_[axis];
      const int at = origin[axis] + local[axis];
      const int spread = Spread ? image_.spread[axis] : 0;
      line.offset += (at >> spread) * image_.strides[axis];
      line.inside &= holds(at, image_.size[axis], spread);
    }
    return line;
  }

  SpreadImage image_;
  Box pitch_;
  int phase_pitch_;
  Divisor period_;
  Walk walk_;
  int lines_;
  BoxCounter starts_;
  bool is_spread_;
};

}  // namespace faltung::cuda
