#include "ir/text/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"

namespace kiln::text {
namespace {

// Characters shown on each side of an error's column.
constexpr size_t kContext = 100;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

void append_utf8(char32_t code, std::string& text) {
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  const unsigned lead = following == 0 ? 0 : 0xFF80U >> following;
  text += static_cast<char>(lead | code >> (6 * following));
  for (int i = following; i-- > 0;) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

// Windows PowerShell saves redirected output this way.
std::string from_utf16(std::string_view bytes, bool is_little_endian) {
  const auto unit = [&](size_t i) -> char32_t {
    return static_cast<unsigned char>(bytes[i + (is_little_endian ? 0 : 1)]) |
           static_cast<unsigned char>(bytes[i + (is_little_endian ? 1 : 0)]) << 8;
  };
  std::string text;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    char32_t code = unit(i);
    if (code >> 10 == 0xD800 >> 10 && i + 3 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(i) & 0x3FF));
    }
    append_utf8(code, text);
  }
  return text;
}

}  // namespace

Source::Source(std::string file_name, std::string_view bytes) : file_name_(std::move(file_name)) {
  if (bytes.size() > kMaxSourceBytes) {
    kiln::fail(ErrorKind::Syntax,
               "{}: a graph file may hold at most {} MiB; pass large arrays as inputs", file_name_,
               kMaxSourceBytes >> 20);
  }
  if (bytes.starts_with("KILNMOD")) {
    kiln::fail(ErrorKind::Syntax,
               "{}: this is a compiled module, not a graph file; ir-run takes one as FILE.kmod",
               file_name_);
  }
  std::string decoded;
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with("\xFF\xFE")) {
    decoded = from_utf16(bytes, bytes[0] == '\xFF');
    bytes = decoded;
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  text_.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\r' && bytes.substr(i + 1).starts_with('\n')) continue;
    text_ += bytes[i] == '\r' ? '\n' : bytes[i];
    if (text_.back() == '\n') line_starts_.push_back(static_cast<int>(text_.size()));
  }
}

std::string Source::annotate(int offset, std::string_view cause) const {
  const auto line = std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin();
  std::string_view before = text().substr(0, offset).substr(line_starts_[line - 1]);
  const auto column = 1 + std::ssize(before) - std::ranges::count_if(before, continues_character);
  std::string_view after = text().substr(offset, kContext);
  after = after.substr(0, after.find('\n'));
  if (before.size() > kContext) before.remove_prefix(before.size() - kContext);

  std::string shown = fmt::format("{}{}", before, after);
  std::ranges::replace_if(
      shown, [](unsigned char byte) { return byte < ' ' && byte != '\t'; }, '?');
  std::string indent;
  for (const char byte : before) {
    if (!continues_character(byte)) indent += byte == '\t' ? '\t' : ' ';
  }
  return fmt::format("{}:{}:{}: {}\n  {}\n  {}^", file_name_, line, column, cause, shown, indent);
}

void Source::fail(std::string_view place, std::string_view cause, ErrorKind kind) const {
  throw LocatedError(kind, annotate(offset_of(place), cause));
}

Source read_source(const std::string& path) { return {path, read_file(path, kMaxSourceBytes)}; }

}  // namespace kiln::text
