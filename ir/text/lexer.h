// Splits a graph file into tokens, and spells names and strings so that they read back.
#pragma once

#include <string>
#include <string_view>

#include "ir/text/source.h"

namespace kiln::text {

struct Token {
  enum class Kind : uint8_t { Name, Keyword, Literal, String, Punctuation, Newline, End };
  Kind kind = Kind::End;
  std::string_view text;  // As written, with any quotes.
};

// A line goes on inside parentheses and square brackets, and after a backslash.
class Lexer {
 public:
  explicit Lexer(const Source& source) : source_(&source), rest_(source.text()) {}
  Token next();

 private:
  void skip_blanks();
  Token take(Token::Kind kind, size_t length);
  Token take_quoted();

  const Source* source_;
  std::string_view rest_;
  int open_brackets_ = 0;
};

// A string goes in double or single quotes, and a name that is not an identifier in backticks.
std::string quote(std::string_view text, char delimiter = '"');
std::string spell_name(std::string_view name);
// What a Name or String token stands for.
std::string unquote(std::string_view token);

}  // namespace kiln::text
