// Throwing errors: `fail` for the caller's mistakes, `ensure` for Kiln's own invariants.
#pragma once

#include <fmt/base.h>

#include <source_location>
#include <string_view>

#include "kiln/error.h"

namespace kiln {

[[noreturn]] void fail_with(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> pattern,
                       Arguments&&... arguments) {
  fail_with(kind, pattern.get(), fmt::make_format_args(arguments...));
}

[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

inline void ensure(bool invariant, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!invariant) internal_error(what, where);
}

}  // namespace kiln
