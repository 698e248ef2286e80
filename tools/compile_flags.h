// The flags of the tools that take a graph file.
#pragma once

#include <string>
#include <vector>

#include "api/stages.h"
#include "ir/text/parser.h"
#include "tools/command_line.h"

namespace kiln::tools {

struct CompileFlags {
  void add_to(CommandLine& command_line);

  text::Dims parse_dims() const;
  Device parse_device() const;
  // Its run-time errors point into `source`. It has no dims, as the parser binds those.
  api::Request request(const text::Source& source) const;

  std::string device;
  std::vector<std::string> dims;
  std::string cache;
  bool relaxed = false;
  bool no_optimize = false;
};

}  // namespace kiln::tools
