// The rules of vmap for loops and branches, whose rows may each go their own way.
#include "ir/bodies.h"
#include "ir/primitives.h"
#include "ir/transforms/batch.h"
#include "ir/transforms/dependence.h"
#include "ir/verify.h"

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

// Those that are flagged have rows, unless they are shared.
Values pack(const Batch& batch, const MappedValues& values, const Flags& flags) {
  Values packed;
  for (size_t i = 0; i < values.size(); ++i) {
    packed.push_back(flags[i] && values[i].shared < 0 ? batch.spread(values[i]) : values[i].value);
  }
  return packed;
}

// `likes` say which of the first are shared.
MappedValues unpack(const Values& values, const Flags& flags, const MappedValues& likes = {}) {
  MappedValues unpacked;
  for (size_t i = 0; i < flags.size(); ++i) {
    const int shared = i < likes.size() ? likes[i].shared : -1;
    unpacked.push_back({values[i], flags[i] && shared < 0, shared});
  }
  return unpacked;
}

bool has_shared(const MappedValues& values) {
  return std::ranges::any_of(values, [](const Mapped& x) { return x.shared >= 0; });
}

// If the rows' conditions differ, the loop's condition gets their axis, and each row ends alone.
MappedValues batch_while(const Batch& batch, const Node& node, const MappedValues& operands) {
  const Flags flags = rows_of_results(batch, node, operands);
  if (has_shared(part_of(operands, 0, flags.size()))) throw Ragged();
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

// A loop over a counter whose rows each make their own number of trips, and so need no padding.
MappedValues batch_as_while(const Batch& batch, const Node& node, const MappedValues& operands) {
  const size_t count = node.loop().carries;
  const Flags flags(count, true);
  const Value trips = batch.if_running({batch.of_each_row(node.extents[0]), true}, 0);
  const auto step = [&](const Values& now) {
    Batch inner = batch;
    inner.running = now[0];
    inner.may_all_rest = false;
    const MappedValues arguments =
        joined(unpack(part_of(now, 1), Flags(count + 1, true)), part_of(operands, count + 1));
    const Values next = pack(batch, inner.run(*node.bodies[0], arguments), flags);
    return joined(joined({now.back() + 1 < trips}, next), {now.back() + 1});
  };
  const Values carries = pack(batch, part_of(operands, 0, count), flags);
  const Values first = joined(joined({trips > 0}, carries), {zeros_like(trips)});
  return unpack(part_of(emit_loop(batch.builder, LoopKind::While, {}, first, {}, step), 1), flags);
}

}  // namespace

MappedValues batch_loop(const Batch& batch, const Node& node, const MappedValues& operands) {
  const auto [carry_count, sequence_count, kind] = node.loop();
  if (kind == LoopKind::While) return batch_while(batch, node, operands);
  const MappedValues carried = part_of(operands, 0, carry_count);
  if (batch.is_loop && batch.follows_data(node.extents[0]) && kind == LoopKind::Forward &&
      sequence_count == 1 && is(operands[carry_count].value, Op::Iota) &&
      result_count(node) == carried.size() && !has_shared(carried)) {
    return batch_as_while(batch, node, operands);
  }
  batch.require_padding(node.extents[0]);
  const Extent count = batch.padded(node.extents[0]);
  const Flags flags = rows_of_results(batch, node, operands);
  const MappedValues given = part_of(operands, carry_count, sequence_count);
  const Flags of_parameters = joined(part_of(flags, 0, carry_count), rows_of(given));
  Values sequences;
  for (const Mapped& x : given) sequences.push_back(x.has_rows ? swapaxes(x.value, 0, 1) : x.value);
  // Where the rows differ in their numbers of trips, each rests in the trips that it lacks.
  Value trips;
  if (batch.differs(node.extents[0])) {
    trips = batch.if_running({batch.of_each_row(node.extents[0]), true}, 0);
    sequences.push_back(iota(batch.builder, {count}, 0));
  }
  const auto step = [&](const Values& now) {
    Batch inner = batch;
    if (trips.defined()) {
      inner.running = now.back() < trips;
      inner.may_all_rest = !batch.follows_data(node.extents[0]);
    }
    const MappedValues arguments =
        joined(unpack(now, of_parameters, carried), part_of(operands, of_parameters.size()));
    Values next = pack(batch, inner.run(*node.bodies[0], arguments), flags);
    for (int64_t i = 0; i < carry_count && trips.defined(); ++i) {
      if (carried[i].shared < 0) next[i] = where_rows(inner.running, next[i], now[i]);
    }
    return next;
  };
  Values results =
      emit_loop(batch.builder, kind, {count}, pack(batch, carried, flags), sequences, step);
  for (size_t i = carry_count; i < results.size(); ++i) {
    if (flags[i]) results[i] = swapaxes(results[i], 0, 1);
  }
  return unpack(results, flags, carried);
}

MappedValues batch_branch(const Batch& batch, const Node& node, const MappedValues& operands) {
  const Flags flags = rows_of_results(batch, node, operands);
  MappedValues captures = part_of(operands, 1), latest;
  const auto side = [&](const Batch& rows, size_t i) {
    return pack(batch, latest = rows.run(*node.bodies[i], captures), flags);
  };
  const Value& predicate = operands[0].value;
  if (!operands[0].has_rows) {
    const Values results =
        cond(predicate, [&] { return side(batch, 0); }, [&] { return side(batch, 1); });
    return unpack(results, flags, latest);
  }
  const Values first = side(batch.only(predicate), 0);
  // The second side goes on with the shared arrays as the first has left them.
  for (const Mapped& result : latest) {
    if (result.shared >= 0) *std::ranges::find(captures, result.shared, &Mapped::shared) = result;
  }
  Values results = side(batch.only(~predicate), 1);
  for (size_t i = 0; i < results.size(); ++i) {
    if (latest[i].shared < 0) results[i] = where_rows(predicate, first[i], results[i]);
  }
  return unpack(results, flags, latest);
}

MappedValues batch_row_by_row(const Batch& batch, const Node& node, const MappedValues& operands) {
  Values sequences;
  for (const Mapped& operand : operands) {
    if (operand.has_rows) sequences.push_back(operand.value);
  }
  if (batch.running.defined()) sequences.push_back(batch.running);
  const auto step = [&](const Values& row) {
    Values own;
    auto next = row.begin();
    for (const Mapped& x : operands) own.push_back(x.has_rows ? *next++ : x.value);
    return emit_if(batch.running.defined() ? row.back() : Value(), batch.builder, node, own);
  };
  const Values results =
      emit_loop(batch.builder, LoopKind::Forward, {batch.size}, {}, sequences, step);
  return unpack(results, Flags(results.size(), true));
}

}  // namespace kiln::ir
