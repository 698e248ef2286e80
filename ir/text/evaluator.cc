#include "ir/text/evaluator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "base/fail.h"
#include "ir/builder.h"
#include "ir/language/registry/registry.h"
#include "ir/scope.h"
#include "ir/text/lexer.h"

namespace kiln::text {
namespace {

using Kind = Expression::Kind;

// Functions are expanded where they are called, so a short file could ask for any amount of work.
// This is what it may do beyond two for each of its tokens.
constexpr int64_t kMoreSteps = 200'000, kMoreOps = 100'000;
constexpr int kMaxDepth = 400;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string suggestion(std::string_view name, const Scope& innermost) {
  constexpr size_t kLongestName = 32;
  std::vector<std::string> known;
  for (const std::string& text : signatures()) known.push_back(text.substr(0, text.find('(')));
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    for (const auto& entry : scope->names) known.push_back(entry.first);
  }
  std::pair<size_t, std::string> best{(name.size() + 3) / 3, ""};
  for (const std::string& other : known) {
    if (std::max(name.size(), other.size()) > kLongestName) continue;
    best = std::min(best, {edit_distance(name, other), other});
  }
  return best.second.empty() ? "" : fmt::format("; did you mean '{}'?", spell_name(best.second));
}

template <typename T, typename... Base>
std::optional<T> read_all(std::string_view text, Base... base) {
  T number{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

}  // namespace

const Object* Scope::find(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
    if (const auto entry = scope->names.find(name); entry != scope->names.end()) {
      return &entry->second;
    }
  }
  return nullptr;
}

Evaluator::Evaluator(const Source& source, int64_t tokens, Graph graph)
    : source_(source), graph_(std::move(graph)), steps_left_(2 * tokens + kMoreSteps) {
  ir::limit_ops(graph_, 2 * tokens + kMoreOps);
}

Object Evaluator::at(std::string_view place, const std::function<Object()>& action) {
  if (--steps_left_ < 0 || ++depth_ > kMaxDepth) {
    source_.fail(place,
                 "functions are expanded where they are called, and these call each other "
                 "too deeply or too often; loop with scan(...) or while_loop(...)");
  }
  const int outer = std::exchange(origin_, source_.offset_of(place));
  ir::set_origin(graph_, origin_);
  try {
    Object result = action();
    --depth_;
    ir::set_origin(graph_, origin_ = outer);
    return result;
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    source_.fail(place, error.what(), error.kind());
  }
}

Object Evaluator::literal(std::string_view text, bool is_negated) const {
  if (text == "None") return {};
  if (text == "True" || text == "False") return graph_.number(text == "True");
  std::string digits(text);
  std::erase(digits, '_');
  if (digits.ends_with('j')) {
    digits.pop_back();
    const std::optional<double> part = read_all<double>(digits);
    if (!part) fail(ErrorKind::Syntax, "this is not a number that a complex128 can hold");
    const Value number = ir::Access::weakened(complex(graph_.number(0.0), *part));
    return is_negated ? -number : number;
  }
  const bool is_hexadecimal = digits.starts_with("0x");
  if (!is_hexadecimal && digits.find_first_not_of("0123456789") != std::string::npos) {
    const std::optional<double> real = read_all<double>(digits);
    if (!real) fail(ErrorKind::Syntax, "this is not a number that a float64 can hold");
    return graph_.number(is_negated ? -*real : *real);
  }
  const auto whole =
      read_all<uint64_t>(digits.substr(is_hexadecimal ? 2 : 0), is_hexadecimal ? 16 : 10);
  if (!whole || (is_negated && *whole > uint64_t{1} << 63)) {
    fail(ErrorKind::Syntax, "this is not an integer that fits in 64 bits");
  }
  return is_negated ? graph_.number(static_cast<int64_t>(-*whole)) : graph_.number(*whole);
}

// An array does not hide a function of its name, so `mean = mean(x)` leaves mean(y) working.
Object Evaluator::resolve(std::string_view token, const Scope& scope, bool is_called) const {
  const std::string name = unquote(token);
  const Object* own = scope.find(name);
  if (own != nullptr && !(is_called && own->get<Value>() != nullptr)) return *own;
  if (std::optional<Object> known = lookup(graph_, name)) return *std::move(known);
  if (own != nullptr) return *own;
  fail(ErrorKind::Syntax, "unknown {} '{:.80}'{}", is_called ? "function" : "name", token,
       suggestion(name, scope));
}

Objects Evaluator::evaluate_all(const std::vector<Expression>& expressions, const Scope& scope) {
  Objects objects;
  for (const Expression& expression : expressions) objects.push_back(evaluate(expression, scope));
  return objects;
}

Object Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  return at(expression.text, [&]() -> Object {
    const std::vector<Expression>& children = expression.children;
    switch (expression.kind) {
      case Kind::Name:
        return resolve(expression.text, scope, false);
      case Kind::Literal:
        return literal(expression.text);
      case Kind::String:
        return unquote(expression.text);
      case Kind::Omitted:
        return {};
      case Kind::Ellipsis:
        return ellipsis;
      case Kind::Tuple:
      case Kind::List:
        return Object::sequence(evaluate_all(children, scope), expression.kind == Kind::List);
      case Kind::Slice: {
        const Objects parts = evaluate_all(children, scope);
        return to_slice(graph_, parts[0], parts[1], parts[2]);
      }
      case Kind::Unary:
        // The most negative integer has no positive twin to negate.
        if (expression.text == "-" && children[0].kind == Kind::Literal &&
            std::isupper(children[0].text[0]) == 0) {
          return literal(children[0].text, true);
        }
        return apply_operator(graph_, expression.text, evaluate_all(children, scope));
      case Kind::Lambda:
        return close_over(*expression.lambda, scope);
      case Kind::Chain:
        return chain(expression, scope);
      default:
        internal_error("a step is outside a chain");
    }
  });
}

Object Evaluator::chain(const Expression& expression, const Scope& scope) {
  const Expression& first = expression.children[0];
  std::span steps = std::span(expression.children).subspan(1);
  Object result;
  if (const State* state = state_in(expression)) {
    result = state->next;
    steps = steps.subspan(1);
  } else if (first.kind == Kind::Name) {
    result = resolve(first.text, scope, steps[0].kind == Kind::Call);
  } else {
    result = evaluate(first, scope);
  }
  for (const Expression& step : steps) {
    result = at(step.text, [&] { return apply_step(result, step, scope); });
  }
  return result;
}

Object Evaluator::apply_step(const Object& object, const Expression& step, const Scope& scope) {
  if (step.kind == Kind::Attribute) return attribute(graph_, object, unquote(step.text));
  if (step.kind != Kind::Call) {
    const Object other = evaluate(step.children[0], scope);
    return step.kind == Kind::Binary ? apply_operator(graph_, step.text, {object, other})
                                     : subscript(graph_, object, other);
  }
  Arguments arguments;
  for (const Expression& argument : step.children) {
    if (argument.kind == Kind::Keyword) {
      arguments.keywords.emplace_back(unquote(argument.text),
                                      evaluate(argument.children[0], scope));
    } else if (arguments.keywords.empty()) {
      arguments.positional.push_back(evaluate(argument, scope));
    } else {
      source_.fail(argument.text, "a positional argument follows a keyword");
    }
  }
  return call(graph_, object, std::move(arguments));
}

Callable Evaluator::close_over(const Definition& definition, const Scope& scope) {
  return [this, &definition, &scope](Arguments arguments) {
    if (!arguments.keywords.empty() ||
        arguments.positional.size() != definition.parameters.size()) {
      fail(ErrorKind::Type, "{} takes {} arguments, by position, but got {}", definition.name,
           definition.parameters.size(), arguments.positional.size());
    }
    Scope& inner = new_scope(&scope);
    for (size_t i = 0; i < definition.parameters.size(); ++i) {
      inner.names[unquote(definition.parameters[i].name)] = std::move(arguments.positional[i]);
    }
    for (const Statement& statement : definition.statements) {
      const Definition* nested = statement.definition.get();
      if (statement.type || (nested != nullptr && nested->is_graph)) {
        source_.fail(nested != nullptr ? nested->name : statement.target.text,
                     "a function holds no graph and no statement with a type");
      }
      if (nested != nullptr) {
        at(nested->name,
           [&] { return inner.names[unquote(nested->name)] = close_over(*nested, inner); });
      } else {
        assign(statement.target, evaluate(statement.value, inner), inner);
      }
    }
    return evaluate(definition.result, inner);
  };
}

void Evaluator::assign(const Expression& target, const Object& value, Scope& scope) {
  if (target.kind == Kind::Name) {
    scope.names[unquote(target.text)] = value;
    return;
  }
  at(target.text, [&]() -> Object {
    if (target.kind == Kind::Tuple || target.kind == Kind::List) {
      if (value.items() == nullptr || value.items()->size() != target.children.size()) {
        expected(fmt::format("{} values to unpack", target.children.size()), value);
      }
      for (size_t i = 0; i < target.children.size(); ++i) {
        assign(target.children[i], (*value.items())[i], scope);
      }
    } else if (State* state = state_in(target); state != nullptr && target.children.size() == 2) {
      if (&scope != state_scope_) fail(ErrorKind::Syntax, "a function cannot assign to a state");
      state->next = to_value(graph_, value);
      state->assigned_at = target.text;
    } else if (target.kind == Kind::Chain && target.children.back().kind == Kind::Subscript) {
      fail(ErrorKind::Syntax, "arrays never change; write x = x.at[index].set(values)");
    } else {
      fail(ErrorKind::Syntax, "only a name, or the .value of a state input, can be assigned to");
    }
    return {};
  });
}

Evaluator::State* Evaluator::state_in(const Expression& chain) {
  if (chain.kind != Kind::Chain || chain.children[0].kind != Kind::Name ||
      chain.children[1].kind != Kind::Attribute || chain.children[1].text != "value") {
    return nullptr;
  }
  const auto state = std::ranges::find(states_, unquote(chain.children[0].text), &State::name);
  return state == states_.end() ? nullptr : &*state;
}

void Evaluator::declare_state(const std::string& name, const Value& value, const Scope& scope) {
  states_.push_back({name, value, value});
  state_scope_ = &scope;
}

void Evaluator::update_states() {
  std::ranges::sort(states_, {}, [](const State& state) { return state.assigned_at.data(); });
  for (const State& state : states_) {
    if (state.assigned_at.empty()) continue;
    at(state.assigned_at, [&]() -> Object {
      graph_.update(state.old, state.next);
      return {};
    });
  }
}

}  // namespace kiln::text
