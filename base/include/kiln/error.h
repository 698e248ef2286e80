// The one exception type that Kiln throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace kiln {

// The numbers are stored in modules: append only.
enum class ErrorKind : uint8_t {
  Value,        // A bad shape, size or option, or a failed check.
  Type,         // A bad dtype or argument type.
  Index,        // An index out of range.
  Syntax,       // A graph file that does not parse, or an unknown name in one.
  File,         // A file or module that is missing, unreadable or damaged.
  Device,       // A device, driver or library that is missing or has failed.
  OutOfMemory,  // The call can be repeated once memory is free.
  Internal,     // A bug in Kiln, never the caller's fault.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace kiln
