// Implements Array, which owns dense memory on the CPU or a GPU, and its copies and casts.
#include "faltung/array.hpp"

#include "api/enumerations.hpp"
#include "api/views.hpp"
#include "core/text.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host_memory.hpp"
#include "runtime/out_of_memory.hpp"

namespace faltung {
namespace {

/// Returns whether calls on integers have arrays of this type, and else checks it.
bool check_array_type(std::string_view name, DType dtype, const Location& location) {
  if (!location.is_gpu() && (is_byte(dtype) || dtype == DType::int32)) return true;
  check_dtype(name, dtype, location.is_gpu() ? "" : ", uint8, int8, int32");
  return false;
}

}  // namespace

void Dims::refuse_rank() { fail("an array can have at most ", max_rank, " axes"); }

Dims dense_strides(const Dims& shape, Layout layout) {
  constexpr std::array<std::string_view, 2> layout_names = {"channels_first", "channels_last"};
  check_enumerator(layout, layout_names, "layout");
  count_elements("the array", shape);
  const bool interleaved = layout == Layout::channels_last && shape.size() > 2;
  Dims strides = shape;
  Index stride = interleaved ? std::max<Index>(shape[1], 1) : 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (interleaved && axis == 1) {
      strides[axis] = 1;
    } else {
      strides[axis] = stride;
      stride *= std::max<Index>(shape[axis], 1);
    }
  }
  return strides;
}

Array::Array(DType dtype, const Dims& shape, Layout layout)
    : Array(dtype, shape, dense_strides(shape, layout)) {}

Array::Array(DType dtype, const Dims& shape, const Dims& strides, Location location)
    : view_(nullptr, dtype, shape, strides, location) {
  check_array_type("the array", dtype, location);
  check_enumerator(location.device, device_names, "the array's device");
  const Index count = count_elements("the array", shape);
  bool dense = strides.size() == shape.size();
  Index last = 0;
  for (int axis = 0; dense && count > 0 && axis < shape.size(); ++axis) {
    dense = shape[axis] == 1 || (strides[axis] > 0 && strides[axis] <= count / shape[axis]);
    last += dense ? (shape[axis] - 1) * strides[axis] : 0;
  }
  if (!dense || (count > 0 && last != count - 1)) {
    fail("the strides ", strides, " are not those of a dense array of the shape ", shape);
  }
  const auto bytes = static_cast<std::size_t>(count * size_of(dtype));
  try {
    memory_ =
        location.is_gpu() ? allocate_on_gpu(view_, bytes) : allocate_result(bytes, "an array");
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(concat("an array of the shape ", shape,
                             location.is_gpu() ? " on " + to_string(location) : ""),
                      bytes);
  }
  view_.data = memory_.get();
}

Array Array::copy_of(const View& source, Layout layout) {
  return cast(source, source.dtype, layout);
}

Array Array::cast(const View& source, DType dtype, Layout layout) {
  const bool from_integers = check_array_type("source", source.dtype, source.location);
  from_integers ? check_form("source", source) : check_view("source", source, "source", source);
  const bool integers = check_array_type("the copy", dtype, source.location) || from_integers;
  if (dtype != source.dtype &&
      (integers || (dtype != sum_type(source.dtype) && source.dtype != sum_type(dtype)))) {
    fail<TypeError>("there is no cast from ", name_of(source.dtype), " to ", name_of(dtype),
                    "; one of the two must be float32, and the other have 16 bits");
  }
  if (dtype != source.dtype && source.location.is_gpu())
    fail<TypeError>("source is on ", to_string(source.location), "; only the CPU casts");
  Array copy(dtype, source.shape, dense_strides(source.shape, layout), source.location);
  if (source.data == nullptr && copy.size() > 0) fail("the array to copy has a null pointer");
  copy_elements(source, copy.view());
  return copy;
}

Index Array::size() const { return memory_ ? count_elements("the array", shape()) : 0; }

void Array::refuse_moved_from() {
  fail("this Array has been moved from; assign an array to it before using it");
}

void* Array::data_as(DType wanted) const {
  if (wanted != dtype()) {
    fail<TypeError>("the array holds ", name_of(dtype()), ", not ", name_of(wanted));
  }
  if (view_.location.is_gpu())
    fail("the array is on ", to_string(view_.location),
         ", where the CPU cannot reach its elements");
  return view().data;
}

Index Array::offset_of(const Dims& index) const {
  bool inside = view().data != nullptr && index.size() == shape().size();
  Index offset = 0;
  for (int axis = 0; inside && axis < index.size(); ++axis) {
    inside = index[axis] >= 0 && index[axis] < shape()[axis];
    offset += inside ? index[axis] * strides()[axis] : 0;
  }
  if (!inside) fail("the index ", index, " is outside the shape ", shape());
  return offset;
}

}  // namespace faltung
