// gemm: the blocked matrix product. It reduces C = A B to calls of the micro-kernel on blocks that
// fit the caches; gemm_blocking.hpp shows the loops. The vector lanes run along the rows of C, so
// the solver also considers C^T = B^T A^T, and takes the cheaper of the two.
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/product/gemm_blocking.hpp"
#include "solvers/thread_team.hpp"
#include "solvers/unpack.hpp"

namespace faltung {
namespace {

using BSource = GemmBlocking::BSource;
using GemmLimits = GemmBlocking::Limits;

/// A product or its transpose, blocked for one thread.
struct Orientation {
  MatmulProblem problem;
  bool exchanged;  ///< The problem is the transpose, whose A is the caller's B.
  GemmLimits limits;
  GemmBlocking blocking;

  Orientation(const MatmulProblem& given, bool exchange, const Machine& machine)
      : problem(exchange ? transposed(given) : given),
        exchanged(exchange),
        limits(GemmBlocking::for_one_thread(problem, machine)),
        blocking(problem, machine, limits) {}
};

template <class T>
class GemmPlan final : public Plan {
 public:
  GemmPlan(const MatmulProblem& /*given*/, const Orientation& chosen, const Machine& machine)
      : p_(chosen.problem),
        exchanged_(chosen.exchanged),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        micro_(machine.micro_kernel<T>()),
        blocks_(chosen.blocking),
        packed_a_stride_(machine.whole_lines(blocks_.depth.size)) {
    divide_among_threads(chosen, machine);
    summary_.threads = division_.threads;
    summary_.workspace_bytes = shared_sums_.bytes + division_.threads * division_.scratch_bytes;
    if (blocks_.b_source == BSource::prepared) prepare_packing(machine);
    finishes_apart_ = blocks_.chains.count > 1 || shared_sums_.bytes > 0 ||
                      (p_.epilogue.scales && has_foreign_residual(p_));
  }

  std::string describe() const override {
    return concat(exchanged_ ? "as the transposed product, " : "", blocks_.describe(),
                  shared_sums_.bytes > 0 ? "; the threads share each sum" : "");
  }

  void pack(const void* weight, void* packed) const override {
    micro_.pack_b(all_weights(weight, static_cast<T*>(packed)));
  }

  bool can_unpack() const override {
    return blocks_.b_source == BSource::prepared && !converts_factors(p_);
  }

  void unpack(const void* packed, void* weight) const override {
    unpack_panels(kernels_, all_weights(weight, static_cast<T*>(const_cast<void*>(packed))));
  }

  void run(const Operands& operands, const Context& context) const override {
    Matrices all(operands, p_.types, exchanged_);
    if (blocks_.b_source == BSource::prepared) all.b = Source(operands.packed, dtype_of<T>);
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    if (shared_sums_.bytes > 0) return run_shared_sums(all, stage, context);
    parallel_for(context, division_, [&](Index task, const Worker& worker) {
      run_task(find_block(all, stage, task), worker);
    });
  }

 private:
  /// A task's block of C, and the operands that it needs.
  struct Block {
    Matrices at;
    const OutputStage<T>& stage;
    Index rows;
    Index columns;
    Index products;

    PostOps<T> post_ops(const MatmulProblem& p) const { return stage.post_ops(at.channel, p.bias); }
  };

  /// Cuts the blocks down until the threads would end together. If they still outnumber the blocks,
  /// they may share the sums instead.
  void divide_among_threads(const Orientation& alone, const Machine& machine) {
    const ThreadTeam team(machine.resources, blocks_.cycles());
    blocks_ = balance_product(
        p_, alone.blocking, alone.limits,
        {&GemmLimits::products, &GemmLimits::columns, &GemmLimits::rows}, team, machine,
        [&](const GemmLimits& limits) { return GemmBlocking(p_, machine, limits); });
    division_ = team.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    if (blocks_.tasks() >= team.most()) return;
    const SharedSums sums(alone.blocking, machine);
    constexpr double least_gain = 1.25;  // Shared sums must earn the workspace that they take.
    if (least_gain * sums.duration <
        team.duration(blocks_.tasks(), blocks_.task_cycles(), division_.scratch_bytes)) {
      shared_sums_ = sums;
      blocks_ = alone.blocking;
      division_ = sums.division;
    }
  }

  Index packed_size() const { return p_.k * round_up(p_.n, blocks_.panel_width); }

  void prepare_packing(const Machine& machine) {
    weights_ = WeightMatrices::replace_in(p_, packed_size());
    summary_.packing = {concat("gemm ", micro_.shape.name, ' ', p_.k, ' ', p_.n, ' ', p_.b.row, ' ',
                               p_.b.column, ' ', blocks_.panel_width),
                        machine.bytes(weights_.count * packed_size())};
  }

  PackBlock<T> block_of_b(const void* first, Index depth, Index columns, T* panels) const {
    return {.from = first,
            .lines = {columns, p_.b.column},
            .terms = {{depth, p_.b.row}},
            .to = panels,
            .width = blocks_.panel_width,
            .panel = depth * blocks_.panel_width};
  }

  PackBlock<T> all_weights(const void* weight, T* panels) const {
    PackBlock<T> block = block_of_b(weight, p_.k, p_.n, panels);
    block.repeat = {weights_.count, weights_.stride, packed_size()};
    return block;
  }

  BatchAxis inner_batch() const {
    return p_.batch_rank > 0 ? p_.batch[p_.batch_rank - 1] : BatchAxis{};
  }

  /// Returns the block of the task with this number. `at` holds the operands of the whole problem.
  Block find_block(Matrices at, const OutputStage<T>& stage, Index number) const {
    const auto [rows, columns] = take_block(blocks_, by_rows_, number);
    const Range products = blocks_.products.take(number);
    at.advance(p_, number, p_.batch_rank - 1);
    at.advance(inner_batch(), products.first);
    const Source packed = at.b;
    at.advance_to(p_, rows.first, columns.first);
    if (blocks_.b_source == BSource::prepared) at.b = packed + columns.first * p_.k;
    return {at, stage, rows.size, columns.size, products.size};
  }

  void run_task(Block block, const Worker& worker) const {
    // The micro-kernel can walk the batch by itself if nothing has to be copied in between.
    const bool at_once = blocks_.scratch() == 0 && !has_foreign_residual(p_);
    BatchAxis inner = inner_batch();
    inner.size = at_once ? block.products : 1;
    for (Index done = 0; done < block.products; done += inner.size) {
      run_block(block, inner, worker);
      block.at.advance(inner, inner.size);
    }
  }

  void run_block(const Block& block, const BatchAxis& repeat, const Worker& worker) const {
    T* const staging = reinterpret_cast<T*>(worker.scratch) + blocks_.b_size + blocks_.a_size;
    Product<T> product;
    product.c = blocks_.staged ? Rows<T>{staging, block.columns}
                               : Rows<T>{block.at.c.template as<T>(), p_.c.row};
    product.stream = blocks_.stream;
    product.repeat = repeat;
    Rows<T> sums = product.c;
    if (blocks_.chains.count == 1) {
      run_chain(product, block, blocks_.chains[0], worker);
    } else {
      sums = {staging + blocks_.staging_size, block.columns};
      fill(kernels_, T{0}, sums.data, block.rows * block.columns);
      for (Index chain = 0; chain < blocks_.chains.count && !worker.cancelled(); ++chain) {
        run_chain(product, block, blocks_.chains[chain], worker);
        add(kernels_, product.c.data, sums.data,
            {{block.rows, product.c.stride, sums.stride}, {block.columns, 1, 1}});
      }
    }
    if (finishes_apart_) finish(block, sums);
    if (blocks_.staged || blocks_.chains.count > 1) store(block, sums);
  }

  /// Leaves the sum of these chunks in product.c.
  void run_chain(Product<T>& product, const Block& block, Range chunks,
                 const Worker& worker) const {
    // Beside so many multiply-adds, it costs nothing to ask whether the call was cancelled.
    constexpr Index long_chunk = 1 << 18;
    for (Index chunk = chunks.first; chunk < chunks.end(); ++chunk) {
      product.accumulate = chunk > chunks.first;
      const bool is_long = block.rows * block.columns * blocks_.depth[chunk].size > long_chunk;
      if (product.accumulate && is_long && worker.cancelled()) return;
      set_post_ops(product, block, chunk);
      multiply_chunk(product, block, blocks_.depth[chunk], worker);
    }
  }

  /// Gives a chunk its share of the post-ops. The residual goes with the bias: into the first chunk
  /// or, if there is a scale, into the last.
  void set_post_ops(Product<T>& product, const Block& block, Index chunk) const {
    const bool is_first = chunk == 0;
    const bool is_last = chunk + 1 == blocks_.depth.count && !finishes_apart_;
    product.post_ops = for_chunk(block.post_ops(p_), is_first, is_last);
    product.residual = {};
    if (!(p_.epilogue.scales ? is_last : is_first)) return;
    if (!has_foreign_residual(p_)) {
      product.residual = {block.at.residual.template as<const T>(), p_.residual.row};
      return;
    }
    copy(kernels_, block.at.residual, product.c.data,
         {{block.rows, p_.residual.row, product.c.stride}, {block.columns, p_.residual.column, 1}});
    product.accumulate = true;
  }

  /// Applies the post-ops that no chunk has had.
  void finish(const Block& block, Rows<T> sums) const {
    finish_block(kernels_, block.stage, for_chunk(block.post_ops(p_), false, true), p_,
                 block.at.residual, sums, block.rows, block.columns);
  }

  void store(const Block& block, Rows<T> values) const {
    block.stage.store(values.data, block.at.c,
                      {{block.rows, values.stride, p_.c.row}, {block.columns, 1, p_.c.column}});
  }

  void multiply_chunk(Product<T>& product, const Block& block, Range terms,
                      const Worker& worker) const {
    T* const scratch = reinterpret_cast<T*>(worker.scratch);
    product.columns = block.columns;
    product.depth = terms.size;
    product.b = find_b(block.at.b, terms, block.columns, scratch);
    if (blocks_.b_source == BSource::prepared) {
      // Weights mostly come from memory, so the next chunk of each panel is fetched meanwhile.
      const Index next = std::min(terms.size, p_.k - terms.end());
      product.prefetch = {.data = product.b.data + terms.size * blocks_.panel_width,
                          .rows = next > 0 ? ceil_div(block.columns, blocks_.panel_width) : 0,
                          .width = next * blocks_.panel_width,
                          .stride = product.b.panel,
                          .repeat = product.repeat.b};
    }
    run_strips(product, block.at.a + terms.first * p_.a.column, block.rows,
               scratch + blocks_.b_size);
  }

  /// Returns a chunk of B as the micro-kernel reads it, and packs it first if need be.
  typename Product<T>::Right find_b(Source b, Range terms, Index columns, T* scratch) const {
    const Index width = blocks_.panel_width;
    if (blocks_.b_source == BSource::prepared)
      return {b.as<const T>() + terms.first * width, width, p_.k * width};
    b = b + terms.first * p_.b.row;
    if (blocks_.b_source == BSource::in_place) return {b.as<const T>(), p_.b.row, micro_.shape.nr};
    micro_.pack_b(block_of_b(b.data, terms.size, columns, scratch));
    return {scratch, width, terms.size * width};
  }

  void run_strips(Product<T> product, Source a, Index rows, T* scratch) const {
    for (Index row = 0;;) {
      const Source strip = a + row * p_.a.row;
      product.rows = std::min(blocks_.strip_rows, rows - row);
      product.a = {strip.as<const T>(), p_.a.row, p_.a.column};
      if (blocks_.packs_a) {
        micro_.pack_a({.from = strip.data,
                       .lines = {product.rows, p_.a.row},
                       .terms = {{product.depth, p_.a.column}},
                       .to = scratch,
                       .width = packed_a_stride_});
        product.a = {scratch, packed_a_stride_, 1};
      }
      micro_.multiply(product);
      if ((row += product.rows) == rows) return;
      product.post_ops = moved(product.post_ops, product.rows * p_.bias.row);
      product.residual.data = moved(product.residual.data, product.rows * product.residual.stride);
      product.c.data += product.rows * product.c.stride;
    }
  }

  /// The threads first form the sums of all chunks side by side, and then add them up, each task
  /// for one panel of one row. See SharedSums.
  void run_shared_sums(const Matrices& all, const OutputStage<T>& stage,
                       const Context& context) const {
    const auto sums_of = [&](Index block, Index chunk) {
      return reinterpret_cast<T*>(context.workspace.data()) +
             (block * blocks_.depth.count + chunk) * shared_sums_.chunk_size;
    };
    Context rest = context;
    rest.workspace = context.workspace.subspan(shared_sums_.bytes);
    parallel_for(rest, division_, [&](Index task, const Worker& worker) {
      const Range chunks = shared_sums_.runs.take(task);
      const Block block = find_block(all, stage, task);
      for (Index chunk = chunks.first; chunk < chunks.end(); ++chunk) {
        Product<T> product;
        product.c = {sums_of(task, chunk), block.columns};
        run_chain(product, block, {chunk, 1}, worker);
      }
    });
    const Blocks rows(blocks_.rows.size, 1);
    const Blocks panels(blocks_.columns.size, micro_.shape.nr, micro_.shape.nr);
    const Division adding = {blocks_.tasks() * rows.count * panels.count, division_.threads};
    parallel_for(rest, adding, [&](Index task, const Worker&) {
      const Range panel = panels.take(task);
      const Index row = rows.take(task).first;
      const Block block = find_block(all, stage, task);
      if (row >= block.rows || panel.first >= block.columns) return;
      Block piece = {block.at, stage, 1, std::min(panel.size, block.columns - panel.first), 1};
      piece.at.advance_to(p_, row, panel.first);
      add_up_chunks(piece, sums_of(task, 0) + row * block.columns + panel.first);
    });
  }

  /// `first` holds the first chunk's sums of a piece of one row, and ends up with the totals.
  void add_up_chunks(const Block& piece, T* first) const {
    const Blocks& chains = blocks_.chains;
    const Index step = shared_sums_.chunk_size;
    for (Index chain = 0; chain < chains.count; ++chain)
      add_to_first({first + chains[chain].first * step, step}, chains[chain].size, piece.columns);
    add_to_first({first, chains.size * step}, chains.count, piece.columns);
    finish(piece, {first, piece.columns});
    store(piece, {first, piece.columns});
  }

  /// Adds up `count` rows in their order, and leaves the total in the first. The micro-kernel forms
  /// it as a row of ones times those rows.
  void add_to_first(Rows<T> rows, Index count, Index columns) const {
    static constexpr T one = 1;
    Product<T> total;
    total.rows = 1;
    total.columns = columns;
    total.depth = count;
    total.a = {&one};
    total.b = {rows.data, rows.stride};
    total.c = {rows.data, columns};
    micro_.multiply(total);
  }

  MatmulProblem p_;
  bool exchanged_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  GemmBlocking blocks_;
  Index packed_a_stride_;
  bool by_rows_ = keeps_rows_together(p_);
  Division division_;
  SharedSums shared_sums_;  ///< It has no bytes unless the threads share the sums.

  /// If this is set, the post-ops end in a pass over the finished sums. The last chunk cannot end
  /// them if it sees only a part of the sum, or if a residual has to be copied in after the scale.
  bool finishes_apart_ = false;

  WeightMatrices weights_;
};

}  // namespace

Offer offer_gemm(const MatmulProblem& problem, const BidRequest& request) {
  const Machine machine(request.resources, problem);
  const Orientation given(problem, false, machine);
  const Orientation other(problem, true, machine);
  const auto rank = [&](const Orientation& o) {
    return std::pair(o.blocking.scratch() > machine.workspace, o.blocking.cycles());
  };
  const Orientation& best = rank(other) < rank(given) ? other : given;
  return Bid{best.blocking.cycles(), machine.bytes(best.blocking.scratch()),
             builder<GemmPlan>(problem, best, machine)};
}

}  // namespace faltung
