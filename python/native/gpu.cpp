// Runs the entries on a framework's CUDA arrays, on its stream and with its allocator.
#include "gpu.hpp"

#include <bit>

#include "api/settings.hpp"
#include "bindings.hpp"
#include "faltung/errors.hpp"
#include "faltung/gpu.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

using nb::handle;

/// The view of a CUDA array. It owns nothing: the caller holds the array for as long as the call
/// lasts.
struct GpuView {
  MutableView view;
};

PyTypeObject* gpu_view_type = nullptr;

void* to_pointer(handle address) { return std::bit_cast<void*>(nb::cast<std::uintptr_t>(address)); }

Dims to_dims(handle numbers) {
  Dims dims;
  for (const handle number : nb::cast<nb::tuple>(numbers)) dims.push_back(nb::cast<Index>(number));
  return dims;
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(dims.size()));
  if (!tuple) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return tuple;
}

MutableView to_view(const nb::tuple& fields) {
  return {to_pointer(fields[0]),
          to_dtype(nb::cast<std::int64_t>(fields[1])),
          to_dims(fields[2]),
          to_dims(fields[3]),
          {Device::cuda, nb::cast<int>(fields[4])}};
}

class ScopedTf32 {
 public:
  explicit ScopedTf32(const nb::object& allowed)
      : outer_(set_framework_tf32({nb::cast<bool>(allowed[0]), nb::cast<bool>(allowed[1])})) {}
  ~ScopedTf32() { set_framework_tf32(outer_); }
  ScopedTf32(const ScopedTf32&) = delete;
  ScopedTf32& operator=(const ScopedTf32&) = delete;

 private:
  Tf32 outer_;
};

/// PyTorch or CuPy, as five Python functions. _native.pyi says what they take and give.
class Framework final : public GpuAllocator {
 public:
  Framework(handle describe, handle stream, handle allocate, handle idle_bytes, handle tf32)
      : describe_(nb::borrow(describe)),
        stream_(nb::borrow(stream)),
        allocate_(nb::borrow(allocate)),
        idle_bytes_(nb::borrow(idle_bytes)),
        tf32_(nb::borrow(tf32)) {}

  std::shared_ptr<void> allocate(const View& like) override {
    const GilHeld lock;
    const nb::object made = allocate_(to_tuple(like.shape), to_tuple(like.strides),
                                      static_cast<int>(like.dtype), like.location.index);
    if (made.is_none()) return nullptr;
    const auto pair = nb::cast<nb::tuple>(made);
    void* memory = to_pointer(pair[1]);
    return {memory, OwnerDeleter{nb::borrow(pair[0]).release()}};
  }

  std::size_t idle_bytes(int index) override {
    const GilHeld lock;
    return nb::cast<std::size_t>(idle_bytes_(index));
  }

  nb::object within(int index, handle function) {
    const ScopedStream scope(to_pointer(stream_(index)), this);
    return function();
  }

  nb::object call(handle entry, handle input, handle weight, handle bias, handle residual,
                  handle out, handle settings) {
    const std::array given = {input, weight, bias, residual, out};
    std::array<nb::object, given.size()> views;
    for (std::size_t at = 0; at < given.size(); ++at) {
      views[at] = view_or_number(given[at]);
      if (!views[at]) return nb::borrow(Py_NotImplemented);
    }
    const MutableView* leader = gpu_view_of(views[0]);
    if (leader == nullptr) return nb::borrow(Py_NotImplemented);
    const ScopedStream scope(to_pointer(stream_(leader->location.index)), this);
    const ScopedTf32 precision(tf32_());
    const nb::object result = entry(views[0], views[1], views[2], views[3], views[4], settings);
    return result.is(views[4]) ? nb::borrow(out) : result;
  }

 private:
  /// Returns None or a number as it is, and a GpuView for an array. The object is null if the
  /// framework cannot describe the operand.
  nb::object view_or_number(handle operand) const {
    if (operand.is_none() || PyFloat_Check(operand.ptr())) return nb::borrow(operand);
    const nb::object fields = describe_(operand);
    if (fields.is_none()) return {};
    return nb::cast(GpuView{to_view(nb::cast<nb::tuple>(fields))});
  }

  nb::object describe_;
  nb::object stream_;
  nb::object allocate_;
  nb::object idle_bytes_;
  nb::object tf32_;
};

}  // namespace

const MutableView* gpu_view_of(handle object) {
  return Py_TYPE(object.ptr()) == gpu_view_type ? &nb::inst_ptr<GpuView>(object)->view : nullptr;
}

nb::object framework_array_of(const Array& array) {
  const OwnerDeleter* deleter = std::get_deleter<OwnerDeleter>(array.memory());
  if (deleter == nullptr) throw DeviceError("a result on a GPU needs PyTorch's or CuPy's memory");
  return nb::borrow(deleter->owner);
}

void bind_gpu(nb::module_& module) {
  gpu_view_type = reinterpret_cast<PyTypeObject*>(nb::class_<GpuView>(module, "GpuView").ptr());
  const auto any = [] { return nb::arg().none(); };
  nb::class_<Framework>(module, "Framework")
      .def(nb::init<handle, handle, handle, handle, handle>())
      .def("within", &Framework::within)
      .def("call", &Framework::call, any(), any(), any(), any(), any(), any(), any());
}

}  // namespace faltung::python
