// The table of the files that define operators. Each has a function that lists its own.
#include "graph/operators/operator.hpp"

/// Declares the function that such a file defines, and calls it.
#define FALTUNG_OPERATORS(function) \
  [] {                              \
    extern Operators function();    \
    return function();              \
  }()

namespace faltung::graph {

std::span<const Operator* const> all_operators() {
  // It is never destroyed, since calls may outlast main().
  static const auto& all = *[] {
    const auto files = {
        FALTUNG_OPERATORS(convolution_operators),  //
        FALTUNG_OPERATORS(product_operators),      //
        FALTUNG_OPERATORS(quantizing_operators),   //
        FALTUNG_OPERATORS(elementwise_operators),  //
        FALTUNG_OPERATORS(normalizing_operators),  //
        FALTUNG_OPERATORS(reducing_operators),     //
        FALTUNG_OPERATORS(pooling_operators),      //
        FALTUNG_OPERATORS(resizing_operators),     //
        FALTUNG_OPERATORS(view_operators),         //
        FALTUNG_OPERATORS(moving_operators),       //
        FALTUNG_OPERATORS(indexing_operators),     //
        FALTUNG_OPERATORS(einsum_operators),       //
        FALTUNG_OPERATORS(attention_operators),    //
        FALTUNG_OPERATORS(recurrent_operators),    //
        FALTUNG_OPERATORS(warping_operators),      //
        FALTUNG_OPERATORS(signal_operators),       //
        FALTUNG_OPERATORS(random_operators),       //
        FALTUNG_OPERATORS(selecting_operators),    //
        FALTUNG_OPERATORS(algebra_operators),      //
        FALTUNG_OPERATORS(coding_operators),       //
        FALTUNG_OPERATORS(control_operators),      //
        FALTUNG_OPERATORS(sequence_operators),     //
    };
    std::vector<const Operator*> found;
    for (const Operators file : files) {
      for (const Operator& op : file) found.push_back(&op);
    }
    return new std::vector(std::move(found));
  }();
  return all;
}

// A child that was forked in the middle of another thread's first call would wait for it forever.
[[maybe_unused]] const auto operators_listed_on_load = all_operators();

const Operator* find_operator(std::string_view name) {
  const auto all = all_operators();
  const auto found = std::ranges::find(all, name, &Operator::name);
  return found != all.end() ? *found : nullptr;
}

}  // namespace faltung::graph
