// The language's transformations of functions, over the three sweeps.
#include "ir/transformations.h"

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/tangent.h"

namespace kiln {
namespace ir {
namespace {

Differentiable wholly(const Body& function) {
  return [&function](const Values& arguments) { return Results{function(arguments)}; };
}

// `derive` runs beside the function's own nodes, so that a custom rule can use any of them.
Derived beside(const Differentiable& function, const Values& arguments,
               const std::function<Derived(const Results&, const Values& fresh)>& derive) {
  size_t count = 0;
  const auto both = [&](const Values& fresh) {
    const Derived derived = derive(function(fresh), fresh);
    count = derived.results.size();
    return joined(derived.results, derived.derivatives);
  };
  const Values all = isolated(builder_of(arguments), both, arguments);
  return {part_of(all, 0, count), part_of(all, count)};
}

Derived push_results(const Recorded& recorded, size_t count, std::vector<Tangent> tangents) {
  tangents.resize(recorded.inputs.size());
  Duals arguments;
  for (size_t i = 0; i < tangents.size(); ++i)
    arguments.push_back({recorded.inputs[i], tangents[i]});
  const Duals results = push_forward(builder_of(recorded.inputs), recorded.graph, arguments, count);
  Derived derived{primals_of(results)};
  for (const Dual& y : part_of(results, 0, count)) derived.derivatives.push_back(y.dense_tangent());
  return derived;
}

// `function` of each direction in which one element of `x` moves alone. The results have the axes
// of `x` first. The mask keeps an infinite slope in one element out of all the others.
Values for_each_element(const Value& x, const std::function<Values(const Cotangent&)>& function) {
  if (x.rank() == 0) return function({ones_like(x)});
  const Batch batch{x.graph(), symbols_of(x).product(x.shape())};
  const Value basis =
      reshape(batch.builder.eye(batch.size, {}, 0, DType::Bool), batch.with_rows(x.shape()));
  const auto along = [&](const Values& mask) {
    return function({mask[0].astype(x.dtype()), mask[0]});
  };
  Values results;
  for (const Mapped& rows : batch.run(along, {{basis, true}})) {
    const Value spread = batch.spread(rows);
    results.push_back(reshape(spread, joined(x.shape(), part_of(spread.shape(), 1))));
  }
  return results;
}

Values forward_blocks(const Values& ys, const Values& xs) {
  const Recorded recorded = record(builder_of(xs), ys);
  Values blocks(ys.size() * xs.size());
  for (size_t j = 0; j < xs.size(); ++j) {
    const Values columns = for_each_element(xs[j], [&](const Tangent& direction) {
      std::vector<Tangent> tangents(j);
      return push_results(recorded, ys.size(), joined(tangents, {direction})).derivatives;
    });
    for (size_t i = 0; i < ys.size(); ++i) {
      Value& block = blocks[i * xs.size() + j] = columns[i];
      for (int moved = 0; moved < xs[j].rank(); ++moved) block = moveaxis(block, 0, -1);
    }
  }
  return blocks;
}

Values reverse_blocks(const Values& ys, const Values& xs) {
  Values blocks;
  for (const Value& y : materialized(builder_of(xs), ys)) {
    const Values rows = for_each_element(y, [&](const Cotangent& direction) {
      return dense_gradients({y}, std::vector{direction}, xs);
    });
    blocks = joined(blocks, rows);
  }
  return blocks;
}

Extent mapped_size(const Values& arguments, const std::vector<Axis>& in_axes) {
  std::optional<std::pair<size_t, Extent>> first;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Axis axis = in_axes[i];
    if (!axis) continue;
    if (*axis < -arguments[i].rank() || *axis >= arguments[i].rank()) {
      fail(ErrorKind::Value, "vmap cannot map axis {} of {}: give it None in in_axes", *axis,
           describe(arguments[i]));
    }
    const Extent size = arguments[i].shape()[normalize_axis(*axis, arguments[i].rank())];
    if (!first) first = {i, size};
    if (size == first->second) continue;
    fail(ErrorKind::Value,
         "vmap needs axes of one length, but gets axis {} of {} and axis {} of {}",
         in_axes[first->first].value_or(0), describe(arguments[first->first]), *axis,
         describe(arguments[i]));
  }
  if (!first) fail(ErrorKind::Value, "vmap needs at least one array to map");
  return first->second;
}

}  // namespace

Derived jvp(const Differentiable& function, const Values& primals, const Values& tangents) {
  if (primals.size() != tangents.size()) {
    fail(ErrorKind::Value, "jvp needs one tangent for each argument");
  }
  std::vector<Tangent> seeds(primals.size());
  for (size_t i = 0; i < primals.size(); ++i) {
    if (!tangents[i].defined()) continue;
    require_float(primals[i]);
    const Value x = materialize(builder_of(primals), primals[i]);
    seeds[i] = {direction_for(x, tangents[i], "tangent")};
  }
  return beside(function, primals, [&](const Results& ys, const Values& fresh) {
    const Recorded recorded = record(builder_of(fresh), joined(ys.differentiated, ys.others));
    return push_results(recorded, ys.differentiated.size(), seeds);
  });
}

std::pair<Values, Body> vjp(const Differentiable& function, const Values& primals) {
  std::ranges::for_each(primals, require_float);
  const kiln::Graph builder = builder_of(primals);
  Traced backward;
  size_t count = 0;
  const Derived forward = beside(function, primals, [&](const Results& ys, const Values& fresh) {
    count = ys.differentiated.size();
    const Values locals = materialized(builder, ys.differentiated);
    const auto pull_back = [&](const Values& seeds) {
      return dense_gradients(locals, seeds, fresh);
    };
    backward = trace_bodies(builder, types_of(locals), {pull_back});
    // The gradient may need a size that nothing else does.
    return Derived{joined(locals, ys.others), joined(backward.captures, measures(builder))};
  });
  const Values ys = part_of(forward.results, 0, count);
  const Values residuals = part_of(forward.derivatives, 0, backward.captures.size());
  return {forward.results, [=, graph = backward.bodies[0]](const Values& cotangents) {
            if (cotangents.size() != ys.size()) {
              fail(ErrorKind::Value, "vjp needs one cotangent for each value");
            }
            Values seeds;
            for (size_t i = 0; i < ys.size(); ++i) {
              const bool counts = is_inexact(ys[i].dtype()) && cotangents[i].defined();
              seeds.push_back(
                  direction_for(ys[i], counts ? cotangents[i] : zeros_like(ys[i]), "cotangent"));
            }
            return on_devices_of(inline_graph(builder, *graph, joined(seeds, residuals)), primals);
          }};
}

Derived jacobian(const Differentiable& function, const Values& arguments, Mode mode) {
  std::ranges::for_each(arguments, require_float);
  return beside(function, arguments, [&](const Results& ys, const Values& fresh) {
    for (const Value& y : ys.differentiated) {
      if (!is_inexact(y.dtype())) {
        fail(ErrorKind::Type, "a Jacobian needs results that are floats, not {}", describe(y));
      }
    }
    // A sweep starts from one real direction for each element, and a complex one has two.
    for (const Value& seeded : mode == Mode::Forward ? fresh : ys.differentiated) {
      if (!is_complex(seeded.dtype())) continue;
      fail(ErrorKind::Type, "{}, not {}: take the real and imaginary parts apart",
           mode == Mode::Forward ? "jacfwd needs real arguments" : "jacrev needs real results",
           describe(seeded));
    }
    return Derived{
        joined(ys.differentiated, ys.others),
        (mode == Mode::Forward ? forward_blocks : reverse_blocks)(ys.differentiated, fresh)};
  });
}

Values vmap(const Body& function, const Values& arguments, const std::vector<Axis>& in_axes,
            const std::function<Axis(size_t)>& out_axis) {
  if (in_axes.size() != arguments.size()) {
    fail(ErrorKind::Value, "vmap has {} in_axes for {} arguments", in_axes.size(),
         arguments.size());
  }
  const Extent size = mapped_size(arguments, in_axes);
  const Batch batch{builder_of(arguments), size};
  MappedValues rows;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Axis axis = in_axes[i];
    rows.push_back({axis ? moveaxis(arguments[i], *axis, 0) : arguments[i], axis.has_value()});
  }
  Values results;
  for (const Mapped& y : batch.run(function, rows)) {
    const Axis axis = out_axis(results.size());
    if (!axis && y.has_rows) {
      fail(ErrorKind::Value, "out_axes is None for a result that differs from row to row");
    }
    results.push_back(axis ? moveaxis(batch.spread(y), 0, *axis) : y.value);
  }
  return results;
}

}  // namespace ir

Values vmap(const Body& function, const Values& arguments, const std::vector<Axis>& in_axes,
            const std::vector<Axis>& out_axes) {
  const auto out_axis = [&](size_t position) -> Axis {
    if (out_axes.empty()) return 0;
    if (position >= out_axes.size()) fail(ErrorKind::Value, "vmap has more results than out_axes");
    return out_axes[position];
  };
  return ir::vmap(function, arguments,
                  in_axes.empty() ? std::vector<Axis>(arguments.size(), 0) : in_axes, out_axis);
}

std::pair<Values, Values> jvp(const Body& function, const Values& primals, const Values& tangents) {
  const auto [results, derivatives] = ir::jvp(ir::wholly(function), primals, tangents);
  return {results, derivatives};
}

std::pair<Values, Body> vjp(const Body& function, const Values& primals) {
  return ir::vjp(ir::wholly(function), primals);
}

Values jacfwd(const Body& function, const Values& arguments) {
  return ir::jacobian(ir::wholly(function), arguments, ir::Mode::Forward).derivatives;
}

Values jacrev(const Body& function, const Values& arguments) {
  return ir::jacobian(ir::wholly(function), arguments, ir::Mode::Reverse).derivatives;
}

Values hessian(const Body& function, const Values& arguments) {
  return jacfwd([&](const Values& fresh) { return jacrev(function, fresh); }, arguments);
}

std::pair<Values, Values> value_and_grad(const Body& function, const Values& arguments) {
  const auto [results, gradients] =
      ir::beside(ir::wholly(function), arguments, [](const ir::Results& ys, const Values& fresh) {
        if (ys.differentiated.empty()) {
          fail(ErrorKind::Value, "the function to differentiate returns nothing");
        }
        return ir::Derived{ys.differentiated, grad(ys.differentiated[0], fresh)};
      });
  return {results, ir::on_devices_of(gradients, arguments)};
}

}  // namespace kiln
