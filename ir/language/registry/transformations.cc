// Control flow, derivatives and vmap, with JAX's signatures: arguments and results may be nested
// tuples.
#include <algorithm>
#include <climits>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/language/registry/binding.h"
#include "ir/language/registry/registry.h"
#include "ir/transformations.h"
#include "kiln/custom.h"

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

Object for_trees(const Graph& graph, const Value& lower, const Value& upper, const Object& body,
                 const Object& initial) {
  const auto trip = [&](const Value& counter, const Values& carries) {
    return flatten_like(call(graph, body, {{lower + counter, unflatten(initial, carries)}}),
                        initial, "the loop's value must keep its structure");
  };
  return unflatten(initial, for_loop(graph.number(upper - lower), trip, flatten(initial)));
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

// A function of trees as one of values, for a call in which those at `argnums` vary.
class Flattened {
 public:
  Flattened(const Graph& graph, const Object& function, Arguments arguments, const Object& argnums)
      : graph_(graph),
        function_(function),
        arguments_(std::move(arguments)),
        is_single_(argnums.get<Value>() != nullptr) {
    const int64_t count = std::ssize(arguments_.positional);
    for (int64_t i = 0; i < count && argnums.is_none(); ++i) positions_.push_back(i);
    for (const Value& number : flatten(argnums)) positions_.push_back(to_integer(number));
    Objects chosen;
    for (const int64_t position : positions_) {
      if (position < 0 || position >= count) {
        fail(ErrorKind::Type, "argnums names argument {}, but the call has {}", position, count);
      }
      chosen.push_back(arguments_.positional[position]);
    }
    varying = Object::tuple(chosen);
  }

  Body body() {
    return [this](const Values& leaves) {
      const Object fresh = unflatten(varying, leaves);
      for (size_t i = 0; i < positions_.size(); ++i) {
        arguments_.positional[positions_[i]] = (*fresh.items())[i];
      }
      return flatten(result = call(graph_, function_, arguments_));
    };
  }

  // One tree, or a tuple of them, as argnums has it.
  Object like_varying(const Values& leaves) const {
    const Object trees = unflatten(varying, leaves);
    return is_single_ ? trees.items()->front() : trees;
  }

  Object varying, result;

 private:
  Graph graph_;
  Object function_;
  Arguments arguments_;
  bool is_single_;
  std::vector<int64_t> positions_;
};

// The function's value and its gradient, for the arguments at the positions in `argnums`.
Objects differentiate(const Graph& graph, const Object& function, const Object& argnums,
                      Arguments arguments) {
  Flattened flat(graph, function, std::move(arguments), argnums);
  const auto objective = [&](const Values& leaves) -> Values {
    flat.body()(leaves);
    return {to_value(graph, flat.result)};
  };
  const auto [results, gradients] = value_and_grad(objective, flatten(flat.varying));
  return {results[0], flat.like_varying(gradients)};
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

// vjp(ys, cotangents, wrt) on values, or as in JAX, vjp(function, *primals).
Object vjp_of(const Graph& graph, const Object& subject, const Object& cotangents,
              const Object& wrt, const Object& more) {
  if (subject.get<Callable>() == nullptr) {
    if (wrt.is_none() || !more.items()->empty())
      fail(ErrorKind::Type, "vjp of values takes ys, cotangents and wrt");
    return unflatten(wrt, vjp(flatten(subject), flatten(cotangents), flatten(wrt)));
  }
  const Objects primals =
      wrt.is_none() ? Objects{cotangents} : ir::joined({cotangents, wrt}, *more.items());
  Flattened flat(graph, subject, {primals}, {});
  const auto [results, pullback] = vjp(flat.body(), flatten(flat.varying));
  const auto of_trees = [=](const Arguments& given) {
    if (given.positional.size() != 1 || !given.keywords.empty())
      fail(ErrorKind::Type, "a pullback takes one argument");
    return flat.like_varying(pullback(
        flatten_like(given.positional[0], flat.result, "a cotangent must be like the result")));
  };
  return Object::tuple({unflatten(flat.result, results), Object::wrapping(subject, of_trees)});
}

Object jvp_of(const Graph& graph, const Object& function, const Object& primals,
              const Object& tangents) {
  if (primals.items() == nullptr) expected("a tuple of arguments", primals);
  Flattened flat(graph, function, {*primals.items()}, {});
  const Values seeds = flatten_like(tangents, primals, "the tangents must be like the primals");
  const auto [results, moved] = jvp(flat.body(), flatten(primals), seeds);
  return Object::tuple({unflatten(flat.result, results), unflatten(flat.result, moved)});
}

// `tree`, with the next of `make` in place of each leaf.
Object with_leaves(const Object& tree, const std::function<Object()>& make) {
  if (tree.items() == nullptr) return tree.is_none() ? tree : make();
  Objects items;
  for (const Object& item : *tree.items()) items.push_back(with_leaves(item, make));
  return Object::tuple(std::move(items));
}

template <Values (*kBlocks)(const Body&, const Values&)>
Object jacobian_of(const Graph& graph, const Object& function, const Object& argnums) {
  return Object::wrapping(function, [=](Arguments arguments) {
    Flattened flat(graph, function, std::move(arguments), argnums);
    const Values leaves = flatten(flat.varying), blocks = kBlocks(flat.body(), leaves);
    size_t done = 0;
    return with_leaves(flat.result, [&] {
      return flat.like_varying(ir::part_of(blocks, done++ * leaves.size(), leaves.size()));
    });
  });
}

Object hessian_of(const Graph& graph, const Object& function, const Object& argnums) {
  return jacobian_of<jacfwd>(graph, jacobian_of<jacrev>(graph, function, argnums), argnums);
}

// An axis for each leaf of `tree`. A number or None stands for all the leaves below it.
std::vector<Axis> axes_of(const Object& axes, const Object& tree, std::string_view name) {
  if (axes.items() == nullptr) {
    const int64_t axis =
        axes.is_none() ? 0 : std::clamp<int64_t>(to_integer(axes), INT_MIN, INT_MAX);
    std::vector<Axis> all(flatten(tree).size(), axes.is_none() ? Axis() : static_cast<int>(axis));
    return all;
  }
  if (tree.items() == nullptr || tree.items()->size() != axes.items()->size()) {
    fail(ErrorKind::Value, "{} is {}, which does not match {}", name, axes.describe(),
         tree.describe());
  }
  std::vector<Axis> all;
  for (size_t i = 0; i < axes.items()->size(); ++i) {
    std::ranges::copy(axes_of((*axes.items())[i], (*tree.items())[i], name),
                      std::back_inserter(all));
  }
  return all;
}

Object vmap_of(const Graph& graph, const Object& function, const Object& in_axes,
               const Object& out_axes) {
  return Object::wrapping(function, [=](Arguments arguments) {
    if (!arguments.keywords.empty())
      fail(ErrorKind::Type, "pass a mapped function's arguments by position");
    Flattened flat(graph, function, std::move(arguments), {});
    const Values leaves = flatten(flat.varying);
    const std::vector<Axis> axes = axes_of(in_axes, flat.varying, "in_axes");
    // The function sees what is not mapped as it is, so that a number can still be a size.
    const auto body = [&](Values rows) {
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = axes[i] ? rows[i] : leaves[i];
      return flat.body()(rows);
    };
    std::vector<Axis> of_results;
    const Values results = ir::vmap(body, leaves, axes, [&](size_t position) {
      if (position == 0) of_results = axes_of(out_axes, flat.result, "out_axes");
      return of_results[position];
    });
    return unflatten(flat.result, results);
  });
}

Object checkpoint_of(const Graph& graph, const Object& function) {
  return Object::wrapping(function, [=](const Arguments& arguments) {
    Object result;
    const auto body = [&](const Values&) {
      return flatten(result = call(graph, function, arguments));
    };
    const Values results = checkpoint(graph, body, {});
    return unflatten(result, results);
  });
}

// The rule is traced at once. The graph keeps it, and so could not keep a function of the file.
Object custom_jvp_of(const Graph& graph, const Object& function, const Object& rule) {
  return Object::wrapping(Object::tuple({function, rule}), [=](Arguments arguments) {
    Flattened flat(graph, function, std::move(arguments), {});
    const Values leaves = flatten(flat.varying);
    const size_t count = leaves.size();
    const auto tangents_of = [&](const Values& fresh) {
      const Object pair = call(graph, rule,
                               {{unflatten(flat.varying, ir::part_of(fresh, 0, count)),
                                 unflatten(flat.varying, ir::part_of(fresh, count))}});
      if (pair.items() == nullptr || pair.items()->size() != 2)
        expected("the rule to return (result, tangent)", pair);
      return flatten(pair.items()->back());
    };
    const ir::Traced traced =
        ir::trace_bodies(graph, ir::types_of(ir::joined(leaves, leaves)), {tangents_of});
    const auto pushforward = [count, body = traced.bodies[0]](const Values& all,
                                                              const Values& tangents) {
      const Values own = ir::joined(ir::part_of(all, 0, count), ir::part_of(tangents, 0, count));
      return ir::inline_graph(ir::builder_of(all), *body, ir::joined(own, ir::part_of(all, count)));
    };
    const auto body = [&](const Values& all) { return flat.body()(ir::part_of(all, 0, count)); };
    const Values results =
        custom_jvp(graph, body, pushforward, ir::joined(leaves, traced.captures));
    return unflatten(flat.result, results);
  });
}

}  // namespace

const Bindings& transformations() {
  static const Bindings kFunctions = {
      {"scan", bound("f, init, xs=None, length=None, reverse=False", scan_trees)},
      {"while_loop", bound("cond_fun, body_fun, init_val", while_trees)},
      {"fori_loop", bound("lower, upper, body_fun, init_val", for_trees)},
      {"cond", bound("pred, true_fun, false_fun, *operands", cond_trees)},
      {"grad", bound("y, argnums=0", grad_of)},
      {"value_and_grad", bound("fun, argnums=0", value_and_grad_of)},
      {"vjp", bound("ys, cotangents, wrt=None, *more", vjp_of)},
      {"jvp", bound("fun, primals, tangents", jvp_of)},
      {"jacfwd", bound("fun, argnums=0", jacobian_of<jacfwd>)},
      {"jacrev", bound("fun, argnums=0", jacobian_of<jacrev>)},
      {"hessian", bound("fun, argnums=0", hessian_of)},
      {"vmap", bound("fun, in_axes=0, out_axes=0", vmap_of)},
      {"checkpoint", bound("fun", checkpoint_of)},
      {"custom_jvp", bound("fun, jvp", custom_jvp_of)},
  };
  return kFunctions;
}

}  // namespace kiln::text
