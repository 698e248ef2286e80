#include "tools/arrays.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>

#include "base/dispatch.h"
#include "base/file.h"
#include "ir/scalar.h"
#include "ir/text/printer.h"
#include "runtime/plan.h"
#include "tools/npy.h"

namespace kiln::tools {
namespace {

template <typename T>
std::optional<T> parse_number(std::string_view text) {
  if constexpr (std::is_same_v<T, bool>) {
    if (text == "True" || text == "true" || text == "1") return true;
    if (text == "False" || text == "false" || text == "0") return false;
  } else {
    if (text.starts_with('+')) text.remove_prefix(1);
    T number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size()) return number;
  }
  return std::nullopt;
}

// A half or a complex number, from real parts.
void store_number(const Array& array, int64_t position, double real, double imaginary) {
  const DType part = real_dtype(array.dtype());
  std::string bytes = ir::Scalar::of(real).cast(part).bytes();
  if (is_complex(array.dtype())) bytes += ir::Scalar::of(imaginary).cast(part).bytes();
  std::ranges::copy(bytes, static_cast<char*>(array.data()) + position * std::ssize(bytes));
}

Array read_number(DType dtype, std::string_view text) {
  if (!is_half(dtype) && !is_complex(dtype)) {
    return dispatch(dtype, [&]<typename T>() {
      const std::optional<T> number = parse_number<T>(text);
      return number ? Array(*number) : Array();
    });
  }
  double parts[2] = {};
  const char* rest = std::from_chars(text.data(), text.data() + text.size(), parts[0]).ptr;
  const std::string_view tail = text.substr(rest - text.data());
  if (rest == text.data() || (!tail.empty() && !(is_complex(dtype) && tail.ends_with('j'))))
    return {};
  if (tail == "j") std::swap(parts[0], parts[1]);
  if (tail.size() > 1) {
    const std::optional<double> imaginary = parse_number<double>(tail.substr(0, tail.size() - 1));
    if (!imaginary) return {};
    parts[1] = *imaginary;
  }
  Array scalar = Array::empty(dtype, {});
  store_number(scalar, 0, parts[0], parts[1]);
  return scalar;
}

Array read_value(const format::Input& port, const std::string& text) {
  Array scalar = read_number(port.dtype, text);
  if (scalar) return scalar;
  std::error_code ignored;
  if (port.shape.empty() && !text.ends_with(".npy") && !std::filesystem::exists(text, ignored)) {
    fail(ErrorKind::Value, "input '{}': {:?} is neither a file nor a number that {} can hold",
         port.name, text, name_of(port.dtype));
  }
  Array array = read_npy(text);
  if (array.dtype() != port.dtype) {
    fail(ErrorKind::Type, "input '{}' is {}, but {} holds {}; save it with .astype(np.{})",
         port.name, name_of(port.dtype), text, name_of(array.dtype()), info(port.dtype).numpy_name);
  }
  return array;
}

// Matches the inputs' dims to numbers, and remembers where each came from.
class DimSolver {
 public:
  DimSolver(std::span<const Symbol> symbols, text::Dims& dims) : symbols_(symbols), dims_(dims) {
    for (const auto& dim : dims) {
      if (std::ranges::count(symbols, dim.first, &Symbol::name) == 0) {
        fail(ErrorKind::Value,
             "there is no dynamic dim {:?}; one that ir-compile was given is fixed in the module, "
             "and needs no --dim",
             dim.first);
      }
      origins_[dim.first] = "--dim";
    }
  }

  void match(const format::Input& port, const Array& array) {
    const auto refuse = [&](const std::string& reason) {
      fail(ErrorKind::Value, "input '{}' is {}, but was given the shape {}{}", port.name,
           runtime::describe_type(port, symbols_), array.shape(), reason);
    };
    if (port.shape.size() != array.shape().size()) refuse("");
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const Extent extent = port.shape[axis];
      const int64_t size = array.shape()[axis];
      if (extent.is_static() ? size != extent.factor : size % extent.factor != 0) refuse("");
      if (extent.is_static()) continue;
      const std::string& name = symbols_[extent.symbol].name;
      origins_.try_emplace(name, fmt::format("input '{}'", port.name));
      const int64_t known = dims_.try_emplace(name, size / extent.factor).first->second;
      if (known != size / extent.factor) {
        refuse(fmt::format("; {} is {}, from {}", name, known, origins_[name]));
      }
    }
  }

  std::vector<int64_t> shape_of(const format::Input& port) const {
    std::vector<int64_t> shape;
    for (const Extent extent : port.shape) {
      const std::string name = extent.is_static() ? "" : symbols_[extent.symbol].name;
      if (!extent.is_static() && !dims_.contains(name)) {
        fail(ErrorKind::Value, "no input gives the size of '{0}'; add --dim {0}=SIZE", name);
      }
      shape.push_back(
          apply(Symbol::Kind::Product, extent.factor, extent.is_static() ? 1 : dims_.at(name)));
    }
    return shape;
  }

 private:
  std::span<const Symbol> symbols_;
  text::Dims& dims_;
  std::map<std::string, std::string> origins_;
};

// Floats are in (0, 1], and integers below `limit`.
void fill_at_random(const Array& array, uint64_t limit, uint64_t seed) {
  std::mt19937_64 engine(seed);
  const auto fraction = [&] { return static_cast<double>((engine() >> 11) + 1) * 0x1p-53; };
  if (is_half(array.dtype()) || is_complex(array.dtype())) {
    for (int64_t i = 0; i < array.size(); ++i) {
      const double first = fraction();
      store_number(array, i, first, fraction());
    }
    return;
  }
  dispatch(array.dtype(), [&]<typename T>() {
    std::generate_n(static_cast<T*>(array.data()), array.size(), [&] {
      if constexpr (std::is_floating_point_v<T>) {
        return static_cast<T>(fraction());
      } else {
        return static_cast<T>(engine() %
                              (std::min<uint64_t>(limit - 1, std::numeric_limits<T>::max()) + 1));
      }
    });
  });
}

// An integer input is most often an index, and those below this fit any axis of any argument.
int64_t shortest_axis(const std::vector<Array>& arguments) {
  std::optional<int64_t> shortest;
  for (const Array& argument : arguments) {
    for (const int64_t size : argument.shape()) {
      if (size > 1) shortest = std::min(size, shortest.value_or(size));
    }
  }
  return shortest.value_or(1);
}

}  // namespace

void ArrayFlags::add_to(CommandLine& command_line) {
  command_line.add("--input NAME=VALUE", inputs, "An input: a .npy file, or a number for a scalar");
  command_line.add("--random", random, "Fill the other inputs with seeded random numbers");
  command_line.add("--output-dir DIR", output_dir,
                   "Write DIR/NAME.npy for each output, instead of printing");
}

std::vector<Array> ArrayFlags::read_arguments(std::span<const format::Input> ports,
                                              std::span<const Symbol> symbols,
                                              text::Dims& dims) const {
  std::vector<std::string_view> names;
  for (const format::Input& port : ports) names.push_back(port.name);
  DimSolver solver(symbols, dims);
  std::vector<Array> arguments(ports.size());
  for (const std::string& input : inputs) {
    const auto [name, value] = split_assignment("--input", input);
    const size_t position = std::ranges::find(names, name) - names.begin();
    if (position == ports.size()) {
      fail(ErrorKind::Value, "there is no input '{}'; the inputs are: {}", name,
           fmt::join(names, ", "));
    }
    if (arguments[position]) usage_error(fmt::format("--input {} is repeated", name));
    arguments[position] = read_value(ports[position], expand_home(value));
    solver.match(ports[position], arguments[position]);
  }
  std::vector<size_t> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (arguments[i]) continue;
    if (!random) {
      fail(ErrorKind::Value, "input '{0}' is missing; add --input {0}=FILE.npy, or --random",
           names[i]);
    }
    arguments[i] = Array::empty(ports[i].dtype, solver.shape_of(ports[i]));
    missing.push_back(i);
  }
  const int64_t limit = shortest_axis(arguments);
  for (const size_t i : missing) fill_at_random(arguments[i], limit, i);
  return arguments;
}

std::vector<Array> ArrayFlags::read_arguments(const ir::Graph& graph, text::Dims& dims) const {
  std::vector<format::Input> ports;
  for (const ir::Input& input : graph.inputs) {
    ports.push_back({{input.name, graph[input.node].dtype, graph[input.node].shape}});
  }
  return read_arguments(ports, graph.symbols->all(), dims);
}

void ArrayFlags::deliver(const std::vector<std::pair<std::string, Array>>& results) const {
  // A failed call shows itself here, before anything is written.
  for (const auto& [name, array] : results) {
    array.wait();
    if (!output_dir.empty() && name.find_first_of(std::string_view("/\0", 2)) != name.npos) {
      fail(ErrorKind::Value, "the output {:?} cannot be the name of a file", name);
    }
  }
  std::error_code error;
  if (!output_dir.empty()) std::filesystem::create_directories(output_dir, error);
  if (error) fail(ErrorKind::File, "cannot create the folder {}: {}", output_dir, error.message());

  constexpr int64_t kMostInFull = 200;
  constexpr int64_t kEdge = 3;
  for (const auto& [name, array] : results) {
    if (!output_dir.empty()) {
      write_npy(fmt::format("{}/{}.npy", output_dir, name), array);
      continue;
    }
    const Array host = array.to(Backend::Cpu);
    fmt::println("{}: {}{} = {}", name, name_of(host.dtype()), host.shape(),
                 host.size() == 0 ? "[]"
                                  : text::format_elements(host.dtype(), host.shape(), host.data(),
                                                          host.size() > kMostInFull ? kEdge : 0));
  }
}

}  // namespace kiln::tools
