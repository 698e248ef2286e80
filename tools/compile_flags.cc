#include "tools/compile_flags.h"

#include <fmt/format.h>

#include <charconv>

#include "base/fail.h"

namespace kiln::tools {

void CompileFlags::add_to(CommandLine& command_line) {
  command_line.add("--device DEVICE", device,
                   "cpu, cuda, cuda:1, opencl or opencl:0:1 (default: KILN_DEVICE, or cpu)");
  command_line.add("--dim NAME=SIZE", dims, "Give a named size a number");
  command_line.add("--relaxed", relaxed, "Allow fused multiply-adds and regrouped sums");
  command_line.add("--no-optimize", no_optimize, "Turn off the optional passes and fusion");
  command_line.add("--cache PATH", cache, "The cache file, or off (default: KILN_CACHE)");
}

text::Dims CompileFlags::parse_dims() const {
  text::Dims sizes;
  for (const std::string& dim : dims) {
    const auto [name, digits] = split_assignment("--dim", dim);
    int64_t size = -1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, size).ptr != end || size < 0) {
      usage_error(fmt::format("--dim {}: the size must be a whole number, 0 or more", dim));
    }
    if (!sizes.emplace(name, size).second) usage_error(fmt::format("--dim {} is repeated", name));
  }
  return sizes;
}

Device CompileFlags::parse_device() const { return device.empty() ? Device() : Device(device); }

api::Request CompileFlags::request(const text::Source& source) const {
  api::Request request;
  request.device = parse_device();
  request.relaxed = relaxed;
  request.optimize = !no_optimize;
  request.cache = cache;
  request.annotate = source.annotator();
  return request;
}

}  // namespace kiln::tools
