// Indented lines of generated source.
#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>

namespace kiln::codegen {

std::string format_with(fmt::string_view pattern, fmt::format_args arguments);

// As fmt::format, without its heavy header.
template <typename... Arguments>
std::string text(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return format_with(pattern.get(), fmt::make_format_args(arguments...));
}

template <typename Range>
std::string join(const Range& parts, std::string_view separator = ", ") {
  std::string joined;
  for (const auto& part : parts) joined.append(joined.empty() ? "" : separator).append(part);
  return joined;
}

class SourceWriter {
 public:
  explicit SourceWriter(int depth = 0) : depth_(depth) {}

  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
    append(format_with(pattern.get(), fmt::make_format_args(arguments...)));
  }
  void open(std::string_view header);
  void close();
  const std::string& source() const { return source_; }

 private:
  void append(std::string_view line);

  std::string source_;
  size_t depth_;
};

}  // namespace kiln::codegen
