// The GPU's stable sorts: by merging within a block for short rows, and by digits for long ones.
#pragma once

#include "codegen/print/launch_printer.h"

namespace kiln::codegen {

// Adds the temporaries that a Sort or an ArgSort needs to what it writes.
void add_sort_scratch(ir::Call& call, ir::Program& program);
format::Step print_gpu_sort(const ir::Call& call, const LaunchContext& context);

// What the two methods share.
class SortPrinter {
 public:
  struct Parameter {
    std::string type, name;
    ir::BufferId buffer;
  };
  using Fields = std::vector<std::pair<const char*, std::string>>;

  SortPrinter(const ir::Call& call, const LaunchContext& context);

  // Defines a kernel. In its body "{name}" stands for a field, an extent, or a word of the dialect.
  // It has `n`, the row's length, the type `Bits` for an element, and `{key_of}(Bits)`, which gives
  // an unsigned number that orders as the element should.
  format::Launch launch(const std::string& suffix, std::string_view pattern, int threads,
                        Extent grid, const std::vector<Parameter>& parameters, Fields fields,
                        const std::vector<std::pair<const char*, Extent>>& extents = {});

  const ir::Call& call;
  const LaunchContext& context;
  TranslationUnit& unit;
  Symbols& symbols;
  const Extent rows, length;
  const DType dtype;
  const std::string bits;  // The unsigned type of an element's size.
  const bool gives_order;
};

// The temporaries of a radix sort, and its launches.
std::vector<ir::Buffer> radix_scratch(const ir::Call& call, ir::Program& program);
format::Step print_radix_sort(SortPrinter& printer);

}  // namespace kiln::codegen
