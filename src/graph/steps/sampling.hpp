// The steps that sample an image at places that a tensor gives. Their images and their results have
// contiguous channels, along which the vectors run.
#pragma once

#include "graph/slot.hpp"

namespace faltung::graph {

struct Sampling {
  enum class Interpolation : std::uint8_t { nearest, linear, cubic };
  enum class Border : std::uint8_t { zeros, clamp, reflect };

  /// Tells what a coordinate means.
  enum class Scale : std::uint8_t {
    pixels,
    edges,    ///< -1 and 1 are the image's edges.
    centres,  ///< -1 and 1 are the centres of its outermost pixels.
  };

  Interpolation interpolation = Interpolation::linear;
  Border border = Border::zeros;
  Scale scale = Scale::pixels;
};

/// The inputs are an image (batch, channels, ...) and dense points (batch, points, axes), whose
/// coordinates start with the last axis. The output is (batch, points, channels).
struct SampleStep {
  static constexpr int most_axes = 4;

  Slot image;
  Slot to;
  Sampling how;
};

enum class RegionPooling : std::uint8_t {
  mean,           ///< RoiAlign's mean of bilinear samples.
  largest_term,   ///< RoiAlign's maximum, which ONNX takes over the terms of those samples.
  largest_pixel,  ///< MaxRoiPool's maximum over whole pixels.
};

/// The inputs are an image (batch, channels, height, width), dense boxes (regions, 4) of x1, y1, x2
/// and y2, and each region's image as int64. The output is (regions, channels, rows, columns).
struct RegionStep {
  Slot image;
  Slot to;
  RegionPooling pooling;
  double scale;
  bool is_half_pixel;
  Index samples;  ///< A bin has so many along each axis. With 0, it has one for each pixel.
};

}  // namespace faltung::graph
