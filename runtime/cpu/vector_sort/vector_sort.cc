// Highway includes this file once for each instruction set. Only its headers are used, so nothing
// has to be installed where a module runs.
#include "runtime/cpu/vector_sort/vector_sort.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#define VQSORT_ONLY_STATIC 1
#define HWY_DISABLE_PCLMUL_AES  // The levels of x86-64 do not promise them.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES))
#define HWY_TARGET_INCLUDE "runtime/cpu/vector_sort/vector_sort.cc"
#include <hwy/foreach_target.h>
// It must come first.
#include <hwy/contrib/sort/vqsort-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::runtime::cpu::HWY_NAMESPACE {
namespace {

template <typename Key>
void sort_keys(Key* keys, size_t count) {
#if HWY_TARGET == HWY_SSE2  // Too few instructions to gain from, and slow to compile.
  std::sort(keys, std::partition(keys, keys + count, [](Key key) { return !std::isnan(key); }));
#else
  hwy::HWY_NAMESPACE::VQSortStatic(keys, count, hwy::SortAscending());
#endif
}

}  // namespace
}  // namespace kiln::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace kiln::runtime::cpu {

template <typename Key>
void sort_keys(Key* keys, size_t count) {
#if HWY_ARCH_X86
  if (__builtin_cpu_supports("x86-64-v4")) return N_AVX3::sort_keys(keys, count);
  if (__builtin_cpu_supports("x86-64-v3")) return N_AVX2::sort_keys(keys, count);
#endif
  HWY_STATIC_DISPATCH(sort_keys)(keys, count);
}

template void sort_keys(int32_t*, size_t);
template void sort_keys(int64_t*, size_t);
template void sort_keys(float*, size_t);
template void sort_keys(double*, size_t);

}  // namespace kiln::runtime::cpu

#endif
