// Highway includes this file once for each instruction set. Only its headers are used, so nothing
// has to be installed where a module runs.
#include "runtime/cpu/vector_sort/vector_sort.h"

#include <algorithm>
#include <type_traits>

#define VQSORT_ONLY_STATIC 1
#define HWY_DISABLE_PCLMUL_AES  // The levels of x86-64 do not promise them.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2))
#define HWY_TARGET_INCLUDE "runtime/cpu/vector_sort/vector_sort.cc"
#include <hwy/foreach_target.h>
// It must come first.
#include <hwy/contrib/sort/vqsort-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::runtime::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Key>
HWY_NOINLINE void sort_keys(Key* keys, size_t count) {
#if HWY_TARGET == HWY_SSE2  // Too few instructions to gain from, and slow to compile.
  std::sort(keys, keys + count);
#else
  hn::VQSortStatic(keys, count, hwy::SortAscending());
#endif
}

// The keys are signed, which AVX2 compares soonest. Flipping the magnitude of a negative float puts
// it in order. Negative NaNs then come first, and a subtraction wraps them round to the end.
template <typename Key>
bool sort_bits(const Key* from, Key* to, size_t count, KeyKind kind) {
  using Real = hwy::MakeFloat<Key>;
  constexpr Key kSign = hwy::SignMask<Real>();
  const hn::ScalableTag<Key> d;
  const hn::RebindToSigned<decltype(d)> signs;
  const size_t lanes = hn::Lanes(d);
  const bool is_float = kind == KeyKind::Float;
  const auto always = hn::Set(d, kind == KeyKind::Unsigned ? kSign : 0);
  const auto if_negative = hn::Set(d, is_float ? ~kSign : 0);
  const auto nans = hn::Set(d, is_float ? hwy::MantissaMask<Real>() : 0);
  const auto flipped = [&](auto bits) HWY_ATTR {
    const auto is_negative = hn::BitCast(d, hn::BroadcastSignBit(hn::BitCast(signs, bits)));
    return hn::Xor(bits, hn::And(is_negative, if_negative));
  };
  auto is_tie = hn::MaskFalse(d);
  const auto to_key = [&](auto bits) HWY_ATTR {
    const auto is_nan =
        hn::Gt(hn::AndNot(hn::Set(d, kSign), bits), hn::Set(d, hwy::ExponentMask<Real>()));
    is_tie = hn::Or(is_tie, hn::Or(is_nan, hn::Eq(bits, hn::Set(d, kSign))));
    return hn::Sub(hn::Xor(flipped(bits), always), nans);
  };
  const auto from_key = [&](auto key)
                            HWY_ATTR { return flipped(hn::Xor(hn::Add(key, nans), always)); };
  const auto transform = [&](const Key* source, const auto& map) HWY_ATTR {
    size_t i = 0;
    for (; i + lanes <= count; i += lanes) hn::StoreU(map(hn::LoadU(d, source + i)), d, to + i);
    if (i < count) hn::StoreN(map(hn::LoadN(d, source + i, count - i)), d, to + i, count - i);
  };
  transform(from, to_key);
  sort_keys(reinterpret_cast<std::make_signed_t<Key>*>(to), count);
  transform(to, from_key);
  return !hn::AllFalse(d, is_tie);
}

}  // namespace
}  // namespace kiln::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace kiln::runtime::cpu {

#define KILN_FOR_HOST(call)                             \
  (__builtin_cpu_supports("x86-64-v4")   ? N_AVX3::call \
   : __builtin_cpu_supports("x86-64-v3") ? N_AVX2::call \
                                         : N_SSE2::call)

void sort_keys(int64_t* keys, size_t count) { KILN_FOR_HOST(sort_keys(keys, count)); }

bool sort_bits(const uint32_t* from, uint32_t* to, size_t count, KeyKind kind) {
  return KILN_FOR_HOST(sort_bits(from, to, count, kind));
}
bool sort_bits(const uint64_t* from, uint64_t* to, size_t count, KeyKind kind) {
  return KILN_FOR_HOST(sort_bits(from, to, count, kind));
}

}  // namespace kiln::runtime::cpu

#endif
