// Defines Einsum. It contracts the operands from left to right, each pair as one batched product.
#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

/// Each character names an axis. The axes of an ellipsis get the characters from 1 on, counted from
/// its end.
using Labels = std::string;

struct Term {
  Labels labels;
  Slot slot;

  bool has(char label) const { return labels.find(label) != Labels::npos; }
  Index size(char label) const {
    return has(label) ? slot.shape[static_cast<int>(labels.find(label))] : 1;
  }

  /// Returns the view with these axes. It adds those that the term lacks, with the size 1.
  Slot in_order(const Labels& wanted) const {
    Slot view = {slot.place, slot.type, {}, {}};
    for (const char label : wanted) {
      view.shape.push_back(size(label));
      view.strides.push_back(has(label) ? slot.strides[static_cast<int>(labels.find(label))] : 0);
    }
    return view;
  }
};

bool is_among(char label, std::string_view labels) { return labels.find(label) != Labels::npos; }

Labels spelled_out(std::string_view written, int ellipsis_axes) {
  Labels labels(written);
  const std::size_t dots = labels.find("...");
  if (dots != Labels::npos) labels.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!std::ranges::all_of(labels, is_letter)) fail("the term '", written, "' is malformed");
  for (int axis = 1; dots != Labels::npos && axis <= ellipsis_axes; ++axis)
    labels.insert(dots, 1, static_cast<char>(axis));
  return labels;
}

/// A label that repeats takes the diagonal.
Term term_of(std::string_view written, const Slot& slot) {
  const Labels labels = spelled_out(written, slot.rank() + 3 - static_cast<int>(written.size()));
  if (std::ssize(labels) != slot.rank())
    fail("the term '", written, "' does not have ", slot.rank(), " axes");
  Term term = {"", {slot.place, slot.type, {}, {}}};
  for (int axis = 0; axis < slot.rank(); ++axis) {
    if (!term.has(labels[axis])) {
      term.labels += labels[axis];
      term.slot.shape.push_back(slot.shape[axis]);
      term.slot.strides.push_back(0);
    }
    if (term.size(labels[axis]) != slot.shape[axis])
      fail("the term '", written, "' takes the diagonal of unequal sizes");
    term.slot.strides[static_cast<int>(term.labels.find(labels[axis]))] += slot.strides[axis];
  }
  return term;
}

/// Sums over the axes that are not needed.
Term summed(Emitter& emitter, const Term& term, const Labels& needed) {
  Integers axes;
  Labels kept;
  for (int axis = 0; axis < term.slot.rank(); ++axis) {
    if (is_among(term.labels[axis], needed)) {
      kept += term.labels[axis];
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) return term;
  return {kept,
          expand(emitter, "ReduceSum", {term.slot}, {{"axes", axes}, {"keepdims", Index{0}}})};
}

Term contracted(Emitter& emitter, const Term& first, const Term& second, const Labels& needed) {
  const Term a = summed(emitter, first, needed + second.labels);
  const Term b = summed(emitter, second, needed + first.labels);
  Labels batch;
  Labels rows;
  Labels terms;
  Labels columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : is_among(label, needed) ? batch : terms) += label;
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const bool is_product =
      is_float(a.slot.type) && !terms.empty() &&
      std::ranges::all_of(terms, [&](char label) { return a.size(label) == b.size(label); });
  if (!is_product) {
    const Labels all = a.labels + columns;
    return summed(
        emitter, {all, mapped(emitter, Map::multiply, {a.in_order(all), b.in_order(all)})}, needed);
  }
  const auto leading = static_cast<int>(batch.size());
  const auto as_matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    const Slot view = term.in_order(batch + down + across);
    const int middle = leading + static_cast<int>(down.size());
    const Dims matrix = {size_of_axes(view.shape, leading, middle),
                         size_of_axes(view.shape, middle, view.rank())};
    return reshaped(emitter, view, spliced(view.shape, leading, view.rank(), matrix));
  };
  const Slot product =
      expand(emitter, "MatMul", {as_matrices(a, rows, terms), as_matrices(b, terms, columns)});
  const Dims shape =
      spliced(spliced(product.shape, leading + 1, leading + 2, b.in_order(columns).shape), leading,
              leading + 1, a.in_order(rows).shape);
  return {batch + rows + columns, product.split(shape)};
}

/// Without an arrow, the result has the ellipsis, and then the letters that occur once, in order.
Labels result_labels(std::string_view equation, const std::vector<Term>& terms) {
  Labels all;
  for (const Term& term : terms) all += term.labels;
  const auto ellipsis_axes =
      static_cast<int>(std::ranges::count_if(plain_order(max_rank), [&](Index axis) {
        return is_among(static_cast<char>(axis + 1), all);
      }));
  const std::size_t arrow = equation.find("->");
  Labels labels =
      spelled_out(arrow == Labels::npos ? "..." : equation.substr(arrow + 2), ellipsis_axes);
  for (char letter = 'A'; arrow == Labels::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(equation, letter) == 1) labels += letter;
  }
  for (const char label : labels) {
    if (!is_among(label, all) || std::ranges::count(labels, label) > 1)
      fail("the result's axis '", label, "' repeats, or is in no operand");
  }
  return labels;
}

void einsum(Call& call) {
  constexpr int most_operands = 64;
  if (call.operands() > most_operands)
    fail("it has more operands than the limit of ", most_operands);
  call.check_same_type(0, call.operands());
  std::string equation(call.node.word("equation", ""));
  std::erase(equation, ' ');
  const std::vector<std::string_view> written =
      split(std::string_view(equation).substr(0, equation.find("->")), ',');
  if (std::ssize(written) != call.operands())
    fail("the equation has ", counted(written.size(), "term"), " for ",
         counted(call.operands(), "operand"));
  std::vector<Term> terms;
  terms.reserve(written.size());
  for (int at = 0; at < call.operands(); ++at)
    terms.push_back(term_of(written[at], without_halves(call.emitter, call[at])));
  const Labels result = result_labels(equation, terms);
  Term so_far = terms[0];
  for (std::size_t at = 1; at < terms.size(); ++at) {
    Labels needed = result;
    for (const Term& later : std::span(terms).subspan(at + 1)) needed += later.labels;
    so_far = contracted(call.emitter, so_far, terms[at], needed);
  }
  call.give(summed(call.emitter, so_far, result).in_order(result), call[0].type);
}

}  // namespace

Operators einsum_operators() {
  static constexpr auto operators =
      std::to_array<Operator>({{"Einsum", einsum, 1, any_number, "equation"}});
  return operators;
}

}  // namespace faltung::graph
