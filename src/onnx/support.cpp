// Lists all that a graph needs and Faltung lacks, so that one refusal tells the whole of it.
#include "graph/operators/operator.hpp"
#include "onnx/file.hpp"

namespace faltung::onnx {
namespace {

std::string name_of_code(Index code) {
  static constexpr auto others = std::to_array<std::string_view>(
      {"complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
       "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"});
  constexpr Index first_other = 14;
  if (code >= first_other && code < first_other + std::ssize(others))
    return std::string(others[code - first_other]);
  return code == 0 ? "undefined" : code == 8 ? "string" : concat(code);
}

class Survey {
 public:
  void visit(const StoredGraph& graph) {
    for (const auto& [name, tensor] : graph.initializers) need_type(tensor->code);
    for (const StoredNode& node : graph.nodes) visit(node);
  }

  void need_type(Index code) {
    if (!graph::element_type_of(code)) lacking.insert(concat("the type ", name_of_code(code)));
  }

  std::set<std::string> lacking;

 private:
  void visit(const StoredNode& node) {
    for_each_body(node, [&](const StoredGraph& body) { visit(body); });
    Attributes attributes;
    for (const auto& [key, attribute] : node.attributes) {
      if (const auto* tensor = std::get_if<TensorPointer>(&attribute)) need_type((*tensor)->code);
      const auto* plain = std::get_if<Attribute>(&attribute);
      const auto* code = std::get_if<Index>(plain);
      if (key == "output_dtype" && code != nullptr && *code != 0) need_type(*code);
      attributes[key] = plain != nullptr ? *plain : Tensor();
    }
    if (!node.domain.empty()) {
      lacking.insert(concat("the operator ", node.domain, '.', node.op));
    } else if (node.op == "BatchNormalization" && node.outputs.size() > 1) {
      lacking.insert(concat("BatchNormalization '", node.label(), "' in training mode"));
    } else if (node.op == "Constant") {
      for (const auto& [key, attribute] : attributes) {
        if (key.starts_with("value_string")) need_type(8);
      }
    } else {
      const auto results = static_cast<int>(node.outputs.size());
      for (std::string& one : graph::missing(node.op, results, attributes))
        lacking.insert(std::move(one));
    }
  }
};

}  // namespace

void check_support(const StoredGraph& graph) {
  Survey survey;
  survey.visit(graph);
  for (const StoredPort& input : graph.inputs) {
    if (input.is_other) {
      survey.lacking.insert(concat("the input '", input.name, "', which is no tensor"));
    } else {
      survey.need_type(input.code);
    }
  }
  for (const StoredPort& output : graph.outputs) {
    if (output.is_other)
      survey.lacking.insert(concat("the output '", output.name, "', which is no tensor"));
  }
  if (!survey.lacking.empty())
    fail("it needs what Faltung does not support: ", join(survey.lacking, ", "));
}

}  // namespace faltung::onnx
