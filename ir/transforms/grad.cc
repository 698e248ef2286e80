// The backward sweep, and the language's gradient functions.
#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "ir/devices.h"
#include "ir/primitives.h"
#include "ir/scope.h"
#include "ir/transforms/rules.h"
#include "ir/verify.h"

namespace kiln {
namespace ir {
namespace {

// The sweep over the nodes of one scope. Its own nodes go to the innermost scope, which may differ.
class Sweep {
 public:
  Sweep(Scope& scope, const Values& wrt, Sweep* outer);

  void add(NodeId id, const Cotangent& cotangent) {
    if (is_active_[id]) cotangents_[id] = cotangents_[id] + cotangent;
  }
  void run();
  Cotangent of(NodeId id) const { return cotangents_[id]; }

  Scope& scope;

 private:
  std::optional<NodeId> captured(const Node& node) const;
  void visit(NodeId id);
  void visit_owner(NodeId id);
  void apply(SweepVjp rule, const Node& node, const Cotangent& cotangent);
  void split_among_operands(const Node& node, const Cotangent& cotangent);

  Sweep* outer_;
  std::vector<bool> is_active_;  // Whether a node is a float that depends on one of `wrt`.
  std::set<NodeId> wrt_;
  std::vector<Cotangent> cotangents_;
  std::map<NodeId, std::vector<Piece>> pieces_;
  std::map<NodeId, std::vector<Cotangent>> of_results_;
  std::vector<std::optional<Device>> devices_;  // Worked out at the first transfer.
};

Sweep::Sweep(Scope& scope, const Values& wrt, Sweep* outer)
    : scope(scope), outer_(outer), is_active_(scope.graph.size()), cotangents_(scope.graph.size()) {
  for (const Value& x : wrt) {
    if (Access::scope(x) == &scope) wrt_.insert(Access::id(x));
  }
  for (const NodeId id : wrt_) is_active_[id] = is_inexact(scope.graph[id].dtype);
  for (NodeId id = 0; id < scope.graph.size(); ++id) {
    const Node& node = scope.graph[id];
    if (is_active_[id] || !(is_inexact(node.dtype) || result_count(node) > 0)) continue;
    const std::optional<NodeId> outside = captured(node);
    is_active_[id] = outside ? outer_->is_active_[*outside]
                             : std::ranges::any_of(node.operands, [&](NodeId operand) {
                                 return is_active_[operand];
                               });
  }
}

std::optional<NodeId> Sweep::captured(const Node& node) const {
  if (node.op != Op::Input || outer_ == nullptr) return std::nullopt;
  const int64_t position =
      node.position() - (std::ssize(scope.graph.inputs) - std::ssize(scope.captures));
  return position < 0 ? std::nullopt : std::optional(scope.captures[position]);
}

void Sweep::run() {
  for (auto id = static_cast<NodeId>(cotangents_.size()) - 1; id >= 0; --id) {
    const Node& node = scope.graph[id];
    const Override origin(scope.root->origin, node.origin < 0 ? scope.root->origin : node.origin);
    if (auto pieces = pieces_.extract(id))
      add(id, assemble(Access::value(scope, id), std::move(pieces.mapped())));
    if (of_results_.contains(id)) visit_owner(id);
    if (cotangents_[id].value.defined()) visit(id);
  }
}

void Sweep::visit(NodeId id) {
  const Node& node = scope.graph[id];
  const Cotangent cotangent = cotangents_[id];
  if (const std::optional<NodeId> outside = captured(node)) return outer_->add(*outside, cotangent);
  if (const Value magnitude = squared_magnitude(Access::value(scope, id));
      magnitude.defined() && !wrt_.contains(Access::id(magnitude))) {
    return add(Access::id(operand_of(magnitude)), pull_back_past(magnitude, cotangent));
  }
  const Vjp rule = rules_of(node).vjp;
  for (size_t position = 0; position < node.operands.size(); ++position) {
    const NodeId operand = node.operands[position];
    if (!is_active_[operand]) continue;
    // Such a rule serves all the operands at once.
    if (const auto* own = std::get_if<SweepVjp>(&rule)) return apply(*own, node, cotangent);
    if (const auto* none = std::get_if<NoVjp>(&rule)) internal_error(none->reason);
    add(operand, std::get<OperandVjp*>(rule)(Access::value(scope, id), position, cotangent));
  }
}

void Sweep::apply(SweepVjp rule, const Node& node, const Cotangent& cotangent) {
  const NodeId operand = node.operands[0];
  switch (rule) {
    case SweepVjp::Slice:
      return pieces_[operand].push_back({&node, cotangent});
    case SweepVjp::Concatenate:
      return split_among_operands(node, cotangent);
    case SweepVjp::Result:
      of_results_[operand].resize(result_count(scope.graph[operand]));
      of_results_[operand][node.position()] = cotangent;
      return;
    case SweepVjp::Transfer: {
      if (devices_.empty()) devices_ = written_devices(scope.graph);
      const Device home = devices_[operand].value_or(node.device);
      return add(operand, {transfer(cotangent.clean(), home),
                           cotangent.mask.defined() ? transfer(cotangent.mask, home) : Value()});
    }
  }
}

void Sweep::split_among_operands(const Node& node, const Cotangent& cotangent) {
  const int axis = node.axis();
  const Cotangent whole = cotangent.moved(std::identity());
  Extent start = 0;
  for (const NodeId operand : node.operands) {
    const Extent length = scope.graph[operand].shape[axis];
    add(operand, whole.moved([&](const Value& g) { return slice_axis(g, axis, start, length); }));
    start = scope.graph.symbols->add(start, length);
  }
}

void Sweep::visit_owner(NodeId id) {
  const Node& node = scope.graph[id];
  Values operands;
  std::vector<bool> wanted;
  for (const NodeId operand : node.operands) {
    operands.push_back(Access::value(scope, operand));
    wanted.push_back(is_active_[operand]);
  }
  const Vjp rule = rules_of(node).vjp;
  std::vector<Cotangent> pulled;
  if (const auto* of_bodies = std::get_if<BodiesVjp*>(&rule)) {
    for (const NodeId operand : node.operands)
      pulled.push_back(std::exchange(cotangents_[operand], {}));
    pulled = (*of_bodies)(node, operands, wanted, of_results_[id], std::move(pulled));
  } else {
    pulled = std::get<ResultsVjp*>(rule)(node, operands, wanted, of_results_[id]);
  }
  for (size_t i = 0; i < pulled.size(); ++i) add(node.operands[i], pulled[i]);
}

// Equal nodes are merged, so the sweep would count the uses of an equal expression as uses of `x`.
bool may_use_twin(const Value& y, const Value& x) {
  const Scope& scope = *Access::scope(x);
  const auto merged = scope.merged_at.find(Access::id(x));
  return merged != scope.merged_at.end() && node_of(y) &&
         (Access::scope(y) != &scope || Access::id(y) >= merged->second);
}

}  // namespace

Values on_devices_of(Values gradients, const Values& wrt) {
  if (wrt.empty()) return gradients;
  const kiln::Graph builder = builder_of(gradients);
  Scope& root = Access::root(builder);
  if (root.innermost != &root || root.rule != nullptr) return gradients;
  const auto devices = written_devices(root.graph);
  for (size_t i = 0; i < wrt.size(); ++i) {
    const std::optional<Device> home = node_of(wrt[i]) ? devices[Access::id(wrt[i])] : std::nullopt;
    if (home && *home != devices[Access::id(gradients[i])].value_or(Device())) {
      gradients[i] = transfer(gradients[i], *home);
    }
  }
  return gradients;
}

void require_float(const Value& x) {
  if (is_inexact(x.dtype())) return;
  fail(ErrorKind::Type,
       "cannot differentiate with respect to {}: make it a float, such as 2.0 in place of 2",
       describe(x));
}

Value direction_for(const Value& x, const Value& direction, std::string_view kind) {
  if (!direction.is_weak() && direction.shape() != x.shape()) {
    fail(ErrorKind::Value, "the {} of {} cannot be {}: the shapes differ", kind, describe(x),
         describe(direction));
  }
  return materialize(x.graph(), full_like(x, direction));
}

std::vector<Cotangent> backpropagate(const Values& ys, const std::vector<Cotangent>& seeds,
                                     const Values& wrt) {
  if (wrt.empty()) return {};
  const kiln::Graph builder = builder_of(wrt);
  Values locals;
  for (const Value& y : ys) locals.push_back(materialize(builder, y));
  int outermost = kMaxNesting;
  for (const Value& x : wrt) {
    materialize(builder, x);  // Refuses one that is out of reach.
    outermost = std::min(outermost, Access::scope(x)->depth);
  }
  std::vector<Scope*> scopes{Access::root(builder).innermost};
  while (scopes.back()->depth > outermost) scopes.push_back(scopes.back()->parent.get());
  std::deque<Sweep> sweeps;  // The innermost first.
  for (; !scopes.empty(); scopes.pop_back()) {
    sweeps.emplace_front(*scopes.back(), wrt, sweeps.empty() ? nullptr : &sweeps.front());
  }
  for (size_t i = 0; i < ys.size(); ++i) sweeps.front().add(Access::id(locals[i]), seeds[i]);
  for (Sweep& sweep : sweeps) sweep.run();
  std::vector<Cotangent> results;
  for (const Value& x : wrt) {
    results.push_back(
        sweeps[sweeps.front().scope.depth - Access::scope(x)->depth].of(Access::id(x)));
  }
  return results;
}

Values dense_gradients(const Values& ys, const std::vector<Cotangent>& seeds, const Values& wrt) {
  Values gradients;
  for (const Cotangent& cotangent : backpropagate(ys, seeds, wrt)) {
    const Value& x = wrt[gradients.size()];
    gradients.push_back(
        materialize(x.graph(), cotangent.value.defined() ? cotangent.clean() : zeros_like(x)));
  }
  return gradients;
}

Values dense_gradients(const Values& ys, const Values& seeds, const Values& wrt) {
  std::vector<Cotangent> cotangents;
  for (size_t i = 0; i < ys.size(); ++i) cotangents.push_back({full_like(ys[i], seeds[i])});
  return dense_gradients(ys, cotangents, wrt);
}

}  // namespace ir

Values vjp(const Values& ys, const Values& cotangents, const Values& wrt) {
  if (ys.size() != cotangents.size())
    fail(ErrorKind::Value, "vjp needs one cotangent for each value");
  for (const Value& x : wrt) {
    ir::require_float(x);
    if (!ir::node_of(x)) {
      fail(ErrorKind::Type,
           "cannot differentiate with respect to a plain number: make it an input");
    }
    if (std::ranges::any_of(ys, [&](const Value& y) { return ir::may_use_twin(y, x); })) {
      fail(ErrorKind::Value,
           "the expression to differentiate with respect to is computed twice, and the two cannot "
           "be told apart: compute it once, or write grad(lambda a: ...)(a)");
    }
  }
  return ir::on_devices_of(ir::dense_gradients(ys, cotangents, wrt), wrt);
}

Values grad(const Value& y, const Values& wrt) {
  if (!is_float(y.dtype()) || y.rank() > 0) {
    fail(ErrorKind::Type, "grad needs a float scalar, not {}", ir::describe(y));
  }
  return vjp({y}, {1}, wrt);
}

}  // namespace kiln
