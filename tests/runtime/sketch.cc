#include "tests/runtime/sketch.h"

#include <fmt/format.h>

#include <cstring>

#include "runtime/compile/compile.h"
#include "runtime/devices.h"
#include "runtime/executable.h"

namespace kiln::test {
namespace {

using Kind = format::Buffer::Kind;

constexpr int kBlock = 32;

const char* prelude(Backend backend) {
  if (backend == Backend::Cpu) {
    return "#define FAIL(c, v) if (__sync_bool_compare_and_swap((int*)status, 0, c + 1)) status[1] "
           "= v\n";
  }
  if (backend == Backend::Cuda) {
    return "#define FAIL(c, v) if (atomicCAS((int*)status, 0, c + 1) == 0) status[1] = v\n";
  }
  return "#define FAIL(c, v) if (atomic_cmpxchg((global int*)status, 0, c + 1) == 0) status[1] = "
         "v\n";
}

std::string host_kernel(const format::Launch& launch, const std::string& sizes,
                        const std::string& body) {
  std::string text = fmt::format(
      "extern \"C\" void {}(void* const* buffers, const long* symbols, long* status, void*) {{\n",
      launch.entry);
  char name = 'a';
  for (const int buffer : launch.buffers) {
    text += fmt::format("long* {} = (long*)buffers[{}];\n", name++, buffer);
  }
  for (const int symbol : launch.symbols)
    text += fmt::format("long s{0} = symbols[{0}];\n", symbol);
  return text + sizes + "for (long i = 0; i < n; ++i) {" + body + "}}\n";
}

std::string gpu_kernel(Backend backend, const format::Launch& launch, const std::string& sizes,
                       const std::string& body) {
  const bool cuda = backend == Backend::Cuda;
  const char* pointer = cuda ? "long*" : "global long*";
  std::string parameters;
  char name = 'a';
  for (size_t i = 0; i < launch.buffers.size(); ++i)
    parameters += fmt::format(", {} {}", pointer, name++);
  for (const int symbol : launch.symbols) parameters += fmt::format(", long s{}", symbol);
  if (launch.can_fail) parameters += fmt::format(", {} status", pointer);
  return fmt::format(
      "{} void {}({}) {{\n{}long i = {};\nif (i < n) {{{}}}}}\n",
      cuda ? "extern \"C\" __global__" : "kernel", launch.entry, parameters.substr(2), sizes,
      cuda ? "blockIdx.x * (long)blockDim.x + threadIdx.x" : "get_global_id(0)", body);
}

}  // namespace

Sketch::Sketch(Device device, const std::string& architecture) { on(device, architecture); }

Sketch& Sketch::on(Device device, const std::string& architecture) {
  for (unit = 0; unit < std::ssize(module.units); ++unit) {
    if (module.units[unit].target.device == device) return *this;
  }
  module.units.push_back({.target = runtime::target_for(device, architecture)});
  return *this;
}

int Sketch::buffer(Kind kind, Extent size, DType dtype) {
  module.buffers.push_back(
      {.kind = kind, .unit = unit, .bytes = symbols.multiply(size, size_of(dtype))});
  return static_cast<int>(module.buffers.size()) - 1;
}

int Sketch::input(const std::string& name, Extent size, Role role, DType dtype) {
  module.inputs.push_back({{name, dtype, {size}, buffer(Kind::Input, size, dtype)}, role});
  return module.inputs.back().buffer;
}

int Sketch::temporary(Extent size, DType dtype) { return buffer(Kind::Temporary, size, dtype); }

int Sketch::constant(const std::vector<int64_t>& values) {
  const int position = buffer(Kind::Constant, std::ssize(values), DType::I64);
  module.buffers[position].data.assign(reinterpret_cast<const char*>(values.data()),
                                       8 * values.size());
  return position;
}

int Sketch::output(Extent size, DType dtype) {
  return output_in(buffer(Kind::Output, size, dtype), size, -1, dtype);
}

int Sketch::output_in(int buffer, Extent size, int updates, DType dtype) {
  module.outputs.push_back(
      {{fmt::format("out{}", module.outputs.size()), dtype, {size}, buffer}, updates});
  return buffer;
}

format::Step Sketch::kernel(const std::vector<int>& buffers, Extent count, const std::string& body,
                            Extent extra) {
  format::Launch launch{.unit = unit,
                        .entry = fmt::format("kernel{}", kernels_++),
                        .buffers = buffers,
                        .can_fail = body.find("FAIL") != std::string::npos,
                        .grid = symbols.divide_up(count, kBlock),
                        .block = kBlock,
                        .bytes_moved = symbols.multiply(count, 8 * std::ssize(buffers))};
  std::string sizes;
  for (const auto& [name, extent] : {std::pair{"n", count}, {"k", extra}}) {
    sizes += fmt::format("const long {} = {}{};\n", name, extent.factor,
                         extent.is_static() ? "" : fmt::format(" * s{}", extent.symbol));
    if (!extent.is_static() && std::ranges::count(launch.symbols, extent.symbol) == 0) {
      launch.symbols.push_back(extent.symbol);
    }
  }
  format::Unit& code = module.units[unit];
  const Backend backend = code.target.device.backend;
  if (code.source.empty()) code.source = prelude(backend);
  code.source += backend == Backend::Cpu ? host_kernel(launch, sizes, body)
                                         : gpu_kernel(backend, launch, sizes, body);
  return {launch};
}

format::Step Sketch::copy(int from, int to) const {
  return {format::Copy{from, to, module.buffers[from].bytes}};
}

format::Module Sketch::compiled() {
  format::Module result = module;
  result.symbols = symbols.all();
  runtime::compile_units(result);
  return result;
}

Function Sketch::build() { return runtime::instantiate(compiled()); }

Sketch adder(Device device, int amount, const std::string& architecture) {
  Sketch sketch(device, architecture);
  const Extent n = sketch.dim("n");
  sketch.add(
      sketch.kernel({sketch.input("x", n), sketch.output(n)}, n, "b[i] = a[i] + k;", amount));
  return sketch;
}

}  // namespace kiln::test
