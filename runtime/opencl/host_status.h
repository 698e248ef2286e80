// Statuses that the host can write while a kernel runs, to stop its loops. OpenCL 1.2 promises no
// way to do that, but a device that shares the host's memory works on such a buffer where it lies.
#pragma once

#include "runtime/block_cache.h"
#include "runtime/opencl/driver.h"

namespace kiln::runtime::opencl {

// A cl_mem that holds a zeroed format::Status. It may be dropped while kernels still have it.
Memory new_host_status(cl_context context);

// As claim_loops, for one of them, and as stop_own_loops, for all of a context's.
void claim_host_status(cl_mem status);
void stop_host_statuses(cl_context context);

}  // namespace kiln::runtime::opencl
