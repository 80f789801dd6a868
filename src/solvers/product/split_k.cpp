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

/// The planner compares cycles on one core, where splitting gains nothing. This stands for the
/// gain on several.
constexpr double discount = 0.7;

template <class T>
class SplitPlan final : public Plan {
 public:
  SplitPlan(const MatmulProblem& p, const Blocks& pieces, const Resources& resources,
            const PartPlanner& parts)
      : p_(p), pieces_(pieces), results_(p.batch_size() * p.m * p.n) {
    partials_bytes_ = Machine(resources, p.dtype).bytes(pieces.count * results_);
    Resources rest = resources;
    rest.workspace_limit -= std::min(partials_bytes_, rest.workspace_limit);
    whole_ = parts.plan(partial_products(pieces.size, pieces.count - 1), rest);
    last_ = parts.plan(partial_products(p.k - pieces[pieces.count - 1].first, 1), rest);
    total_ = parts.plan(total(), rest);
    for (const PlanPtr& part : {whole_, last_, total_}) {
      summary_.cost += discount * part->summary().cost;
      summary_.threads = std::max(summary_.threads, part->summary().threads);
      summary_.workspace_bytes =
          std::max(summary_.workspace_bytes, partials_bytes_ + part->summary().workspace_bytes);
    }
    summary_.details =
        concat(pieces.count, " pieces of ", pieces.size, " terms; ", whole_->summary().details);
  }

  void run(const Operands& operands, const Context& context) const override {
    T* const partials = reinterpret_cast<T*>(context.workspace.data());
    Context rest = context;
    rest.workspace = context.workspace.subspan(partials_bytes_);
    const Index last = pieces_.count - 1;
    whole_->run({.input = operands.input, .weight = operands.weight, .output = partials}, rest);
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
  /// Gives each batch axis its stride in the partial results, which are dense.
  void walk_partials(MatmulProblem& part, Index BatchAxis::*operand) const {
    Index stride = p_.m * p_.n;
    for (int axis = p_.batch_rank - 1; axis >= 0; --axis) {
      part.batch[axis].*operand = stride;
      stride *= p_.batch[axis].size;
    }
  }

  MatmulProblem partial_products(Index terms, Index count) const {
    MatmulProblem part = p_;
    part.prepared = Factor::neither;
    part.epilogue = {};
    part.k = terms;
    part.c = {p_.n, 1};
    walk_partials(part, &BatchAxis::c);
    part.batch[part.batch_rank++] = {count, terms * p_.a.column, terms * p_.b.row, 0, 0, results_};
    return part;
  }

  /// Each row of the result is a row of ones times that row of every piece.
  MatmulProblem total() const {
    MatmulProblem part = p_;
    part.prepared = Factor::neither;
    part.m = 1;
    part.k = pieces_.count;
    part.a = {};
    part.b = {results_, 1};
    for (BatchAxis& axis : part.batch) axis.a = 0;
    walk_partials(part, &BatchAxis::b);
    part.batch[part.batch_rank++] = {p_.m, 0, p_.n, p_.bias.row, p_.residual.row, p_.c.row};
    return part;
  }

  MatmulProblem p_;
  Blocks pieces_;
  Index results_;
  std::size_t partials_bytes_;
  PlanPtr whole_;
  PlanPtr last_;
  PlanPtr total_;
};

}  // namespace

Offer offer_split_k(const MatmulProblem& p, const Resources& resources, const PartPlanner& parts) {
  if (converts(p)) return Refusal{"needs float32 or float64, as its pieces would each be rounded"};
  constexpr Index enough_products = 3;
  if (p.batch_size() * p.m * p.n > most_results || p.batch_size() >= enough_products) {
    return Refusal{"needs a result that is too small to share among threads"};
  }
  if (p.k < 8 * least_terms) return Refusal{concat("needs at least ", 8 * least_terms, " terms")};
  // The last piece runs alone, so it takes only what an even division leaves, which
  // may be more than the others have.
  Blocks pieces;
  pieces.total = p.k;
  pieces.count = std::min(most_pieces, p.k / least_terms / 8 * 8) + 1;
  pieces.size = (p.k - 1) / (pieces.count - 1) / 16 * 16;
  return make_plan<SplitPlan>(p.dtype, p, pieces, resources, parts);
}

}  // namespace faltung
