#include "ir/language/registry/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "base/fail.h"
#include "ir/language/registry/binding.h"
#include "ir/primitives.h"

namespace kiln::text {
namespace {

using Names = std::map<std::string_view, std::string_view>;

std::string_view translate(const Names& names, std::string_view name) {
  const auto entry = names.find(name);
  return entry == names.end() ? name : entry->second;
}

const Names& aliases() {
  static const Names kAliases = [] {
    Names names = {
        {"array", "asarray"}, {"amin", "min"},     {"amax", "max"}, {"concat", "concatenate"},
        {"flatten", "ravel"}, {"around", "round"}, {"int", "i64"},  {"float", "f64"},
        {"conjugate", "conj"}};
    for (const DType dtype : kDTypes) {
      if (dtype != DType::Bool) names[info(dtype).numpy_name] = name_of(dtype);
    }
    return names;
  }();
  return kAliases;
}

constexpr std::string_view kPointwiseSignatures[] = {"", "x", "x1, x2", "x1, x2, x3"};

std::optional<Binding> find_binding(std::string_view name) {
  for (const Bindings* table : {&array_functions(), &transformations()}) {
    if (const auto entry = table->find(name); entry != table->end()) return entry->second;
  }
  const std::optional<ir::Function> function = ir::find_function(name);
  if (!function || !is_public(*function)) return std::nullopt;
  const ir::FunctionInfo& row = ir::info(*function);
  return Binding{kPointwiseSignatures[row.arity], [&row](Parameters& parameters) {
                   Values operands(row.arity);
                   for (Value& operand : operands) operand = parameters.next<Value>();
                   return pointwise(row.name, operands);
                 }};
}

Callable to_callable(const Graph& graph, std::string_view name, Binding binding) {
  return [graph, name = std::string(name), binding = std::move(binding)](Arguments arguments) {
    Parameters parameters(graph, name, binding.signature, std::move(arguments));
    return binding.function(parameters);
  };
}

Object length_of(const Graph& graph, const Object& object) {
  if (const Objects* items = object.items()) return graph.number(std::ssize(*items));
  return to_value(graph, object).size(0);
}

// x.sum(0) is sum(x, 0), and x.reshape(2, 3) is reshape(x, (2, 3)).
Callable method(const Graph& graph, const Value& x, std::string_view name, Object function) {
  const bool packs = name == "reshape" || name == "transpose";
  return [=, function = std::move(function)](Arguments arguments) {
    Objects& positional = arguments.positional;
    if (packs && positional.size() > 1) positional = {Object::tuple(positional)};
    Objects with_array = {x};
    std::ranges::move(positional, std::back_inserter(with_array));
    positional = std::move(with_array);
    return call(graph, function, std::move(arguments));
  };
}

std::optional<Object> array_attribute(const Graph& graph, const Value& x, std::string_view name) {
  if (name == "T") return transpose(x);
  if (name == "mT") return matrix_transpose(x);
  if (name == "real") return real(x);
  if (name == "imag") return imag(x);
  if (name == "dtype") return x.dtype();
  if (name == "ndim") return graph.number(x.rank());
  if (name == "size") return x.size();
  if (name == "at") return Indexer{x};
  if (name == "shape") {
    Values sizes;
    for (const Extent extent : x.shape()) sizes.push_back(graph.size(extent));
    return sizes;
  }
  std::optional<Object> function = lookup(graph, name);
  if (!function || function->get<Callable>() == nullptr) return std::nullopt;
  return method(graph, x, name, *std::move(function));
}

std::optional<Object> update_method(const Graph& graph, const Place& place, std::string_view name) {
  const std::map<std::string_view, Value (Place::*)(const Value&) const> updates = {
      {"set", &Place::set},
      {"add", &Place::add},
      {"multiply", &Place::multiply},
      {"min", &Place::min},
      {"max", &Place::max}};
  if (!updates.contains(name)) return std::nullopt;
  return to_callable(graph, name,
                     {"values", [place, update = updates.at(name)](Parameters& values) {
                        return (place.*update)(values.next<Value>());
                      }});
}

Object subscript_sequence(const Sequence& sequence, const Object& index) {
  const Objects& items = *sequence.items;
  const int64_t size = std::ssize(items);
  const auto wrap = [&](int64_t position) { return position < 0 ? position + size : position; };
  if (const auto* slice = index.get<Slice>(); slice != nullptr && slice->step == 1) {
    const auto bound = [&](const Value& written, int64_t lowest, int64_t otherwise) {
      return written.defined() ? std::clamp(wrap(to_integer(written)), lowest, size) : otherwise;
    };
    const int64_t start = bound(slice->start, 0, 0);
    return Object::sequence(
        {items.begin() + start, items.begin() + bound(slice->stop, start, size)}, sequence.is_list);
  }
  const int64_t position = wrap(to_integer(index));
  if (position < 0 || position >= size) {
    fail(ErrorKind::Index, "index {} is out of range for {} items", to_integer(index), size);
  }
  return items[position];
}

}  // namespace

std::optional<Object> lookup(const Graph& graph, std::string_view name) {
  name = translate(aliases(), name);
  if (std::optional<Binding> binding = find_binding(name)) {
    return to_callable(graph, name, *std::move(binding));
  }
  if (name == "len") return to_callable(graph, name, bound("x", length_of));
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  if (name == "pi") return graph.number(std::numbers::pi);
  if (name == "e") return graph.number(std::numbers::e);
  if (name == "newaxis") return Object();
  if (name == "random" || name == "fft" || name == "nn") return Namespace{std::string(name) + "."};
  if (name == "np" || name == "kiln" || name == "linalg" || name == "special") return Namespace{};
  for (const std::string_view backend : {"cpu", "cuda", "opencl"}) {
    if (!name.starts_with(backend)) continue;
    if (name.find_first_not_of("0123456789:", backend.size()) == name.npos) return Device(name);
  }
  return std::nullopt;
}

std::vector<std::string> signatures() {
  std::vector<std::string_view> names;
  for (const Bindings* table : {&array_functions(), &transformations()}) {
    for (const auto& entry : *table) names.push_back(entry.first);
  }
  for (int row = 0; row < ir::function_count(); ++row) {
    names.push_back(ir::info(static_cast<ir::Function>(row)).name);
  }
  std::vector<std::string> result;
  for (const std::string_view name : names) {
    if (const std::optional<Binding> binding = find_binding(name)) {
      result.push_back(fmt::format("{}({})", name, binding->signature));
    }
  }
  return result;
}

Object call(const Graph& graph, const Object& callee, Arguments arguments) {
  if (const auto* function = callee.get<Callable>()) return (*function)(std::move(arguments));
  const auto* dtype = callee.get<DType>();
  if (dtype == nullptr) expected("a function", callee);
  Parameters parameters(graph, name_of(*dtype), "x", std::move(arguments));
  return to_value(graph, parameters.next<Object>(), *dtype);
}

Object attribute(const Graph& graph, const Object& object, std::string_view name) {
  std::optional<Object> result;
  if (const auto* array = object.get<Value>()) {
    result = array_attribute(graph, *array, name);
  } else if (const auto* space = object.get<Namespace>()) {
    result = lookup(graph, space->prefix + std::string(name));
  } else if (const auto* at = object.get<Indexer>(); at != nullptr && at->index) {
    result = update_method(graph, at->array.at(*at->index), name);
  }
  if (!result) fail(ErrorKind::Syntax, "{} has no attribute {:?}", object.describe(), name);
  return *std::move(result);
}

Object subscript(const Graph& graph, const Object& object, const Object& index) {
  if (const auto* sequence = object.get<Sequence>()) return subscript_sequence(*sequence, index);
  if (const auto* at = object.get<Indexer>(); at != nullptr && !at->index) {
    return Indexer{at->array, to_index(graph, index)};
  }
  return to_value(graph, object)[to_index(graph, index)];
}

Object apply_operator(const Graph& graph, std::string_view symbol, const Objects& operands) {
  static const Names kUnary = {
      {"-", "negative"}, {"+", "positive"}, {"~", "invert"}, {"abs", "abs"}};
  static const Names kBinary = {
      {"+", "add"},           {"-", "subtract"},    {"*", "multiply"},    {"/", "divide"},
      {"//", "floor_divide"}, {"%", "remainder"},   {"**", "power"},      {"&", "bitwise_and"},
      {"|", "bitwise_or"},    {"^", "bitwise_xor"}, {"<<", "left_shift"}, {">>", "right_shift"},
      {"<", "less"},          {"<=", "less_equal"}, {">", "greater"},     {">=", "greater_equal"},
      {"==", "equal"},        {"!=", "not_equal"}};
  Values values;
  for (const Object& operand : operands) {
    // Python would join or repeat a tuple, so treating one as an array would mislead.
    if (const auto* sequence = operand.get<Sequence>(); sequence != nullptr && !sequence->is_list) {
      expected("an array or a number", operand);
    }
    values.push_back(to_value(graph, operand));
  }
  if (symbol == "@") return matmul(values[0], values[1]);
  return ir::call_operator(translate(values.size() == 1 ? kUnary : kBinary, symbol), values);
}

}  // namespace kiln::text
