// Element types, and tensors that own their memory.
#pragma once

#include "core/types.hpp"
#include "faltung/graph.hpp"

namespace faltung {

/// From NumPy's name for it. Throws TypeError for any other.
DType parse_element_type(std::string_view name);

}  // namespace faltung

namespace faltung::graph {

/// By ONNX's number for it. None for those that a network cannot hold.
std::optional<DType> element_type_of(Index onnx_code);

/// Throws ValueError if it is more than max_tensor_bytes, or would be with 1 for each size of 0.
/// So no size is above 2^34, and none overflows when it is multiplied by a bounded() number.
std::size_t count_bytes(DType type, const Dims& shape);

/// Dense, and of this type.
Tensor converted(const Tensor& tensor, DType type);

/// From its first element in memory to its last.
std::size_t spanned_bytes(const Tensor& tensor);

/// Throws ValueError unless it can be read.
void check_tensor(std::string_view name, const Tensor& tensor);

}  // namespace faltung::graph
