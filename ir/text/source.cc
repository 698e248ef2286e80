#include "ir/text/source.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <cstdint>

#include "base/fail.h"
#include "base/file.h"

namespace kiln::text {
namespace {

// Characters shown on each side of an error's column.
constexpr size_t kContext = 100;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// Windows PowerShell saves redirected output this way.
std::string from_utf16(std::string bytes, std::string_view file_name) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail(ErrorKind::File, "{}: this system cannot read UTF-16; save the file as UTF-8", file_name);
  }
  std::string text(2 * bytes.size(), '\0');
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (left > 0) {
    fail(ErrorKind::Syntax, "{}:{}: this is not valid UTF-16; save the file again, as UTF-8",
         file_name, 1 + std::ranges::count(text, '\n'));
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
    decoded = from_utf16(std::string(bytes), file_name_);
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
