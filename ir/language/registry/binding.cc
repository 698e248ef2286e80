#include "ir/language/registry/binding.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "ir/builder.h"

namespace kiln::text {
namespace {

Object default_value(const Graph& graph, std::string_view text) {
  if (text == "None") return {};
  if (text == "()") return Object::tuple({});
  if (text == "True" || text == "False") return graph.number(text == "True");
  if (text.starts_with('\'')) return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<DType> dtype = parse_dtype(text)) return *dtype;
  return graph.number(std::stoi(std::string(text)));
}

}  // namespace

Parameters::Parameters(const Graph& graph, std::string_view function, std::string_view signature,
                       Arguments arguments)
    : graph_(graph), function_(function) {
  const auto refuse = [&](std::string_view problem, std::string_view name) {
    fail(ErrorKind::Type, "{}({}) {}{}", function, signature, problem, name);
  };
  auto next = arguments.positional.begin();
  const auto end = arguments.positional.end();
  for (const auto piece : std::views::split(signature, std::string_view(", "))) {
    const std::string_view parameter(piece.begin(), piece.end());
    const std::string_view name = parameter.substr(0, parameter.find('='));
    const auto keyword = std::ranges::find_if(
        arguments.keywords, [&](const auto& entry) { return entry.first == name; });
    if (name == "*") {
      if (next != end) break;
    } else if (name.starts_with('*')) {
      values_.emplace_back(name.substr(1), Object::tuple({std::exchange(next, end), end}));
    } else if (keyword != arguments.keywords.end()) {
      if (next != end) refuse("got two values for ", name);
      values_.emplace_back(name, std::move(keyword->second));
      arguments.keywords.erase(keyword);
    } else if (next != end) {
      values_.emplace_back(name, std::move(*next++));
    } else if (name != parameter) {
      values_.emplace_back(name, default_value(graph, parameter.substr(name.size() + 1)));
    } else {
      refuse("needs a value for ", name);
    }
  }
  if (next != end) refuse("got too many positional arguments", "");
  if (!arguments.keywords.empty())
    refuse("got the unexpected keyword ", arguments.keywords[0].first);
}

void Parameters::blame_parameter(const Error& error) const {
  fail(error.kind(), "{}: for '{}', {}", function_, values_[position_ - 1].first, error.what());
}

void Parameters::read(const Object& object, Value& result) const {
  result = to_value(graph_, object);
}

void Parameters::read(const Object& object, Extent& result) const {
  const Value size = to_value(graph_, object);
  if (size.rank() != 0 || !is_integer(size.dtype())) expected("a size", object);
  const std::optional<Extent> known = size.as_extent();
  result = known ? *known : graph_.extent(size);
}

void Parameters::read(const Object& object, Axes& result) const { read(object, result.list); }

void Parameters::read(const Object& object, bool& result) { result = to_integer(object) != 0; }

void Parameters::read(const Object& object, int& result) {
  const int64_t wide = to_integer(object);
  if (!std::in_range<int>(wide)) fail(ErrorKind::Value, "{} is out of range", wide);
  result = static_cast<int>(wide);
}

void Parameters::read(const Object& object, double& result) {
  const auto* value = object.get<Value>();
  const auto scalar =
      value != nullptr && value->rank() == 0 ? ir::uniform_value(*value) : std::nullopt;
  if (!scalar) expected("a constant number", object);
  result = scalar->real();
}

void Parameters::read(const Object& object, std::string_view& result) {
  if (object.get<std::string>() == nullptr) expected("a string", object);
  result = *object.get<std::string>();
}

void Parameters::read(const Object& object, DType& result) {
  if (object.get<DType>() == nullptr) expected("a dtype, such as f32", object);
  result = *object.get<DType>();
}

void Parameters::read(const Object& object, Device& result) {
  if (const auto* name = object.get<std::string>()) {
    result = Device(*name);
  } else if (const auto* device = object.get<Device>()) {
    result = *device;
  } else if (!object.is_none()) {
    expected("a device, such as cpu or cuda:1", object);
  }
}

}  // namespace kiln::text
