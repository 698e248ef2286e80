// Reads the rows of an SQLite file page by page, so that a damaged page hides only what it holds.
// SQLite itself reaches a row through the pages above it, and its library has no way round them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace kiln::cache {

// Zero if the file does not start as an SQLite database does.
int64_t application_id(const Descriptor& file);

struct Field {
  std::string bytes;   // Of a text or a blob.
  int64_t number = 0;  // Of an integer.
};
using Fields = std::vector<Field>;

// Visits the rows, of any table, that `wants` picks by their width and their first field. Nothing
// vouches for their contents.
void scan_rows(const Descriptor& file, const std::function<bool(size_t, const std::string&)>& wants,
               const std::function<void(Fields)>& visit);

}  // namespace kiln::cache
