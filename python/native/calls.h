// Calling a compiled function on Python's objects.
#pragma once

#include <atomic>

#include "kiln/function.h"
#include "python/native/native.h"
#include "python/native/state.h"

namespace kiln::python {

using Objects = std::vector<nb::object>;

// How often a cell has been given another type. What was compiled for the old one no longer fits.
inline std::atomic<int64_t> cell_epoch = 0;

// Releases the GIL meanwhile. An object that must be converted is replaced.
std::vector<Array> run(const Function& function, Objects& objects);

void append_items(Objects& objects, PyObject* tuple);

// A type's own call slot spares a call the lookup and the overload resolution of `__call__`.
template <nb::object (*kCall)(nb::handle, nb::handle, nb::handle)>
nb::type_slots call_slot() {
  const ternaryfunc slot = [](PyObject* self, PyObject* positional, PyObject* keywords) {
    try {
      return kCall(self, positional, keywords).release().ptr();
    } catch (...) {
      // Only a bound function has its exceptions translated.
      return PyObject_CallNoArgs(nb::cpp_function([] { throw; }).ptr());
    }
  };
  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(slot)}, {0, nullptr}};
  return kSlots;
}

}  // namespace kiln::python
