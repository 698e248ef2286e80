// Finding the compiled function that suits the arguments of a jitted one.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "python/native/calls.h"

namespace kiln::python {
namespace {

constexpr int kMaxTreeDepth = 64;

// While a thread traces, the jitted functions that it calls join that trace.
thread_local bool is_tracing = false;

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

}  // namespace

void bind_dispatch(nb::module_& module) {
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
