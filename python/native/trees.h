// Trees of arguments and results: containers, and the leaves that they hold.
#pragma once

#include <utility>

#include "python/native/native.h"

namespace kiln::python {

inline constexpr int kMaxTreeDepth = 64;

// In a tree of results, these stand for a NumPy scalar and a Python number, as `...` does for an
// array.
inline nb::handle scalar_mark, number_mark;

// A node of a tree. A list of numbers is a leaf. A record is any other container that Python knows,
// such as a dataclass or an OrderedDict.
struct Node {
  enum class Kind : char {
    Leaf = 'x',
    None = '0',
    Tuple = '(',
    Named = 'n',
    List = '[',
    Dict = '{',
    Record = 'r'
  };

  Node(nb::handle tree, int depth);

  Kind kind;
  nb::handle items;    // The container, or a dict of a record's children.
  nb::handle builder;  // Makes a record from such a dict.

 private:
  nb::object opened_;
};

// The same tree with `visit(leaf)` for each leaf, and for each node that `stops` accepts.
template <typename Visit, typename Stops>
nb::object map_leaves(nb::handle tree, Visit& visit, const Stops& stops, int depth = 0) {
  using enum Node::Kind;
  if (stops(tree)) return visit(tree);
  const Node node(tree, depth);
  if (node.kind == Leaf) return visit(tree);
  if (node.kind == None) return nb::none();
  if (node.kind == Dict || node.kind == Record) {
    nb::dict mapped;
    for (const auto [key, item] : nb::borrow<nb::dict>(node.items)) {
      mapped[key] = map_leaves(item, visit, stops, depth + 1);
    }
    return node.kind == Dict ? nb::object(mapped) : node.builder(mapped);
  }
  const nb::tuple items(tree);
  nb::object mapped = checked(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  for (Py_ssize_t i = 0; std::cmp_less(i, items.size()); ++i) {
    PyTuple_SetItem(mapped.ptr(), i, map_leaves(items[i], visit, stops, depth + 1).release().ptr());
  }
  if (node.kind == Tuple) return mapped;
  return node.kind == List ? nb::list(mapped) : tree.attr("_make")(mapped);
}

}  // namespace kiln::python
