// Converts between NumPy's arrays and the library's views and arrays, through NumPy's C interface.
#include "arrays.hpp"

#include <bit>
#include <optional>

#include "faltung/errors.hpp"
#include "gpu.hpp"
#include "threads.hpp"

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
    case NPY_INT8: return DType::int8;
    case NPY_UINT8: return DType::uint8;
    case NPY_INT32: return DType::int32;
    default:
      return PyArray_DESCR(array) == bfloat16 ? std::optional(DType::bfloat16) : std::nullopt;
  }
}

/// Returns whether the array's strides are multiples of its elements' size. Those of a field of a
/// packed record are not.
bool has_element_strides(PyArrayObject* array) {
  npy_intp strides = 0;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) > 1) strides |= PyArray_STRIDE(array, axis);
  }
  return (strides & (PyArray_ITEMSIZE(array) - 1)) == 0;
}

/// Returns NumPy's number for the type.
int type_number_of(DType type) {
  switch (type) {
    case DType::float32: return NPY_FLOAT32;
    case DType::float64: return NPY_FLOAT64;
    case DType::float16: return NPY_FLOAT16;
    case DType::bfloat16: break;
    case DType::int8: return NPY_INT8;
    case DType::int16: return NPY_INT16;
    case DType::int32: return NPY_INT32;
    case DType::int64: return NPY_INT64;
    case DType::uint8: return NPY_UINT8;
    case DType::uint16: return NPY_UINT16;
    case DType::uint32: return NPY_UINT32;
    case DType::uint64: return NPY_UINT64;
    case DType::boolean: return NPY_BOOL;
  }
  return NPY_VOID;
}

/// Returns a new reference.
PyArray_Descr* descriptor_of(DType type) {
  if (type == DType::bfloat16) return reinterpret_cast<PyArray_Descr*>(Py_NewRef(bfloat16));
  return PyArray_DescrFromType(type_number_of(type));
}

/// Returns the Python object that owns the memory, or else a new one that keeps it alive.
nb::object owner_of(const std::shared_ptr<const void>& memory) {
  using Memory = std::shared_ptr<const void>;
  if (const OwnerDeleter* deleter = std::get_deleter<OwnerDeleter>(memory))
    return nb::borrow(deleter->owner);
  return nb::capsule(new Memory(memory),
                     [](void* held) noexcept { delete static_cast<Memory*>(held); });
}

}  // namespace

nb::object to_numpy(nb::object owner, const void* data, DType type, const Dims& sizes,
                    const Dims& steps) {
  std::array<npy_intp, max_rank> shape;
  std::array<npy_intp, max_rank> strides;
  for (int axis = 0; axis < sizes.size(); ++axis) {
    shape[axis] = sizes[axis];
    strides[axis] = steps[axis] * size_of(type);
  }
  nb::object result = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, descriptor_of(type), sizes.size(), shape.data(),
                           strides.data(), const_cast<void*>(data), NPY_ARRAY_WRITEABLE, nullptr));
  if (!result || PyArray_SetBaseObject(as_array(result), owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return result;
}

void import_numpy(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::list fields;
  fields.append(nb::make_tuple("bfloat16", "u2"));
  if (PyArray_DescrAlignConverter(fields.ptr(), &bfloat16) == 0) throw nb::python_error();
  module.attr("BFLOAT16") = nb::handle(reinterpret_cast<PyObject*>(bfloat16));
}

bool is_usable(nb::handle object, bool written) {
  if (!PyArray_CheckExact(object.ptr())) return gpu_view_of(object) != nullptr;
  PyArrayObject* array = as_array(object);
  return dtype_of_array(array) && has_element_strides(array) && PyArray_ISNOTSWAPPED(array) &&
         (!written || (PyArray_ISWRITEABLE(array) && PyArray_ISALIGNED(array)));
}

MutableView view_of(nb::handle array) {
  if (!PyArray_CheckExact(array.ptr())) return *gpu_view_of(array);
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

Tensor tensor_of(nb::handle array) {
  if (is_usable(array)) return View(view_of(array));
  PyArrayObject* given = as_array(array);
  if (PyArray_CheckExact(array.ptr()) && PyArray_ISALIGNED(given) && PyArray_ISNOTSWAPPED(given)) {
    for (const DType type : all_dtypes) {
      if (is_float(type) || PyArray_EquivTypenums(PyArray_TYPE(given), type_number_of(type)) == 0)
        continue;
      Tensor tensor(PyArray_DATA(given), type, {});
      for (int axis = 0; axis < PyArray_NDIM(given); ++axis) {
        tensor.shape.push_back(PyArray_DIM(given, axis));
        tensor.strides.push_back(PyArray_STRIDE(given, axis) / size_of(tensor.type));
      }
      return tensor;
    }
  }
  throw TypeError("a network takes only arrays of real numbers, integers or bool");
}

std::vector<Tensor> tensors_of(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(tensor_of(array));
  return tensors;
}

nb::object to_python(const Array& array) {
  if (array.view().location.is_gpu()) return framework_array_of(array);
  return to_numpy(owner_of(array.memory()), array.view().data, array.dtype(), array.shape(),
                  array.strides());
}

nb::object to_numpy(const Tensor& tensor) {
  return to_numpy(owner_of(tensor.owner), tensor.data, tensor.type, tensor.shape, tensor.strides);
}

}  // namespace faltung::python
