#include "passes/kernel/to_kernels.h"

#include <algorithm>
#include <unordered_map>

#include "ir/kernel/verify.h"
#include "passes/kernel/assembly.h"
#include "passes/kernel/grouping.h"
#include "passes/kernel/in_place.h"
#include "passes/kernel/inlining.h"
#include "passes/kernel/lowering.h"
#include "passes/kernel/nesting.h"
#include "passes/kernel/reductions.h"
#include "passes/kernel/rows.h"
#include "passes/kernel/sweeps/sweeps.h"

namespace kiln::passes {
namespace {

using ir::BufferId;

// Until sweeps are made, a library's product may yet be an operation like any other.
void find_escapes(const std::vector<Block>& blocks, Context& context, bool are_products_settled,
                  std::unordered_map<BufferId, const Block*>& owners) {
  for (const Block& block : blocks) {
    const auto touch = [&](ir::Expr access) {
      const BufferId buffer = access->buffer();
      if (owners.try_emplace(buffer, &block).first->second != &block ||
          context.program.buffers[buffer].kind != ir::Buffer::Kind::Temporary) {
        context.escapes[buffer] = true;
      }
    };
    for (const Item& item : block.items) {
      const auto* operation = std::get_if<Operation>(&item);
      if (operation == nullptr && !are_products_settled && std::get<Opaque>(item).product)
        operation = &*std::get<Opaque>(item).product;
      if (operation != nullptr) {
        std::ranges::for_each(operation->loads(), touch);
        if (operation->destination != nullptr) touch(operation->destination);
        continue;
      }
      const auto& opaque = std::get<Opaque>(item);
      for (const BufferId buffer : opaque.reads) context.escapes[buffer] = true;
      for (const BufferId buffer : opaque.writes) context.escapes[buffer] = true;
      for (const auto& body : opaque.bodies)
        find_escapes(body, context, are_products_settled, owners);
    }
  }
}

// Which groups read and write each buffer.
class Uses {
 public:
  Uses(const std::vector<RowItem>& items, const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      for (const size_t i : group.items) {
        const auto* operation = std::get_if<RowOperation>(&items[i]);
        if (operation == nullptr) continue;
        for (const ir::Expr load : ir::loads_of(ir::roots_of(operation->statement))) {
          note(readers_, load->buffer(), group);
        }
        const ir::Expr destination = operation->statement.destination;
        if (destination != nullptr) note(writers_, destination->buffer(), group);
      }
    }
  }

  BufferUse outside(const Group& group, BufferId buffer) const {
    const auto reader = readers_.find(buffer);
    return {.read_elsewhere = reader != readers_.end() && reader->second != &group,
            .written_elsewhere = writers_.at(buffer) != &group};
  }

 private:
  using Users = std::unordered_map<BufferId, const Group*>;  // Null if there are several.
  static void note(Users& users, BufferId buffer, const Group& group) {
    const Group*& user = users.try_emplace(buffer, &group).first->second;
    if (user != &group) user = nullptr;
  }

  Users readers_, writers_;
};

std::vector<ir::Step> to_steps(std::vector<Block> blocks, Context& context, bool fuse,
                               bool is_body);

void append_steps(Block block, Context& context, bool fuse, std::vector<ir::Step>& steps) {
  std::vector<RowItem> items = assign_rows(std::move(block), context, fuse);
  const std::vector<Group> groups = group_items(items, context, fuse);
  const Uses uses(items, groups);
  for (const Group& group : groups) {
    if (auto* opaque = std::get_if<Opaque>(&items[group.items[0]])) {
      for (auto& body : opaque->bodies) {
        std::get<ir::Control>(opaque->step.action)
            .bodies.push_back(to_steps(std::move(body), context, fuse, true));
      }
      steps.push_back(std::move(opaque->step));
      continue;
    }
    std::vector<const RowOperation*> operations;
    operations.reserve(group.items.size());
    for (const size_t i : group.items) operations.push_back(&std::get<RowOperation>(items[i]));
    ir::Kernel kernel = assemble(operations, context, [&](BufferId buffer) {
      BufferUse use = uses.outside(group, buffer);
      use.read_elsewhere |= context.escapes[buffer];
      return use;
    });
    kernel.reason = group.reason;
    kernel.stage = group.stage;
    if (!kernel.loops.empty()) steps.emplace_back(std::move(kernel));
  }
}

std::vector<ir::Step> to_steps(std::vector<Block> blocks, Context& context, bool fuse,
                               bool is_body) {
  std::vector<ir::Step> steps;
  for (Block& block : blocks) {
    reshape_reductions(block, context, is_body);
    append_steps(std::move(block), context, fuse, steps);
  }
  return steps;
}

}  // namespace

ir::Program to_kernels(const ir::Graph& graph, std::span<const Target> targets, bool fuse,
                       Nesting nesting, Tiling tiling) {
  Context context{.program = {.name = graph.name,
                              .targets = {targets.begin(), targets.end()},
                              .symbols = *graph.symbols,
                              .size_rules = graph.size_rules}};
  std::vector<Block> blocks = lower(graph, context.program, tiling >= Tiling::Everywhere);
  context.escapes.resize(context.program.buffers.size());
  std::unordered_map<BufferId, const Block*> owners;
  find_escapes(blocks, context, false, owners);
  for_each_block(blocks,
                 [&](Block& block) { make_sweeps(block, context, fuse ? tiling : Tiling::Never); });
  find_escapes(blocks, context, true, owners);
  if (fuse) {
    for_each_block(blocks, [&](Block& block) { inline_maps(block, context); });
    for_each_block(blocks, [&](Block& block) { nest_loops(block, context, nesting); });
  }
  context.program.steps = to_steps(std::move(blocks), context, fuse, false);
  ir::verify(context.program, "assembly");
  if (fuse) {
    update_in_place(context.program);
    ir::verify(context.program, "updating in place");
  }
  return std::move(context.program);
}

}  // namespace kiln::passes
