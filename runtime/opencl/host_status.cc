#include "runtime/opencl/host_status.h"

#include <map>

#include "runtime/interrupt.h"

namespace kiln::runtime::opencl {
namespace {

// Some drivers work in the host's memory only if it is a whole page.
struct alignas(4096) Page {
  format::Status status{};
};

// Those that the driver has yet to give back.
struct Pages {
  ForkSafeMutex mutex;
  std::map<Page*, cl_context> contexts;
};

Pages& pages() {
  static auto* const kInstance = new Pages;
  return *kInstance;
}

void CL_CALLBACK free_page(cl_mem /*buffer*/, void* address) {
  const std::unique_ptr<Page> page(static_cast<Page*>(address));
  const std::lock_guard lock(pages().mutex);
  pages().contexts.erase(page.get());
}

}  // namespace

Memory new_host_status(cl_context context) {
  auto page = std::make_unique<Page>();
  cl_int result = CL_SUCCESS;
  const auto buffer = own(driver().clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR,
                                                  sizeof(Page), page.get(), &result),
                          driver().clReleaseMemObject);
  check(result, "allocate a status");
  check(driver().clSetMemObjectDestructorCallback(buffer.get(), free_page, page.get()),
        "allocate a status");
  const std::lock_guard lock(pages().mutex);
  pages().contexts[page.release()] = context;
  return buffer;
}

void claim_host_status(cl_mem status) {
  void* page = nullptr;
  check(driver().clGetMemObjectInfo(status, CL_MEM_HOST_PTR, sizeof page, static_cast<void*>(&page),
                                    nullptr),
        "find a status");
  claim_loops(static_cast<Page*>(page)->status);
}

void stop_host_statuses(cl_context context) {
  const std::lock_guard lock(pages().mutex);
  for (const auto& [page, owner] : pages().contexts) {
    if (owner == context) stop_own_loops(page->status);
  }
}

}  // namespace kiln::runtime::opencl
