// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "kiln/array.h"

namespace kiln::tools {

// Takes versions 1 to 3, either byte order and either layout, and gives a row-major host array.
// A fault is a File error that starts with `name`.
Array parse_npy(std::string_view bytes, std::string_view name);
Array read_npy(const std::string& path);

void write_npy(const std::string& path, const Array& array);

}  // namespace kiln::tools
