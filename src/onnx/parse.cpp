// Reads the messages of onnx.proto, and skips the fields that a run does not need. The numbers in
// the switches are those of the fields.
#include <cerrno>
#include <fstream>

#include "core/text.hpp"
#include "graph/elements.hpp"
#include "onnx/file.hpp"
#include "onnx/wire.hpp"
#include "runtime/memory.hpp"

namespace faltung::onnx {
namespace {

constexpr std::uint64_t most_file_bytes = std::uint64_t{2} << 30;  // This is Protobuf's own limit.

std::string domain_of(std::string name) { return name == "ai.onnx" ? "" : std::move(name); }

class Parser {
 public:
  Parser(std::streambuf& stream, std::uint64_t most_bytes) : wire_(stream, most_bytes) {}

  File model() && {
    wire_.file([&](int field) {
      if (field == 7) graph(file_.graph);
      if (field == 8) opset(file_.opset);
      if (field == 25) function(file_.functions.emplace_back());
    });
    if (file_.graph.outputs.empty() || !has_opsets_)
      fail("the file is truncated or not an ONNX model: it has no outputs or no opset");
    return std::move(file_);
  }

 private:
  void opset(Index& own_version) {
    std::string domain;
    Index version = 0;
    wire_.message([&](int field) {
      if (field == 1) domain = domain_of(wire_.text());
      if (field == 2) version = wire_.integer();
    });
    has_opsets_ = true;
    if (!domain.empty()) return;
    if (version < oldest_opset || version > newest_opset)
      fail("its opset is ", version, "; it must be from ", oldest_opset, " to ", newest_opset);
    own_version = std::max(own_version, version);
  }

  void function(Function& made) {
    StoredNode& signature = made.signature;
    wire_.message([&](int field) {
      switch (field) {
        case 1: signature.op = wire_.text(); break;
        case 4: signature.inputs.push_back(wire_.text()); break;
        case 5: signature.outputs.push_back(wire_.text()); break;
        case 7: node(made.nodes.emplace_back()); break;
        case 9: opset(signature.opset); break;
        case 10: signature.domain = domain_of(wire_.text()); break;
        case 11: attribute(signature.attributes); break;
        case 13: signature.overload = wire_.text(); break;
        default: break;
      }
    });
  }

  void graph(StoredGraph& made) {
    const auto keep = [&](const TensorPointer& stored) {
      made.initializers[stored->name] = stored;
    };
    wire_.message([&](int field) {
      switch (field) {
        case 1: return node(made.nodes.emplace_back());
        case 5: return keep(tensor());
        case 11: return port(made.inputs.emplace_back());
        case 12: return port(made.outputs.emplace_back());
        case 15: return keep(sparse_tensor());
        default: return;
      }
    });
  }

  void node(StoredNode& made) {
    wire_.message([&](int field) {
      switch (field) {
        case 1: made.inputs.push_back(wire_.text()); break;
        case 2: made.outputs.push_back(wire_.text()); break;
        case 3: made.name = wire_.text(); break;
        case 4: made.op = wire_.text(); break;
        case 5: attribute(made.attributes); break;
        case 7: made.domain = domain_of(wire_.text()); break;
        case 8: made.overload = wire_.text(); break;
        default: break;
      }
    });
  }

  /// A writer may leave out a value that is 0 or empty, so the declared type tells which is meant.
  void attribute(StoredAttributes& all) {
    std::string name;
    std::string reference;
    Index type = 0;
    float real = 0;
    Index integer = 0;
    std::string string;
    std::optional<StoredAttribute> message;
    const auto reals = std::make_shared<std::vector<std::byte>>();
    Integers integers;
    Words words;
    wire_.message([&](int field) {
      switch (field) {
        case 1: name = wire_.text(); break;
        case 2: real = wire_.real(); break;
        case 3: integer = wire_.integer(); break;
        case 4: string = word(); break;
        case 5: message = tensor(); break;
        case 6:
          graph(*std::get<BodyPointer>(message.emplace(std::make_shared<StoredGraph>())));
          break;
        case 7: append_reals(*reals, sizeof(float)); break;
        case 8: append_integers(integers); break;
        case 9: words.push_back(word()); break;
        case 20: type = wire_.integer(); break;
        case 21: reference = wire_.text(); break;
        case 22: message = sparse_tensor(); break;
        default: break;
      }
    });
    const auto plain = [&]() -> Attribute {
      Tensor list(reals->data(), DType::float32, {std::ssize(*reals) / Index{sizeof(float)}});
      list.owner = reals;
      switch (type) {
        case 1: return double{real};
        case 2: return integer;
        case 3: return std::move(string);
        case 6: return list;
        case 7: return std::move(integers);
        case 8: return std::move(words);
        default: return std::string("value of another kind");
      }
    };
    all[name] = !reference.empty() ? Reference{reference} : message ? *message : plain();
  }

  /// A string attribute need not be text, but it may appear in a message.
  std::string word() {
    std::string bytes = wire_.bytes();
    return is_text(bytes) ? bytes : "bytes that are not text";
  }

  void append_integers(Integers& list) {
    wire_.integers([&](Index value) { list.push_back(value); });
  }

  void append_reals(std::vector<std::byte>& list, std::size_t width) {
    wire_.fixed(width, [&](std::size_t size) -> void* {
      list.resize(list.size() + size);
      return list.data() + (list.size() - size);
    });
  }

  TensorPointer tensor() {
    auto made = std::make_shared<StoredTensor>();
    const auto place_raw = [&](std::size_t size) {
      made->raw = allocate_once(made->raw_bytes = size, "a weight");
      return made->raw.get();
    };
    wire_.message([&](int field) {
      switch (field) {
        case 1: append_integers(made->shape); break;
        case 2: made->code = wire_.integer(); break;
        case 4: append_reals(made->reals, sizeof(float)); break;
        case 5:
        case 7:
        case 11: append_integers(made->integers); break;
        case 8: made->name = wire_.text(); break;
        case 9: wire_.bytes(place_raw); break;
        case 10: append_reals(made->reals, sizeof(double)); break;
        case 13: entry(made->external); break;
        case 14: made->is_external = wire_.integer() == 1; break;
        default: break;
      }
    });
    if (made->is_external) file_.locations.insert(made->external["location"]);
    return made;
  }

  TensorPointer sparse_tensor() {
    auto made = std::make_shared<StoredTensor>();
    wire_.message([&](int field) {
      if (field == 1) made->sparse_values = tensor();
      if (field == 2) made->sparse_indices = tensor();
      if (field == 3) append_integers(made->shape);
    });
    if (!made->sparse_values || !made->sparse_indices)
      fail("the file is damaged: a sparse tensor lacks its values or its indices");
    made->name = made->sparse_values->name;
    made->code = made->sparse_values->code;
    return made;
  }

  void entry(std::map<std::string, std::string>& entries) {
    std::string key;
    std::string value;
    wire_.message([&](int field) {
      if (field == 1) key = wire_.text();
      if (field == 2) value = wire_.text();
    });
    entries[key] = value;
  }

  void port(StoredPort& made) {
    wire_.message([&](int field) {
      if (field == 1) made.name = wire_.text();
      if (field != 2) return;
      wire_.message([&](int kind) {
        if (kind == 1) tensor_type(made);
        if (kind != 1 && kind != 6) made.is_other = true;  // Field 6 is a description in words.
      });
    });
    const std::optional<DType> type = graph::element_type_of(made.code);
    made.has_type = type.has_value();
    made.type = type.value_or(DType::float32);
  }

  void tensor_type(StoredPort& made) {
    wire_.message([&](int field) {
      if (field == 1) made.code = wire_.integer();
      if (field != 2) return;
      Dims& shape = made.shape.emplace();
      made.axis_names.clear();
      wire_.message([&](int part) {
        if (part == 1) shape.push_back(size(made.axis_names.emplace_back()));
      });
    });
  }

  Index size(std::string& name) {
    Index value = any_size;
    wire_.message([&](int field) {
      if (field == 1) value = std::max(wire_.integer(), any_size);
      if (field == 2) name = wire_.text();
    });
    if (value != any_size) name.clear();
    return value;
  }

  WireReader wire_;
  File file_;
  bool has_opsets_ = false;
};

}  // namespace

File parse(std::streambuf& stream, std::uint64_t most_bytes) {
  if (most_bytes > most_file_bytes)
    fail("the file is past the limit of 2 GiB; larger weights need external data");
  // A zip file starts with "PK". A model has no field for which the first letter could stand.
  if (stream.sgetc() == 'P') {
    stream.sbumpc();
    if (stream.sgetc() != 'K') fail("the file is truncated, damaged, or not an ONNX model");
    fail("the file is an archive, as torch.save writes, and not an ONNX model; ",
         "torch.onnx.export writes one");
  }
  return Parser(stream, most_bytes).model();
}

File parse(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  if (path.native().find('\0') != std::string::npos) fail("its path has a null character");
  std::filebuf file;
  const int error = fs::is_directory(path)                                        ? EISDIR
                    : file.open(path, std::ios::in | std::ios::binary) == nullptr ? errno
                                                                                  : 0;
  if (!file.is_open())
    throw fs::filesystem_error("cannot open the model", path, {error, std::generic_category()});
  return parse(file, fs::is_regular_file(path) ? fs::file_size(path) : most_file_bytes);
}

}  // namespace faltung::onnx
