// Turns a C++ function into one that takes Objects, from its type and a Python signature.
#pragma once

#include <map>
#include <tuple>

#include "ir/language/registry/object.h"
#include "kiln/ops.h"

namespace kiln::text {

class Parameters;

struct Binding {
  // As in "a, axis=None, *, keepdims=False" or "subscripts, *operands". A default is None, True,
  // False, (), an integer, a dtype or a string in single quotes.
  std::string_view signature;
  // Takes one Object for each parameter; a `*name` gets a tuple.
  std::function<Object(Parameters&)> function;
};
using Bindings = std::map<std::string_view, Binding>;

const Bindings& array_functions();
const Bindings& transformations();  // Control flow and gradients.

// The arguments of one call, matched to the parameters and handed out in order.
class Parameters {
 public:
  Parameters(const Graph& graph, std::string_view function, std::string_view signature,
             Arguments arguments);

  // A Graph is not an argument: it is the one being built.
  template <typename T>
  T next() {
    if constexpr (std::is_same_v<T, Graph>) {
      return graph_;
    } else {
      try {
        return convert<T>(values_.at(position_++).second);
      } catch (const Error& error) {
        blame_parameter(error);
      }
    }
  }

 private:
  template <typename T>
  T convert(const Object& object) const {
    T result{};
    read(object, result);
    return result;
  }

  void read(const Object& object, Value& result) const;
  void read(const Object& object, Extent& result) const;
  void read(const Object& object, Axes& result) const;
  static void read(const Object& object, Object& result) { result = object; }
  static void read(const Object& object, bool& result);
  static void read(const Object& object, int& result);
  static void read(const Object& object, int64_t& result) { result = to_integer(object); }
  static void read(const Object& object, double& result);
  static void read(const Object& object, std::string_view& result);
  static void read(const Object& object, DType& result);
  static void read(const Object& object, Device& result);

  template <typename T>
  void read(const Object& object, std::optional<T>& result) const {
    if (!object.is_none()) result = convert<T>(object);
  }
  // One item stands for a list of one.
  template <typename T>
  void read(const Object& object, std::vector<T>& result) const {
    if (object.items() == nullptr) return result.push_back(convert<T>(object));
    for (const Object& item : *object.items()) result.push_back(convert<T>(item));
  }

  [[noreturn]] void blame_parameter(const Error& error) const;

  const Graph& graph_;
  std::string_view function_;
  std::vector<std::pair<std::string_view, Object>> values_;
  size_t position_ = 0;
};

template <typename Result, typename... Types>
Binding bound(std::string_view signature, Result (*function)(Types...)) {
  return {signature, [function](Parameters& parameters) -> Object {
            // Braces evaluate from left to right.
            return std::apply(function, std::tuple<std::decay_t<Types>...>{
                                            parameters.next<std::decay_t<Types>>()...});
          }};
}

}  // namespace kiln::text
