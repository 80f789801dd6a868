// gemm-packed and gemm-paired: the large matrix product, with plain and with paired sums. They
// reduce C = A B to products of packed strips of A and panels of B; blocking.hpp shows the loops.
// Like gemm, they also consider C^T = B^T A^T, and take the cheaper of the two.
#include "solvers/offers.hpp"
#include "solvers/packed/loops.hpp"

namespace faltung {
namespace {

template <class T>
class PackedGemmPlan final : public Plan {
 public:
  /// If `exchanged` is set, the problem is the transpose, whose A is the caller's B.
  PackedGemmPlan(const MatmulProblem& problem, bool exchanged, const PackedBlocking& alone,
                 const Machine& machine)
      : p_(problem),
        exchanged_(exchanged),
        kernels_(kernels_for<T>(*machine.resources.kernels, p_.types)),
        factors_(kernels_, machine.micro_kernel<T>(), p_.a, p_.b),
        loops_(p_, alone, machine) {
    summary_ = loops_.summary();
  }

  std::string describe() const override {
    return concat(exchanged_ ? "as the transposed product, " : "", loops_.blocking().describe());
  }

  void pack(const void* weight, void* packed) const override {
    loops_.pack(factors_, weight, packed);
  }

  bool can_unpack() const override { return loops_.can_unpack(); }

  void unpack(const void* packed, void* weight) const override {
    loops_.unpack(packed, weight, [&](T* b, Range terms, Range columns, Rows<const T> values) {
      copy(kernels_, values.data, b + terms.first * p_.b.row + columns.first * p_.b.column,
           {{terms.size, values.stride, p_.b.row}, {columns.size, 1, p_.b.column}});
    });
  }

  void run(const Operands& operands, const Context& context) const override {
    const OutputStage<T> stage(kernels_, p_.epilogue, operands);
    loops_.run({factors_, Matrices(operands, p_.types, exchanged_), stage}, operands.packed,
               context);
  }

 private:
  MatmulProblem p_;
  bool exchanged_;
  const Kernels<T>& kernels_;
  MatrixFactors<T> factors_;
  PackedLoops<T> loops_;
};

Offer offer_with_sums(const MatmulProblem& given, Summation sums, const BidRequest& request) {
  const Machine machine(request.resources, given);
  if (auto refusal = refuse_packed(given, sums, machine)) return *std::move(refusal);
  Bid best;
  for (const bool exchanged : {false, true}) {
    const MatmulProblem p = exchanged ? transposed(given) : given;
    if (PackedBlocking::least_cycles(p, sums, machine) >= request.to_beat) continue;
    const auto alone = PackedBlocking::for_one_thread(p, sums, {}, machine);
    Bid bid = {alone.cycles(), alone.workspace_bytes(machine),
               builder<PackedGemmPlan>(p, exchanged, alone, machine)};
    if (bid.beats(best, request.resources.workspace_limit)) best = std::move(bid);
  }
  return best;
}

}  // namespace

Offer offer_gemm_packed(const MatmulProblem& problem, const BidRequest& request) {
  return offer_with_sums(problem, Summation::plain, request);
}

Offer offer_gemm_paired(const MatmulProblem& problem, const BidRequest& request) {
  return offer_with_sums(problem, Summation::paired, request);
}

}  // namespace faltung
