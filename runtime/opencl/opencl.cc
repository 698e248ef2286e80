#include "runtime/opencl/opencl.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "runtime/interrupt.h"
#include "runtime/opencl/driver.h"
#include "runtime/opencl/host_status.h"

namespace kiln::runtime::opencl {
namespace {

using ProgramHandle = std::shared_ptr<_cl_program>;

cl_mem buffer_of(const void* address) { return static_cast<cl_mem>(const_cast<void*>(address)); }

struct Kernel {
  std::mutex mutex;  // Held from setting the arguments until the launch is queued.
  std::shared_ptr<_cl_kernel> handle;
};

class DeviceCode : public LoadedCode {
 public:
  explicit DeviceCode(ProgramHandle handle) : handle_(std::move(handle)) {}

  void* entry(const std::string& name) override {
    Kernel& kernel = kernels_[name];
    if (!kernel.handle) {
      cl_int status = CL_SUCCESS;
      kernel.handle = own(driver().clCreateKernel(handle_.get(), name.c_str(), &status),
                          driver().clReleaseKernel);
      check(status, "find a kernel");
    }
    return &kernel;
  }

 private:
  ProgramHandle handle_;
  std::map<std::string, Kernel> kernels_;
};

// All callers share the device's one in-order queue, which is what lets memory be reused at once.
class DeviceQueue : public Queue {
 public:
  DeviceQueue(Context& context, const Hardware& hardware)
      : Queue(context), can_reach_loops_(hardware.shares_host_memory) {}

  void begin(void* /*stream*/) override {
    driver();
    idle_ = false;
  }
  void end() override {
    if (!idle_) check(driver().clFlush(queue_), "start the work on a device");
  }

  void launch(LoadedCode& /*code*/, void* entry, const format::Launch& launch, const Frame& frame,
              void* status) override {
    Kernel& kernel = *static_cast<Kernel*>(entry);
    const bool is_long = launch.can_stop && can_reach_loops_;
    if (is_long) claim_host_status(buffer_of(status));
    const size_t block = launch.block;
    const size_t threads = apply(Symbol::Kind::Product, frame(launch.grid), launch.block);
    const std::lock_guard lock(kernel.mutex);
    cl_uint position = 0;
    const auto pass = [&](const void* eight_bytes) {
      check(driver().clSetKernelArg(kernel.handle.get(), position++, 8, eight_bytes),
            "pass an argument to a kernel");
    };
    for (const int buffer : launch.buffers) pass(static_cast<const void*>(&frame.buffers[buffer]));
    for (const int symbol : launch.symbols) pass(&frame.symbols[symbol]);
    if (launch.can_fail) pass(static_cast<const void*>(&status));
    queued(driver().clEnqueueNDRangeKernel(queue_, kernel.handle.get(), 1, nullptr, &threads,
                                           &block, 0, nullptr, nullptr),
           "launch a kernel");
    if (is_long) context().may_be_looping = true;
  }

  void launch_custom(const CustomLaunch& launch) override {
    Kernel& kernel = *static_cast<Kernel*>(launch.entry);
    const std::lock_guard lock(kernel.mutex);
    for (cl_uint position = 0; const auto& [bits, size] : launch.arguments) {
      check(driver().clSetKernelArg(kernel.handle.get(), position++, size, &bits),
            "pass an argument to a kernel");
    }
    std::array<size_t, 3> block{}, threads{};
    for (size_t axis = 0; axis < 3; ++axis) {
      block[axis] = launch.sizes[3 + axis];
      threads[axis] = block[axis] * launch.sizes[axis];
    }
    queued(driver().clEnqueueNDRangeKernel(queue_, kernel.handle.get(), 3, nullptr, threads.data(),
                                           block.data(), 0, nullptr, nullptr),
           "launch a kernel");
  }

  void call_library(LoadedCode* /*code*/, const format::LibraryCall& /*call*/,
                    const Frame& /*frame*/) override {
    internal_error("a library call on OpenCL");
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    queued(driver().clEnqueueCopyBuffer(queue_, buffer_of(from), buffer_of(to), 0, 0, bytes, 0,
                                        nullptr, nullptr),
           "copy on a device");
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    // A fill takes its own copy of the pattern, so a scalar need not wait for the queue.
    if (bytes <= 16 && (bytes & (bytes - 1)) == 0) {
      queued(driver().clEnqueueFillBuffer(queue_, buffer_of(to), from, bytes, 0, bytes, 0, nullptr,
                                          nullptr),
             "upload");
      return;
    }
    if (context().may_be_looping && is_interruptible()) wait();
    queued(driver().clEnqueueWriteBuffer(queue_, buffer_of(to), CL_TRUE, 0, bytes, from, 0, nullptr,
                                         nullptr),
           "upload");
  }

  void download(void* to, const void* from, int64_t bytes) override {
    if (context().may_be_looping && is_interruptible()) wait();
    is_downloading_ = true;
    queued(driver().clEnqueueReadBuffer(queue_, buffer_of(from), CL_FALSE, 0, bytes, to, 0, nullptr,
                                        nullptr),
           "download");
  }

  void wait() override {
    if (idle_) return;
    // An interrupt would unwind the stack that a download may be bound for.
    if (context().may_be_looping && is_interruptible() && !is_downloading_) wait_for_loops();
    check(driver().clFinish(queue_), "finish the work on a device");
    idle_ = true;
    is_downloading_ = false;
  }

  Memory new_status(bool can_stop) override {
    if (!can_stop || !can_reach_loops_) return Queue::new_status(can_stop);
    return new_host_status(static_cast<cl_context>(context().native_context()));
  }

 private:
  void wait_for_loops() {
    context().may_be_looping = false;
    cl_event event = nullptr;
    check(driver().clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &event), "mark a queue");
    const auto marker = own(event, driver().clReleaseEvent);
    check(driver().clFlush(queue_), "start the work on a device");
    try {
      poll_until([&] {
        cl_int stage = CL_COMPLETE;  // Errors are below it, and clFinish reports them.
        driver().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof stage, &stage,
                                nullptr);
        return stage <= CL_COMPLETE;
      });
    } catch (...) {
      context().may_be_looping = true;
      context().stop_loops();
      throw;
    }
  }

  void queued(cl_int status, const char* action) {
    idle_ = false;
    check(status, action);
  }

  cl_command_queue queue_ = static_cast<cl_command_queue>(context().native_stream());
  const bool can_reach_loops_;
  bool idle_ = false;
  bool is_downloading_ = false;
};

class DeviceContext : public Context {
 public:
  // The cache comes after all that can throw, since it may never be destroyed.
  explicit DeviceContext(const Hardware& hardware)
      : Context(hardware.target),
        hardware_(hardware),
        context_(create_context()),
        queue_(create_queue()),
        buffers_({target().device.name(), [this](int64_t bytes) { return acquire(bytes); }, release,
                  hardware.largest_buffer / 2, hardware.memory_bytes / 4}) {
    buffers_.set_limit(hardware.memory_bytes);
  }

  std::shared_ptr<LoadedCode> load(const format::Unit& unit) override {
    ProgramHandle program;
    if (unit.target.architecture == target().architecture) program = from_binary(unit.binary);
    if (!program) {
      log_detail("{} does not take the stored binary; building from source",
                 target().device.name());
      program = from_source(unit.source);
    }
    return std::make_shared<DeviceCode>(std::move(program));
  }

  ProgramHandle from_source(const std::string& source) const {
    const char* text = source.c_str();
    cl_int status = CL_SUCCESS;
    ProgramHandle program =
        own(driver().clCreateProgramWithSource(context_, 1, &text, nullptr, &status),
            driver().clReleaseProgram);
    check(status, "create a program");
    status = build(program.get());
    if (status == CL_BUILD_PROGRAM_FAILURE) {
      fail(ErrorKind::Internal, "{} rejects the generated OpenCL C:\n{}", target().device.name(),
           query_text([&](auto... rest) {
             return driver().clGetProgramBuildInfo(program.get(), hardware_.id,
                                                   CL_PROGRAM_BUILD_LOG, rest...);
           }));
    }
    check(status, "build a program");
    return program;
  }

  BlockCache& pool() override { return buffers_; }
  void* native_context() const override { return context_; }
  void* native_stream() const override { return queue_; }
  void stop_loops() override { stop_host_statuses(context_); }

 private:
  std::unique_ptr<Queue> new_queue() override {
    return std::make_unique<DeviceQueue>(*this, hardware_);
  }

  cl_context create_context() const {
    cl_int status = CL_SUCCESS;
    const std::array<cl_context_properties, 3> properties = {
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(hardware_.platform), 0};
    cl_context context =
        driver().clCreateContext(properties.data(), 1, &hardware_.id, nullptr, nullptr, &status);
    check(status, "open an OpenCL device");
    return context;
  }

  cl_command_queue create_queue() const {
    cl_int status = CL_SUCCESS;
    cl_command_queue queue = driver().clCreateCommandQueue(context_, hardware_.id, 0, &status);
    check(status, "create a command queue");
    return queue;
  }

  void* acquire(int64_t bytes) const {
    if (bytes > hardware_.largest_buffer) {
      fail(ErrorKind::OutOfMemory, "an array of {} bytes is past {}'s limit of {} for one buffer",
           bytes, target().device.name(), hardware_.largest_buffer);
    }
    cl_int status = CL_SUCCESS;
    cl_mem buffer = driver().clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (status != CL_MEM_OBJECT_ALLOCATION_FAILURE) check(status, "allocate device memory");
    return buffer;
  }

  static void release(void* buffer, int64_t /*bytes*/) {
    if (is_alive()) driver().clReleaseMemObject(buffer_of(buffer));
  }

  cl_int build(cl_program program) const {
    const char* options = hardware_.divides_exactly
                              ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                              : "-cl-std=CL1.2 -w";
    return driver().clBuildProgram(program, 1, &hardware_.id, options, nullptr, nullptr);
  }

  // Null if the driver refuses it.
  ProgramHandle from_binary(const std::string& binary) const {
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    cl_int status = CL_SUCCESS;
    const ProgramHandle program =
        own(driver().clCreateProgramWithBinary(context_, 1, &hardware_.id, &size, &bytes, nullptr,
                                               &status),
            driver().clReleaseProgram);
    return status == CL_SUCCESS && build(program.get()) == CL_SUCCESS ? program : nullptr;
  }

  const Hardware& hardware_;
  cl_context context_;
  cl_command_queue queue_;
  BlockCache buffers_;
};

const Hardware& hardware_of(Device device) {
  std::string names;
  for (const Hardware& hardware : all_hardware()) {
    if (hardware.target.device == device) return hardware;
    names += (names.empty() ? "" : ", ") + hardware.target.device.name();
  }
  fail(ErrorKind::Device, "there is no {}; this machine has {}", device.name(), names);
}

DeviceContext& open(Device device) {
  const Hardware& hardware = hardware_of(device);
  static std::mutex mutex;
  static auto* const kContexts = new std::map<Device, DeviceContext*>;
  const std::lock_guard lock(mutex);
  DeviceContext*& context = (*kContexts)[device];
  if (context == nullptr) context = new DeviceContext(hardware);
  return *context;
}

}  // namespace

Context& context(Device device) { return open(device); }

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  for (const Hardware& hardware : all_hardware()) {
    devices.push_back({hardware.target.device, true, hardware.description});
  }
  return devices;
}

// Another device than the one compiled for builds the source, if it has all that was assumed.
int suitability(const format::Unit& unit) {
  const Target& assumed = unit.target;
  const Target& present = hardware_of(assumed.device).target;
  if (assumed.architecture == present.architecture || unit.source.empty()) return 10;
  for (const auto& [lacks, what] : {
           std::pair{assumed.has_f64 && !present.has_f64, "cl_khr_fp64"},
           {assumed.has_atomics64 && !present.has_atomics64, "cl_khr_int64_base_atomics"},
           {assumed.max_block > present.max_block, "the work-group size"},
           {assumed.shared_bytes > present.shared_bytes, "the local memory"},
           {assumed.max_parameters > present.max_parameters, "the room for kernel arguments"},
       }) {
    if (lacks) {
      fail(ErrorKind::Device, "{} lacks {} of the device compiled for, {}", assumed.device.name(),
           what, assumed.architecture);
    }
  }
  return 0;
}

std::string build(const format::Unit& unit) {
  const ProgramHandle program = open(unit.target.device).from_source(unit.source);
  size_t size = 0;
  check(driver().clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size,
                                  nullptr),
        "read a program's binary");
  std::string binary(size, '\0');
  char* bytes = binary.data();
  check(driver().clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof bytes,
                                  static_cast<void*>(&bytes), nullptr),
        "read a program's binary");
  return binary;
}

}  // namespace kiln::runtime::opencl
