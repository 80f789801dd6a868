// The tool with which a node is rewritten in terms of the operators that a Graph has.
#pragma once

#include "core/text.hpp"
#include "onnx/file.hpp"

namespace faltung::onnx {

/// Edits one node, and adds those that its new form needs. They are put in order later.
class Rewrite {
 public:
  Rewrite(StoredNode& old, std::vector<StoredNode>& added) : node(old), added_(added) {}

  std::string operand(std::size_t number) const {
    return number < node.inputs.size() ? node.inputs[number] : "";
  }

  /// Removes an attribute, and returns it.
  template <class Kind>
  std::optional<Kind> take(const std::string& key) {
    auto entry = node.attributes.extract(key);
    if (entry.empty()) return std::nullopt;
    if (const auto* value = std::get_if<Kind>(std::get_if<Attribute>(&entry.mapped())))
      return *value;
    fail(node.op, " '", node.label(), "': the attribute ", key, " is of the wrong kind");
  }

  /// Adds a node, and returns the name of its result.
  std::string add(const std::string& op, Names inputs, StoredAttributes attributes = {}) {
    std::string result = fresh_name();
    added_.push_back({op, std::move(inputs), {result}, std::move(attributes), node.label()});
    return result;
  }

  Names add_many(const std::string& op, int count, Names inputs) {
    Names results = {add(op, std::move(inputs))};
    while (std::ssize(results) < count) results.push_back(concat(results[0], '.', results.size()));
    return added_.back().outputs = results;
  }

  /// Gives the result of the node that was added last another name.
  void name_last(std::string name) { added_.back().outputs = {std::move(name)}; }

  std::string constant(const Tensor& tensor) { return add("Constant", {}, {{"value", tensor}}); }

  /// These turn an attribute into an operand, which is left out if the attribute is.
  std::string list(const std::string& key) {
    const std::optional<Integers> values = take<Integers>(key);
    return values ? constant(Tensor::of(*values)) : "";
  }
  std::string number(const std::string& key) {
    const std::optional<double> value = take<double>(key);
    return value ? like_input(*value) : "";
  }

  std::string like_input(double value) {
    return add("CastLike", {constant(Tensor::scalar(value)), operand(0)});
  }

  void become(const std::string& op, Names inputs, StoredAttributes attributes = {}) {
    node.op = op;
    node.domain.clear();
    node.inputs = std::move(inputs);
    node.attributes = std::move(attributes);
  }

  std::string fresh_name() const {
    return concat(node.outputs.empty() ? "" : node.outputs[0], '#', added_.size());
  }

  StoredNode& node;

 private:
  std::vector<StoredNode>& added_;
};

/// Rewrites the node if it is one of the operators that take and give quantized tensors, whether
/// ONNX's own or those of com.microsoft.
void spell_out_quantized(Rewrite& r);

}  // namespace faltung::onnx
