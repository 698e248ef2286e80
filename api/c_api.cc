#include "kiln/c_api.h"

#include "api/dlpack.h"
#include "base/fail.h"
#include "kiln/load.h"
#include "runtime/executable.h"
#include "runtime/interrupt.h"

struct KilnFunction {
  kiln::Function function;
  std::vector<KilnPort> inputs, outputs;
  std::vector<const char*> libraries;
};

struct KilnCancellation : kiln::Cancellation {};

namespace kiln {
namespace {

static_assert(KILN_INTERNAL_ERROR == static_cast<int>(ErrorKind::Internal) + 1);

thread_local std::string last_error;

template <typename Action>
KilnStatus guarded(Action action) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<KilnStatus>(static_cast<int>(error.kind()) + 1);
  } catch (const Cancelled& error) {
    last_error = error.what();
    return KILN_CANCELLED;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return KILN_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return KILN_INTERNAL_ERROR;
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::Value, "`{}` is NULL", name);
  return pointer;
}

std::vector<KilnPort> c_ports(const std::vector<Port>& ports) {
  std::vector<KilnPort> result(ports.size());
  std::ranges::transform(ports, result.begin(), [](const Port& port) {
    return KilnPort{port.name.c_str(),           api::to_dlpack(port.dtype),
                    api::to_dlpack(port.device), static_cast<int32_t>(port.shape.size()),
                    port.shape.data(),           static_cast<KilnRole>(port.role)};
  });
  return result;
}

template <typename Load>
KilnStatus load_with(const char* device, KilnFunction** function, Load load) {
  return guarded([&] {
    *required(function, "function") = nullptr;
    const Function loaded = load(device != nullptr ? Device(device) : Device());
    *function = new KilnFunction{loaded, c_ports(loaded.inputs()), c_ports(loaded.outputs())};
    for (const std::string& name : loaded.libraries())
      (*function)->libraries.push_back(name.c_str());
  });
}

template <typename T>
const T* give(const std::vector<T>* items, size_t* count) {
  if (count != nullptr) *count = items != nullptr ? items->size() : 0;
  return items != nullptr ? items->data() : nullptr;
}

std::vector<Array> views_of(const DLTensor* tensors, size_t count, const char* name) {
  std::vector<Array> views(count);
  for (size_t i = 0; i < count; ++i) {
    const DLTensor& tensor = required(tensors, name)[i];
    try {
      views[i] = api::from_dlpack(tensor);
    } catch (const Error& error) {
      fail(error.kind(), "{}[{}]: {}", name, i, error.what());
    }
  }
  return views;
}

// C has no later read at which a failed check could be raised, so a call with checks waits.
void call(const KilnFunction* handle, std::vector<Array> arguments, std::vector<Array>& results,
          void* stream) {
  const Function& function = required(handle, "function")->function;
  const auto on_cuda = [](const Array& array) { return array.device().backend == Backend::Cuda; };
  const bool follows_default = stream == nullptr && (std::ranges::any_of(arguments, on_cuda) ||
                                                     std::ranges::any_of(results, on_cuda));
  function.call(arguments, results, follows_default ? runtime::default_cuda_stream() : stream);
  // With tensors on the device or with state, the call has seen its long loops out. It has also
  // changed the caller's memory, so it is too late to cancel.
  std::optional<runtime::Uninterruptible> shield;
  const auto is_callers = [](const Array& array) { return array && !array.device().is_host(); };
  if (function.executable().answers_at_once || std::ranges::any_of(arguments, is_callers) ||
      std::ranges::any_of(results, &Array::is_view)) {
    shield.emplace();
  }
  for (const std::vector<Array>* arrays : {&results, &arguments}) {
    for (const Array& array : *arrays) {
      if (stream == nullptr || function.executable().can_fail_late || !on_cuda(array)) array.wait();
    }
  }
}

}  // namespace
}  // namespace kiln

using kiln::Device;
using kiln::required;

const char* kiln_last_error() { return kiln::last_error.c_str(); }

KilnStatus kiln_load(const char* path, const char* device, KilnFunction** function) {
  return kiln::load_with(device, function,
                         [&](Device where) { return kiln::load(required(path, "path"), {where}); });
}

KilnStatus kiln_load_bytes(const void* bytes, size_t size, const char* device,
                           KilnFunction** function) {
  return kiln::load_with(device, function, [&](Device where) {
    return kiln::load_bytes({static_cast<const char*>(required(bytes, "bytes")), size}, {where});
  });
}

KilnStatus kiln_load_named(const char* name, const char* cache, const char* device,
                           KilnFunction** function) {
  return kiln::load_with(device, function, [&](Device where) {
    return kiln::load_named(required(name, "name"), {where, cache != nullptr ? cache : ""});
  });
}

void kiln_free(KilnFunction* function) { delete function; }

const KilnPort* kiln_inputs(const KilnFunction* function, size_t* count) {
  return kiln::give(function != nullptr ? &function->inputs : nullptr, count);
}

const KilnPort* kiln_outputs(const KilnFunction* function, size_t* count) {
  return kiln::give(function != nullptr ? &function->outputs : nullptr, count);
}

const char* const* kiln_libraries(const KilnFunction* function, size_t* count) {
  return kiln::give(function != nullptr ? &function->libraries : nullptr, count);
}

KilnCancellation* kiln_cancellation_new() { return new (std::nothrow) KilnCancellation; }

void kiln_cancellation_free(KilnCancellation* cancellation) { delete cancellation; }

void kiln_obey(const KilnCancellation* cancellation) { kiln::runtime::obey(cancellation); }

void kiln_cancel(KilnCancellation* cancellation) {
  if (cancellation != nullptr) cancellation->cancel();
}

void kiln_cancellation_reset(KilnCancellation* cancellation) {
  if (cancellation != nullptr) cancellation->reset();
}

KilnStatus kiln_call(const KilnFunction* function, const DLTensor* inputs, size_t input_count,
                     const DLTensor* outputs, size_t output_count, void* stream) {
  return kiln::guarded([&] {
    std::vector<kiln::Array> results = kiln::views_of(outputs, output_count, "outputs");
    kiln::call(function, kiln::views_of(inputs, input_count, "inputs"), results, stream);
  });
}

KilnStatus kiln_call_allocating(const KilnFunction* function, const DLTensor* inputs,
                                size_t input_count, DLManagedTensorVersioned** outputs,
                                size_t output_count, void* stream) {
  return kiln::guarded([&] {
    if (output_count > 0) std::fill_n(required(outputs, "outputs"), output_count, nullptr);
    std::vector<kiln::Array> results(output_count);
    kiln::call(function, kiln::views_of(inputs, input_count, "inputs"), results, stream);
    for (size_t i = 0; i < output_count; ++i) outputs[i] = kiln::api::to_dlpack(results[i]);
  });
}
