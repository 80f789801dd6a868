#include "solvers/product/gemm_blocking.hpp"

#include <cstdlib>

#include "core/text.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

using Right = GemmBlocking::Right;

/// Below this many rows, an element of b is not used often enough to pay for packing it.
constexpr Index few_rows = 24;

/// The rows that the hardware's prefetchers can follow at once.
constexpr Index streams = 16;

/// The sums of more short chunks than this would gather too much rounding error.
constexpr Index most_chunks = 512;

/// Enough rows to spread the cost of packing b, and few enough for a prompt interrupt.
constexpr Index most_rows = 6144;

Index inner_products(const MatmulProblem& p) {
  return p.batch_rank == 0 ? 1 : p.batch[p.batch_rank - 1].size;
}

Right choose_right(const MatmulProblem& p, const Machine& machine) {
  if (p.prepared == Factor::b && p.k > 0) return Right::prepared;
  if (converts(p) || !is_contiguous(p.n, p.b.column)) return Right::packed;
  const bool narrow = std::abs(p.b.row) <= machine.panel / 2;
  return p.m <= few_rows || narrow ? Right::in_place : Right::packed;
}

/// Whether a tile's rows of a would be scattered over more cache lines than stay in the first
/// cache.
bool must_copy_left(const MatmulProblem& p, const Machine& machine) {
  const Index stride = std::abs(p.a.column);
  return converts(p) || (stride > machine.line && p.k * stride > machine.l1 / 2);
}

/// Rows that lie whole pages apart compete for one set of the first cache, and the passing panels
/// of b evict them. A copy pays if many panels pass.
bool should_copy_left(const MatmulProblem& p, const Machine& machine) {
  constexpr Index page_bytes = 4096;
  const bool aliased = p.a.row * machine.element_bytes % page_bytes == 0;
  return must_copy_left(p, machine) ||
         (aliased && p.m > few_rows && p.n >= 8 * machine.panel && p.k >= machine.depth() / 2);
}

/// Of a that are copied at once. If they are neighbours in memory, more make longer runs.
Index strip_rows(const MatmulProblem& p) { return p.a.row == 1 ? 144 : 48; }

/// Whether a few rows of a meet a wide b that is too large to stay in the caches: it is then read
/// in bands of some rows, in the order of memory.
bool is_banded(const MatmulProblem& p, const Machine& machine) {
  const bool wide = std::abs(p.b.row) > machine.line * 8;
  const bool large = p.k * p.n * p.batch_size() > (p.m <= max_tile_rows ? machine.l1 : machine.l2);
  return p.prepared != Factor::b && p.m <= few_rows && p.k > streams && p.b.column == 1 && wide &&
         large;
}

/// Each band writes the whole block anew, so two threads must not share a cache line of it.
bool must_stage(const MatmulProblem& p, const Machine& machine) {
  return converts(p) || !is_contiguous(p.n, p.c.column) || is_banded(p, machine);
}

}  // namespace

GemmBlocking::GemmBlocking(const MatmulProblem& p, const Machine& machine, const Limits& limits)
    : right(choose_right(p, machine)),
      copies_left(should_copy_left(p, machine)),
      staged(must_stage(p, machine)),
      rows(p.m, limits.rows, 6),
      columns(p.n, limits.columns, machine.panel),
      depth(p.k, limits.depth, machine.line),
      chains(depth.count, longest_chain),
      products(inner_products(p), rows.count * columns.count == 1 ? limits.products : 1),
      strip(std::min(rows.size, copies_left ? strip_rows(p) : most_rows)),
      width(std::min(machine.panel, round_up(p.n, machine.lanes))),
      outer_products_(p.batch_size() / inner_products(p)) {
  stream = !staged && depth.count == 1 && machine.should_stream(p.batch_size() * p.m * p.n);
  const auto size_if = [&](bool used, Index size) { return used ? machine.whole_lines(size) : 0; };
  right_size = size_if(right == Right::packed, depth.size * round_up(columns.size, width));
  left_size = size_if(copies_left, strip * machine.whole_lines(depth.size));
  staging_size = size_if(staged, rows.size * columns.size);
  totals_size = size_if(chains.count > 1, rows.size * columns.size);
  estimate(p, machine);
}

GemmBlocking::Limits GemmBlocking::for_one_thread(const MatmulProblem& p, const Machine& machine) {
  Limits limits = {.rows = most_rows, .columns = 0, .depth = machine.depth(), .products = 1};

  const bool banded = is_banded(p, machine);
  if (banded) limits.depth = std::clamp(p.k / most_chunks, streams, limits.depth);

  const Index depth = Blocks(p.k, limits.depth, machine.line).size;
  // Each block of columns copies a anew, so they are wider then.
  const Index room = should_copy_left(p, machine) ? machine.l2 / 4 * 3 : machine.l2 / 2;
  limits.columns = std::min(p.n, std::max(machine.panel, room / depth));
  if (banded) limits.columns = std::min(limits.columns, machine.l2 / 8 / p.m);
  if (banded && converts(p)) limits.columns = std::min(limits.columns, machine.l1 / 2 / streams);
  if (must_stage(p, machine) || p.k > longest_chain * depth) {
    // Beside a long sum, it costs little if the staging or the totals leave the second cache.
    limits.rows = std::max<Index>(
        1, (p.k >= machine.depth() ? 2 * machine.l2 : machine.l2 / 4) / limits.columns);
  }
  limits.rows = std::min(limits.rows, p.m);
  limits.products =
      std::clamp<Index>(machine.l2 / (p.m * p.n + p.k * (p.m + p.n)), 1, inner_products(p));

  while (GemmBlocking(p, machine, limits).scratch() > machine.workspace) {
    if (limits.columns > machine.panel) {
      limits.columns /= 2;
    } else if (limits.rows > limits.depth) {
      limits.rows /= 2;
    } else if (limits.depth > 1) {
      limits.depth /= 2;
    } else {
      break;
    }
  }
  return limits;
}

void GemmBlocking::estimate(const MatmulProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  double chunk = rates.gemm_multiply *
                 machine.multiply_cycles(rows.size, columns.size, std::min(p.k, depth.size));
  if (right == Right::packed) {
    chunk += machine.copy_cycles(move_for(p.b.column, p.b.row), depth.size, columns.size);
  }
  if (copies_left) {
    chunk += machine.copy_cycles(move_for(p.a.column, p.a.row), rows.size, depth.size);
  }
  if (right == Right::prepared)
    chunk = machine.while_streaming(chunk, depth.size * columns.size, p.k * p.n);

  const auto runs_of = [](Index height, Index width, MatrixStrides strides) {
    return strides.row == 1 && strides.column != 1 ? Runs{real(width), height, strides.column}
                                                   : Runs{real(height), width, strides.row};
  };
  const auto exposed = [&](bool copied, Index size, Index readers) {
    return (copied ? rates.gemm_copied : rates.gemm_in_place) +
           (readers > 1 && size > machine.l2 ? rates.gemm_reread : 0);
  };
  chunk += exposed(copies_left, p.m * p.k, columns.count) *
           machine.read_cycles(runs_of(rows.size, depth.size, p.a));
  chunk += exposed(right == Right::packed, p.k * p.n, rows.count) *
           machine.read_cycles(
               runs_of(depth.size, columns.size, right == Right::prepared ? MatrixStrides{} : p.b));
  if (is_banded(p, machine) && columns.count > 1) chunk += rates.gemm_band * real(depth.size);

  const double visit =
      rates.gemm_result * machine.write_cycles(runs_of(rows.size, columns.size, p.c));
  const bool revisits = !staged && depth.count > 1 && rows.size * columns.size > machine.l1;
  double block =
      chunk * depth.share() + visit * (revisits ? depth.share() : 1) + rates.gemm_product;
  if (staged) {
    block += rates.gemm_staging * machine.spill_cycles(rows.size * columns.size) +
             (p.c.column == 1
                  ? machine.copy_cycles(Move::rows, rows.size, columns.size)
                  : machine.copy_cycles(p.c.row == 1 ? move_for(columns.size, 1) : Move::elements,
                                        columns.size, rows.size));
  }
  task_cycles_ = block * real(products.size) + rates.task;
}

double GemmBlocking::cycles() const {
  return task_cycles_ * rows.share() * columns.share() * products.share() * real(outer_products_);
}

std::string GemmBlocking::describe() const {
  constexpr std::array forms = {"read in place", "packed by each task", "packed ahead"};
  return concat(counted(tasks(), "task"), " of ", rows.size, " rows by ", columns.size,
                " columns, ", depth.size, " terms at a time; the right factor is ",
                forms.at(static_cast<std::size_t>(right)),
                copies_left ? ", the left is copied" : "", staged ? "; the result is staged" : "");
}

SharedSums::SharedSums(const GemmBlocking& alone, const Machine& machine)
    : chunk_size(machine.odd_lines(alone.rows.size * alone.columns.size)) {
  const Index chunks = alone.depth.count;
  if (chunks == 1 || alone.products.size > 1 ||
      alone.tasks() * chunks > (machine.workspace - alone.scratch()) / chunk_size)
    return;
  bytes = machine.bytes(alone.tasks() * chunks * chunk_size);
  const double chunk_cycles = alone.task_cycles() / real(chunks) +
                              machine.rates.handed_byte * real(chunk_size * machine.element_bytes);
  runs = Blocks(chunks, 1 + static_cast<Index>(Machine::least_shared_cycles / chunk_cycles));
  const Crew crew(machine.resources, alone.cycles(), bytes);
  division = crew.divide(alone.tasks() * runs.count, machine.bytes(alone.scratch()));
  duration = Machine::least_shared_cycles +
             crew.duration(division.tasks, real(runs.size) * chunk_cycles, division.scratch_bytes);
}

}  // namespace faltung
