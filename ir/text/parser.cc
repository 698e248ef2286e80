// The parts of a graph file that deal in types: inputs, outputs, and the printed form's statements.
#include "ir/text/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "ir/builder.h"
#include "ir/language/registry/registry.h"
#include "ir/text/evaluator.h"
#include "ir/text/lexer.h"
#include "ir/text/primitives.h"
#include "ir/verify.h"

namespace kiln::text {
namespace {

using Kind = Expression::Kind;

std::span<const Expression> items_of(const Expression& expression) {
  const bool is_sequence = expression.kind == Kind::Tuple || expression.kind == Kind::List;
  return is_sequence ? std::span(expression.children) : std::span(&expression, 1);
}

// The step that holds the arguments of `name(...)`, or null.
const Expression* call_in(const Expression& expression) {
  const bool is_call = expression.kind == Kind::Chain &&
                       expression.children[0].kind == Kind::Name &&
                       expression.children[1].kind == Kind::Call;
  return is_call ? &expression.children[1] : nullptr;
}

class Parser {
 public:
  Parser(const Source& source, const Dims& dims)
      : source_(source),
        dims_(dims),
        file_(parse_syntax(source)),
        main_(*file_.definitions.back()),
        graph_(unquote(main_.name)),
        symbols_(ir::symbols_of(graph_)),
        evaluator_(source, file_.tokens, graph_),
        scope_(evaluator_.new_scope(nullptr)) {
    for (const Parameter& input : main_.parameters) declare_input(input);
    for (const auto& dim : dims) {
      if (sizes_.contains(dim.first)) continue;
      source.fail(main_.name, fmt::format("this graph has no dim {:?}", dim.first),
                  ErrorKind::Value);
    }
    for (const auto& [name, size] : sizes_) scope_.names.try_emplace(name, graph_.size(size));
  }

  void build() {
    for (const auto& helper : std::span(file_.definitions).first(file_.definitions.size() - 1)) {
      scope_.names.try_emplace(unquote(helper->name), evaluator_.close_over(*helper, scope_));
    }
    run(main_, scope_);
    for (const Expression& item :
         main_.result.kind == Kind::Tuple ? items_of(main_.result) : std::span(&main_.result, 1)) {
      declare_output(item);
    }
    evaluator_.update_states();
  }

  const ir::Graph& graph() const { return ir::graph_of(graph_); }

 private:
  using Bodies = std::map<std::string_view, std::shared_ptr<const ir::Graph>>;

  template <typename Action>
  void at(std::string_view place, const Action& action) {
    evaluator_.at(place, [&] {
      action();
      return Object();
    });
  }

  void declare_input(const Parameter& input) {
    is_declaring_ = true;
    const ir::Type type = type_of(input.type);
    is_declaring_ = false;
    const Device device = device_of(input.type);
    const std::string name = unquote(input.name);
    at(input.name, [&] {
      const bool is_state = input.role == "state";
      const Value value =
          is_state ? graph_.state(name, type.dtype, type.shape, device)
                   : graph_.input(name, type.dtype, type.shape, device, input.role == "donated");
      if (is_state) evaluator_.declare_state(name, value, scope_);
      scope_.names[name] = value;
    });
  }

  void declare_output(const Expression& item) {
    const bool is_labelled = item.kind == Kind::Keyword;
    const Object result = evaluator_.evaluate(is_labelled ? item.children[0] : item, scope_);
    const std::string label = item.kind == Kind::Name || is_labelled ? unquote(item.text) : "";
    at(item.text, [&] {
      // A tuple, or the list that grad gives, is several outputs; a list written here is an array.
      const bool is_several = !is_labelled && item.kind != Kind::List && result.items() != nullptr;
      const bool is_named =
          is_labelled || (item.kind == Kind::Name && !is_several && !output_names_.contains(label));
      for (const Value& value : is_several ? flatten(result) : Values{to_value(graph_, result)}) {
        const std::string name = is_named ? label : fmt::format("out{}", output_names_.size());
        graph_.output(name, value);
        output_names_.insert(name);
      }
    });
  }

  void run(const Definition& graph, Scope& scope) {
    Bodies bodies;
    for (const Statement& statement : graph.statements) {
      const Definition* nested = statement.definition.get();
      if (nested != nullptr && nested->is_graph) {
        at(nested->name, [&] { bodies[nested->name] = body(*nested); });
      } else if (nested != nullptr) {
        scope.names[unquote(nested->name)] = evaluator_.close_over(*nested, scope);
      } else {
        const Object value = statement.type ? typed(statement, scope, bodies)
                                            : evaluator_.evaluate(statement.value, scope);
        evaluator_.assign(statement.target, value, scope);
      }
    }
  }

  std::shared_ptr<const ir::Graph> body(const Definition& definition) {
    std::vector<ir::Type> types;
    for (const Parameter& input : definition.parameters) types.push_back(type_of(input.type));
    const std::map<std::string, Extent> outer_sizes = sizes_;
    const ir::Traced traced =
        ir::trace_bodies(graph_, types, {[&](const Values& inputs) {
                           Scope& scope = evaluator_.new_scope(nullptr);
                           for (size_t i = 0; i < inputs.size(); ++i) {
                             scope.names[unquote(definition.parameters[i].name)] = inputs[i];
                           }
                           run(definition, scope);
                           for (const Expression& item : items_of(definition.result)) {
                             if (item.kind == Kind::Keyword)
                               source_.fail(item.text, "a body's results have no names");
                           }
                           return flatten(evaluator_.evaluate(definition.result, scope));
                         }});
    sizes_ = outer_sizes;
    if (!traced.captures.empty()) fail(ErrorKind::Syntax, "a body may use only its own inputs");
    return std::make_shared<ir::Graph>(traced.bodies[0]->pruned([&](ir::NodeId, ir::Node& node) {
      if (node.op == ir::Op::Input)
        node.device = device_of(definition.parameters[node.position()].type);
    }));
  }

  // `name: type = value`. A call of a primitive adds exactly that node.
  Object typed(const Statement& statement, const Scope& scope, const Bodies& bodies) {
    const TypeSyntax& written = *statement.type;
    const bool is_tuple = written.dtype == kTupleType;
    const ir::Type type = is_tuple ? ir::Type() : type_of(written);
    const Expression* call = call_in(statement.value);
    std::optional<ir::Node> node;
    if (call != nullptr && statement.value.children.size() == 2) node = find_primitive(call->text);
    Object result;
    if (node) {
      node->dtype = type.dtype;
      node->shape = type.shape;
      node->device = device_of(written);
      result = evaluator_.at(call->text, [&] { return primitive(*node, *call, scope, bodies); });
    } else {
      result = evaluator_.evaluate(statement.value, scope);
    }
    const auto* value = result.get<Value>();
    if (is_tuple ? result.items() == nullptr : value == nullptr || ir::type_of(*value) != type) {
      source_.fail(written.dtype, fmt::format("the value is {}, not this", result.describe()),
                   ErrorKind::Type);
    }
    return result;
  }

  Object primitive(ir::Node node, const Expression& call, const Scope& scope,
                   const Bodies& bodies) {
    Objects positional;
    std::map<std::string_view, const Expression*> keywords;
    for (const Expression& argument : call.children) {
      if (argument.kind != Kind::Keyword) {
        positional.push_back(evaluator_.evaluate(argument, scope));
      } else if (!keywords.emplace(argument.text, argument.children.data()).second) {
        source_.fail(argument.text, "this keyword is repeated");
      }
    }
    read_attributes(node, keywords, scope, bodies);
    if (!keywords.empty()) source_.fail(keywords.begin()->first, "this op has no such attribute");
    if (node.op == ir::Op::Constant && positional.size() == 1) {
      node.bytes = constant_bytes(node.dtype, positional[0]);
      positional.clear();
    }
    Values operands;
    for (const Object& operand : positional) operands.push_back(to_value(graph_, operand));
    const bool is_tuple = node.op == ir::Op::Routine ? ir::result_count(node) > 0
                                                     : ir::info(node.op).results != nullptr;
    const Values results = ir::emit_all(graph_, std::move(node), operands);
    return is_tuple ? Object(results) : Object(results[0]);
  }

  // A string holds raw bytes, for the NaNs that have no spelling.
  std::shared_ptr<const std::string> constant_bytes(DType dtype, const Object& elements) {
    const auto* raw = is_float(dtype) ? elements.get<std::string>() : nullptr;
    return std::make_shared<std::string>(raw != nullptr ? *raw
                                                        : element_bytes(flatten(elements), dtype));
  }

  template <typename Field>
  Field integer(const Expression& written, const Scope& scope) {
    const int64_t number = to_integer(evaluator_.evaluate(written, scope));
    const auto field = static_cast<Field>(number);
    if (static_cast<int64_t>(field) != number) source_.fail(written.text, "this is out of range");
    return field;
  }

  // Removes from `keywords` those that it uses.
  void read_attributes(ir::Node& node, std::map<std::string_view, const Expression*>& keywords,
                       const Scope& scope, const Bodies& bodies) {
    const ir::OpInfo& row = ir::info(node.op);
    const auto take = [&](std::string_view keyword) {
      const auto entry = keywords.extract(keyword);
      return entry.empty() ? std::span<const Expression>() : items_of(*entry.mapped());
    };
    const auto take_one = [&](std::string_view keyword, Kind kind) -> const Expression& {
      const std::span items = take(keyword);
      if (items.size() == 1 && items[0].kind == kind) return items[0];
      fail(ErrorKind::Syntax, "the primitive {} needs one literal for {}=", ir::name_of(node),
           keyword);
    };
    ir::for_each_field(node.attributes,
                       [&]<typename Field>(std::string_view keyword, Field& field) {
                         if constexpr (ir::kIsList<Field>) {
                           for (const Expression& item : take(keyword))
                             field.push_back(integer<int64_t>(item, scope));
                         } else if (!keyword.empty()) {
                           field = integer<Field>(take_one(keyword, Kind::Literal), scope);
                         }
                       });
    const std::span sizes = take(row.extents);
    if (node.op == ir::Op::Measure && !sizes.empty()) {
      declare_variable(sizes[0], sizes.size() > 1 ? std::optional(extent(sizes[1])) : std::nullopt);
    }
    for (const Expression& size : sizes) node.extents.push_back(extent(size));
    if (row.has_reduction) {
      const std::string_view token = take_one(kReductionKeyword, Kind::String).text;
      const auto* name = std::ranges::find(kReductionNames, unquote(token));
      if (name == kReductionNames.end()) source_.fail(token, "expected set, sum, prod, min or max");
      node.reduction = static_cast<ir::Reduction>(name - kReductionNames.begin());
    }
    if (node.op == ir::Op::Check) {
      node.bytes =
          std::make_shared<std::string>(unquote(take_one(kMessageKeyword, Kind::String).text));
    }
    if (row.bodies == 0) return;
    for (const Expression& name : take(kBodiesKeyword)) {
      if (!bodies.contains(name.text))
        source_.fail(name.text, "expected the name of a graph above");
      node.bodies.push_back(bodies.at(name.text));
    }
  }

  ir::Type type_of(const TypeSyntax& written) {
    const std::optional<Object> dtype = evaluator_.at(
        written.dtype, [&] { return lookup(graph_, written.dtype).value_or(Object()); });
    if (dtype->get<DType>() == nullptr) {
      source_.fail(written.dtype,
                   "unknown dtype; use bool, i8 to i64, u8 to u64, f16 to f64, bf16, c64 or c128",
                   ErrorKind::Type);
    }
    ir::Type type{*dtype->get<DType>()};
    for (const Expression& size : written.shape) {
      at(size.text, [&] { type.shape.push_back(extent(size)); });
    }
    return type;
  }

  Device device_of(const TypeSyntax& written) {
    Device device;
    if (!written.device.empty()) at(written.device, [&] { device = Device(written.device); });
    return device;
  }

  // Sizes have their own names, and their arithmetic adds no node.
  Extent extent(const Expression& size) {
    if (size.kind == Kind::Literal) return to_integer(evaluator_.evaluate(size, scope_));
    if (size.kind == Kind::Name) return named_size(size.text);
    if (size.kind == Kind::Unary && size.text == "-") {
      return symbols_.multiply(extent(size.children[0]), -1);
    }
    constexpr std::string_view kGrammar =
        "a size is made of integers, dims, + - * // and max(a, b)";
    if (size.kind != Kind::Chain) source_.fail(size.text, kGrammar);
    const Expression* call = call_in(size);
    if (call != nullptr && (call->text != "max" || call->children.size() != 2)) {
      source_.fail(size.text, kGrammar);
    }
    Extent result = extent(call != nullptr ? call->children[0] : size.children[0]);
    if (call != nullptr) result = symbols_.maximum(result, extent(call->children[1]));
    const std::map<std::string_view, Extent (Symbols::*)(Extent, Extent)> operations = {
        {"+", &Symbols::add},
        {"-", &Symbols::subtract},
        {"*", &Symbols::multiply},
        {"//", &Symbols::divide}};
    for (const Expression& step : std::span(size.children).subspan(call != nullptr ? 2 : 1)) {
      if (step.kind != Kind::Binary || !operations.contains(step.text))
        source_.fail(step.text, kGrammar);
      result = (symbols_.*operations.at(step.text))(result, extent(step.children[0]));
    }
    return result;
  }

  // Copies of a body may share a variable, but each sees it only after measuring it.
  void declare_variable(const Expression& size, std::optional<Extent> most) {
    if (size.kind != Kind::Name || sizes_.contains(unquote(size.text))) {
      source_.fail(size.text, "expected a new name for a size");
    }
    const auto [entry, is_new] = variables_.try_emplace(unquote(size.text));
    if (is_new) entry->second = symbols_.variable(most);
    sizes_.insert(*entry);
  }

  Extent named_size(std::string_view token) {
    const std::string name = unquote(token);
    if (const auto known = sizes_.find(name); known != sizes_.end()) return known->second;
    if (!is_declaring_) source_.fail(token, "no input has a dim of this name");
    if (spell_name(name) != name) source_.fail(token, "the name of a dim must be an identifier");
    const auto given = dims_.find(name);
    return sizes_[name] = given == dims_.end() ? graph_.dim(name) : given->second;
  }

  const Source& source_;
  const Dims& dims_;
  File file_;
  const Definition& main_;
  Graph graph_;
  Symbols& symbols_;
  Evaluator evaluator_;
  Scope& scope_;
  std::map<std::string, Extent> sizes_;  // The dims, and the variables in scope.
  std::map<std::string, Extent> variables_;
  bool is_declaring_ = false;  // While it holds, a new name in a shape is a new dim.
  std::set<std::string> output_names_;
};

}  // namespace

ir::Graph parse(const Source& source, const Dims& dims) {
  Parser parser(source, dims);
  parser.build();
  return parser.graph();
}

ir::Graph parse_inputs(const Source& source) { return Parser(source, {}).graph(); }

}  // namespace kiln::text
