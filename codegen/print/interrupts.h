// Lets a loop that may run long be interrupted. The launch has an amount of work, its `fuel`.
// Each trip spends some, and when it runs out the loop asks whether it is to stop.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "codegen/plan/schedule.h"
#include "codegen/print/printer.h"

namespace kiln::codegen {

struct Polling {
  std::string cost;  // The work of one trip, from 1 to a whole load of fuel.
  // Inside the loop: if the fuel has run out, leaves the loop or else refuels.
  std::function<void()> print_poll;
};

class InterruptPrinter {
 public:
  InterruptPrinter(std::span<const Schedule> schedules, Printer& printer)
      : schedules_(schedules), print_(printer) {}

  // Nothing if the sizes show that the loop is over within a fraction of a second.
  std::optional<Polling> polling(const ir::Control& loop);
  std::optional<Polling> polling(const ir::Kernel& kernel, const ir::Nest& loop);
  // Whether some loop within the kernel polls. It has fuel of its own, as its threads may differ.
  bool may_run_long(const ir::Kernel& kernel) const;
  void print_own_fuel(const ir::Kernel& kernel);

  // For a cooperative launch, whose loops all blocks must leave together.
  void share_among_blocks() { is_cooperative_ = true; }
  static constexpr std::string_view kGridBarrier = "grid_barrier(arrived, expected);";

  // Whether the launch has a poll. It then starts with these declarations.
  bool has_polled() const { return has_polled_; }
  void print_declarations(SourceWriter& head) const;

 private:
  // The work is the product of `factor`, `rows` and `columns`, shared by `blocks`.
  struct Term {
    double factor;
    Extent rows, columns, blocks;
  };
  // Who must come to one answer.
  enum class Scope : uint8_t { Thread, Block, LoneBlock, Grid };

  bool may_run_long(const ir::Control& loop) const;
  bool has_long_loop(const ir::Control& control) const;
  bool polls(const ir::Kernel& kernel, const ir::Nest& loop) const;
  // Of one trip, leaving out the inner loops that spend fuel themselves.
  std::vector<Term> work_of(const ir::Control& control) const;
  std::vector<Term> work_of(const ir::Kernel& kernel, const ir::Nest& nest) const;
  void add_work(const ir::Kernel& kernel, std::vector<Term>& terms) const;
  double cycles_of(const ir::ColumnLoop& loop) const;
  std::string declare_cost(const std::vector<Term>& terms);
  std::string print_gpu_question(Scope scope);
  void print_poll(Scope scope);

  std::span<const Schedule> schedules_;
  Printer& print_;
  bool has_polled_ = false, is_cooperative_ = false;
};

}  // namespace kiln::codegen
