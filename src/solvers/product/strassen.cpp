// strassen: one or two levels of Strassen's method, which does 7 products of halves where the
// definition does 8. The levels are unrolled into one list of products of sums of blocks, so only
// one left sum, one right sum and one product exist at a time.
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

struct Term {
  Index row;
  Index column;
  int sign;
};

using Terms = std::vector<Term>;

/// (the sum of blocks of a) (the sum of blocks of b) is added to blocks of c.
struct Step {
  Terms a;
  Terms b;
  Terms c;
};

Terms nest(const Terms& outer, const Terms& inner) {
  Terms all;
  for (const Term& o : outer) {
    for (const Term& i : inner)
      all.push_back({2 * o.row + i.row, 2 * o.column + i.column, o.sign * i.sign});
  }
  return all;
}

std::vector<Step> steps_for(int levels) {
  if (levels == 0) return {{{{0, 0, 1}}, {{0, 0, 1}}, {{0, 0, 1}}}};
  const std::vector<Step> seven = {
      {{{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}, {{0, 0, 1}, {1, 1, 1}}},
      {{{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}, {{1, 0, 1}, {1, 1, -1}}},
      {{{0, 0, 1}}, {{0, 1, 1}, {1, 1, -1}}, {{0, 1, 1}, {1, 1, 1}}},
      {{{1, 1, 1}}, {{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {1, 0, 1}}},
      {{{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}, {{0, 0, -1}, {0, 1, 1}}},
      {{{1, 0, 1}, {0, 0, -1}}, {{0, 0, 1}, {0, 1, 1}}, {{1, 1, 1}}},
      {{{0, 1, 1}, {1, 1, -1}}, {{1, 0, 1}, {1, 1, 1}}, {{0, 0, 1}}}};
  std::vector<Step> all;
  for (const Step& outer : steps_for(levels - 1)) {
    for (const Step& inner : seven)
      all.push_back({nest(outer.a, inner.a), nest(outer.b, inner.b), nest(outer.c, inner.c)});
  }
  return all;
}

/// The blocks of one matrix, and the sum of some of them in the workspace, which lies the same way.
struct Blocked {
  Index rows;
  Index columns;
  MatrixStrides strides;
  MatrixStrides sum;

  Blocked(Index height, Index width, MatrixStrides of, const Machine& machine)
      : rows(height), columns(width), strides(of) {
    const Index stride = machine.odd_lines(length());
    sum = by_rows() ? MatrixStrides{stride, 1} : MatrixStrides{1, stride};
  }

  bool by_rows() const { return strides.column == 1; }
  Index runs() const { return by_rows() ? rows : columns; }
  Index length() const { return by_rows() ? columns : rows; }
  Index stride(MatrixStrides of) const { return by_rows() ? of.row : of.column; }
  Index sum_size() const { return runs() * stride(sum); }
  Index offset(const Term& term) const {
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
    // The parts are plain sums. Each gets the whole limit, which only one of them needs at a time.
    Resources rest = resources;
    rest.accuracy = Accuracy::strict;
    whole_ = add(parts.plan(p_, rest), 0, 0);
    const Index m = side_ * c_.rows;
    const Index n = side_ * c_.columns;
    if (m < p_.m) last_rows_ = add(parts.plan(corner(p_.m - m, p_.k, p_.n), rest), 1, 0);
    if (n < p_.n) last_columns_ = add(parts.plan(corner(m, p_.k, p_.n - n), rest), 1, 0);
    MatmulProblem start = corner(m, p_.k - core_depth(), n);
    start.epilogue.activation = {};
    start_ = add(parts.plan(start, rest), 1, 0);

    MatmulProblem block = corner(c_.rows, a_.columns, c_.columns);
    block.epilogue = {};
    block.a = a_.sum;
    block.b = b_.sum;
    block.c = c_.sum;
    block_ =
        add(parts.plan(block, rest.without(own_bytes_)), chunks_ * std::ssize(steps_), own_bytes_);
    for (const Step& step : steps_) {
      const Index moved = (std::ssize(step.a) + 1) * a_.sum_size() +
                          (std::ssize(step.b) + 1) * b_.sum_size() +
                          2 * std::ssize(step.c) * c_.sum_size();
      cost_ += machine_.while_streaming(0, chunks_ * moved, p_.k * (p_.m + p_.n));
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
    run_at(start_, 0, core_depth(), 0);
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      for (const Step& step : steps_) run_step(step, chunk * side_ * a_.columns, operands, context);
    }
    // The sums of blocks carry a NaN or an infinity into other rows and columns.
    if (!finish(static_cast<T*>(operands.output), context)) return whole_->run(operands, context);
    run_at(last_rows_, side_ * c_.rows, 0, 0);
    run_at(last_columns_, 0, 0, side_ * c_.columns);
  }

 private:
  /// The two sums take half of the workspace.
  Index longest_chunk() const {
    return std::max<Index>(1, machine_.workspace / 2 / (c_.rows + c_.columns));
  }
  Index core_depth() const { return chunks_ * side_ * a_.columns; }

  MatmulProblem corner(Index m, Index k, Index n) const {
    MatmulProblem part = p_;
    part.m = m;
    part.k = k;
    part.n = n;
    return part;
  }

  PlanPtr add(const Choice& part, Index runs, std::size_t beside) {
    cost_ += real(runs) * part.cost;
    include(part.summary(), beside);
    return part.plan;
  }

  template <class Body>
  void for_each_band(Index runs, Index length, const Context& context, const Body& body) const {
    const Blocks bands(runs, ceil_div(machine_.l2 / 4, length));
    parallel_for(context, {bands.count, summary_.threads},
                 [&](Index band, const Worker&) { body(bands[band]); });
  }

  void add_up(const Blocked& matrix, const T* first, const Terms& terms, T* sum,
              const Context& context) const {
    const Index stride = matrix.stride(matrix.strides);
    for_each_band(matrix.runs(), matrix.length(), context, [&](Range band) {
      Combination<T> c;
      for (const Term& term : terms) {
        c.terms[c.count] = {first + matrix.offset(term) + band.first * stride, stride};
        c.weights[c.count++] = static_cast<T>(term.sign);
      }
      c.to = {sum + band.first * matrix.stride(matrix.sum), matrix.stride(matrix.sum)};
      c.rows = band.size;
      c.width = matrix.length();
      kernels_.transforms.combine(c);
    });
  }

  void run_step(const Step& step, Index first_term, const Operands& operands,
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
      for (const Term& term : step.c) {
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
  Index side_;  ///< Blocks along each side.
  std::vector<Step> steps_;
  Blocked c_;
  Index chunks_;  ///< Of the sum, each with blocks of its own.
  Blocked a_;
  Blocked b_;
  std::size_t own_bytes_ = 0;
  double cost_ = 0;
  PlanPtr start_;  ///< The bias, the residual, and the terms that the blocks leave over.
  PlanPtr block_;
  PlanPtr last_rows_;
  PlanPtr last_columns_;
  PlanPtr whole_;
};

/// It serves only products beside which planning is nothing, so it bids by making a plan.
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
