// Runs the step that pools regions of an image into bins. A bin's samples lie on a grid, so their
// weights are products of one for the row and one for the column.
#include <cmath>

#include "core/text.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// The taps of one bin of a region, along one axis. They are neighbouring pixels, so a sample that
/// meets a pixel again changes its weight.
template <class T>
struct BinTaps {
  Range pixels{};
  T* weights;  ///< There is room for one weight for each pixel of the axis.
  T* least;    ///< For a maximum, `weights` has each pixel's largest weight, and this its least.
  bool has_outside = false;
};

template <class T>
class RegionPooler {
 public:
  RegionPooler(const RegionStep& step, const StepCall& call, std::byte* scratch)
      : step_(step),
        call_(call),
        pixels_(step.image.shape[2] * step.image.shape[3]),
        offsets_(reinterpret_cast<Index*>(scratch)),
        weights_(reinterpret_cast<T*>(offsets_ + pixels_)) {}

  static std::size_t scratch_bytes(const Dims& image) {
    return image[2] * image[3] * (sizeof(Index) + sizeof(T)) +
           2 * (image[2] + image[3]) * sizeof(T);
  }

  void pool_row(Index region, Index row) const {
    const T* box = call_.input<T>(1) + 4 * region;
    const T* image = call_.input<T>(0) + call_.input<Index>(2)[region] * step_.image.strides[0];
    const BinTaps<T> down = taps_of(2, box[1], box[3], row, weights_ + pixels_);
    for (Index column = 0; column < step_.to.shape[3]; ++column) {
      const BinTaps<T> across =
          taps_of(3, box[0], box[2], column, weights_ + pixels_ + 2 * step_.image.shape[2]);
      const Dims& strides = step_.to.strides;
      T* to = static_cast<T*>(call_.output) + region * strides[0] + row * strides[2] +
              column * strides[3];
      step_.pooling == RegionPooling::largest_term ? largest_term(image, down, across, to)
                                                   : combine(image, down, across, to);
    }
  }

 private:
  BinTaps<T> taps_of(int axis, T low, T high, Index bin, T* memory) const {
    const Index size = step_.image.shape[axis];
    const auto bins = static_cast<T>(step_.to.shape[axis]);
    const auto scale = static_cast<T>(step_.scale);
    // It takes a NaN too.
    const auto clamped = [](double x, double most) {
      return static_cast<Index>(x > 0 ? std::min(x, most) : 0);
    };
    BinTaps<T> taps = {.weights = memory, .least = memory + size};
    if (step_.pooling == RegionPooling::largest_pixel) {
      const T start = std::round(low * scale);
      const T each = std::max<T>(std::round(high * scale) - start + 1, 1) / bins;
      const Index first = clamped(start + std::floor(static_cast<T>(bin) * each), real(size));
      const Index end = clamped(start + std::ceil(static_cast<T>(bin + 1) * each), real(size));
      taps.pixels = {first, std::max<Index>(end - first, 0)};
      return taps;
    }
    const T origin = low * scale - (step_.is_half_pixel ? T{0.5} : 0);
    const T length = high * scale - (step_.is_half_pixel ? T{0.5} : 0) - origin;
    const T each = (step_.is_half_pixel ? length : std::max<T>(length, 1)) / bins;
    const T start = origin + static_cast<T>(bin) * each;
    const Index samples = step_.samples > 0 ? step_.samples : clamped(std::ceil(each), 0x1p40);
    // Samples that adapt to the bin lie over half a pixel apart, so few can be inside the image.
    const Index first =
        step_.samples > 0 ? 0 : clamped((-2 - start) / each * real(samples), real(samples));
    const Index end = step_.samples > 0 ? samples : std::min(samples, first + 2 * size + 12);
    taps.has_outside = first > 0 || end < samples || samples == 0;
    for (Index done = 0; done < end - first; ++done) {
      const Index sample = each < 0 ? end - 1 - done : first + done;  // The pixels then ascend.
      const T x = start + (static_cast<T>(sample) + T{0.5}) * each / static_cast<T>(samples);
      if (!(x >= -1 && x <= static_cast<T>(size)) || size == 0) {
        taps.has_outside = true;
        continue;
      }
      const Index pixel = clamped(x, real(size - 1));
      const T t = pixel == size - 1 ? 0 : std::max<T>(x, 0) - static_cast<T>(pixel);
      add(taps, pixel, 1 - t, samples);
      add(taps, std::min(pixel + 1, size - 1), t, samples);
    }
    return taps;
  }

  void add(BinTaps<T>& taps, Index pixel, T weight, Index samples) const {
    if (taps.pixels.size == 0) taps.pixels.first = pixel;
    for (; taps.pixels.end() <= pixel; ++taps.pixels.size) {
      taps.weights[taps.pixels.end()] = 0;
      taps.least[taps.pixels.end()] = 2;  // No sample has met the pixel.
    }
    taps.least[pixel] = std::min(taps.least[pixel], weight);
    T& kept = taps.weights[pixel];
    kept = step_.pooling == RegionPooling::mean ? kept + weight / static_cast<T>(samples)
                                                : std::max(kept, weight);
  }

  /// Calls visit(y, x, offset) for each pixel that a sample has met.
  template <class Visit>
  void for_each_pixel(const BinTaps<T>& down, const BinTaps<T>& across, const Visit& visit) const {
    const bool takes_all = step_.pooling == RegionPooling::largest_pixel;
    for (Index y = down.pixels.first; y < down.pixels.end(); ++y) {
      if (!takes_all && down.least[y] > 1) continue;
      for (Index x = across.pixels.first; x < across.pixels.end(); ++x) {
        if (takes_all || across.least[x] <= 1)
          visit(y, x, y * step_.image.strides[2] + x * step_.image.strides[3]);
      }
    }
  }

  void combine(const T* image, const BinTaps<T>& down, const BinTaps<T>& across, T* to) const {
    const bool weighs = step_.pooling == RegionPooling::mean;
    std::array<Index, 2> starts{};
    for_each_pixel(down, across, [&](Index y, Index x, Index offset) {
      if (weighs) weights_[starts[1]] = down.weights[y] * across.weights[x];
      offsets_[starts[1]++] = offset;
    });
    call_.operators<T>().resample({image,
                                   to,
                                   {},
                                   step_.to.shape[1],
                                   starts.data(),
                                   0,
                                   offsets_,
                                   weighs ? weights_ : nullptr,
                                   0});
  }

  void largest_term(const T* image, const BinTaps<T>& down, const BinTaps<T>& across, T* to) const {
    const Index channels = step_.to.shape[1];
    std::fill_n(to, channels,
                down.has_outside || across.has_outside ? 0 : -std::numeric_limits<T>::infinity());
    for_each_pixel(down, across, [&](Index y, Index x, Index offset) {
      const T most = down.weights[y] * across.weights[x];
      const T least = down.least[y] * across.least[x];
      for (Index c = 0; c < channels; ++c) {
        const T term = image[offset + c] * (image[offset + c] < 0 ? least : most);
        to[c] = std::isnan(term) ? term : std::max(to[c], term);
      }
    });
  }

  const RegionStep& step_;
  const StepCall& call_;
  Index pixels_;
  Index* offsets_;
  T* weights_;
};

}  // namespace

void run(const RegionStep& step, const StepCall& call) {
  const Index images = step.image.shape[0];
  for (const Index image : std::span(call.input<Index>(2), step.to.shape[0])) {
    if (image < 0 || image >= images)
      fail<BadElement>("a region is in image ", image, " of ", images);
  }
  const Index rows = step.to.shape[2];
  with_real(step.to.type, [&]<class T>(T) {
    const Division division = {step.to.shape[0] * rows, call.team_for(8 * real(step.to.count())),
                               RegionPooler<T>::scratch_bytes(step.image.shape)};
    call.for_each_task(division, [&](Index task, const Worker& worker) {
      RegionPooler<T>(step, call, worker.scratch).pool_row(task / rows, task % rows);
    });
  });
}

}  // namespace faltung::graph
