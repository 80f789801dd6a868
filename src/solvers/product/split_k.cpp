// split-k: a long sum into a small result, which has too few blocks to share among threads. The sum
// is cut into pieces, whose number does not depend on the threads, and their results are added.
#include "core/text.hpp"
#include "solvers/blocks.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/operands.hpp"

namespace faltung {
namespace {

constexpr Index most_results = 128 * 128;
constexpr Index most_pieces = 64;
constexpr Index least_terms = 512;

/// The three products into which the sum is cut.
struct Splitting {
  MatmulProblem p;
  Blocks pieces;
  Index results;
  std::size_t partials_bytes;
  Bid whole;  ///< All pieces but the last.
  Bid last;
  Bid sum;

  Splitting(const MatmulProblem& problem, const Machine& machine, const PartPlanner& parts)
      : p(problem), results(problem.batch_size() * problem.m * problem.n) {
    // The last piece runs alone, so it takes only what an even division leaves, which may be more
    // than the others have.
    pieces.total = p.k;
    pieces.count = std::min(most_pieces, p.k / least_terms / 8 * 8) + 1;
    pieces.size = (p.k - 1) / (pieces.count - 1) / 16 * 16;
    partials_bytes = machine.bytes(pieces.count * results);
    const Resources rest = machine.resources.without(partials_bytes);
    whole = parts.bid(partial_products(pieces.size, pieces.count - 1), rest, any_cost);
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

  /// Each row of the result is a row of ones times that row of every piece.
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
        whole_(splitting.whole.accept()),
        last_(splitting.last.build()),
        total_(splitting.sum.build()) {
    for (const PlanPtr& part : {whole_.plan, last_, total_})
      include(part->summary(), partials_bytes_);
  }

  std::string describe() const override {
    return concat(pieces_.count, " pieces of ", pieces_.size, " terms for ", whole_.describe());
  }

  void run(const Operands& operands, const Context& context) const override {
    T* const partials = reinterpret_cast<T*>(context.workspace.data());
    Context rest = context;
    rest.workspace = context.workspace.subspan(partials_bytes_);
    const Index last = pieces_.count - 1;
    whole_.plan->run({.input = operands.input, .weight = operands.weight, .output = partials},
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
  Choice whole_;
  PlanPtr last_;
  PlanPtr total_;
};

}  // namespace

Offer offer_split_k(const MatmulProblem& p, const BidRequest& request) {
  if (converts_factors(p))
    return Refusal{"needs float32 or float64, as its pieces would each be rounded"};
  constexpr Index enough_products = 3;
  if (p.batch_size() * p.m * p.n > most_results || p.batch_size() >= enough_products) {
    return Refusal{"needs a result that is too small to share among threads"};
  }
  if (p.k < 8 * least_terms) return Refusal{concat("needs at least ", 8 * least_terms, " terms")};
  const Machine machine(request.resources, p);
  const Splitting splitting(p, machine, request.parts);
  // Threads can share a result with a long side as it is.
  constexpr Index long_side = 512;
  const double factor =
      std::max(p.m, p.n) < long_side ? machine.rates.split_k : 1 / machine.rates.split_k;
  Bid bid = {0, 0, builder<SplitPlan>(p, splitting)};
  for (const Bid* part : {&splitting.whole, &splitting.last, &splitting.sum}) {
    bid.cost += factor * machine.as_part(part->cost);
    bid.workspace_bytes =
        std::max(bid.workspace_bytes, splitting.partials_bytes + part->workspace_bytes);
  }
  return bid;
}

}  // namespace faltung
