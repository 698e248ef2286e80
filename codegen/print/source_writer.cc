#include "codegen/print/source_writer.h"

#include <fmt/format.h>

namespace kiln::codegen {

std::string format_with(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void SourceWriter::append(std::string_view line) {
  source_.append(2 * depth_, ' ').append(line).push_back('\n');
}

void SourceWriter::open(std::string_view header) {
  append(header.empty() ? "{" : std::string(header) + " {");
  ++depth_;
}

void SourceWriter::close() {
  --depth_;
  append("}");
}

}  // namespace kiln::codegen
