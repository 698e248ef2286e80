// Each axis is one pass, which transforms as many lines at once as a vector has lanes. The inverse
// is the forward transform between two conjugations.
#include "runtime/cpu/fourier.h"

#include <cstring>
#include <map>

#include "runtime/cpu/butterflies.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cpu/vectors.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

// Up to this length, the two buffers of a vector of lines fit in the second cache.
constexpr int64_t kLongestWholeLine = 4096;
constexpr int64_t kShortestFoldedLine = 256;
constexpr int64_t kFewestLanes = 4;
constexpr int64_t kPointsPerTask = 8192;

// Each thread keeps the tables of its latest lengths.
template <typename Table>
std::shared_ptr<const Table> kept(int64_t n) {
  constexpr size_t kMostKept = 16;
  thread_local std::map<int64_t, std::shared_ptr<const Table>> tables;
  if (tables.size() >= kMostKept && !tables.contains(n)) tables.clear();
  std::shared_ptr<const Table>& table = tables[n];
  if (!table) table = std::make_shared<Table>(n);
  return table;
}

// The largest factor that is no more than the square root.
int64_t fold_of(int64_t n) {
  auto rows = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % rows != 0) --rows;
  return rows;
}

// For a line that is folded into a matrix: the root for each row times column.
template <typename T>
struct FoldRoots : std::vector<Complex<T>> {
  explicit FoldRoots(int64_t n) {
    const int64_t columns = n / fold_of(n);
    for (int64_t i = 0; i < n; ++i) this->push_back(root<T>(i / columns * (i % columns), n));
  }
};

template <typename T>
struct HalfRoots : std::vector<Complex<T>> {
  explicit HalfRoots(int64_t n) {
    for (int64_t k = 0; k <= n / 2; ++k) this->push_back(root<T>(k, n));
  }
};

// Line (outer, inner) has its element j at outer * `outer` + inner * `inner` + j * `step`.
struct Strides {
  int64_t outer, inner, step;
};

template <typename T>
struct Pass {
  int64_t outer, inner, n;
  const Complex<T>* from;
  Strides read;
  Complex<T>* to;
  Strides write;
  bool conjugates_before = false, conjugates_after = false;
  // For a real signal, whose neighbours stand in pairs as n complex numbers.
  Routine routine = Routine::Fourier;
  const Complex<T>* roots = nullptr;  // Its HalfRoots, or else FoldRoots to multiply the result by.
};

// Some lines of a pass, one in each lane. Lanes beyond the last line repeat it.
template <typename T, int kLanes>
class Bundle {
 public:
  using V = VectorOf<T, kLanes * sizeof(T)>::Type;

  Bundle(const Pass<T>& pass, int64_t first, const Strides& strides) : step_(strides.step) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t line = std::min(first + lane, pass.outer * pass.inner - 1);
      starts_[lane] = line / pass.inner * strides.outer + line % pass.inner * strides.inner;
      are_neighbours_ &= starts_[lane] == starts_[0] + lane;
    }
  }

  void load(const Complex<T>* array, int64_t count, bool conjugates, Complex<V>* x) const {
    if (!are_neighbours_) {
      for_each_element(count, [&](int64_t own, int64_t at) {
        std::memcpy(reinterpret_cast<T*>(x) + 2 * own, array + at, sizeof(Complex<T>));
      });
    }
    for (int64_t j = 0; j < count; ++j) {
      Complex<V> pairs;
      std::memcpy(&pairs,
                  are_neighbours_ ? array + starts_[0] + j * step_ : static_cast<void*>(x + j),
                  sizeof pairs);
      separate(pairs, x[j], std::make_index_sequence<kLanes>());
      if (conjugates) x[j].im = -x[j].im;
    }
  }

  void store(Complex<T>* array, int64_t count, bool conjugates, Complex<V>* x) const {
    for (int64_t j = 0; j < count; ++j) {
      Complex<V> pairs;
      interleave(conjugates ? x[j].conjugate() : x[j], pairs, std::make_index_sequence<kLanes>());
      std::memcpy(are_neighbours_ ? array + starts_[0] + j * step_ : static_cast<void*>(x + j),
                  &pairs, sizeof pairs);
    }
    if (are_neighbours_) return;
    for_each_element(count, [&](int64_t own, int64_t at) {
      std::memcpy(array + at, reinterpret_cast<T*>(x) + 2 * own, sizeof(Complex<T>));
    });
  }

 private:
  // A cache line of each lane at a time, since the lanes' lines often share a set.
  void for_each_element(int64_t count, auto visit) const {
    constexpr int64_t kRun = 8;
    const int64_t whole = count / kRun * kRun, step = step_;
    for (int64_t first = 0; first < whole; first += kRun) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t start = starts_[lane] + first * step;
#pragma GCC unroll 8
        for (int64_t j = 0; j < kRun; ++j) visit((first + j) * kLanes + lane, start + j * step);
      }
    }
    for (int64_t j = whole; j < count; ++j) {
      for (int lane = 0; lane < kLanes; ++lane) visit(j * kLanes + lane, starts_[lane] + j * step);
    }
  }

  template <size_t... kLane>
  static void separate(const Complex<V>& pairs, Complex<V>& z, std::index_sequence<kLane...>) {
    z.re = __builtin_shufflevector(pairs.re, pairs.im, (2 * kLane)...);
    z.im = __builtin_shufflevector(pairs.re, pairs.im, (2 * kLane + 1)...);
  }

  template <size_t... kLane>
  static void interleave(const Complex<V>& z, Complex<V>& pairs, std::index_sequence<kLane...>) {
    pairs.re = __builtin_shufflevector(z.re, z.im, (kLane / 2 + kLane % 2 * kLanes)...);
    pairs.im = __builtin_shufflevector(z.re, z.im,
                                       ((kLanes + kLane) / 2 + (kLanes + kLane) % 2 * kLanes)...);
  }

  int64_t starts_[kLanes], step_;
  bool are_neighbours_ = true;
};

// Between half the spectrum of a real signal and the transform of its pairs. `z` has n + 1 numbers,
// and the inverse gives the conjugate.
template <typename T, typename V>
void untangle(Complex<V>* z, Complex<V>* y, int64_t n, const Complex<T>* roots, bool is_inverse) {
  if (is_inverse) {
    z[0].im = z[n].im = V{};
  } else {
    z[n] = z[0];
  }
  for (int64_t k = 0; k <= n; ++k) {
    const Complex<V> own = is_inverse ? z[k].conjugate() : z[k];
    const Complex<V> mirror = is_inverse ? z[n - k] : z[n - k].conjugate();
    y[k] = (own + mirror + (own - mirror).turned() * roots[k]).scaled(is_inverse ? T{1} : T{0.5});
  }
}

// `memory` holds two buffers of `room` numbers.
template <typename T, int kLanes>
void run_bundle(const Pass<T>& pass, const LinePlan<T>& plan, int64_t first, void* memory,
                int64_t room) {
  using Lines = Bundle<T, kLanes>;
  auto *x = static_cast<Complex<typename Lines::V>*>(memory), *spare = x + room;
  const bool from_half = pass.routine == Routine::InverseRealFourier;
  const bool to_half = pass.routine == Routine::RealFourier;
  Lines(pass, first, pass.read)
      .load(pass.from, pass.n + from_half, pass.conjugates_before, from_half ? spare : x);
  if (from_half) untangle(spare, x, pass.n, pass.roots, true);
  if (plan.run(x, spare) != x) std::swap(x, spare);
  if (to_half) {
    untangle(x, spare, pass.n, pass.roots, false);
    x = spare;
  } else if (!from_half && pass.roots != nullptr) {
    Lines(pass, first, {0, 1, pass.inner}).load(pass.roots, pass.n, false, spare);
    for (int64_t j = 0; j < pass.n; ++j) x[j] = x[j] * spare[j];
  }
  Lines(pass, first, pass.write).store(pass.to, pass.n + to_half, pass.conjugates_after, x);
}

template <typename T>
void run(const Pass<T>& pass) {
  const auto plan = kept<LinePlan<T>>(pass.n);
  const int64_t lines = pass.outer * pass.inner, room = plan->room() + 1;
  const bool is_narrow = lines < kFewestLanes || room > 16 * kLongestWholeLine;
  const int64_t lanes = is_narrow ? 1 : widest_vector_bytes() / int64_t{sizeof(T)};
  const int64_t bundles = (lines + lanes - 1) / lanes,
                bytes = 4 * room * lanes * int64_t{sizeof(T)};
  const int64_t tasks =
      std::min({bundles, lines * pass.n / kPointsPerTask + 1, int64_t{thread_count()}});
  const Memory memory = allocate_memory(tasks * bytes);
  parallel_each(tasks, [&](int64_t task) {
    void* own = static_cast<char*>(memory.get()) + task * bytes;
    for (int64_t i = bundles * task / tasks; i < bundles * (task + 1) / tasks; ++i) {
      if (is_narrow) {
        run_bundle<T, 1>(pass, *plan, i, own, room);
        continue;
      }
      with_widest_vectors([&]<int kBytes> {
        run_bundle<T, kBytes / sizeof(T)>(pass, *plan, i * lanes, own, room);
      });
    }
  });
}

// Whether lines are too few or too long to be a vector's lanes, and can be folded into matrices.
bool should_fold(int64_t lines, int64_t n) {
  return (n > kLongestWholeLine || (lines < kFewestLanes && n >= kShortestFoldedLine)) &&
         fold_of(n) >= kFewestLanes;
}

// Along the middle axis of [outer, n, inner]. `from` may be `to`.
template <typename T>
void transform_axis(const Complex<T>* from, Complex<T>* to, int64_t outer, int64_t n, int64_t inner,
                    bool is_inverse) {
  if (inner > 1 || !should_fold(outer, n)) {
    const Strides strides = {n * inner, 1, inner};
    return run<T>({outer, inner, n, from, strides, to, strides, is_inverse, is_inverse});
  }
  const int64_t rows = fold_of(n), columns = n / rows;
  const Memory memory = allocate_memory(outer * n * int64_t{sizeof(Complex<T>)});
  auto* matrices = static_cast<Complex<T>*>(memory.get());
  const Strides down = {n, 1, columns};
  run<T>({outer, columns, rows, from, down, matrices, down, is_inverse, false, Routine::Fourier,
          kept<FoldRoots<T>>(n)->data()});
  run<T>({outer, rows, columns, matrices, {n, columns, 1}, to, {n, 1, rows}, false, is_inverse});
}

// Between lines of n real numbers and the first halves of their spectra.
template <typename T>
void transform_real(Routine routine, T* signal, Complex<T>* half, int64_t lines, int64_t n) {
  const bool is_inverse = routine == Routine::InverseRealFourier;
  const int64_t h = n / 2 + 1;
  if (n % 2 == 0 && !should_fold(lines, n / 2)) {
    Pass<T> pass = {lines,         1,      n / 2,     reinterpret_cast<Complex<T>*>(signal),
                    {n / 2, 0, 1}, half,   {h, 0, 1}, false,
                    is_inverse,    routine};
    if (is_inverse) {
      pass.from = std::exchange(pass.to, reinterpret_cast<Complex<T>*>(signal));
      std::swap(pass.read, pass.write);
    }
    const auto roots = kept<HalfRoots<T>>(n);
    pass.roots = roots->data();
    return run(pass);
  }
  const Memory memory = allocate_memory(lines * n * int64_t{sizeof(Complex<T>)});
  auto* whole = static_cast<Complex<T>*>(memory.get());
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t j = 0; j < n; ++j) {
      Complex<T>& own = whole[line * n + j];
      if (!is_inverse) own = {signal[line * n + j], 0};
      if (is_inverse) own = j < h ? half[line * h + j] : half[line * h + n - j].conjugate();
      if (j == 0 || 2 * j == n) own.im = 0;
    }
  }
  transform_axis(whole, whole, lines, n, 1, is_inverse);
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t j = 0; j < n && is_inverse; ++j) signal[line * n + j] = whole[line * n + j].re;
    if (!is_inverse) std::copy_n(whole + line * n, h, half + line * h);
  }
}

template <typename T>
void transform(Routine routine, const Operands<T>& operands) {
  const int64_t batch = operands.batch(), a = operands.size(1), b = operands.size(2);
  const int64_t n = operands.size(3), last = routine == Routine::Fourier ? n : n / 2 + 1;
  if (batch * a * b * n == 0) return;
  auto *from = operands.template buffer<Complex<T>>(0),
       *to = operands.template buffer<Complex<T>>(1);
  const bool is_inverse =
      routine == Routine::Fourier ? operands.flag(0) : routine == Routine::InverseRealFourier;
  Memory memory;
  if (routine == Routine::Fourier) {
    transform_axis(std::exchange(from, to), to, batch * a * b, n, 1, is_inverse);
  } else if (!is_inverse) {
    transform_real(routine, operands.buffer(0), from = to, batch * a * b, n);
  } else if (a * b > 1) {
    memory = allocate_memory(batch * a * b * last * int64_t{sizeof(Complex<T>)});
    to = static_cast<Complex<T>*>(memory.get());
  }
  if (b > 1) transform_axis(std::exchange(from, to), to, batch * a, b, last, is_inverse);
  if (a > 1) transform_axis(std::exchange(from, to), to, batch, a, b * last, is_inverse);
  if (routine == Routine::InverseRealFourier)
    transform_real(routine, operands.buffer(1), from, batch * a * b, n);
}

}  // namespace

void transform(const format::LibraryCall& call, const Frame& frame) {
  with_float_operands(call, frame,
                      [&](const auto& operands) { transform(call.routine, operands); });
}

}  // namespace kiln::runtime::cpu
