// Reductions and global pools. Whole numbers pass through float64, which is exact up to 2^53.
#include <limits>

#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

class Reducer {
 public:
  Reducer(Call& call, const std::vector<int>& axes, ElementType type)
      : emitter_(call.emitter), from_(call[0]) {
    Dims kept = from_.shape;
    for (const int axis : axes) kept[axis] = 1;
    Dims dropped;
    for (int axis = 0; axis < from_.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) dropped.push_back(kept[axis]);
    }
    to_ = call.node.integer("keepdims", 1) != 0
              ? call.result(type, kept, from_.order())
              : call.result(type, dropped, plain_order(dropped.size())).split(kept);
    if (from_.type != ElementType::float32 && from_.type != ElementType::float64)
      from_ = arranged(emitter_, from_, ElementType::float64, from_.order());
  }

  explicit Reducer(Call& call) : Reducer(call, axes_of(call), call[0].type) {}

  void fold(Fold how) {
    // No truth is below false.
    if (from_.count() == 0 && to_.type == ElementType::boolean)
      return copy(emitter_, to_, emitter_.scalar(how == Fold::least ? 1 : 0, to_.type));
    reduce(emitter_, to_, how, from_);
  }

  void mean() {
    const double count = real(from_.count()) / real(to_.count());
    if (is_float(to_.type)) return reduce(emitter_, to_, Fold::sum, from_, 1 / count);
    map(emitter_, to_, Map::divide, {folded(Fold::sum, from_), emitter_.scalar(count, from_.type)});
  }

  void then(Fold how, Map function) { map(emitter_, to_, function, {folded(how, from_)}); }

  void log_sum_exp() {
    const double most = from_.type == ElementType::float32 ? std::numeric_limits<float>::max()
                                                           : std::numeric_limits<double>::max();
    const Slot largest = mapped(emitter_, Map::clip,
                                {folded(Fold::greatest, from_), emitter_.scalar(-most, from_.type),
                                 emitter_.scalar(most, from_.type)});
    const Slot terms =
        mapped(emitter_, Map::exp, {mapped(emitter_, Map::subtract, {from_, largest})});
    map(emitter_, to_, Map::add, {mapped(emitter_, Map::log, {folded(Fold::sum, terms)}), largest});
  }

  void find(Fold how, int axis, bool last) { find_extreme(emitter_, to_, how, from_, axis, last); }

 private:
  static std::vector<int> axes_of(const Call& call) {
    const Integers given = call.list(1, "axes").value_or(Integers{});
    if (!given.empty() || call.node.integer("noop_with_empty_axes", 0) != 0)
      return to_axes(given, call[0].rank());
    std::vector<int> all;
    const int first = call.node.op->name.starts_with("Global") ? 2 : 0;
    for (int axis = first; axis < call[0].rank(); ++axis) all.push_back(axis);
    return all;
  }

  Slot folded(Fold how, const Slot& values) {
    const Slot result = emitter_.temporary(values.type, to_.shape, values.order());
    reduce(emitter_, result, how, values);
    return result;
  }

  Emitter& emitter_;
  Slot from_;
  Slot to_;
};

template <Fold How>
void fold(Call& call) {
  Reducer(call).fold(How);
}

template <Fold How, Map Function>
void fold_then(Call& call) {
  Reducer(call).then(How, Function);
}

void mean(Call& call) { Reducer(call).mean(); }
void log_sum_exp(Call& call) { Reducer(call).log_sum_exp(); }

template <Fold How>
void position(Call& call) {
  const int axis = to_axis(call.node.integer("axis", 0), call[0].rank());
  Reducer(call, {axis}, ElementType::int64)
      .find(How, axis, call.node.integer("select_last_index", 0) != 0);
}

constexpr Operator reduction(std::string_view name, void (*lower)(Call&)) {
  return {name, lower, 1, 2, "axes keepdims noop_with_empty_axes", 0b10};
}

}  // namespace

Operators reducing_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      reduction("ReduceSum", fold<Fold::sum>),
      reduction("ReduceMean", mean),
      reduction("ReduceMax", fold<Fold::greatest>),
      reduction("ReduceMin", fold<Fold::least>),
      reduction("ReduceProd", fold<Fold::product>),
      reduction("ReduceSumSquare", fold<Fold::square_sum>),
      reduction("ReduceL1", fold<Fold::absolute_sum>),
      reduction("ReduceL2", fold_then<Fold::square_sum, Map::sqrt>),
      reduction("ReduceLogSum", fold_then<Fold::sum, Map::log>),
      reduction("ReduceLogSumExp", log_sum_exp),
      {"GlobalAveragePool", mean},
      {"GlobalMaxPool", fold<Fold::greatest>},
      {"ArgMax", position<Fold::greatest>, 1, 1, "axis keepdims select_last_index"},
      {"ArgMin", position<Fold::least>, 1, 1, "axis keepdims select_last_index"},
  });
  return operators;
}

}  // namespace faltung::graph
