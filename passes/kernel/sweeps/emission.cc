#include "passes/kernel/sweeps/emission.h"

#include <algorithm>

#include "ir/kernel/sweep_cost.h"
#include "passes/kernel/sweeps/selections.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Function;
using Sink = ir::Sweep::Sink;

class Emitter {
 public:
  Emitter(ir::Sweep sweep, std::span<const Tiled> members, Context& context)
      : sweep_(std::move(sweep)),
        members_(members),
        context_(context),
        program_(context.program),
        expressions_(context.expressions()),
        device_index_(members[0].operation().device_index) {}

  void emit(std::vector<Item>& items) {
    for (size_t i = 0; i < members_.size(); ++i) {
      Sink& sink = sweep_.sinks[i];
      if (sink.kind == Sink::Kind::Total) finish_total(members_[i], sink);
      if (sink.kind == Sink::Kind::Best && sweep_.segments > 1) finish_selection(members_[i], sink);
    }
    name_placeholders();
    unroll_shallow_sinks();
    merge_selections();
    ir::Rewriter flatten(expressions_, [&](Expr load) {
      const ir::Buffer& buffer = program_.buffers[load->buffer()];
      if (buffer.kind == ir::Buffer::Kind::Local) return load;
      return program_.load(load->buffer(), {expressions_.flatten(load->operands, buffer.shape)});
    });
    ir::rewrite(sweep_, flatten);
    items.emplace_back(as_call());
    items.insert(items.end(), later_.begin(), later_.end());
  }

 private:
  Expr segment() {
    return sweep_.segments == 1 ? expressions_.number(0)
                                : expressions_.variable(ir::kSegment, sweep_.segments);
  }

  // The sink writes a result for each segment, and an ordinary operation takes it from there.
  void finish_total(const Tiled& member, Sink& sink) {
    if (sweep_.segments == 1 && !member.reduces_further() && member.divisor == nullptr &&
        !member.needs_finite_leader) {
      return;
    }
    Operation rest = member.operation();
    rest.domain[member.axes.column] = sweep_.segments;
    if (sweep_.segments == 1) rest.reduced &= ~ir::bit(member.axes.column);
    if (rest.reduced == 0) rest.kind = Operation::Kind::Map;
    const DType dtype = sink.term->dtype;
    rest.value = program_.load(context_.temporary(dtype, rest.domain, device_index_),
                               expressions_.axes(rest.domain));
    sink.outputs[0].destination =
        into_sweep(member, context_).set(member.axes.column, segment())(rest.value);
    if (sink.leader >= 0) rest.value = followed(member, sink, rest);
    if (rest.destination->dtype != dtype) {  // A product of halves is rounded last.
      const Expr narrow = rest.destination;
      const Shape shape = program_.buffers[narrow->buffer()].shape;
      const ir::BufferId wide = context_.temporary(dtype, shape, device_index_);
      rest.destination = program_.load(wide, narrow->operands);
      const std::vector<Expr> index = expressions_.axes(shape);
      later_.insert(
          later_.end(),
          {rest, Operation{.device_index = device_index_,
                           .domain = shape,
                           .destination = program_.load(narrow->buffer(), index),
                           .value = expressions_.cast(program_.load(wide, index), narrow->dtype)}});
      return;
    }
    later_.push_back(rest);
  }

  Expr followed(const Tiled& member, const Sink& sink, const Operation& rest) {
    ir::Expressions& e = expressions_;
    ir::Rewriter outwards = out_of_sweep(member, rest.domain, context_);
    const Expr leader = outwards(members_[sink.leader].sweep.sinks[0].outputs[0].destination);
    Expr total = rest.value;
    if (sweep_.segments > 1) {
      const Expr own = outwards(sweep_.sinks[sink.leader].outputs[0].destination);
      total = ir::corrected(e, sink, total, own, leader);
    }
    const DType dtype = total->dtype;
    if (member.divisor != nullptr)
      total = e.apply(Function::Divide, dtype, {total, e.cast(outwards(member.divisor), dtype)});
    if (!member.needs_finite_leader) return total;
    const Expr is_masked = e.apply(Function::Equal, DType::Bool,
                                   {leader, e.identity(ir::Reduction::Maximum, leader->dtype)});
    const Expr nan = ir::worst_of(e, ir::Reduction::Minimum, dtype);
    return e.apply(Function::Where, dtype, {is_masked, nan, total});
  }

  void finish_selection(const Tiled& member, Sink& sink) {
    const Candidates candidates(member.operation(), sweep_.segments, context_);
    ir::Rewriter inwards = into_sweep(member, context_);
    inwards.set(member.axes.column, segment());
    inwards.set(member.axes.column + 1, expressions_.variable(ir::kSerial, sink.depth));
    const Expr label = sink.outputs[0].label;
    sink.outputs = {{inwards(candidates.values)}};
    if (label != nullptr) sink.outputs.push_back({inwards(candidates.labels), label});
    later_.push_back(candidates.second);
  }

  void name_placeholders() {
    const Expr row = expressions_.variable(ir::kRow, sweep_.rows);
    const auto placeholder = [&](DType dtype, std::vector<Expr> index) {
      return program_.load(program_.add({ir::Buffer::Kind::Local, dtype, {1}, device_index_}),
                           std::move(index));
    };
    ir::Rewriter rewriter(expressions_);
    for (ir::Sweep::Source& source : sweep_.sources) {
      const Expr element = placeholder(source.term->dtype,
                                       {row, expressions_.variable(ir::kColumn, sweep_.columns)});
      rewriter.replace(source.element, expressions_.cast(element, source.element->dtype));
      source.element = element;
    }
    for (const Sink& sink : sweep_.sinks) {
      if (sink.leader < 0 || sweep_.sinks[sink.leader].so_far != nullptr) continue;
      const Expr whole = members_[sink.leader].sweep.sinks[0].outputs[0].destination;
      sweep_.sinks[sink.leader].so_far = placeholder(whole->dtype, {row});
      rewriter.replace(whole, sweep_.sinks[sink.leader].so_far);
    }
    for (Sink& sink : sweep_.sinks) sink.term = rewriter(sink.term);
    context_.escapes.resize(program_.buffers.size());
  }

  void unroll_shallow_sinks() {
    for (size_t i = 0, count = sweep_.sinks.size(); i < count; ++i) {
      const Sink whole = sweep_.sinks[i];
      if (!ir::has_depth(whole) || whole.depth.factor > cost::sweep::kDeepestUnrolledSink) continue;
      for (int64_t step = 0; step < whole.depth.factor; ++step) {
        ir::Rewriter rewriter(expressions_);
        rewriter.set(ir::kSerial, expressions_.number(step));
        Sink& one = step == 0 ? sweep_.sinks[i] : sweep_.sinks.emplace_back(whole);
        one.depth = 1;
        one.term = rewriter(whole.term);
        one.outputs[0].destination = rewriter(whole.outputs[0].destination);
      }
    }
  }

  // The values and the positions of the best come from one list.
  void merge_selections() {
    std::vector<Sink> sinks;
    std::vector<int> positions;
    for (Sink sink : sweep_.sinks) {
      const auto twin = std::ranges::find_if(sinks, [&](const Sink& other) {
        return sink.kind == Sink::Kind::Best && other.kind == sink.kind &&
               other.term == sink.term && other.reduction == sink.reduction &&
               other.depth == sink.depth;
      });
      positions.push_back(static_cast<int>(twin - sinks.begin()));
      if (sink.leader >= 0) sink.leader = positions[sink.leader];
      if (twin == sinks.end()) {
        sinks.push_back(std::move(sink));
      } else {
        twin->outputs.insert(twin->outputs.end(), sink.outputs.begin(), sink.outputs.end());
      }
    }
    sweep_.sinks = std::move(sinks);
  }

  Opaque as_call() {
    std::set<ir::BufferId> reads, writes;
    for (const Expr load : ir::loads_of(ir::roots_of(sweep_))) {
      if (program_.buffers[load->buffer()].kind != ir::Buffer::Kind::Local)
        reads.insert(load->buffer());
    }
    for (const Sink& sink : sweep_.sinks) {
      for (const Sink::Output& output : sink.outputs) writes.insert(output.destination->buffer());
    }
    Opaque opaque{.reads = {reads.begin(), reads.end()}, .writes = {writes.begin(), writes.end()}};
    opaque.step.action = ir::Call{.kind = ir::Call::Kind::Sweep,
                                  .device_index = device_index_,
                                  .reads = opaque.reads,
                                  .writes = opaque.writes,
                                  .sweep = std::make_shared<ir::Sweep>(std::move(sweep_))};
    return opaque;
  }

  ir::Sweep sweep_;
  std::span<const Tiled> members_;
  Context& context_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  const int device_index_;
  std::vector<Operation> later_;
};

}  // namespace

ir::Sweep merged(std::span<const Tiled> members) {
  ir::Sweep sweep = members[0].sweep;
  for (const Tiled& member : members.subspan(1)) {
    sweep.sinks.push_back(member.sweep.sinks[0]);
    for (const ir::Sweep::Source& source : member.sweep.sources) {
      if (std::ranges::count(sweep.sources, source.element, &ir::Sweep::Source::element) == 0)
        sweep.sources.push_back(source);
    }
  }
  return sweep;
}

void emit_sweep(ir::Sweep sweep, std::span<const Tiled> members, Context& context,
                std::vector<Item>& items) {
  Emitter(std::move(sweep), members, context).emit(items);
}

}  // namespace kiln::passes
