// Arrays between NumPy, DLPack and Kiln.
#define KILN_HOLDS_NUMPY_API
#include <nanobind/ndarray.h>

#include <bit>
#include <cstring>

#include "base/fail.h"
#include "python/native/native.h"
#include "runtime/cpu/memory.h"

namespace kiln::python {
namespace {

// NumPy's number for each DType. It gives bfloat16 one only when ml_dtypes is imported.
constexpr int kTypeNumbers[] = {NPY_BOOL,   NPY_INT8,      NPY_INT16,     NPY_INT32,
                                NPY_INT64,  NPY_UINT8,     NPY_UINT16,    NPY_UINT32,
                                NPY_UINT64, NPY_FLOAT32,   NPY_FLOAT64,   NPY_FLOAT16,
                                -2,         NPY_COMPLEX64, NPY_COMPLEX128};
static_assert(std::size(kTypeNumbers) == kDTypes.size(), "each DType needs a number");
// Copying a result this small costs less than an object to own its memory.
constexpr int64_t kLargestCopied = 2048;

nb::handle array_class;  // kiln.Array, which adds the operators to the class here.

std::optional<DType> find_dtype(const PyArray_Descr* descriptor) {
  const int number = descriptor->type_num;
  if (number >= NPY_USERDEF) {
    const nb::str name = nb::type_name(reinterpret_cast<PyObject*>(descriptor->typeobj));
    if (std::string_view(name.c_str()) == "ml_dtypes.bfloat16") return DType::BF16;
  }
  if (number == NPY_LONGLONG) return DType::I64;
  if (number == NPY_ULONGLONG) return DType::U64;
  const auto* found = std::ranges::find(kTypeNumbers, number);
  if (found == std::end(kTypeNumbers)) return std::nullopt;
  return static_cast<DType>(found - kTypeNumbers);
}

PyArray_Descr* new_descriptor(DType dtype) {
  if (dtype == DType::BF16) {
    const nb::object package = nb::steal(PyImport_ImportModule("ml_dtypes"));
    if (!package) {
      PyErr_Clear();
      fail(ErrorKind::Type, "NumPy gets bfloat16 from the package ml_dtypes: install that");
    }
    return PyArray_DescrFromTypeObject(package.attr("bfloat16").ptr());
  }
  return PyArray_DescrFromType(kTypeNumbers[static_cast<int>(dtype)]);
}

nb::object to_numpy(Array array) {
  const bool is_copied = array.bytes() <= kLargestCopied;
  nb::object result = checked(PyArray_NewFromDescr(
      &PyArray_Type, new_descriptor(array.dtype()), static_cast<int>(array.shape().size()),
      array.shape().data(), nullptr, is_copied ? nullptr : array.data(),
      is_copied ? 0 : NPY_ARRAY_CARRAY, nullptr));
  if (is_copied) {
    std::memcpy(PyArray_DATA(as_numpy(result)), array.data(), array.bytes());
  } else {
    PyArray_SetBaseObject(as_numpy(result), nb::cast(std::move(array)).release().ptr());
  }
  return result;
}

// Unlike Array::to, this never shares memory.
Array copy_to(const Array& array, Device device) {
  const nb::gil_scoped_release unlocked;
  if (!device.is_host() || !array.device().is_host()) return array.to(device);
  Array copy = Array::empty(array.dtype(), array.shape());
  runtime::cpu::copy_memory(copy.data(), array.data(), array.bytes());
  return copy;
}

const Array& held_by(nb::handle self) {
  const Array* array = array_in(self);
  if (array == nullptr) fail(ErrorKind::Type, "expected a kiln.Array");
  return *array;
}

// By value, since another thread may donate the array once the GIL is released.
Array contents(nb::handle self) { return held_by(self); }

nb::object to_dlpack(nb::handle self, nb::handle owner, int device_type) {
  using Code = nb::dlpack::dtype_code;
  const Array array = contents(self);
  const DType dtype = array.dtype();
  const Code code = dtype == DType::BF16 ? Code::Bfloat
                    : is_complex(dtype)  ? Code::Complex
                    : is_float(dtype)    ? Code::Float
                    : is_signed(dtype)   ? Code::Int
                    : is_unsigned(dtype) ? Code::UInt
                                         : Code::Bool;
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  return nb::ndarray<nb::array_api>(
             array.size() == 0 ? nullptr : array.data(), shape.size(), shape.data(), owner, nullptr,
             {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1}, device_type,
             array.device().index)
      .cast();
}

nb::tuple open_dlpack(const nb::ndarray<nb::ro>& tensor) {
  using Tensor = nb::ndarray<nb::ro>;
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const auto [code, bits, lanes] = tensor.dtype();
  return nb::make_tuple(owner, reinterpret_cast<uintptr_t>(tensor.data()),
                        nb::make_tuple(code, bits, lanes),
                        from_shape({tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()}),
                        from_shape({tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim()}));
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def_prop_ro("dtype", [](nb::handle self) { return from_dtype(held_by(self).dtype()); })
      .def_prop_ro("shape", [](nb::handle self) { return from_shape(held_by(self).shape()); })
      .def_prop_ro("device", [](nb::handle self) { return contents(self).device().name(); })
      .def_prop_ro("_address",
                   [](nb::handle self) { return std::bit_cast<uintptr_t>(contents(self).data()); })
      .def("_share", [](nb::handle self) { return contents(self); })
      .def("_twin", [](nb::handle self) { return to_kiln_array(contents(self)); })
      .def("_hold", [](Array& self, nb::handle other) { self = contents(other); })
      .def("_drop", [](Array& self) { self = {}; })
      .def_prop_ro("_is_view", [](nb::handle self) { return held_by(self).is_view(); })
      .def_prop_ro("_has_read_only_memory",
                   [](nb::handle self) { return held_by(self).is_read_only(); })
      .def("_raise_pending",
           [](nb::handle self) {
             const Array array = contents(self);
             const nb::gil_scoped_release unlocked;
             array.check();
           })
      .def("_to_dlpack", to_dlpack)
      .def("_to_numpy",
           [](nb::handle self) { return to_numpy(copy_to(contents(self), Backend::Cpu)); })
      .def("_wait", [](nb::handle self) {
        const Array array = contents(self);
        const nb::gil_scoped_release unlocked;
        array.wait();
      });
  module.def("set_array_class", [](nb::handle type) { array_class = type.inc_ref(); });
  module.def("open_dlpack", open_dlpack);
  module.def("copy_to", [](nb::handle source, nb::handle device) {
    if (array_in(source) != nullptr)
      return to_kiln_array(copy_to(contents(source), to_device(device)));
    const nb::object dense = make_dense(source);
    return to_kiln_array(copy_to(view_of(dense), to_device(device)));
  });
  module.def(
      "view",
      [](uintptr_t address, nb::handle dtype, std::vector<int64_t> shape, nb::handle device,
         nb::handle owner, bool is_read_only) {
        const Array view =
            Array::view(to_dtype(dtype), std::move(shape), std::bit_cast<void*>(address),
                        to_device(device), share(owner));
        return to_kiln_array(is_read_only ? view.read_only() : view);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg("is_read_only") = false);
}

}  // namespace

DType to_dtype(nb::handle dtype) {
  PyArray_Descr* descriptor = nullptr;
  PyArray_DescrConverter(dtype.ptr(), &descriptor);
  const nb::object owned = checked(descriptor);
  if (const std::optional<DType> found = find_dtype(descriptor)) return *found;
  fail(ErrorKind::Type, "Kiln has no dtype {}: use bool, or a number of up to 64 bits a part",
       nb::str(owned).c_str());
}

nb::object from_dtype(DType dtype) { return checked(new_descriptor(dtype)); }

nb::tuple from_shape(const std::vector<int64_t>& shape) { return nb::tuple(nb::cast(shape)); }

std::optional<DType> dense_dtype(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr()) || !PyArray_ISCARRAY_RO(as_numpy(object))) return {};
  return find_dtype(PyArray_DESCR(as_numpy(object)));
}

nb::object make_dense(nb::handle object, std::optional<DType> dtype) {
  if (dense_dtype(object)) return nb::borrow(object);
  const nb::object array = checked(call_python([&] {
    return PyArray_FromAny(object.ptr(), dtype ? new_descriptor(*dtype) : nullptr, 0, 0,
                           NPY_ARRAY_ENSUREARRAY, nullptr);
  }));
  const DType found = to_dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(as_numpy(array))));
  return checked(call_python([&] {
    return PyArray_FromArray(as_numpy(array), new_descriptor(found), NPY_ARRAY_CARRAY_RO);
  }));
}

Array view_of(nb::handle dense, const std::shared_ptr<void>& owner) {
  PyArrayObject* array = as_numpy(dense);
  const npy_intp* shape = PyArray_DIMS(array);
  return Array::view(dense_dtype(dense).value_or(DType{}), {shape, shape + PyArray_NDIM(array)},
                     PyArray_DATA(array), Backend::Cpu, owner);
}

Array* array_in(nb::handle object) {
  if (!object.type().is(array_class)) return nullptr;
  if (!nb::inst_ready(object)) fail(ErrorKind::Type, "make a kiln.Array with kiln.asarray");
  auto* array = nb::inst_ptr<Array>(object);
  if (!*array) object.attr("_restore")();
  return array;
}

nb::object to_kiln_array(Array array) {
  nb::object result = nb::inst_alloc(array_class);
  new (nb::inst_ptr<Array>(result)) Array(std::move(array));
  nb::inst_mark_ready(result);
  return result;
}

nb::object to_result(Array array) {
  return array.device().is_host() ? to_numpy(std::move(array)) : to_kiln_array(std::move(array));
}

void bind_arrays(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  bind_array(module);
}

}  // namespace kiln::python
