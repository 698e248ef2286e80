// Runs the expressions of a syntax tree, which builds their nodes.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "ir/language/registry/object.h"
#include "ir/text/syntax.h"

namespace kiln::text {

struct Scope {
  const Object* find(const std::string& name) const;

  const Scope* parent = nullptr;
  std::unordered_map<std::string, Object> names;
};

class Evaluator {
 public:
  // The work that it may do grows with the file's `tokens`.
  Evaluator(const Source& source, int64_t tokens, Graph graph);

  // It lasts as long as the evaluator, since a function may be called after its scope has ended.
  Scope& new_scope(const Scope* parent) { return scopes_.emplace_back(parent); }

  Object evaluate(const Expression& expression, const Scope& scope);
  // Binds a name, or unpacks a sequence into several.
  void assign(const Expression& target, const Object& value, Scope& scope);
  // A `def` or a `lambda`. Each call runs its statements anew.
  Callable close_over(const Definition& definition, const Scope& scope);

  // Runs `action` with `place` as the origin of its nodes, and as the position of its errors.
  Object at(std::string_view place, const std::function<Object()>& action);

  // Lets `name.value` be read anywhere, and assigned in `scope`.
  void declare_state(const std::string& name, const Value& value, const Scope& scope);
  // Records the assigned values in the graph.
  void update_states();

 private:
  struct State {
    std::string name;
    Value old, next;
    std::string_view assigned_at;
  };

  Object literal(std::string_view text, bool is_negated = false) const;
  Object resolve(std::string_view token, const Scope& scope, bool is_called) const;
  Object chain(const Expression& expression, const Scope& scope);
  Object apply_step(const Object& object, const Expression& step, const Scope& scope);
  Objects evaluate_all(const std::vector<Expression>& expressions, const Scope& scope);
  State* state_in(const Expression& chain);

  const Source& source_;
  Graph graph_;
  std::deque<Scope> scopes_;
  std::vector<State> states_;
  const Scope* state_scope_ = nullptr;
  int origin_ = -1;
  int depth_ = 0;
  int64_t steps_left_;
};

}  // namespace kiln::text
