// strassen: one or two levels of Strassen's method, which reduces a product to 7 products of half
// the size, where the definition takes 8. The levels are unrolled into one list of products of sums
// of blocks, so only one sum of A's blocks, one of B's and one product exist at a time. The rows,
// columns and terms that the equal blocks leave over go to ordinary products.
#include <atomic>
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/blocks.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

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

/// One matrix as a grid of equal blocks, each of `rows` by `columns`. A sum of blocks is kept in
/// the workspace, by rows or by columns as the matrix is. A run is one such contiguous row or
/// column.
struct BlockGrid {
  Index rows;
  Index columns;
  MatrixStrides strides;
  MatrixStrides sum;  ///< These are the strides of a sum of blocks in the workspace.

  BlockGrid(Index height, Index width, MatrixStrides of, const Machine& machine)
      : rows(height), columns(width), strides(of) {
    const Index stride = machine.odd_lines(length());
    sum = by_rows() ? MatrixStrides{stride, 1} : MatrixStrides{1, stride};
  }

  bool by_rows() const { return strides.column == 1; }
  Index runs() const { return by_rows() ? rows : columns; }
  Index length() const { return by_rows() ? columns : rows; }
  Index stride(MatrixStrides of) const { return by_rows() ? of.row : of.column; }
  Index sum_size() const { return runs() * stride(sum); }
  Index offset(const SignedBlock& term) const {
    return term.row * rows * strides.row + term.column * columns * strides.column;
  }
};

template <class T>
class StrassenPlan final : public Plan {
 public:
  StrassenPlan(const MatmulProblem& problem, int levels, const Resources& resources,
               const PartPlanner& parts)
      : p_(problem),
        kernels_(kernels_for<T>(*resources.kernels, problem.types)),
        machine_(resources, problem),
        side_(Index{1} << levels),
        steps_(steps_for(levels)),
        c_(p_.m / side_, p_.n / side_, p_.c, machine_),
        chunks_(ceil_div(p_.k / side_, longest_chunk())),
        a_(c_.rows, p_.k / side_ / chunks_, p_.a, machine_),
        b_(a_.columns, c_.columns, p_.b, machine_) {
    p_.prepared = Factor::neither;
    own_bytes_ = machine_.bytes(a_.sum_size() + b_.sum_size() + c_.sum_size());
    // The parts run with strict accuracy, so none of them is Strassen's again. Those that run while
    // no sums of blocks are held get the whole workspace.
    Resources rest = resources;
    rest.accuracy = Accuracy::strict;
    fallback_ = add_part(parts.plan(p_, rest), 0, 0);
    const Index m = side_ * c_.rows;
    const Index n = side_ * c_.columns;
    if (m < p_.m) last_rows_ = add_part(parts.plan(resized(p_.m - m, p_.k, p_.n), rest), 1, 0);
    if (n < p_.n) last_columns_ = add_part(parts.plan(resized(m, p_.k, p_.n - n), rest), 1, 0);
    MatmulProblem start = resized(m, p_.k - blocked_depth(), n);
    start.epilogue.activation = {};
    start_ = add_part(parts.plan(start, rest), 1, 0);

    MatmulProblem block = resized(c_.rows, a_.columns, c_.columns);
    block.epilogue = {};
    block.a = a_.sum;
    block.b = b_.sum;
    block.c = c_.sum;
    block_ = add_part(parts.plan(block, rest.without(own_bytes_)), chunks_ * std::ssize(steps_),
                      own_bytes_);
    for (const StrassenStep& step : steps_) {
      const Index moved = (std::ssize(step.a) + 1) * a_.sum_size() +
                          (std::ssize(step.b) + 1) * b_.sum_size() +
                          2 * std::ssize(step.c) * c_.sum_size();
      cost_ += machine_.roofline_cycles(0, chunks_ * moved, p_.k * (p_.m + p_.n));
    }
  }

  double cost() const { return cost_; }

  std::string describe() const override {
    return concat(side_ == 2 ? "1 level: " : "2 levels: ", chunks_ * std::ssize(steps_),
                  " products of ", c_.rows, " by ", a_.columns, " by ", c_.columns);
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
    run_at(start_, 0, blocked_depth(), 0);
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      for (const StrassenStep& step : steps_)
        run_step(step, chunk * side_ * a_.columns, operands, context);
    }
    // The sums of blocks carry a NaN or an infinity into other rows and columns, so a result that
    // is not finite is formed anew by an ordinary product.
    if (!finish(static_cast<T*>(operands.output), context))
      return fallback_->run(operands, context);
    run_at(last_rows_, side_ * c_.rows, 0, 0);
    run_at(last_columns_, 0, 0, side_ * c_.columns);
  }

 private:
  /// Returns the most terms of a block for which the sums of A and B fit in half of the workspace.
  Index longest_chunk() const {
    return std::max<Index>(1, machine_.workspace / 2 / (c_.rows + c_.columns));
  }

  /// Returns the number of terms that the blocks cover.
  Index blocked_depth() const { return chunks_ * side_ * a_.columns; }

  MatmulProblem resized(Index m, Index k, Index n) const {
    MatmulProblem part = p_;
    part.m = m;
    part.k = k;
    part.n = n;
    return part;
  }

  /// Counts in a part that runs so many times, while this plan holds `beside` bytes of workspace.
  PlanPtr add_part(const Choice& part, Index runs, std::size_t beside) {
    cost_ += real(runs) * part.cost;
    include(part.summary(), beside);
    return part.plan;
  }

  /// Shares out so many runs of `length` elements among the threads, in bands that stay in L2.
  template <class Body>
  void for_each_band(Index runs, Index length, const Context& context, const Body& body) const {
    const Blocks bands(runs, ceil_div(machine_.l2 / 4, length));
    parallel_for(context, {bands.count, summary_.threads},
                 [&](Index band, const Worker&) { body(bands[band]); });
  }

  void add_up(const BlockGrid& matrix, const T* first, const BlockSum& terms, T* sum,
              const Context& context) const {
    const Index stride = matrix.stride(matrix.strides);
    for_each_band(matrix.runs(), matrix.length(), context, [&](Range band) {
      Combination<T> c;
      for (const SignedBlock& term : terms) {
        c.terms[c.count] = {first + matrix.offset(term) + band.first * stride, stride};
        c.weights[c.count++] = static_cast<T>(term.sign);
      }
      c.to = {sum + band.first * matrix.stride(matrix.sum), matrix.stride(matrix.sum)};
      c.rows = band.size;
      c.width = matrix.length();
      kernels_.transforms.combine(c);
    });
  }

  void run_step(const StrassenStep& step, Index first_term, const Operands& operands,
                const Context& context) const {
    T* const left = reinterpret_cast<T*>(context.workspace.data());
    T* const right = left + a_.sum_size();
    T* const product = right + b_.sum_size();
    Context rest = context;
    rest.workspace = context.workspace.subspan(own_bytes_);
    add_up(a_, static_cast<const T*>(operands.input) + first_term * p_.a.column, step.a, left,
           rest);
    add_up(b_, static_cast<const T*>(operands.weight) + first_term * p_.b.row, step.b, right, rest);
    block_->run({.input = left, .weight = right, .output = product}, rest);
    for_each_band(c_.rows, c_.columns, rest, [&](Range band) {
      for (const SignedBlock& term : step.c) {
        T* const to = static_cast<T*>(operands.output) + c_.offset(term) + band.first * p_.c.row;
        kernels_.transforms.combine(
            {2,
             {{to, p_.c.row}, {product + band.first * c_.sum.row, c_.sum.row}},
             {1, static_cast<T>(term.sign)},
             {to, p_.c.row},
             band.size,
             c_.columns});
      }
    });
  }

  /// Applies the activation to the blocks of C, and returns whether all of their sums were finite.
  bool finish(T* c, const Context& context) const {
    std::atomic<bool> finite = true;
    for_each_band(side_ * c_.rows, side_ * c_.columns, context, [&](Range band) {
      T* const rows = c + band.first * p_.c.row;
      const Finish<T> pass = {.from = rows,
                              .to = rows,
                              .planes = {},
                              .rows = {band.size, p_.c.row, p_.c.row},
                              .width = side_ * c_.columns,
                              .post_ops = {.activation = p_.epilogue.activation}};
      if (!kernels_.transforms.finish(pass)) finite = false;
    });
    return finite;
  }

  MatmulProblem p_;
  const Kernels<T>& kernels_;
  Machine machine_;
  Index side_;  ///< The grids have so many blocks along each side.
  std::vector<StrassenStep> steps_;
  BlockGrid c_;
  Index chunks_;  ///< The sum is cut into so many chunks, each with its own grids of A and B.
  BlockGrid a_;
  BlockGrid b_;
  std::size_t own_bytes_ = 0;
  double cost_ = 0;

  /// This part starts C from the bias, the residual, and the terms that the blocks leave over.
  PlanPtr start_;

  PlanPtr block_;  ///< It multiplies one sum of A's blocks by one of B's.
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
  const auto bid = p.types.sums == DType::float32 ? bid_for<float> : bid_for<double>;
  const Bid one = bid(p, 1, request);
  const Bid two = bid(p, 2, request);
  return one.beats(two, resources.workspace_limit) ? one : two;
}

}  // namespace faltung
