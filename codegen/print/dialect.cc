#include "codegen/print/dialect.h"

namespace kiln::codegen {
namespace {

constexpr Dialect kHost = {
    .preamble = R"(#define splat(Vector, x) ((x) - (Vector){})
#define convert(Vector, x) __builtin_convertvector(x, Vector)
using ParallelFor = void (*)(void (*)(void*, i64), void*, i64);

__attribute__((noinline, cold, unused)) static void report(Status* status, i32 check, i64 value) {
  if (__sync_bool_compare_and_swap(&status->check, 0, check)) status->value = value;
}
)",
    .function = "__attribute__((always_inline)) static inline",
    .bitcast = "__builtin_bit_cast({0}, {1})",
};

constexpr Dialect kCuda = {
    .preamble = R"(template <typename To, typename From>
__device__ __forceinline__ To bitcast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ __forceinline__ void report(Status* status, i32 check, i64 value) {
  if (atomicCAS(&status->check, 0, check) == 0) status->value = value;
}
)",
    .function = "__device__ __forceinline__",
    .bitcast = "bitcast<{0}>({1})",
    .kernel = "extern \"C\" __global__ __launch_bounds__({0}{1})",
    .outlined = "__device__ __noinline__",
    .shared_array = "__shared__ ",
    .thread = "threadIdx.x",
    .block = "blockIdx.x",
    .barrier = "__syncthreads();",
    .compare_and_swap32 = "atomicCAS({0}, {1}, {2})",
    .compare_and_swap64 = "atomicCAS((unsigned long long*){0}, {1}, {2})",
    .shuffle = "__shfl_xor_sync(~0u, {0}, {1})",
    .is_uniform = "__activemask() == ~0u && __all_sync(~0u, {0} == __shfl_sync(~0u, {0}, 0))",
    .warp = 32,
};

constexpr Dialect kOpenCl = {
    .preamble = R"(#pragma OPENCL FP_CONTRACT OFF
#define as_i8 as_char
#define as_i16 as_short
#define as_i32 as_int
#define as_i64 as_long
#define as_u8 as_uchar
#define as_u16 as_ushort
#define as_u32 as_uint
#define as_u64 as_ulong
#define as_f16 as_ushort
#define as_bf16 as_ushort
#define as_f32 as_float
#define as_f64 as_double

static inline void report(__global Status* status, i32 check, i64 value) {
  if (atomic_cmpxchg(&status->check, 0, check) == 0) status->value = value;
}
)",
    .function = "__attribute__((always_inline)) static inline",
    .bitcast = "as_{0}({1})",
    .kernel = "__kernel __attribute__((reqd_work_group_size({0}, 1, 1)))",
    .outlined = "__attribute__((always_inline)) static inline",
    .global_pointer = "__global ",
    .shared_pointer = "__local ",
    .shared_array = "__local ",
    .thread = "get_local_id(0)",
    .block = "get_group_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    .compare_and_swap32 = "atomic_cmpxchg({0}, {1}, {2})",
    .compare_and_swap64 = "atom_cmpxchg({0}, {1}, {2})",
};

}  // namespace

const Dialect& dialect_of(Backend backend) {
  return backend == Backend::Cpu ? kHost : backend == Backend::Cuda ? kCuda : kOpenCl;
}

}  // namespace kiln::codegen
