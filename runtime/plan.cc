#include "runtime/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"

namespace kiln::runtime {
namespace {

using namespace format;

void require(bool holds, const char* fault) {
  if (!holds) fail(ErrorKind::File, "the module is malformed: {}", fault);
}

template <typename T>
const T& at(const std::vector<T>& items, int position, const char* fault) {
  require(position >= 0 && position < std::ssize(items), fault);
  return items[position];
}

class Validator {
 public:
  explicit Validator(const Module& module) : module_(module) {}

  void run() const {
    check_units();
    check_symbols();
    for (const Buffer& each : module_.buffers) check_buffer(each);
    check_ports();
    for (const Check& each : module_.checks) {
      require(each.kind <= ErrorKind::Internal, "an unknown kind of error");
      check(each.size);
    }
    for_each_step(module_.steps, [&](const Step& step) {
      std::visit([&](const auto& action) { check(action); }, step.action);
    });
  }

 private:
  const Unit& unit(int position) const { return at(module_.units, position, "no such unit"); }
  const Buffer& buffer(int position) const {
    return at(module_.buffers, position, "no such buffer");
  }
  const Symbol& symbol(int position) const {
    return at(module_.symbols, position, "no such symbol");
  }
  void check(Extent extent) const {
    if (!extent.is_static()) symbol(extent.symbol);
  }
  void check_variable(int position) const {
    require(symbol(position).kind == Symbol::Kind::Variable, "a step sets what is not a variable");
  }
  void check_holds(int position, int64_t bytes) const {
    const Extent size = buffer(position).bytes;
    require(!size.is_static() || size.factor >= bytes, "a buffer is too small");
  }
  void check_on_unit(const std::vector<int>& buffers, int position) const {
    unit(position);
    for (const int each : buffers) {
      require(buffer(each).unit == position, "a step uses another device's buffer");
    }
  }

  void check_units() const {
    std::set<Device> devices;
    for (const Unit& each : module_.units) {
      const Device device = each.target.device;
      require(device.specified() && device.backend <= Backend::OpenCl, "an unknown device");
      require(devices.insert(device.is_host() ? Backend::Cpu : device).second,
              "two units share a device");
    }
  }

  void check_symbols() const {
    for (int i = 0; i < std::ssize(module_.symbols); ++i) {
      const Symbol& each = symbol(i);
      require(each.kind <= Symbol::Kind::Maximum, "an unknown kind of symbol");
      for (const Extent operand : {each.left, each.right}) {
        check(operand);
        require(operand.symbol < i, "a symbol depends on a later one");
      }
    }
  }

  void check_buffer(const Buffer& each) const {
    require(each.kind <= Buffer::Kind::Temporary, "an unknown kind of buffer");
    unit(each.unit);
    check(each.bytes);
    require(each.kind != Buffer::Kind::Constant ||
                (each.bytes.is_static() && each.bytes.factor <= std::ssize(each.data)),
            "a constant lacks its data");
  }

  void check_port(const format::Port& port) const {
    require(is_valid(port.dtype), "an unknown dtype");
    int64_t bytes = size_of(port.dtype);
    for (const Extent extent : port.shape) {
      check(extent);
      require(!extent.is_static() || extent.factor >= 0, "a negative size");
      require(!__builtin_mul_overflow(bytes, extent.is_static() ? extent.factor : 0, &bytes),
              "a shape is too large");
    }
    check_holds(port.buffer, bytes);
  }

  void check_ports() const {
    std::set<int> inputs;
    std::set<int> writable;
    for (const Input& input : module_.inputs) {
      check_port(input);
      require(input.role <= Input::Role::Donated, "an unknown role");
      require(
          buffer(input.buffer).kind == Buffer::Kind::Input && inputs.insert(input.buffer).second,
          "an input lacks a buffer of its own");
      if (input.role != Input::Role::Argument) writable.insert(input.buffer);
      for (const Extent extent : input.shape) {
        require(extent.is_static() ||
                    (extent.factor > 0 && symbol(extent.symbol).kind == Symbol::Kind::Dim),
                "an input's size is not a multiple of a dim");
      }
    }
    require(std::ranges::count(module_.buffers, Buffer::Kind::Input, &Buffer::kind) ==
                std::ssize(inputs),
            "an input buffer belongs to no input");
    std::set<int> outputs;
    for (const Output& output : module_.outputs) {
      check_port(output);
      require((buffer(output.buffer).kind == Buffer::Kind::Output ||
               writable.contains(output.buffer)) &&
                  outputs.insert(output.buffer).second,
              "an output lacks a buffer of its own");
      require(output.updates == -1 ||
                  at(module_.inputs, output.updates, "no such input").role == Input::Role::State,
              "an output updates what is not state");
    }
  }

  void check(const Launch& launch) const {
    check_on_unit(launch.buffers, launch.unit);
    for (const int each : launch.symbols) symbol(each);
    check(launch.grid);
    check(launch.bytes_moved);
    require(launch.block > 0, "an empty block");
    require(launch.can_fail || !launch.can_stop, "a launch can stop but has no status");
    if (!launch.is_cooperative) return;
    require(!launch.buffers.empty() && unit(launch.unit).target.device.backend == Backend::Cuda,
            "a launch cannot be cooperative");
    check_holds(launch.buffers.back(), 2 * sizeof(uint32_t));
  }
  void check(const Copy& copy) const {
    check(copy.bytes);
    for (const int each : {copy.from, copy.to}) {
      check_holds(each, copy.bytes.is_static() ? copy.bytes.factor : 0);
    }
  }
  void check(const LibraryCall& call) const {
    require(is_valid(call.routine), "an unknown routine");
    const RoutineInfo row = info(call.routine);
    require(call.buffers.size() == row.operand_count() + row.result_count() &&
                call.sizes.size() == 1 + row.sizes.size() && call.flags.size() >= row.flag_count(),
            "a library call has the wrong operands");
    check_on_unit(call.buffers, call.unit);
    for (const Extent size : call.sizes) check(size);
    const Backend backend = unit(call.unit).target.device.backend;
    require(row.on(backend) && row.takes(call.dtype) &&
                (backend == Backend::Cuda || !is_half(call.dtype)),
            "a library call that its device or dtype lacks");
  }
  void check(const CustomCall& call) const {
    using Kind = CustomCall::Argument::Kind;
    unit(call.unit);
    require(call.sizes.size() == (call.source.empty() ? 0 : 7), "a kernel has the wrong sizes");
    for (const Extent size : call.sizes) check(size);
    for (const auto& [kind, dtype, shape, position, bits] : call.arguments) {
      require(kind <= (call.source.empty() ? Kind::Output : Kind::Scalar) && is_valid(dtype),
              "an unknown kind of argument");
      check(bits);
      if (kind == Kind::Scalar && position < 0) continue;
      check_on_unit({position}, call.unit);
      check_port({"", dtype, shape, position});
    }
  }
  void check(const Measure& measure) const {
    check_holds(measure.buffer, sizeof(int64_t));
    check_variable(measure.symbol);
  }
  void check(const Require& step) const {
    check(step.size);
    check(step.work);
    at(module_.checks, step.check, "no such check");
  }
  void check(const Commit& /*commit*/) const {}
  void check(const Loop& loop) const {
    check(loop.count);
    if (loop.counter != -1) check_variable(loop.counter);
    if (loop.condition != -1) check_holds(loop.condition, 1);
  }
  void check(const Branch& branch) const { check_holds(branch.condition, 1); }

  const Module& module_;
};

}  // namespace

void for_each_step(const std::vector<Step>& steps, const std::function<void(const Step&)>& visit) {
  for (const Step& step : steps) {
    visit(step);
    if (const auto* loop = std::get_if<Loop>(&step.action)) for_each_step(loop->body, visit);
    if (const auto* branch = std::get_if<Branch>(&step.action)) {
      for_each_step(branch->if_true, visit);
      for_each_step(branch->if_false, visit);
    }
  }
}

void for_each_custom_call(Module& module, const std::function<void(CustomCall&)>& edit) {
  for_each_step(module.steps, [&](const Step& step) {
    if (auto* call = std::get_if<CustomCall>(&const_cast<Step&>(step).action)) edit(*call);
  });
}

void validate(const Module& module) { Validator(module).run(); }

std::string describe_type(const format::Port& port, std::span<const Symbol> symbols) {
  std::vector<std::string> sizes;
  for (const Extent extent : port.shape) {
    if (extent.is_static()) {
      sizes.push_back(std::to_string(extent.factor));
    } else if (const Symbol& dim = symbols[extent.symbol]; dim.kind == Symbol::Kind::Dim) {
      sizes.push_back(extent.factor == 1 ? dim.name
                                         : fmt::format("{}*{}", extent.factor, dim.name));
    } else {
      sizes.emplace_back("?");
    }
  }
  return fmt::format("{}[{}]", kiln::name_of(port.dtype), fmt::join(sizes, ", "));
}

std::vector<std::string> libraries_of(const format::Module& module) {
  std::set<std::string_view> names;
  for (const format::Unit& unit : module.units) {
    if (unit.target.device.backend == Backend::Cuda) names.insert("CUDA driver");
    if (unit.target.device.backend == Backend::OpenCl) names.insert("OpenCL driver");
  }
  for_each_step(module.steps, [&](const format::Step& step) {
    const auto* call = std::get_if<format::LibraryCall>(&step.action);
    if (call == nullptr) return;
    const auto own = info(call->routine).on(module.units[call->unit].target.device.backend);
    if (own) names.insert(own->begin(), own->end());
  });
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace kiln::runtime
