// What most of the loader's files include. `./dev arm check` precompiles it, with its templates.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "runtime/executable.h"
