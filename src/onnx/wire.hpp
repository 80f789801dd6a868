// Reads Protocol Buffers' wire format from front to back. Nothing is buffered beyond what the
// stream does, so a weight goes from the file straight to the memory in which it stays.
#pragma once

#include <cstdint>
#include <streambuf>
#include <string>

#include "core/function_ref.hpp"

namespace faltung::onnx {

/// Each method throws ValueError if the bytes are not what it expects.
class WireReader {
 public:
  /// The stream must not have more than `most_bytes`.
  WireReader(std::streambuf& stream, std::uint64_t most_bytes)
      : stream_(stream), end_(most_bytes) {}

  /// Gets the number of a field, and reads its value with one of the methods below. If it reads
  /// nothing, the field is skipped.
  using Visitor = FunctionRef<void(int field)>;

  /// Visits the fields of the outermost message.
  void file(Visitor visit);

  /// Visits the fields of the message that is the current field's value.
  void message(Visitor visit);

  std::int64_t integer();
  float real();

  /// Returns a string, which must be UTF-8.
  std::string text();
  std::string bytes();

  /// Reads a string of bytes to the memory that place(size) gives.
  void bytes(FunctionRef<void*(std::size_t)> place);

  /// These read one field of a list, which holds one element or, if it is packed, many. The second
  /// is for elements that take a fixed number of bytes.
  void integers(FunctionRef<void(std::int64_t)> take);
  void fixed(std::size_t width, FunctionRef<void*(std::size_t)> place);

 private:
  enum class Kind : std::uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5, consumed = 8 };

  void field(Visitor visit);
  void skip();
  void consume(Kind expected);
  std::uint64_t varint();
  std::size_t length();
  void read(void* to, std::size_t count);

  std::streambuf& stream_;
  std::uint64_t position_ = 0;
  std::uint64_t end_;  ///< The innermost message ends here.
  Kind kind_ = Kind::consumed;
  int depth_ = 0;
  std::size_t parts_ = 0;
};

/// Returns whether the bytes are UTF-8.
bool is_text(std::string_view bytes);

}  // namespace faltung::onnx
