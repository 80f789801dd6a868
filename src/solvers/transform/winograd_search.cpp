// Chooses F(m, r) for each axis of a Winograd convolution, and the number of tiles in a task. There
// are hundreds of shapes of tile, so a rough estimate picks the few for which a whole
// WinogradTiling is worked out.
#include <vector>

#include "solvers/transform/accuracy_check.hpp"
#include "solvers/transform/winograd_tiling.hpp"

namespace faltung {
namespace {

/// The search tries tasks of `fewest_tiles` to `most_tiles`. More tiles spread the cost of reading
/// the weights, and fewer stay in cache.
constexpr Index fewest_tiles = 6;
constexpr Index most_tiles = 192;

/// If the transformed weights are smaller than this, the scratch does not grow beyond it either.
constexpr std::size_t modest_bytes = 500'000;

/// Trying more shapes finds a slightly better tile now and then, and each takes some microseconds.
constexpr int shapes_tried = 4;

/// The matrices of F(outputs, points - outputs + 1).
struct Method {
  WinogradMatrices matrices{1, 1};

  /// The transforms multiply the squared error by this, if the operands are noise.
  double growth = 1;

  constexpr Method() = default;
  constexpr Method(int points, int outputs) : matrices(points, outputs), growth(0) {
    for (int row = 0; row < outputs; ++row) growth += matrices.noise_gain(row);
    growth /= outputs * (points - outputs + 1);
  }
};

/// The table of all methods, which is indexed by [points / 2][outputs].
constexpr auto methods = [] {
  std::array<std::array<Method, most_points>, most_points / 2 + 1> all;
  for (int points = 4; points <= most_points; points += 2) {
    for (int outputs = 2; outputs < points; ++outputs) all[points / 2][outputs] = {points, outputs};
  }
  return all;
}();

/// A way to treat an axis, and the number of tiles that then cover it.
struct Option {
  WinogradAxis axis;
  double tiles;
};

std::vector<Option> options_for(const Window& window) {
  std::vector<Option> options;
  for (const WinogradAxis& axis : axis_options(window))
    options.push_back({axis, real(axis.tiles_in(round_up(window.output, axis.pitch())))});
  return options;
}

/// A shape of tile: one option for each axis, and rough estimates of its cycles.
struct Shape {
  std::array<const Option*, spatial_axes> options{};
  double least = 0;   ///< No tiling of this shape costs less.
  double likely = 0;  ///< The shapes are tried in the order of this estimate.
  double growth = 1;
  bool may_go_on_the_fly = false;
  bool may_go_late = false;
  bool may_pair = false;
};

class Search {
 public:
  Search(const ConvProblem& problem, const Machine& machine)
      : p_(problem),
        machine_(machine),
        options_{options_for(p_.axes[0]), options_for(p_.axes[1]), options_for(p_.axes[2])},
        rounding_budget_(rounding_budget(problem.types.sums, machine.resources.accuracy)) {}

  std::optional<WinogradTiling> run(double to_beat) {
    std::vector<Shape> shapes = list_shapes();
    const auto later = [](const Shape& a, const Shape& b) { return a.likely > b.likely; };
    std::make_heap(shapes.begin(), shapes.end(), later);
    for (int tried = 0, too_large = 0; !shapes.empty() && tried < shapes_tried; shapes.pop_back()) {
      std::pop_heap(shapes.begin(), shapes.end(), later);
      const Shape& shape = shapes.back();
      // Pooling may skip outputs, so `least` is no lower bound with it.
      const bool hopeless =
          !p_.pooled() &&
          (shape.least >= to_beat || (best_ && fits(*best_) && shape.least >= best_->cost()));
      // The first few shapes that are rejected do not count as tries.
      if (hopeless || try_tilings(shape, WeightTransform::ahead) || ++too_large > shapes_tried)
        ++tried;
      if (!hopeless && shape.may_go_on_the_fly) try_tilings(shape, WeightTransform::on_the_fly);
      if (!hopeless && shape.may_go_late) try_tilings(shape, WeightTransform::late);
      if (!hopeless && shape.may_pair) try_tilings(shape, WeightTransform::paired);
    }
    return best_;
  }

 private:
  /// With two taps, long tiles save little more than short ones. In trained networks they fail the
  /// check so widely that all outputs are computed again.
  bool is_risky(const Shape& shape) const {
    constexpr Index most_safe_points = 4;
    return is_checked(machine_.resources) && p_.types.sums == DType::float32 &&
           std::ranges::any_of(shape.options, [](const Option* option) {
             return option->axis.taps == 2 && option->axis.points > most_safe_points;
           });
  }

  /// Returns the shapes that are accurate enough, with their estimates.
  std::vector<Shape> list_shapes() const {
    const Rates& rates = machine_.rates;
    const auto outs = real(std::max(p_.out_channels, machine_.lanes)) / real(machine_.lanes);
    const double multiply_add = rates.winograd_multiply * machine_.peak_cycles(outs);
    const double point_in = rates.winograd_input_point * machine_.passes;
    const double point_out = rates.winograd_output_point * machine_.passes * outs;
    const Index stored_outs = p_.groups * round_up(p_.out_channels, machine_.lanes);

    std::vector<Shape> shapes;
    shapes.reserve(options_[0].size() * options_[1].size() * options_[2].size());
    const auto add = [&](Shape shape) {
      if ((keeps_large_weights() && is_asymmetric(shape)) || is_risky(shape)) return;
      Index points = 1;
      Index taps = 1;
      Index pieces = 1;
      Index width = p_.in_channels;
      double tiles = real(p_.batch * p_.groups);
      double passes = 0;
      for (const Option* option : shape.options) {
        points *= option->axis.points;
        taps *= option->axis.taps;
        pieces *= option->axis.pieces;
        width *= option->axis.runs;
        tiles *= option->tiles;
        shape.growth *= option->axis.growth;
        passes += option->axis.points > 1 ? 1 : 0;
      }
      const Index depth = pieces * width;
      const Blocks sums(depth, WinogradTiling::longest_sum, machine_.line);
      if (points == 1 || !is_accurate(sums.size, sums.count, shape.growth)) return;
      const double suspect_share =
          is_checked(machine_.resources) ? suspect_time_share(p_.types.sums, shape.growth) : 0;
      shape.least = tiles * real(points) *
                    (multiply_add * real(depth) * (1 + suspect_share) +
                     passes * (point_in * real(pieces * machine_.vectors(width)) + point_out));
      const Index weights = points * depth * stored_outs;
      const double streaming = machine_.roofline_cycles(0, weights, weights);
      shape.likely =
          shape.least + streaming +
          tiles * passes * (real(pieces) * rates.winograd_input_pass + rates.winograd_output_pass);
      if (!p_.prepared) {
        const Index row_taps = shape.options[2]->axis.taps;
        shape.likely += rates.winograd_weight_traffic * streaming +
                        real(depth * stored_outs) *
                            (rates.winograd_tap * real(taps) +
                             rates.winograd_weight *
                                 machine_.peak_cycles(real(points * (taps / row_taps + row_taps))) /
                                 real(machine_.lanes));
      }
      shape.may_go_on_the_fly =
          !p_.prepared && weights > std::min(machine_.l2, machine_.workspace) / 2;
      shape.may_go_late = p_.prepared && weights > machine_.l2 && shape.options[2]->axis.points > 1;
      shape.may_pair = p_.prepared && pieces == 1 && !is_checked(machine_.resources);
      const Index inputs = fewest_tiles * points * depth;
      Index least_room = inputs + (p_.prepared ? 0 : weights);
      if (shape.may_go_on_the_fly) {
        // The factor allows for two threads, and as much again for their other buffers.
        least_room = std::min(
            least_room, 4 * (inputs + points * WinogradTiling::on_the_fly_chunk * machine_.nr));
      }
      // A shape that cannot fit the workspace comes after all that can, and the smallest first.
      if (least_room > machine_.workspace) shape.likely *= 1e6 * real(least_room);
      shapes.push_back(shape);
    };
    for (const Option& z : options_[0]) {
      for (const Option& y : options_[1]) {
        for (const Option& x : options_[2]) add({{&z, &y, &x}});
      }
    }
    return shapes;
  }

  /// Returns whether a layer would keep large packed weights. It keeps one form for each tile that
  /// its image sizes ask for, so it should then choose among few tiles: the symmetric ones.
  bool keeps_large_weights() const {
    constexpr std::size_t large_bytes = 1 << 20;
    return p_.prepared &&
           machine_.bytes(p_.groups * p_.out_channels * p_.in_channels * p_.taps()) > large_bytes;
  }

  /// Returns whether the shape treats the two axes of a square 2-D kernel differently.
  bool is_asymmetric(const Shape& shape) const {
    const auto& [z, y, x] = p_.axes;
    return z.kernel == 1 && y.kernel == x.kernel && y.stride == x.stride &&
           shape.options[1]->axis.matrices != shape.options[2]->axis.matrices;
  }

  /// Returns whether `sums` chunks of `terms` each stay within the budget of roundings.
  bool is_accurate(Index terms, Index sums, double growth) const {
    return (real(terms + sums) + roundings_in_transforms) * growth <= rounding_budget_;
  }

  bool fits(const WinogradTiling& t) const {
    return t.scratch() + (p_.prepared ? 0 : t.shared()) <= machine_.workspace;
  }

  /// Tries ever more tiles in a task for as long as that pays, and updates the best tiling. Returns
  /// false if the shape is not accurate enough or needs too much room, so that another may do
  /// better.
  bool try_tilings(const Shape& shape, WeightTransform when) {
    const auto& [z, y, x] = shape.options;
    // The cost is uneven in the number of tiles, so a slight rise does not end the search.
    constexpr double tolerated_rise = 1.02;
    double previous = any_cost;
    Index step = 0;
    for (Index tiles = fewest_tiles; tiles <= most_tiles; tiles += step) {
      const WinogradTiling t(p_, machine_, {z->axis, y->axis, x->axis}, {tiles, p_.out_channels},
                             when);
      // The excess of the pairs about doubles the squared error of a sum.
      const double growth = shape.growth * (t.is_paired() ? 2 : 1);
      if (!is_accurate(t.chunks.size, t.chunk_count(), growth)) return false;
      // More tiles only spread the cost of reading the weights, so with small weights the scratch
      // stays small. `each` is the memory of each of two threads.
      const Index each = t.scratch() + (p_.prepared ? 0 : t.weights / 2);
      const bool wastes_scratch = when == WeightTransform::ahead &&
                                  machine_.bytes(t.weights) < modest_bytes &&
                                  machine_.bytes(each) > modest_bytes;
      if (tiles > fewest_tiles && (wastes_scratch || !fits(t))) break;
      if (!best_ || std::pair(!fits(t), t.cost()) < std::pair(!fits(*best_), best_->cost()))
        best_ = t;
      if (!fits(t)) return false;
      if (t.tasks() == p_.groups || t.cost() > previous * tolerated_rise) break;
      previous = t.cost();
      // Near the workspace limit the steps are smaller, since each further tile saves a part of the
      // weights' traffic.
      const Index held = 4 * t.scratch() + (p_.prepared ? 0 : t.weights);
      step = held > machine_.workspace ? tiles / 2 : tiles;
    }
    return true;
  }

  const ConvProblem& p_;
  const Machine& machine_;
  std::array<std::vector<Option>, spatial_axes> options_;
  double rounding_budget_;
  std::optional<WinogradTiling> best_;
};

}  // namespace

std::vector<WinogradAxis> axis_options(const Window& window) {
  const PatchAxis form = PatchAxis::phased(window);
  const Index length = ceil_div(window.kernel, form.runs);
  std::vector<WinogradAxis> ways;
  const auto add = [&](int points, int taps, Index pieces) {
    const int outputs = points - taps + 1;
    const Method& method = methods[points / 2][outputs];
    ways.push_back(
        {points, outputs, taps, pieces, form.runs, form.shift, method.growth, &method.matrices});
  };
  add(1, 1, length);
  for (int points = 4; points <= most_points; points += 2) {
    for (int taps = 2; taps < points && taps <= length; ++taps) {
      const Index pieces = ceil_div(length, taps);
      if (ceil_div(length, pieces) == taps && points * pieces < length * (points - taps + 1))
        add(points, taps, pieces);
    }
  }
  return ways;
}

double rounding_budget(DType dtype, Accuracy accuracy) {
  const double promise = accuracy == Accuracy::fast ? 1e-4 : dtype == DType::float64 ? 1e-12 : 1e-5;
  // This is the relative L2 error of one rounding, as fitted to measurements.
  const double unit = dtype == DType::float64 ? 4e-17 : 2e-8;
  // The estimate may use only this share of the promised error, since a real one can exceed it.
  constexpr double safety = 0.6;
  return (safety * promise / unit) * (safety * promise / unit);
}

std::optional<WinogradTiling> WinogradTiling::choose(const ConvProblem& problem,
                                                     const Machine& machine, double to_beat) {
  return Search(problem, machine).run(to_beat);
}

}  // namespace faltung
