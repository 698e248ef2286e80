#include "ir/text/syntax.h"

#include <fmt/format.h>

#include <utility>

#include "ir/text/lexer.h"
#include "ir/text/primitives.h"

namespace kiln::text {
namespace {

using Kind = Expression::Kind;

constexpr int kComparisonPrecedence = 1;
constexpr int kUnaryPrecedence = 8;

// Python's. Zero if the token is not a binary operator.
int precedence_of(const Token& token) {
  static constexpr std::pair<std::string_view, int> kPrecedences[] = {
      {"<", 1}, {"<=", 1}, {">", 1},  {">=", 1}, {"==", 1}, {"!=", 1}, {"|", 2},
      {"^", 3}, {"&", 4},  {"<<", 5}, {">>", 5}, {"+", 6},  {"-", 6},  {"*", 7},
      {"/", 7}, {"//", 7}, {"%", 7},  {"@", 7},  {"**", 9}};
  for (const auto& [text, precedence] : kPrecedences) {
    if (token.text == text) return precedence;
  }
  return 0;
}

std::string_view advice_on(std::string_view keyword) {
  if (keyword == "if" || keyword == "else") return "; choose with where(...) or cond(...)";
  if (keyword == "for" || keyword == "while") return "; loop with scan(...) or while_loop(...)";
  if (keyword == "and" || keyword == "or" || keyword == "not") return "; use &, | and ~";
  return "";
}

Expression with_child(Kind kind, std::string_view text, Expression child) {
  Expression expression{kind, text};
  expression.children.push_back(std::move(child));
  return expression;
}

void append_step(Expression& chain, Expression step) {
  if (chain.kind != Kind::Chain) {
    const std::string_view start = chain.text;
    chain = with_child(Kind::Chain, start, std::move(chain));
  }
  chain.children.push_back(std::move(step));
}

// Counting costs far less than a tree, so it comes first.
void check_length(const Source& source) {
  if (std::ssize(source.text()) <= kMaxTokens) return;
  Lexer lexer(source);
  for (int64_t count = 0;; ++count) {
    const Token token = lexer.next();
    if (token.kind == Token::Kind::End) return;
    if (count < kMaxTokens) continue;
    source.fail(token.text,
                fmt::format("a graph file may hold at most {} tokens; pass large arrays as inputs",
                            kMaxTokens));
  }
}

class SyntaxParser {
 public:
  explicit SyntaxParser(const Source& source)
      : source_(source), lexer_(source), token_(lexer_.next()) {}

  File file() {
    std::vector<std::shared_ptr<const Definition>> definitions;
    do {
      skip_newlines();
      if (!at("graph") && !at("def")) expected("'graph'");
      definitions.push_back(definition());
    } while (!definitions.back()->is_graph);
    skip_newlines();
    if (token_.kind != Token::Kind::End) expected("the end of the file, which holds one graph");
    return {std::move(definitions), tokens_};
  }

 private:
  // Every cycle of this parser's calls makes one of these.
  class Nested {
   public:
    explicit Nested(SyntaxParser& parser) : depth_(parser.depth_) {
      if (++depth_ <= kMaxNesting) return;
      parser.source_.fail(parser.token_.text,
                          fmt::format("this is nested more than {} deep", kMaxNesting));
    }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  bool at(std::string_view text) const { return token_.text == text; }
  Token peek() const { return Lexer(lexer_).next(); }

  std::string_view advance() {
    ++tokens_;
    return std::exchange(token_, lexer_.next()).text;
  }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    advance();
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string found = token_.kind == Token::Kind::End ? "the end of the file"
                              : at("\n")                      ? "the end of the line"
                                         : fmt::format("'{:.40}'", token_.text);
    source_.fail(token_.text,
                 fmt::format("expected {}, but found {}{}", what, found, advice_on(token_.text)));
  }

  void expect(std::string_view text) {
    if (!accept(text)) expected(fmt::format("'{}'", text));
  }

  std::string_view name(std::string_view what = "a name") {
    if (token_.kind != Token::Kind::Name) expected(what);
    return advance();
  }

  void skip_newlines() {
    while (token_.kind == Token::Kind::Newline) advance();
  }

  // Items with commas between them, and perhaps after them, up to and including `closing`.
  template <typename Item>
  std::vector<Item> list(Item (SyntaxParser::*item)(), std::string_view closing) {
    std::vector<Item> items;
    while (!accept(closing)) {
      items.push_back((this->*item)());
      if (!accept(",") && !at(closing)) expected(fmt::format("',' or '{}'", closing));
    }
    return items;
  }

  // One item, or a tuple of them with no parentheses of its own.
  Expression items(Expression (SyntaxParser::*item)()) {
    const std::string_view start = token_.text;
    Expression first = (this->*item)();
    if (!at(",") && first.kind != Kind::Keyword) return first;
    Expression tuple = with_child(Kind::Tuple, start, std::move(first));
    while (accept(",") && !at(")") && !at("]") && !at("=") && !at_statement_end()) {
      tuple.children.push_back((this->*item)());
    }
    return tuple;
  }

  bool at_statement_end() const { return token_.kind == Token::Kind::Newline || at("}"); }

  std::shared_ptr<const Definition> definition() {
    const Nested nested(*this);
    auto result = std::make_shared<Definition>();
    result->is_graph = advance() == "graph";
    result->name = name();
    expect("(");
    result->parameters =
        list(result->is_graph ? &SyntaxParser::input : &SyntaxParser::parameter, ")");
    skip_newlines();
    expect("{");
    for (skip_newlines(); !at("return"); skip_newlines()) {
      if (at("}") || token_.kind == Token::Kind::End) expected("'return'");
      result->statements.push_back(statement());
      if (!at_statement_end()) expected("the end of the line");
    }
    result->result = {Kind::Tuple, advance()};
    if (!at_statement_end()) {
      result->result = items(result->is_graph ? &SyntaxParser::argument : &SyntaxParser::whole);
    }
    skip_newlines();
    if (!accept("}")) expected("'}' after the return statement");
    return result;
  }

  Parameter parameter() { return {.name = name()}; }

  Parameter input() {
    Parameter result;
    if ((at("state") || at("donated")) && peek().kind == Token::Kind::Name) result.role = advance();
    result.name = name("an input, as in x: f64[n]");
    if (!accept(":")) expected("':' and a type, as in x: f64[n]");
    result.type = type();
    return result;
  }

  TypeSyntax type() {
    TypeSyntax result{.dtype = name("a dtype")};
    if (result.dtype != kTupleType) {
      if (!accept("[")) expected("a shape, such as [n, 3], or [] for a scalar");
      result.shape = list(&SyntaxParser::whole, "]");
    }
    if (accept("@")) result.device = name("a device");
    return result;
  }

  Statement statement() {
    if (at("graph") || at("def")) return {.definition = definition()};
    Statement result{.target = items(&SyntaxParser::whole)};
    if (at("+=") || at("-=") || at("*=") || at("/=")) {
      const std::string_view operation = advance().substr(0, 1);
      result.value = result.target;
      append_step(result.value, with_child(Kind::Binary, operation, whole()));
      return result;
    }
    if (accept(":")) result.type = std::make_unique<TypeSyntax>(type());
    expect("=");
    result.value = items(&SyntaxParser::whole);
    return result;
  }

  Expression argument() {
    if (token_.kind != Token::Kind::Name || peek().text != "=") return whole();
    const std::string_view keyword = advance();
    advance();
    return with_child(Kind::Keyword, keyword, whole());
  }

  Expression subscript() {
    Expression slice{Kind::Slice, token_.text};
    do {
      const bool is_omitted = at(":") || (!slice.children.empty() && (at(",") || at("]")));
      slice.children.push_back(is_omitted ? Expression{Kind::Omitted, token_.text} : whole());
    } while (slice.children.size() < 3 && accept(":"));
    if (slice.children.size() == 1) return std::move(slice.children[0]);
    slice.children.resize(3, {Kind::Omitted, token_.text});
    return slice;
  }

  Expression whole() { return expression(kComparisonPrecedence); }

  Expression expression(int lowest) {
    const Nested nested(*this);
    Expression result;
    if (at("-") || at("+") || at("~")) {
      const std::string_view operation = advance();
      result = with_child(Kind::Unary, operation, expression(kUnaryPrecedence));
    } else {
      result = postfix();
    }
    bool has_compared = false;
    for (int level = precedence_of(token_); level >= lowest; level = precedence_of(token_)) {
      if (level == kComparisonPrecedence && std::exchange(has_compared, true)) {
        source_.fail(token_.text, "comparisons do not chain; write (a < b) & (b < c)");
      }
      const std::string_view operation = advance();
      const int right = operation == "**" ? kUnaryPrecedence : level + 1;
      append_step(result, with_child(Kind::Binary, operation, expression(right)));
    }
    return result;
  }

  Expression postfix() {
    Expression result = atom();
    while (true) {
      const std::string_view place = token_.text;
      if (accept("(")) {
        const std::string_view callee =
            result.kind == Kind::Chain ? result.children.back().text : result.text;
        append_step(result, {Kind::Call, callee, list(&SyntaxParser::argument, ")")});
      } else if (accept("[")) {
        append_step(result, with_child(Kind::Subscript, place, items(&SyntaxParser::subscript)));
        if (!accept("]")) expected("',' or ']'");
      } else if (accept(".")) {
        if (result.text == "np" && token_.kind == Token::Kind::Literal) return atom();  // np.inf
        append_step(result, {Kind::Attribute, name()});
      } else {
        return result;
      }
    }
  }

  Expression atom() {
    const std::string_view place = token_.text;
    if (token_.kind == Token::Kind::Name) return {Kind::Name, advance()};
    if (token_.kind == Token::Kind::Literal) return {Kind::Literal, advance()};
    if (token_.kind == Token::Kind::String) return {Kind::String, advance()};
    if (accept("...")) return {Kind::Ellipsis, place};
    if (accept("[")) return {Kind::List, place, list(&SyntaxParser::whole, "]")};
    if (accept("lambda")) {
      auto lambda = std::make_shared<Definition>();
      lambda->name = place;
      lambda->parameters = list(&SyntaxParser::parameter, ":");
      lambda->result = whole();
      return {.kind = Kind::Lambda, .text = place, .lambda = std::move(lambda)};
    }
    if (!accept("(")) expected("an expression");
    Expression inner = at(")") ? Expression{Kind::Tuple, place} : items(&SyntaxParser::whole);
    expect(")");
    return inner;
  }

  const Source& source_;
  Lexer lexer_;
  Token token_;
  int64_t tokens_ = 0;
  int depth_ = 0;
};

}  // namespace

File parse_syntax(const Source& source) {
  check_length(source);
  return SyntaxParser(source).file();
}

}  // namespace kiln::text
