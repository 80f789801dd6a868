// Hashes problems for the plan cache.
#include <bit>

#include "core/problem.hpp"

namespace faltung {
namespace {

/// Every call hashes its problem, so the hash takes only the fields in which problems tend to
/// differ.
class Hash {
 public:
  template <class... Values>
  void add(Values... values) {
    ((state_ = (std::rotl(state_, 23) ^ static_cast<std::uint64_t>(values)) * multiplier), ...);
  }

  void add(const Epilogue& e) { add(e.bias, e.residual, e.activation.kind); }
  std::size_t value() const { return state_ ^ (state_ >> 32); }

 private:
  static constexpr std::uint64_t multiplier = 0x9e3779b97f4a7c15;
  std::uint64_t state_ = 0;
};

}  // namespace

std::size_t hash_of(const ConvProblem& p) {
  Hash hash;
  hash.add(p.epilogue);
  hash.add(p.pass, p.batch, p.groups, p.in_channels, p.out_channels, p.input.outer,
           p.input.channel);
  for (const Window& window : p.axes) hash.add(window.input, window.output, window.kernel);
  return hash.value();
}

std::size_t hash_of(const MatmulProblem& p) {
  Hash hash;
  hash.add(p.epilogue);
  hash.add(p.m, p.k, p.n, p.a.row, p.b.row, p.c.row, p.batch_size());
  return hash.value();
}

}  // namespace faltung
