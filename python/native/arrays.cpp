#include "arrays.hpp"

#include <bit>
#include <optional>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

namespace faltung::python {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

/// NumPy has no bfloat16, so such arrays travel under this record of two bytes.
PyArray_Descr* bfloat16 = nullptr;

std::optional<DType> dtype_of_array(PyArrayObject* array) {
  switch (PyArray_TYPE(array)) {
    case NPY_FLOAT32: return DType::float32;
    case NPY_FLOAT64: return DType::float64;
    case NPY_FLOAT16: return DType::float16;
    default:
      return PyArray_DESCR(array) == bfloat16 ? std::optional(DType::bfloat16) : std::nullopt;
  }
}

/// A new reference.
PyArray_Descr* descriptor_of(DType dtype) {
  if (dtype == DType::bfloat16) return reinterpret_cast<PyArray_Descr*>(Py_NewRef(bfloat16));
  return PyArray_DescrFromType(dtype == DType::float32   ? NPY_FLOAT32
                               : dtype == DType::float64 ? NPY_FLOAT64
                                                         : NPY_FLOAT16);
}

}  // namespace

void import_numpy(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::list fields;
  fields.append(nb::make_tuple("bfloat16", "u2"));
  if (PyArray_DescrAlignConverter(fields.ptr(), &bfloat16) == 0) throw nb::python_error();
  module.attr("BFLOAT16") = nb::handle(reinterpret_cast<PyObject*>(bfloat16));
}

bool is_usable(nb::handle object, bool written) {
  if (!PyArray_CheckExact(object.ptr())) return false;
  PyArrayObject* array = as_array(object);
  return dtype_of_array(array) && PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array) &&
         (!written || PyArray_ISWRITEABLE(array));
}

MutableView view_of(nb::handle array) {
  PyArrayObject* given = as_array(array);
  MutableView view;
  view.data = PyArray_SIZE(given) > 0 ? PyArray_DATA(given) : nullptr;
  view.dtype = dtype_of_array(given).value_or(DType::float32);
  const int shift = std::countr_zero<std::uint64_t>(size_of(view.dtype));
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
  nb::object result = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, descriptor_of(view.dtype), view.shape.size(),
                           shape.data(), strides.data(), view.data, NPY_ARRAY_WRITEABLE, nullptr));
  if (!result || PyArray_SetBaseObject(as_array(result), owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return result;
}

}  // namespace faltung::python
