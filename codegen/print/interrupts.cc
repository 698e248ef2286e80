#include "codegen/print/interrupts.h"

#include <algorithm>

#include "ir/kernel/cost.h"
#include "runtime/module_format.h"

namespace kiln::codegen {

double InterruptPrinter::cycles_of(const ir::ColumnLoop& loop) const {
  return static_cast<double>(
      cost_of(loop, print_.program, ir::kRowOrColumn | ir::bit(ir::kSerial)) +
      std::ssize(ir::subexpressions(ir::roots_of(loop))));
}

void InterruptPrinter::add_work(const ir::Kernel& kernel, std::vector<Term>& terms) const {
  const Schedule& schedule = schedules_[kernel.number];
  const bool on_host = print_.unit.target.device.is_host();
  if (!on_host) terms.push_back({cost::kGpuKernelCycles, 1, 1, 1});
  if (may_run_long(kernel)) terms.push_back({cost::kFirstGpuFuel, 1, 1, 1});
  for (const ir::ColumnLoop& loop : kernel.loops) {
    const double cycles = cycles_of(loop) * static_cast<double>(loop.trips);
    terms.push_back({cycles / (on_host ? 1 : schedule.block), kernel.rows, loop.columns,
                     on_host ? 1 : schedule.grid});
  }
}

// Of one thread.
std::vector<InterruptPrinter::Term> InterruptPrinter::work_of(const ir::Kernel& kernel,
                                                              const ir::Nest& nest) const {
  const Schedule& schedule = schedules_[kernel.number];
  std::vector<Term> terms;
  for (size_t i = nest.first; i < nest.end && nest.kind == ir::Nest::Kind::Run; ++i) {
    terms.push_back({cycles_of(kernel.loops[i]), 1, kernel.loops[i].columns, schedule.row_threads});
    if (schedule.row_threads > 1) terms.push_back({cost::kGpuKernelCycles, 1, 1, 1});
  }
  const auto add = [&](const std::vector<ir::Nest>& parts) {
    for (const ir::Nest& inner : parts) {
      const bool is_loop = inner.kind == ir::Nest::Kind::Loop;
      if (is_loop && (inner.condition >= 0 || !inner.count.is_static())) continue;
      for (Term term : work_of(kernel, inner)) {
        if (is_loop) term.factor *= static_cast<double>(inner.count.factor);
        terms.push_back(term);
      }
    }
  };
  add(nest.test);
  std::ranges::for_each(nest.bodies, add);
  return terms;
}

bool InterruptPrinter::may_run_long(const ir::Kernel& kernel) const {
  bool is_unbounded = false;
  ir::for_each_nest(kernel.nests, [&](const ir::Nest& nest) {
    is_unbounded |=
        nest.kind == ir::Nest::Kind::Loop && (nest.condition >= 0 || !nest.count.is_static());
  });
  if (kernel.nests.empty() || is_unbounded) return is_unbounded;
  const Schedule& schedule = schedules_[kernel.number];
  const Target& target = print_.unit.target;
  const int64_t at_once = target.device.is_host() ? schedule.row_width
                                                  : int64_t{target.multiprocessors} *
                                                        (schedule.block / schedule.row_threads);
  double work = 0;
  for (const auto& [factor, rows, columns, threads] :
       work_of(kernel, {.kind = ir::Nest::Kind::Branch, .test = kernel.nests})) {
    if (!columns.is_static() || !kernel.rows.is_static()) return true;
    work += factor * static_cast<double>(columns.factor) / static_cast<double>(threads.factor);
  }
  const int64_t rounds = kernel.rows.factor / std::max<int64_t>(at_once, 1) + 1;
  return work * static_cast<double>(rounds) > cost::kShortLoopCycles;
}

// A short inner loop leaves the polling to the one around it.
bool InterruptPrinter::polls(const ir::Kernel& kernel, const ir::Nest& loop) const {
  if (loop.condition >= 0 || !loop.count.is_static()) return true;
  if (!may_run_long(kernel)) return false;
  double work = 0;
  for (const auto& [factor, rows, columns, threads] : work_of(kernel, loop)) {
    work += factor * static_cast<double>(print_.program.estimate(columns)) /
            static_cast<double>(threads.factor);
  }
  const auto is_it = [&](const ir::Nest& outermost) { return &outermost == &loop; };
  return std::ranges::any_of(kernel.nests, is_it) ||
         work * static_cast<double>(loop.count.factor) > cost::kFirstGpuFuel;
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
    if (const auto* kernel = std::get_if<ir::Kernel>(&step.action)) return may_run_long(*kernel);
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

std::optional<Polling> InterruptPrinter::polling(const ir::Control& loop) {
  if (!may_run_long(loop)) return std::nullopt;
  const std::vector<Term> terms = work_of(loop);
  const bool is_alone =
      std::ranges::all_of(terms, [](const Term& term) { return term.blocks == 1; });
  const Scope scope = is_cooperative_ ? Scope::Grid : is_alone ? Scope::LoneBlock : Scope::Block;
  return Polling{declare_cost(terms), [this, scope] { print_poll(scope); }};
}

std::optional<Polling> InterruptPrinter::polling(const ir::Kernel& kernel, const ir::Nest& loop) {
  if (!polls(kernel, loop)) return std::nullopt;
  const Schedule& schedule = schedules_[kernel.number];
  const Scope scope = schedule.row_threads == 1 ? Scope::Thread
                      : schedule.grid == 1      ? Scope::LoneBlock
                                                : Scope::Block;
  return Polling{declare_cost(work_of(kernel, loop)), [this, scope] { print_poll(scope); }};
}

void InterruptPrinter::print_own_fuel(const ir::Kernel& kernel) {
  if (!may_run_long(kernel)) return;
  const bool on_host = print_.unit.target.device.is_host();
  print_.out.line("i32 fuel = {};", on_host ? cost::kFuel : cost::kFirstGpuFuel);
}

// In floats, which cannot overflow.
std::string InterruptPrinter::declare_cost(const std::vector<Term>& terms) {
  double fixed = 1;
  std::string varying;
  // The loop may itself set a variable, so each counts at its estimate.
  const auto steady = [&](Extent extent) {
    const bool varies = !print_.program.symbols.variables(extent).empty();
    return varies ? print_.program.estimate(extent) : extent;
  };
  for (const Term& term : terms) {
    const double factor = term.factor;
    const Extent rows = steady(term.rows), columns = steady(term.columns),
                 blocks = steady(term.blocks);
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

// Gives all threads of the scope the same answer to whether they must stop: for an interrupt, or
// for a failed check, after which a loop's condition means nothing and might hold for ever.
std::string InterruptPrinter::print_gpu_question(Scope scope) {
  const Dialect& dialect = print_.unit.dialect;
  print_.out.line("volatile {}Status* const call = call_status;", dialect.global_pointer);
  const std::string is_over =
      text("((call->caller == {}) | (call->check != 0))", format::Status::kStopped);
  if (scope == Scope::Grid) {
    print_.out.line(
        "if (status->check != 0 || (thread == 0 && blockIdx.x == 0 && {})) arrived[1] = 1;",
        is_over);
    print_.out.line("{}", kGridBarrier);
    std::string answer = print_.let({DType::U32}, "arrived[1]");
    print_.out.line("{}", kGridBarrier);
    return answer;
  }
  if (scope == Scope::Thread) return text("(status->check != 0) | {}", is_over);
  if (print_.unit.target.device.backend == Backend::Cuda) {
    // If just one thread reads, the compiler makes the warps converge again in every trip. That
    // slows a lone block, while many blocks would crowd the bus if all their threads read.
    return text("__syncthreads_or((status->check != 0) | ({}{}))",
                scope == Scope::LoneBlock ? "" : "thread == 0 && ", is_over);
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
void InterruptPrinter::print_poll(Scope scope) {
  has_polled_ = true;
  const int stopped = format::Status::kStopped;
  const bool on_host = print_.unit.target.device.is_host();
  const auto spent = print_.open(on_host ? "if (__builtin_expect(fuel < 0, 0))" : "if (fuel < 0)");
  if (on_host) {
    // Only the calling thread learns of an interrupt. The others see it in the status.
    print_.out.line("if (__atomic_load_n(&status->check, __ATOMIC_RELAXED) == {}) return;",
                    stopped);
    print_.out.line(
        "if (should_stop()) return __atomic_store_n(&status->check, {}, __ATOMIC_RELAXED);",
        stopped);
  } else {
    const auto stop = print_.open(text("if ({})", print_gpu_question(scope)));
    print_.out.line("if ({1}call->caller == {0}) call->check = {0};", stopped,
                    scope == Scope::Thread ? "" : "thread == 0 && ");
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
