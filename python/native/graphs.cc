// Building a graph from Python objects, by the names of ir/language/registry/registry.h.
#include <fmt/format.h>

#include "base/fail.h"
#include "ir/embed.h"
#include "ir/hash.h"
#include "ir/language/registry/registry.h"
#include "ir/ops/table.h"
#include "ir/scope.h"
#include "ir/transformations.h"
#include "kiln/custom.h"
#include "python/native/native.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using text::Object;

constexpr int kMaxListDepth = 64;

Value to_number(nb::handle number) {
  if (PyBool_Check(number.ptr())) return number.is(Py_True);
  if (PyFloat_Check(number.ptr())) return nb::cast<double>(number);
  if (int64_t value = 0; nb::try_cast(number, value)) return value;
  if (uint64_t value = 0; nb::try_cast(number, value)) return value;
  PyErr_SetString(PyExc_OverflowError, "this integer does not fit in 64 bits: write it as a float");
  throw nb::python_error();
}

nb::object from_scalar(const ir::Scalar& scalar) {
  if (is_complex(scalar.dtype)) return checked(PyComplex_FromDoubles(scalar.real(), 0));
  if (is_float(scalar.dtype)) return nb::float_(scalar.real());
  if (scalar.dtype == DType::Bool) return nb::bool_(scalar.bits != 0);
  return scalar.dtype == DType::U64 ? nb::int_(scalar.bits) : nb::int_(scalar.integer());
}

nb::object from_object(const Object& object) {
  if (object.is_none()) return nb::none();
  if (const auto* value = object.get<Value>()) return nb::cast(*value);
  if (object.items() == nullptr) text::expected("arrays", object);
  nb::list items;
  for (const Object& item : *object.items()) items.append(from_object(item));
  return object.get<text::Sequence>()->is_list ? nb::object(items) : nb::tuple(items);
}

// The result must not outlive `object`, nor be used without the GIL.
Object to_object(const Graph& graph, nb::handle object, int depth = 0) {
  PyObject* raw = object.ptr();
  const auto part = [&](nb::handle item) { return to_object(graph, item, depth + 1); };
  if (depth > kMaxListDepth) fail(ErrorKind::Value, "a list may be nested {} deep", kMaxListDepth);
  if (object.is_none()) return {};
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (PyArray_Check(raw) || PyArray_IsScalar(raw, Generic)) {
    const nb::object dense = make_dense(object);
    const Array array = view_of(dense);
    return graph.constant(array.dtype(), {array.shape().begin(), array.shape().end()},
                          array.data());
  }
  if (PyLong_Check(raw) || PyFloat_Check(raw)) return graph.number(to_number(object));
  if (PyComplex_Check(raw)) {
    return ir::Access::weakened(
        complex(graph.number(PyComplex_RealAsDouble(raw)), PyComplex_ImagAsDouble(raw)));
  }
  if (PyUnicode_Check(raw)) return nb::cast<std::string>(object);
  if (raw == Py_Ellipsis) return ellipsis;
  if (PySlice_Check(raw)) {
    return to_slice(graph, part(object.attr("start")), part(object.attr("stop")),
                    part(object.attr("step")));
  }
  if (PyTuple_Check(raw) || PyList_Check(raw)) {
    text::Objects items;
    for (const nb::handle item : object) items.push_back(part(item));
    return Object::sequence(std::move(items), PyList_Check(raw));
  }
  if (PyType_Check(raw) || PyArray_DescrCheck(raw)) return to_dtype(object);
  if (PyCallable_Check(raw) == 0) {
    fail(ErrorKind::Type, "expected an array or a number, but got a {}",
         nb::inst_name(object).c_str());
  }
  return text::Callable([graph, object](const text::Arguments& arguments) {
    return to_object(graph, object(*from_object(Object::tuple(arguments.positional))));
  });
}

Value to_value(const Graph& graph, nb::handle object) {
  return text::to_value(graph, to_object(graph, object));
}

Values to_values(const Graph& graph, nb::handle objects) {
  Values values;
  for (const nb::handle object : objects) values.push_back(to_value(graph, object));
  return values;
}

Shape to_shape(const Graph& graph, nb::handle sizes) {
  Shape shape;
  for (const Value& size : to_values(graph, sizes)) shape.push_back(graph.extent(size));
  return shape;
}

nb::tuple shape_of(const Value& value) {
  nb::list sizes;
  for (const Extent extent : value.shape()) {
    sizes.append(extent.is_static() ? nb::cast(extent.factor)
                                    : nb::cast(value.graph().size(extent)));
  }
  return nb::tuple(sizes);
}

// A body may be the first to use a state or an array from outside, so this works there too.
Value input(const Graph& graph, const std::string& name, nb::handle dtype, nb::handle sizes,
            nb::handle device, const std::string& role, bool weak) {
  ir::Scope& root = ir::Access::root(graph);
  const ir::Override top_level(root.innermost, &root);
  const Shape shape = to_shape(graph, sizes);
  if (role == "state") return graph.state(name, to_dtype(dtype), shape, to_device(device));
  const Value value =
      graph.input(name, to_dtype(dtype), shape, to_device(device), role == "donated");
  return weak ? ir::Access::weakened(value) : value;
}

// Only at its end does a trace know which arguments the function writes.
void update(const Graph& graph, const Value& target, nb::handle next) {
  const ir::NodeId id = ir::Access::id(target);
  for (ir::Input& input : ir::Access::root(graph).graph.inputs) {
    if (input.node == id) input.role = ir::Input::Role::State;
  }
  graph.update(target, to_value(graph, next));
}

nb::object call(const Graph& graph, const std::string& name, const nb::args& positional,
                const nb::kwargs& keywords) {
  const std::optional<Object> function = text::lookup(graph, name);
  if (!function) fail(ErrorKind::Value, "Kiln has no function named {:?}", name);
  text::Arguments arguments{*to_object(graph, positional).items()};
  for (const auto [key, value] : keywords) {
    arguments.keywords.emplace_back(nb::cast<std::string>(key), to_object(graph, value));
  }
  return from_object(text::call(graph, *function, std::move(arguments)));
}

nb::object update_at(const Graph& graph, nb::handle array, nb::handle index,
                     const std::string& method, nb::handle values) {
  const Object place =
      subscript(graph, text::Indexer{to_value(graph, array)}, to_object(graph, index));
  return from_object(
      text::call(graph, attribute(graph, place, method), {{to_object(graph, values)}}));
}

// None stands for zero.
Values to_directions(const Graph& graph, nb::handle objects) {
  Values values;
  for (const nb::handle item : objects)
    values.push_back(item.is_none() ? Value() : to_value(graph, item));
  return values;
}

Body to_body(const Graph& graph, nb::handle function) {
  return [&graph, function](const Values& fresh) { return to_values(graph, function(fresh)); };
}

// The function returns two lists: the results to differentiate, and the others.
ir::Differentiable to_differentiable(const Graph& graph, nb::handle function) {
  return [&graph, function](const Values& fresh) {
    const nb::object lists = function(fresh);
    return ir::Results{to_values(graph, lists[0]), to_values(graph, lists[1])};
  };
}

nb::tuple push_forward(const Graph& graph, nb::handle function, nb::handle primals,
                       nb::handle tangents) {
  const auto [results, moved] = ir::jvp(to_differentiable(graph, function),
                                        to_values(graph, primals), to_directions(graph, tangents));
  return nb::make_tuple(results, moved);
}

nb::tuple linearize(const Graph& graph, nb::handle function, nb::handle primals) {
  const auto [results, pullback] =
      ir::vjp(to_differentiable(graph, function), to_values(graph, primals));
  return nb::make_tuple(results, nb::cpp_function([graph, pullback](nb::handle cotangents) {
                          return pullback(to_directions(graph, cotangents));
                        }));
}

nb::tuple jacobian(const Graph& graph, nb::handle function, nb::handle arguments, bool forward) {
  const auto [results, blocks] =
      ir::jacobian(to_differentiable(graph, function), to_values(graph, arguments),
                   forward ? ir::Mode::Forward : ir::Mode::Reverse);
  return nb::make_tuple(results, blocks);
}

Values map_rows(const Graph& graph, nb::handle function, nb::handle arguments,
                const std::vector<Axis>& in_axes, nb::handle out_axis) {
  return ir::vmap(to_body(graph, function), to_values(graph, arguments), in_axes,
                  [&](size_t position) { return nb::cast<Axis>(out_axis(position)); });
}

nb::tuple differentiate(const Graph& graph, nb::handle function, nb::handle arguments) {
  const auto [results, gradients] =
      value_and_grad(to_body(graph, function), to_values(graph, arguments));
  return nb::make_tuple(results, gradients);
}

// Gives the last carries, why the trips do not run as rows, and the carry that the reason names.
nb::tuple count_trips(const Graph& graph, nb::handle count, nb::handle function, nb::handle initial,
                      bool is_inner) {
  const auto trip = [&](const Value& counter, const Values& carries) {
    return to_values(graph, function(counter, carries));
  };
  ir::Verdict verdict;
  const Values last =
      ir::for_loop(to_value(graph, count), trip, to_values(graph, initial), is_inner, verdict);
  return nb::make_tuple(last, verdict.reason, verdict.carry);
}

Values choose(const Graph& graph, nb::handle predicate, nb::handle functions) {
  std::vector<Body> turns;
  for (const nb::handle function : functions) turns.push_back(to_body(graph, function));
  return ir::choose(to_value(graph, predicate), turns);
}

// `excused` has the texts of checks.
nb::tuple embed(const Graph& graph, const Graph& other, nb::handle arguments,
                const std::vector<std::string>& excused) {
  const auto [results, passed] = ir::embed(
      graph, ir::graph_of(other), to_values(graph, arguments),
      [&](const ir::Node& check) { return std::ranges::count(excused, *check.bytes) > 0; });
  return nb::make_tuple(results, passed);
}

// From pairs of a dtype and a shape.
std::vector<ArrayType> to_types(const Graph& graph, nb::handle pairs) {
  std::vector<ArrayType> types;
  for (const nb::handle pair : pairs)
    types.push_back({to_dtype(pair[0]), to_shape(graph, pair[1])});
  return types;
}

Values add_kernel(const Graph& graph, const std::vector<std::string>& source, nb::handle inputs,
                  nb::handle outputs, nb::handle sizes, int outputs_at) {
  return kernel(graph, {source.at(0), source.at(1), source.at(2), source.at(3)},
                to_values(graph, inputs),
                {to_types(graph, outputs), to_shape(graph, sizes[0]), to_shape(graph, sizes[1]),
                 graph.extent(to_value(graph, sizes[2])), outputs_at});
}

Values add_callback(const Graph& graph, nb::handle function, nb::handle inputs, nb::handle outputs,
                    bool on_device) {
  const auto call = [held = share(function)](const std::vector<Array>& arguments) {
    const nb::gil_scoped_acquire locked;
    nb::list given;
    for (const Array& argument : arguments) given.append(to_result(argument));
    std::vector<Array> results;
    for (const nb::handle result : nb::handle(held.get())(*given)) {
      const Array* array = array_in(result);
      const nb::object dense = array != nullptr ? nb::object() : make_dense(result);
      results.push_back(array != nullptr ? *array : view_of(dense, share(dense)));
    }
    return results;
  };
  return callback(graph, call, to_values(graph, inputs), to_types(graph, outputs), on_device);
}

template <Values (*kAdd)(const Graph&, const Body&, Pullback, const Values&)>
Values add_derivative(const Graph& graph, nb::handle function, nb::handle rule,
                      nb::handle arguments) {
  // The graph will hold this, so this must not hold the graph.
  const auto apply = [held = share(rule)](const Values& primals, const Values& directions) {
    return to_directions(primals[0].graph(), nb::handle(held.get())(primals, directions));
  };
  return kAdd(graph, to_body(graph, function), apply, to_values(graph, arguments));
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& self) { return from_dtype(self.dtype()); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("ndim", &Value::rank)
      .def_prop_ro("is_weak", &Value::is_weak)
      .def_prop_ro("is_size", [](const Value& self) { return self.as_extent().has_value(); })
      .def_prop_ro("constant",
                   [](const Value& self) {
                     const std::optional<ir::Scalar> scalar = ir::uniform_value(self);
                     return scalar ? from_scalar(*scalar) : nb::none();
                   })
      .def_prop_ro("size_text",
                   [](const Value& self) {
                     return ir::symbols_of(self.graph()).to_string(self.as_extent().value());
                   })
      .def_prop_ro("newest_variable",
                   [](const Value& self) {
                     const auto all =
                         ir::symbols_of(self.graph()).variables(self.as_extent().value());
                     return all.empty() ? -1 : all.back();
                   })
      .def("weakened", ir::Access::weakened)
      .def("same_size",
           [](const Value& self, const Value& other) {
             return self.as_extent() && self.as_extent() == other.as_extent();
           })
      .def("__repr__", [](const Value& self) { return Object(self).describe(); });
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::string>(), "name"_a = "main")
      .def_prop_rw(
          "origin", [](const Graph& self) { return ir::Access::root(self).origin; }, ir::set_origin)
      .def_prop_ro("symbol_count",
                   [](const Graph& self) { return ir::symbols_of(self).all().size(); })
      .def("dim",
           [](const Graph& self, const std::string& name) { return self.size(self.dim(name)); })
      .def("input", input, "name"_a, "dtype"_a, "shape"_a, "device"_a = nb::none(),
           "role"_a = "argument", "weak"_a = false)
      .def("output", [](const Graph& self, const std::string& name,
                        nb::handle value) { self.output(name, to_value(self, value)); })
      .def("update", update)
      .def("value", to_value)
      .def("call", call)
      .def("pointwise",
           [](const Graph& self, const std::string& name, const nb::args& operands) {
             return pointwise(name, to_values(self, operands));
           })
      .def("operator",
           [](const Graph& self, const std::string& symbol, const nb::args& operands) {
             const Object values = to_values(self, operands);
             return from_object(apply_operator(self, symbol, *values.items()));
           })
      .def(
          "index",
          [](const Graph& self, nb::handle array, nb::handle index) {
            return to_value(self, array)[to_index(self, to_object(self, index))];
          },
          "array"_a, "index"_a.none())
      .def("update_at", update_at, "array"_a, "index"_a.none(), "method"_a, "values"_a)
      .def("value_and_grad", differentiate)
      .def("jvp", push_forward)
      .def("vjp", linearize)
      .def("jacobian", jacobian)
      .def("vmap", map_rows)
      .def("for_loop", count_trips)
      .def("choose", choose)
      .def("embed", embed)
      .def_prop_ro("work", [](const Graph& self) { return ir::work_of(ir::graph_of(self)); })
      .def("kernel", add_kernel)
      .def("callback", add_callback, "function"_a, "inputs"_a, "outputs"_a, "on_device"_a = false)
      .def("custom_vjp", add_derivative<custom_vjp>)
      .def("custom_jvp", add_derivative<custom_jvp>)
      .def("checkpoint",
           [](const Graph& self, nb::handle function) {
             return checkpoint(self, to_body(self, function), {});
           })
      .def("fingerprint", [](const Graph& self) {
        const auto [high, low] = ir::fingerprint(ir::graph_of(self)).hash;
        return fmt::format("{:016x}{:016x}", high, low);
      });
  module.def("signatures", text::signatures);
}

}  // namespace kiln::python
