// Runs the step that samples an image at points. It finds each point's taps along each axis, and
// gives their products to the kernel that resizes.
#include <cmath>

#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

template <class T>
struct Tap {
  Index offset;
  T weight;
};

/// Finds the taps along one axis of an image.
template <class T>
class AxisSampler {
 public:
  static constexpr int most_taps = 4;

  AxisSampler() = default;
  AxisSampler(const Sampling& how, Index size, Index stride)
      : how_(how),
        size_(size),
        stride_(stride),
        margin_(how.scale == Sampling::Scale::edges ? 0.5 : 0) {}

  /// Returns the number of taps. Those outside an image with a border of zeros are left out.
  int operator()(T coordinate, Tap<T>* taps) const {
    const auto size = static_cast<T>(size_);
    T x = in_pixels(coordinate);
    if (how_.interpolation == Sampling::Interpolation::nearest) x = std::nearbyint(x);
    if (!(x >= -margin_ && x <= size - 1 + margin_)) {
      if (how_.border == Sampling::Border::reflect) x = reflected(x);
      if (std::isnan(x)) {
        taps[0] = {0, x};
        return 1;
      }
      x = std::clamp<T>(x, -most_taps, size + most_taps);
    }
    const auto truncated = static_cast<Index>(x);
    const Index whole = static_cast<T>(truncated) > x ? truncated - 1 : truncated;
    const T t = x - static_cast<T>(whole);
    int count = 0;
    const auto add = [&](Index position, T weight) {
      if (position < 0 || position >= size_) {
        if (how_.border == Sampling::Border::zeros) return;
        if (how_.border == Sampling::Border::reflect)
          position = static_cast<Index>(reflected(static_cast<T>(position)));
        position = std::clamp<Index>(position, 0, size_ - 1);
      }
      taps[count++] = {position * stride_, weight};
    };
    switch (how_.interpolation) {
      case Sampling::Interpolation::nearest: add(whole, 1); break;
      case Sampling::Interpolation::linear:
        add(whole, 1 - t);
        add(whole + 1, t);
        break;
      case Sampling::Interpolation::cubic:
        for (int k = -1; k <= 2; ++k) add(whole + k, cubic_weight(std::abs(static_cast<T>(k) - t)));
    }
    return count;
  }

  /// Finds the two taps of a linear interpolation. Returns false unless both are inside the image.
  bool find_inner_pair(T coordinate, Tap<T>& low, Tap<T>& high) const {
    const T x = in_pixels(coordinate);
    if (how_.interpolation != Sampling::Interpolation::linear ||
        !(x >= 0 && x < static_cast<T>(size_ - 1)))
      return false;
    const auto whole = static_cast<Index>(x);
    high = {(whole + 1) * stride_, x - static_cast<T>(whole)};
    low = {whole * stride_, 1 - high.weight};
    return true;
  }

 private:
  T in_pixels(T coordinate) const {
    const auto size = static_cast<T>(size_);
    return how_.scale == Sampling::Scale::pixels  ? coordinate
           : how_.scale == Sampling::Scale::edges ? ((coordinate + 1) * size - 1) / 2
                                                  : (coordinate + 1) / 2 * (size - 1);
  }

  static T cubic_weight(T d) {
    constexpr T a = -0.75;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
  }

  T reflected(T x) const {
    const T span = static_cast<T>(size_ - 1) + 2 * margin_;
    if (span == 0) return 0;
    const T turned = std::fmod(std::abs(x + margin_), 2 * span);
    return (turned > span ? 2 * span - turned : turned) - margin_;
  }

  Sampling how_;
  Index size_ = 1;
  Index stride_ = 0;
  T margin_ = 0;
};

/// The taps of some places, in the form that the kernel takes.
template <class T>
struct TapBatch {
  static constexpr Index most_places = 64;
  static constexpr Index most_taps = 1024;
  static constexpr Index most_taps_each = 256;
  static_assert(most_taps_each == 1 << 2 * SampleStep::most_axes);

  bool is_full() const {
    return places == most_places || starts[places] + most_taps_each > most_taps;
  }

  void add(const AxisSampler<T>* axes, int rank, const T* point) {
    Index* own_offsets = &offsets[starts[places]];
    T* own_weights = &weights[starts[places]];
    // Nearly all points are bilinear ones inside the image.
    if (std::array<Tap<T>, 4> t; rank == 2 && axes[0].find_inner_pair(point[0], t[0], t[1]) &&
                                 axes[1].find_inner_pair(point[1], t[2], t[3])) {
      for (int k = 0; k < 4; ++k) {
        own_offsets[k] = t[k % 2].offset + t[2 + k / 2].offset;
        own_weights[k] = t[k % 2].weight * t[2 + k / 2].weight;
      }
      return end_place(4);
    }
    own_offsets[0] = 0;
    own_weights[0] = 1;
    Index count = 1;
    for (int axis = 0; axis < rank; ++axis) {
      std::array<Tap<T>, AxisSampler<T>::most_taps> taps;
      const int found = axes[axis](point[axis], taps.data());
      for (int k = found; k-- > 0;) {
        for (Index at = 0; at < count; ++at) {
          own_offsets[k * count + at] = own_offsets[at] + taps[k].offset;
          own_weights[k * count + at] = own_weights[at] * taps[k].weight;
        }
      }
      count *= found;
    }
    end_place(count);
  }

  void end_place(Index count) {
    starts[places + 1] = starts[places] + count;
    ++places;
  }

  Index places = 0;
  std::array<Index, most_places + 1> starts{};
  std::array<Index, most_taps> offsets;
  std::array<T, most_taps> weights;
};

template <class T>
void sample_points(const SampleStep& step, const StepCall& call) {
  const int rank = step.image.rank() - 2;
  std::array<AxisSampler<T>, SampleStep::most_axes> axes;
  for (int at = 0; at < rank; ++at)
    axes[at] = {step.how, step.image.shape[rank + 1 - at], step.image.strides[rank + 1 - at]};
  const Slot& to = step.to;
  const Blocks points(to.shape[1], std::max<Index>(16, 32768 / (to.shape[2] + 32)));
  const int team = call.team_for(4 * real(to.count()) + 64 * real(to.shape[0] * to.shape[1]));
  call.for_each_task({to.shape[0] * points.count, team}, [&](Index task, const Worker&) {
    const Range range = points.take(task);
    const T* image = call.input<T>(0) + task * step.image.strides[0];
    TapBatch<T> batch;
    for (Index first = range.first; first < range.end(); first += std::exchange(batch.places, 0)) {
      while (first + batch.places < range.end() && !batch.is_full())
        batch.add(axes.data(), rank,
                  call.input<T>(1) + (task * points.total + first + batch.places) * rank);
      call.operators<T>().resample(
          {image,
           static_cast<T*>(call.output) + task * to.strides[0] + first * to.strides[1],
           {batch.places, 0, to.strides[1]},
           to.shape[2],
           batch.starts.data(),
           1,
           batch.offsets.data(),
           batch.weights.data(),
           0});
    }
  });
}

}  // namespace

void run(const SampleStep& step, const StepCall& call) {
  with_real(step.to.type, [&]<class T>(T) { sample_points<T>(step, call); });
}

}  // namespace faltung::graph
