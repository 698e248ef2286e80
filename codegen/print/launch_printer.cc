#include "codegen/print/launch_printer.h"

#include <algorithm>

namespace kiln::codegen {

std::string buffer_parameter(ir::BufferId buffer, const ir::Footprint& footprint,
                             Printer& printer) {
  const bool is_written = std::ranges::binary_search(footprint.writes, buffer);
  // A GPU compiler may move a restricted pointer's accesses across a barrier.
  const bool may_restrict = printer.unit.target.device.is_host() || !is_written ||
                            !std::ranges::binary_search(footprint.reads, buffer);
  return text("{}{}{}* {}{}", printer.unit.dialect.global_pointer, is_written ? "" : "const ",
              printer.unit.name({printer.program.buffers[buffer].dtype}),
              may_restrict ? "__restrict " : "", printer.buffer_name(buffer));
}

}  // namespace kiln::codegen
