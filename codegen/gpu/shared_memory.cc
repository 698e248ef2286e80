#include "codegen/gpu/shared_memory.h"

#include <algorithm>

#include "codegen/gpu/helpers.h"

namespace kiln::codegen {

void SharedMemory::declare(ir::BufferId buffer, int64_t elements, Printer& printer) {
  const DType dtype = printer.program.buffers[buffer].dtype;
  const std::string type =
      text("{}{}*", printer.unit.dialect.shared_pointer, printer.unit.name({dtype}));
  printer.out.line("{0} const {1} = ({0})(pool + {2});", type, printer.buffer_name(buffer),
                   used / 16);
  buffers_.insert(buffer);
  used += (elements * size_of(dtype) + 15) / 16 * 16;
  peak = std::max({peak, used, int64_t{16}});
}

std::string SharedMemory::scratch(DType dtype, int span, int block, TranslationUnit& unit) {
  if (!needs_scratch(unit, span)) return "0";
  peak = std::max(peak, used + int64_t{block} * size_of(dtype));
  return text("({}{}*)(pool + {})", unit.dialect.shared_pointer, unit.name({dtype}), used / 16);
}

}  // namespace kiln::codegen
