// What a network takes and gives: arrays that may also hold integers.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "faltung/array.hpp"

namespace faltung {

/// Networks name the type of a tensor's elements as ONNX does.
using ElementType = DType;

/// A strided view of elements of any type. Copies share the elements.
struct Tensor {
  const void* data = nullptr;
  ElementType type = ElementType::float32;
  Dims shape;
  Dims strides;

  /// This keeps the elements alive. It is null if they are the caller's.
  std::shared_ptr<const void> owner;

  Tensor() = default;
  Tensor(const void* first, ElementType element, const Dims& sizes)
      : data(first), type(element), shape(sizes), strides(dense_strides(sizes)) {}
  Tensor(const View& view);
  Tensor(const Array& array);

  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;
  ~Tensor() = default;

  /// The elements may go with their owner, so a move leaves a null `data`, which calls refuse.
  Tensor(Tensor&& other) noexcept { *this = std::move(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    data = std::exchange(other.data, nullptr);
    type = other.type;
    shape = other.shape;
    strides = other.strides;
    owner = std::move(other.owner);
    return *this;
  }

  /// Returns a vector of int64, the form in which operators take shapes and axes.
  static Tensor of(const std::vector<Index>& values);

  /// Returns a tensor that has one element and no axes.
  static Tensor scalar(double value, ElementType type = ElementType::float32);

  /// Throws TypeError unless the tensor holds floating-point numbers.
  View view() const;

  /// These return copies of the elements, with the last axis running fastest.
  std::vector<double> reals() const;
  std::vector<Index> integers() const;
};

}  // namespace faltung
