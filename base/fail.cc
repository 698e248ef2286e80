#include "base/fail.h"

#include <fmt/format.h>

namespace kiln {

void fail_with(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(kind, fmt::vformat(pattern, arguments));
}

void internal_error(std::string_view what, std::source_location where) {
  fail(ErrorKind::Internal, "internal error, please report it: {} ({}:{})", what, where.file_name(),
       where.line());
}

}  // namespace kiln
