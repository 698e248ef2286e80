#include "kiln/device.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <vector>

#include "base/fail.h"

namespace kiln {
namespace {

// The numbers of "", "1", ":1", "0:1" or ":0:1".
std::optional<std::vector<int>> parse_numbers(std::string_view text) {
  std::vector<int> numbers;
  while (!text.empty()) {
    if (text.front() == ':') text.remove_prefix(1);
    int number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || text.front() == '-') return std::nullopt;
    text.remove_prefix(end - text.data());
    numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

Device::Device(std::string_view name) {
  const std::string_view word = name.substr(0, name.find_first_of(":0123456789"));
  const auto numbers = parse_numbers(name.substr(word.size()));
  if (name == "cpu") {
    backend = Backend::Cpu;
  } else if (word == "cuda" && numbers && numbers->size() <= 1) {
    backend = Backend::Cuda;
    if (!numbers->empty()) index = numbers->front();
  } else if (word == "opencl" && numbers && (numbers->empty() || numbers->size() == 2)) {
    backend = Backend::OpenCl;
    if (!numbers->empty()) *this = Device(backend, numbers->back(), numbers->front());
  } else {
    fail(ErrorKind::Value,
         "unknown device '{}': write cpu, cuda, cuda:N, opencl or opencl:PLATFORM:DEVICE", name);
  }
}

std::string Device::name() const {
  switch (backend) {
    case Backend::Cpu:
      return "cpu";
    case Backend::Cuda:
      return fmt::format("cuda:{}", index);
    case Backend::OpenCl:
      return fmt::format("opencl:{}:{}", platform, index);
    default:
      return "unspecified";
  }
}

}  // namespace kiln
