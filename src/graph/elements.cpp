#include "graph/elements.hpp"

#include <cstdlib>
#include <cstring>

#include "api/views.hpp"
#include "core/text.hpp"
#include "graph/steps/steps.hpp"
#include "runtime/host_memory.hpp"

namespace faltung {
namespace {

struct TypeFacts {
  std::string_view name;
  Index bytes;
  Index onnx_code;
};

constexpr auto facts = std::to_array<TypeFacts>({{"float32", 4, 1},
                                                 {"float64", 8, 11},
                                                 {"float16", 2, 10},
                                                 {"bfloat16", 2, 16},
                                                 {"int8", 1, 3},
                                                 {"int16", 2, 5},
                                                 {"int32", 4, 6},
                                                 {"int64", 8, 7},
                                                 {"uint8", 1, 2},
                                                 {"uint16", 2, 4},
                                                 {"uint32", 4, 12},
                                                 {"uint64", 8, 13},
                                                 {"bool", 1, 9}});

const TypeFacts& facts_of(ElementType type) {
  const auto number = static_cast<std::size_t>(type);
  if (number >= facts.size()) fail<TypeError>("there is no element type with the number ", number);
  return facts[number];
}

template <class Key, class Field>
std::optional<ElementType> find_type(const Key& key, Field field) {
  const auto found = std::ranges::find(facts, key, field);
  if (found == facts.end()) return std::nullopt;
  return static_cast<ElementType>(found - facts.begin());
}

template <class T>
std::vector<T> elements_of(const Tensor& tensor, ElementType type) {
  const Tensor dense = graph::converted(tensor, type);
  const auto* first = static_cast<const T*>(dense.data);
  return {first, first + count_elements("the tensor", dense.shape)};
}

}  // namespace

Index size_of(ElementType type) { return facts_of(type).bytes; }
std::string_view name_of(ElementType type) { return facts_of(type).name; }

ElementType parse_element_type(std::string_view name) {
  if (const auto type = find_type(name, &TypeFacts::name)) return *type;
  fail<TypeError>("a network cannot hold ", name,
                  "; it takes floating-point numbers of 16 to 64 bits, whole numbers and bool");
}

Tensor::Tensor(const View& view)
    : data(view.data),
      type(static_cast<ElementType>(view.dtype)),
      shape(view.shape),
      strides(view.strides) {
  if (view.location.is_gpu())
    fail("an array is on ", to_string(view.location), "; networks run only on the cpu");
}

Tensor::Tensor(const Array& array) : Tensor(View(array)) { owner = std::make_shared<Array>(array); }

Tensor Tensor::of(const std::vector<Index>& values) {
  const auto held = std::make_shared<std::vector<Index>>(values);
  Tensor tensor(held->data(), ElementType::int64, {std::ssize(values)});
  tensor.owner = held;
  return tensor;
}

Tensor Tensor::scalar(double value, ElementType type) {
  return graph::converted(Tensor(&value, ElementType::float64, {}), type);
}

View Tensor::view() const {
  if (!graph::is_float(type)) fail<TypeError>("a View cannot hold ", name_of(type));
  return {data, static_cast<DType>(type), shape, strides};
}

std::vector<double> Tensor::reals() const {
  return elements_of<double>(*this, ElementType::float64);
}
std::vector<Index> Tensor::integers() const {
  return elements_of<Index>(*this, ElementType::int64);
}

namespace graph {

std::optional<ElementType> element_type_of(Index onnx_code) {
  return find_type(onnx_code, &TypeFacts::onnx_code);
}

std::size_t count_bytes(ElementType type, const Dims& shape) {
  const auto bytes = static_cast<std::size_t>(count_elements("a tensor", shape) * size_of(type));
  auto filled = static_cast<std::size_t>(size_of(type));
  for (const Index size : shape) filled *= std::max<Index>(size, 1);
  if (filled > max_tensor_bytes) {
    fail("a tensor of the shape ", shape, " would take ", filled >> 30, " GiB",
         bytes == 0 ? " if it were not empty" : "", ", and the limit is ", max_tensor_bytes >> 30,
         " GiB");
  }
  return bytes;
}

Tensor allocate_tensor(ElementType type, const Dims& shape) {
  Tensor tensor(nullptr, type, shape);
  tensor.owner = allocate_result(count_bytes(type, shape), "a tensor");
  tensor.data = tensor.owner.get();
  return tensor;
}

Tensor converted(const Tensor& tensor, ElementType type) {
  check_tensor("the tensor", tensor);
  Emitter now(Emitter::Mode::eager);
  const Slot to = now.temporary(type, tensor.shape);
  copy(now, to, now.constant(tensor));
  return now.tensor(to);
}

std::size_t spanned_bytes(const Tensor& tensor) {
  Index span = 1;
  for (int axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    span += (tensor.shape[axis] - 1) * std::abs(tensor.strides[axis]);
  }
  return static_cast<std::size_t>(span * size_of(tensor.type));
}

void check_tensor(std::string_view name, const Tensor& tensor) {
  check_strides(name, tensor.shape, tensor.strides);
  if (count_bytes(tensor.type, tensor.shape) > 0 && tensor.data == nullptr)
    fail(name, " has the shape ", tensor.shape, " but its pointer is null");
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
  if (!is_float(tensor.type) && address % size_of(tensor.type) != 0)
    fail(name, " is not aligned to its elements of ", size_of(tensor.type), " bytes");
}

}  // namespace graph
}  // namespace faltung
