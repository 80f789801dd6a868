// Defines the operators that select elements by their values, so that those decide their shapes.
#include <cmath>
#include <unordered_map>

#include "graph/operators/eager.hpp"

namespace faltung::graph {
namespace {

/// Returns the row-major positions of the elements that are not 0.
Elements<Index> true_positions(const EagerCall& call, const Tensor& tensor) {
  const Tensor dense = call.as_dense(tensor, DType::boolean);
  const std::span bytes(static_cast<const std::uint8_t*>(dense.data), spanned_bytes(dense));
  Elements<Index> found = call.make<Index>({std::ssize(bytes) - std::ranges::count(bytes, 0)});
  // Each position is written, and stays only if the count moves on. So there is no branch to miss.
  for (Index at = 0, count = 0; count < found.size(); ++at) {
    found[count] = at;
    count += bytes[at] != 0 ? 1 : 0;
  }
  return found;
}

void non_zero(EagerCall& call) {
  const Dims& shape = call[0].shape;
  const Elements<Index> flat = true_positions(call, call[0]);
  const Index count = flat.size();
  const Elements<Index> places = call.make<Index>({shape.size(), count});
  const int last = shape.size() - 1;
  for (Index at = 0; at < count && last >= 0;) {
    // The elements of one row share the divisions.
    const Index start = flat[at] - flat[at] % shape[last];
    Index end = at;
    for (; end < count && flat[end] < start + shape[last]; ++end)
      places[last * count + end] = flat[end] - start;
    Index row = start / shape[last];
    for (int axis = last - 1; axis >= 0; row /= shape[axis--])
      std::fill_n(&places[axis * count + at], end - at, row % shape[axis]);
    at = end;
  }
  call.results.emplace_back(places.tensor);
}

/// Returns the operand and its axis. Without the attribute, that is the only axis of all elements.
std::pair<Tensor, Index> along_axis_or_flat(const EagerCall& call) {
  if (!call.node.attributes->contains("axis"))
    return {call.apply("Reshape", {call[0], Tensor::of({-1})}), 0};
  return {call[0], to_axis(call.node.integer("axis", 0), call[0].shape.size())};
}

void compress(EagerCall& call) {
  if (call[1].shape.size() != 1) fail("the condition must be a vector");
  const auto [x, axis] = along_axis_or_flat(call);
  call.results.emplace_back(
      call.apply("Gather", {x, true_positions(call, call[1]).tensor}, {{"axis", axis}}));
}

/// Equal rows form a group. All NaNs are equal, and greater than any number.
struct Groups {
  Integers firsts;  ///< The number of each group's first row. The groups are in that order.
  Integers order;   ///< The numbers of the groups, in the order in which they are wanted.
};

/// Writes each row's group to `numbers`.
template <class T>
Groups group_rows(const Elements<const T>& x, std::span<Index> numbers, bool sorts) {
  const Index width = numbers.empty() ? 0 : x.size() / std::ssize(numbers);
  const auto row = [&](Index number) { return x.values.subspan(number * width, width); };
  const auto hash = [&](Index number) {
    std::size_t mixed = 0;
    for (const T value : row(number))
      mixed = mixed * 1000003 + (std::isnan(value) ? 0 : std::hash<T>()(value));
    return mixed;
  };
  const auto are_same = [&](Index a, Index b) {
    return std::ranges::equal(row(a), row(b),
                              [](T u, T v) { return u == v || (std::isnan(u) && std::isnan(v)); });
  };
  std::unordered_map<Index, Index, decltype(hash), decltype(are_same)> known(0, hash, are_same);
  Groups groups;
  for (Index at = 0; at < std::ssize(numbers); ++at) {
    const auto [entry, is_new] = known.try_emplace(at, std::ssize(groups.firsts));
    numbers[at] = entry->second;
    if (!is_new) continue;
    groups.firsts.push_back(at);
    groups.order.push_back(entry->second);
  }
  const auto precedes = [&](Index a, Index b) {
    return std::ranges::lexicographical_compare(
        row(groups.firsts[a]), row(groups.firsts[b]),
        [](T u, T v) { return !(u >= v) && !std::isnan(u); });
  };
  if (sorts) std::ranges::sort(groups.order, precedes);
  return groups;
}

void unique(EagerCall& call) {
  const auto [x, axis] = along_axis_or_flat(call);
  const Order others =
      spliced(plain_order(x.shape.size()), static_cast<int>(axis), static_cast<int>(axis) + 1, {});
  const Order moved = spliced(others, 0, 0, {axis});
  const Tensor rows =
      call.apply("Transpose", {x}, {{"perm", Integers(moved.begin(), moved.end())}});
  const Elements<Index> inverse = call.make<Index>({rows.shape[0]});
  call.pace(32 * inverse.size());
  const bool sorts = call.node.integer("sorted", 1) != 0;
  const Groups groups =
      is_float(x.type)          ? group_rows(call.read<double>(rows), inverse.values, sorts)
      : x.type == DType::uint64 ? group_rows(call.read<std::uint64_t>(rows), inverse.values, sorts)
                                : group_rows(call.read<Index>(rows), inverse.values, sorts);
  const Elements<Index> firsts = call.make<Index>({std::ssize(groups.order)});
  const Elements<Index> counts = call.make<Index>({firsts.size()});
  Integers places(firsts.size());
  for (Index at = 0; at < firsts.size(); ++at) {
    firsts[at] = groups.firsts[groups.order[at]];
    places[groups.order[at]] = at;
  }
  for (Index& group : inverse.values) ++counts[group = places[group]];
  call.results = {call.apply("Gather", {x, firsts.tensor}, {{"axis", axis}}), firsts.tensor,
                  inverse.tensor, counts.tensor};
}

/// The boxes that are selected so far. Each coordinate has its own array, so that a candidate is
/// tested against many at once.
class KeptBoxes {
 public:
  struct Box {
    std::array<float, 2> low;
    std::array<float, 2> high;

    float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  };

  static Box box_at(const float* numbers, bool is_centred) {
    Box box{};
    for (const int axis : {0, 1}) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      box.low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      box.high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  Index size() const { return std::ssize(columns_[0]); }

  void add(const Box& box) {
    const std::array numbers = {box.low[0], box.low[1], box.high[0], box.high[1], box.area()};
    for (std::size_t at = 0; at < numbers.size(); ++at) columns_[at].push_back(numbers[at]);
  }

  bool suppress(const Box box, float threshold) const {
    constexpr Index run = 32;
    const float area = box.area();
    const auto& [low0, low1, high0, high1, areas] = columns_;
    for (Index first = 0; first < size(); first += run) {
      int hits = 0;
      for (Index at = first, end = std::min(first + run, size()); at < end; ++at) {
        const float tall =
            std::min(box.high[0], float{high0[at]}) - std::max(box.low[0], float{low0[at]});
        const float wide =
            std::min(box.high[1], float{high1[at]}) - std::max(box.low[1], float{low1[at]});
        const float shared = tall * wide;
        hits += (tall > 0) & (wide > 0) & (shared / (area + areas[at] - shared) > threshold);
      }
      if (hits > 0) return true;
    }
    return false;
  }

 private:
  std::array<std::vector<float>, 5> columns_;
};

void non_max_suppression(EagerCall& call) {
  const Elements<const float> boxes = call.read<float>(0, 3);
  const Elements<const float> scores = call.read<float>(1, 3);
  const Index count = scores.size(2);
  if (boxes.tensor.shape != Dims{scores.size(0), count, 4})
    fail("the boxes ", boxes.tensor.shape, " do not suit the scores ", scores.tensor.shape);
  const Index most = call.has(2) ? call.integer(2) : 0;
  const auto overlap = static_cast<float>(call.has(3) ? call.real(3) : 0);
  const auto least = static_cast<float>(call.has(4) ? call.real(4) : 0);
  const bool takes_all = !call.has(4);
  const bool is_centred = call.node.integer("center_point_box", 0) != 0;
  Integers selected;
  std::vector<std::pair<float, Index>>
      heap;  // A box's number is negated, so that the first wins a tie.
  for (Index row = 0; row * count < scores.size(); ++row) {
    const Index image = row / scores.size(1);
    heap.clear();
    for (Index at = 0; at < count; ++at) {
      const float score = scores[row * count + at];
      if (takes_all ? !std::isnan(score) : score > least) heap.emplace_back(score, -at);
    }
    std::ranges::make_heap(heap);
    for (KeptBoxes kept; !heap.empty() && kept.size() < most; heap.pop_back()) {
      if (heap.size() % 256 == 0) call.pace(256 * kept.size());
      std::ranges::pop_heap(heap);
      const Index number = -heap.back().second;
      const KeptBoxes::Box box =
          KeptBoxes::box_at(&boxes[(image * count + number) * 4], is_centred);
      if (kept.suppress(box, overlap)) continue;
      kept.add(box);
      selected.insert(selected.end(), {image, row % scores.size(1), number});
    }
  }
  call.results.emplace_back(call.apply("Reshape", {Tensor::of(selected), Tensor::of({-1, 3})}));
}

}  // namespace

Operators selecting_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      eager("NonZero", non_zero, 1, 1),
      eager("Compress", compress, 2, 2, "axis"),
      eager("Unique", unique, 1, 1, "axis sorted", 4),
      eager("NonMaxSuppression", non_max_suppression, 2, 5, "center_point_box=0|1"),
  });
  return operators;
}

}  // namespace faltung::graph
