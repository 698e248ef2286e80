// Messages on standard error. KILN_LOG=1 turns the log on, and KILN_LOG=off silences warnings too.
#pragma once

#include <fmt/base.h>

namespace kiln {

enum class LogLevel : unsigned char { Off, Warning, Detail };

void log_with(LogLevel level, fmt::string_view pattern, fmt::format_args arguments);

template <typename... Arguments>
void log_detail(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  log_with(LogLevel::Detail, pattern.get(), fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void warn(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  log_with(LogLevel::Warning, pattern.get(), fmt::make_format_args(arguments...));
}

LogLevel log_level();

}  // namespace kiln
