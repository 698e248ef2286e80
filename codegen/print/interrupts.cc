#include "codegen/print/interrupts.h"

#include <algorithm>

#include "ir/kernel/cost.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

void InterruptPrinter::add_work(const ir::Kernel& kernel, std::vector<Term>& terms) const {
  const Schedule& schedule = schedules_[kernel.number];
  const bool on_host = print_.unit.target.device.is_host();
  if (!on_host) terms.push_back({cost::kGpuKernelCycles, 1, 1, 1});
  for (const ir::ColumnLoop& loop : kernel.loops) {
    const auto cycles =
        static_cast<double>(cost_of(loop, print_.program, ir::kRowOrColumn | ir::bit(ir::kSerial)) +
                            std::ssize(ir::subexpressions(ir::roots_of(loop))));
    terms.push_back({cycles / (on_host ? 1 : schedule.block), kernel.rows, loop.columns,
                     on_host ? 1 : schedule.grid});
  }
}

std::vector<InterruptPrinter::Term> InterruptPrinter::work_of(const ir::Control& control) const {
  std::vector<Term> terms;
  for (const std::vector<ir::Step>& body : control.bodies) {
    for (const ir::Step& step : body) {
      if (const auto* kernel = std::get_if<ir::Kernel>(&step.action)) add_work(*kernel, terms);
      const auto* inner = std::get_if<ir::Control>(&step.action);
      const bool is_loop = inner != nullptr && inner->op == ir::Op::Loop;
      if (inner == nullptr || (is_loop && may_run_long(*inner))) continue;
      for (Term term : work_of(*inner)) {
        if (is_loop) term.factor *= static_cast<double>(inner->count.factor);
        terms.push_back(term);
      }
    }
  }
  return terms;
}

bool InterruptPrinter::has_long_loop(const ir::Control& control) const {
  const auto is_long = [&](const ir::Step& step) {
    const auto* inner = std::get_if<ir::Control>(&step.action);
    return inner != nullptr &&
           (inner->op == ir::Op::Loop ? may_run_long(*inner) : has_long_loop(*inner));
  };
  return std::ranges::any_of(control.bodies,
                             [&](const auto& body) { return std::ranges::any_of(body, is_long); });
}

bool InterruptPrinter::may_run_long(const ir::Control& loop) const {
  if (loop.condition >= 0 || !loop.count.is_static() || has_long_loop(loop)) return true;
  const int64_t multiprocessors = std::max(print_.unit.target.multiprocessors, 1);
  double work = 0;
  for (const auto& [factor, rows, columns, blocks] : work_of(loop)) {
    if (!rows.is_static() || !columns.is_static() || !blocks.is_static()) return true;
    work += factor * static_cast<double>(rows.factor) * static_cast<double>(columns.factor) /
            static_cast<double>(std::clamp<int64_t>(blocks.factor, 1, multiprocessors));
  }
  return work * static_cast<double>(loop.count.factor) > cost::kShortLoopCycles;
}

// In floats, which cannot overflow.
std::string InterruptPrinter::declare_cost(const ir::Control& loop) {
  double fixed = 1;
  std::string varying;
  for (const auto& [factor, rows, columns, blocks] : work_of(loop)) {
    if (rows.is_static() && columns.is_static() && blocks.is_static()) {
      fixed += factor * static_cast<double>(rows.factor) * static_cast<double>(columns.factor) /
               static_cast<double>(std::max<int64_t>(blocks.factor, 1));
    } else {
      varying += text(" + {:e}f * {} * {} / (f32){}", factor, print_.size(rows),
                      print_.size(columns), print_.size(blocks));
    }
  }
  std::string fixed_text = std::to_string(static_cast<int>(std::min<double>(fixed, cost::kFuel)));
  if (varying.empty()) return fixed_text;
  const std::string work = print_.let({DType::F32}, fixed_text + varying);
  return print_.let({DType::I32}, text("{0} < {1} ? (i32){0} : {1}", work, cost::kFuel));
}

// Gives all threads of a block the same answer to whether they must stop: for an interrupt, or for
// a failed check, after which a loop's condition means nothing and might hold for ever.
std::string InterruptPrinter::print_gpu_question(const ir::Control& loop) {
  const Dialect& dialect = print_.unit.dialect;
  print_.out.line("volatile {}Status* const call = call_status;", dialect.global_pointer);
  const std::string is_over =
      text("((call->caller == {}) | (call->check != 0))", format::Status::kStopped);
  if (print_.unit.target.device.backend == Backend::Cuda) {
    // If just one thread reads, the compiler makes the warps converge again in every trip. That
    // slows a lone block, while many blocks would crowd the bus if all their threads read.
    const bool is_alone =
        std::ranges::all_of(work_of(loop), [](const Term& term) { return term.blocks == 1; });
    return text("__syncthreads_or((status->check != 0) | ({}{}))",
                is_alone ? "" : "thread == 0 && ", is_over);
  }
  print_.out.line("if (thread == 0) is_stopping = {};", is_over);
  print_.out.line("{}", dialect.barrier);
  print_.out.line("if (status->check != 0) atomic_or(&is_stopping, 1);");
  print_.out.line("{}", dialect.barrier);
  std::string answer = print_.let({DType::I32}, "is_stopping");
  print_.out.line("{}", dialect.barrier);
  return answer;
}

// A GPU's threads go on to what follows the loop, since later kernels may trust the range of what
// that stores. The fuel stays spent, so each later loop ends at once.
void InterruptPrinter::print_poll(const ir::Control& loop) {
  has_polled_ = true;
  const int stopped = format::Status::kStopped;
  const bool on_host = print_.unit.target.device.is_host();
  const auto scope = print_.open(on_host ? "if (__builtin_expect(fuel < 0, 0))" : "if (fuel < 0)");
  if (on_host) {
    print_.out.line("if (should_stop()) {{ status->check = {}; return; }}", stopped);
  } else {
    const auto stop = print_.open(text("if ({})", print_gpu_question(loop)));
    print_.out.line("if (thread == 0 && call->caller == {0}) call->check = {0};", stopped);
    print_.out.line("fuel = -1;");
    print_.out.line("break;");
  }
  print_.out.line("fuel = {};", cost::kFuel);
}

void InterruptPrinter::print_declarations(SourceWriter& head) const {
  if (!has_polled_) return;
  const Backend backend = print_.unit.target.device.backend;
  if (backend == Backend::OpenCl) head.line("__local i32 is_stopping;");
  head.line("i32 fuel = {};", backend == Backend::Cpu ? cost::kFuel : cost::kFirstGpuFuel);
}

}  // namespace kiln::codegen
