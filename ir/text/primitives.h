// What the printer and the parser share of the printed form, beside the keywords in ir/ops/.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ir/ops/table.h"

namespace kiln::text {

inline constexpr std::string_view kReductionKeyword = "op";
inline constexpr std::string_view kBodiesKeyword = "bodies";
inline constexpr std::string_view kMessageKeyword = "message";
inline constexpr std::array<std::string_view, 5> kReductionNames = {"set", "sum", "prod", "min",
                                                                    "max"};
// Stands for the type of an op with several results.
inline constexpr std::string_view kTupleType = "tuple";

// A node with only its op and its function or routine set, and attributes to fill in.
inline std::optional<ir::Node> find_primitive(std::string_view name) {
  if (const std::optional<ir::Function> function = ir::find_function(name)) {
    return ir::Node{.op = ir::Op::Pointwise, .function = *function};
  }
  const std::optional<ir::Op> op = ir::find_op(name);
  if (op) return ir::Node{.op = *op, .attributes = ir::info(*op).attributes};
  const std::optional<Routine> routine = find_routine(name);
  if (!routine) return std::nullopt;
  return ir::Node{.op = ir::Op::Routine, .attributes = ir::RoutineAttributes{*routine}};
}

}  // namespace kiln::text
