#include "python/native/calls.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "kiln/load.h"
#include "runtime/executable.h"
#include "runtime/inspect.h"

namespace kiln::python {
namespace {

// The arguments of one call. Python's own objects change only while the GIL is held.
class Arguments {
 public:
  Arguments(const Function& function, Objects& objects) : objects_(objects) {
    const std::vector<Port>& ports = function.inputs();
    arrays_.reserve(objects.size());
    for (size_t i = 0; i < objects.size(); ++i) {
      arrays_.push_back(i < ports.size() ? convert(i, ports[i]) : Array());
    }
    // Every caller locks cells in one order.
    std::ranges::sort(cells_);
  }

  // Runs `action` on the arrays, without the GIL. If it throws, no argument changes.
  template <typename Action>
  void use(const Function& function, bool consumes, Action action) {
    if (!consumes) donated_.clear();
    for (const auto& [holder, position] : donated_) *holder = {};
    try {
      const nb::gil_scoped_release unlocked;
      use_cells(function, action);
    } catch (...) {
      for (const auto& [holder, position] : donated_) *holder = arrays_[position];
      throw;
    }
  }

 private:
  Array convert(size_t position, const Port& port) {
    nb::object& object = objects_[position];
    if (Array* array = array_in(object); array != nullptr && port.role != Port::Role::State) {
      if (port.role == Port::Role::Donated) donated_.emplace_back(array, position);
      return *array;
    }
    if (!PyArray_CheckExact(object.ptr()) && nb::isinstance<Cell>(object)) {
      cells_.emplace_back(&nb::cast<Cell&>(object), position);
      return {};
    }
    if (port.role == Port::Role::State) {
      fail(ErrorKind::Type, "'{}' is a state that the module keeps: pass a kiln.State for it",
           port.name);
    }
    if (port.dtype == DType::F64 && PyFloat_Check(object.ptr()))
      return PyFloat_AsDouble(object.ptr());
    // Python's numbers take the input's dtype, but a fraction is never cut off.
    const bool adapts = PyLong_CheckExact(object.ptr()) ||
                        (is_float(port.dtype) &&
                         (PyFloat_CheckExact(object.ptr()) || PyList_CheckExact(object.ptr())));
    object = make_dense(object, adapts ? std::optional(port.dtype) : std::nullopt);
    if (port.role != Port::Role::Donated) return view_of(object);
    if (!PyArray_ISWRITEABLE(as_numpy(object))) object = object.attr("copy")();
    return view_of(object, share(object));
  }

  template <typename Action>
  void use_cells(const Function& function, Action action) {
    const auto& outputs = function.executable().module.outputs;
    std::vector<std::unique_lock<std::recursive_mutex>> locks;
    std::vector<std::pair<Cell*, size_t>> taken;
    for (const auto& [cell, position] : cells_) {
      std::unique_lock lock(cell->mutex);
      arrays_[position] = cell->array;
      if (!std::ranges::count(outputs, static_cast<int>(position), &format::Output::updates))
        continue;
      taken.emplace_back(cell, position);
      locks.push_back(std::move(lock));
    }
    // With no other owner, a state's memory can be updated in place.
    for (const auto& [cell, position] : taken) cell->array = {};
    const auto put_back = [&] {
      for (const auto& [cell, position] : taken) cell->array = std::move(arrays_[position]);
    };
    try {
      action(std::span(arrays_));
    } catch (...) {
      put_back();
      throw;
    }
    put_back();
  }

  Objects& objects_;
  std::vector<Array> arrays_;
  std::vector<std::pair<Cell*, size_t>> cells_;
  std::vector<std::pair<Array*, size_t>> donated_;
};

nb::object call(nb::handle self, nb::handle positional, nb::handle keywords) {
  if (keywords && nb::len(keywords) > 0) fail(ErrorKind::Type, "this takes no keyword arguments");
  Objects objects;
  objects.reserve(nb::len(positional));
  append_items(objects, positional.ptr());
  std::vector<Array> results = run(nb::cast<const Function&>(self), objects);
  nb::object tuple = checked(PyTuple_New(std::ssize(results)));
  for (Py_ssize_t i = 0; i < std::ssize(results); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, to_result(std::move(results[i])).release().ptr());
  }
  return tuple;
}

nb::list time_steps(const Function& function, Objects objects, int repeats) {
  std::vector<runtime::StepTime> times;
  Arguments(function, objects).use(function, false, [&](std::span<Array> arguments) {
    times = runtime::time_steps(function, arguments, repeats);
  });
  nb::list rows;
  for (const auto& [name, runs, seconds, bytes] : times) {
    rows.append(nb::make_tuple(name, runs, seconds, bytes));
  }
  return rows;
}

void bind_function(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("type", &Port::type)
      .def_prop_ro("dtype", [](const Port& port) { return from_dtype(port.dtype); })
      .def_prop_ro("shape", [](const Port& port) { return from_shape(port.shape); })
      .def_prop_ro("device", [](const Port& port) { return port.device.name(); })
      .def_prop_ro("is_state", [](const Port& port) { return port.role == Port::Role::State; });
  const auto to_bytes = [](const Function& function) {
    const std::string bytes = save_bytes(function);
    return nb::bytes(bytes.data(), bytes.size());
  };
  const auto from_bytes = [](const nb::bytes& bytes, const std::optional<std::string>& device) {
    return load_bytes({bytes.c_str(), bytes.size()}, {device ? Device(*device) : Device()});
  };
  nb::class_<Function>(module, "Function", call_slot<call>())
      .def_prop_ro("name", &Function::name)
      .def_prop_ro("inputs", &Function::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Function::outputs, nb::rv_policy::copy)
      .def("time_steps", time_steps)
      .def("to_bytes", to_bytes)
      .def("__getstate__", to_bytes)
      .def("__setstate__", [=](Function* self, const nb::bytes& bytes) {
        new (self) Function(from_bytes(bytes, {}));
      });
  module.def("load_bytes", from_bytes, nb::arg("data"), nb::arg("device") = nb::none());
  module.def(
      "load",
      [](const std::string& where, bool is_name, nb::handle device) {
        return (is_name ? load_named : load)(where, {to_device(device)});
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

Array read(Cell& cell) {
  const nb::gil_scoped_release unlocked;
  const std::lock_guard lock(cell.mutex);
  if (!cell.array) fail(ErrorKind::Value, "a state cannot be used by a callback of its own call");
  return cell.array;
}

void write(Cell& cell, Array array) {
  read(cell);
  const nb::gil_scoped_release unlocked;
  const std::lock_guard lock(cell.mutex);
  const Array old = std::exchange(cell.array, std::move(array));
  const Array& now = cell.array;
  cell_epoch +=
      old.dtype() != now.dtype() || old.shape() != now.shape() || old.device() != now.device();
}

}  // namespace

std::vector<Array> run(const Function& function, Objects& objects) {
  std::vector<Array> results(function.outputs().size());
  Arguments(function, objects).use(function, true, [&](std::span<Array> arguments) {
    function.call(arguments, results);
  });
  return results;
}

void append_items(Objects& objects, PyObject* tuple) {
  const Py_ssize_t size = PyTuple_Size(tuple);
  for (Py_ssize_t i = 0; i < size; ++i) objects.push_back(nb::borrow(PyTuple_GetItem(tuple, i)));
}

void bind_calls(nb::module_& module) {
  bind_function(module);
  nb::class_<Cell>(module, "Cell")
      .def("__init__", [](Cell* self, const Array& array) { new (self) Cell{.array = array}; })
      .def("get", [](Cell& self) { return to_kiln_array(read(self)); })
      .def("set", write);
}

}  // namespace kiln::python
