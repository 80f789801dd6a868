// The loops around a packed kernel, which blocking.hpp shows.
#pragma once

#include <functional>
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/packed/blocking.hpp"
#include "solvers/packed/factors.hpp"

namespace faltung {

template <class T>
class PackedLoops {
 public:
  /// What one run multiplies. If there are `blocks`, the product is only added to those of C.
  struct Job {
    const Factors<T>& factors;
    Matrices all;
    const OutputStage<T>& stage;
    SignedOffsets blocks{};
  };

  /// `alone` is the blocking for one thread, which is cut finer for the thread team.
  PackedLoops(const MatmulProblem& problem, const PackedBlocking& alone, const Machine& machine)
      : p_(problem),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        kernel_(*kernels_.packed[static_cast<int>(alone.sums)]),
        blocks_(alone),
        slab_bytes_(machine.bytes(alone.slab_size)) {
    using Limits = PackedBlocking::Limits;
    const ThreadTeam team(machine.resources, alone.cycles(), slab_bytes_);
    blocks_ = balance_product(p_, alone, alone.limits, {&Limits::rows, &Limits::columns}, team,
                              machine, [&](const Limits& most) {
                                return PackedBlocking(p_, alone.sums, alone.extras, machine, most);
                              });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    summary_.threads = division_.threads;
    summary_.workspace_bytes = slab_bytes_ + division_.threads * division_.scratch_bytes;
    if (is_prepared()) prepare_packing(machine);
  }

  const PackedBlocking& blocking() const { return blocks_; }
  const Plan::Summary& summary() const { return summary_; }

  /// Packs a layer's weights as one slab for each matrix.
  void pack(const Factors<T>& factors, const void* weight, void* packed) const {
    for (Index matrix = 0; matrix < weights_.count; ++matrix) {
      const Slab slab = whole_slab(static_cast<T*>(packed) + matrix * prepared_size());
      for (Index task = 0; task < packing_tasks(slab); ++task) {
        pack_part(factors, Source(weight, p_.types.weight) + matrix * weights_.stride, slab, task,
                  nullptr);
      }
    }
  }

  bool can_unpack() const { return is_prepared() && !converts_factors(p_); }

  /// Undoes pack(). For each chunk of each panel it calls put(matrix, terms, columns, values),
  /// where `matrix` is the start of that matrix in the weight.
  template <class Put>
  void unpack(const void* packed, void* weight, const Put& put) const {
    const T* panel = static_cast<const T*>(packed);
    std::vector<T> values(blocks_.depth.size * nr());
    const Blocks panels(p_.n, nr(), nr());
    for (Index number = 0; number < weights_.count * blocks_.depth.count * panels.count; ++number) {
      Index digits = number;
      const Range columns = panels.take(digits);
      const Index chunk = Blocks(blocks_.depth.count, 1).take(digits).first;
      const Range terms = blocks_.depth[chunk];
      std::copy_n(panel + kernel_.shape.header, terms.size * nr(), values.begin());
      if (kernel_.unscales != nullptr) {
        const T* const unscales = kernel_.unscales(panel);
        for (T* term = values.data(); term < values.data() + terms.size * nr(); term += nr())
          std::transform(term, term + nr(), unscales, term, std::multiplies());
      }
      put(static_cast<T*>(weight) + digits * weights_.stride, terms, columns,
          Rows<const T>{values.data(), nr()});
      panel += panel_size(chunk);
    }
  }

  void run(Job job, const void* packed, const Context& context) const {
    if (is_prepared()) job.all.b = Source(packed, dtype_of<T>);
    if (blocks_.b_source == PackedBlocking::BSource::shared) return run_slabs(job, context);
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      const auto [rows, columns] = take_block(blocks_, by_rows_, task);
      Matrices at = job.all;
      at.advance(p_, task, p_.batch_rank);
      // The cast is safe, since a task only reads the panels.
      T* const panels = is_prepared() ? const_cast<T*>(at.b.as<const T>()) : nullptr;
      run_task(job, at, whole_slab(panels), rows, columns, worker);
    });
  }

 private:
  /// Some chunks of some columns of B. Its panels are stored chunk after chunk, or not at all if
  /// each task packs its own.
  struct Slab {
    Range chunks;
    Range columns;
    T* panels;
  };

  struct Scratch {
    T* strip;
    TileNotes<T>* notes;
    T* copy;
    T* panel;
    T* staging;
    T* subtotals;
    T* spare;

    Scratch(const PackedBlocking& b, std::byte* bytes)
        : strip(reinterpret_cast<T*>(bytes)),
          notes(reinterpret_cast<TileNotes<T>*>(strip + b.strip_size)),
          copy(strip + b.strip_size + b.notes_size),
          panel(copy + b.copy_size),
          staging(panel + b.own_panel_size),
          subtotals(staging + b.staging_size),
          spare(subtotals + b.subtotals_size) {}
  };

  bool is_prepared() const { return blocks_.b_source == PackedBlocking::BSource::prepared; }
  Index nr() const { return kernel_.shape.nr; }
  Slab whole_slab(T* panels) const { return {{0, blocks_.depth.count}, {0, p_.n}, panels}; }
  /// Returns the distance between a chunk's panels. A layer keeps no room after a short last chunk.
  Index panel_size(Index chunk) const {
    return blocks_.panel_size -
           (is_prepared() ? (blocks_.depth.size - blocks_.depth[chunk].size) * nr() : 0);
  }

  Index prepared_size() const {
    const Index last = blocks_.depth.count - 1;
    return ceil_div(p_.n, nr()) * (last * blocks_.panel_size + panel_size(last));
  }

  T* panel_at(const Slab& slab, Index chunk, Index column) const {
    const Index before = (chunk - slab.chunks.first) * ceil_div(slab.columns.size, nr());
    return slab.panels + before * blocks_.panel_size +
           (column - slab.columns.first) / nr() * panel_size(chunk);
  }

  void prepare_packing(const Machine& machine) {
    weights_ = WeightMatrices::replace_in(p_, prepared_size());
    summary_.packing = {
        concat("panels ", static_cast<int>(blocks_.sums), ' ', p_.k, ' ', p_.n, ' ', p_.b.row, ' ',
               p_.b.column, ' ', nr(), ' ', kernels_.lanes, ' ', blocks_.depth.size),
        machine.bytes(weights_.count * prepared_size())};
  }

  void pack_panels(const Factors<T>& factors, Source b, Index chunk, Range columns, T* to,
                   T* spare) const {
    const Range terms = blocks_.depth[chunk];
    factors.copy_columns(b, terms, columns, {to + kernel_.shape.header, nr(), panel_size(chunk)},
                         spare);
    for (Index done = 0; done < columns.size; done += nr(), to += panel_size(chunk))
      kernel_.finish_panel(to, terms.size, std::min(nr(), columns.size - done));
  }

  Blocks packing_parts(const Slab& slab) const {
    return {slab.columns.size, PackedBlocking::packed_together, nr()};
  }

  Index packing_tasks(const Slab& slab) const {
    return packing_parts(slab).count * slab.chunks.size;
  }

  void pack_part(const Factors<T>& factors, Source b, const Slab& slab, Index task,
                 T* spare) const {
    Range columns = packing_parts(slab).take(task);
    columns.first += slab.columns.first;
    const Index chunk = slab.chunks.first + task;
    pack_panels(factors, b, chunk, columns, panel_at(slab, chunk, columns.first), spare);
  }

  void run_slabs(const Job& job, const Context& context) const {
    Context rest = context;
    rest.workspace = context.workspace.subspan(slab_bytes_);
    const Index slabs = blocks_.slab_chunks.count * blocks_.slab_columns.count * p_.batch_size();
    for (Index number = 0; number < slabs; ++number) {
      Index digits = number;
      const Slab slab = {blocks_.slab_chunks.take(digits), blocks_.slab_columns.take(digits),
                         reinterpret_cast<T*>(context.workspace.data())};
      Matrices at = job.all;
      at.advance(p_, digits, p_.batch_rank);
      const Division packing = {packing_tasks(slab), division_.threads, division_.scratch_bytes};
      parallel_for(rest, packing, [&](Index task, const Worker& worker) {
        pack_part(job.factors, at.b, slab, task, Scratch(blocks_, worker.scratch).spare);
      });
      parallel_for(rest, division_, [&](Index task, const Worker& worker) {
        const Range rows = blocks_.rows.take(task);
        const Range within = blocks_.columns.take(task);
        const Range columns = {slab.columns.first + within.first,
                               std::min(within.size, slab.columns.size - within.first)};
        if (columns.size > 0) run_task(job, at, slab, rows, columns, worker);
      });
    }
  }

  /// Adds the slab's chunks to one block of C. `at` holds the operands of the block's product.
  void run_task(const Job& job, const Matrices& at, const Slab& slab, Range rows, Range columns,
                const Worker& worker) const {
    const Scratch scratch(blocks_, worker.scratch);
    Matrices block = at;
    block.advance_to(p_, rows.first, columns.first);
    const PostOps<T> post_ops = job.stage.post_ops(block.channel, p_.bias);
    const bool finishes_apart = has_foreign_residual(p_);

    const Rows<T> result = blocks_.staged ? Rows<T>{scratch.staging, columns.size}
                                          : Rows<T>{block.c.as<T>(), p_.c.row};
    for (Index chunk = slab.chunks.first; chunk < slab.chunks.end(); ++chunk) {
      if (chunk > slab.chunks.first && worker.cancelled()) return;
      const Range terms = blocks_.depth[chunk];
      pack_strip(job.factors, at.a, rows, terms, scratch);
      StripProduct<T> product;
      product.rows = rows.size;
      product.depth = terms.size;
      product.strip = scratch.strip;
      product.notes = scratch.notes;
      const bool has_earlier = blocks_.subtotals_size > 0 && chunk > slab.chunks.first;
      if (blocks_.subtotals_size > 0 && chunk + 1 < slab.chunks.end()) {
        product.rows = round_up(rows.size, kernel_.shape.mr);
        product.c = {scratch.subtotals, nr()};
        product.accumulate = has_earlier;
      } else {
        product.earlier = has_earlier ? scratch.subtotals : nullptr;
        product.c = result;
        product.accumulate = (has_earlier ? slab.chunks.first : chunk) > 0;
        product.blocks = job.blocks;
      }
      const bool is_last = terms.end() == p_.k;
      if (is_last && !finishes_apart) product.post_ops = post_ops;
      // The residual may be the output itself, so it goes into the first chunk unless there is a
      // scale.
      if ((p_.epilogue.scales ? is_last : chunk == 0) && !finishes_apart)
        product.residual = {block.residual.as<const T>(), p_.residual.row};
      run_panels(product, job, at.b, slab, chunk, columns, scratch);
    }
    if (finishes_apart) finish_apart(post_ops, block.residual, result, rows.size, columns.size);
    if (blocks_.staged) {
      job.stage.store(scratch.staging, block.c,
                      {{rows.size, columns.size, p_.c.row}, {columns.size, 1, p_.c.column}});
    }
  }

  void pack_strip(const Factors<T>& factors, Source a, Range rows, Range terms,
                  const Scratch& scratch) const {
    const Index most = blocks_.copy_size > 0 ? PackedBlocking::copied_together : rows.size;
    for (Index done = 0; done < rows.size; done += most) {
      const Range part = {rows.first + done, std::min(most, rows.size - done)};
      kernel_.pack_rows(
          {factors.read_rows(a, part, terms, {scratch.copy, blocks_.row_stride}, scratch.spare),
           scratch.strip + done * round_up(terms.size, kernel_.shape.group_terms),
           scratch.notes + done / TileNotes<T>::rows, part.size, terms.size});
    }
  }

  /// Applies the post-ops in passes, since the kernel cannot read the residual.
  void finish_apart(PostOps<T> ops, Source residual, Rows<T> sums, Index rows,
                    Index columns) const {
    const Activation activation = std::exchange(ops.activation, {});
    kernels_.apply_post_ops(ops, sums, rows, columns);
    add(kernels_, residual, sums.data,
        {{rows, p_.residual.row, sums.stride}, {columns, p_.residual.column, 1}});
    kernels_.apply_post_ops({.activation = activation}, sums, rows, columns);
  }

  /// Multiplies the strip by each panel of a chunk, and prefetches the next one meanwhile.
  void run_panels(StripProduct<T> product, const Job& job, Source b, const Slab& slab, Index chunk,
                  Range columns, const Scratch& scratch) const {
    const bool to_subtotals = blocks_.subtotals_size > 0 && product.c.data == scratch.subtotals;
    const Index panel_sums = round_up(product.rows, kernel_.shape.mr) * nr();
    const auto panel_from = [&](Index first) {
      return Range{first, std::min(nr(), columns.end() - first)};
    };
    for (Index first = columns.first; first < columns.end(); first += nr()) {
      product.columns = to_subtotals ? nr() : panel_from(first).size;
      const bool is_last = first + nr() >= columns.end();
      const Index next_chunk = is_last ? chunk + 1 : chunk;
      const Index next_first = is_last ? columns.first : first + nr();
      product.next = {};
      if (slab.panels == nullptr) {
        pack_panels(job.factors, b, chunk, panel_from(first), scratch.panel, scratch.spare);
        product.panel = scratch.panel;
        if (next_chunk < slab.chunks.end())
          product.next =
              job.factors.find_columns(b, blocks_.depth[next_chunk], panel_from(next_first));
      } else {
        product.panel = panel_at(slab, chunk, first);
        if (next_chunk < slab.chunks.end())
          product.next = {panel_at(slab, next_chunk, next_first), 1,
                          panel_size(next_chunk) * Index{sizeof(T)}};
      }
      kernel_.multiply(product);
      product.c.data += to_subtotals ? panel_sums : nr();
      product.earlier = moved(product.earlier, panel_sums);
      product.post_ops = moved(product.post_ops, nr() * p_.bias.column);
      product.residual.data = moved(product.residual.data, nr());
    }
  }

  MatmulProblem p_;
  const Kernels<T>& kernels_;
  const PackedKernel<T>& kernel_;
  PackedBlocking blocks_;
  std::size_t slab_bytes_;
  bool by_rows_ = keeps_rows_together(p_);
  Division division_;
  Plan::Summary summary_;
  WeightMatrices weights_;
};

}  // namespace faltung
