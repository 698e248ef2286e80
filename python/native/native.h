// What the files of the extension module share. python/kiln/_native.pyi describes its interface.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kiln/array.h"

// NumPy's table of functions, which arrays.cc holds.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kiln_numpy_api
#ifndef KILN_HOLDS_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

namespace kiln::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_cells(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_dispatch(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_trees(nb::module_& module);
void bind_interrupts();
void bind_neighbours(nb::module_& module);
void bind_state(nb::module_& module);

// What a signal handler raised during Kiln's work. Unlike after an error, nothing may be retried.
struct Interrupt : nb::python_error {};

// A DeviceError if another library is capturing a CUDA graph on this thread.
void check_no_capture();

// Once the interpreter is finalizing, Python before 3.14 ends a thread that takes the GIL, by
// unwinding its stack. Destructors would then touch objects without the GIL, or abort the process.
// This stops the unwinding, and the thread sleeps until the process is gone, as in later Pythons.
class StopsHere {
 public:
  StopsHere() = default;
  StopsHere(const StopsHere&) = delete;
  StopsHere& operator=(const StopsHere&) = delete;
  ~StopsHere() {
    if (!has_returned_) sleep_for_ever();
  }

  template <typename Result>
  Result pass(Result result) {
    has_returned_ = true;
    return result;
  }

 private:
  [[noreturn]] static void sleep_for_ever();

  bool has_returned_ = false;
};

// For a call of Python's or NumPy's C API that may run Python code or release the GIL. The usual
// ones need none of this, since interrupts.cc wraps them.
template <typename Call>
auto call_python(Call call) {
  StopsHere barrier;
  return barrier.pass(call());
}

// For the result of a call of Python's C API: owns it, or throws the error that left it null.
nb::object checked(void* new_reference);
// Keeps an object alive, and may be copied or dropped without the GIL.
std::shared_ptr<PyObject> share(nb::handle object);

// From anything that np.dtype takes. One that Kiln lacks is a Type error.
DType to_dtype(nb::handle dtype);
nb::object from_dtype(DType dtype);
// From a name; None is unspecified.
Device to_device(nb::handle name);
nb::tuple from_shape(const std::vector<int64_t>& shape);

inline PyArrayObject* as_numpy(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}
// The dtype of a NumPy array that is dense, row-major, aligned and in this machine's byte order.
std::optional<DType> dense_dtype(nb::handle object);
// Such an array, from anything that NumPy can make one of.
nb::object make_dense(nb::handle object, std::optional<DType> dtype = {});
// The memory of such an array, which the caller or `owner` keeps alive.
Array view_of(nb::handle dense, const std::shared_ptr<void>& owner = nullptr);

// The array of a kiln.Array, or null for another object. A view whose base has changed is read
// again, and an array that was donated is a Value error.
Array* array_in(nb::handle object);
nb::object to_kiln_array(Array array);
// A NumPy array if it is on the host, and a kiln.Array if not.
nb::object to_result(Array array);

}  // namespace kiln::python
