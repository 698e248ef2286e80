#include "api/tuner.h"

#include <array>
#include <cmath>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "codegen/generate.h"
#include "runtime/compile/compile.h"
#include "runtime/executable.h"
#include "runtime/inspect.h"
#include "runtime/interrupt.h"
#include "runtime/plan.h"

namespace kiln::api {
namespace {

using codegen::ScheduleOverrides;
using codegen::Tuning;

// A smaller gain may be noise, and the cost model's choice then stands.
constexpr double kLeastGain = 0.02;
constexpr int kRounds = 2;

struct Knob {
  int ScheduleOverrides::* field;
  int least, most;
};
constexpr std::array<Knob, 5> kKnobs = {{{&ScheduleOverrides::row_threads, 1, 1024},
                                         {&ScheduleOverrides::block, 32, 1024},
                                         {&ScheduleOverrides::width, 1, 32},
                                         {&ScheduleOverrides::grid, 1, 1 << 16},
                                         {&ScheduleOverrides::resident, 1, 16}}};

class Tuner {
 public:
  Tuner(const ir::Program& program, std::span<const Array> arguments)
      : program_(program), arguments_(arguments.begin(), arguments.end()) {}

  format::Module run() {
    attempt({});
    for (int round = 0; round < kRounds; ++round) {
      for (const auto& entry : Tuning(chosen_)) improve(entry.first);
    }
    return std::move(best_);
  }

 private:
  void improve(int kernel) {
    for (const Knob& knob : kKnobs) {
      if (!climb(kernel, knob, 2)) climb(kernel, knob, 0.5);
    }
    if (chosen(kernel).vectorize == ScheduleOverrides::Vectorize::Best) return;
    using enum ScheduleOverrides::Vectorize;
    Tuning other = tuning_;
    other[kernel].vectorize = chosen(kernel).vectorize == AcrossRows ? AlongColumns : AcrossRows;
    attempt(other);
  }

  // Scales one choice for as long as that helps, and says whether it did.
  bool climb(int kernel, const Knob& knob, double factor) {
    for (bool has_helped = false;; has_helped = true) {
      const auto value = static_cast<int>(chosen(kernel).*knob.field * factor);
      Tuning other = tuning_;
      other[kernel].*knob.field = value;
      if (value < knob.least || value > knob.most || !attempt(other)) return has_helped;
    }
  }

  const ScheduleOverrides& chosen(int kernel) { return chosen_[kernel]; }

  // Keeps the tuning if it is the fastest so far.
  bool attempt(const Tuning& tuning) {
    format::Module module = codegen::generate(program_, {}, tuning);
    std::string code = runtime::describe_plan(module);
    for (const format::Unit& unit : module.units) code += unit.source;
    if (!tried_.insert(std::move(code)).second) return false;
    runtime::for_each_custom_call(module, [](const format::CustomCall& call) {
      if (call.source.empty()) fail(ErrorKind::Value, "tuning would call {} many times", call.name);
    });
    const auto compiled = std::make_shared<format::Module>(std::move(module));
    runtime::run_abandonable([compiled] { runtime::compile_units(*compiled); });
    module = std::move(*compiled);
    double seconds = INFINITY;
    try {
      seconds = time(runtime::instantiate(module));
    } catch (const Error& error) {
      // A device may refuse a neighbour, as for the registers that its blocks need.
      if (tuning.empty() || error.kind() != ErrorKind::Device) throw;
    }
    std::string changes;
    for (const auto& [kernel, overrides] : tuning) {
      changes += " kernel " + std::to_string(kernel) + ":" + codegen::to_string(overrides);
    }
    log_detail("tuning {}: {:.1f} us with{}", program_.name, seconds * 1e6,
               changes.empty() ? " the cost model's schedules" : changes);
    if (tried_.size() > 1 && seconds > (1 - kLeastGain) * seconds_) return false;
    best_ = std::move(module);
    seconds_ = seconds;
    tuning_ = tuning;
    chosen_ = codegen::heavy_schedules(program_, tuning_);
    return true;
  }

  double time(const Function& function) {
    for (size_t i = 0; i < std::min(arguments_.size(), function.inputs().size()); ++i) {
      arguments_[i] = arguments_[i].to(function.inputs()[i].device);
    }
    double seconds = 0;
    for (const runtime::StepTime& step : runtime::time_steps(function, arguments_)) {
      seconds += step.seconds;
    }
    return seconds;
  }

  const ir::Program& program_;
  std::vector<Array> arguments_;
  std::set<std::string> tried_;
  Tuning tuning_;
  Tuning chosen_;  // All the choices that `tuning_` leads to.
  format::Module best_;
  double seconds_ = 0;
};

}  // namespace

format::Module tune(const ir::Program& program, std::span<const Array> arguments) {
  return Tuner(program, arguments).run();
}

}  // namespace kiln::api
