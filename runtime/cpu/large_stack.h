// For libraries that keep megabytes on the stack, which the caller's thread may not have.
#pragma once

#include <functional>

namespace kiln::runtime::cpu {

// Runs `task` on this thread, with at least 7 MiB of stack. The task must not throw.
void run_on_large_stack(const std::function<void()>& task);

}  // namespace kiln::runtime::cpu
