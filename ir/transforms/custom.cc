// The rules for Custom nodes: derivatives that only their author can know, and checkpoints.
#include "ir/custom.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/dependence.h"
#include "ir/transforms/tangent.h"

namespace kiln::ir {
namespace {

// The three runs of a derivative's operands.
template <typename T>
struct Parts {
  Parts(const Custom& custom, const std::vector<T>& operands)
      : results(part_of(operands, 0, custom.results.size())),
        arguments(part_of(operands, results.size(), custom.arguments)),
        captures(part_of(operands, results.size() + arguments.size())) {}
  std::vector<T> results, arguments, captures;
};

void require_derivative(const Node& node, const Flags& differentiated) {
  if (!is_derivative(node)) {
    fail(ErrorKind::Value, "{} has no gradient: give it one with custom_vjp or custom_jvp",
         node.custom->name);
  }
  if (has_any(Parts(*node.custom, differentiated).captures)) {
    fail(ErrorKind::Value,
         "a function with a custom gradient uses an outer value that is being differentiated: "
         "make that an argument");
  }
}

// What a user's rule gave, with the types of `likes`. What it left undefined stays so.
Values conformed(Values given, const Values& likes, std::string_view kind) {
  if (given.size() != likes.size()) {
    fail(ErrorKind::Value, "a custom gradient gives {} values for {} {}s", given.size(),
         likes.size(), kind);
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (!is_inexact(likes[i].dtype())) given[i] = {};
    if (!given[i].defined()) continue;
    if (!given[i].is_weak() && given[i].shape() != likes[i].shape()) {
      fail(ErrorKind::Value, "a custom gradient gives {} for the {} {}", describe(given[i]), kind,
           describe(likes[i]));
    }
    given[i] = materialize(likes[i].graph(), full_like(likes[i], given[i]));
  }
  return given;
}

Values or_zeros(Values values, const Values& likes) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].defined()) values[i] = zeros_like(likes[i]);
  }
  return values;
}

Values transposed_pushforward(const Custom& custom, const Parts<Value>& parts,
                              const Values& seeds) {
  const auto linear = [&](const Values& tangents) {
    return conformed(custom.pushforward(parts.arguments, tangents), parts.results, "result");
  };
  std::optional<Values> cotangents = transposed(linear, parts.arguments, seeds);
  if (!cotangents) {
    fail(ErrorKind::Value,
         "a gradient cannot follow from a custom_jvp that is not plainly linear in its tangents: "
         "give the function a custom_vjp in its place");
  }
  return std::move(*cotangents);
}

Duals push_checkpoint(const Graph& graph, const Duals& arguments) {
  Values all = primals_of(arguments);
  for (const Dual& argument : arguments) {
    if (argument.moves()) all.push_back(argument.tangent.clean());
  }
  const kiln::Graph builder = builder_of(all);
  Flags moves;
  const auto function = [&](const Values& fresh) {
    Duals own;
    auto next = fresh.begin() + std::ssize(arguments);
    for (size_t i = 0; i < arguments.size(); ++i) {
      own.push_back({fresh[i], {arguments[i].moves() ? *next++ : Value()}});
    }
    const Duals results = push_forward(builder, graph, own);
    Values values = primals_of(results);
    for (const Dual& result : results) {
      moves.push_back(result.moves());
      if (result.moves()) values.push_back(result.tangent.clean());
    }
    return values;
  };
  const Values values = checkpoint(builder, function, all);
  Duals results;
  auto next = values.begin() + std::ssize(moves);
  for (size_t i = 0; i < moves.size(); ++i) {
    results.push_back({values[i], {moves[i] ? *next++ : Value()}});
  }
  return results;
}

MappedValues batch_checkpoint(const Batch& batch, const Graph& graph, MappedValues arguments) {
  MappedValues results;
  Values values;
  for (const Mapped& argument : arguments) values.push_back(argument.value);
  const auto function = [&](const Values& fresh) {
    for (size_t i = 0; i < fresh.size(); ++i) arguments[i].value = fresh[i];
    results = batch.run(graph, arguments);
    Values own;
    for (const Mapped& result : results) own.push_back(result.value);
    return own;
  };
  values = checkpoint(batch.builder, function, values);
  for (size_t i = 0; i < values.size(); ++i) results[i].value = values[i];
  return results;
}

// A user's rule for one row, as a rule for all. The graph keeps it, so it holds no value. If only
// some rows run, the mask of those is one more argument.
struct MappedRule {
  Values operator()(const Values& arguments, const Values& directions) const {
    Batch batch{builder_of(arguments), size};
    if (arguments.size() > have_rows.size()) batch = batch.only(arguments.back());
    MappedValues all;
    for (size_t i = 0; i < have_rows.size(); ++i) all.push_back({arguments[i], have_rows[i]});
    for (size_t i = 0; i < (is_pullback ? directions.size() : have_rows.size()); ++i) {
      all.push_back({directions[i], is_pullback || have_rows[i]});
    }
    const auto for_one_row = [&](const Values& row) {
      const Values own = part_of(row, 0, have_rows.size()), rest = part_of(row, own.size());
      Values likes;
      for (const Type& type : result_types)
        likes.push_back(batch.builder.zeros(type.shape, type.dtype));
      if (is_pullback)
        return or_zeros(conformed(custom->pullback(own, rest), own, "argument"), own);
      return or_zeros(conformed(custom->pushforward(own, rest), likes, "result"), likes);
    };
    Values given;
    for (const Mapped& part : batch.run(for_one_row, all)) {
      const Value rows =
          batch.if_running({batch.spread(part), true}, batch.builder.zeros({}, part.value.dtype()));
      const bool is_shared = is_pullback && !have_rows[given.size()];
      given.push_back(is_shared ? reduce(rows, Reduction::Sum, {0}) : rows);
    }
    if (is_pullback) given.resize(arguments.size());
    return given;
  }

  std::shared_ptr<const Custom> custom;
  bool is_pullback;
  Extent size;
  Flags have_rows;  // Of each argument.
  std::vector<Type> result_types;
};

}  // namespace

std::vector<Cotangent> pull_back_custom(const Node& node, const Values& operands,
                                        const std::vector<bool>& wanted,
                                        const std::vector<Cotangent>& cotangents) {
  require_derivative(node, wanted);
  const Custom& custom = *node.custom;
  const Parts parts(custom, operands);
  std::vector<Cotangent> pulled(parts.results.size());
  if (custom.checkpointed) {
    return joined(pulled, pull_back_recomputed(*custom.checkpointed, parts.arguments,
                                               Parts(custom, wanted).arguments, cotangents));
  }
  Values seeds;
  for (const Cotangent& cotangent : cotangents) {
    seeds.push_back(cotangent.value.defined() ? cotangent.clean() : Value());
  }
  const Values given = custom.pullback
                           ? custom.pullback(parts.arguments, or_zeros(seeds, parts.results))
                           : transposed_pushforward(custom, parts, seeds);
  for (const Value& cotangent : conformed(given, parts.arguments, "argument")) {
    pulled.push_back({cotangent});
  }
  pulled.resize(operands.size());
  return pulled;
}

Duals push_custom(const Node& node, const Duals& operands) {
  Flags moves;
  for (const Dual& operand : operands) moves.push_back(operand.moves());
  require_derivative(node, moves);
  const Custom& custom = *node.custom;
  const Duals arguments = Parts(custom, operands).arguments;
  if (custom.checkpointed) return push_checkpoint(*custom.checkpointed, arguments);
  if (custom.pullback) return push_transposed(node, operands);
  const Values primals = primals_of(operands), ys = emit_all(builder_of(primals), node, primals);
  Values tangents;
  for (const Dual& argument : arguments) tangents.push_back(argument.dense_tangent());
  tangents = conformed(custom.pushforward(primals_of(arguments), tangents), ys, "result");
  Duals results;
  for (size_t i = 0; i < ys.size(); ++i) results.push_back({ys[i], {tangents[i]}});
  return results;
}

MappedValues batch_custom(const Batch& batch, const Node& node, const MappedValues& operands) {
  if (!is_derivative(node)) return batch_row_by_row(batch, node, operands);
  const Custom& custom = *node.custom;
  const Parts parts(custom, operands);
  if (custom.checkpointed) return batch_checkpoint(batch, *custom.checkpointed, parts.arguments);
  MappedRule rule{node.custom, custom.pullback != nullptr, batch.size};
  Values results, arguments, captures;
  for (const Mapped& result : parts.results) {
    results.push_back(batch.spread(result));
    rule.result_types.push_back({result.value.dtype(), part_of(results.back().shape(), 1)});
  }
  for (const Mapped& argument : parts.arguments) {
    arguments.push_back(argument.value);
    rule.have_rows.push_back(argument.has_rows);
  }
  if (batch.running.defined()) arguments.push_back(batch.running);
  for (const Mapped& capture : parts.captures) captures.push_back(capture.value);
  Custom wide{.name = custom.name};
  (rule.is_pullback ? wide.pullback : wide.pushforward) = rule;
  MappedValues mapped;
  for (const Value& y : with_derivative(batch.builder, wide, results, arguments, captures)) {
    mapped.push_back({y, true});
  }
  return mapped;
}

}  // namespace kiln::ir
