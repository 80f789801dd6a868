// What the library knows about each DType, and the types of a problem's operands.
//
// No switch over a DType has a default, and the build makes a missing case an error. So the
// compiler lists every place that a new type has to visit.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "faltung/array.hpp"

namespace faltung {

enum class TypeKind : std::uint8_t { floating, signed_integer, unsigned_integer, boolean };

struct TypeFacts {
  TypeKind kind;
  std::string_view name;  ///< NumPy's name for the type.
  std::string_view word;  ///< The type's name in a problem line.
  int onnx_code;
};

/// Throws the TypeError for a number that is no DType.
[[noreturn]] void refuse_type(std::int64_t number);

constexpr TypeFacts facts_of(DType dtype) {
  using enum TypeKind;
  switch (dtype) {
    case DType::float32: return {floating, "float32", "f32", 1};
    case DType::float64: return {floating, "float64", "f64", 11};
    case DType::float16: return {floating, "float16", "f16", 10};
    case DType::bfloat16: return {floating, "bfloat16", "bf16", 16};
    case DType::int8: return {signed_integer, "int8", "s8", 3};
    case DType::int16: return {signed_integer, "int16", "s16", 5};
    case DType::int32: return {signed_integer, "int32", "s32", 6};
    case DType::int64: return {signed_integer, "int64", "s64", 7};
    case DType::uint8: return {unsigned_integer, "uint8", "u8", 2};
    case DType::uint16: return {unsigned_integer, "uint16", "u16", 4};
    case DType::uint32: return {unsigned_integer, "uint32", "u32", 12};
    case DType::uint64: return {unsigned_integer, "uint64", "u64", 13};
    case DType::boolean: return {boolean, "bool", "bool", 9};
  }
  refuse_type(static_cast<std::int64_t>(dtype));
}

inline constexpr std::array all_dtypes = [] {
  std::array<DType, 13> all{};
  static_assert(size_of(DType{all.size()}) == 0, "a new type makes the list longer");
  for (std::size_t number = 0; number < all.size(); ++number)
    all[number] = DType{static_cast<std::uint8_t>(number)};
  return all;
}();

/// Returns the type with this number, which may come from outside. Throws TypeError if none has it.
inline DType to_dtype(std::int64_t number) {
  if (number < 0 || number >= std::ssize(all_dtypes)) refuse_type(number);
  return all_dtypes[number];
}

/// Returns the type whose fact is `value`, as in find_dtype(&TypeFacts::name, "int8").
template <class Fact, class Value>
std::optional<DType> find_dtype(Fact TypeFacts::*fact, const Value& value) {
  for (const DType dtype : all_dtypes) {
    if (facts_of(dtype).*fact == value) return dtype;
  }
  return std::nullopt;
}

constexpr bool is_float(DType dtype) { return facts_of(dtype).kind == TypeKind::floating; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
constexpr bool is_byte(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

/// Returns visit(T{}), where T is the C++ type of an element.
template <class Visit>
constexpr decltype(auto) with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::float16: return visit(Float16{});
    case DType::bfloat16: return visit(BFloat16{});
    case DType::int8: return visit(std::int8_t{});
    case DType::int16: return visit(std::int16_t{});
    case DType::int32: return visit(std::int32_t{});
    case DType::int64: return visit(std::int64_t{});
    case DType::uint8: return visit(std::uint8_t{});
    case DType::uint16: return visit(std::uint16_t{});
    case DType::uint32: return visit(std::uint32_t{});
    case DType::uint64: return visit(std::uint64_t{});
    case DType::boolean: return visit(bool{});
  }
  refuse_type(static_cast<std::int64_t>(dtype));
}

/// Throws the TypeError for a type that has no convolutions and products.
[[noreturn]] void refuse_non_float(DType dtype);

/// Does what with_type() does, for code that has only the four floating-point types.
template <class Visit>
constexpr decltype(auto) with_float_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::float16: return visit(Float16{});
    case DType::bfloat16: return visit(BFloat16{});
    case DType::int8:
    case DType::int16:
    case DType::int32:
    case DType::int64:
    case DType::uint8:
    case DType::uint16:
    case DType::uint32:
    case DType::uint64:
    case DType::boolean: break;
  }
  refuse_non_float(dtype);
}

/// Returns the type in which products of such elements are summed.
constexpr DType sum_type(DType stored) {
  if (is_byte(stored)) return DType::int32;
  return with_float_type(
      stored, []<class T>(T) { return std::same_as<T, double> ? DType::float64 : DType::float32; });
}

/// The types of a problem's operands, which are named as in Operands.
///
/// An integer problem has an input of uint8 or int8, and sums of int32. Its weight is int8, or
/// int16 from -255 to 255, which is what remains of 8 bits once a zero point is taken off. Its
/// output and its residual are int32, float32, uint8 or int8; see core/quantization.hpp.
struct Types {
  DType input = DType::float32;
  DType weight = DType::float32;
  DType sums = DType::float32;  ///< Floating-point scratch and packed weights have this type too.
  DType residual = DType::float32;
  DType output = DType::float32;

  /// Returns the types of a plain call whose input has this type.
  static constexpr Types all(DType stored) {
    if (is_byte(stored)) return {stored, DType::int8, DType::int32, DType::int32, DType::int32};
    return {stored, stored, sum_type(stored), stored, stored};
  }

  constexpr bool are_integers() const { return sums == DType::int32; }

  friend bool operator==(const Types&, const Types&) = default;
};

}  // namespace faltung
