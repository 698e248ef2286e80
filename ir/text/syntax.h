// The syntax tree of a graph file. It holds views of a Source, which must outlive it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ir/text/source.h"

namespace kiln::text {

inline constexpr int kMaxNesting = 100;
inline constexpr int64_t kMaxTokens = 2'000'000;

struct Definition;

struct Expression {
  enum class Kind : uint8_t {
    Name,
    Literal,  // A number, True, False or None.
    String,
    Omitted,  // A part of a slice.
    Ellipsis,
    Tuple,  // The children are the items, as they are for a List.
    List,
    Slice,    // Start, stop and step.
    Keyword,  // `text = child`, among arguments or results.
    Unary,    // `text child`.
    Lambda,
    // The first child, then steps that each apply to the result so far. Long sums stay flat.
    Chain,
    Binary,     // `text child`
    Call,       // `(children)`
    Subscript,  // `[child]`
    Attribute,  // `.text`
  };
  Kind kind = Kind::Omitted;
  std::string_view text;  // The token that errors point at.
  std::vector<Expression> children;
  std::shared_ptr<const Definition> lambda;
};

// `f64[n, 3] @cuda`.
struct TypeSyntax {
  std::string_view dtype;
  std::vector<Expression> shape;
  std::string_view device;  // Empty if there is none.
};

struct Parameter {
  std::string_view name;
  std::string_view role;  // "state", "donated" or empty. Only a graph's have a role and a type.
  TypeSyntax type;
};

struct Statement {
  Expression target;
  std::unique_ptr<TypeSyntax> type;  // Only for `name: type = op(...)`.
  Expression value;
  std::shared_ptr<const Definition> definition;  // If set, the rest is unused.
};

// A `graph`, a `def` or a `lambda`.
struct Definition {
  bool is_graph = false;
  std::string_view name;
  std::vector<Parameter> parameters;
  std::vector<Statement> statements;
  Expression result;  // A Tuple unless it is one unnamed item with no comma.
};

struct File {
  std::vector<std::shared_ptr<const Definition>> definitions;  // Any `def`s, then one `graph`.
  int64_t tokens = 0;
};

File parse_syntax(const Source& source);

}  // namespace kiln::text
