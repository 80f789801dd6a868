// Runs real plans on a made-up processor with any number of cores. Its kernels touch no memory:
// they only add their cycles to a clock, so a result is the same on every machine and in every run.
// It knows nothing of bandwidth, and shares no formula with the solvers' cost model.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/check_set.hpp"
#include "kernels/select.hpp"
#include "planner/planner.hpp"
#include "planner/sample_operands.hpp"
#include "runtime/cpu.hpp"
#include "runtime/parallel.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung::test {

/// Since the start of the call, for the core whose turn it is.
inline double elapsed = 0;

/// Of all cores together.
inline double worked = 0;

inline void work_for(double cycles) {
  elapsed += cycles;
  worked += cycles;
}

namespace cycles {
inline constexpr double multiply_add = 0.5;  ///< Of vectors.
inline constexpr double move = 4;            ///< To read a vector, work on it and write it.
inline constexpr double call = 50;           ///< Of a kernel.
inline constexpr double task = 500;
inline constexpr double loop = 3000;  ///< To start the threads, and to hear back from them.
}  // namespace cycles

template <class T, Index Lanes, Index Registers>
struct CountingKernels {
  static Index vectors(Index elements) { return (elements + Lanes - 1) / Lanes; }

  static void count(Index multiply_adds, Index moves) {
    work_for(cycles::call + cycles::multiply_add * static_cast<double>(multiply_adds) +
             cycles::move * static_cast<double>(moves));
  }

  static void multiply(const Product<T>& p) {
    constexpr Index in_flight = 8;  // Fewer sums wait for their own results.
    const Index sums = p.rows * vectors(p.columns);
    count(p.repeat.size * std::max(sums, in_flight) * p.depth, p.repeat.size * sums);
  }
  static void add_dots(const Dots<T>& d) {
    count(d.rows * d.columns * d.lines.count * vectors(d.depth), d.rows * d.columns);
  }
  static void depthwise(const DepthwiseRun<T>& run) {
    Index taps = 0;
    for (Index at = 0; at < run.tap_runs; ++at) taps += run.taps[at].count;
    const Index sums = run.most_outputs * vectors(run.channels);
    count(sums * taps, sums);
  }
  static void copy(const void* /*from*/, void* /*to*/, const CopyAxis* axes, int rank) {
    Index elements = 1;
    for (int axis = 0; axis < rank; ++axis) elements *= axes[axis].size;
    count(0, vectors(elements));
  }
  static void to_points(const Lines<T>& lines, int points) {
    count(0, lines.across.size * points * vectors(lines.width));
  }
  static void between(const Lines<T>& lines, int points, int /*outputs*/) {
    to_points(lines, points);
  }
  static void transform_plane(const TilePlane<T>& plane) {
    count(0, 2 * plane.rows.size * plane.columns.size * vectors(plane.width));
  }
  static void plane_from_points(const TilePlane<T>& plane, int /*taps*/) { transform_plane(plane); }
  static bool finish(const Finish<T>& f) {
    count(0, f.planes.size * f.rows.size * vectors(f.width));
    return true;
  }
  static void fourier(const Columns<T>& c) {
    count(0, c.height * vectors(c.width) * std::countr_zero<std::uint64_t>(c.height));
  }
  static void multiply_complex(Split<const T> /*a*/, Split<const T> /*b*/, Split<T> /*to*/,
                               Index size, bool /*adds*/) {
    count(0, 2 * vectors(size));
  }
  static void combine(const Combination<T>& c) { count(0, c.count * c.rows * vectors(c.width)); }

  /// Every output passes at once.
  static constexpr CheckKernels<T> checks = [] {
    constexpr auto nothing = [](auto...) {};
    constexpr auto never = [](auto...) { return false; };
    return CheckKernels<T>{
        .add_terms = nullptr,
        .are_integers = never,
        .round = nullptr,
        .make_absolute = nothing,
        .max_and_sum = [](const T*,
                          Index size) { return count(0, vectors(size) / 4), MaxAndSum<T>{}; },
        .add_shifted = nothing,
        .energies = nothing,
        .row_norms = [](const RowNorms<T>& n) { count(2 * n.count * vectors(n.width), 0); },
        .measure_filters =
            [](const FilterPanel<T>& s) { count(4 * s.taps * s.channels * vectors(s.panel), 0); },
        .max_with_squares = [](const PointSquares<T>& p,
                               T*) { count(3 * p.points * vectors(p.width), 0); },
        .check_tile =
            [](const TileCheck<T>& c) {
              return count(3 * c.products.points * vectors(c.width), 0), Index{0};
            },
        .check_row = [](const RowCheck<T>&, Offset, SuspectVector*) { return Index{0}; },
        .clear_zero_windows = nullptr,
        .sum_vectors = nullptr,
        .find_deficits = never,
        .add_where_deficient = nullptr};
  }();

  static void pack(const PackBlock<T>& block) {
    Index elements = block.repeat.size * block.lines.size;
    for (const auto& axis : block.terms) elements *= axis.size;
    count(0, vectors(elements));
  }
  static void apply_post_ops(const PostOps<T>& ops, Rows<T> /*sums*/, Index rows, Index columns) {
    if (ops.bias != nullptr || ops.activation.kind != Activation::none)
      count(0, rows * vectors(columns));
  }

  static void filter_planes(const PlaneRun<T>& run) {
    const Index sums = run.planes * run.filters * run.row_count * vectors(run.columns.output);
    count(sums * run.rows.kernel * run.columns.kernel, 2 * sums);
  }
  static void pool_pairs(const T* /*from*/, T* /*to*/, CopyAxis rows, Index width, bool /*keeps*/) {
    count(0, rows.size * vectors(width));
  }
  static void filters_to_points(const FilterRow<T>& row, int points, int /*outputs*/) {
    count(0, row.vectors * points);
  }

  static constexpr Index nr = Registers / 8 * Lanes;
  static constexpr PackedKernel<T> packed = {
      .shape = {.mr = 6, .nr = nr, .header = 0, .group_terms = 4 * Lanes},
      .pack_rows = [](const PackRows<T>& p) { count(0, p.rows * vectors(p.depth)); },
      .finish_panel = [](T*, Index, Index) {},
      .multiply =
          [](const StripProduct<T>& p) {
            const Index sums = (p.rows + 5) / 6 * 6 * vectors(nr);
            count(sums * p.depth, sums);
          }};

  static constexpr Copies each_copy = {copy, copy, copy, copy, copy, copy, copy, nullptr};
  static constexpr PerType<Copies> copies = {each_copy, each_copy, each_copy, each_copy};

  static constexpr Kernels<T> table = {
      .lanes = Lanes,
      .packed = {&packed, &packed},
      .add_dots = add_dots,
      .depthwise = depthwise,
      .filter_planes = filter_planes,
      .planes_gradient = [](const PlaneRun<T>& run, T*) { filter_planes(run); },
      .depthwise_gradient = depthwise,
      .apply_post_ops = apply_post_ops,
      .end_streaming = [] {},
      .copies = &copies,
      .copy = copy,
      .add = copy,
      .pool_pairs = pool_pairs,
      .transforms = {to_points, between, between, transform_plane, plane_from_points,
                     filters_to_points, finish, fourier, fourier, multiply_complex, combine},
      .checks = &checks,
      .multiply_adds = nullptr};

  /// It has the tile that the real micro-kernel has with so many registers, and its block sizes.
  static constexpr MicroKernel<T> micro_kernel() {
    constexpr auto block_sizes = [](CacheSizes caches) {
      return available_kernels().front()->micro_kernels[0]->f32.shape.block_sizes(caches);
    };
    return {{"counting", 6, nr, 8, 2, 4, block_sizes}, multiply, pack, pack};
  }
};

struct Processor {
  KernelSet kernels;
  std::size_t l1_kib;
  std::size_t l2_kib;
};

template <Index VectorBytes, Index Registers>
struct CountingSet {
  using Floats = CountingKernels<float, VectorBytes / 4, Registers>;
  using Doubles = CountingKernels<double, VectorBytes / 8, Registers>;

  static constexpr MicroKernelFamily family = {
      Floats::micro_kernel(), Doubles::micro_kernel(), {}, {}};
  static constexpr const MicroKernelFamily* families[] = {&family, nullptr};

  static constexpr KernelSet named(const char* name) {
    return {name, {Floats::table, Doubles::table, {}, {}}, families, nullptr, nullptr};
  }
};

/// Of one call, in cycles.
struct Course {
  double duration;
  double work;
};

/// While it lives, the solvers plan for this processor.
class Simulation {
 public:
  explicit Simulation(const Processor& processor)
      : kernels_(processor.kernels),
        real_(std::exchange(seen_cpu(), {.model = "simulated",
                                         .l1_bytes = processor.l1_kib << 10,
                                         .l2_bytes = processor.l2_kib << 10,
                                         .l3_bytes = std::size_t{32} << 20})) {
    simulated_cores = share;
  }
  ~Simulation() {
    simulated_cores = nullptr;
    seen_cpu() = real_;
  }
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;

  template <class Problem>
  Decision plan(const Problem& problem, int threads) const {
    return decide(problem, {.resources = {&kernels_, threads, std::size_t{256} << 20}});
  }

  /// What a plan does outside its loops takes one core.
  template <class Problem>
  static Course run(const Problem& problem, const Plan& plan) {
    // Pages that nobody touches cost nothing, and all operands can lie in the same ones.
    const auto untouched = [](std::size_t bytes) {
      return std::unique_ptr<std::byte[]>(new std::byte[bytes]);
    };
    const Plan::Summary& summary = plan.summary();
    const auto arrays =
        untouched(static_cast<std::size_t>(SampleOperands::shape_of(problem).bytes()));
    const auto packed = untouched(summary.packing.bytes);
    const auto workspace = untouched(summary.workspace_bytes);
    elapsed = worked = 0;
    plan.run({arrays.get(), arrays.get(), packed.get(), arrays.get(), nullptr, arrays.get()},
             {{workspace.get(), summary.workspace_bytes}, &thread_pool()});
    return {elapsed, worked};
  }

 private:
  static Cpu& seen_cpu() { return const_cast<Cpu&>(cpu()); }

  /// Each task goes to the core that is free first, and the loop ends with the last.
  static void share(const Context& context, const Division& division, LoopBody body) {
    std::vector<Worker> workers(division.threads);
    for (int core = 0; core < division.threads; ++core)
      workers[core].scratch = context.workspace.data() + core * division.scratch_bytes;
    std::vector<double> free_at(workers.size(), elapsed + cycles::loop);
    for (Index task = 0; task < division.tasks; ++task) {
      const auto core = std::ranges::min_element(free_at);
      elapsed = *core;
      work_for(cycles::task);
      body(task, workers[core - free_at.begin()]);
      *core = elapsed;
    }
    elapsed = std::ranges::max(free_at);
  }

  const KernelSet& kernels_;
  Cpu real_;
};

}  // namespace faltung::test
