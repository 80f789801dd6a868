// Reads the structs of the C interface. Each function throws ValueError, with the argument's name,
// for what it cannot read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "core/text.hpp"
#include "faltung/conv.hpp"
#include "faltung/faltung.h"
#include "faltung/matmul.hpp"
#include "faltung/options.hpp"

namespace faltung::c {

template <class T>
T& required(std::string_view name, T* pointer) {
  if (pointer == nullptr) fail(name, " is NULL");
  return *pointer;
}

/// The size that each struct had in its first release. No caller knows fewer fields.
template <class Struct>
inline constexpr std::size_t first_size = 0;
template <>
inline constexpr std::size_t first_size<faltung_array> = offsetof(faltung_array, strides) +
                                                         sizeof(faltung_array::strides);
template <>
inline constexpr std::size_t first_size<faltung_options> = offsetof(faltung_options, isa) +
                                                           sizeof(faltung_options::isa);
template <>
inline constexpr std::size_t first_size<faltung_call> = offsetof(faltung_call, explain) +
                                                        sizeof(faltung_call::explain);
template <>
inline constexpr std::size_t first_size<faltung_conv_params> =
    offsetof(faltung_conv_params, pool_padding) + sizeof(faltung_conv_params::pool_padding);
template <>
inline constexpr std::size_t first_size<faltung_matmul_params> =
    offsetof(faltung_matmul_params, slope) + sizeof(faltung_matmul_params::slope);

/// Returns the fields that the caller knows, and takes the others from `initial`. A field that a
/// later release adds must start as 0, so any other value there asks for something that this
/// library cannot do.
template <class Struct>
Struct read_struct(std::string_view name, const Struct* given, Struct initial) {
  if (given == nullptr) return initial;
  // A tag that claims more than this is taken for uninitialised memory.
  constexpr std::size_t largest = 4096;
  const std::size_t size = given->tag - (FALTUNG_TAG(Struct) - sizeof(Struct));
  if (size < first_size<Struct> || size > largest)
    fail(name, " has the tag ", given->tag, "; start the struct from its FALTUNG_..._INIT");
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  const std::size_t known = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; }))
    fail(name, " sets a field that Faltung ", faltung_version(), " does not have yet");
  std::memcpy(&initial, given, known);
  return initial;
}

/// Returns the array's view, even if its strides have not been set. to_view() refuses that.
MutableView to_shaped_view(std::string_view name, const faltung_array* array);
MutableView to_view(std::string_view name, const faltung_array* array);
Options to_options(const faltung_options* options);

/// `weight` tells how many spatial axes there are.
ConvParams to_params(const faltung_conv_params* params, const View& weight);
MatmulParams to_params(const faltung_matmul_params* params);

/// Writes the type, the shape and the strides into `array`, and leaves its data as it is.
void describe(faltung_array* array, DType dtype, const Dims& shape, const Dims& strides);

}  // namespace faltung::c
