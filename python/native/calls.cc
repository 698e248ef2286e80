// Calling a compiled function, and finding the one that suits the arguments of a jitted function.
#include <algorithm>
#include <atomic>
#include <utility>

#include "base/fail.h"
#include "kiln/load.h"
#include "python/native/native.h"
#include "runtime/executable.h"
#include "runtime/inspect.h"

namespace kiln::python {
namespace {

using Objects = std::vector<nb::object>;

constexpr int kMaxTreeDepth = 64;

// While a thread traces, the jitted functions that it calls join that trace.
thread_local bool is_tracing = false;
// How often a cell has been given another type. What was compiled for the old one no longer fits.
std::atomic<int64_t> cell_epoch = 0;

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
    if (port.role == Port::Role::State) fail(ErrorKind::Type, "'{}' must be a State", port.name);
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

// Trees: tuples, named tuples, lists, dicts and None hold leaves. A list of numbers is a leaf.
enum class Branching : char {
  Leaf = 'x',
  None = '0',
  Tuple = '(',
  Named = 'n',
  List = '[',
  Dict = '{'
};

bool is_number(PyObject* object) {
  return PyLong_Check(object) || PyFloat_Check(object) || PyArray_IsScalar(object, Generic);
}

bool holds_only_numbers(nb::handle list, int depth) {
  for (const nb::handle item : nb::borrow<nb::list>(list)) {
    if (is_number(item.ptr())) continue;
    if (!PyList_CheckExact(item.ptr()) || depth > kMaxTreeDepth) return false;
    if (!holds_only_numbers(item, depth + 1)) return false;
  }
  return nb::len(list) > 0;
}

Branching branching_of(nb::handle tree, int depth) {
  if (depth > kMaxTreeDepth) {
    fail(ErrorKind::Value, "tuples, lists and dicts may be nested {} deep", kMaxTreeDepth);
  }
  PyObject* object = tree.ptr();
  if (PyArray_CheckExact(object)) return Branching::Leaf;
  if (tree.is_none()) return Branching::None;
  if (PyTuple_CheckExact(object)) return Branching::Tuple;
  if (PyDict_CheckExact(object)) return Branching::Dict;
  if (PyList_CheckExact(object))
    return holds_only_numbers(tree, 0) ? Branching::Leaf : Branching::List;
  return PyTuple_Check(object) && nb::hasattr(tree, "_make") ? Branching::Named : Branching::Leaf;
}

template <typename Visit>
nb::object map_leaves(nb::handle tree, Visit& visit, int depth = 0) {
  const Branching branching = branching_of(tree, depth);
  if (branching == Branching::Leaf) return visit(tree);
  if (branching == Branching::None) return nb::none();
  if (branching == Branching::Dict) {
    nb::dict mapped;
    for (const auto [key, item] : nb::borrow<nb::dict>(tree)) {
      mapped[key] = map_leaves(item, visit, depth + 1);
    }
    return mapped;
  }
  const nb::tuple items(tree);
  nb::object mapped = checked(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  for (Py_ssize_t i = 0; std::cmp_less(i, items.size()); ++i) {
    PyTuple_SetItem(mapped.ptr(), i, map_leaves(items[i], visit, depth + 1).release().ptr());
  }
  if (branching == Branching::Tuple) return mapped;
  return branching == Branching::List ? nb::list(mapped) : tree.attr("_make")(mapped);
}

// All of a call's arguments that a trace can depend on, and their leaves in the order of
// map_leaves.
class Signature {
 public:
  Signature() {
    bytes_.reserve(256);
    leaves.reserve(8);
  }

  // False if a leaf is of a kind that Python must convert first.
  bool add_tree(nb::handle tree, int depth = 0) {
    const Branching branching = branching_of(tree, depth);
    bytes_ += static_cast<char>(branching);
    if (branching == Branching::Leaf) return add_leaf(tree);
    if (branching == Branching::Named) objects_.push_back(nb::borrow(tree.type()));
    if (branching == Branching::Dict) {
      for (const auto [key, item] : nb::borrow<nb::dict>(tree)) {
        add_static(key);
        if (!add_tree(item, depth + 1)) return false;
      }
    } else if (branching != Branching::None) {
      for (const nb::handle item : nb::tuple(tree)) {
        if (!add_tree(item, depth + 1)) return false;
      }
    }
    bytes_ += ')';
    return true;
  }

  // Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but their graphs differ.
  void add_static(nb::handle object, int depth = 0) {
    bytes_ += 's';
    add_number(reinterpret_cast<intptr_t>(object.type().ptr()));
    if (PyFloat_CheckExact(object.ptr())) {
      add_number(PyFloat_AsDouble(object.ptr()));
    } else if (PyTuple_CheckExact(object.ptr()) && depth < kMaxTreeDepth) {
      for (const nb::handle item : nb::borrow<nb::tuple>(object)) add_static(item, depth + 1);
      bytes_ += ')';
    } else {
      objects_.push_back(nb::borrow(object));
    }
  }

  // The objects to compare, or with none the bytes alone.
  nb::object key() const {
    nb::bytes bytes(bytes_.data(), bytes_.size());
    if (objects_.empty()) return bytes;
    nb::list parts = nb::borrow<nb::list>(nb::cast(objects_));
    parts.append(bytes);
    return nb::tuple(parts);
  }

  template <typename T>
  void add_number(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  Objects leaves;

 private:
  void add_type(DType dtype, Device device, std::span<const int64_t> shape) {
    bytes_ += {'a', static_cast<char>(dtype), static_cast<char>(shape.size()),
               static_cast<char>(device.backend)};
    if (!device.is_host()) add_number(std::array{device.platform, device.index});
    bytes_.append(reinterpret_cast<const char*>(shape.data()), shape.size_bytes());
  }

  bool add_leaf(nb::handle leaf) {
    PyObject* object = leaf.ptr();
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object)) {
      bytes_ += PyFloat_CheckExact(object) ? 'f' : PyBool_Check(object) ? 'b' : 'i';
    } else if (const Array* array = array_in(leaf)) {
      add_type(array->dtype(), array->device(), array->shape());
    } else if (const std::optional<DType> dtype = dense_dtype(leaf)) {
      const size_t rank = PyArray_NDIM(as_numpy(leaf));
      add_type(*dtype, Backend::Cpu, {PyArray_DIMS(as_numpy(leaf)), rank});
    } else if (PyArray_CheckExact(object) || PyList_CheckExact(object) ||
               PyArray_IsScalar(object, Generic)) {
      return add_leaf(make_dense(leaf));
    } else if (nb::isinstance<Cell>(leaf)) {
      add_static(leaf);
      return true;
    } else {
      return false;
    }
    leaves.push_back(nb::borrow(leaf));
    return true;
  }

  std::string bytes_;
  Objects objects_;
};

// The base of a jitted function. A route is a tuple of a Function, the tree of its results, and
// the further arguments that it takes; the subclass makes routes, and keeps them in `_routes`.
struct Dispatcher {
  std::vector<int64_t> static_positions;
  std::vector<std::string> static_names;

  bool describe(nb::handle positional, nb::handle keywords, Signature& signature) const {
    const auto add = [&](nb::handle argument, bool is_static) {
      if (!is_static) return signature.add_tree(argument);
      signature.add_static(argument);
      return true;
    };
    const Py_ssize_t count = PyTuple_Size(positional.ptr());
    for (Py_ssize_t i = 0; i < count; ++i) {
      const bool is_static = std::ranges::count(static_positions, i) > 0;
      if (!add(PyTuple_GetItem(positional.ptr(), i), is_static)) return false;
    }
    if (!keywords) return true;
    return std::ranges::all_of(nb::cast<Objects>(nb::list(keywords)), [&](nb::handle name) {
      signature.add_static(name);
      return add(keywords[name], std::ranges::count(static_names, nb::str(name).c_str()) > 0);
    });
  }
};

nb::object dispatch(nb::handle self, nb::handle positional, nb::handle keywords) {
  static const nb::handle kRoutes = PyUnicode_InternFromString("_routes");
  const auto delegate = [&](const char* method, auto... more) {
    return self.attr(method)(positional, keywords ? nb::borrow(keywords) : nb::dict(), more...);
  };
  if (!nb::inst_ready(self)) fail(ErrorKind::Type, "this function is not initialised");
  if (is_tracing) return delegate("_inline");
  Signature signature;
  signature.add_number(cell_epoch.load(std::memory_order_relaxed));
  if (!nb::inst_ptr<Dispatcher>(self)->describe(positional, keywords, signature)) {
    return delegate("_convert_and_call");
  }
  const nb::object key = signature.key();
  nb::object route = nb::borrow(PyDict_GetItem(nb::getattr(self, kRoutes).ptr(), key.ptr()));
  if (!route) route = delegate("_add_route", key);
  append_items(signature.leaves, PyTuple_GetItem(route.ptr(), 2));
  std::vector<Array> results =
      run(*nb::inst_ptr<Function>(PyTuple_GetItem(route.ptr(), 0)), signature.leaves);
  size_t position = 0;
  auto next = [&](nb::handle) { return to_result(std::move(results.at(position++))); };
  return map_leaves(PyTuple_GetItem(route.ptr(), 1), next);
}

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

void bind_calls(nb::module_& module) {
  bind_function(module);
  nb::class_<Cell>(module, "Cell")
      .def("__init__", [](Cell* self, const Array& array) { new (self) Cell{.array = array}; })
      .def("get", [](Cell& self) { return to_kiln_array(read(self)); })
      .def("set", write);
  nb::class_<Dispatcher>(module, "Dispatcher", call_slot<dispatch>())
      .def(nb::init<std::vector<int64_t>, std::vector<std::string>>());
  module.def("set_tracing", [](bool tracing) { is_tracing = tracing; });
  module.def(
      "map_leaves", [](nb::handle visit, nb::handle tree) { return map_leaves(tree, visit); },
      nb::arg(), nb::arg().none());
  module.def("static_key", [](const nb::tuple& objects) {
    Signature signature;
    signature.add_static(objects);
    return signature.key();
  });
}

}  // namespace kiln::python
