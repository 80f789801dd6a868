// The choice of a packed kernel's blocks, and the estimate of their cycles.
#include "solvers/packed/blocking.hpp"

#include "core/text.hpp"
#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

/// A shorter chunk would not hide a tile's loads and stores, even if its panel must then leave L1.
constexpr Index least_chunk = 256;

/// Returns the most terms of a chunk, which are whole groups. Its panel takes half of L1.
Index longest_chunk(const PackedKernelShape& kernel, const Machine& machine) {
  return round_up(std::clamp(machine.l1 / 2 / kernel.nr, least_chunk, longest_chain / 2),
                  kernel.group_terms);
}

/// Returns the most rows of a strip, which takes up to half of L2.
Index tallest_strip(Index row_stride, const Machine& machine) {
  return std::max<Index>(1, machine.l2 / 2 / row_stride);
}

bool stages_result(const MatmulProblem& p) {
  return must_stage_output(p) || !is_contiguous(p.n, p.c.column) || has_foreign_residual(p);
}

bool copies_rows(const MatmulProblem& p) {
  return converts_factors(p) || !is_contiguous(p.k, p.a.column);
}

}  // namespace

std::optional<Refusal> refuse_packed(const MatmulProblem& p, Summation sums,
                                     const Machine& machine) {
  if (sums == Summation::paired && machine.resources.accuracy == Accuracy::strict)
    return Refusal{"is not allowed under the accuracy 'strict'"};
  if (p.k == 0) return Refusal{"needs a sum of at least one term"};
  // Adding a chunk rounds once more, and pairing leaves less of the tolerance for that.
  constexpr Index most_paired_chunks = 200;
  const Index most_terms =
      (sums == Summation::paired ? most_paired_chunks : longest_chain) * least_chunk;
  if (p.k > most_terms) return Refusal{concat("needs a sum of at most ", most_terms, " terms")};
  return std::nullopt;
}

PackedBlocking::PackedBlocking(const MatmulProblem& p, Summation kind, const Extras& added,
                               const Machine& machine, const Limits& most)
    : sums(kind),
      extras(added),
      kernel(machine.packed_shape(kind)),
      limits(most),
      staged(stages_result(p)),
      depth(p.k, longest_chunk(kernel, machine), kernel.group_terms),
      row_stride(machine.odd_lines(depth.size)),
      panel_size(machine.whole_lines(kernel.header + depth.size * kernel.nr)) {
  cut_slabs(p, machine);
  rows = Blocks(p.m, limits.rows, kernel.mr);
  columns = Blocks(slab_columns.size, limits.columns, kernel.nr);
  products_together = b_source == BSource::shared ? 1 : p.batch_size();
  strip_size = round_up(rows.size, kernel.mr) * round_up(depth.size, kernel.group_terms);
  copy_size =
      extras.copies_a || copies_rows(p) ? std::min(rows.size, copied_together) * row_stride : 0;
  notes_size = machine.whole_lines(notes_size_for(rows.size));
  own_panel_size = b_source == BSource::by_task ? panel_size : 0;
  staging_size = staged ? machine.whole_lines(rows.size * columns.size) : 0;
  const bool has_subtotals = !staged && slab_chunks.size > 1 && extras.c_passes > 0;
  subtotals_size =
      has_subtotals ? round_up(rows.size, kernel.mr) * round_up(columns.size, kernel.nr) : 0;
  spare_size = extras.spare ? machine.odd_lines(packed_together) * row_stride : 0;
  estimate(p, machine);
}

void PackedBlocking::cut_slabs(const MatmulProblem& p, const Machine& machine) {
  b_source = p.prepared == Factor::b ? BSource::prepared : BSource::by_task;
  slab_chunks = Blocks(depth.count, depth.count);
  slab_columns = Blocks(p.n, p.n);
  if (b_source == BSource::prepared || p.m <= tallest_strip(row_stride, machine)) return;

  // A wide slab spreads the cost of packing A, and a deep one that of visiting C. A block in
  // scratch must get all of its chunks at once.
  constexpr Index wide_enough = 64;  // This counts panels.
  constexpr Index deep_enough = 6;
  const Index room = std::min(machine.l3 / 4, machine.workspace / 2) / panel_size;
  const Index least_chunks = std::min(
      depth.count, staged ? depth.count : std::clamp<Index>(room / wide_enough, 1, deep_enough));
  if (room < least_chunks) return;
  b_source = BSource::shared;
  slab_columns = Blocks(p.n, room / least_chunks * kernel.nr, kernel.nr);
  const Index panels = ceil_div(slab_columns.size, kernel.nr);
  slab_chunks = Blocks(depth.count, std::max(least_chunks, room / panels));
  slab_size = slab_chunks.size * panels * panel_size;
}

PackedBlocking PackedBlocking::for_one_thread(const MatmulProblem& p, Summation kind,
                                              const Extras& added, const Machine& machine) {
  PackedBlocking blocking(p, kind, added, machine, {p.m, p.n});
  Limits limits = {tallest_strip(blocking.row_stride, machine), blocking.slab_columns.size};
  limits.rows = std::min(limits.rows, p.m);
  constexpr Index most_columns = 4096;  // More would delay an interrupt.
  limits.columns = std::min(limits.columns, most_columns);
  // Each chunk visits the block of C, so that should stay in L2. But each block packs A anew.
  constexpr Index wide_enough = 1024;
  if (blocking.depth.count > 1 && p.prepared == Factor::b)
    limits.columns = std::min(limits.columns, std::max(wide_enough, machine.l2 / 2 / limits.rows));
  if (blocking.staged) limits.columns = std::min(limits.columns, 2 * machine.l2 / limits.rows);
  for (;;) {
    blocking = PackedBlocking(p, kind, added, machine, limits);
    if (blocking.slab_size + blocking.scratch() <= machine.workspace) return blocking;
    const bool holds_sums = blocking.staging_size + blocking.subtotals_size > blocking.strip_size &&
                            limits.columns > blocking.kernel.nr;
    if (!holds_sums && limits.rows <= blocking.kernel.mr) return blocking;
    (holds_sums ? limits.columns : limits.rows) /= 2;
  }
}

double PackedBlocking::least_cycles(const MatmulProblem& p, Summation kind,
                                    const Machine& machine) {
  const PackedKernelShape& kernel = machine.packed_shape(kind);
  const double vectors = real(p.batch_size()) * real(round_up(p.m, kernel.mr)) * real(p.k) *
                         real(machine.vectors(round_up(p.n, kernel.nr)));
  const double step = kind == Summation::paired ? std::min(machine.paired_step(), 1.0) : 1;
  return machine.rates.packed_multiply * machine.step_cycles() * vectors * step;
}

void PackedBlocking::estimate(const MatmulProblem& p, const Machine& machine) {
  const Rates& rates = machine.rates;
  const bool paired = sums == Summation::paired;
  const Index terms = std::min(p.k, depth.size);
  const double panels = real(ceil_div(columns.size, kernel.nr));
  const double panel_vectors = real(terms * machine.vectors(kernel.nr)) * machine.passes;
  const double tile_vectors = real(round_up(rows.size, kernel.mr) * machine.vectors(kernel.nr));

  const Index pairable = paired ? terms - terms % kernel.group_terms : 0;
  const double steps = real(terms - pairable) + real(pairable) * machine.paired_step();
  const double per_store = (paired ? rates.paired_store : rates.packed_store) *
                           (1 + extras.c_passes / real(slab_chunks.size));
  double chunk = panels * (rates.packed_multiply * machine.step_cycles() * tile_vectors * steps +
                           tile_vectors * machine.passes * per_store +
                           panel_vectors * rates.packed_panel + rates.product_call);
  if (b_source == BSource::prepared)
    chunk = machine.roofline_cycles(chunk, terms * columns.size, p.k * p.n);

  const double strip_copy = machine.copy_cycles(Move::rows, rows.size, terms);
  chunk += real(rows.size) * (paired ? rates.paired_row : rates.packed_row) +
           strip_copy * (extras.a_passes + (paired ? rates.paired_strip : rates.packed_strip)) +
           (1 + extras.a_passes) * rates.packed_read *
               machine.read_cycles(runs_of(rows.size, terms, p.a));
  chunk += extras.a_cycles * real(rows.size * terms);
  if (copy_size > 0) chunk += machine.copy_cycles(move_for(p.a.column, p.a.row), rows.size, terms);

  const double panel =
      (1 + extras.b_passes) *
          (rates.packed_copy *
               machine.copy_cycles(move_for(p.b.column, p.b.row), terms, kernel.nr) +
           rates.packed_read * machine.read_cycles(runs_of(terms, kernel.nr, p.b))) +
      (paired ? panel_vectors * rates.paired_panel : 0);
  if (b_source == BSource::by_task) chunk += panels * panel;

  const double chunks = depth.fractional_count() / real(slab_chunks.count);
  task_cycles_ = chunk * chunks + rates.task +
                 rates.packed_result * machine.write_cycles(runs_of(rows.size, columns.size, p.c));
  if (staged) {
    task_cycles_ += rates.gemm_staging * machine.spill_cycles(staging_size) +
                    machine.copy_cycles(move_for(p.c.column, p.c.row), rows.size, columns.size);
  }
  double slab = task_cycles_ * rows.fractional_count() * columns.fractional_count();
  if (b_source == BSource::shared)
    slab += machine.cost_as_part(chunks * real(ceil_div(slab_columns.size, kernel.nr)) * panel);
  cycles_ = slab * real(slab_chunks.count) * slab_columns.fractional_count() * real(p.batch_size());
}

std::string PackedBlocking::describe() const {
  constexpr std::array forms = {"packed ahead", "packed once for all threads",
                                "packed by each task"};
  return concat(counted(tasks(), "task"), " of ", rows.size, " rows by ", columns.size,
                " columns, ", depth.size, " terms at a time; the right factor is ",
                forms.at(static_cast<std::size_t>(b_source)),
                staged ? "; the result is staged" : "");
}

}  // namespace faltung
