// Declares the element types of networks, and helpers for tensors that own their memory.
#pragma once

#include <algorithm>

#include "core/types.hpp"
#include "faltung/graph.hpp"

namespace faltung {

/// Returns the type that NumPy calls so. Throws TypeError for any other name.
DType parse_element_type(std::string_view name);

}  // namespace faltung

namespace faltung::graph {

/// Returns the type with this ONNX number, or nothing if a network cannot hold that type.
std::optional<DType> element_type_of(Index onnx_code);

/// Returns the type whose elements are of the C++ type T.
template <class T>
consteval DType type_of() {
  return *std::ranges::find_if(all_dtypes, [](DType type) {
    return with_type(type, []<class Other>(Other) { return std::same_as<T, Other>; });
  });
}

/// Returns the size of a dense tensor. Throws ValueError if it is more than max_tensor_bytes, or
/// would be with 1 for each size of 0. So no size is above 2^34, and none overflows when it is
/// multiplied by a bounded() number.
std::size_t count_bytes(DType type, const Dims& shape);

/// Returns a dense copy of the tensor in this type. For `recurs`, see Emitter.
Tensor converted(const Tensor& tensor, DType type, bool recurs = false);

/// Returns whether the elements lie in row-major order, without gaps.
bool is_dense(const Tensor& tensor);

/// Returns the number of bytes from the tensor's first element in memory to the end of its last.
std::size_t spanned_bytes(const Tensor& tensor);

/// Throws ValueError unless some tensor could have the input's declared shape.
void check_port(const Port& port);

/// Throws ValueError unless the tensor's shape, strides and pointer let it be read.
void check_tensor(std::string_view name, const Tensor& tensor);

}  // namespace faltung::graph
