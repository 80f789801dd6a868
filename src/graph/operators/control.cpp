// Defines If, Loop, Scan and SequenceMap. A body is a compiled graph. What it reads of the graph
// around it comes as further inputs, which are the node's last operands.
#include <limits>

#include "graph/operators/eager.hpp"
#include "graph/runner.hpp"

namespace faltung::graph {
namespace {

/// Runs a body again and again. Its steps stay out of the profile, which would grow with each trip.
class Body {
 public:
  /// Takes the captured operands away from the call, which must have `own` others.
  Body(EagerCall& call, Index own) : call_(call), runner_(Runner::of(call.node.body("body"))) {
    const Index count = call.node.integer("captured", 0);
    if (count < 0 || count > std::ssize(call.operands) - own)
      fail("captured is ", count, ", but it has ", counted(call.operands.size(), "operand"));
    captured_.assign(call.operands.end() - count, call.operands.end());
    call.operands.resize(call.operands.size() - count);
  }

  Index outputs() const { return std::ssize(runner_.network().outputs); }

  std::vector<Item> operator()(std::vector<Item> inputs) const {
    call_.pace();
    inputs.insert(inputs.end(), captured_.begin(), captured_.end());
    return runner_.run_as_body(std::move(inputs), {.allowance = call_.run.allowance});
  }

  /// Joins what the trips gave for one output along a new axis. Without any trip, only the body's
  /// declaration tells the type and the other sizes.
  Tensor stack(Index output, Sequence parts, Index axis) const {
    if (parts.empty()) {
      const auto& declared = runner_.network().outputs[output].declared;
      const Port port = declared ? *declared : Port{};
      Dims shape;
      for (const Index size : port.shape.value_or(Dims{}))
        shape.push_back(std::max<Index>(size, 0));
      const Tensor zero = Tensor::scalar(0, is_half(port.type) ? DType::float32 : port.type);
      Integers sizes(shape.begin(), shape.end());
      sizes.insert(sizes.begin() + to_axis(axis, shape.size() + 1), 0);
      return call_.apply("Expand", {zero, Tensor::of(sizes)});
    }
    for (Tensor& part : parts) part = call_.apply("Unsqueeze", {part, Tensor::of({axis})});
    return call_.apply("Concat", parts, {{"axis", axis}});
  }

 private:
  EagerCall& call_;
  const Runner& runner_;
  std::vector<Item> captured_;
};

/// Moves the items from `first` on to the ends of the sequences, one to each.
void collect(std::vector<Item>& items, std::size_t first, std::vector<Sequence>& scans) {
  for (std::size_t at = 0; at < scans.size(); ++at)
    scans[at].push_back(tensor_in(items[first + at], "an output of the body"));
  items.resize(first);
}

bool truth_of(const EagerCall& call, const Item& item) {
  const Elements<const bool> truth = call.read<bool>(tensor_in(item, "the condition"));
  if (truth.size() != 1) fail("the condition has the shape ", truth.tensor.shape);
  return *static_cast<const std::uint8_t*>(truth.tensor.data) != 0;
}

void branch(EagerCall& call) {
  const Model& body =
      call.node.body(truth_of(call, call.operands[0]) ? "then_branch" : "else_branch");
  call.operands.erase(call.operands.begin());
  call.results = Runner::of(body).run_as_body(std::move(call.operands), call.run);
}

void loop(EagerCall& call) {
  const Body body(call, 0);
  if (call.operands.size() < 2) call.operands.resize(2);
  const Index trips = call.has(0) ? call.integer(0) : std::numeric_limits<Index>::max();
  const bool may_stop = call.has(1);
  if (!call.has(0) && !may_stop) fail("it has no count and no condition, and would never end");
  if (!may_stop) call.operands[1] = Tensor::scalar(1, DType::boolean);

  // The state is the condition, and the values that one trip hands to the next.
  std::vector<Item> state(std::make_move_iterator(call.operands.begin() + 1),
                          std::make_move_iterator(call.operands.end()));
  const Index carried = std::ssize(state);
  if (body.outputs() < carried) fail("its body needs at least ", counted(carried, "output"));
  std::vector<Sequence> scans(body.outputs() - carried);
  for (Index trip = 0; trip < trips && (!may_stop || truth_of(call, state[0])); ++trip) {
    const Elements<Index> number = call.make<Index>({});
    number[0] = trip;
    state.insert(state.begin(), number.tensor);
    state = body(std::move(state));
    collect(state, carried, scans);
  }
  call.results.assign(std::make_move_iterator(state.begin() + 1),
                      std::make_move_iterator(state.end()));
  for (Index at = 0; at < std::ssize(scans); ++at)
    call.results.emplace_back(body.stack(carried + at, std::move(scans[at]), 0));
}

Integers for_each_scan(const Node& node, std::string_view key, Index scans) {
  Integers given = node.integers(key).value_or(Integers(scans, 0));
  if (std::ssize(given) != scans) fail(key, " has ", given.size(), " numbers; it needs ", scans);
  return given;
}

void scan(EagerCall& call) {
  const Node& node = call.node;
  const Index scanned = bounded(node.integer("num_scan_inputs", 0), "num_scan_inputs", 1);
  const Body body(call, scanned);
  const auto carried = static_cast<int>(std::ssize(call.operands) - scanned);
  if (body.outputs() < carried) fail("its body needs at least ", counted(carried, "output"));
  const Integers axes = for_each_scan(node, "scan_input_axes", scanned);
  const Integers backward = for_each_scan(node, "scan_input_directions", scanned);
  const auto length_of = [&](int at) {
    const Dims& shape = call[carried + at].shape;
    return shape[to_axis(axes[at], shape.size())];
  };
  const Index trips = length_of(0);
  for (int at = 1; at < scanned; ++at) {
    if (length_of(at) != trips) fail("it scans ", trips, " and ", length_of(at), " slices");
  }

  std::vector<Item> state(call.operands.begin(), call.operands.begin() + carried);
  std::vector<Sequence> scans(body.outputs() - carried);
  for (Index trip = 0; trip < trips; ++trip) {
    for (int at = 0; at < scanned; ++at) {
      const Index position = backward[at] != 0 ? trips - 1 - trip : trip;
      const Tensor axis = Tensor::of({axes[at]});
      const Tensor slice = call.apply(
          "Slice", {call[carried + at], Tensor::of({position}), Tensor::of({position + 1}), axis});
      state.emplace_back(call.apply("Squeeze", {slice, axis}));
    }
    state = body(std::move(state));
    collect(state, carried, scans);
  }
  call.results = std::move(state);
  const Integers new_axes = for_each_scan(node, "scan_output_axes", std::ssize(scans));
  const Integers prepends = for_each_scan(node, "scan_output_directions", std::ssize(scans));
  for (Index at = 0; at < std::ssize(scans); ++at) {
    if (prepends[at] != 0) std::ranges::reverse(scans[at]);
    call.results.emplace_back(body.stack(carried + at, std::move(scans[at]), new_axes[at]));
  }
}

void sequence_map(EagerCall& call) {
  const Body body(call, 1);
  const std::size_t length = call.sequence(0).size();
  std::vector<Sequence> mapped(body.outputs());
  for (std::size_t at = 0; at < length; ++at) {
    std::vector<Item> items;
    for (const Item& operand : call.operands) {
      const auto* sequence = std::get_if<Sequence>(&operand);
      if (sequence != nullptr && sequence->size() != length) fail("its sequences differ in length");
      items.push_back(sequence != nullptr ? (*sequence)[at] : operand);
    }
    items = body(std::move(items));
    collect(items, 0, mapped);
  }
  call.results.assign(mapped.begin(), mapped.end());
}

}  // namespace

Operators control_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      eager("If", branch, 1, any_number, "then_branch else_branch", any_number),
      eager("Loop", loop, 0, any_number, "body captured", any_number),
      eager("Scan", scan, 1, any_number,
            "body captured num_scan_inputs scan_input_axes scan_input_directions "
            "scan_output_axes scan_output_directions",
            any_number),
      eager("SequenceMap", sequence_map, 1, any_number, "body captured", any_number),
  });
  return operators;
}

}  // namespace faltung::graph
