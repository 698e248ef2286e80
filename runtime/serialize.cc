// A module is "KILNMOD\0", the version in four bytes, the digest of the rest, and then the fields
// in the order that `fields` gives. Numbers are little-endian, and a list starts with its length.
// To add a field, raise kFormatVersion and read the field only if `archive.version` has it.
#include "runtime/serialize.h"

#include <cstring>

#include "base/digest.h"
#include "base/fail.h"
#include "runtime/plan.h"

namespace kiln::runtime {
namespace {

using namespace format;

constexpr std::string_view kMagic{"KILNMOD\0", 8};

// clang-format off
void fields(auto& archive, Extent& x) { archive(x.factor, x.symbol); }
void fields(auto& archive, Symbol& x) { archive(x.kind, x.name, x.left, x.right); }
void fields(auto& archive, Device& x) { archive(x.backend, x.platform, x.index); }
void fields(auto& archive, Target& x) {
  archive(x.device, x.architecture, x.has_fma, x.vector_bytes, x.has_vector_math, x.multiprocessors,
          x.max_block, x.shared_bytes, x.max_parameters, x.has_f64, x.has_atomics64);
}
void fields(auto& archive, Unit& x) {
  archive(x.target, x.binary, x.imports);
  if (x.target.device.backend == Backend::OpenCl) archive(x.source);
}
void fields(auto& archive, Buffer& x) { archive(x.kind, x.unit, x.bytes, x.data, x.mapped); }
void fields(auto& archive, Input& x) { archive(x.name, x.dtype, x.shape, x.buffer, x.role); }
void fields(auto& archive, Output& x) { archive(x.name, x.dtype, x.shape, x.buffer, x.updates); }
void fields(auto& archive, Check& x) { archive(x.kind, x.message, x.size, x.origin); }
void fields(auto& archive, Launch& x) {
  archive(x.unit, x.entry, x.buffers, x.symbols, x.can_fail, x.grid, x.block, x.bytes_moved);
  if (archive.version >= 2) archive(x.can_stop, x.is_cooperative);
}
void fields(auto& archive, Copy& x) { archive(x.from, x.to, x.bytes); }
void fields(auto& archive, LibraryCall& x) {
  archive(x.routine, x.unit, x.dtype, x.buffers, x.sizes, x.flags);
}
void fields(auto& archive, Measure& x) { archive(x.buffer, x.symbol); }
void fields(auto& archive, Require& x) { archive(x.size, x.work, x.check); }
void fields(auto& /*archive*/, Commit& /*x*/) {}
void fields(auto& archive, Loop& x) { archive(x.count, x.counter, x.condition, x.body); }
void fields(auto& archive, Branch& x) { archive(x.condition, x.if_true, x.if_false); }
void fields(auto& archive, CustomCall::Argument& x) { archive(x.kind, x.dtype, x.shape, x.buffer, x.bits); }
void fields(auto& archive, CustomCall& x) {
  archive(x.unit, x.name, x.arguments, x.sizes, x.source, x.binary, x.on_device, x.origin);
}
void fields(auto& archive, Module& x) {
  archive(x.name, x.units, x.symbols, x.buffers, x.inputs, x.outputs, x.checks, x.steps);
}
// clang-format on

template <typename T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Writer {
 public:
  void operator()(const auto&... values) { (write(values), ...); }

  template <typename T>
  void write_list(std::span<const T> items) {
    write(static_cast<uint32_t>(items.size()));
    for (const T& item : items) write(item);
  }

  const uint32_t version = kFormatVersion;
  std::string bytes;

 private:
  template <typename T>
  void write(const T& value) {
    if constexpr (Number<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      fields(*this, const_cast<T&>(value));  // Which only passes the fields back.
    }
  }
  template <typename T>
  void write(const std::vector<T>& items) {
    write_list<T>(items);
  }
  void write(const std::string& text) {
    write(static_cast<uint32_t>(text.size()));
    bytes += text;
  }
  void write(const Step& step) {
    write(static_cast<uint8_t>(step.action.index()));
    std::visit([this](const auto& action) { write(action); }, step.action);
  }
};

[[noreturn]] void damaged(const char* how) {
  fail(ErrorKind::File, "the module is damaged: {}; compile it again", how);
}

class Reader {
 public:
  void operator()(auto&... values) { (read(values), ...); }

  std::string_view take(size_t size) {
    if (size > rest.size()) damaged("it ends too soon");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  std::string_view rest;
  uint32_t version = 0;
  int depth = 0;

 private:
  template <typename T>
  T next() {
    T value{};
    read(value);
    return value;
  }
  template <typename T>
  void read(T& value) {
    if constexpr (Number<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else {
      fields(*this, value);
    }
  }
  // The list grows as its items arrive, so a false length costs no memory.
  template <typename T>
  void read(std::vector<T>& items) {
    for (auto left = next<uint32_t>(); left > 0; --left) read(items.emplace_back());
  }
  void read(bool& value) { value = next<uint8_t>() != 0; }
  void read(std::string& text) { text = take(next<uint32_t>()); }
  void read(Step& step) {
    if (++depth > kMaxPlanDepth) damaged("its plan is nested too deeply");
    read_action(step, next<uint8_t>());
    --depth;
  }
  template <size_t kIndex = 0>
  void read_action(Step& step, size_t index) {
    if constexpr (kIndex == std::variant_size_v<decltype(Step::action)>) {
      damaged("its plan has an unknown step");
    } else if (index == kIndex) {
      read(step.action.emplace<kIndex>());
    } else {
      read_action<kIndex + 1>(step, index);
    }
  }
};

}  // namespace

std::string seal(std::string_view payload) {
  Writer writer{.bytes = std::string(kMagic)};
  writer(kFormatVersion);
  return std::move(writer.bytes.append(digest(payload)).append(payload));
}

std::string serialize(std::span<const Module> variants) {
  Writer writer;
  writer.write_list(variants);
  std::string bytes = seal(writer.bytes);
  if (std::ssize(bytes) > kMaxModuleBytes) {
    fail(ErrorKind::File,
         "the module takes {} bytes, and at most {} can be stored: make large constants inputs",
         bytes.size(), kMaxModuleBytes);
  }
  return bytes;
}

std::vector<Module> deserialize(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    fail(ErrorKind::File, "this is not a Kiln module; ir-compile -o writes one");
  }
  Reader reader{.rest = bytes.substr(kMagic.size())};
  reader(reader.version);
  if (reader.version > kFormatVersion) {
    fail(ErrorKind::File,
         "the module has format {}, and this Kiln reads up to {}: upgrade Kiln, or compile the "
         "module again",
         reader.version, kFormatVersion);
  }
  const std::string_view checksum = reader.take(kDigestLength);
  if (reader.version == 0 || checksum != digest(reader.rest)) damaged("its checksum is wrong");
  std::vector<Module> variants;
  reader(variants);
  if (variants.empty() || !reader.rest.empty()) damaged("its length is wrong");
  for (const Module& variant : variants) validate(variant);
  return variants;
}

}  // namespace kiln::runtime
