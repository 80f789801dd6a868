// Implements Tensor, and the checks and conversions of a network's tensors.
#include "graph/elements.hpp"

#include <cstdlib>
#include <cstring>

#include "api/views.hpp"
#include "core/text.hpp"
#include "graph/item.hpp"
#include "graph/steps/emit.hpp"

namespace faltung {
namespace {

template <class T>
std::vector<T> elements_of(const Tensor& tensor, DType type) {
  const Tensor dense = graph::converted(tensor, type);
  const auto* first = static_cast<const T*>(dense.data);
  return {first, first + count_elements("the tensor", dense.shape)};
}

}  // namespace

DType parse_element_type(std::string_view name) {
  if (const auto type = find_dtype(&TypeFacts::name, name)) return *type;
  fail<TypeError>("a network cannot hold ", name,
                  "; it takes floating-point numbers of 16 to 64 bits, integers and bool");
}

Tensor::Tensor(const View& view)
    : data(view.data), type(view.dtype), shape(view.shape), strides(view.strides) {
  if (view.location.is_gpu())
    fail("an array is on ", to_string(view.location), "; networks run only on the cpu");
}

Tensor::Tensor(const Array& array) : Tensor(View(array)) { owner = std::make_shared<Array>(array); }

Tensor Tensor::of(const std::vector<Index>& values) {
  const auto held = std::make_shared<std::vector<Index>>(values);
  Tensor tensor(held->data(), DType::int64, {std::ssize(values)});
  tensor.owner = held;
  return tensor;
}

Tensor Tensor::scalar(double value, DType type) {
  return graph::converted(Tensor(&value, DType::float64, {}), type);
}

View Tensor::view() const {
  if (!is_float(type)) fail<TypeError>("a View cannot hold ", name_of(type));
  return {data, type, shape, strides};
}

std::vector<double> Tensor::reals() const { return elements_of<double>(*this, DType::float64); }
std::vector<Index> Tensor::integers() const { return elements_of<Index>(*this, DType::int64); }

namespace graph {

std::optional<DType> element_type_of(Index onnx_code) {
  return find_dtype(&TypeFacts::onnx_code, onnx_code);
}

std::size_t count_bytes(DType type, const Dims& shape) {
  if (size_of(type) == 0) refuse_type(static_cast<std::int64_t>(type));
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

const Tensor& tensor_in(const Item& item, std::string_view role) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) return *tensor;
  fail(role, std::holds_alternative<Sequence>(item) ? " is a sequence" : " is missing",
       ", where a tensor is needed");
}

Tensor converted(const Tensor& tensor, DType type, bool recurs) {
  check_tensor("the tensor", tensor);
  Emitter now(Emitter::Mode::eager, recurs);
  const Slot to = now.temporary(type, tensor.shape);
  copy(now, to, now.constant(tensor));
  return now.tensor(to);
}

bool is_dense(const Tensor& tensor) {
  const Slot slot = {{}, tensor.type, tensor.shape, tensor.strides};
  return slot.is({{}, tensor.type, tensor.shape, dense_strides(tensor.shape)});
}

std::size_t spanned_bytes(const Tensor& tensor) {
  Index span = 1;
  for (int axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    span += (tensor.shape[axis] - 1) * std::abs(tensor.strides[axis]);
  }
  return static_cast<std::size_t>(span * size_of(tensor.type));
}

void check_port(const Port& port) {
  Dims least;
  for (const Index size : port.shape.value_or(Dims{})) least.push_back(size == any_size ? 1 : size);
  count_bytes(port.type, least);
  if (!port.axis_names.empty() && std::ssize(port.axis_names) != least.size())
    fail("the input '", port.name, "' needs a name for each of its axes, or for none");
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
