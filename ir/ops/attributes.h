// The numbers that an op needs beside its operands. Each struct lists its fields once, with the
// keywords of the printed form, for the hash, the printer and the parser.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "base/routine.h"
#include "kiln/error.h"

namespace kiln::ir {

struct NoAttributes {
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  auto operator<=>(const NoAttributes&) const = default;
};

struct PositionAttributes {
  int64_t position = 0;

  static void fields(auto& self, auto&& visit) { visit("position", self.position); }
  auto operator<=>(const PositionAttributes&) const = default;
};

struct AxisAttributes {
  int64_t axis = 0;

  static void fields(auto& self, auto&& visit) { visit("axis", self.axis); }
  auto operator<=>(const AxisAttributes&) const = default;
};

struct AxesAttributes {
  std::vector<int64_t> axes;

  static void fields(auto& self, auto&& visit) { visit("axes", self.axes); }
  auto operator<=>(const AxesAttributes&) const = default;
};

struct SliceAttributes {
  std::vector<int64_t> steps;

  static void fields(auto& self, auto&& visit) { visit("step", self.steps); }
  auto operator<=>(const SliceAttributes&) const = default;
};

// The arrays index `axes` of x, and their own axes stand at `position` in the result.
struct IndexAttributes {
  int64_t position = 0;
  std::vector<int64_t> axes;

  static void fields(auto& self, auto&& visit) {
    visit("position", self.position);
    visit("axes", self.axes);
  }
  auto operator<=>(const IndexAttributes&) const = default;
};

struct RoutineAttributes {
  Routine routine = Routine::Cholesky;
  std::array<bool, RoutineInfo::kMostFlags> flags = {};

  static void fields(auto& self, auto&& visit) {
    visit("", self.routine);  // The printed form has it as the name of the call.
    const RoutineInfo row = info(self.routine);
    for (size_t i = 0; i < row.flag_count(); ++i) visit(row.flags[i], self.flags[i]);
  }
  auto operator<=>(const RoutineAttributes&) const = default;
};

struct CheckAttributes {
  ErrorKind kind = ErrorKind::Value;

  static void fields(auto& self, auto&& visit) { visit("kind", self.kind); }
  auto operator<=>(const CheckAttributes&) const = default;
};

// The numbers stand in printed graphs: append only.
enum class LoopKind : uint8_t {
  Forward,
  Reverse,  // Visits, and stacks, the rows from last to first.
  // Runs while its first carry, a bool, holds. It has no sequences, and stacks nothing. If that
  // carry has axes, all the others begin with them: each row is then a loop of its own, and keeps
  // its values once its condition is false.
  While,
};

struct LoopAttributes {
  int64_t carries = 0, sequences = 0;
  LoopKind kind = LoopKind::Forward;

  static void fields(auto& self, auto&& visit) {
    visit("carries", self.carries);
    visit("sequences", self.sequences);
    visit("flags", self.kind);
  }
  auto operator<=>(const LoopAttributes&) const = default;
};

using Attributes =
    std::variant<NoAttributes, PositionAttributes, AxisAttributes, AxesAttributes, SliceAttributes,
                 IndexAttributes, RoutineAttributes, CheckAttributes, LoopAttributes>;

// Calls visit(keyword, field). A field is a vector of integers, or converts to and from one
// integer.
void for_each_field(auto& attributes, auto&& visit) {
  std::visit([&](auto& own) { own.fields(own, visit); }, attributes);
}

template <typename Field>
inline constexpr bool kIsList = std::is_same_v<std::decay_t<Field>, std::vector<int64_t>>;

// All the fields, in order. No struct has two lists, so the fields could be read back.
std::vector<int64_t> integers_of(const Attributes& attributes);

}  // namespace kiln::ir
