// A call's arrays on the command line: finding its arguments, and delivering its results.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/text/parser.h"
#include "kiln/array.h"
#include "runtime/module_format.h"
#include "tools/command_line.h"

namespace kiln::tools {

struct ArrayFlags {
  void add_to(CommandLine& command_line);

  // A host array for each input. Adds to `dims` the sizes that their shapes give.
  std::vector<Array> read_arguments(std::span<const format::Input> ports,
                                    std::span<const Symbol> symbols, text::Dims& dims) const;
  std::vector<Array> read_arguments(const ir::Graph& graph, text::Dims& dims) const;

  // Writes a file for each, or prints them.
  void deliver(const std::vector<std::pair<std::string, Array>>& results) const;

  std::vector<std::string> inputs;
  bool random = false;
  std::string output_dir;
};

// The name of the result that holds a state's next value.
inline std::string next_value_name(const std::string& state) { return state + ".value"; }

}  // namespace kiln::tools
