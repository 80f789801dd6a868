// Defines the reductions, running folds, TopK and the global pools. Integers are reduced exactly,
// in 64 bits that wrap around. Their means, roots and logarithms are formed in float64.
#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

/// Returns whether float64 holds every number of the type.
bool fits_float64(DType type) { return is_float(type) || size_of(type) < 8; }

/// Combines the two halves of the axis, until one element is left.
Slot fold_by_halves(Emitter& emitter, Map combine, Slot values, int axis) {
  while (values.shape[axis] > 1) {
    const Index pairs = values.shape[axis] / 2;
    const Index kept = values.shape[axis] - pairs;
    const Slot next = emitter.temporary_like(values.sliced(axis, 0, kept));
    map(emitter, next.sliced(axis, 0, pairs), combine,
        {values.sliced(axis, 0, pairs), values.sliced(axis, kept, pairs)});
    copy(emitter, next.sliced(axis, pairs, kept - pairs), values.sliced(axis, pairs, kept - pairs));
    values = next;
  }
  return values;
}

/// Reduces integers along the axes on which `shape` has the size 1. `from` must not be empty.
Slot fold_exactly(Emitter& emitter, Fold how, const Slot& from, const Dims& shape) {
  const DType wide = from.type == DType::uint64 ? from.type : DType::int64;
  Slot values = arranged(emitter, from, wide, from.order());
  if (how == Fold::absolute_sum) values = mapped(emitter, Map::abs, {values});
  if (how == Fold::square_sum) values = mapped(emitter, Map::multiply, {values, values});
  const Map combine = how == Fold::product    ? Map::multiply
                      : how == Fold::least    ? Map::least
                      : how == Fold::greatest ? Map::greatest
                                              : Map::add;
  for (const Index outermost : from.order()) {
    const auto axis = static_cast<int>(outermost);
    if (shape[axis] == 1) values = fold_by_halves(emitter, combine, values, axis);
  }
  return values;
}

class Reducer {
 public:
  Reducer(Call& call, const std::vector<int>& axes, DType type)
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
  }

  explicit Reducer(Call& call) : Reducer(call, axes_of(call), call[0].type) {}

  void fold(Fold how) {
    // The least of no booleans is true, and the greatest is false.
    if (from_.count() == 0 && to_.type == DType::boolean)
      return copy(emitter_, to_, emitter_.scalar(how == Fold::least ? 1 : 0, to_.type));
    const bool selects = how == Fold::least || how == Fold::greatest;
    if (is_float(from_.type) || from_.count() == 0 || (selects && fits_float64(from_.type)))
      return reduce(emitter_, to_, how, reals());
    copy(emitter_, to_, fold_exactly(emitter_, how, from_, to_.shape));
  }

  void mean() {
    const double count = real(from_.count()) / real(to_.count());
    if (is_float(to_.type)) return reduce(emitter_, to_, Fold::sum, reals(), 1 / count);
    const Slot sum = folded(Fold::sum, reals());
    map(emitter_, to_, Map::divide, {sum, emitter_.scalar(count, sum.type)});
  }

  void then(Fold how, Map function) { map(emitter_, to_, function, {folded(how, reals())}); }

  void log_sum_exp() {
    const Slot x = reals();
    const double most = largest_finite(x.type);
    const Slot largest = mapped(
        emitter_, Map::clip,
        {folded(Fold::greatest, x), emitter_.scalar(-most, x.type), emitter_.scalar(most, x.type)});
    const Slot terms = mapped(emitter_, Map::exp, {mapped(emitter_, Map::subtract, {x, largest})});
    map(emitter_, to_, Map::add, {mapped(emitter_, Map::log, {folded(Fold::sum, terms)}), largest});
  }

  void find(Fold how, int axis, bool last) {
    if (fits_float64(from_.type) || from_.count() == 0)
      return find_extreme(emitter_, to_, how, reals(), axis, last);
    const Slot is_extreme = emitter_.temporary(DType::float32, from_.shape, from_.order());
    map(emitter_, is_extreme, Map::equal, {from_, fold_exactly(emitter_, how, from_, to_.shape)});
    find_extreme(emitter_, to_, Fold::greatest, is_extreme, axis, last);
  }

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

  /// Returns the operand in a type that the kernels take.
  Slot reals() {
    if (from_.type == DType::float32 || from_.type == DType::float64) return from_;
    return arranged(emitter_, from_, DType::float64, from_.order());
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
  Reducer(call, {axis}, DType::int64)
      .find(How, axis, call.node.integer("select_last_index", 0) != 0);
}

void hardmax(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const int axis = to_axis(call.node.integer("axis", -1), x.rank());
  const Slot to = call.result_like(x);
  if (x.count() == 0) return;
  const Slot best = expand(emitter, "ArgMax", {x}, {{"axis", Index{axis}}});
  copy(emitter, to, emitter.scalar(0, x.type));
  scatter(emitter, to, emitter.scalar(1, x.type).broadcast(best.shape), axis, best);
}

void top_k(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const int axis = to_axis(call.node.integer("axis", -1), x.rank());
  const Index k = call.known_integer(1);
  if (k < 0 || k > x.shape[axis]) fail("k is ", k, "; it must be from 0 to ", x.shape[axis]);
  const Dims shape = spliced(x.shape, axis, axis + 1, {k});
  const Slot found = call.wants(1) ? call.result(DType::int64, shape, x.order(), 1)
                                   : emitter.temporary(DType::int64, shape, x.order());
  find_top(emitter, found, call.node.integer("largest", 1) != 0 ? Fold::greatest : Fold::least,
           without_halves(emitter, x), axis);
  gather_elements(emitter, call.result(x.type, shape, x.order()), x, axis, found);
}

template <Cumulation Kind>
void cumulative(Call& call) {
  Emitter& emitter = call.emitter;
  if (call[0].type == DType::boolean) fail<TypeError>("it takes numbers, not bool");
  Slot from = Kind == Cumulation::log_sum_exp ? call.reals(0) : without_halves(emitter, call[0]);
  const int axis =
      to_axis(call.has(1) ? call.known_integer(1) : call.node.integer("axis", 0), from.rank());
  const Slot result = call.result_like(call[0]);
  const Slot whole = from.type == result.type ? result : emitter.temporary_like(from);
  Slot to = whole;
  const Index size = from.shape[axis];
  if (call.node.integer("reverse", 0) != 0) {
    for (Slot* slot : {&from, &to}) *slot = slot->sliced(axis, size - 1, size, -1);
  }
  if (call.node.integer("exclusive", 0) != 0 && size > 0) {
    copy(emitter, to.sliced(axis, 0, 1),
         emitter.scalar(Kind == Cumulation::product ? 1 : 0, to.type));
    from = from.sliced(axis, 0, size - 1);
    to = to.sliced(axis, 1, size - 1);
  }
  cumulate(emitter, to, Kind, from, axis);
  copy(emitter, result, whole);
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
      {"Hardmax", hardmax, 1, 1, "axis"},
      {"TopK", top_k, 2, 2, "axis largest sorted", 0b10, 2},
      {"CumSum", cumulative<Cumulation::sum>, 2, 2, "exclusive reverse", 0b10},
      {"CumProd", cumulative<Cumulation::product>, 2, 2, "exclusive reverse", 0b10},
      {"LogCumSumExp", cumulative<Cumulation::log_sum_exp>, 1, 1, "axis"},
  });
  return operators;
}

}  // namespace faltung::graph
