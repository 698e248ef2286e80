#include "tools/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/symbols.h"
#include "cache/recovery.h"

namespace kiln::tools {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kMaxRank = 64;  // NumPy's own.

struct Header {
  DType dtype = DType::F64;
  bool is_big_endian = false;
  bool is_fortran = false;
  std::vector<int64_t> shape;
};

// "b1", "i4", "f8". NumPy has no code for bfloat16, and saves it as two plain bytes.
std::string type_code(DType dtype) {
  if (dtype == DType::BF16) return "V2";
  return fmt::format("{}{}", name_of(dtype)[0], size_of(dtype));
}

// Reads the Python dictionary {'descr': '<f8', 'fortran_order': False, 'shape': (2, 3)}.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  Header parse() {
    std::vector<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      keys.push_back(string());
      expect(":");
      if (keys.back() == "descr") {
        parse_dtype();
      } else if (keys.back() == "fortran_order") {
        header_.is_fortran = accept("True");
        if (!header_.is_fortran) expect("False");
      } else if (keys.back() == "shape") {
        parse_shape();
      } else {
        damaged();
      }
      accept(",");
      if (std::ranges::count(keys, keys.back()) > 1) damaged();
    }
    if (keys.size() != 3) damaged();
    return header_;
  }

 private:
  [[noreturn]] void damaged() const {
    fail(ErrorKind::File, "{}: the header is damaged; save the array again with numpy.save", name_);
  }

  bool accept(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) damaged();
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t length = rest_.find(quote);
    if (length == std::string_view::npos) damaged();
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  void parse_dtype() {
    const std::string_view written = accept("[") ? "structured" : string();
    header_.is_big_endian = written.starts_with('>');
    const std::string_view code = written.substr(written.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const DType dtype : kDTypes) {
      header_.dtype = dtype;
      if (code == type_code(dtype)) return;
    }
    fail(ErrorKind::File,
         "{}: the dtype {:?} is not bool, an integer, a float or complex; convert the array with "
         "astype before saving it",
         name_, written.substr(0, 20));
  }

  void parse_shape() {
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0 || header_.shape.size() == kMaxRank) damaged();
      header_.shape.push_back(size);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Written by Python 2.
      if (!accept(",") && !rest_.starts_with(')')) damaged();
    }
  }

  std::string_view rest_;
  std::string_view name_;
  Header header_;
};

int64_t data_bytes(const Header& header, std::string_view name) {
  int64_t count = 1;
  for (const int64_t size : header.shape) {
    if (size > kMaxElements / count) {
      fail(ErrorKind::File, "{}: the shape {} is too large", name, header.shape);
    }
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(header.shape, 0) > 0 ? 0 : count * size_of(header.dtype);
}

void copy_from_fortran_order(const char* source, const Array& array) {
  const std::vector<int64_t>& shape = array.shape();
  const int width = size_of(array.dtype());
  std::vector<int64_t> strides(shape.size(), width);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  std::vector<int64_t> position(shape.size());
  for (int64_t i = 0, offset = 0; i < array.size(); ++i) {
    std::copy_n(source + i * width, width, static_cast<char*>(array.data()) + offset);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

std::string take(std::istream& file, size_t length) {
  std::string bytes(length, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

// Reads the magic, the version, the header's length and the header.
std::string take_header(std::istream& file, std::string_view name) {
  const std::string magic = take(file, kMagic.size());
  if (file.bad()) fail(ErrorKind::File, "cannot read '{}': {}", name, last_system_error());
  if (magic.starts_with("PK")) {
    fail(ErrorKind::File, "{}: this is a .npz archive; save each array with numpy.save", name);
  }
  if (magic != kMagic) {
    fail(ErrorKind::File, "{}: this is not a .npy file; write one with numpy.save", name);
  }
  const auto take_all = [&](uint32_t length) {
    std::string bytes = take(file, std::min(length, kMaxHeaderBytes));
    if (!file) fail(ErrorKind::File, "{}: the file ends inside its header", name);
    if (bytes.size() < length) fail(ErrorKind::File, "{}: the header is damaged", name);
    return bytes;
  };
  const int version = static_cast<unsigned char>(take_all(2)[0]);
  if (version < 1 || version > 3) {
    fail(ErrorKind::File, "{}: .npy version {} is not one of 1 to 3", name, version);
  }
  uint32_t length = 0;
  std::ranges::copy(take_all(version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  return take_all(length);
}

// All that can be checked is, before memory is taken for the elements. A pipe has no `size`.
Array read_array(std::istream& file, std::optional<int64_t> size, std::string_view name) {
  const Header header = HeaderParser(take_header(file, name), name).parse();
  const int64_t needed = data_bytes(header, name);
  const auto require_length = [&](int64_t following) {
    if (following == needed) return;
    fail(ErrorKind::File,
         "{}: {}{} takes {} bytes, but {} follow the header; the file is damaged, so save or copy "
         "it again",
         name, name_of(header.dtype), header.shape, needed, following);
  };
  if (size) require_length(*size - file.tellg());
  Array array = Array::empty(header.dtype, header.shape);
  char* const data = static_cast<char*>(array.data());
  const Array stored = header.is_fortran ? Array::empty(header.dtype, header.shape) : array;
  const int64_t count = file.read(static_cast<char*>(stored.data()), needed).gcount();
  require_length(count + std::ssize(take(file, 4096)));
  if (header.is_fortran) copy_from_fortran_order(static_cast<char*>(stored.data()), array);
  const int width = size_of(real_dtype(header.dtype));
  if (header.is_big_endian) {
    for (int64_t i = 0; i < array.bytes(); i += width) std::reverse(data + i, data + i + width);
  }
  if (header.dtype == DType::Bool) {
    std::replace_if(data, data + array.size(), [](char byte) { return byte != 0; }, 1);
  }
  return array;
}

}  // namespace

Array parse_npy(std::string_view bytes, std::string_view name) {
  std::istringstream file{std::string(bytes)};
  return read_array(file, bytes.size(), name);
}

Array read_npy(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorKind::File, "cannot read '{}': {}", path, last_system_error());
  std::error_code has_none;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, has_none));
  return read_array(file, has_none ? std::nullopt : std::optional(size), path);
}

void write_npy(const std::string& path, const Array& array) {
  cache::refuse_to_overwrite_cache(path);
  const Array host = array.to(Backend::Cpu);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type_code(host.dtype()), fmt::join(host.shape(), ", "),
                                   host.shape().size() == 1 ? "," : "");
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreamble = kMagic.size() + 4;
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ');
  header += '\n';
  std::string contents(kMagic);
  contents +=
      {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  contents += header;
  contents.append(static_cast<const char*>(host.data()), host.bytes());
  write_file(path, contents);
}

}  // namespace kiln::tools
