// The kernel IR as text for people. It is not parsed back.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "base/dispatch.h"
#include "ir/kernel/program.h"
#include "ir/kernel/sweep.h"

namespace kiln::ir {
namespace {

using Kind = Expression::Kind;

std::string_view name_of(Reduction reduction) {
  constexpr std::string_view kNames[] = {"set", "sum", "prod", "min", "max"};
  return kNames[static_cast<int>(reduction)];
}

std::string_view name_of(const Call& call) {
  // clang-format off
  switch (call.kind) {
    case Call::Kind::Copy:    return "transfer";
    case Call::Kind::Routine: return info(call.routine).name;
    case Call::Kind::Measure: return "measure";
    case Call::Kind::Require: return "require";
    case Call::Kind::Commit:  return "commit";
    case Call::Kind::Custom:  return "custom";
    case Call::Kind::Sweep:   return "sweep";
  }
  // clang-format on
  internal_error("unknown call");
}

class ProgramPrinter {
 public:
  explicit ProgramPrinter(const Program& program) : program_(program) {}

  std::string print(const std::vector<Step>& steps, int depth) {
    for (const Step& step : steps) {
      depth_ = depth;
      std::visit([this](const auto& action) { print(action); }, step.action);
    }
    return text_;
  }

 private:
  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + '\n'; }
  std::string size(Extent extent) const { return program_.symbols.to_string(extent); }
  std::string device(int device_index) const {
    return program_.targets[device_index].device.name();
  }

  std::string buffer(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    if (!buffer.name.empty()) return buffer.name;
    return fmt::format("{}{}", buffer.kind == Buffer::Kind::Local ? "local" : "%", id);
  }

  std::string buffers(const std::vector<BufferId>& ids) const {
    std::vector<std::string> names;
    names.reserve(ids.size());
    for (const BufferId id : ids) names.push_back(buffer(id));
    return fmt::format("{}", fmt::join(names, ", "));
  }

  std::string affine(Expr index) {
    std::vector<std::string> terms;
    for (const auto& [atom, coefficient] : terms_of(index)) {
      terms.push_back(coefficient == 1 ? text(atom)
                                       : fmt::format("{}*{}", coefficient, text(atom)));
    }
    if (index->number != 0 || terms.empty()) terms.push_back(std::to_string(index->number));
    return fmt::format("{}", fmt::join(terms, " + "));
  }

  std::string spell(Expr e) {
    std::vector<std::string> operands;
    if (e->kind == Kind::Affine) return affine(e);
    for (const Expr operand : e->operands) operands.push_back(text(operand));
    const auto call = [&](std::string_view name) {
      return fmt::format("{}({})", name, fmt::join(operands, ", "));
    };
    switch (e->kind) {
      case Kind::Constant:
        if (is_half(e->dtype)) return fmt::format("{:#x}", e->number);
        return dispatch(e->dtype, [&]<typename T>() {
          T element;
          std::memcpy(&element, &e->number, sizeof element);
          return fmt::format("{}", +element);
        });
      case Kind::Apply:
        return call(e->function == Function::Cast ? name_of(e->dtype) : info(e->function).name);
      case Kind::Load:
        return fmt::format("{}[{}]", buffer(e->buffer()), operands[0]);
      case Kind::Fold:
        return fmt::format("{} over step < {} of {}", name_of(e->reduction), size(e->extent),
                           operands[0]);
      case Kind::Running:
        return fmt::format("running {} of {}", name_of(e->reduction), operands[0]);
      case Kind::Variable:
        return e->number == kSerial ? "step" : std::string(name_of(static_cast<Slot>(e->number)));
      case Kind::Symbol:
        return size(Extent::of_symbol(static_cast<int>(e->number)));
      case Kind::FromIndex:
        return call("i64");
      case Kind::Guarded:
        return operands[0];
      case Kind::Assert:
        return call("assert");
      case Kind::Quotient:
        return call("quotient");
      case Kind::Remainder:
        return call("remainder");
      case Kind::Product:
        return call("product");
      case Kind::Minimum:
        return call("min");
      case Kind::Checked:
        return call("checked");
      case Kind::Affine:
        break;
    }
    return affine(e);
  }

  // Computations get a line and a name each; leaves and loads are spelled where they are used.
  std::string text(Expr e) {
    if (e->kind != Kind::Apply && e->kind != Kind::Fold && e->kind != Kind::Running &&
        e->kind != Kind::Checked) {
      return spell(e);
    }
    if (const auto found = names_.find(e); found != names_.end()) return found->second;
    const std::string definition = spell(e);
    const std::string name = fmt::format("v{}", values_++);
    line(fmt::format("{} = {}", name, definition));
    return names_[e] = name;
  }

  void print(const Statement& statement) {
    constexpr std::string_view kKinds[] = {"",       "",        "running ", "row ", "row scatter ",
                                           "total ", "scatter "};
    const std::string value = text(statement.value);
    if (statement.destination == nullptr) {
      line(value);
    } else if (statement.kind == Statement::Kind::Store) {
      line(fmt::format("{} = {}", text(statement.destination), value));
    } else {
      line(fmt::format("{} = {}{} of {}", text(statement.destination),
                       kKinds[static_cast<int>(statement.kind)], name_of(statement.reduction),
                       value));
    }
  }

  void print(const Kernel& kernel) {
    const Footprint footprint = footprint_of(program_, kernel);
    line(fmt::format("kernel {} on {}: for row < {}", kernels_++, device(kernel.device_index),
                     size(kernel.rows)));
    ++depth_;
    line(fmt::format("# reads {}; writes {}", buffers(footprint.reads), buffers(footprint.writes)));
    if (!kernel.reason.empty()) line("# not fused earlier: " + kernel.reason);
    values_ = 0;
    print(kernel,
          kernel.nests.empty() ? std::vector<Nest>{{.end = kernel.loops.size()}} : kernel.nests);
  }

  void print(const Kernel& kernel, const std::vector<Nest>& nests) {
    for (const Nest& nest : nests) {
      if (nest.kind == Nest::Kind::Run)
        print(std::span(kernel.loops).first(nest.end).subspan(nest.first));
      if (nest.kind == Nest::Kind::Branch) print(kernel, nest.test);
      for (size_t i = 0; i < nest.bodies.size(); ++i) {
        if (nest.kind == Nest::Kind::Branch) {
          line(i == 0 ? "if " + buffer(nest.condition) : "else");
        } else {
          line(nest.condition >= 0 ? "repeat" : counting(nest.counter, nest.count));
        }
        ++depth_;
        if (nest.kind == Nest::Kind::Loop && nest.condition >= 0) {
          print(kernel, nest.test);
          line("stop unless " + buffer(nest.condition));
        }
        print(kernel, nest.bodies[i]);
        --depth_;
      }
    }
  }

  std::string counting(int counter, Extent count) const {
    return fmt::format("for {} < {}", size(Extent::of_symbol(counter)), size(count));
  }

  void print(std::span<const ColumnLoop> loops) {
    names_.clear();
    for (const ColumnLoop& loop : loops) {
      const int indent = loop.columns == 1 ? 0 : 1;
      if (indent > 0) line(fmt::format("for column < {}", text(loop.count)));
      depth_ += indent;
      for (const Statement& statement : loop.statements) print(statement);
      depth_ -= indent;
      std::erase_if(names_,
                    [](const auto& entry) { return entry.first->depends_on(bit(kColumn)); });
    }
  }

  void print(const Call& call) {
    if (call.kind == Call::Kind::Require) {
      line(fmt::format("require {} > 0 if {} > 0", size(call.sizes[0]), size(call.sizes[1])));
      return;
    }
    line(fmt::format("{} on {}: {} -> {}", name_of(call), device(call.device_index),
                     buffers(call.reads), buffers(call.writes)));
    if (call.sweep) print(*call.sweep);
  }

  void print(const Sweep& sweep) {
    ++depth_;
    line(fmt::format("for batch < {}, row < {}, column < {}{}{}", size(sweep.batch),
                     size(sweep.rows), size(sweep.columns),
                     sweep.segments == 1 ? "" : fmt::format(", in {} segments", sweep.segments),
                     sweep.tensor_cores ? ", on tensor cores" : ""));
    ++depth_;
    names_.clear();
    values_ = 0;
    for (const Sweep::Source& source : sweep.sources) {
      const std::string term = text(source.term);
      line(fmt::format("{} = {} over step < {} of {}", text(source.element),
                       name_of(source.reduction), size(source.depth), term));
    }
    for (const Sweep::Sink& sink : sweep.sinks) print(sink, sweep);
  }

  void print(const Sweep::Sink& sink, const Sweep& sweep) {
    std::string value = text(sink.term);
    if (sink.kind == Sweep::Sink::Kind::Total) {
      value = fmt::format("row {} of {}", name_of(sink.reduction), value);
      if (has_depth(sink)) value += fmt::format(", for step < {}", size(sink.depth));
    } else if (sink.kind == Sweep::Sink::Kind::Best) {
      value = fmt::format("the {} {} of {}", size(sink.depth),
                          sink.reduction == Reduction::Minimum ? "least" : "greatest", value);
    }
    if (sink.so_far != nullptr) value += ", so far " + text(sink.so_far);
    if (sink.leader >= 0) {
      value += fmt::format(
          ", {} with {}",
          sink.correction == Sweep::Sink::Correction::Rescale ? "rescaled" : "restarted",
          text(sweep.sinks[sink.leader].so_far));
    }
    for (const auto& [destination, label] : sink.outputs) {
      const std::string stored =
          label == nullptr ? value : fmt::format("{} at {}", text(label), value);
      line(fmt::format("{} = {}", text(destination), stored));
    }
  }

  void print(const Control& control) {
    const int depth = depth_;
    if (control.condition >= 0) {
      line(
          fmt::format("{} {}", control.op == Op::Loop ? "while" : "if", buffer(control.condition)));
    } else {
      line(counting(control.counter, control.count));
    }
    print(control.bodies[0], depth + 1);
    if (control.op == Op::Loop) return;
    depth_ = depth;
    line("else");
    print(control.bodies[1], depth + 1);
  }

  const Program& program_;
  std::string text_;
  std::unordered_map<Expr, std::string> names_;
  int depth_ = 0, kernels_ = 0, values_ = 0;
};

}  // namespace

std::string to_string(const Program& program) {
  return ProgramPrinter(program).print(program.steps, 0);
}

}  // namespace kiln::ir
