// The choice of gemm's blocks and of what it packs, and the estimate of their cycles.
#include "solvers/product/gemm_blocking.hpp"

#include <cstdlib>

#include "core/text.hpp"
#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

using BSource = GemmBlocking::BSource;

/// The hardware's prefetchers can follow so many rows at once.
constexpr Index prefetch_streams = 16;

constexpr Index page_bytes = 4096;

/// The sums of more short chunks than this would gather too much rounding error.
constexpr Index most_chunks = 512;

/// So many rows spread the cost of packing B, and are still few enough for a prompt interrupt.
constexpr Index most_rows = 6144;

Index inner_products(const MatmulProblem& p) {
  return p.batch_rank == 0 ? 1 : p.batch[p.batch_rank - 1].size;
}

/// With only a few tiles of rows, an element of B is not used often enough to pay for packing it.
bool has_few_rows(const MatmulProblem& p, const Machine& machine) { return p.m <= 4 * machine.mr; }

BSource choose_b_source(const MatmulProblem& p, const Machine& machine) {
  if (p.prepared == Factor::b && p.k > 0) return BSource::prepared;
  if (converts_factors(p) || !is_contiguous(p.n, p.b.column)) return BSource::packed;
  // Rows of at most half a panel lie as densely in place as they would when packed.
  const bool narrow = std::abs(p.b.row) <= machine.nr / 2;
  return has_few_rows(p, machine) || narrow ? BSource::in_place : BSource::packed;
}

/// The micro-kernel broadcasts A's elements one by one, so it can mostly read them where they lie.
bool should_pack_a(const MatmulProblem& p, const Machine& machine) {
  // A tile's rows may be scattered over more cache lines than stay in L1.
  const Index stride = std::abs(p.a.column);
  const bool scattered = stride > machine.line && p.k * stride > machine.l1 / 2;

  // Rows that lie whole pages apart compete for one set of L1, and the passing panels of B evict
  // them. A copy pays if many panels pass.
  constexpr Index many_panels = 8;
  const bool aliased = p.a.row * machine.element_bytes % page_bytes == 0 &&
                       !has_few_rows(p, machine) && p.n >= many_panels * machine.nr &&
                       p.k >= machine.kc / 2;
  return converts_factors(p) || scattered || aliased;
}

/// Returns the number of rows of A that are packed at once. If A is stored by columns, more rows
/// give the copy longer runs to read.
Index packed_rows(const MatmulProblem& p, const Machine& machine) {
  return p.a.row == 1 ? 3 * machine.mc : machine.mc;
}

/// Returns whether a few rows of A meet a wide B that is too large to stay in the caches. The time
/// then goes into reading B, so its chunks are only a few rows each, in the order of memory.
bool streams_b(const MatmulProblem& p, const Machine& machine) {
  constexpr Index lines_in_wide_row = 8;  // Narrower rows are read almost in order anyway.
  const bool wide = std::abs(p.b.row) > machine.line * lines_in_wide_row;
  const bool large = p.k * p.n * p.batch_size() > (p.m <= machine.max_mr ? machine.l1 : machine.l2);
  return p.prepared != Factor::b && has_few_rows(p, machine) && p.k > prefetch_streams &&
         p.b.column == 1 && wide && large;
}

/// Returns the number of rows of a streamed B that are read at once. Rows of a page or more may all
/// fall into one set of L1, which has eight ways.
Index streamed_rows(const MatmulProblem& p, const Machine& machine) {
  constexpr Index l1_ways = 8;
  return std::abs(p.b.row) * machine.element_bytes >= page_bytes ? l1_ways : prefetch_streams;
}

/// Cuts the sum into chunks of whole cache lines, unless they must be shorter than one.
Blocks chunks_of(const MatmulProblem& p, const Machine& machine, Index most_terms) {
  return {p.k, most_terms, std::min(most_terms, machine.line)};
}

/// While B is streamed, each short chunk writes the whole block anew. Two threads must then not
/// share a cache line of it, so that case is staged too.
bool must_stage(const MatmulProblem& p, const Machine& machine) {
  return must_stage_output(p) || !is_contiguous(p.n, p.c.column) || streams_b(p, machine);
}

}  // namespace

GemmBlocking::GemmBlocking(const MatmulProblem& p, const Machine& machine, const Limits& limits)
    : b_source(choose_b_source(p, machine)),
      packs_a(should_pack_a(p, machine)),
      staged(must_stage(p, machine)),
      rows(p.m, limits.rows, machine.mr),
      columns(p.n, limits.columns, machine.nr),
      depth(chunks_of(p, machine, limits.depth)),
      chains(depth.count, longest_chain),
      products(inner_products(p), rows.count * columns.count == 1 ? limits.products : 1),
      strip_rows(std::min(rows.size, packs_a ? packed_rows(p, machine) : most_rows)),
      panel_width(std::min(machine.nr, round_up(p.n, machine.lanes))),
      outer_products_(p.batch_size() / inner_products(p)) {
  stream = !staged && depth.count == 1 && machine.should_stream(p.batch_size() * p.m * p.n);
  const auto size_if = [&](bool used, Index size) { return used ? machine.whole_lines(size) : 0; };
  b_size = size_if(b_source == BSource::packed, depth.size * round_up(columns.size, panel_width));
  a_size = size_if(packs_a, strip_rows * machine.whole_lines(depth.size));
  staging_size = size_if(staged, rows.size * columns.size);
  totals_size = size_if(chains.count > 1, rows.size * columns.size);
  estimate(p, machine);
}

GemmBlocking::Limits GemmBlocking::for_one_thread(const MatmulProblem& p, const Machine& machine) {
  Limits limits = {.rows = most_rows, .columns = 0, .depth = machine.kc, .products = 1};

  const bool streaming = streams_b(p, machine);
  if (streaming)
    limits.depth = std::clamp(p.k / most_chunks, streamed_rows(p, machine), limits.depth);

  const Index depth = chunks_of(p, machine, limits.depth).size;
  // If A is packed, each block of columns packs it anew, so the blocks are made wider.
  const Index room = should_pack_a(p, machine) ? machine.b_block / 2 * 3 : machine.b_block;
  limits.columns = std::min(p.n, std::max(machine.nr, room / depth));
  // While B is streamed, every chunk revisits the block's sums, so they get a small part of L2. If
  // the chunk is converted, its copy stays in L1.
  if (streaming) limits.columns = std::min(limits.columns, machine.l2 / 8 / p.m);
  if (streaming && converts_factors(p))
    limits.columns = std::min(limits.columns, machine.l1 / 2 / prefetch_streams);
  if (must_stage(p, machine) || p.k > longest_chain * depth) {
    // Beside a long sum, it costs little if the staging or the totals leave L2.
    limits.rows =
        std::max<Index>(1, (p.k >= machine.kc ? 2 * machine.l2 : machine.l2 / 4) / limits.columns);
  }
  limits.rows = std::min(limits.rows, p.m);
  // A task takes as many small products as fit in L2 together.
  limits.products =
      std::clamp<Index>(machine.l2 / (p.m * p.n + p.k * (p.m + p.n)), 1, inner_products(p));

  // Under a tight workspace limit, halve the blocks until they fit.
  while (GemmBlocking(p, machine, limits).scratch() > machine.workspace) {
    if (limits.columns > machine.nr) {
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

// The cost of a chunk is its arithmetic, its packing, and the reads that neither of them hides.
void GemmBlocking::estimate(const MatmulProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  double chunk = rates.gemm_multiply * machine.multiply_cycles(rows.size, columns.size,
                                                               std::min(p.k, depth.size),
                                                               b_source == BSource::in_place);
  if (b_source == BSource::packed) {
    chunk += machine.copy_cycles(move_for(p.b.column, p.b.row), depth.size, columns.size);
  }
  if (packs_a) {
    chunk += machine.copy_cycles(move_for(p.a.column, p.a.row), rows.size, depth.size);
  }
  if (b_source == BSource::prepared)
    chunk = machine.roofline_cycles(chunk, depth.size * columns.size, p.k * p.n);

  // This is the share of a factor's reading that takes time of its own.
  const auto exposed = [&](bool copied, Index size, Index readers) {
    return (copied ? rates.gemm_copied : rates.gemm_in_place) +
           (readers > 1 && size > machine.l2 ? rates.gemm_reread : 0);
  };
  chunk += exposed(packs_a, p.m * p.k, columns.count) *
           machine.read_cycles(runs_of(rows.size, depth.size, p.a));
  chunk += exposed(b_source == BSource::packed, p.k * p.n, rows.count) *
           machine.read_cycles(runs_of(depth.size, columns.size,
                                       b_source == BSource::prepared ? MatrixStrides{} : p.b));
  if (streams_b(p, machine) && columns.count > 1) chunk += rates.gemm_band * real(depth.size);

  // A block that is formed in the output and exceeds L1 is fetched again for each chunk.
  const double visit =
      rates.gemm_result * machine.write_cycles(runs_of(rows.size, columns.size, p.c));
  const bool revisits = !staged && depth.count > 1 && rows.size * columns.size > machine.l1;
  double block = chunk * depth.fractional_count() +
                 visit * (revisits ? depth.fractional_count() : 1) + rates.gemm_product;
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
  return task_cycles_ * rows.fractional_count() * columns.fractional_count() *
         products.fractional_count() * real(outer_products_);
}

std::string GemmBlocking::describe() const {
  constexpr std::array forms = {"read in place", "packed by each task", "packed ahead"};
  return concat(counted(tasks(), "task"), " of ", rows.size, " rows by ", columns.size,
                " columns, ", depth.size, " terms at a time; the right factor is ",
                forms.at(static_cast<std::size_t>(b_source)), packs_a ? ", the left is copied" : "",
                staged ? "; the result is staged" : "");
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
  const ThreadTeam team(machine.resources, alone.cycles(), bytes);
  division = team.divide(alone.tasks() * runs.count, machine.bytes(alone.scratch()));
  duration = Machine::least_shared_cycles +
             team.duration(division.tasks, real(runs.size) * chunk_cycles, division.scratch_bytes);
}

}  // namespace faltung
