// Cuts a network into stages. A stage is planned before it runs, so each operand that decides a
// shape in it must be known by then: it is a constant, comes from an earlier part, or follows from
// those and from shapes. Eager nodes find their shapes only as they run, and stand between stages.
//
// Each node runs at the earliest time that it can. Stages have the odd times, and eager nodes the
// even ones.
#include "api/views.hpp"
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// What is computed from a larger constant is data, and is not worked out while planning.
constexpr Index most_planned_elements = 4096;

bool holds_sizes(const Port& input) {
  if (!input.has_type || is_float(input.type) || !input.shape) return false;
  const Dims& shape = *input.shape;
  return shape.empty() || (shape.size() == 1 && shape[0] != any_size && shape[0] <= max_rank);
}

class Timing {
 public:
  explicit Timing(const Network& network)
      : network_(network),
        times_(network.values.size()),
        derived_(times_.size()),
        decisive_(times_.size()) {
    for (const Network::Input& input : network.inputs) derived_[input.value] = holds_sizes(input);
    for (const Node& node : network.nodes) {
      for (int at = 0; at < std::ssize(node.operands); ++at) {
        if (node.operands[at] != absent && node.op->needs_known(at))
          decisive_[node.operands[at]] = true;
      }
    }
    for (const Node& node : network.nodes) place(node);
  }

  int of(int value) const { return times_[value]; }
  int of(const Node& node) const { return times_[node.results[0]]; }

 private:
  bool is_known(int value, int time) const {
    return value == absent || network_.constant(value) != nullptr || derived_[value] ||
           (decisive_[value] && times_[value] < time);
  }

  void place(const Node& node) {
    const auto any_operand = [&](const auto& test) {
      for (int at = 0; at < std::ssize(node.operands); ++at) {
        if (test(at, node.operands[at])) return true;
      }
      return false;
    };
    int time = 0;
    for (const int value : node.operands) time = std::max(time, value == absent ? 0 : of(value));
    if ((time % 2 == 0) != node.op->is_eager()) ++time;
    const auto is_awaited = [&](int at, int value) {
      return node.op->needs_known(at) && !is_known(value, time);
    };
    if (any_operand(is_awaited)) time += 2;
    const auto is_data = [&](int at, int value) {
      if (!node.op->reads_elements_of(at)) return false;
      if (const Tensor* tensor = network_.constant(value))
        return count_elements("a tensor", tensor->shape) > most_planned_elements;
      return !is_known(value, time);
    };
    const bool derived = !node.op->is_eager() && !node.op->varies && !any_operand(is_data);
    for (const int value : node.results) {
      times_[value] = time;
      derived_[value] = derived;
    }
  }

  const Network& network_;
  std::vector<int> times_;
  std::vector<bool> derived_;   ///< The value can be worked out while a stage is planned.
  std::vector<bool> decisive_;  ///< Some node needs to know the value.
};

class Cutter {
 public:
  Cutter(const Network& network, const Timing& timing)
      : network_(network),
        timing_(timing),
        registers_(network.values.size(), absent),
        leaves_(network.values.size()) {
    for (const Network::Input& input : network.inputs) register_of(input.value);
    for (const Network::Output& output : network.outputs) leaves_[output.value] = true;
    for (const Node& node : network.nodes) {
      for (const int value : node.operands) {
        if (value != absent && timing.of(value) != timing.of(node)) leaves_[value] = true;
      }
    }
  }

  Staging cut() && {
    std::map<int, std::vector<const Node*>> by_time;
    for (const Node& node : network_.nodes) by_time[timing_.of(node)].push_back(&node);
    for (const auto& [time, nodes] : by_time) {
      if (time % 2 == 1) {
        add_stage(nodes);
      } else {
        for (const Node* node : nodes) add_eager(*node);
      }
    }
    for (const Network::Output& output : network_.outputs)
      staging_.outputs.push_back({register_of(output.value)});
    mark_last_reads();
    return std::move(staging_);
  }

 private:
  int register_of(int value) {
    if (value == absent) return absent;
    if (registers_[value] != absent) return registers_[value];
    if (const Tensor* tensor = network_.constant(value))
      staging_.constants.emplace_back(staging_.registers, *tensor);
    return registers_[value] = staging_.registers++;
  }

  void add_eager(const Node& node) {
    Staging::Part& part = staging_.parts.emplace_back(Staging::Part{node});
    for (const int value : node.operands) part.operands.push_back({register_of(value)});
    for (const int value : node.results) part.results.push_back(register_of(value));
  }

  /// Numbers the stage's values anew, since each new shape copies them all.
  void add_stage(const std::vector<const Node*>& nodes) {
    Staging::Part& part = staging_.parts.emplace_back(Staging::Part{Network{}});
    auto& stage = std::get<Network>(part.work);
    stage.names = network_.names;
    std::map<int, int> numbers = {{absent, absent}};
    for (const Node* original : nodes) {
      Node& node = stage.nodes.emplace_back(*original);
      for (int& value : node.operands) {
        const auto [known, is_new] = numbers.try_emplace(value);
        if (is_new) known->second = take_in(value, node, stage, part);
        value = known->second;
      }
      for (int& value : node.results) {
        const int number = numbers[value] = stage.add_value();
        if (leaves_[value]) {
          stage.outputs.push_back({node.name, number});
          part.results.push_back(register_of(value));
        }
        value = number;
      }
    }
  }

  /// Makes a value from outside the stage one of its constants or inputs, and returns its number.
  int take_in(int value, const Node& reader, Network& stage, Staging::Part& part) {
    const int number = stage.add_value();
    stage.values[number] = network_.values[value];
    if (network_.constant(value) != nullptr) return number;
    const int source = register_of(value);
    Port port = {.name = concat("an operand of ", reader.label, " '", reader.name, "'"),
                 .shape = {},
                 .has_type = false};
    if (source < std::ssize(network_.inputs))
      port = static_cast<const Port&>(network_.inputs[source]);
    stage.inputs.push_back({std::move(port), number});
    part.operands.push_back({source});
    return number;
  }

  void mark_last_reads() {
    std::vector<bool> is_read_later(staging_.registers);
    const auto mark = [&](std::vector<Staging::Read>& reads) {
      for (std::size_t at = reads.size(); at-- > 0;) {
        Staging::Read& read = reads[at];
        if (read.number == absent) continue;
        read.is_last = !is_read_later[read.number];
        is_read_later[read.number] = true;
      }
    };
    mark(staging_.outputs);
    for (std::size_t at = staging_.parts.size(); at-- > 0;) mark(staging_.parts[at].operands);
  }

  const Network& network_;
  const Timing& timing_;
  Staging staging_;
  std::vector<int> registers_;
  std::vector<bool> leaves_;  ///< The value is needed outside of its own stage.
};

}  // namespace

Staging cut_stages(const Network& network) {
  const Timing timing(network);
  const auto is_first = [&](const Node& node) { return timing.of(node) == 1; };
  // An input without a type may be a sequence, which no stage can pass on.
  if (std::ranges::all_of(network.nodes, is_first) && !network.is_body()) {
    return {.parts = {{network}}, .is_whole = true};
  }
  return Cutter(network, timing).cut();
}

}  // namespace faltung::graph
