// Reading the parameter list of a user's kernel, so that a wrong call is an error and not a crash.
#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/custom.h"

namespace kiln::ir {
namespace {

using Tokens = std::vector<std::string_view>;

// Words, and single marks. Comments and preprocessor lines are left out.
Tokens tokenize(std::string_view source) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto skip_past = [&](std::string_view end, size_t from) {
    source.remove_prefix(std::min(source.find(end, from), source.size() - end.size()) + end.size());
  };
  Tokens tokens;
  while (!source.empty()) {
    if (source.starts_with("//") || source.starts_with('#')) {
      skip_past("\n", 1);
    } else if (source.starts_with("/*")) {
      skip_past("*/", 2);
    } else {
      const size_t length =
          std::max<size_t>(std::ranges::find_if_not(source, is_word) - source.begin(), 1);
      if (std::isspace(static_cast<unsigned char>(source[0])) == 0) {
        tokens.push_back(source.substr(0, length));
      }
      source.remove_prefix(length);
    }
  }
  return tokens;
}

std::optional<DType> dtype_in(const Tokens& words) {
  using enum DType;
  // `int` comes last, since `long int` is a long.
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"bool", Bool},   {"float", F32},    {"double", F64}, {"int8_t", I8}, {"int16_t", I16},
      {"int32_t", I32}, {"int64_t", I64},  {"uint8_t", U8}, {"uchar", U8},  {"uint16_t", U16},
      {"ushort", U16},  {"uint32_t", U32}, {"uint", U32},   {"ulong", U64}, {"uint64_t", U64},
      {"size_t", U64},  {"char", I8},      {"short", I16},  {"long", I64},  {"int", I32},
      {"unsigned", U32}};
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  for (const auto& [word, dtype] : kTypes) {
    if (!has(word)) continue;
    return is_signed(dtype) && has("unsigned") ? unsigned_like(dtype) : dtype;
  }
  return std::nullopt;
}

KernelParameter to_parameter(const Tokens& words) {
  const auto marks = std::ranges::count(words, "*") + std::ranges::count(words, "[");
  const bool is_template = std::ranges::count(words, "<") > 0;
  return {std::string(words.front().begin(), words.back().end()), marks > 0,
          is_template ? std::nullopt : dtype_in(words)};
}

}  // namespace

std::vector<KernelParameter> kernel_parameters(const std::string& source, const std::string& name) {
  const Tokens tokens = tokenize(source);
  for (size_t i = 1; i + 1 < tokens.size(); ++i) {
    const bool is_declared =
        tokens[i - 1] == "void" || tokens[i - 1] == ")" || tokens[i - 1] == "__global__";
    if (!is_declared || tokens[i] != name || tokens[i + 1] != "(") continue;
    std::vector<KernelParameter> parameters;
    Tokens words;
    int depth = 0;
    for (const std::string_view token : tokens | std::views::drop(i + 2)) {
      if (depth > 0 || (token != "," && token != ")")) {
        depth += token == "(" || token == "<" ? 1 : token == ")" || token == ">" ? -1 : 0;
        words.push_back(token);
        continue;
      }
      if (!words.empty()) parameters.push_back(to_parameter(words));
      if (token == ")") return parameters;
      words.clear();
    }
  }
  fail(ErrorKind::Value, "the kernel's source has no function `void {}(...)`", name);
}

}  // namespace kiln::ir
