// The layout is that of SQLite's "Database File Format", sections 1.3, 1.6, 1.7 and 2.1.
#include "cache/pages.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>

namespace kiln::cache {
namespace {

constexpr std::string_view kMagic("SQLite format 3\0", 16);
constexpr uint64_t kHeaderBytes = 100, kPageSizeAt = 16, kApplicationIdAt = 68;
constexpr uint64_t kUsualPageSize = 4096;
constexpr char kTableLeaf = 13;

// Zeros stand for what cannot be read.
std::string read_at(const Descriptor& file, uint64_t offset, uint64_t count) {
  std::string bytes(count, '\0');
  if (pread(file.number(), bytes.data(), count, static_cast<off_t>(offset)) < 0) {
    bytes.assign(count, '\0');
  }
  return bytes;
}

// Past the end, it reads nothing and zeros.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  uint64_t left() const { return rest_.size(); }

  std::string_view take(uint64_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t big_endian(uint64_t count) {
    uint64_t value = 0;
    for (const unsigned char byte : take(count)) value = value << 8 | byte;
    return value;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int i = 0; i < 8; ++i) {
      const uint64_t byte = big_endian(1);
      value = value << 7 | (byte & 0x7F);
      if (byte < 0x80) return value;
    }
    return value << 8 | big_endian(1);
  }

 private:
  std::string_view rest_;
};

// Of a record that is cut short, the later fields come out short too.
Fields fields_of(std::string_view record) {
  constexpr std::array<uint64_t, 12> kNumberBytes = {0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0};
  constexpr uint64_t kOne = 9, kMostFields = 16;
  const uint64_t header_bytes = Cursor(record).varint();
  Cursor types(record.substr(0, header_bytes));
  Cursor body(record, header_bytes);
  types.varint();
  Fields fields;
  while (types.left() > 0 && fields.size() < kMostFields) {
    const uint64_t type = types.varint();
    Field& field = fields.emplace_back();
    if (type >= kNumberBytes.size()) {
      field.bytes = body.take((type - kNumberBytes.size()) / 2);
    } else {
      field.number = type == kOne ? 1 : static_cast<int64_t>(body.big_endian(kNumberBytes[type]));
    }
  }
  return fields;
}

class Pages {
 public:
  explicit Pages(const Descriptor& file) : file_(file) {
    const uint64_t stated = Cursor(read_at(file, kPageSizeAt, 2)).big_endian(2);
    size_ = stated == 1 ? 65536 : stated;
    if (size_ < 512 || !std::has_single_bit(size_)) size_ = kUsualPageSize;
    struct stat status{};
    if (fstat(file.number(), &status) == 0) count_ = (status.st_size + size_ - 1) / size_;
  }

  uint64_t count() const { return count_; }
  std::string page(uint64_t number) const { return read_at(file_, (number - 1) * size_, size_); }

  // How much of a record of `total` bytes is kept in its leaf.
  uint64_t local_bytes(uint64_t total) const {
    const uint64_t most = size_ - 35, least = (size_ - 12) * 32 / 255 - 23;
    if (total <= most) return total;
    const uint64_t filling = least + (total - least) % (size_ - 4);
    return filling <= most ? filling : least;
  }

  // Follows a chain of overflow pages until `record` has `total` bytes, or the chain breaks.
  void complete(std::string& record, uint64_t total, uint64_t next) const {
    if (total > count_ * size_) return;
    while (record.size() < total && next > 0 && next <= count_) {
      const std::string overflow = page(next);
      Cursor cursor(overflow);
      next = cursor.big_endian(4);
      record += cursor.take(total - record.size());
    }
  }

 private:
  const Descriptor& file_;
  uint64_t size_ = 0, count_ = 0;
};

}  // namespace

int64_t application_id(const Descriptor& file) {
  const std::string header = read_at(file, 0, kHeaderBytes);
  if (!header.starts_with(kMagic)) return 0;
  return static_cast<int64_t>(Cursor(header, kApplicationIdAt).big_endian(4));
}

void scan_rows(const Descriptor& file, const std::function<bool(size_t, const std::string&)>& wants,
               const std::function<void(Fields)>& visit) {
  const Pages pages(file);
  // The first page holds only the schema.
  for (uint64_t number = 2; number <= pages.count(); ++number) {
    const std::string page = pages.page(number);
    if (page[0] != kTableLeaf) continue;
    Cursor offsets(page, 8);
    for (uint64_t left = Cursor(page, 3).big_endian(2); left > 0 && offsets.left() > 0; --left) {
      Cursor cell(page, offsets.big_endian(2));
      const uint64_t total = cell.varint();
      cell.varint();  // The row's number.
      std::string record(cell.take(pages.local_bytes(total)));
      const Fields start = fields_of(record);
      if (start.empty() || !wants(start.size(), start[0].bytes)) continue;
      pages.complete(record, total, cell.big_endian(4));
      if (Fields row = fields_of(record); row.size() == start.size()) visit(std::move(row));
    }
  }
}

}  // namespace kiln::cache
