// Finds the nodes that the outputs need, and an order in which they can run. Files are meant to be
// sorted, but not all are. The order of one that is stays.
#include <queue>
#include <unordered_map>

#include "core/text.hpp"
#include "onnx/file.hpp"

namespace faltung::onnx {
namespace {

using NameSet = std::set<std::string>;

class Sorter {
 public:
  explicit Sorter(StoredGraph& graph)
      : graph_(graph),
        is_needed_(graph.nodes.size()),
        waits_(graph.nodes.size()),
        readers_(graph.nodes.size()) {
    for (const StoredPort& input : graph.inputs) writers_[input.name] = given;
    for (const auto& [name, tensor] : graph.initializers) writers_[name] = given;
    for (Index number = 0; number < std::ssize(graph.nodes); ++number) {
      for (const std::string& name : graph.nodes[number].outputs) {
        if (!name.empty() && !writers_.emplace(name, number).second)
          fail("the tensor '", name, "' is written twice");
      }
    }
  }

  /// Returns the names that the graph reads and does not have.
  NameSet sort() && {
    for (const StoredPort& output : graph_.outputs) need(output.name);
    while (!pending_.empty()) {
      const Index number = pending_.back();
      pending_.pop_back();
      link(number);
    }
    std::vector<StoredNode> sorted;
    for (const Index number : order()) {
      StoredNode& node = sorted.emplace_back(std::move(graph_.nodes[number]));
      // The number of a Split's results tells their sizes.
      while (node.op != "Split" && node.outputs.size() > 1 && !read_.contains(node.outputs.back()))
        node.outputs.pop_back();
    }
    graph_.nodes = std::move(sorted);
    std::erase_if(graph_.inputs, [&](const StoredPort& input) {
      return graph_.initializers.contains(input.name);
    });
    std::erase_if(graph_.initializers,
                  [&](const auto& entry) { return !read_.contains(entry.first); });
    return std::move(foreign_);
  }

 private:
  static constexpr Index given = -1;

  /// Returns the node that writes the tensor, if there is one.
  Index need(const std::string& name) {
    const auto writer = writers_.find(name);
    (writer == writers_.end() ? foreign_ : read_).insert(name);
    if (writer == writers_.end() || writer->second == given) return given;
    if (!is_needed_[writer->second]) pending_.push_back(writer->second);
    is_needed_[writer->second] = true;
    return writer->second;
  }

  void link(Index number) {
    StoredNode& node = graph_.nodes[number];
    NameSet captured;
    for_each_body(node, [&](StoredGraph& body) { captured.merge(Sorter(body).sort()); });
    node.captured.assign(captured.begin(), captured.end());
    while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
    for (const Names* names : {&node.inputs, &node.captured}) {
      for (const std::string& name : *names) {
        const Index writer = name.empty() && names == &node.inputs ? given : need(name);
        if (writer == given) continue;
        readers_[writer].push_back(number);
        ++waits_[number];
      }
    }
  }

  Integers order() {
    std::priority_queue<Index, Integers, std::greater<>> ready;
    for (Index number = 0; number < std::ssize(waits_); ++number) {
      if (is_needed_[number] && waits_[number] == 0) ready.push(number);
    }
    Integers found;
    while (!ready.empty()) {
      found.push_back(ready.top());
      ready.pop();
      for (const Index reader : readers_[found.back()]) {
        if (--waits_[reader] == 0) ready.push(reader);
      }
    }
    const auto stuck = std::ranges::find_if(waits_, [](Index count) { return count > 0; });
    if (stuck == waits_.end()) return found;
    const StoredNode& node = graph_.nodes[stuck - waits_.begin()];
    fail("the graph has a cycle, at or before ", node.op, " '", node.label(), "'");
  }

  StoredGraph& graph_;
  std::unordered_map<std::string_view, Index> writers_;
  std::vector<bool> is_needed_;
  Integers pending_;  ///< These nodes are needed, and their own needs are yet to be found.
  Integers waits_;
  std::vector<Integers> readers_;
  NameSet read_;
  NameSet foreign_;
};

}  // namespace

void order_nodes(StoredGraph& graph) {
  const NameSet foreign = Sorter(graph).sort();
  if (!foreign.empty()) fail("nothing gives the tensor '", *foreign.begin(), "'");
}

}  // namespace faltung::onnx
