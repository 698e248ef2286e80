// Finding the compiled function that suits the arguments of a jitted one.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "python/native/calls.h"
#include "python/native/guards.h"
#include "python/native/trees.h"

namespace kiln::python {
namespace {

// How far to look into the attributes of a static argument, which may refer back to it.
constexpr int kMaxAttributeDepth = 6;

// While a thread traces, the jitted functions that it calls join that trace.
thread_local bool is_tracing = false;
thread_local bool is_jit_disabled = false;

// Whether distinct objects of this type can be equal.
bool is_compared_by_value(nb::handle object) {
  return PyType_GetSlot(Py_TYPE(object.ptr()), Py_tp_hash) !=
         PyType_GetSlot(&PyBaseObject_Type, Py_tp_hash);
}

// All of a call's arguments that a trace can depend on, and their leaves in the order of
// map_leaves.
class Signature {
 public:
  // `function._adopt` makes an array of another library's, or gives None.
  explicit Signature(nb::handle function = {}) : function_(function) {
    bytes_.reserve(256);
    leaves.reserve(8);
  }

  // False if a leaf is no array.
  bool add_tree(nb::handle tree, int depth = 0) {
    using enum Node::Kind;
    const Node node(tree, depth);
    bytes_ += static_cast<char>(node.kind);
    if (node.kind == Leaf) return add_leaf(tree);
    if (node.kind == Named) objects_.push_back(nb::borrow(tree.type()));
    if (node.kind == Record) add_static(node.builder);
    if (node.kind == Dict || node.kind == Record) {
      for (const auto [key, item] : nb::borrow<nb::dict>(node.items)) {
        add_static(key);
        if (!add_tree(item, depth + 1)) return false;
      }
    } else if (node.kind != None) {
      for (const nb::handle item : nb::tuple(tree)) {
        if (!add_tree(item, depth + 1)) return false;
      }
    }
    bytes_ += ')';
    return true;
  }

  void add_static(nb::handle object, int depth = 0) {
    bytes_ += 's';
    if (PyTuple_CheckExact(object.ptr()) && depth < kMaxTreeDepth) {
      for (const nb::handle item : nb::borrow<nb::tuple>(object)) add_static(item, depth + 1);
      bytes_ += ')';
      return;
    }
    add_distinctions(object, 0);
    if (!PyFloat_CheckExact(object.ptr())) objects_.push_back(nb::borrow(object));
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
  bool are_leaves_as_given = true;  // Whether none had to be converted.

 private:
  // Python holds 1, 1.0 and True equal, and 0.0 and -0.0, but their graphs differ. So do those of
  // equal objects that hold them, or that hold anything which their `==` leaves out.
  void add_distinctions(nb::handle object, int depth) {
    PyObject* raw = object.ptr();
    add_number(reinterpret_cast<intptr_t>(object.type().ptr()));
    if (PyFloat_Check(raw) || PyArray_IsScalar(raw, Floating)) {
      return add_number(PyFloat_AsDouble(raw));
    }
    if (PyComplex_Check(raw))
      return add_number(std::array{PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)});
    const bool is_hashable = PyType_GetSlot(Py_TYPE(raw), Py_tp_hash) !=
                             reinterpret_cast<void*>(PyObject_HashNotImplemented);
    const bool is_sequence = PyTuple_Check(raw) || PyFrozenSet_Check(raw);
    const bool is_atom = PyLong_Check(raw) || PyUnicode_Check(raw) ||
                         !is_compared_by_value(object) ||
                         !(is_sequence || PyType_HasFeature(Py_TYPE(raw), Py_TPFLAGS_HEAPTYPE));
    if (is_hashable && is_atom) {
      if (depth > 0) objects_.push_back(nb::borrow(object));
    } else if (!is_hashable || depth > kMaxAttributeDepth ||
               !add_contents(object, is_sequence, depth + 1)) {
      add_number(reinterpret_cast<intptr_t>(raw));  // If a trace reads it, a guard keeps it alive.
    }
  }

  // False if it does not show them.
  bool add_contents(nb::handle object, bool is_sequence, int depth) {
    if (is_sequence) {
      for (const nb::handle item : object) add_distinctions(item, depth);
    } else if (const nb::object fields = nb::getattr(object, "__dataclass_fields__", {})) {
      for (const nb::handle name : fields)
        add_distinctions(nb::getattr(object, name, nb::none()), depth);
    } else if (const nb::object attributes = nb::getattr(object, "__dict__", {})) {
      for (const nb::handle name : attributes) add_distinctions(attributes[name], depth);
    } else {
      return false;
    }
    return true;
  }

  void add_type(char kind, DType dtype, Device device, std::span<const int64_t> shape) {
    bytes_ += {kind, static_cast<char>(dtype), static_cast<char>(shape.size()),
               static_cast<char>(device.backend)};
    if (!device.is_host()) add_number(std::array{device.platform, device.index});
    bytes_.append(reinterpret_cast<const char*>(shape.data()), shape.size_bytes());
  }

  bool add_leaf(nb::handle leaf) {
    PyObject* object = leaf.ptr();
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object)) {
      bytes_ += PyFloat_CheckExact(object) ? 'f' : PyBool_Check(object) ? 'b' : 'i';
    } else if (PyComplex_CheckExact(object)) {
      bytes_ += 'c';
    } else if (const Array* array = array_in(leaf)) {
      add_type('k', array->dtype(), array->device(), array->shape());
    } else if (const std::optional<DType> dtype = dense_dtype(leaf)) {
      const size_t rank = PyArray_NDIM(as_numpy(leaf));
      add_type('a', *dtype, Backend::Cpu, {PyArray_DIMS(as_numpy(leaf)), rank});
    } else if (PyArray_CheckExact(object) || PyList_CheckExact(object) ||
               PyArray_IsScalar(object, Number) || PyArray_IsScalar(object, Bool)) {
      bytes_ += PyArray_CheckExact(object) ? 'v' : PyList_CheckExact(object) ? 'l' : 'g';
      are_leaves_as_given = false;
      return add_leaf(make_dense(leaf));
    } else if (nb::isinstance<StateCell>(leaf)) {
      add_static(leaf);
      return true;
    } else {
      const nb::object adopted = function_.attr("_adopt")(leaf);
      are_leaves_as_given = false;
      return !adopted.is_none() && add_leaf(adopted);
    }
    leaves.push_back(nb::borrow(leaf));
    return true;
  }

  nb::handle function_;
  std::string bytes_;
  Objects objects_;
};

// Puts a result in the place of each mark. The tree's other leaves stand for themselves.
template <typename Next>
nb::object fill_results(nb::handle tree, Next next) {
  auto visit = [&](nb::handle mark) -> nb::object {
    const bool is_scalar = mark.is(scalar_mark);
    if (!mark.is(Py_Ellipsis) && !is_scalar && !mark.is(number_mark)) return nb::borrow(mark);
    nb::object result = next();
    if (mark.is(Py_Ellipsis) || !PyArray_Check(result.ptr())) return result;
    if (is_scalar) return checked(PyArray_Return(as_numpy(result.release())));
    return checked(PyArray_GETITEM(as_numpy(result), PyArray_BYTES(as_numpy(result))));
  };
  return map_leaves(tree, visit, [](nb::handle) { return false; });
}

// The base of a jitted function. The subclass keeps a route for each signature in `_routes`: a
// tuple of guards, a Function, the tree of its results, and the further arguments that it takes.
// Where the Function is None, the subclass makes the call.
struct Dispatcher {
  std::vector<int64_t> static_positions;
  std::vector<std::string> static_names;
  bool can_be_disabled;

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
  const Dispatcher& dispatcher = *nb::inst_ptr<Dispatcher>(self);
  if (is_tracing) return delegate("_inline");
  if (is_jit_disabled && dispatcher.can_be_disabled) return delegate("_call_plainly");
  Signature signature(self);
  signature.add_number(cell_epoch.load(std::memory_order_relaxed));
  if (!dispatcher.describe(positional, keywords, signature)) return delegate("_call_slowly");
  const nb::object key = signature.key();
  const nb::object route = nb::borrow(PyDict_GetItem(nb::getattr(self, kRoutes).ptr(), key.ptr()));
  if (!route) return delegate("_call_slowly", key);
  const auto part = [&](int position) { return PyTuple_GetItem(route.ptr(), position); };
  if (!unchanged(part(0))) return delegate("_call_slowly", key, route);
  if (part(1) == Py_None) {
    return delegate("_call_with_effects", route,
                    signature.are_leaves_as_given ? nb::cast(signature.leaves) : nb::none());
  }
  append_items(signature.leaves, part(3));
  std::vector<Array> results = run(*nb::inst_ptr<Function>(part(1)), signature.leaves);
  size_t position = 0;
  return fill_results(part(2), [&] { return to_result(std::move(results.at(position++))); });
}

}  // namespace

void bind_dispatch(nb::module_& module) {
  nb::class_<Dispatcher>(module, "Dispatcher", call_slot<dispatch>())
      .def(nb::init<std::vector<int64_t>, std::vector<std::string>, bool>());
  module.def("set_tracing", [](bool tracing) { is_tracing = tracing; });
  module.def("is_jit_disabled", [] { return is_jit_disabled; });
  module.def("set_jit_disabled", [](bool disabled) { is_jit_disabled = disabled; });
  module.def(
      "fill_results",
      [](nb::handle tree, const nb::tuple& results) {
        size_t position = 0;
        return fill_results(tree, [&] { return nb::object(results[position++]); });
      },
      nb::arg().none(), nb::arg());
  module.def("static_key", [](const nb::tuple& objects) {
    Signature signature;
    signature.add_static(objects);
    return signature.key();
  });
}

}  // namespace kiln::python
