// The text of a graph file, and errors that point into it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

namespace kiln::text {

inline constexpr size_t kMaxSourceBytes = size_t{32} << 20;

// Tokens and syntax trees hold views of `text()`, and such a view is also their position.
class Source {
 public:
  // Takes UTF-8, or UTF-16 with a byte-order mark, and any kind of line ending.
  Source(std::string file_name, std::string_view bytes);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  std::string_view text() const { return text_; }
  int offset_of(std::string_view place) const {
    return static_cast<int>(place.data() - text_.data());
  }

  // "FILE:LINE:COLUMN: cause", then the line, then a caret under the column.
  std::string annotate(int offset, std::string_view cause) const;
  // The same, for as long as this lives.
  std::function<std::string(int, std::string_view)> annotator() const {
    return std::bind_front(&Source::annotate, this);
  }
  [[noreturn]] void fail(std::string_view place, std::string_view cause,
                         ErrorKind kind = ErrorKind::Syntax) const;

 private:
  std::string file_name_;
  std::string text_;
  std::vector<int> line_starts_ = {0};
};

Source read_source(const std::string& path);

// An Error that already says where it is.
class LocatedError : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln::text
