// Defines Resize: nearest, linear and cubic, with each of ONNX's ways to map coordinates.
#include <cmath>

#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

/// How one axis is resized.
struct Scale {
  int axis;
  Index input;
  Index output;
  double factor = 1;
  double start = 0;  ///< A crop takes the region from `start` to `end`, as shares of the input.
  double end = 1;
  /// It is set if the factor is a float32. Products are then rounded to float32, so that a factor
  /// close to 1/3 or 0.9 acts as that number.
  bool single = false;

  double rounded(double value) const { return single ? static_cast<float>(value) : value; }
};

class Resampler {
 public:
  explicit Resampler(const Node& node)
      : mode_(node.word("mode", "nearest")),
        mapping_(node.word("coordinate_transformation_mode", "half_pixel")),
        rounding_(node.word("nearest_mode", "round_prefer_floor")),
        cubic_(node.real("cubic_coeff_a", -0.75)),
        outside_(node.real("extrapolation_value", 0)),
        antialias_(node.integer("antialias", 0) != 0),
        excludes_outside_(node.integer("exclude_outside", 0) != 0) {}

  Taps taps_of(const Scale& s) const {
    Taps taps = {.axis = s.axis, .outside = outside_};
    for (Index position = 0; position < s.output; ++position) {
      const double x = source_of(real(position), s);
      const bool cropped = mapping_ == "tf_crop_and_resize" && !(x >= 0 && x <= real(s.input - 1));
      if (!cropped && mode_ == "nearest") {
        taps.sources.push_back(std::clamp<Index>(nearest(s.rounded(x), s), 0, s.input - 1));
        taps.weights.push_back(1);
      } else if (!cropped) {
        interpolate(x, s, taps);
      }
      taps.end_position();
    }
    return taps;
  }

 private:
  double source_of(double position, const Scale& s) const {
    const double length = s.factor * real(s.input);  // This is the output's size, unrounded.
    const double last = real(s.input - 1);
    if (mapping_ == "asymmetric") return position / s.factor;
    if (mapping_ == "pytorch_nearest")
      return static_cast<float>(position) * static_cast<float>(1 / s.factor);
    if (mapping_ == "tf_half_pixel_for_nn") return (position + 0.5) / s.factor;
    if (mapping_ == "align_corners")
      return s.output == 1 ? 0 : position * last / real(s.output - 1);
    if (mapping_ == "tf_crop_and_resize") {
      const double share = s.output == 1 ? 0.5 : position / real(s.output - 1);
      return (s.start + share * (s.end - s.start)) * last;
    }
    if (mapping_ == "pytorch_half_pixel" && s.output == 1) return 0;
    const double offset =
        mapping_ == "half_pixel_symmetric" ? real(s.input) / 2 * (1 - real(s.output) / length) : 0;
    return offset + (position + 0.5) / s.factor - 0.5;
  }

  Index nearest(double x, const Scale& s) const {
    constexpr double slack = 1e-9;  // A quotient that should be an integer may have just missed it.
    if (rounding_ == "ceil_if_shrinking")  // So did Resize before opset 11.
      return static_cast<Index>(s.factor < 1 ? std::ceil(x - slack) : std::floor(x + slack));
    const double whole = rounding_ == "floor"               ? std::floor(x + slack)
                         : rounding_ == "ceil"              ? std::ceil(x - slack)
                         : rounding_ == "round_prefer_ceil" ? std::floor(x + 0.5 + slack)
                                                            : std::ceil(x - 0.5 - slack);
    return static_cast<Index>(whole);
  }

  double weight_at(double d) const {
    if (mode_ == "linear") return std::max(0.0, 1 - d);
    if (d <= 1) return ((cubic_ + 2) * d - (cubic_ + 3)) * d * d + 1;
    return d < 2 ? cubic_ * (((d - 5) * d + 8) * d - 4) : 0;
  }

  void interpolate(double x, const Scale& s, Taps& taps) const {
    const double squeeze = antialias_ ? std::min(s.factor, 1.0) : 1;
    const double radius = (mode_ == "linear" ? 1 : 2) / squeeze;
    const std::size_t first = taps.weights.size();
    double total = 0;
    for (auto at = static_cast<Index>(std::ceil(x - radius)); real(at) < x + radius; ++at) {
      const double weight = weight_at(std::abs(real(at) - x) * squeeze);
      if (weight == 0 || (excludes_outside_ && (at < 0 || at >= s.input))) continue;
      taps.sources.push_back(std::clamp<Index>(at, 0, s.input - 1));
      taps.weights.push_back(weight);
      total += weight;
    }
    for (double& weight : std::span(taps.weights).subspan(first)) weight /= total;
  }

  std::string_view mode_;
  std::string_view mapping_;
  std::string_view rounding_;
  double cubic_;
  double outside_;
  bool antialias_;
  bool excludes_outside_;
};

std::vector<Scale> scales_of(const Call& call) {
  const Slot& x = call[0];
  const Order all = plain_order(x.rank());
  const std::vector<int> axes =
      to_axes(call.node.integers("axes").value_or(Integers(all.begin(), all.end())), x.rank());
  const auto numbers = [&](int operand) {
    return call.has(operand) ? call.known(operand).reals() : std::vector<double>{};
  };
  const std::vector<double> region = numbers(1);
  const std::vector<double> factors = numbers(2);
  const std::vector<double> sizes = numbers(3);
  if ((sizes.empty() ? factors : sizes).size() != axes.size())
    fail("it needs scales or sizes for ", axes.size(), " axes");

  std::vector<Scale> scales;
  for (std::size_t at = 0; at < axes.size(); ++at) {
    Scale& s = scales.emplace_back(Scale{axes[at], x.shape[axes[at]], 0});
    s.factor = sizes.empty() ? factors[at] : s.input == 0 ? 1 : sizes[at] / real(s.input);
    s.single = sizes.empty() && call[2].type == DType::float32 && s.input < (1 << 20);
    if (!(s.factor > 0 && s.factor * real(s.input) < 0x1p26))
      fail("it would scale a size of ", s.input, " by ", s.factor,
           "; the factor must be positive, and the result below 2^26");
    if (region.size() == 2 * axes.size()) {
      s.start = region[at];
      s.end = region[axes.size() + at];
    }
  }
  const std::string_view policy = call.node.word("keep_aspect_ratio_policy", "stretch");
  if (!sizes.empty() && policy != "stretch") {
    const auto [least, most] = std::ranges::minmax(scales, {}, &Scale::factor);
    for (Scale& s : scales) s.factor = policy == "not_larger" ? least.factor : most.factor;
  }
  for (Scale& s : scales) {
    const auto size =
        static_cast<Index>(s.rounded(s.factor * real(s.input)) + (sizes.empty() ? 0 : 0.5));
    s.output = bounded(size, "a size", 0);
  }
  return scales;
}

void resize(Call& call) {
  const Slot& x = is_byte(call[0].type) ? call[0] : call.reals(0);
  const std::vector<Scale> scales = scales_of(call);
  Dims shape = x.shape;
  for (const Scale& s : scales) shape[s.axis] = s.output;
  const Slot to = call.result(x.type, shape, x.order());
  if (call.emitter.skips(to)) return;
  const Resampler resampler(call.node);
  std::vector<Taps> axes;
  for (const Scale& s : scales) {
    if (s.factor != 1 || s.start != 0 || s.end != 1) axes.push_back(resampler.taps_of(s));
  }
  const auto selects = [](const Taps& taps) {
    return std::ssize(taps.sources) == taps.size() &&
           std::ranges::count(taps.weights, 1) == taps.size();
  };
  if (!is_byte(x.type) || std::ranges::all_of(axes, selects))
    return resample(call.emitter, to, x, std::move(axes));
  const Slot reals = call.emitter.temporary(DType::float32, shape, x.order());
  resample(call.emitter, reals, cast_to(call.emitter, x, reals.type), std::move(axes));
  map(call.emitter, to, Map::round, {reals});
}

}  // namespace

Operators resizing_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Resize", resize, 1, 4,
       "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
       "align_corners|asymmetric|tf_crop_and_resize|tf_half_pixel_for_nn|pytorch_nearest "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil|ceil_if_shrinking",
       0b1110},
  });
  return operators;
}

}  // namespace faltung::graph
