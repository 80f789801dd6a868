// What passes between the stages of a network while it runs, and what such a run carries along.
#pragma once

#include <chrono>
#include <stdexcept>
#include <variant>

#include "faltung/graph.hpp"

namespace faltung::graph {

using Sequence = std::vector<Tensor>;

/// A tensor, a sequence of tensors, or the nothing of an empty optional or an operand that is left
/// out. A model's own inputs and outputs are tensors.
using Item = std::variant<std::monostate, Tensor, Sequence>;

/// Returns the item's tensor. Throws ValueError, in which the item is called `role`, if it is none.
const Tensor& tensor_in(const Item& item, std::string_view role);

/// Bounds the work that is done on constants while a graph is compiled, so that no file can make
/// its loading take long.
class Allowance {
 public:
  /// What was left undone is left to the runs.
  struct Spent : std::exception {};

  /// Each node that runs counts its bytes, and a toll for itself.
  void spend(std::size_t bytes) {
    constexpr std::size_t toll_bytes = 8 << 10;
    if (bytes + toll_bytes > left_bytes_) throw Spent();
    left_bytes_ -= bytes + toll_bytes;
  }

 private:
  std::size_t left_bytes_ = std::size_t{128} << 20;
};

/// One call of a model, which its stages and the bodies of its nodes share.
struct Run {
  using Clock = std::chrono::steady_clock;

  Profile* profile = nullptr;      ///< Unless it is null, each step adds its entry.
  Clock::time_point start{};       ///< Only a run with a profile has a start.
  Allowance* allowance = nullptr;  ///< Only a run on constants has one.

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

  void spend(std::size_t bytes) const {
    if (allowance != nullptr) allowance->spend(bytes);
  }
};

}  // namespace faltung::graph
