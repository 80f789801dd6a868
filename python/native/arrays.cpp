#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

namespace faltung::python {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_usable(nb::handle object, bool written) {
  if (!PyArray_CheckExact(object.ptr())) return false;
  PyArrayObject* array = as_array(object);
  const int type = PyArray_TYPE(array);
  return (type == NPY_FLOAT32 || type == NPY_FLOAT64) && PyArray_ISALIGNED(array) &&
         PyArray_ISNOTSWAPPED(array) && (!written || PyArray_ISWRITEABLE(array));
}

MutableView view_of(nb::handle array) {
  PyArrayObject* given = as_array(array);
  MutableView view;
  view.data = PyArray_SIZE(given) > 0 ? PyArray_DATA(given) : nullptr;
  view.dtype = PyArray_TYPE(given) == NPY_FLOAT32 ? DType::float32 : DType::float64;
  const int shift = view.dtype == DType::float32 ? 2 : 3;
  for (int axis = 0; axis < PyArray_NDIM(given); ++axis) {
    view.shape.push_back(PyArray_DIM(given, axis));
    view.strides.push_back(PyArray_STRIDE(given, axis) >> shift);
  }
  return view;
}

nb::object to_numpy(Array&& array) {
  const auto* kept = new Array(std::move(array));
  nb::capsule owner(kept, [](void* held) noexcept { delete static_cast<Array*>(held); });
  const MutableView& view = kept->view();
  std::array<npy_intp, max_rank> shape;
  std::array<npy_intp, max_rank> strides;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    shape[axis] = view.shape[axis];
    strides[axis] = view.strides[axis] * size_of(view.dtype);
  }
  nb::object result =
      nb::steal(PyArray_New(&PyArray_Type, view.shape.size(), shape.data(),
                            view.dtype == DType::float32 ? NPY_FLOAT32 : NPY_FLOAT64,
                            strides.data(), view.data, 0, NPY_ARRAY_WRITEABLE, nullptr));
  if (!result || PyArray_SetBaseObject(as_array(result), owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return result;
}

}  // namespace faltung::python
