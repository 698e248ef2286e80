#include "python/native/trees.h"

#include "base/fail.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

nb::handle open_record;  // From an object to its builder and children, or to None.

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

// Record stands for whatever only Python can tell.
Node::Kind kind_of(nb::handle tree) {
  using enum Node::Kind;
  PyObject* object = tree.ptr();
  if (PyArray_CheckExact(object) || object == Py_Ellipsis) return Leaf;
  if (tree.is_none()) return None;
  if (PyTuple_CheckExact(object)) return Tuple;
  if (PyDict_CheckExact(object)) return Dict;
  if (PyList_CheckExact(object)) return holds_only_numbers(tree, 0) ? Leaf : List;
  if (PyTuple_Check(object)) return nb::hasattr(tree, "_make") ? Named : Leaf;
  const bool is_leaf =
      is_number(object) || Py_IS_TYPE(object, &PyBaseObject_Type) || nb::inst_check(tree);
  return is_leaf ? Leaf : Record;
}

}  // namespace

Node::Node(nb::handle tree, int depth) : kind(kind_of(tree)), items(tree) {
  if (depth > kMaxTreeDepth) {
    fail(ErrorKind::Value, "tuples, lists and dicts may be nested {} deep", kMaxTreeDepth);
  }
  if (kind != Kind::Record) return;
  opened_ = open_record(tree);
  if (opened_.is_none()) {
    kind = Kind::Leaf;
  } else {
    builder = PyTuple_GetItem(opened_.ptr(), 0);
    items = PyTuple_GetItem(opened_.ptr(), 1);
  }
}

void bind_trees(nb::module_& module) {
  const nb::handle object_type = reinterpret_cast<PyObject*>(&PyBaseObject_Type);
  module.attr("SCALAR") = scalar_mark = object_type().release();
  module.attr("NUMBER") = number_mark = object_type().release();
  module.def("set_record_opener", [](nb::handle opener) { open_record = opener.inc_ref(); });
  module.def(
      "map_leaves",
      [](nb::handle visit, nb::handle tree, nb::handle stops) {
        return map_leaves(tree, visit, [&](nb::handle node) {
          return !stops.is_none() && stops(node).is(Py_True);
        });
      },
      "visit"_a, "tree"_a.none(), "stops"_a = nb::none());
}

}  // namespace kiln::python
