// The rules of vmap for loops and branches, whose rows may each go their own way.
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/dependence.h"

namespace kiln::ir {
namespace {

Flags rows_of(const MappedValues& values) {
  Flags flags;
  for (const Mapped& value : values) flags.push_back(value.has_rows);
  return flags;
}

Flags rows_of_results(const Batch& batch, const Node& node, const MappedValues& operands) {
  std::set<int> ragged;
  for (const auto& [variable, lengths] : batch.lengths) ragged.insert(variable);
  return Dependents(Dependents::Through::Everything, ragged).of(node, rows_of(operands));
}

// Those that are flagged have rows.
Values pack(const Batch& batch, const MappedValues& values, const Flags& flags) {
  Values packed;
  for (size_t i = 0; i < values.size(); ++i) {
    packed.push_back(flags[i] ? batch.spread(values[i]) : values[i].value);
  }
  return packed;
}

MappedValues unpack(const Values& values, const Flags& flags) {
  MappedValues unpacked;
  for (size_t i = 0; i < flags.size(); ++i) unpacked.push_back({values[i], flags[i]});
  return unpacked;
}

// If the rows' conditions differ, the loop's condition gets their axis, and each row ends alone.
MappedValues batch_while(const Batch& batch, const Node& node, const MappedValues& operands) {
  const Flags flags = rows_of_results(batch, node, operands);
  Values carries = pack(batch, part_of(operands, 0, flags.size()), flags);
  carries[0] = batch.if_running({carries[0], flags[0]}, false);
  const auto step = [&](const Values& now) {
    Batch inner = batch;
    inner.may_all_rest = false;
    if (flags[0]) {
      inner.running =
          reduce(now[0], Reduction::Maximum, part_of(normalize_axes({}, now[0].rank()), 1));
    }
    const MappedValues arguments = joined(unpack(now, flags), part_of(operands, flags.size()));
    return pack(batch, inner.run(*node.bodies[0], arguments), flags);
  };
  return unpack(emit_loop(batch.builder, LoopKind::While, {}, carries, {}, step), flags);
}

}  // namespace

MappedValues batch_loop(const Batch& batch, const Node& node, const MappedValues& operands) {
  const auto [carry_count, sequence_count, kind] = node.loop();
  if (kind == LoopKind::While) return batch_while(batch, node, operands);
  const Flags flags = rows_of_results(batch, node, operands);
  const MappedValues given = part_of(operands, carry_count, sequence_count);
  const Flags of_parameters = joined(part_of(flags, 0, carry_count), rows_of(given));
  Values sequences;
  for (const auto& [value, has_rows] : given) {
    sequences.push_back(has_rows ? swapaxes(value, 0, 1) : value);
  }
  // Where the rows differ in their numbers of trips, each rests in the trips that it lacks.
  const auto lengths = batch.lengths.find(node.extents[0].symbol);
  const bool is_ragged = lengths != batch.lengths.end();
  if (is_ragged) sequences.push_back(iota(batch.builder, node.extents, 0));
  const auto step = [&](const Values& now) {
    Batch inner = batch;
    if (is_ragged) {
      inner.running = now.back() < lengths->second;
      inner.may_all_rest = false;
    }
    const MappedValues arguments =
        joined(unpack(now, of_parameters), part_of(operands, of_parameters.size()));
    Values next = pack(batch, inner.run(*node.bodies[0], arguments), flags);
    for (int64_t i = 0; i < carry_count && is_ragged; ++i) {
      next[i] = where_rows(inner.running, next[i], now[i]);
    }
    return next;
  };
  const Values carries = pack(batch, part_of(operands, 0, carry_count), flags);
  Values results = emit_loop(batch.builder, kind, node.extents, carries, sequences, step);
  for (size_t i = carry_count; i < results.size(); ++i) {
    if (flags[i]) results[i] = swapaxes(results[i], 0, 1);
  }
  return unpack(results, flags);
}

MappedValues batch_branch(const Batch& batch, const Node& node, const MappedValues& operands) {
  const Flags flags = rows_of_results(batch, node, operands);
  const auto side = [&](const Batch& rows, size_t i) {
    return pack(batch, rows.run(*node.bodies[i], part_of(operands, 1)), flags);
  };
  const Value& predicate = operands[0].value;
  if (!operands[0].has_rows) {
    return unpack(
        cond(predicate, [&] { return side(batch, 0); }, [&] { return side(batch, 1); }), flags);
  }
  Values results = side(batch.only(predicate), 0);
  const Values others = side(batch.only(~predicate), 1);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = where_rows(predicate, results[i], others[i]);
  }
  return unpack(results, flags);
}

MappedValues batch_row_by_row(const Batch& batch, const Node& node, const MappedValues& operands) {
  Values sequences;
  for (const auto& [value, has_rows] : operands) {
    if (has_rows) sequences.push_back(value);
  }
  if (batch.running.defined()) sequences.push_back(batch.running);
  const auto step = [&](const Values& row) {
    Values own;
    auto next = row.begin();
    for (const auto& [value, has_rows] : operands) own.push_back(has_rows ? *next++ : value);
    return emit_if(batch.running.defined() ? row.back() : Value(), batch.builder, node, own);
  };
  const Values results =
      emit_loop(batch.builder, LoopKind::Forward, {batch.size}, {}, sequences, step);
  return unpack(results, Flags(results.size(), true));
}

}  // namespace kiln::ir
