// What python/kiln/_interop.py needs in order to share a process and a GPU with other libraries.
#include "runtime/cuda/neighbours.h"

#include <dlpack/dlpack.h>

#include <bit>

#include "base/shared_library.h"
#include "python/native/native.h"
#include "runtime/cpu/openblas.h"

namespace kiln::python {
namespace {

namespace cuda = runtime::cuda;

nb::handle capture_check;  // Never freed.

// Null for a capsule from before DLPack 1.0, which has no flags.
DLManagedTensorVersioned* versioned(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  return static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kName));
}

void bind_dlpack_flags(nb::module_& module) {
  module.def("dlpack_is_read_only", [](nb::handle capsule) {
    const DLManagedTensorVersioned* tensor = versioned(capsule);
    return tensor != nullptr && (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  });
  module.def("mark_dlpack", [](nb::handle capsule, bool is_read_only, bool is_copied) {
    DLManagedTensorVersioned* tensor = versioned(capsule);
    if (tensor == nullptr) return false;
    if (is_read_only) tensor->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
    if (is_copied) tensor->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
    return true;
  });
}

void bind_cuda(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  const auto pointer = [](uintptr_t number) { return std::bit_cast<void*>(number); };
  module.def(
      "device_holding",
      [=](uintptr_t address) { return cuda::device_holding(pointer(address)).name(); }, unlocked);
  module.def(
      "is_in_private_context",
      [](const std::string& device) { return cuda::is_in_private_context(Device(device)); },
      unlocked);
  module.def(
      "wait_for_everyone",
      [](const std::string& device) { cuda::wait_for_everyone(Device(device)); }, unlocked);
  module.def(
      "is_capturing",
      [=](const std::string& device, uintptr_t stream) {
        return cuda::is_capturing(Device(device), pointer(stream));
      },
      unlocked);
  module.def(
      "order_streams",
      [=](const std::string& device, uintptr_t first, uintptr_t then) {
        cuda::order_streams(Device(device), pointer(first), pointer(then));
      },
      unlocked);
  module.def("has_current_context", cuda::has_current_context);
  module.def("refuse_capture", cuda::refuse_capture);
  module.def("set_capture_check", [](nb::handle check) { capture_check = check.inc_ref(); });
}

// Imports nothing. A package that Python would not import is not searched either.
std::vector<std::string> package_roots() {
  const nb::object find_spec = nb::module_::import_("importlib.util").attr("find_spec");
  const nb::object parent_of = nb::module_::import_("os.path").attr("dirname");
  std::vector<std::string> roots;
  for (const char* name : {"scipy_openblas32", "nvidia"}) {
    const nb::object folders =
        nb::getattr(find_spec(name), "submodule_search_locations", nb::none());
    if (folders.is_none()) continue;
    for (const nb::handle folder : folders)
      roots.push_back(nb::cast<std::string>(parent_of(folder)));
  }
  return roots;
}

}  // namespace

void check_no_capture() {
  if (capture_check) capture_check();
}

void bind_neighbours(nb::module_& module) {
  bind_dlpack_flags(module);
  bind_cuda(module);
  set_package_roots(package_roots());
  runtime::cpu::preload_openblas();
}

}  // namespace kiln::python
