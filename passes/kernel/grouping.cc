#include "passes/kernel/grouping.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/kernel/cost.h"
#include "passes/disjoint_sets.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;
using StatementKind = ir::Statement::Kind;

// Only operations of one family can share a kernel: (device, rows, cut_from, segment length).
using Family = std::tuple<int, Extent, Extent, Extent>;

struct Edge {
  size_t writer;
  const char* barrier;  // Why the reader must wait for the writer's whole kernel, or null.
  int delay;            // The fewest stages between them.
};

struct Vertex {
  const RowOperation* operation = nullptr;  // Null if opaque.
  Family family;
  std::vector<Edge> edges;
  std::vector<BufferId> row_buffers;  // Those that it touches row by row.
  std::vector<BufferId> buffers;
  int operations = 0;
  int stage = 0;

  // Kernels of one row run first in their stage, so what reads them need not wait for the next.
  bool is_scalar() const { return operation != nullptr && operation->rows == 1; }
};

// What a kernel holds so far. `admits` adds an operation, and says whether it is within the limits.
struct Budget {
  bool is_inner(BufferId buffer) const { return inner != nullptr && inner->contains(buffer); }

  bool admits(const Vertex& vertex, const Target& target) {
    const ir::Statement& statement = vertex.operation->statement;
    const int stores =
        statement.destination == nullptr ? 0 : ++stores_to[statement.destination->buffer()];
    for (const BufferId buffer : vertex.buffers) {
      if (!is_inner(buffer)) buffers.insert(buffer);
      if (is_inner(buffer) && inner->at(buffer)) arrays.insert(buffer);
    }
    if (inner == nullptr) operations += vertex.operations;
    if (statement.is_shared()) ++accumulators;
    if (statement.kind == StatementKind::Total &&
        statement.destination->depends_on(ir::bit(ir::kColumn))) {
      total_columns += vertex.operation->columns.factor;
    }
    return operations <= cost::kMostKernelOperations &&
           accumulators <= cost::kMostKernelAccumulators &&
           stores <= cost::kMostStoresToOneBuffer &&
           total_columns <= cost::kMostWidestTotals * widest_total(target) &&
           std::ssize(buffers) + ir::kReservedParameters <= cost::kMostKernelParameters &&
           std::ssize(buffers) + std::ssize(arrays) + ir::kReservedParameters <=
               target.max_parameters;
  }

  // The buffers that no other kernel touches, and whether a row has more than one element of each.
  // Only such an array can turn out to need memory.
  const std::unordered_map<BufferId, bool>* inner = nullptr;
  std::unordered_set<BufferId> buffers, arrays;
  std::unordered_map<BufferId, int> stores_to;
  int operations = 0, accumulators = 0;
  int64_t total_columns = 0;
};

class Grouper {
 public:
  Grouper(const std::vector<RowItem>& items, Context& context) : context_(context) {
    for (const RowItem& item : items) {
      std::visit([this](const auto& alternative) { add(alternative); }, item);
      Vertex& vertex = vertices_.back();
      for (const Edge& edge : vertex.edges) {
        vertex.stage = std::max(vertex.stage, vertices_[edge.writer].stage + edge.delay);
      }
    }
  }

  std::vector<Group> run() {
    sink_components();
    // Within a stage: scalars, then kernels from few rows to many, then opaque steps.
    std::map<std::tuple<int, int64_t, Family>, std::vector<size_t>> kernels;
    for (size_t i = 0; i < vertices_.size(); ++i) {
      const Vertex& vertex = vertices_[i];
      int64_t order = kMaxElements + 1;
      if (vertex.is_scalar()) {
        order = -1;  // Not by the estimate, since that of a run-time size can be 1 as well.
      } else if (vertex.operation != nullptr) {
        order = context_.program.estimate(vertex.operation->rows);
      }
      kernels[{vertex.stage, order, vertex.family}].push_back(i);
    }
    std::vector<Group> groups;
    const int first_stage = context_.stages;
    for (const auto& [key, members] : kernels) {
      const size_t first = groups.size();
      cut_to_budget(members, groups);
      const Vertex& vertex = vertices_[members[0]];
      context_.stages = first_stage + vertex.stage + 1;
      if (groups.size() == first + 1 && !vertex.is_scalar())
        groups.back().stage = first_stage + vertex.stage;
    }
    return groups;
  }

 private:
  bool in_row(const RowOperation& operation, Expr access) {
    const Expr row = context_.expressions().variable(ir::kRow, operation.rows);
    return is_in_row(context_.program, access, row, operation.rows);
  }

  const char* barrier_between(const Vertex& writer, const Vertex& reader, Expr access) {
    if (writer.operation == nullptr || reader.operation == nullptr) {
      return "it needs the result of a library call, a transfer or control flow";
    }
    const ir::Statement& statement = writer.operation->statement;
    if (statement.is_shared()) return "it needs a reduction over all rows";
    if (writer.family != reader.family) return "its operand has a different number of rows";
    if (writer.operation->cut_from != 0) {
      const bool same_element = statement.kind == StatementKind::Store &&
                                access == statement.destination && !reader.operation->overwrites &&
                                writers_[access->buffer()].size() == 1;
      return same_element ? nullptr : "it needs all the pieces of a long row";
    }
    if (in_row(*writer.operation, statement.destination) && in_row(*reader.operation, access)) {
      const bool accumulates = reader.operation->statement.is_shared() &&
                               access == reader.operation->statement.destination;
      return accumulates ? "all rows accumulate into what it starts from" : nullptr;
    }
    return "it needs what other rows compute";
  }

  void depend_on(BufferId buffer, Expr access) {
    Vertex& reader = vertices_.back();
    for (const size_t index : writers_[buffer]) {
      const Vertex& writer = vertices_[index];
      const char* barrier = barrier_between(writer, reader, access);
      const bool is_free = barrier == nullptr || (writer.is_scalar() && !reader.is_scalar());
      reader.edges.push_back({index, barrier, is_free ? 0 : 1});
    }
  }

  void add(const RowOperation& operation) {
    Vertex& vertex = vertices_.emplace_back();
    vertex.operation = &operation;
    vertex.family = {operation.device_index, operation.rows, operation.cut_from,
                     operation.cut_from == 0 ? 0 : operation.columns};
    const auto touch = [&](Expr access) {
      vertex.buffers.push_back(access->buffer());
      ++touches_[access->buffer()];
      if (access->depends_on(ir::bit(ir::kRow))) vertex.row_buffers.push_back(access->buffer());
    };
    for (const Expr part : ir::subexpressions(ir::roots_of(operation.statement))) {
      vertex.operations += ir::cost_of(part) > 0 ? 1 : 0;
      if (part->kind != ir::Expression::Kind::Load) continue;
      depend_on(part->buffer(), part);
      touch(part);
    }
    const Expr destination = operation.statement.destination;
    if (destination == nullptr) {
      assertions_.push_back(vertices_.size() - 1);
      return;
    }
    if (operation.overwrites) depend_on(destination->buffer(), destination);
    touch(destination);
    writers_[destination->buffer()].push_back(vertices_.size() - 1);
  }

  void add(const Opaque& opaque) {
    const size_t index = vertices_.size();
    vertices_.emplace_back().family = {-1, static_cast<int64_t>(index), 0, 0};
    // A loop might never end on values that fail a check, so checks run before control flow.
    if (!std::holds_alternative<ir::Call>(opaque.step.action)) {
      for (const size_t assertion : assertions_)
        vertices_.back().edges.push_back({assertion, "a check comes first", 1});
    }
    for (const BufferId buffer : opaque.reads) depend_on(buffer, nullptr);
    for (const BufferId buffer : opaque.writes) depend_on(buffer, nullptr);
    for (const BufferId buffer : std::set(opaque.writes.begin(), opaque.writes.end())) {
      writers_[buffer].push_back(index);
    }
  }

  // The sets of operations that pass values to each other within one kernel, latest stage first.
  std::vector<std::vector<size_t>> components() {
    DisjointSets sets(vertices_.size());
    for (size_t i = 0; i < vertices_.size(); ++i) {
      for (const Edge& edge : vertices_[i].edges) {
        if (edge.barrier == nullptr && vertices_[edge.writer].stage == vertices_[i].stage) {
          sets.join(edge.writer, i);
        }
      }
    }
    std::map<std::pair<int, size_t>, std::vector<size_t>, std::greater<>> members;
    for (size_t i = 0; i < vertices_.size(); ++i)
      members[{vertices_[i].stage, sets.find(i)}].push_back(i);
    std::vector<std::vector<size_t>> result;
    result.reserve(members.size());
    for (auto& [key, component] : members) result.push_back(std::move(component));
    return result;
  }

  // Moves a component into a later kernel that goes over the same rows of some buffer, if nothing
  // needs it sooner. Moving a whole component never makes a value travel through memory.
  void sink_components() {
    std::vector<std::vector<std::pair<size_t, int>>> readers(vertices_.size());
    for (size_t i = 0; i < vertices_.size(); ++i) {
      for (const Edge& edge : vertices_[i].edges) readers[edge.writer].emplace_back(i, edge.delay);
    }
    std::map<std::pair<Family, BufferId>, std::set<int>> stages_touching;
    for (const std::vector<size_t>& component : components()) {
      const Family family = vertices_[component[0]].family;
      int stage = vertices_[component[0]].stage;
      int latest = INT32_MAX;
      for (const size_t i : component) {
        for (const auto& [reader, delay] : readers[i]) {
          if (std::ranges::binary_search(component, reader)) continue;
          latest = std::min(latest, vertices_[reader].stage - delay);
        }
      }
      for (const size_t i : component) {
        for (const BufferId buffer : vertices_[i].row_buffers) {
          const std::set<int>& stages = stages_touching[{family, buffer}];
          const auto after = stages.upper_bound(latest);
          if (after != stages.begin()) stage = std::max(stage, *std::prev(after));
        }
      }
      for (const size_t i : component) {
        vertices_[i].stage = stage;
        for (const BufferId buffer : vertices_[i].row_buffers) {
          stages_touching[{family, buffer}].insert(stage);
        }
      }
    }
  }

  std::string reason_for(const std::vector<size_t>& members) const {
    for (const size_t i : members) {
      for (const Edge& edge : vertices_[i].edges) {
        const bool binds = vertices_[edge.writer].stage + edge.delay == vertices_[i].stage;
        if (edge.barrier != nullptr && binds) return edge.barrier;
      }
    }
    return "the kernels before it have other rows";
  }

  bool fits_whole(const std::vector<size_t>& members) {
    if (vertices_[members[0]].operation == nullptr) return true;
    std::unordered_map<BufferId, size_t> touches;
    for (const size_t i : members) {
      for (const BufferId buffer : vertices_[i].buffers) ++touches[buffer];
    }
    const RowOperation& first = *vertices_[members[0]].operation;
    std::unordered_map<BufferId, bool> inner;
    for (const auto& [buffer, count] : touches) {
      if (count == touches_[buffer] && !context_.escapes[buffer] && !writers_[buffer].empty())
        inner[buffer] = context_.program.elements(buffer) != first.rows;
    }
    Budget budget{.inner = &inner};
    std::vector<Expr> values;
    values.reserve(members.size());
    for (const size_t i : members) values.push_back(vertices_[i].operation->statement.value);
    for (const Expr part : ir::subexpressions(values)) {
      const bool is_at_hand =
          part->kind == ir::Expression::Kind::Load && inner.contains(part->buffer());
      budget.operations += ir::cost_of(part) > 0 && !is_at_hand ? 1 : 0;
    }
    return std::ranges::all_of(members, [&](size_t i) {
      return budget.admits(vertices_[i], context_.program.targets[first.device_index]);
    });
  }

  void cut_to_budget(const std::vector<size_t>& members, std::vector<Group>& groups) {
    groups.push_back({.reason = groups.empty() ? "" : reason_for(members)});
    if (fits_whole(members)) {
      groups.back().items = members;
      return;
    }
    Budget budget;
    for (const size_t i : members) {
      const Vertex& vertex = vertices_[i];
      if (vertex.operation != nullptr) {
        const Target& target = context_.program.targets[vertex.operation->device_index];
        if (!budget.admits(vertex, target) && !groups.back().items.empty()) {
          groups.push_back({.reason = "the kernel before it is full"});
          budget = {};
          budget.admits(vertex, target);
        }
      }
      groups.back().items.push_back(i);
    }
  }

  Context& context_;
  std::vector<Vertex> vertices_;
  std::vector<size_t> assertions_;
  std::unordered_map<BufferId, size_t> touches_;  // By operations.
  std::unordered_map<BufferId, std::vector<size_t>> writers_;
};

}  // namespace

std::vector<Group> group_items(const std::vector<RowItem>& items, Context& context, bool fuse) {
  std::vector<Group> groups;
  if (fuse) {
    groups = Grouper(items, context).run();
  } else {
    for (size_t i = 0; i < items.size(); ++i) groups.push_back({{i}, "fusion is off"});
  }
  // No edge leads from a Require to the kernels that it guards, so it goes first. Its sizes are
  // known here, since a Measure ends its block.
  std::ranges::stable_partition(groups, [&](const Group& group) {
    const auto* opaque = std::get_if<Opaque>(&items[group.items[0]]);
    const auto* call = opaque == nullptr ? nullptr : std::get_if<ir::Call>(&opaque->step.action);
    return call != nullptr && call->kind == ir::Call::Kind::Require;
  });
  return groups;
}

}  // namespace kiln::passes
