#include "python/native/calls.h"

#include <algorithm>
#include <optional>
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

  // Runs `action` on the arrays, without the GIL. If it throws, no state changes.
  template <typename Action>
  void use(const Function& function, bool consumes, Action action) {
    if (!consumes) donated_.clear();
    for (const auto& [holder, position] : donated_) *holder = {};
    for (const auto& [holder, position] : written_) *holder = {};
    try {
      const nb::gil_scoped_release unlocked;
      use_cells(function, action);
    } catch (...) {
      for (const auto& [holder, position] : donated_) *holder = arrays_[position];
      for (const auto& [holder, position] : written_) *holder = arrays_[position];
      throw;
    }
    for (const auto& [holder, position] : written_) *holder = arrays_[position];
  }

 private:
  struct Claim {
    StateCell* cell;
    size_t position;
    StateCell::Lock lock;
  };

  Array convert(size_t position, const Port& port) {
    nb::object& object = objects_[position];
    if (Array* array = array_in(object)) {
      if (port.role == Port::Role::State) written_.emplace_back(array, position);
      if (port.role == Port::Role::Donated) donated_.emplace_back(array, position);
      return *array;
    }
    if (!PyArray_CheckExact(object.ptr()) && nb::isinstance<StateCell>(object)) {
      cells_.emplace_back(&nb::cast<StateCell&>(object), position).first->recover_from_fork();
      return {};
    }
    if (port.role == Port::Role::State) {
      if (dense_dtype(object) && PyArray_ISWRITEABLE(as_numpy(object))) return view_of(object);
      fail(ErrorKind::Type,
           "'{}' is a state that the module keeps: pass a kiln.State for it, or an array to change",
           port.name);
    }
    if (port.dtype == DType::F64 && PyFloat_Check(object.ptr()))
      return PyFloat_AsDouble(object.ptr());
    // Python's numbers take the input's dtype, but a fraction is never cut off.
    const bool adapts = PyLong_CheckExact(object.ptr()) ||
                        (is_complex(port.dtype) && PyComplex_CheckExact(object.ptr())) ||
                        (is_inexact(port.dtype) &&
                         (PyFloat_CheckExact(object.ptr()) || PyList_CheckExact(object.ptr())));
    object = make_dense(object, adapts ? std::optional(port.dtype) : std::nullopt);
    if (port.role != Port::Role::Donated) return view_of(object);
    if (!PyArray_ISWRITEABLE(as_numpy(object))) object = object.attr("copy")();
    return view_of(object, share(object));
  }

  // A cell keeps its old value until the call is over, for a signal handler or a forked child to
  // read. Only a short call that writes the old value's memory takes it, and then a fork waits.
  template <typename Action>
  void use_cells(const Function& function, Action action) {
    const runtime::Executable& executable = function.executable();
    std::vector<Claim> claims = read_cells(executable.module);
    std::optional<ForkDelay> delay;
    const bool takes = executable.updates_in_place && !claims.empty();
    if (takes) delay.emplace();
    for (const Claim& claim : claims) {
      claim.cell->is_claimed = true;
      if (takes) claim.cell->array = {};
    }
    const auto put_back = [&] {
      if (!delay && !claims.empty()) delay.emplace();
      for (const Claim& claim : claims) {
        std::swap(claim.cell->array, arrays_[claim.position]);
        claim.cell->is_claimed = false;
      }
    };
    try {
      action(std::span(arrays_));
    } catch (...) {
      put_back();
      throw;
    }
    put_back();
  }

  // All are locked at once, so that they show whole calls. Those that the call updates stay locked.
  std::vector<Claim> read_cells(const format::Module& module) {
    std::vector<Claim> claims;
    std::vector<StateCell::Lock> reading;
    for (const auto& [cell, position] : cells_) {
      StateCell::Lock lock = cell->lock();
      const bool is_updated = std::ranges::count(module.outputs, static_cast<int>(position),
                                                 &format::Output::updates) > 0;
      if (is_updated || !cell->array) cell->check_unclaimed();
      arrays_[position] = cell->array;
      if (is_updated) {
        claims.push_back({cell, position, std::move(lock)});
      } else {
        reading.push_back(std::move(lock));
      }
    }
    return claims;
  }

  Objects& objects_;
  std::vector<Array> arrays_;
  std::vector<std::pair<StateCell*, size_t>> cells_;
  // The kiln.Arrays that give up their memory: for good, or until the call has updated it.
  std::vector<std::pair<Array*, size_t>> donated_, written_;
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

}  // namespace

void bind_calls(nb::module_& module) {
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
  const auto from_bytes = [](const nb::bytes& bytes, nb::handle device) {
    return load_bytes({bytes.c_str(), bytes.size()}, {to_device(device)});
  };
  nb::class_<Function>(module, "Function", call_slot<call>())
      .def_prop_ro("name", &Function::name)
      .def_prop_ro("inputs", &Function::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Function::outputs, nb::rv_policy::copy)
      .def_prop_ro("libraries", &Function::libraries, nb::rv_policy::copy)
      .def("time_steps", time_steps)
      .def("to_bytes", to_bytes)
      .def("__getstate__", to_bytes)
      .def("__setstate__", [=](Function* self, const nb::bytes& bytes) {
        new (self) Function(from_bytes(bytes, nb::none()));
      });
  module.def("load_bytes", from_bytes, nb::arg("data"), nb::arg("device") = nb::none());
  module.def(
      "load",
      [](const std::string& where, bool is_name, nb::handle device) {
        const LoadOptions options{to_device(device)};
        const nb::gil_scoped_release unlocked;
        return (is_name ? load_named : load)(where, options);
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

std::vector<Array> run(const Function& function, Objects& objects) {
  if (function.executable().uses_cuda) check_no_capture();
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

}  // namespace kiln::python
