// gemm: the blocked matrix product, with the vector lanes along a row of the result.
#include <utility>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"
#include "solvers/product/gemm_blocking.hpp"
#include "solvers/sharing.hpp"

namespace faltung {
namespace {

using Right = GemmBlocking::Right;
using GemmLimits = GemmBlocking::Limits;

/// A product or its transpose, as one thread would run it.
struct Orientation {
  MatmulProblem problem;
  bool exchanged;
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
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.dtype)),
        blocks_(chosen.blocking),
        left_stride_(machine.whole_lines(blocks_.depth.size)) {
    const Crew crew(machine.resources, blocks_.cycles());
    blocks_ =
        share_out(chosen.blocking, chosen.limits,
                  {&GemmLimits::products, &GemmLimits::columns, &GemmLimits::rows}, crew, machine,
                  [&](const GemmLimits& limits) { return GemmBlocking(p_, machine, limits); });
    division_ = crew.divide(blocks_.tasks(), machine.bytes(blocks_.scratch()));
    if (blocks_.tasks() < crew.most()) {
      const SharedSums sums(chosen.blocking, machine);
      constexpr double least_gain = 1.25;  // For the workspace that they take.
      if (least_gain * sums.duration <
          crew.duration(blocks_.tasks(), blocks_.task_cycles(), division_.scratch_bytes)) {
        shared_sums_ = sums;
        blocks_ = chosen.blocking;
        division_ = sums.division;
      }
    }
    summary_.threads = division_.threads;
    summary_.workspace_bytes = shared_sums_.bytes + division_.threads * division_.scratch_bytes;
    if (blocks_.right == Right::prepared) prepare_packing(machine);
  }

  std::string describe() const override {
    return concat(exchanged_ ? "as the transposed product, " : "", blocks_.describe(),
                  shared_sums_.bytes > 0 ? "; the threads share each sum" : "");
  }

  void pack(const void* weight, void* packed) const override {
    for (Index matrix = 0; matrix < packed_matrices_; ++matrix) {
      pack_right(Source(weight, p_.dtype) + matrix * weight_step_, p_.k, p_.n,
                 static_cast<T*>(packed) + matrix * packed_size());
    }
  }

  void run(const Operands& operands, const Context& context) const override {
    Matrices<T> all(operands, p_.dtype, exchanged_);
    if (blocks_.right == Right::prepared) all.b = Source(operands.packed, sizeof(T));
    if (shared_sums_.bytes > 0) return run_shared_sums(all, context);
    parallel_for(context, division_,
                 [&](Index task, const Worker& worker) { run_task(all, task, worker); });
  }

 private:
  Index packed_size() const { return p_.k * round_up(p_.n, blocks_.width); }

  /// From here on p_ walks the packed matrices. Weights differ along one batch axis at most: that
  /// of a convolution's groups.
  void prepare_packing(const Machine& machine) {
    for (int axis = 0; axis < p_.batch_rank; ++axis) {
      if (p_.batch[axis].b == 0) continue;
      packed_matrices_ = p_.batch[axis].size;
      weight_step_ = std::exchange(p_.batch[axis].b, packed_size());
    }
    summary_.packing = {
        concat("gemm ", p_.k, ' ', p_.n, ' ', p_.b.row, ' ', p_.b.column, ' ', blocks_.width),
        machine.bytes(packed_matrices_ * packed_size())};
  }

  void pack_right(Source b, Index depth, Index columns, T* to) const {
    const Index width = blocks_.width;
    const Index whole = columns / width;
    const CopyAxis terms = {depth, p_.b.row, width};
    const CopyAxis panels = {whole, width * p_.b.column, depth * width};
    if (p_.b.column == 1 && whole > 1) {
      // A few rows at a time, so that b is read in the order of memory.
      const Blocks bands(depth, 8);
      for (Index band = 0; band < bands.count; ++band) {
        const Range rows = bands[band];
        copy(kernels_, b + rows.first * terms.from, to + rows.first * width,
             {panels, {rows.size, terms.from, width}, {width, 1, 1}});
      }
    } else if (whole > 0) {
      copy(kernels_, b, to, {panels, terms, {width, p_.b.column, 1}});
    }
    if (columns > whole * width) {
      copy(kernels_, b + whole * panels.from, to + whole * panels.to,
           {terms, {columns - whole * width, p_.b.column, 1}});
    }
  }

  struct Block {
    Matrices<T> at;
    Index rows;
    Index columns;
    Index products;
  };

  BatchAxis inner_batch() const {
    return p_.batch_rank > 0 ? p_.batch[p_.batch_rank - 1] : BatchAxis{};
  }

  Block find_block(Matrices<T> at, Index number) const {
    const Range rows = blocks_.rows.take(number);
    const Range columns = blocks_.columns.take(number);
    const Range products = blocks_.products.take(number);
    at.advance(p_, number, p_.batch_rank - 1);
    at.advance(inner_batch(), products.first);
    const Source packed = at.b;
    at.advance_to(p_, rows.first, columns.first);
    if (blocks_.right == Right::prepared) at.b = packed + columns.first * p_.k;
    return {at, rows.size, columns.size, products.size};
  }

  void run_task(const Matrices<T>& all, Index task, const Worker& worker) const {
    Block block = find_block(all, task);
    // The kernel can walk the batch by itself if nothing has to be copied in between.
    const bool at_once = blocks_.scratch() == 0 && !copies_residual();
    BatchAxis inner = inner_batch();
    inner.size = at_once ? block.products : 1;
    for (Index done = 0; done < block.products; done += inner.size) {
      run_block(block, inner, worker);
      block.at.advance(inner, inner.size);
    }
  }

  void run_shared_sums(const Matrices<T>& all, const Context& context) const {
    const auto sums_of = [&](Index block, Index chunk) {
      return reinterpret_cast<T*>(context.workspace.data()) +
             (block * blocks_.depth.count + chunk) * shared_sums_.chunk_size;
    };
    Context rest = context;
    rest.workspace = context.workspace.subspan(shared_sums_.bytes);
    parallel_for(rest, division_, [&](Index task, const Worker& worker) {
      const Range chunks = shared_sums_.runs.take(task);
      const Block block = find_block(all, task);
      for (Index chunk = chunks.first; chunk < chunks.end(); ++chunk) {
        Product<T> product;
        product.c = {sums_of(task, chunk), block.columns};
        if (chunk == 0) start_sums(product, block);
        multiply_chunk(product, block, blocks_.depth[chunk], worker);
      }
    });
    const Blocks rows(blocks_.rows.size, 1);
    const Blocks panels(blocks_.columns.size, kernels_.panel, kernels_.panel);
    parallel_for(rest, {blocks_.tasks() * rows.count * panels.count, division_.threads},
                 [&](Index task, const Worker&) {
                   const Range panel = panels.take(task);
                   const Index row = rows.take(task).first;
                   const Block block = find_block(all, task);
                   if (row >= block.rows || panel.first >= block.columns) return;
                   add_up(sums_of(task, 0) + row * block.columns + panel.first,
                          std::min(panel.size, block.columns - panel.first),
                          block.at.c + row * p_.c.row + panel.first * p_.c.column);
                 });
  }

  void add_up(T* first, Index columns, Target c) const {
    const Blocks& chains = blocks_.chains;
    const Index step = shared_sums_.chunk_size;
    for (Index chain = 0; chain < chains.count; ++chain)
      add_to_first({first + chains[chain].first * step, step}, chains[chain].size, columns, {});
    add_to_first({first, chains.size * step}, chains.count, columns, p_.epilogue.activation);
    copy(kernels_, first, c, {{columns, 1, p_.c.column}});
  }

  /// A row of ones times the later rows, which starts from the first as its bias.
  void add_to_first(Rows<T> rows, Index count, Index columns, const Activation& activation) const {
    static constexpr T one = 1;
    Product<T> total;
    total.rows = 1;
    total.columns = columns;
    total.depth = count - 1;
    total.a = {&one};
    total.b = {rows.data + rows.stride, rows.stride};
    total.bias = rows.data;
    total.bias_strides = {0, 1};
    total.activation = activation;
    total.c = {rows.data, columns};
    kernels_.multiply(total);
  }

  bool copies_residual() const {
    return p_.epilogue.residual && (converts(p_) || !is_contiguous(p_.n, p_.residual.column));
  }

  void run_block(const Block& block, const BatchAxis& repeat, const Worker& worker) const {
    T* const staging =
        reinterpret_cast<T*>(worker.scratch) + blocks_.right_size + blocks_.left_size;
    Product<T> product;
    product.c = blocks_.staged ? Rows<T>{staging, block.columns}
                               : Rows<T>{block.at.c.template as<T>(), p_.c.row};
    product.stream = blocks_.stream;
    product.repeat = repeat;
    start_sums(product, block);
    if (blocks_.chains.count > 1) return run_chains(product, block, staging, worker);
    run_chain(product, block, blocks_.chains[0], p_.epilogue.activation, worker);
    if (blocks_.staged) deliver(staging, block);
  }

  void run_chains(Product<T>& product, const Block& block, T* staging, const Worker& worker) const {
    T* const totals = staging + blocks_.staging_size;
    fill(kernels_, T{0}, totals, block.rows * block.columns);
    for (Index chain = 0; chain < blocks_.chains.count && !worker.cancelled(); ++chain) {
      run_chain(product, block, blocks_.chains[chain], {}, worker);
      add(kernels_, product.c.data, totals,
          {{block.rows, product.c.stride, block.columns}, {block.columns, 1, 1}});
      product.addend = {};
    }
    activate(kernels_, p_.epilogue.activation, totals, block.rows * block.columns);
    deliver(totals, block);
  }

  void run_chain(Product<T>& product, const Block& block, Range chunks,
                 const Activation& activation, const Worker& worker) const {
    for (Index chunk = chunks.first; chunk < chunks.end(); ++chunk) {
      const Range terms = blocks_.depth[chunk];
      if (chunk > chunks.first) {
        if (block.rows * block.columns * terms.size > long_chunk && worker.cancelled()) return;
        product.bias = nullptr;
        product.addend = {product.c.data, product.c.stride};
        product.repeat.residual = product.repeat.c;
      }
      if (chunk + 1 == chunks.end()) product.activation = activation;
      multiply_chunk(product, block, terms, worker);
    }
  }

  void deliver(const T* sums, const Block& block) const {
    copy(kernels_, sums, block.at.c,
         {{block.rows, block.columns, p_.c.row}, {block.columns, 1, p_.c.column}});
  }

  /// Gives the first chunk's product the bias and the residual.
  void start_sums(Product<T>& product, const Block& block) const {
    product.bias = block.at.bias;
    product.bias_strides = p_.bias;
    product.addend = {block.at.residual.template as<const T>(), p_.residual.row};
    if (!copies_residual()) return;
    copy(kernels_, block.at.residual, product.c.data,
         {{block.rows, p_.residual.row, product.c.stride}, {block.columns, p_.residual.column, 1}});
    product.addend = {product.c.data, product.c.stride};
  }

  void multiply_chunk(Product<T>& product, const Block& block, Range terms,
                      const Worker& worker) const {
    T* const right = reinterpret_cast<T*>(worker.scratch);
    product.columns = block.columns;
    product.depth = terms.size;
    product.b = right_factor(block.at.b, terms, block.columns, right);
    if (blocks_.right == Right::prepared) {
      const Index next = std::min(terms.size, p_.k - terms.end());
      product.upcoming = {.data = product.b.data + terms.size * blocks_.width,
                          .rows = next > 0 ? ceil_div(block.columns, blocks_.width) : 0,
                          .width = next * blocks_.width,
                          .stride = product.b.panel,
                          .repeat = product.repeat.b};
    }
    run_strips(product, block.at.a + terms.first * p_.a.column, block.rows,
               right + blocks_.right_size);
  }

  typename Product<T>::Right right_factor(Source b, Range terms, Index columns, T* scratch) const {
    const Index width = blocks_.width;
    if (blocks_.right == Right::prepared)
      return {b.as<const T>() + terms.first * width, width, p_.k * width};
    b = b + terms.first * p_.b.row;
    if (blocks_.right == Right::in_place) return {b.as<const T>(), p_.b.row, kernels_.panel};
    pack_right(b, terms.size, columns, scratch);
    return {scratch, width, terms.size * width};
  }

  void run_strips(Product<T> product, Source a, Index rows, T* scratch) const {
    for (Index row = 0;;) {
      product.rows = std::min(blocks_.strip, rows - row);
      product.a = {(a + row * p_.a.row).as<const T>(), p_.a.row, p_.a.column};
      if (blocks_.copies_left) {
        copy(kernels_, a + row * p_.a.row, scratch,
             {{product.rows, p_.a.row, left_stride_}, {product.depth, p_.a.column, 1}});
        product.a = {scratch, left_stride_, 1};
      }
      kernels_.multiply(product);
      if ((row += product.rows) == rows) return;
      product.bias = moved(product.bias, product.rows * p_.bias.row);
      product.addend.data = moved(product.addend.data, product.rows * product.addend.stride);
      product.c.data += product.rows * product.c.stride;
    }
  }

  /// Multiply-adds beside which reading the clock costs nothing.
  static constexpr Index long_chunk = 1 << 18;

  MatmulProblem p_;
  bool exchanged_;
  const Kernels<T>& kernels_;
  GemmBlocking blocks_;
  Index left_stride_;
  Division division_;
  SharedSums shared_sums_;  ///< Has no bytes unless it is used.
  Index packed_matrices_ = 1;
  Index weight_step_ = 0;
};

}  // namespace

Offer offer_gemm(const MatmulProblem& problem, const Tender& tender) {
  const Machine machine(tender.resources, problem);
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
