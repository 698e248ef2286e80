#include "codegen/plan/custom_call.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/custom.h"

namespace kiln::codegen {
namespace {

// Neither NVRTC nor the Clang plugin has a header, so these stand in for the usual ones.
constexpr std::string_view kHeaders[] = {"math.h",  "cmath",    "stdint.h",
                                         "cstdint", "stddef.h", "cstddef"};
constexpr std::string_view kIntegers = R"(
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long uint64_t; typedef unsigned long size_t; typedef long ptrdiff_t;
namespace std { using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t,
                      ::uint64_t, ::size_t, ::ptrdiff_t; }
#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#define M_PI 3.14159265358979323846
)";

std::string host_math() {
  std::string text;
  const auto declare = [&](std::string_view name, bool is_binary) {
    text += fmt::format(
        "extern \"C\" double {0}(double{1}); extern \"C\" float {0}f(float{2});\n"
        "namespace std {{ using ::{0}; }}\n",
        name, is_binary ? ", double" : "", is_binary ? ", float" : "");
  };
  for (const char* name : {"sqrt",  "cbrt",  "fabs",  "floor", "ceil", "trunc",  "rint",  "round",
                           "exp",   "exp2",  "expm1", "log",   "log2", "log10",  "log1p", "sin",
                           "cos",   "tan",   "asin",  "acos",  "atan", "sinh",   "cosh",  "tanh",
                           "asinh", "acosh", "atanh", "erf",   "erfc", "lgamma", "tgamma"}) {
    declare(name, false);
  }
  for (const char* name : {"pow", "atan2", "hypot", "fmod", "fmin", "fmax", "copysign"}) {
    declare(name, true);
  }
  return text;
}

std::string without_standard_includes(std::string source) {
  for (const std::string_view header : kHeaders) {
    const std::string directive = fmt::format("#include <{}>", header);
    for (size_t at = 0; (at = source.find(directive, at)) != std::string::npos;) {
      source.erase(at, directive.size());
    }
  }
  return source;
}

// It takes the address of each argument.
std::string host_entry(const std::string& name, size_t count) {
  std::string arguments;
  for (size_t i = 0; i < count; ++i) {
    arguments += fmt::format("{}kiln_argument{{kiln_addresses[{}]}}", i > 0 ? ", " : "", i);
  }
  return fmt::format(R"(
#line 1 "the call of {0}"
struct kiln_argument {{
  const void* address;
  template <class T> operator T() const {{ return *(const T*)address; }}
}};
extern "C" void {2}(const void* const* kiln_addresses) {{ {0}({1}); }}
)",
                     name, arguments, format::CustomCall::kHostEntry);
}

// A compiler's messages count lines from the start of the user's text.
std::string complete_source(const ir::Custom& kernel, Device device, size_t parameters) {
  const auto found = kernel.sources.find(device.backend);
  if (found == kernel.sources.end()) {
    fail(ErrorKind::Value, "the kernel {} has no source for {}", kernel.name, device.name());
  }
  const auto numbered = [&](std::string_view suffix) {
    return fmt::format("#line 1 \"{}.{}\"\n{}\n", kernel.name, suffix,
                       without_standard_includes(found->second));
  };
  // NVIDIA's OpenCL ignores #line, so nothing may come before the user's text.
  if (device.backend == Backend::OpenCl) return found->second;
  if (device.is_host()) {
    return std::string(kIntegers) + host_math() + numbered("cc") +
           host_entry(kernel.name, parameters);
  }
  // As PyCUDA does, unless the source sees to its own linkage.
  const bool has_linkage = found->second.find("extern \"C\"") != std::string::npos;
  return std::string(kIntegers) +
         (has_linkage ? numbered("cu") : "extern \"C\" {\n" + numbered("cu") + "}\n");
}

}  // namespace

format::CustomCall custom_call(const ir::Call& call, std::span<const int> buffers, Device device) {
  const ir::Node& node = call.custom->node;
  const ir::Custom& custom = *node.custom;
  format::CustomCall step{.unit = call.device_index,
                          .name = custom.name,
                          .on_device = custom.on_device,
                          .origin = node.origin};
  using Argument = format::CustomCall::Argument;
  auto buffer = buffers.begin();
  for (const auto& [dtype, shape, bits] : call.custom->operands) {
    const auto by_value = custom.callback ? std::nullopt : custom.by_value[step.arguments.size()];
    step.arguments.push_back({by_value ? Argument::Kind::Scalar : Argument::Kind::Input,
                              by_value.value_or(dtype), shape, bits ? -1 : *buffer++,
                              bits.value_or(0)});
  }
  for (int i = 0; i < std::ssize(custom.results); ++i) {
    const auto [dtype, shape] = ir::custom_result(node, i);
    step.arguments.insert(
        custom.callback ? step.arguments.end() : step.arguments.begin() + custom.outputs_at + i,
        {Argument::Kind::Output, dtype, shape, *buffer++});
  }
  for (size_t i = 0; i < custom.is_paired.size() && custom.callback; ++i) {
    if (custom.is_paired[i]) join_pairs(step.arguments[i]);
  }
  if (custom.callback) return step;
  step.sizes = {node.extents.end() - ir::kLaunchExtents, node.extents.end()};
  step.source = complete_source(custom, device, step.arguments.size());
  return step;
}

}  // namespace kiln::codegen
