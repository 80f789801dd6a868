// Implements load(): runs the passes of file.hpp, and compiles their graph.
#include "faltung/load.hpp"

#include "core/text.hpp"
#include "onnx/file.hpp"

namespace faltung {
namespace {

class MemoryStream : public std::streambuf {
 public:
  explicit MemoryStream(std::span<const std::byte> bytes) {
    auto* first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    setg(first, first, first + bytes.size());
  }
};

/// The file is gone when this returns, so the graph alone holds the weights.
template <class Parse>
Graph read_graph(const Parse& parse, const std::filesystem::path& path) {
  onnx::File file = parse();
  onnx::inline_functions(file);
  onnx::upgrade_nodes(file.graph);
  onnx::order_nodes(file.graph);
  onnx::check_support(file.graph);
  return onnx::import_graph(file.graph, path);
}

template <class Parse>
Model load_from(const Parse& parse, const std::filesystem::path& path, const Shapes& shapes) {
  const auto compile = [&] {
    try {
      return read_graph(parse, path).compile();
    } catch (const std::invalid_argument& error) {  // A TypeError, too, is a fault of the file.
      fail(path.empty() ? "the model" : path.c_str(), ": ", error.what());
    }
  };
  return shapes.empty() ? compile() : compile().with_shapes(shapes);
}

}  // namespace

Model load(const std::filesystem::path& path, const Shapes& shapes) {
  return load_from([&] { return onnx::parse(path); }, path, shapes);
}

Model load(std::span<const std::byte> bytes, const Shapes& shapes) {
  MemoryStream stream(bytes);
  return load_from([&] { return onnx::parse(stream, bytes.size()); }, {}, shapes);
}

}  // namespace faltung
