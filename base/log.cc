#include "base/log.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace kiln {

LogLevel log_level() {
  const char* variable = std::getenv("KILN_LOG");
  const std::string_view setting = variable != nullptr ? variable : "";
  if (setting == "off") return LogLevel::Off;
  return setting.empty() || setting == "0" ? LogLevel::Warning : LogLevel::Detail;
}

void log_with(LogLevel level, fmt::string_view pattern, fmt::format_args arguments) {
  if (level > log_level()) return;
  std::fprintf(stderr, "kiln: %s%s\n", level == LogLevel::Warning ? "warning: " : "",
               fmt::vformat(pattern, arguments).c_str());
}

}  // namespace kiln
