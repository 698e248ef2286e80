// Running a finished graph inside one that is being built.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

struct Embedded {
  Values results;  // They mean nothing unless it has `passed`.
  Value passed;    // A bool scalar.
};

// Adds the live nodes of `graph`, which has symbols of its own, on `arguments`. A Check node for
// which `is_excused` holds does not raise: it makes `passed` false. Of what follows from its value,
// no index or check then raises, and no while loop goes on.
Embedded embed(const kiln::Graph& builder, const Graph& graph, const Values& arguments,
               const std::function<bool(const Node&)>& is_excused);

}  // namespace kiln::ir
