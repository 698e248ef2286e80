#include "ir/text/lexer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace kiln::text {
namespace {

using Kind = Token::Kind;
using namespace std::string_view_literals;

// Those from "if" on are reserved so that their use gets a helpful error.
constexpr std::array kKeywords = {"graph"sv, "def"sv,   "lambda"sv, "return"sv, "if"sv, "else"sv,
                                  "for"sv,   "while"sv, "and"sv,    "or"sv,     "not"sv};
constexpr std::array kLiterals = {"True"sv, "False"sv, "None"sv, "nan"sv, "inf"sv};
constexpr std::array kLongPunctuation = {"..."sv, "**"sv, "//"sv, "<<"sv, ">>"sv, "<="sv, ">="sv,
                                         "=="sv,  "!="sv, "+="sv, "-="sv, "*="sv, "/="sv};
constexpr std::string_view kShortPunctuation = "()[]{},:.=+-*/%@&|^~<>";
constexpr std::string_view kQuotes = "\"'`";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

Kind kind_of_word(std::string_view word) {
  if (std::ranges::count(kLiterals, word) > 0) return Kind::Literal;
  return std::ranges::count(kKeywords, word) > 0 ? Kind::Keyword : Kind::Name;
}

// Two-byte characters from U+00C0 on are nearly all letters: accented Latin, Greek, Cyrillic.
size_t letter_length(std::string_view text) {
  if (text.empty()) return 0;
  if (is_letter(text[0])) return 1;
  const bool is_sign = text.starts_with("×") || text.starts_with("÷");
  const auto lead = static_cast<unsigned char>(text[0]);
  const bool is_pair = text.size() > 1 && (static_cast<unsigned char>(text[1]) & 0xC0) == 0x80;
  return lead >= 0xC3 && lead <= 0xDF && is_pair && !is_sign ? 2 : 0;
}

size_t name_length(std::string_view text) {
  size_t length = letter_length(text);
  while (length > 0 && length < text.size()) {
    const size_t step = is_digit(text[length]) ? 1 : letter_length(text.substr(length));
    if (step == 0) break;
    length += step;
  }
  return length;
}

// Takes in any letters that follow, so that "1x" is one bad number.
size_t number_length(std::string_view text) {
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool in_exponent = (text[length - 1] == 'e' || text[length - 1] == 'E') &&
                             (c == '+' || c == '-') && !text.starts_with("0x");
    if (!is_digit(c) && !is_letter(c) && c != '.' && !in_exponent) break;
  }
  return length;
}

// A device such as "opencl:0:1" is one name.
size_t with_device_numbers(std::string_view text, size_t length) {
  if (text.substr(0, length) != "cuda" && text.substr(0, length) != "opencl") return length;
  while (length + 1 < text.size() && text[length] == ':' && is_digit(text[length + 1])) {
    length = std::min(text.find_first_not_of("0123456789", length + 1), text.size());
  }
  return length;
}

// The byte that the escape at the start of `text` stands for, and its length; 0 if it is bad.
std::pair<char, size_t> read_escape(std::string_view text) {
  if (text.size() < 2) return {};
  if (text[1] == 'n' || text[1] == 't') return {text[1] == 'n' ? '\n' : '\t', 2};
  if (text[1] == '\\' || kQuotes.find(text[1]) != std::string_view::npos) return {text[1], 2};
  unsigned char byte = 0;
  if (text[1] != 'x' || text.size() < 4 ||
      std::from_chars(&text[2], &text[2] + 2, byte, 16).ptr != &text[2] + 2) {
    return {};
  }
  return {static_cast<char>(byte), 4};
}

// The bytes in the first character of UTF-8 `text`, or 0 if that is invalid or would not show.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7F ? 1 : 0;
  const std::string_view character = text.substr(0, std::countl_one(lead));
  return fmt::format("{:?}", character) == fmt::format("\"{}\"", character) ? character.size() : 0;
}

}  // namespace

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    const char c = rest_[0];
    if (c == ' ' || c == '\t' || c == '\f' || (c == '\n' && open_brackets_ > 0)) {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("\\\n") || rest_.starts_with(kNoBreakSpace)) {
      rest_.remove_prefix(2);
    } else if (c == '#') {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else {
      return;
    }
  }
}

Token Lexer::take(Kind kind, size_t length) {
  const Token token{kind, rest_.substr(0, length)};
  rest_.remove_prefix(length);
  return token;
}

Token Lexer::take_quoted() {
  for (size_t i = 1; i < rest_.size() && rest_[i] != '\n';) {
    if (rest_[i] == rest_[0]) return take(rest_[0] == '`' ? Kind::Name : Kind::String, i + 1);
    const size_t step = rest_[i] == '\\' ? read_escape(rest_.substr(i)).second : 1;
    if (step == 0)
      source_->fail(rest_.substr(i), R"(unknown escape; write \n, \t, \\, \" or \xHH)");
    i += step;
  }
  source_->fail(rest_, "this quote is not closed on its line");
}

Token Lexer::next() {
  skip_blanks();
  if (rest_.empty()) return take(Kind::End, 0);
  const char c = rest_[0];
  if (c == '\n' || c == ';') return take(Kind::Newline, 1);
  if (const size_t length = name_length(rest_); length > 0) {
    return take(kind_of_word(rest_.substr(0, length)), with_device_numbers(rest_, length));
  }
  if (is_digit(c) || (c == '.' && rest_.size() > 1 && is_digit(rest_[1]))) {
    return take(Kind::Literal, number_length(rest_));
  }
  if (kQuotes.find(c) != std::string_view::npos) return take_quoted();
  for (const std::string_view punctuation : kLongPunctuation) {
    if (rest_.starts_with(punctuation)) return take(Kind::Punctuation, punctuation.size());
  }
  if (kShortPunctuation.find(c) == std::string_view::npos) {
    const auto byte = static_cast<unsigned char>(c);
    source_->fail(rest_, byte > ' ' && byte < 0x7F ? fmt::format("unexpected character '{}'", c)
                         : byte >= 0x80 ? "unexpected character; operators and quotes must be ASCII"
                                        : "unexpected control character; is this a text file?");
  }
  if (c == '(' || c == '[') ++open_brackets_;
  if (c == ')' || c == ']') --open_brackets_;
  return take(Kind::Punctuation, 1);
}

std::string quote(std::string_view text, char delimiter) {
  std::string result(1, delimiter);
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (text[0] == delimiter || text[0] == '\\') result += '\\';
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result + delimiter;
}

std::string spell_name(std::string_view name) {
  const bool is_plain =
      !name.empty() && name_length(name) == name.size() && kind_of_word(name) == Kind::Name;
  return is_plain ? std::string(name) : quote(name, '`');
}

std::string unquote(std::string_view token) {
  if (kQuotes.find(token[0]) == std::string_view::npos) return std::string(token);
  std::string result;
  for (size_t i = 1; i + 1 < token.size();) {
    const auto [byte, length] =
        token[i] == '\\' ? read_escape(token.substr(i)) : std::pair(token[i], size_t{1});
    result += byte;
    i += length;
  }
  return result;
}

}  // namespace kiln::text
