// Control flow and gradients, with JAX's signatures: arguments and results may be nested tuples.
#include <algorithm>

#include "base/fail.h"
#include "ir/language/registry/binding.h"
#include "ir/language/registry/registry.h"

namespace kiln::text {
namespace {

bool same_structure(const Object& left, const Object& right) {
  if (left.items() != nullptr && right.items() != nullptr) {
    return std::ranges::equal(*left.items(), *right.items(), same_structure);
  }
  return left.items() == right.items() && left.is_none() == right.is_none();
}

Values flatten_like(const Object& tree, const Object& model, std::string_view rule) {
  if (!same_structure(tree, model)) {
    fail(ErrorKind::Type, "{}: {} does not match {}", rule, tree.describe(), model.describe());
  }
  return flatten(tree);
}

Object scan_trees(const Graph& graph, const Object& function, const Object& initial,
                  const Object& sequences, const std::optional<Value>& length, bool reverse) {
  Object row;
  const ScanBody body = [&](const Values& carries, const Values& rows) -> Scanned {
    const Object pair =
        call(graph, function, {{unflatten(initial, carries), unflatten(sequences, rows)}});
    if (pair.items() == nullptr || pair.items()->size() != 2) {
      expected("scan's function to return (carry, y)", pair);
    }
    row = pair.items()->back();
    return {flatten_like(pair.items()->front(), initial, "scan's carry must keep its structure"),
            flatten(row)};
  };
  const Scanned result =
      scan(body, flatten(initial), flatten(sequences), length.value_or(Value()), reverse);
  return Object::tuple({unflatten(initial, result.carries), unflatten(row, result.rows)});
}

Object while_trees(const Graph& graph, const Object& condition, const Object& body,
                   const Object& initial) {
  const auto run = [&](const Object& function, const Values& carries) {
    return call(graph, function, {{unflatten(initial, carries)}});
  };
  const Values last =
      while_loop([&](const Values& carries) { return to_value(graph, run(condition, carries)); },
                 [&](const Values& carries) {
                   return flatten_like(run(body, carries), initial,
                                       "the loop's value must keep its structure");
                 },
                 flatten(initial));
  return unflatten(initial, last);
}

Object cond_trees(const Graph& graph, const Value& predicate, const Object& if_true,
                  const Object& if_false, const Object& operands) {
  std::optional<Object> model;
  const auto branch = [&](const Object& function) {
    const Object result = call(graph, function, {*operands.items()});
    if (!model) model = result;
    return flatten_like(result, *model, "both branches must return the same structure");
  };
  const Values results =
      cond(predicate, [&] { return branch(if_true); }, [&] { return branch(if_false); });
  return unflatten(model.value_or(Object()), results);
}

// The function's value and its gradient, for the arguments at the positions in `argnums`.
Objects differentiate(const Graph& graph, const Object& function, const Object& argnums,
                      Arguments arguments) {
  std::vector<Object*> slots;
  Objects chosen;
  for (const Value& number : flatten(argnums)) {
    const int64_t position = to_integer(number);
    if (position < 0 || position >= std::ssize(arguments.positional)) {
      fail(ErrorKind::Type, "argnums names argument {}, but the call has {}", position,
           arguments.positional.size());
    }
    slots.push_back(&arguments.positional[position]);
    chosen.push_back(*slots.back());
  }
  const Object tree = Object::tuple(chosen);
  const auto [results, gradients] = value_and_grad(
      [&](const Values& leaves) -> Values {
        const Object fresh = unflatten(tree, leaves);
        for (size_t i = 0; i < slots.size(); ++i) *slots[i] = (*fresh.items())[i];
        return {to_value(graph, call(graph, function, arguments))};
      },
      flatten(tree));
  const Object gradient = unflatten(tree, gradients);
  const bool is_single = argnums.get<Value>() != nullptr;
  return {results[0], is_single ? gradient.items()->front() : gradient};
}

Object value_and_grad_of(const Graph& graph, const Object& function, const Object& argnums) {
  return Object::wrapping(function, [=](Arguments arguments) {
    return Object::tuple(differentiate(graph, function, argnums, std::move(arguments)));
  });
}

// grad(y, [a, b]) on values, or as in JAX, grad(function, argnums).
Object grad_of(const Graph& graph, const Object& subject, const Object& wrt) {
  if (subject.get<Callable>() == nullptr) {
    return unflatten(wrt, grad(to_value(graph, subject), flatten(wrt)));
  }
  return Object::wrapping(subject, [=](Arguments arguments) {
    return differentiate(graph, subject, wrt, std::move(arguments))[1];
  });
}

Object vjp_of(const Object& ys, const Object& cotangents, const Object& wrt) {
  return unflatten(wrt, vjp(flatten(ys), flatten(cotangents), flatten(wrt)));
}

}  // namespace

const Bindings& transformations() {
  static const Bindings kFunctions = {
      {"scan", bound("f, init, xs=None, length=None, reverse=False", scan_trees)},
      {"while_loop", bound("cond_fun, body_fun, init_val", while_trees)},
      {"cond", bound("pred, true_fun, false_fun, *operands", cond_trees)},
      {"grad", bound("y, argnums=0", grad_of)},
      {"value_and_grad", bound("fun, argnums=0", value_and_grad_of)},
      {"vjp", bound("ys, cotangents, wrt", vjp_of)},
  };
  return kFunctions;
}

}  // namespace kiln::text
