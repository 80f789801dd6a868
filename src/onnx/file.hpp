// What an ONNX file holds, as plain data, and the passes that make a Graph of it. They are declared
// in the order in which they run.
#pragma once

#include <filesystem>
#include <set>
#include <streambuf>

#include "faltung/graph.hpp"

namespace faltung::onnx {

inline constexpr Index oldest_opset = 7;
inline constexpr Index newest_opset = 29;

using Names = std::vector<std::string>;

/// A tensor as a file describes it. Nothing in it has been checked.
struct StoredTensor {
  std::string name;
  Index code = 0;  ///< ONNX's number for its type.
  Integers shape;

  // The elements are in one of these four forms, or in an external file.
  std::shared_ptr<void> raw;
  std::size_t raw_bytes = 0;
  std::vector<std::byte> reals;
  std::vector<std::int64_t> integers;
  std::shared_ptr<StoredTensor> sparse_values;
  std::shared_ptr<StoredTensor> sparse_indices;

  bool is_external = false;
  std::map<std::string, std::string> external;

  std::optional<Tensor> loaded;  ///< It takes the place of the elements above; see read_tensor().
};

struct StoredGraph;

/// In a function, this stands for the attribute of the call that has the name.
struct Reference {
  std::string name;
};

using TensorPointer = std::shared_ptr<StoredTensor>;
using BodyPointer = std::shared_ptr<StoredGraph>;
using StoredAttribute = std::variant<Attribute, TensorPointer, BodyPointer, Reference>;
using StoredAttributes = std::map<std::string, StoredAttribute, std::less<>>;

struct StoredNode {
  std::string op;
  Names inputs{};  ///< An empty name stands for an operand or a result that is left out.
  Names outputs{};
  StoredAttributes attributes{};
  std::string name{};
  std::string domain{};  ///< It is empty for ONNX's own operators.
  std::string overload{};
  Index opset = 0;
  Names captured{};  ///< Its bodies read these tensors of the graphs around them.

  /// Returns what messages and profiles call the node.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

struct StoredPort : Port {
  Index code = 0;         ///< ONNX's number for its type, or 0 if it declares none.
  bool is_other = false;  ///< It is declared as a sequence, an optional or the like.
};

struct StoredGraph {
  std::vector<StoredNode> nodes;
  std::vector<StoredPort> inputs;
  std::vector<StoredPort> outputs;
  std::map<std::string, TensorPointer> initializers;
};

struct Function {
  StoredNode signature;  ///< It is a call with the formal names, and the default attributes.
  std::vector<StoredNode> nodes;
};

struct File {
  StoredGraph graph;
  std::vector<Function> functions;
  Index opset = 0;                  ///< It is 0 if the file does not import ONNX's own operators.
  std::set<std::string> locations;  ///< The files of its external data.
};

/// Calls visit(body) for each of the node's bodies.
template <class Visit>
void for_each_body(const StoredNode& node, const Visit& visit) {
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* body = std::get_if<BodyPointer>(&attribute)) visit(**body);
  }
}

/// Reads a file that has at most `most_bytes`.
File parse(std::streambuf& stream, std::uint64_t most_bytes);
File parse(const std::filesystem::path& path);

/// Replaces each call of a function by the function's nodes, and gives every node its opset.
void inline_functions(File& file);

/// Rewrites the nodes whose form or meaning has changed since their opset.
void upgrade_nodes(StoredGraph& graph);

/// Keeps the nodes and results that an output needs, in an order in which they can run, and finds
/// what their bodies capture.
void order_nodes(StoredGraph& graph);

/// Throws ValueError if the graph needs anything that Faltung lacks, and names all of it.
void check_support(const StoredGraph& graph);

/// `path` is the model's, and is empty if it came as bytes.
Graph import_graph(const StoredGraph& graph, const std::filesystem::path& path);

/// Checks a tensor of the model at `path`, and returns its elements. Those of 16-bit floating-point
/// types come as float32, in which they are computed.
Tensor read_tensor(StoredTensor& stored, const std::filesystem::path& path);

}  // namespace faltung::onnx
