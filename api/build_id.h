// Which Kiln this is, for the cache key.
#pragma once

namespace kiln::api {

// A hash of every source file that has a say in what a graph compiles to.
const char* build_id();

}  // namespace kiln::api
