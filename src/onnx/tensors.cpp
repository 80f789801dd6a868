// Gives the elements of the tensors in a file, or beside it. Each is checked before any of its
// external data is read.
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>

#include "core/text.hpp"
#include "graph/elements.hpp"
#include "onnx/file.hpp"
#include "runtime/memory.hpp"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;

/// Follows the links as far as the path exists. A cycle of links leaves it as it is.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path found = fs::weakly_canonical(path, error);
  const fs::path whole = error ? path.lexically_normal() : found;
  return whole.has_filename() ? whole : whole.parent_path();
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Returns whether the data is in the model's folder, or is linked to where the model is. In a
/// hub's cache both are links into <repository>/blobs. A blob may in turn be a link into a
/// subfolder of the store that all repositories share.
bool lies_beside(const fs::path& data, const fs::path& model) {
  const fs::path folder = resolved(model.parent_path());
  const fs::path target = resolved(data);
  if (is_within(target, folder)) return true;
  if (!fs::is_symlink(model) || !is_within(resolved(data.parent_path()), folder)) return false;
  const fs::path blobs = resolved((folder / fs::read_symlink(model)).parent_path());
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  return target.parent_path() == blobs || target.parent_path() == resolved(model).parent_path() ||
         (blobs.filename() == "blobs" && target.parent_path().parent_path() == store);
}

class TensorReader {
 public:
  TensorReader(StoredTensor& stored, const fs::path& model) : stored_(stored), model_(model) {
    const std::optional<DType> type = graph::element_type_of(stored.code);
    if (!type) fail("the tensor '", stored.name, "' has a type that Faltung does not support");
    if (std::ssize(stored.shape) > max_rank)
      fail("the tensor '", stored.name, "' has more axes than the limit of ", max_rank);
    tensor_.type = *type;
    tensor_.shape = Dims(stored.shape);
    double bytes = size_of(*type);
    for (const Index size : stored.shape) {
      if (size < 0) refuse("has a negative size");
      bytes *= static_cast<double>(std::max<Index>(size, 1));
    }
    if (bytes > max_tensor_bytes)
      refuse("would take ", bytes / 0x1p30, " GiB, and the limit is ", max_tensor_bytes >> 30,
             " GiB");
    bytes_ = graph::count_bytes(*type, tensor_.shape);
  }

  Tensor read() && {
    if (stored_.sparse_values) return scattered();
    tensor_.strides = dense_strides(tensor_.shape);
    tensor_.owner = stored_.is_external ? external() : stored_.raw ? raw() : listed();
    tensor_.data = tensor_.owner.get();
    return is_half(tensor_.type) ? graph::converted(tensor_, DType::float32) : tensor_;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("the tensor '", stored_.name, "' of the shape ", tensor_.shape, " ", parts...);
  }

  void check_length(std::size_t needed, std::size_t found, std::string_view unit) const {
    if (found != needed) refuse("needs ", needed, " ", unit, ", but its data has ", found);
  }

  std::shared_ptr<void> raw() {
    check_length(bytes_, stored_.raw_bytes, "bytes");
    return std::move(stored_.raw);
  }

  std::shared_ptr<void> listed() {
    const auto width = static_cast<std::size_t>(size_of(tensor_.type));
    const std::vector<std::byte> reals = std::move(stored_.reals);
    const std::vector<std::int64_t> integers = std::move(stored_.integers);
    const bool is_real = is_float(tensor_.type) && !is_half(tensor_.type);
    check_length(bytes_ / width, is_real ? reals.size() / width : integers.size(), "values");
    std::shared_ptr<void> memory = allocate_once(bytes_, "a weight");
    auto* to = static_cast<std::byte*>(memory.get());
    if (is_real) {
      std::copy_n(reals.begin(), bytes_, to);
    } else {
      for (std::size_t at = 0; at < integers.size(); ++at)
        std::memcpy(to + at * width, &integers[at], width);
    }
    return memory;
  }

  std::shared_ptr<void> external() {
    const std::string& location = stored_.external["location"];
    if (model_.empty())
      refuse("has external data in '", location, "', so load the model by its path");
    const fs::path model = fs::absolute(model_);
    const fs::path path = model.parent_path() / location;
    if (location.find('\0') != std::string::npos || !lies_beside(path, model))
      refuse("has external data at '", location.c_str(), "', outside the model's folder");
    if (std::error_code error; !fs::is_regular_file(path, error))
      refuse("has external data in '", location, "', which is missing");
    const std::uint64_t offset = number("offset", 0);
    check_length(bytes_, number("length", bytes_), "bytes");
    const auto refuse_short = [&] {
      refuse("has external data past the end of '", location, "', which is truncated");
    };
    if (const auto size = fs::file_size(path); offset > size || bytes_ > size - offset)
      refuse_short();

    std::filebuf file;
    if (file.open(path, std::ios::in | std::ios::binary) == nullptr)
      throw fs::filesystem_error("cannot open external data", path,
                                 {errno, std::generic_category()});
    std::shared_ptr<void> memory = allocate_once(bytes_, "a weight");
    const auto wanted = static_cast<std::streamsize>(bytes_);
    file.pubseekpos(static_cast<std::streamoff>(offset));
    if (file.sgetn(static_cast<char*>(memory.get()), wanted) != wanted) refuse_short();
    return memory;
  }

  std::uint64_t number(const std::string& key, std::uint64_t otherwise) const {
    const auto entry = stored_.external.find(key);
    if (entry == stored_.external.end()) return otherwise;
    const std::string& text = entry->second;
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      refuse("has external data whose offset and length must be numbers, but one is '", text, "'");
    return value;
  }

  /// A sparse tensor names each value's place by one number, or by one for each axis.
  Tensor scattered() const {
    // The zeros take no room in the file, so a few bytes could otherwise claim all memory.
    constexpr std::size_t most_bytes = std::size_t{256} << 20;
    if (bytes_ > most_bytes) refuse("is sparse, and past the limit of 256 MiB for that");
    const Tensor values = read_tensor(*stored_.sparse_values, model_);
    const Tensor indices = read_tensor(*stored_.sparse_indices, model_);
    const Dims sizes = indices.shape.size() == 2
                           ? tensor_.shape
                           : Dims{static_cast<Index>(bytes_) / size_of(tensor_.type)};
    const Integers places = indices.integers();
    if (values.shape.size() != 1 || std::ssize(places) != values.shape[0] * sizes.size())
      refuse("has values of the shape ", values.shape, " for indices of ", indices.shape);
    const std::size_t bytes = graph::count_bytes(values.type, tensor_.shape);
    const std::shared_ptr<void> memory = allocate_once(bytes, "a weight");
    std::memset(memory.get(), 0, bytes);
    const Index width = size_of(values.type);
    auto place = places.begin();
    for (Index at = 0; at < values.shape[0]; ++at) {
      Index position = 0;
      for (const Index size : sizes) {
        if (*place < 0 || *place >= size) refuse("has the index ", *place, ", which is outside it");
        position = position * size + *place++;
      }
      std::memcpy(static_cast<std::byte*>(memory.get()) + position * width,
                  static_cast<const std::byte*>(values.data) + at * width, width);
    }
    Tensor dense(memory.get(), values.type, tensor_.shape);
    dense.owner = memory;
    return dense;
  }

  StoredTensor& stored_;
  const fs::path& model_;
  Tensor tensor_;
  std::size_t bytes_ = 0;
};

}  // namespace

Tensor read_tensor(StoredTensor& stored, const fs::path& path) {
  if (!stored.loaded) stored.loaded = TensorReader(stored, path).read();
  return stored.loaded.value_or(Tensor());
}

}  // namespace faltung::onnx
