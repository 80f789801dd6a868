// Decodes tags, varints and lengths, and holds each of them to the message that it lies in.
#include "onnx/wire.hpp"

#include <bit>
#include <utility>

#include "core/text.hpp"

namespace faltung::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "a file's numbers are used as they lie");

/// A message or a string takes two bytes in a file, and some hundred once it is read.
constexpr std::size_t most_parts = std::size_t{1} << 23;

/// Reading a message recurses. A body lies three levels below its graph.
constexpr int most_depth = 128;

[[noreturn]] void refuse_damage() { fail("the file is truncated, damaged, or not an ONNX model"); }

}  // namespace

void WireReader::file(Visitor visit) {
  while (stream_.sgetc() != std::streambuf::traits_type::eof()) field(visit);
}

void WireReader::message(Visitor visit) {
  const std::size_t size = length();
  if (++depth_ > most_depth) fail("its messages nest more deeply than the limit of ", most_depth);
  const std::uint64_t outer_end = std::exchange(end_, position_ + size);
  while (position_ < end_) field(visit);
  end_ = outer_end;
  --depth_;
}

void WireReader::field(Visitor visit) {
  const std::uint64_t tag = varint();
  if (tag < 8 || tag >> 32 != 0) refuse_damage();
  kind_ = static_cast<Kind>(tag & 7);
  visit(static_cast<int>(tag >> 3));
  skip();
}

void WireReader::skip() {
  std::size_t left = 0;
  switch (std::exchange(kind_, Kind::consumed)) {
    case Kind::consumed: return;
    case Kind::varint: varint(); return;
    case Kind::fixed64: left = 8; break;
    case Kind::fixed32: left = 4; break;
    case Kind::sized: left = varint(); break;
    default: refuse_damage();
  }
  if (left > end_ - position_) refuse_damage();
  std::array<char, 4096> dropped;
  for (; left > dropped.size(); left -= dropped.size()) read(dropped.data(), dropped.size());
  read(dropped.data(), left);
}

std::int64_t WireReader::integer() {
  consume(Kind::varint);
  return static_cast<std::int64_t>(varint());
}

float WireReader::real() {
  consume(Kind::fixed32);
  float value = 0;
  read(&value, sizeof value);
  return value;
}

std::string WireReader::text() {
  std::string found = bytes();
  if (!is_text(found)) fail("the file is damaged: a name in it is not text");
  return found;
}

std::string WireReader::bytes() {
  std::string found;
  bytes([&](std::size_t size) -> void* { return found.append(size, '\0').data(); });
  return found;
}

void WireReader::bytes(FunctionRef<void*(std::size_t)> place) {
  const std::size_t size = length();
  read(place(size), size);
}

void WireReader::integers(FunctionRef<void(std::int64_t)> take) {
  if (kind_ == Kind::varint) return take(integer());
  const std::size_t size = length();
  const std::uint64_t outer_end = std::exchange(end_, position_ + size);
  while (position_ < end_) take(static_cast<std::int64_t>(varint()));
  end_ = outer_end;
}

void WireReader::fixed(std::size_t width, FunctionRef<void*(std::size_t)> place) {
  std::size_t size = width;
  if (kind_ == Kind::sized) {
    size = length();
  } else {
    consume(width == 4 ? Kind::fixed32 : Kind::fixed64);
  }
  if (size % width != 0) refuse_damage();
  read(place(size), size);
}

void WireReader::consume(Kind expected) {
  if (std::exchange(kind_, Kind::consumed) != expected) refuse_damage();
}

std::uint64_t WireReader::varint() {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && position_ < end_; shift += 7) {
    const int byte = stream_.sbumpc();
    if (byte == std::streambuf::traits_type::eof()) break;
    ++position_;
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  refuse_damage();
}

std::size_t WireReader::length() {
  consume(Kind::sized);
  const std::uint64_t size = varint();
  if (size > end_ - position_) refuse_damage();
  if (++parts_ > most_parts) fail("it has more names and messages than the limit of ", most_parts);
  return size;
}

void WireReader::read(void* to, std::size_t count) {
  const auto wanted = static_cast<std::streamsize>(count);
  if (count > end_ - position_ || stream_.sgetn(static_cast<char*>(to), wanted) != wanted)
    refuse_damage();
  position_ += count;
}

bool is_text(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const auto lead = static_cast<std::uint8_t>(bytes[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    std::uint32_t code = lead & (0x7f >> length);
    for (int taken = 1; taken < length; ++taken, ++at) {
      if (at == bytes.size() || (bytes[at] & 0xc0) != 0x80) return false;
      code = code << 6 | (bytes[at] & 0x3f);
    }
    const std::uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
    if (code < least || code > 0x10ffff || code >> 11 == 0xd800 >> 11) return false;
  }
  return true;
}

}  // namespace faltung::onnx
