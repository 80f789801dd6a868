// Spells out the functions that a file defines. Each call gets a copy of the function's nodes, with
// names of their own.
#include <tuple>

#include "core/text.hpp"
#include "graph/network.hpp"
#include "onnx/file.hpp"

namespace faltung::onnx {
namespace {

/// Bounds the copies, since a few functions that each call the next twice would fill any memory.
class CopyBudget {
 public:
  void spend(std::size_t bytes) {
    constexpr std::size_t toll_bytes = 64;
    if (bytes + toll_bytes > left_bytes_)
      fail("its functions, spelled out, take more than the limit of ", most_bytes >> 20, " MiB");
    left_bytes_ -= bytes + toll_bytes;
  }

 private:
  static constexpr std::size_t most_bytes = std::size_t{128} << 20;
  std::size_t left_bytes_ = most_bytes;
};

/// Copies nodes for one call. Without a call, it copies them as they are.
class Instance {
 public:
  explicit Instance(CopyBudget& budget) : budget_(budget) {}

  Instance(CopyBudget& budget, const StoredNode& call, const StoredNode& signature,
           std::string prefix)
      : budget_(budget), call_(&call), signature_(&signature), prefix_(std::move(prefix)) {
    for (std::size_t at = 0; at < signature.inputs.size(); ++at) {
      budget.spend(signature.inputs[at].size());
      actual_[signature.inputs[at]] = at < call.inputs.size() ? call.inputs[at] : "";
    }
  }

  std::string renamed(const std::string& name) const {
    const auto found = actual_.find(name);
    std::string own = found != actual_.end() ? found->second : name.empty() ? "" : prefix_ + name;
    budget_.spend(own.size());
    return own;
  }

  StoredNode copy(const StoredNode& node, int depth = 0) const {
    budget_.spend(sizeof node + node.op.size() + node.name.size() + node.domain.size() +
                  node.overload.size());
    StoredNode made = {.op = node.op,
                       .name = node.name.empty() ? "" : prefix_ + node.name,
                       .domain = node.domain,
                       .overload = node.overload,
                       .opset = node.opset};
    for (const std::string& name : node.inputs) made.inputs.push_back(renamed(name));
    for (const std::string& name : node.outputs) made.outputs.push_back(renamed(name));
    for (const auto& [key, attribute] : node.attributes) {
      budget_.spend(sizeof attribute + key.size());
      const auto* reference = std::get_if<Reference>(&attribute);
      if (reference == nullptr || call_ == nullptr) {
        made.attributes[key] = copy(attribute, depth);
      } else if (const StoredAttribute* given = bound_to(reference->name)) {
        // A body that the call hands over has the caller's names.
        made.attributes[key] = Instance(budget_).copy(*given, depth);
      }
    }
    return made;
  }

 private:
  const StoredAttribute* bound_to(const std::string& name) const {
    for (const StoredNode* source : {call_, signature_}) {
      const auto found = source->attributes.find(name);
      if (found != source->attributes.end()) return &found->second;
    }
    return nullptr;
  }

  StoredAttribute copy(const StoredAttribute& attribute, int depth) const {
    if (const auto* body = std::get_if<BodyPointer>(&attribute)) return copy(**body, depth + 1);
    if (const auto* reference = std::get_if<Reference>(&attribute))
      budget_.spend(reference->name.size());
    const auto* plain = std::get_if<Attribute>(&attribute);
    if (const auto* list = std::get_if<Integers>(plain))
      budget_.spend(sizeof(Index) * list->size());
    if (const auto* word = std::get_if<std::string>(plain)) budget_.spend(word->size());
    if (const auto* words = std::get_if<Words>(plain)) {
      for (const std::string& word : *words) budget_.spend(word.size());
    }
    return attribute;
  }

  BodyPointer copy(const StoredGraph& body, int depth) const {
    if (depth > graph::most_nesting)
      fail("its bodies nest more deeply than the limit of ", graph::most_nesting);
    auto made = std::make_shared<StoredGraph>(StoredGraph{{}, body.inputs, body.outputs, {}});
    for (const StoredNode& node : body.nodes) made->nodes.push_back(copy(node, depth));
    for (auto* ports : {&made->inputs, &made->outputs}) {
      for (StoredPort& port : *ports) {
        budget_.spend(sizeof port + join(port.axis_names, "").size());
        port.name = renamed(port.name);
      }
    }
    for (const auto& [name, tensor] : body.initializers) made->initializers[renamed(name)] = tensor;
    return made;
  }

  CopyBudget& budget_;
  const StoredNode* call_ = nullptr;
  const StoredNode* signature_ = nullptr;
  std::string prefix_;
  std::map<std::string_view, std::string> actual_;
};

void set_opsets(std::vector<StoredNode>& nodes, Index opset) {
  for (StoredNode& node : nodes) {
    node.opset = opset;
    for_each_body(node, [&](StoredGraph& body) { set_opsets(body.nodes, opset); });
  }
}

class Inliner {
 public:
  explicit Inliner(const std::vector<Function>& functions) {
    for (const Function& function : functions) functions_[key_of(function.signature)] = &function;
  }

  void expand(StoredGraph& graph, int depth) {
    if (depth > graph::most_nesting)
      fail("its bodies nest more deeply than the limit of ", graph::most_nesting);
    for (StoredNode& node : std::exchange(graph.nodes, {})) add(std::move(node), graph, depth);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  static Key key_of(const StoredNode& node) { return {node.domain, node.op, node.overload}; }

  void add(StoredNode node, StoredGraph& graph, int depth) {
    const auto found = functions_.find(key_of(node));
    if (found != functions_.end()) return call(*found->second, node, graph, depth);
    for_each_body(node, [&](StoredGraph& body) { expand(body, depth + 1); });
    graph.nodes.push_back(std::move(node));
  }

  void call(const Function& function, const StoredNode& node, StoredGraph& graph, int depth) {
    constexpr std::size_t most_open_calls = 100;
    const StoredNode& signature = function.signature;
    if (!open_.insert(&function).second)
      fail("its functions call each other in a cycle, which has '", signature.op, "'");
    if (open_.size() > most_open_calls)
      fail("its functions nest more deeply than the limit of ", most_open_calls);
    if (node.inputs.size() > signature.inputs.size() ||
        node.outputs.size() > signature.outputs.size()) {
      fail(node.op, " '", node.label(), "' has more operands or results than its function");
    }
    const Instance instance(budget_, node, signature, concat(node.op, '#', ++calls_, '/'));
    for (const StoredNode& inner : function.nodes) add(instance.copy(inner), graph, depth);
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      if (node.outputs[at].empty()) continue;
      graph.nodes.push_back({.op = "Identity",
                             .inputs = {instance.renamed(signature.outputs[at])},
                             .outputs = {node.outputs[at]},
                             .opset = newest_opset});
    }
    open_.erase(&function);
  }

  std::map<Key, const Function*> functions_;
  std::set<const Function*> open_;
  CopyBudget budget_;
  Index calls_ = 0;
};

}  // namespace

void inline_functions(File& file) {
  // A model that only calls its functions may leave the opset to them.
  for (const Function& function : file.functions)
    file.opset = file.opset != 0 ? file.opset : function.signature.opset;
  if (file.opset == 0) file.opset = newest_opset;
  set_opsets(file.graph.nodes, file.opset);
  for (Function& function : file.functions) {
    const Index own = function.signature.opset;
    set_opsets(function.nodes, own != 0 ? own : file.opset);
  }
  Inliner(file.functions).expand(file.graph, 0);
}

}  // namespace faltung::onnx
