// The builder's functions by their NumPy, SciPy or JAX names, with Python's way of passing
// arguments. Nothing here knows of graph files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/language/registry/object.h"

namespace kiln::text {

// A function ("sum", "exp", "random.normal"), a dtype, a device, a constant or a namespace.
std::optional<Object> lookup(const Graph& graph, std::string_view name);

// Every function, as "sum(a, axis=None, dtype=None, *, keepdims=False)".
std::vector<std::string> signatures();

Object call(const Graph& graph, const Object& callee, Arguments arguments);
// `x.T`, `x.shape`, `x.sum`, `x.at`, `x.at[i].add`, `random.normal`.
Object attribute(const Graph& graph, const Object& object, std::string_view name);
Object subscript(const Graph& graph, const Object& object, const Object& index);
// One of Python's operators, by its symbol, on one operand or two.
Object apply_operator(const Graph& graph, std::string_view symbol, const Objects& operands);

}  // namespace kiln::text
