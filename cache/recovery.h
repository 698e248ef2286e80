// Telling a cache from other files, and saving what a damaged one holds that cannot be made again.
#pragma once

#include <string>

#include "cache/sqlite.h"

namespace kiln::cache {

// Whether the file has the header of a Kiln cache.
bool is_cache(const std::string& path);

// A File error if writing `path` would destroy a cache.
void refuse_to_overwrite_cache(const std::string& path);

// In words, which named modules of a damaged file can be saved and which cannot. Changes nothing.
std::string assess_damage(const std::string& path);

// Puts a new file with the readable named modules in the place of a damaged one, which is kept
// beside it, and warns. Does nothing if `path` is no longer that inode. After a failure or a kill,
// the damaged file is still in place.
void replace_damaged(const std::string& path, ino_t inode, const Damage& damage, int patience);

}  // namespace kiln::cache
