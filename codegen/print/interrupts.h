// Lets a loop that may run long be interrupted. The launch has an amount of work, its `fuel`.
// Each trip spends some, and when it runs out the loop asks whether it is to stop.
#pragma once

#include <vector>

#include "codegen/plan/schedule.h"
#include "codegen/print/printer.h"

namespace kiln::codegen {

class InterruptPrinter {
 public:
  InterruptPrinter(std::span<const Schedule> schedules, Printer& printer)
      : schedules_(schedules), print_(printer) {}

  // False only if the sizes show that the loop is over within a fraction of a second.
  bool may_run_long(const ir::Control& loop) const;

  // Declares the work of one trip, from 1 to a whole load of fuel, and returns its name.
  std::string declare_cost(const ir::Control& loop);
  // Inside the loop: if the fuel has run out, leaves the loop or else refuels.
  void print_poll(const ir::Control& loop);

  // Whether the launch has a poll. It then starts with these declarations.
  bool has_polled() const { return has_polled_; }
  void print_declarations(SourceWriter& head) const;

 private:
  // The work is the product of `factor`, `rows` and `columns`, shared by `blocks`.
  struct Term {
    double factor;
    Extent rows, columns, blocks;
  };
  // Of one trip, leaving out the inner loops that spend fuel themselves.
  std::vector<Term> work_of(const ir::Control& control) const;
  void add_work(const ir::Kernel& kernel, std::vector<Term>& terms) const;
  std::string print_gpu_question(const ir::Control& loop);
  bool has_long_loop(const ir::Control& control) const;

  std::span<const Schedule> schedules_;
  Printer& print_;
  bool has_polled_ = false;
};

}  // namespace kiln::codegen
