// A graph's live nodes as text, as a tree, or for Graphviz.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace kiln::text {

// The language of graph files, one op a line. It parses back to a graph with the same fingerprint,
// but for checkpoints and custom derivatives, which it leaves out.
std::string to_text(const ir::Graph& graph);
// Each output above its operands. A value that is used again is shown only by name.
std::string to_tree(const ir::Graph& graph);
std::string to_dot(const ir::Graph& graph);

// "[[1.0, 2.5], [inf, -0.0]]". With `edge`, a longer axis shows only that many items at each end.
std::string format_elements(DType dtype, std::span<const int64_t> shape, const void* elements,
                            int64_t edge = 0);

}  // namespace kiln::text
