#include "passes/kernel/inlining.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/kernel/cost.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;

bool reduces_across_rows(const Operation& operation) {
  if (operation.kind != Operation::Kind::Reduce) return false;
  const Axes axes = axes_of(operation);
  return is_reduced(operation, axes.front()) || !is_reduced(operation, axes.back());
}

class Inliner {
 public:
  Inliner(Block& block, Context& context) : block_(block), context_(context) {
    std::unordered_map<BufferId, int> writers;
    for (Item& item : block.items) {
      auto* operation = std::get_if<Operation>(&item);
      if (operation == nullptr) continue;
      operations_.push_back(operation);
      if (operation->destination != nullptr) ++writers[operation->destination->buffer()];
    }
    for (const Operation* operation : operations_) {
      if (operation->kind != Operation::Kind::Map) continue;
      const BufferId buffer = operation->destination->buffer();
      if (writers[buffer] == 1 && !context.escapes[buffer] &&
          operation->destination->operands == context.expressions().axes(operation->domain)) {
        maps_[buffer].operation = operation;
      }
    }
  }

  void run() {
    recompute_cheap_maps();
    choose_single_uses();
    for (Operation* operation : operations_) {
      if (!is_inlined(*operation)) substitute(*operation);
    }
    std::erase_if(block_.items, [&](const Item& item) {
      const auto* operation = std::get_if<Operation>(&item);
      return operation != nullptr && is_inlined(*operation);
    });
  }

 private:
  struct Map {
    const Operation* operation = nullptr;
    bool inlined = false;
    bool reread = false;           // Whether some reader takes an element more than once.
    bool crosses_kernels = false;  // Whether a reader is a reduction that ends its kernel.
    int frame = -1;                // The frame of all its readers so far, or kSeveral.
  };
  static constexpr int kSeveral = -2;

  Map* map_of(Expr access) {
    const auto found = access == nullptr ? maps_.end() : maps_.find(access->buffer());
    return found == maps_.end() ? nullptr : &found->second;
  }

  bool is_inlined(const Operation& operation) {
    const Map* map = map_of(operation.destination);
    return map != nullptr && map->inlined;
  }

  bool rereads(const Operation& reader, Expr load, const Operation& map) {
    const Extent reads = context_.program.symbols.product(reader.domain);
    const Extent size = context_.program.symbols.product(map.domain);
    if (load->depends_on(ir::kIndirect) && !(reads.is_static() && size.is_static())) return true;
    const Symbols& symbols = context_.program.symbols;
    const double extra = symbols.estimate(reads) - symbols.estimate(size);
    return extra * cost::kBorderShare > symbols.estimate(size);
  }

  // Whether computing the value again is cheaper than storing it, for any number of readers.
  bool is_cheap(const Map& map) {
    const Operation& operation = *map.operation;
    if (operation.value->depends_on(ir::kCanFail)) return false;
    const std::vector<Expr> parts = ir::subexpressions({&operation.value, 1});
    const Device device = context_.target(operation).device;
    const bool on_host = device.is_host();
    if (std::ssize(parts) > cost::kLargestRecomputed.on(device)) return false;
    const int64_t size = context_.size(operation.domain);
    if (size == 1 && !on_host) return true;
    int cycles = 0;
    int full_loads = 0;
    for (const Expr part : parts) {
      if (size > 1 && !part->depends_on(ir::kAnyAxis)) continue;
      cycles += ir::cost_of(part);
      if (part->kind != ir::Expression::Kind::Load) continue;
      const bool is_smaller = context_.size(context_.program.buffers[part->buffer()].shape) < size;
      if (is_smaller && !map.reread) continue;
      if (map_of(part) != nullptr) return false;  // Its own producer might then be stored instead.
      ++full_loads;
    }
    if (map.reread) return full_loads <= 1 && cycles <= cost::kCheapCyclesIfReread;
    const bool is_uncached = !on_host && map.crosses_kernels &&
                             size >= cost::gpu::kUncachedElements &&
                             operation.value->dtype == DType::F32;
    return (full_loads <= cost::kCheapLoads && cycles <= cost::kCheapCycles) ||
           (is_uncached && full_loads <= 1 && cycles <= cost::gpu::kCheapCyclesIfUncached);
  }

  void recompute_cheap_maps() {
    for (const Operation* reader : operations_) {
      for (const Expr load : reader->loads()) {
        Map* map = map_of(load);
        if (map == nullptr) continue;
        map->reread |= rereads(*reader, load, *map->operation);
        map->crosses_kernels |= reduces_across_rows(*reader);
      }
    }
    for (Operation* operation : operations_) {
      substitute(*operation);
      if (Map* map = map_of(operation->destination)) map->inlined = is_cheap(*map);
    }
  }

  // A frame is a consumer that is not itself inlined, with one index expression. A producer that is
  // read in just one frame is computed once if inlined, so it is inlined whatever it costs.
  void choose_single_uses() {
    std::vector<int> root_of_frame;
    std::vector<int> weight_of_root;
    std::map<std::pair<int, std::vector<Expr>>, int> inner_frames;
    for (size_t i = operations_.size(); i-- > 0;) {
      const Operation& operation = *operations_[i];
      if (is_inlined(operation)) continue;
      const std::vector<Expr> loads = operation.loads();
      const int weight = 1 + static_cast<int>(loads.size());
      Map* own = map_of(operation.destination);
      int frame = own == nullptr ? kSeveral : own->frame;
      if (frame >= 0 && weight_of_root[root_of_frame[frame]] + weight <= cost::kHeaviestOperation) {
        own->inlined = true;
        weight_of_root[root_of_frame[frame]] += weight;
      } else {
        frame = static_cast<int>(root_of_frame.size());
        root_of_frame.push_back(static_cast<int>(weight_of_root.size()));
        weight_of_root.push_back(weight);
      }
      for (const Expr load : loads) {
        Map* map = map_of(load);
        if (map == nullptr) continue;
        int inner = frame;
        if (load != map->operation->destination) {
          const auto [entry, is_new] =
              inner_frames.try_emplace({frame, load->operands}, root_of_frame.size());
          if (is_new) root_of_frame.push_back(root_of_frame[frame]);
          inner = entry->second;
        }
        const bool agrees = map->frame == -1 || map->frame == inner;
        map->frame = agrees && may_move(*map->operation, operation, load) ? inner : kSeveral;
      }
    }
  }

  bool may_move(const Operation& map, const Operation& reader, Expr load) {
    if (rereads(reader, load, map)) return false;
    // Inlining must not skip a check of an element that the reader leaves out. The check may be in
    // a producer of this map that is inlined later, so those count too.
    if (!checks_upstream(map)) return true;
    return reads_all(reader, load, map.domain);
  }

  // Whether the load takes each element once: in the reader's own order, or axis for axis.
  bool reads_all(const Operation& reader, Expr load, const Shape& shape) {
    ir::Expressions& expressions = context_.expressions();
    Symbols& symbols = context_.program.symbols;
    if (symbols.product(reader.domain) != symbols.product(shape)) return false;
    const std::vector<Expr> axes = expressions.axes(reader.domain);
    return expressions.flatten(load->operands, shape) == expressions.flatten(axes, reader.domain) ||
           (!load->depends_on(ir::kIndirect) && is_injective(load->operands, axes));
  }

  bool checks_upstream(const Operation& map) {
    if (checking_.empty()) {
      for (const Operation* operation : operations_) {
        bool checks = operation->value->depends_on(ir::kCanFail);
        for (const Expr load : operation->loads()) {
          if (const Map* operand = map_of(load)) checks |= checking_[operand->operation];
        }
        checking_[operation] = checks;
      }
    }
    return checking_[&map];
  }

  Expr expand(Expr load, std::unordered_map<Expr, Expr>& done) {
    const Map* map = map_of(load);
    if (map == nullptr || !map->inlined) return load;
    if (const auto found = done.find(load); found != done.end()) return found->second;
    ir::Rewriter rewriter(context_.expressions(), [&](Expr inner) { return expand(inner, done); });
    const Expr value = rewriter.set_axes(load->operands)(map->operation->value);
    return done[load] = value;
  }

  void substitute(Operation& operation) {
    std::unordered_map<Expr, Expr> done;
    ir::Rewriter rewriter(context_.expressions(), [&](Expr load) { return expand(load, done); });
    operation.value = rewriter(operation.value);
    if (operation.destination == nullptr) return;
    std::vector<Expr> index = operation.destination->operands;
    for (Expr& entry : index) entry = rewriter(entry);
    operation.destination = context_.expressions().rebuild(operation.destination, std::move(index));
  }

  Block& block_;
  Context& context_;
  std::vector<Operation*> operations_;
  std::unordered_map<BufferId, Map> maps_;  // Those that could be inlined.
  std::unordered_map<const Operation*, bool> checking_;
};

}  // namespace

void inline_maps(Block& block, Context& context) { Inliner(block, context).run(); }

}  // namespace kiln::passes
