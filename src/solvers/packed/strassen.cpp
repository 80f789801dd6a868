// strassen: one or two levels of Strassen's method, which reduces a product to 7 products of half
// the size, where the definition takes 8. The levels are unrolled into one list of products of sums
// of blocks. As Huang, Smith, Henry and van de Geijn showed, none of them needs a matrix of its
// own: the blocks of A and of B are added as they are packed, and the kernel adds each tile to all
// the blocks of C that it belongs to. The rows, columns and terms that the equal blocks leave over
// go to ordinary products.
#include <atomic>
#include <cmath>
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/packed/loops.hpp"

namespace faltung {
namespace {

/// A block of a matrix, by its place in the grid of blocks, with the sign that it has in a sum.
struct SignedBlock {
  Index row;
  Index column;
  int sign;
};

using BlockSum = std::vector<SignedBlock>;

/// One product of the method. The sum `a` of A's blocks is multiplied by the sum `b` of B's, and
/// the result is added to each of the blocks `c` of C, with that block's sign.
struct StrassenStep {
  BlockSum a;
  BlockSum b;
  BlockSum c;
};

/// Returns the sum that results if each block of `outer` is cut 2 x 2 and replaced by `inner`.
BlockSum nest(const BlockSum& outer, const BlockSum& inner) {
  BlockSum all;
  for (const SignedBlock& o : outer) {
    for (const SignedBlock& i : inner)
      all.push_back({2 * o.row + i.row, 2 * o.column + i.column, o.sign * i.sign});
  }
  return all;
}

std::vector<StrassenStep> steps_for(int levels) {
  if (levels == 0) return {{{{0, 0, 1}}, {{0, 0, 1}}, {{0, 0, 1}}}};
  const std::vector<StrassenStep> seven = {
      {{{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}},
      {{{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}, {{1, 0, 1}, {1, 1, -1}}},
      {{{0, 0, 1}}, {{0, 1, 1}, {1, 1, -1}}, {{0, 1, 1}, {1, 1, 1}}},
      {{{1, 1, 1}}, {{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {1, 0, 1}}},
      {{{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}, {{0, 0, -1}, {0, 1, 1}}},
      {{{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}},
      {{{0, 1, 1}, {1, 1, -1}}, {{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}}};
  std::vector<StrassenStep> all;
  for (const StrassenStep& outer : steps_for(levels - 1)) {
    for (const StrassenStep& inner : seven)
      all.push_back({nest(outer.a, inner.a), nest(outer.b, inner.b), nest(outer.c, inner.c)});
  }
  return all;
}

/// Returns where some blocks of `rows` by `columns` start in a matrix with these strides.
SignedOffsets offsets_of(const BlockSum& sum, Index rows, Index columns, MatrixStrides strides) {
  SignedOffsets all;
  for (const SignedBlock& block : sum) {
    all.offsets[all.count] =
        block.row * rows * strides.row + block.column * columns * strides.column;
    all.signs[all.count++] = block.sign;
  }
  return all;
}

/// Reads sums of blocks of A and of B.
template <class T>
class SummedFactors final : public Factors<T> {
 public:
  /// `block` is the product of one block by another.
  SummedFactors(const MatmulProblem& block, const StrassenStep& step, const Machine& machine)
      : kernels_(kernels_for<T>(*machine.resources.kernels, block.types)),
        packer_(machine.micro_kernel<T>()),
        a_(block.a),
        b_(block.b),
        a_blocks_(offsets_of(step.a, block.m, block.k, a_)),
        b_blocks_(offsets_of(step.b, block.k, block.n, b_)) {}

  Rows<const T> read_rows(Source a, Range rows, Range terms, Rows<T> room,
                          T* spare) const override {
    const Sum sum = add_up(a, a_, a_blocks_, rows, terms, spare);
    return MatrixFactors<T>(kernels_, packer_, sum.strides, {})
        .read_rows(sum.first, {0, rows.size}, {0, terms.size}, room, nullptr);
  }

  void copy_columns(Source b, Range terms, Range columns, const Panels<T>& to,
                    T* spare) const override {
    const Sum sum = add_up(b, b_, b_blocks_, terms, columns, spare);
    MatrixFactors<T>(kernels_, packer_, {}, sum.strides)
        .copy_columns(sum.first, {0, terms.size}, {0, columns.size}, to, nullptr);
  }

 private:
  struct Sum {
    Source first;
    MatrixStrides strides;
  };

  /// Adds up a part of the blocks into `spare`, by rows or by columns as the matrix is stored. A
  /// lone block always has a plus sign, and is read in place.
  Sum add_up(Source matrix, MatrixStrides strides, const SignedOffsets& blocks, Range rows,
             Range columns, T* spare) const {
    matrix = matrix + rows.first * strides.row + columns.first * strides.column;
    if (blocks.count == 1) return {matrix + blocks.offsets[0], strides};
    const bool by_rows = strides.column == 1;
    Combination<T> sum = {.count = blocks.count,
                          .terms = {},
                          .to = {spare, by_rows ? columns.size : rows.size},
                          .rows = by_rows ? rows.size : columns.size,
                          .width = by_rows ? columns.size : rows.size};
    for (int at = 0; at < blocks.count; ++at) {
      sum.terms[at] = {matrix.as<const T>() + blocks.offsets[at],
                       by_rows ? strides.row : strides.column};
      sum.weights[at] = static_cast<T>(blocks.signs[at]);
    }
    kernels_.transforms.combine(sum);
    return {{spare, dtype_of<T>},
            by_rows ? MatrixStrides{sum.width, 1} : MatrixStrides{1, sum.width}};
  }

  const Kernels<T>& kernels_;
  const MicroKernel<T>& packer_;
  MatrixStrides a_;
  MatrixStrides b_;
  SignedOffsets a_blocks_;
  SignedOffsets b_blocks_;
};

/// Returns the product of one block by another, which is only added to C.
MatmulProblem one_block(MatmulProblem p, int levels) {
  p.m >>= levels;
  p.k >>= levels;
  p.n >>= levels;
  p.epilogue = {};
  p.prepared = Factor::neither;
  return p;
}

/// Returns the blocking of one block's product, with the faster kind of sums.
PackedBlocking blocking_of(const MatmulProblem& block, int levels, const Machine& machine) {
  // A step of one level has 12/7 blocks of each matrix on average.
  const double more = std::pow(12.0 / 7, levels) - 1;
  const PackedBlocking::Extras extras = {
      .a_passes = more, .b_passes = more, .c_passes = more, .copies_a = true, .spare = true};
  const auto plain = PackedBlocking::for_one_thread(block, Summation::plain, extras, machine);
  const auto paired = PackedBlocking::for_one_thread(block, Summation::paired, extras, machine);
  return paired.cycles() < plain.cycles() ? paired : plain;
}

template <class T>
class StrassenPlan final : public Plan {
 public:
  StrassenPlan(const MatmulProblem& problem, int levels, const Resources& resources,
               const PartPlanner& parts)
      : p_(problem),
        kernels_(kernels_for<T>(*resources.kernels, problem.types)),
        machine_(resources, problem),
        side_(Index{1} << levels),
        block_(one_block(problem, levels)),
        loops_(block_, blocking_of(block_, levels, machine_), machine_) {
    p_.prepared = Factor::neither;
    for (const StrassenStep& step : steps_for(levels))
      steps_.push_back({{block_, step, machine_}, offsets_of(step.c, block_.m, block_.n, p_.c)});
    include(loops_.summary(), 0);
    cost_ = real(std::ssize(steps_)) * loops_.blocking().cycles() +
            machine_.roofline_cycles(0, 2 * p_.m * p_.n, p_.m * p_.n);

    // The parts run with strict accuracy, so none of them is Strassen's again.
    Resources rest = resources;
    rest.accuracy = Accuracy::strict;
    fallback_ = add_part(parts.plan(p_, rest), 0);
    const Index m = side_ * block_.m;
    const Index n = side_ * block_.n;
    if (m < p_.m) last_rows_ = add_part(parts.plan(resized(p_.m - m, p_.k, p_.n), rest), 1);
    if (n < p_.n) last_columns_ = add_part(parts.plan(resized(m, p_.k, p_.n - n), rest), 1);
    MatmulProblem start = resized(m, p_.k % side_, n);
    start.epilogue.activation = {};
    start_ = add_part(parts.plan(start, rest), 1);
  }

  double cost() const { return cost_; }

  std::string describe() const override {
    return concat(side_ == 2 ? "1 level: " : "2 levels: ", steps_.size(), " products of ", block_.m,
                  " by ", block_.k, " by ", block_.n,
                  loops_.blocking().sums == Summation::paired ? ", with paired sums" : "");
  }

  void run(const Operands& operands, const Context& context) const override {
    const auto run_at = [&](const PlanPtr& part, Index row, Index term, Index column) {
      const PartOffsets offsets = {.input = row * p_.a.row + term * p_.a.column,
                                   .weight = term * p_.b.row + column * p_.b.column,
                                   .channel = row * p_.bias.row + column * p_.bias.column,
                                   .residual = row * p_.residual.row + column * p_.residual.column,
                                   .output = row * p_.c.row + column * p_.c.column};
      if (part) part->run(offset_by(operands, p_.types, offsets), context);
    };
    run_at(start_, 0, side_ * block_.k, 0);
    const Operands factors = {
        .input = operands.input, .weight = operands.weight, .output = operands.output};
    const OutputStage<T> stage(kernels_, block_.epilogue, factors);
    for (const Step& step : steps_)
      loops_.run({step.factors, Matrices(factors, p_.types), stage, step.blocks}, nullptr, context);
    // The sums of blocks carry a NaN or an infinity into other rows and columns, so a result that
    // is not finite is formed anew by an ordinary product.
    if (!finish(static_cast<T*>(operands.output), context))
      return fallback_->run(operands, context);
    run_at(last_rows_, side_ * block_.m, 0, 0);
    run_at(last_columns_, 0, 0, side_ * block_.n);
  }

 private:
  struct Step {
    SummedFactors<T> factors;
    SignedOffsets blocks;  ///< These are the blocks of C.
  };

  MatmulProblem resized(Index m, Index k, Index n) const {
    MatmulProblem part = p_;
    part.m = m;
    part.k = k;
    part.n = n;
    return part;
  }

  /// Counts in a part that runs so many times.
  PlanPtr add_part(const Choice& part, Index runs) {
    cost_ += real(runs) * part.cost;
    include(part.summary(), 0);
    return part.plan;
  }

  /// Applies the activation to the blocks of C, and returns whether all of their sums were finite.
  bool finish(T* c, const Context& context) const {
    std::atomic<bool> finite = true;
    const Blocks bands(side_ * block_.m, ceil_div(machine_.l2 / 4, p_.n));
    parallel_for(context, {bands.count, summary_.threads}, [&](Index task, const Worker&) {
      const Range band = bands[task];
      T* const rows = c + band.first * p_.c.row;
      const Finish<T> pass = {.from = rows,
                              .to = rows,
                              .planes = {},
                              .rows = {band.size, p_.c.row, p_.c.row},
                              .width = side_ * block_.n,
                              .post_ops = {.activation = p_.epilogue.activation}};
      if (!kernels_.transforms.finish(pass)) finite = false;
    });
    return finite;
  }

  MatmulProblem p_;
  const Kernels<T>& kernels_;
  Machine machine_;
  Index side_;  ///< The grids have so many blocks along each side.
  MatmulProblem block_;
  PackedLoops<T> loops_;
  std::vector<Step> steps_;
  double cost_ = 0;

  /// This part starts C from the bias, the residual, and the terms that the blocks leave over.
  PlanPtr start_;

  PlanPtr last_rows_;
  PlanPtr last_columns_;
  PlanPtr fallback_;
};

/// Bids by building a plan. The solver serves only products beside which planning costs nothing.
template <class T>
Bid bid_for(const MatmulProblem& p, int levels, const BidRequest& request) {
  Resources alone = request.resources;
  alone.threads = 1;
  const StrassenPlan<T> plan(p, levels, alone, request.parts);
  return {plan.cost(), plan.summary().workspace_bytes,
          builder<StrassenPlan>(p, levels, request.resources, std::cref(request.parts))};
}

}  // namespace

Offer offer_strassen(const MatmulProblem& p, const BidRequest& request) {
  const Resources& resources = request.resources;
  constexpr Index least_size = 64;
  if (resources.accuracy != Accuracy::fast) return Refusal{"needs the accuracy 'fast'"};
  if (p.types != Types::all(p.types.sums))
    return Refusal{"needs float32 or float64, as its sums would each be rounded"};
  if (std::min({p.m, p.k, p.n}) < least_size || p.batch_rank > 0) {
    return Refusal{concat("needs one product whose sizes are all at least ", least_size)};
  }
  const auto has_runs = [](MatrixStrides s) { return s.row == 1 || s.column == 1; };
  if (!has_runs(p.a) || !has_runs(p.b) || p.c.column != 1)
    return Refusal{"needs contiguous rows or columns"};
  const Machine machine(resources, p);
  if (auto refusal = refuse_packed(one_block(p, 1), Summation::plain, machine))
    return *std::move(refusal);
  const auto bid = p.types.sums == DType::float32 ? bid_for<float> : bid_for<double>;
  const Bid one = bid(p, 1, request);
  const Bid two = bid(p, 2, request);
  return one.beats(two, resources.workspace_limit) ? one : two;
}

}  // namespace faltung
