// The extension module: its errors, and what it says of the machine.
#include "base/log.h"
#include "base/version.h"
#include "kiln/system.h"
#include "python/native/native.h"
#include "runtime/devices.h"

namespace kiln::python {
namespace {

PyObject* device_error = nullptr;
PyObject* internal_error = nullptr;

PyObject* class_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Value:
    case ErrorKind::Syntax:
      return PyExc_ValueError;
    case ErrorKind::Type:
      return PyExc_TypeError;
    case ErrorKind::Index:
      return PyExc_IndexError;
    case ErrorKind::File:
      return PyExc_OSError;
    case ErrorKind::Device:
      return device_error;
    case ErrorKind::OutOfMemory:
      return PyExc_MemoryError;
    default:
      return internal_error;
  }
}

void bind_errors(nb::module_& module) {
  const auto define = [&](const std::string& name, const char* doc) {
    PyObject* type =
        PyErr_NewExceptionWithDoc(("kiln." + name).c_str(), doc, PyExc_RuntimeError, nullptr);
    module.attr(name.c_str()) = nb::handle(type);
    return type;
  };
  device_error = define("DeviceError", "A device, driver or library is missing or has failed.");
  internal_error = define("InternalError", "A bug in Kiln, never the caller's fault.");
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const bool divides = std::string_view(error.what()).starts_with("division by zero");
      PyErr_Format(divides ? PyExc_ZeroDivisionError : class_of(error.kind()), "%s", error.what());
    }
  });
}

runtime::Context& open(const std::string& device) {
  const nb::gil_scoped_release unlocked;
  return runtime::context_of(Device(device));
}

void bind_devices(nb::module_& module) {
  module.def(
      "device_name",
      [](nb::handle name) { return (name.is_none() ? default_device() : to_device(name)).name(); },
      nb::arg().none());
  module.def("list_devices", [] {
    nb::list rows;
    for (const DeviceInfo& info : list_devices()) {
      rows.append(nb::make_tuple(info.device.name(), info.available, info.description));
    }
    return rows;
  });
  module.def("stats", [] {
    const auto [compiles, hits, launches, transfers, bytes] = stats();
    return nb::make_tuple(compiles, hits, launches, transfers, bytes);
  });
  module.def("handles", [](const std::string& device) {
    const runtime::Context& context = open(device);
    return nb::make_tuple(reinterpret_cast<uintptr_t>(context.native_context()),
                          reinterpret_cast<uintptr_t>(context.native_stream()));
  });
  module.def("memory_use", [](const std::string& device) {
    const auto [in_use, cached, peak, limit] = open(device).memory_use();
    return nb::make_tuple(in_use, cached, peak, limit);
  });
  module.def("set_memory_limit", [](const std::string& device, int64_t bytes) {
    runtime::Context& context = open(device);
    const nb::gil_scoped_release unlocked;
    context.set_memory_limit(bytes);
  });
  module.def("trim", [](const std::string& device) {
    runtime::Context& context = open(device);
    const nb::gil_scoped_release unlocked;
    context.trim();
  });
}

}  // namespace

nb::object checked(void* new_reference) {
  if (new_reference == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(new_reference));
}

std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* shared) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire locked;
            Py_DECREF(shared);
          }};
}

Device to_device(nb::handle name) {
  return name.is_none() ? Device() : Device(nb::str(name).c_str());
}

}  // namespace kiln::python

NB_MODULE(_native, module) {
  using namespace kiln::python;
  // Functions and arrays are often held by modules and daemon threads until the process ends.
  nb::set_leak_warnings(false);
  nanobind::list dtype_names;
  for (const kiln::DType dtype : kiln::kDTypes)
    dtype_names.append(std::string(info(dtype).numpy_name));
  module.attr("dtype_names") = dtype_names;
  module.attr("version") = std::string(kiln::kVersion);
  module.def("log", [](const std::string& line) { kiln::log_detail("{}", line); });
  bind_errors(module);
  bind_interrupts();
  bind_neighbours(module);
  bind_devices(module);
  bind_arrays(module);
  bind_graphs(module);
  bind_compiler(module);
  bind_calls(module);
  bind_state(module);
  bind_trees(module);
  bind_guards(module);
  bind_dispatch(module);
  bind_cells(module);
}
