// The OpenCL ICD loader, opened on first need.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>

#include "base/shared_library.h"
#include "base/target.h"

namespace kiln::runtime::opencl {

struct Driver {
  SharedLibrary library{{"libOpenCL.so.1"},
                        "install an OpenCL ICD loader and your device's driver, or choose another "
                        "device"};
  KILN_IMPORT(clGetPlatformIDs);
  KILN_IMPORT(clGetPlatformInfo);
  KILN_IMPORT(clGetDeviceIDs);
  KILN_IMPORT(clGetDeviceInfo);
  KILN_IMPORT(clCreateContext);
  KILN_IMPORT(clCreateCommandQueue);
  KILN_IMPORT(clCreateBuffer);
  KILN_IMPORT(clReleaseMemObject);
  KILN_IMPORT(clGetMemObjectInfo);
  KILN_IMPORT(clSetMemObjectDestructorCallback);
  KILN_IMPORT(clCreateProgramWithSource);
  KILN_IMPORT(clCreateProgramWithBinary);
  KILN_IMPORT(clBuildProgram);
  KILN_IMPORT(clGetProgramInfo);
  KILN_IMPORT(clGetProgramBuildInfo);
  KILN_IMPORT(clReleaseProgram);
  KILN_IMPORT(clCreateKernel);
  KILN_IMPORT(clReleaseKernel);
  KILN_IMPORT(clSetKernelArg);
  KILN_IMPORT(clEnqueueNDRangeKernel);
  KILN_IMPORT(clEnqueueCopyBuffer);
  KILN_IMPORT(clEnqueueReadBuffer);
  KILN_IMPORT(clEnqueueWriteBuffer);
  KILN_IMPORT(clEnqueueFillBuffer);
  KILN_IMPORT(clEnqueueMarkerWithWaitList);
  KILN_IMPORT(clGetEventInfo);
  KILN_IMPORT(clReleaseEvent);
  KILN_IMPORT(clFlush);
  KILN_IMPORT(clFinish);
};

// A Device error if there is no loader, or if OpenCL was started before a fork.
const Driver& driver();

// False in a forked child, and once the process has begun to exit: there nothing may be released.
bool is_alive();

// Throws unless `status` is success. `action` completes "could not ...".
void check(cl_int status, const char* action);

// Shared ownership of a handle.
template <typename Object>
std::shared_ptr<Object> own(Object* handle, cl_int (*release)(Object*)) {
  return {handle, [release](Object* object) {
            if (object != nullptr && is_alive()) release(object);
          }};
}

// Calls `query(size, data, size_needed)`, as clGet...Info, once for the size and once for the text.
template <typename Query>
std::string query_text(Query query) {
  size_t size = 0;
  check(query(0, nullptr, &size), "query OpenCL");
  std::string text(size, '\0');
  check(query(size, text.data(), nullptr), "query OpenCL");
  return text.substr(0, text.find('\0'));
}

// What Kiln asks of a device once.
struct Hardware {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  Target target;
  std::string description;
  int64_t memory_bytes = 0, largest_buffer = 0;
  bool divides_exactly = false;
  bool shares_host_memory = false;
};

// Of all platforms. A Device error if there is none.
const std::vector<Hardware>& all_hardware();

}  // namespace kiln::runtime::opencl
