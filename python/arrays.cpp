#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "python/output_memory.h"
#include "runtime/dtypes.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

std::array<PyArray_Descr*, runtime::dtype_count> descriptors;  // never released

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// 0 when the ABI has no such type.
int32_t dtype_of(PyArrayObject* array) {
  PyArray_Descr* descriptor = PyArray_DESCR(array);
  // Extension types borrow the kinds of NumPy's own.
  if (PyTypeNum_ISNUMBER(descriptor->type_num)) {
    return runtime::find_dtype(descriptor->kind, PyArray_ITEMSIZE(array));
  }
  const auto* carrier = std::ranges::find(descriptors, descriptor);
  return carrier == descriptors.end() ? 0 : static_cast<int32_t>(carrier - descriptors.begin());
}

}  // namespace

nb::dict load_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::object make_dtype = nb::module_::import_("numpy").attr("dtype");
  nb::dict carriers;
  for (int32_t dtype = 1; dtype < runtime::dtype_count; ++dtype) {
    const runtime::DTypeFacts& facts = runtime::facts_of(dtype);
    nb::list fields;
    fields.append(nb::make_tuple(facts.numpy_name, facts.bytes == 1 ? "uint8" : "uint16"));
    nb::object made = facts.kind == 'V' ? make_dtype(fields) : make_dtype(facts.numpy_name);
    if (facts.kind == 'V') carriers[facts.numpy_name] = made;
    descriptors[dtype] = reinterpret_cast<PyArray_Descr*>(made.release().ptr());
  }
  return carriers;
}

bool TensorViews::assign(const nb::tuple& arrays) {
  size_t axes = 0;
  for (nb::handle item : arrays) {
    if (!PyArray_CheckExact(item.ptr())) return false;
    axes += PyArray_NDIM(as_array(item));
  }
  numbers_.resize(2 * axes);
  tensors_.clear();
  int64_t* next = numbers_.data();
  for (nb::handle item : arrays) {
    PyArrayObject* array = as_array(item);
    int32_t dtype = dtype_of(array);
    if (dtype == 0 || !PyArray_ISBEHAVED_RO(array)) return false;
    int rank = PyArray_NDIM(array);
    int64_t* sizes = next;
    int64_t* strides = sizes + rank;
    next = strides + rank;
    bool dense = PyArray_IS_C_CONTIGUOUS(array);
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = PyArray_DIM(array, axis);
      if (dense) continue;
      const int64_t bytes = runtime::element_bytes(dtype);
      // An aligned complex array may still step by half an element.
      if (sizes[axis] > 1 && PyArray_STRIDE(array, axis) % bytes != 0) return false;
      strides[axis] = PyArray_STRIDE(array, axis) / bytes;
    }
    tensors_.push_back({PyArray_DATA(array), dtype, rank, sizes, dense ? nullptr : strides});
  }
  return true;
}

bool is_writable(nb::handle array) { return PyArray_ISWRITEABLE(as_array(array)); }

nb::object adopt_output(const TensmithTensor& tensor) {
  nb::object owner = nb::steal(PyCapsule_New(tensor.data, nullptr, [](PyObject* capsule) {
    release_output(PyCapsule_GetPointer(capsule, nullptr));
  }));
  if (!owner) {
    release_output(tensor.data);
    throw nb::python_error();
  }
  PyArray_Descr* descriptor = descriptors[tensor.dtype];
  Py_INCREF(descriptor);
  nb::object array =
      nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptor, tensor.rank, tensor.sizes, nullptr,
                                     tensor.data, NPY_ARRAY_CARRAY, nullptr));
  if (!array || PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace tensmith::python
