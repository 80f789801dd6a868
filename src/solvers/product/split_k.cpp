// split-k: a long sum into a small result has too few blocks to share among threads. This solver
// cuts the sum into pieces, and so reduces the problem to a batch of shorter products and one more
// product that adds up their results. The number of pieces does not depend on the threads.
#include "core/text.hpp"
#include "solvers/blocks.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

/// A result with more elements has enough blocks for the threads without splitting.
constexpr Index most_results = 128 * 128;

/// More pieces could serve more threads, but each takes a copy of the result in the workspace.
constexpr Index most_pieces = 64;

/// A piece has about so many terms at least, so that adding up the pieces costs little beside them.
constexpr Index least_terms = 512;

/// The equal pieces are a multiple of this in number, so that 2, 4 or 8 threads share them evenly.
constexpr Index piece_count_unit = 8;

/// The length of an equal piece is a multiple of this, which is a cache line of float32.
constexpr Index piece_length_unit = 16;

/// The bids for the three products to which the problem is reduced.
struct Splitting {
  MatmulProblem p;
  Blocks pieces;
  Index results;  ///< The result has so many elements, as has each piece's partial result.
  std::size_t partials_bytes;
  Bid equal;  ///< It forms all pieces but the last, as one batch.
  Bid last;
  Bid sum;  ///< It adds up the partial results, and applies the output stage.

  Splitting(const MatmulProblem& problem, const Machine& machine, const PartPlanner& parts)
      : p(problem), results(problem.batch_size() * problem.m * problem.n) {
    // The last piece runs alone, so it takes only what an even division leaves, which may be more
    // than the others have.
    pieces.total = p.k;
    pieces.count =
        std::min(most_pieces, p.k / least_terms / piece_count_unit * piece_count_unit) + 1;
    pieces.size = (p.k - 1) / (pieces.count - 1) / piece_length_unit * piece_length_unit;
    partials_bytes = machine.bytes(pieces.count * results);
    const Resources rest = machine.resources.without(partials_bytes);
    equal = parts.bid(partial_products(pieces.size, pieces.count - 1), rest, any_cost);
    last = parts.bid(partial_products(p.k - pieces[pieces.count - 1].first, 1), rest, any_cost);
    sum = parts.bid(total(), rest, any_cost);
  }

 private:
  /// Gives each batch axis its stride in the partial results, which are dense.
  void walk_partials(MatmulProblem& part, Index BatchAxis::*operand) const {
    Index stride = p.m * p.n;
    for (int axis = p.batch_rank - 1; axis >= 0; --axis) {
      part.batch[axis].*operand = stride;
      stride *= p.batch[axis].size;
    }
  }

  /// Returns the problem of `count` pieces of so many terms, whose plain sums go to the workspace.
  MatmulProblem partial_products(Index terms, Index count) const {
    MatmulProblem part = p;
    part.prepared = Factor::neither;
    part.epilogue = {};
    part.types.output = p.types.sums;
    part.k = terms;
    part.c = {p.n, 1};
    walk_partials(part, &BatchAxis::c);
    part.batch[part.batch_rank++] = {count, terms * p.a.column, terms * p.b.row, 0, 0, results};
    return part;
  }

  /// Returns the problem that adds up the pieces. Each row of the result is a row of ones times the
  /// matrix that has that row of every piece.
  MatmulProblem total() const {
    MatmulProblem part = p;
    part.prepared = Factor::neither;
    part.m = 1;
    part.k = pieces.count;
    part.a = {};
    part.b = {results, 1};
    for (BatchAxis& axis : part.batch) axis.a = 0;
    walk_partials(part, &BatchAxis::b);
    part.batch[part.batch_rank++] = {p.m, 0, p.n, p.bias.row, p.residual.row, p.c.row};
    return part;
  }
};

template <class T>
class SplitPlan final : public Plan {
 public:
  SplitPlan(const MatmulProblem& p, const Splitting& splitting)
      : p_(p),
        pieces_(splitting.pieces),
        results_(splitting.results),
        partials_bytes_(splitting.partials_bytes),
        equal_(splitting.equal.accept()),
        last_(splitting.last.build()),
        total_(splitting.sum.build()) {
    for (const PlanPtr& part : {equal_.plan, last_, total_})
      include(part->summary(), partials_bytes_);
  }

  std::string describe() const override {
    return concat(pieces_.count, " pieces of ", pieces_.size, " terms for ", equal_.describe());
  }

  void run(const Operands& operands, const Context& context) const override {
    T* const partials = reinterpret_cast<T*>(context.workspace.data());
    Context rest = context;
    rest.workspace = context.workspace.subspan(partials_bytes_);
    const Index last = pieces_.count - 1;
    equal_.plan->run({.input = operands.input, .weight = operands.weight, .output = partials},
                     rest);
    last_->run({.input = static_cast<const T*>(operands.input) + pieces_[last].first * p_.a.column,
                .weight = static_cast<const T*>(operands.weight) + pieces_[last].first * p_.b.row,
                .output = partials + last * results_},
               rest);
    static constexpr T one = 1;
    Operands sum = operands;
    sum.input = &one;
    sum.weight = partials;
    total_->run(sum, rest);
  }

 private:
  MatmulProblem p_;
  Blocks pieces_;
  Index results_;
  std::size_t partials_bytes_;
  Choice equal_;
  PlanPtr last_;
  PlanPtr total_;
};

}  // namespace

Offer offer_split_k(const MatmulProblem& p, const BidRequest& request) {
  if (converts_factors(p))
    return Refusal{"needs float32 or float64, as its pieces would each be rounded"};
  constexpr Index enough_products = 3;  // Threads can share such a batch as it is.
  if (p.batch_size() * p.m * p.n > most_results || p.batch_size() >= enough_products) {
    return Refusal{"needs a result that is too small to share among threads"};
  }
  constexpr Index shortest_sum = piece_count_unit * least_terms;
  if (p.k < shortest_sum) return Refusal{concat("needs at least ", shortest_sum, " terms")};
  const Machine machine(request.resources, p);
  const Splitting splitting(p, machine, request.parts);
  // Threads can share a result with a long side as it is, so splitting is favoured only without
  // one.
  constexpr Index long_side = 512;
  const double factor =
      std::max(p.m, p.n) < long_side ? machine.rates.split_k : 1 / machine.rates.split_k;
  Bid bid = {0, 0, builder<SplitPlan>(p, splitting)};
  for (const Bid* part : {&splitting.equal, &splitting.last, &splitting.sum}) {
    bid.cost += factor * machine.cost_as_part(part->cost);
    bid.workspace_bytes =
        std::max(bid.workspace_bytes, splitting.partials_bytes + part->workspace_bytes);
  }
  return bid;
}

}  // namespace faltung
