// Host memory for arrays.
#pragma once

#include "runtime/block_cache.h"

namespace kiln::runtime::cpu {

// On a 64-byte boundary. Large blocks are reused, so a steady call touches no fresh page.
Memory allocate_memory(int64_t bytes);
BlockCache& large_blocks();

// memcpy, on several threads if that pays.
void copy_memory(void* to, const void* from, int64_t bytes);

}  // namespace kiln::runtime::cpu
