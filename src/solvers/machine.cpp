// The formulas of the cost model. rates.hpp says what each of their constants measures.
#include "solvers/machine.hpp"

#include <bit>
#include <cmath>
#include <cstdlib>

#include "kernels/select.hpp"
#include "runtime/cpu.hpp"
#include "solvers/avx2_rates.hpp"
#include "solvers/full_width_rates.hpp"

namespace faltung {
namespace {

constexpr Index line_bytes = 64;

/// An L2 that is larger than this is shared between cores, as on Apple's CPUs.
constexpr Index most_l2_bytes = 2 << 20;

/// A server's L3 is reported whole, but many other cores use it too.
constexpr Index most_l3_bytes = 32 << 20;

/// Returns the size, in elements, of the cache lines that an image touches.
double footprint_of(const ImageStrides& strides, Index images, Index channels,
                    const Windows& windows, Index Window::*size, Index line) {
  double count = real(images) * real(channels);
  double span = 1 + real(images - 1) * real(std::abs(strides.outer)) +
                real(channels - 1) * real(std::abs(strides.channel));
  for (int axis = 0; axis < spatial_axes; ++axis) {
    count *= real(windows[axis].*size);
    span += real(windows[axis].*size - 1) * real(std::abs(strides.spatial[axis]));
  }
  return std::min(span, count * real(line));
}

const Rates& rates_for(const Resources& given) {
  if (given.rates != nullptr) return *given.rates;
  const Index lanes = given.kernels->kernels.f32.lanes;
  if (lanes == 8) return avx2_rates;
  return lanes == 16 && !cpu().halves_avx512 ? full_width_rates : calibrated_rates;
}

/// Integer sums take the lanes and the tiles that those of float32 do.
Types as_floats(const Types& types) { return types.are_integers() ? Types{} : types; }

}  // namespace

Machine::Machine(const Resources& given, const Types& types)
    : resources(given),
      rates(rates_for(given)),
      element_bytes(size_of(types.sums)),
      line(line_bytes / element_bytes),
      l1(static_cast<Index>(cpu().l1_bytes) / element_bytes),
      l2(std::min(static_cast<Index>(cpu().l2_bytes), most_l2_bytes) / element_bytes),
      l3(std::min(static_cast<Index>(cpu().l3_bytes), most_l3_bytes) / element_bytes),
      workspace(static_cast<Index>(given.workspace_limit / element_bytes)),
      factor_type_(types.input),
      shape_(&shape_for(*given.kernels->micro_kernels[given.micro_kernel], types)) {
  lanes = with_entry(given.kernels->kernels, types.input,
                     [](const auto& kernels) { return kernels.lanes; });
  const BlockSizes blocks = shape_->block_sizes({l1, l2});
  mr = shape_->mr;
  nr = shape_->nr;
  max_mr = shape_->max_mr;
  kc = blocks.kc;
  mc = blocks.mc;
  b_block = blocks.b_block;
  lane_bits_ = std::countr_zero<std::uint64_t>(lanes);
  passes = lanes == line && cpu().halves_avx512 ? 2 : 1;
}

Machine::Machine(const Resources& given, const ConvProblem& p)
    : Machine(given, as_floats(p.types)) {
  place_operands(
      footprint_of(p.input, p.batch, p.groups * p.in_channels, p.axes, &Window::input, line) +
      footprint_of(p.output, p.batch, p.groups * p.out_channels, p.pool, &Window::output, line));
}

Machine::Machine(const Resources& given, const MatmulProblem& p)
    : Machine(given, as_floats(p.types)) {
  place_operands(real(p.batch_size()) *
                 (real(p.k) * (real(p.m) + real(p.n)) + real(p.m) * real(p.n)));
}

const PackedKernelShape& Machine::packed_shape(Summation sums) const {
  return with_entry(resources.kernels->kernels, factor_type_,
                    [&](const auto& kernels) -> const PackedKernelShape& {
                      return kernels.packed[static_cast<int>(sums)]->shape;
                    });
}

double Machine::paired_step() const {
  // Without spare adders, the additions compete with the multiply-adds for the same units.
  constexpr double on_shared_units = 5.0 / 4;
  // On a sparse input, trained weights mostly get plain sums. With 512 bits, the paired kernel is a
  // fifth slower at those than the micro-kernel. Other vectors were never measured.
  const Index vector_bytes = lanes * element_bytes;
  const bool gains =
      vector_bytes == 32 || (vector_bytes == 64 && passes == 1 && !resources.sparse_input);
  return cpu().spare_adders && gains ? rates.paired_step : on_shared_units;
}

void Machine::place_operands(double footprint) {
  const double near = miss_share(l1, footprint);
  const double far = miss_share(l2, footprint);
  const double memory = beyond_caches(footprint);
  read_rate_ = real(element_bytes) *
               (near * rates.near_read + far * rates.far_read + memory * rates.memory_read);
  write_rate_ = real(element_bytes) *
                (near * rates.near_write + far * rates.far_write + memory * rates.memory_write);
}

double Machine::beyond_caches(double elements) const {
  return std::lerp(miss_share(l3, elements), miss_share(l3 / 4, elements), rates.shared_cache);
}

double Machine::write_cycles(const Runs& runs) const {
  const bool split = runs.length > 1 && std::abs(runs.stride) > runs.length;
  const bool ragged = ((runs.length | runs.stride) & (line - 1)) != 0;
  return traffic(runs, write_rate_) +
         (split ? runs.count * (rates.split_run + (ragged ? rates.ragged_run : 0)) : 0);
}

double Machine::traffic(const Runs& runs, double rate) const {
  // A run that lies apart from the next wastes some of a cache line.
  const Index stride = std::abs(runs.stride);
  const Index touched = std::clamp(stride, runs.length, runs.length + line);
  return runs.count * real(touched) * rate;
}

double Machine::multiply_cycles(Index rows, Index columns, Index depth, bool in_place) const {
  // A panel is `width` vectors wide. Each term takes the longer of its multiply-adds and of their
  // latency, plus its loads.
  const auto one_panel = [&](Index width, bool ragged) {
    const auto tiles = real(ceil_div(rows, std::clamp<Index>(mr * vectors(nr) / width, 1, max_mr)));
    const double sums = real(rows) * real(width);
    const double step = std::max(peak_cycles(sums), tiles * shape_->latency) +
                        rates.load * (real(rows) + tiles * real(width) * passes);
    return real(depth) * step + sums * passes * rates.tile_store +
           (ragged ? real(rows) * rates.masked_store : 0);
  };
  constexpr Index wide_sums = 8;  // A wide tile has so many accumulators.
  const Index wide = (rows == 1 ? wide_sums : wide_sums / 2) * lanes;
  if (in_place && rows <= 2 && wide > nr && columns >= wide) {
    return real(columns / wide) * one_panel(vectors(wide), false) +
           multiply_cycles(rows, columns % wide, depth);
  }
  const Index whole = columns / nr;
  const Index rest = columns - whole * nr;
  return rates.product_call + (whole > 0 ? real(whole) * one_panel(vectors(nr), false) : 0) +
         (rest > 0 ? one_panel(vectors(rest), (rest & (lanes - 1)) != 0) : 0);
}

double Machine::step_cycles() const {
  const auto width = real(vectors(nr));
  return peak_cycles(1) + rates.load * (1 / width + passes / real(mr));
}

double Machine::copy_cycles(Move move, Index runs, Index run_length) const {
  const double each = real(vectors(run_length)) * passes;
  // As in the copy's kernel, a square that is less than a quarter full goes by single elements.
  if (move == Move::transposed &&
      4 * std::min(runs, lanes) * std::min(run_length, lanes) < lanes * lanes) {
    move = Move::elements;
  }
  switch (move) {
    case Move::rows: return rates.copy_call + real(runs) * (rates.row + each * rates.row_vector);
    case Move::spaced_rows:
      return rates.copy_call + real(runs) * (rates.spaced_row + each * rates.spaced_vector);
    case Move::transposed:
      return rates.copy_call + real(vectors(runs) * lanes) * each * rates.transposed_vector;
    case Move::elements: break;
  }
  return rates.copy_call + real(runs) * real(run_length) * rates.element;
}

double Machine::roofline_cycles(double cycles, Index elements, Index total, Index readers) const {
  if (total <= l2 / 2) return cycles;
  double missed = beyond_caches(real(total));
  // Fetching cold weights takes as long with any blocking, which matters only if they are large.
  if (resources.network.cold_weights && total > l3 / 8) missed += (1 - missed) / real(readers);
  const double waiting = real(elements) * real(element_bytes) *
                         ((1 - missed) * rates.far_byte + missed * rates.memory_byte);
  return std::max(cycles, waiting) + std::min(cycles, waiting) * rates.overlap;
}

double Machine::cost_in_tasks(double cycles, Index tasks) const {
  return cycles + rates.lone * std::max(0.0, cycles - 2 * least_shared_cycles) / real(tasks);
}

double Machine::cost_as_part(double cycles) const {
  return cycles + rates.serial * std::min(cycles, 2 * least_shared_cycles);
}

}  // namespace faltung
