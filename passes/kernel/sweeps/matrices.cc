#include "passes/kernel/sweeps/matrices.h"

#include <algorithm>

#include "ir/kernel/sweep_cost.h"

namespace kiln::passes {

using ir::BufferId;
using ir::Expr;
using Role = Definition::Role;

Extent reduced_length(const Operation& operation) {
  const Axes reduced = only(operation, axes_of(operation), true);
  const bool has_one = operation.kind == Operation::Kind::Reduce && reduced.size() == 1;
  return has_one ? operation.domain[reduced[0]] : 0;
}

Matrices::Matrices(const Block& block, Context& context, bool is_forced)
    : context(context), is_forced(is_forced) {
  std::unordered_map<BufferId, int> writers;
  for (size_t i = 0; i < block.items.size(); ++i) {
    const auto* opaque = std::get_if<Opaque>(&block.items[i]);
    if (opaque != nullptr && !opaque->product) {
      for (const BufferId buffer : opaque->writes) ++writers[buffer];
      continue;
    }
    const Operation& operation =
        opaque != nullptr ? *opaque->product : std::get<Operation>(block.items[i]);
    const RoutineInfo row = info(Routine::Matmul);
    const bool lacks_library =
        opaque != nullptr && !(row.on(context.target(operation).device.backend) &&
                               row.takes(operation.destination->dtype));
    definitions.push_back(
        {.operation = &operation,
         .item = i,
         .is_product = opaque != nullptr,
         .needs_sweep = lacks_library || operation.kind == Operation::Kind::Select});
    if (operation.destination != nullptr) ++writers[operation.destination->buffer()];
  }
  for (size_t i = 0; i < definitions.size(); ++i) {
    Definition& definition = definitions[i];
    std::set<BufferId> read;
    for (const Expr load : definition.operation->loads()) read.insert(load->buffer());
    for (const BufferId buffer : read) {
      if (by_buffer_.contains(buffer)) ++definitions[by_buffer_[buffer]].readers;
    }
    definition.is_whole =
        gives_whole_buffer(*definition.operation) && writers[definition.buffer()] == 1;
    if (definition.is_whole) by_buffer_[definition.buffer()] = i;
  }
}

bool Matrices::gives_whole_buffer(const Operation& operation) const {
  using enum Operation::Kind;
  if (operation.kind == Select) return true;
  if ((operation.kind != Map && operation.kind != Reduce) || operation.overwrites ||
      operation.value->depends_on(ir::kCanFail)) {
    return false;
  }
  // Axes of length one may be missing from either.
  Shape shape = context.program.buffers[operation.destination->buffer()].shape;
  std::vector<Expr> index = operation.destination->operands, own;
  std::erase(shape, 1);
  std::erase(index, context.expressions().number(0));
  const Axes kept = only(operation, axes_of(operation), false);
  for (const int axis : kept)
    own.push_back(context.expressions().variable(axis, operation.domain[axis]));
  return shape == shape_of(operation, kept) && index == own;
}

double Matrices::size_of(const Shape& shape) const {
  double size = 1;
  for (const Extent extent : shape) size *= static_cast<double>(context.program.estimate(extent));
  return size;
}

const Definition* Matrices::definition_of(Expr load) const {
  const auto found = by_buffer_.find(load->buffer());
  return found == by_buffer_.end() ? nullptr : &definitions[found->second];
}

void Matrices::store(BufferId buffer) {
  stored_.insert(buffer);
  definitions[by_buffer_.at(buffer)].role = Role::Stored;
}

void Matrices::classify() {
  for (Definition& definition : definitions) {
    definition.leaf_size = 1;
    definition.reads_matrix = definition.reads_source = false;
    for (const Expr load : definition.operation->loads()) {
      const Definition* operand = definition_of(load);
      const Role role = operand == nullptr ? Role::Stored : operand->role;
      const bool is_leaf = role == Role::Stored || role == Role::Source;
      definition.leaf_size =
          std::max(definition.leaf_size, is_leaf ? size_of(load->buffer()) : operand->leaf_size);
      definition.reads_matrix |= role >= Role::Recomputed;
      definition.reads_source |=
          role == Role::Source || (role == Role::Recomputed && operand->reads_source);
    }
    definition.role = role_of(definition);
  }
}

Role Matrices::role_of(const Definition& definition) const {
  using namespace cost::sweep;
  const Operation& operation = *definition.operation;
  if (!definition.is_whole || operation.kind == Operation::Kind::Select) return Role::Stored;
  const double size = size_of(definition.buffer());
  const auto reaches = [&](cost::ByDevice least) {
    return size >= static_cast<double>(is_forced ? 4 : least.on(device_of(definition)));
  };
  if (!reaches(kSmallestMatrix)) return Role::Stored;
  const bool outgrows = size >= (is_forced ? 1 : kLeastGrowth) * definition.leaf_size;
  const bool may_vanish =
      !context.escapes[definition.buffer()] && !stored_.contains(definition.buffer());
  if (operation.kind == Operation::Kind::Map) {
    if (definition.reads_matrix) return may_vanish ? Role::Recomputed : Role::Stored;
    if (!outgrows) return Role::Stored;
    return may_vanish && reaches(kSmallestBroadcastMatrix) ? Role::Recomputed : Role::Outgrown;
  }
  const Extent length = reduced_length(operation);
  if (length == 0 || !may_vanish) return Role::Stored;
  if (length.is_static() && length.factor <= (is_forced ? 2 : kLongestUnrolledSource)) {
    const bool keeps_size = definition.reads_matrix && size >= definition.leaf_size;
    return outgrows || keeps_size ? Role::Recomputed : Role::Stored;
  }
  return outgrows ? Role::Source : Role::Stored;
}

Expr Matrices::value_at(const Definition& definition, Expr load, Expr step) const {
  const Operation& operation = *definition.operation;
  ir::Rewriter rewriter(context.expressions());
  for (size_t i = 0; i < load->operands.size(); ++i) {
    const Expr own = operation.destination->operands[i];
    if (!own->is_number()) rewriter.set(static_cast<int>(own->number), load->operands[i]);
  }
  for (const int axis : only(operation, axes_of(operation), true)) rewriter.set(axis, step);
  return rewriter(operation.value);
}

Expr Matrices::expanded(Expr value,
                        const std::function<bool(const Definition&, Expr)>& is_wanted) const {
  ir::Expressions& e = context.expressions();
  size_t replaced = 0;
  std::optional<ir::Rewriter> rewriter;
  rewriter.emplace(e, [&](Expr load) {
    const Definition* definition = definition_of(load);
    if (definition == nullptr || !is_wanted(*definition, load) ||
        ++replaced > cost::sweep::kMostNodes) {
      return load;
    }
    const Operation& operation = *definition->operation;
    Expr total = (*rewriter)(value_at(*definition, load, e.number(0)));
    for (int64_t step = 1; step < reduced_length(operation).factor; ++step) {
      total = e.combine(operation.reduction, total,
                        (*rewriter)(value_at(*definition, load, e.number(step))));
    }
    return e.cast(total, load->dtype);
  });
  const Expr result = (*rewriter)(value);
  return replaced > cost::sweep::kMostNodes ? nullptr : result;
}

}  // namespace kiln::passes
