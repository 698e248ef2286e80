// How the printed form spells each op of ir/graph.h, for both the printer and the parser.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ir/graph.h"

namespace kiln::text {

// The keywords of an op's attributes. An empty one is unused.
struct Spelling {
  ir::Op op;
  std::array<std::string_view, 3> integers;  // The first of Node::integers, one each,
  std::string_view integer_list;             // and the rest of them.
  std::string_view extents;
  bool has_reduction = false;
};

inline constexpr std::string_view kReductionKeyword = "op";
inline constexpr std::string_view kBodiesKeyword = "bodies";
inline constexpr std::string_view kMessageKeyword = "message";
inline constexpr std::array<std::string_view, 5> kReductionNames = {"set", "sum", "prod", "min",
                                                                    "max"};
// Stands for the type of an op with several results.
inline constexpr std::string_view kTupleType = "tuple";

// A pointwise node has the name of its function. An input and a result are not written as calls.
std::string_view primitive_name(const ir::Node& node);
Spelling spelling_of(const ir::Node& node);
// A node with only its op and function set.
std::optional<ir::Node> find_primitive(std::string_view name);

}  // namespace kiln::text
