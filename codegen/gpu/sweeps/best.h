// The best elements of each row of a sweep. One thread keeps a row's list, and sees all of that
// row's terms in order.
#pragma once

#include "codegen/gpu/sweeps/threads.h"

namespace kiln::codegen {

class GpuBestList {
 public:
  GpuBestList(const ir::Sweep::Sink& sink, TileThreads& threads);

  // `panel` has the tile's terms, column after column.
  void offer(ir::BufferId panel, int64_t pitch);
  void write();

 private:
  std::string columns_before(std::string_view tile) const;

  const ir::Sweep::Sink& sink_;
  TileThreads& threads_;
  Printer& print_;
  const DType place_dtype_;
  const ir::BufferId values_, places_;
};

}  // namespace kiln::codegen
