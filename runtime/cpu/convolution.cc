// All three routines are one matrix product, whose left factor is never stored: its element (i, j)
// is that of a padded array at the sum of an offset for i and one for j.
#include "runtime/cpu/convolution.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/memory.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cpu/vectors.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

using Axis = Windows::Axis;
using Offsets = std::vector<int64_t>;
using Triple = std::array<int64_t, 3>;

constexpr int kRowsAtOnce = 6;        // With four vectors of columns, they fill the registers.
constexpr int64_t kRowsPerTask = 96;  // Their sums stay in the first cache,
constexpr int64_t kTermsAtOnce = 96;  // and so do these rows of the right factor.
constexpr int64_t kEnoughTasks = 64;
constexpr int64_t kFewestTermsPerTask = 2048;

int64_t divide_up(int64_t count, int64_t each) { return (count + each - 1) / each; }

Offsets steps(int64_t count, int64_t step, int64_t first = 0) {
  Offsets offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = first + i * step;
  return offsets;
}

// Each of the first with each of the second.
Offsets operator*(const Offsets& outer, const Offsets& inner) {
  Offsets offsets(outer.size() * inner.size());
  for (auto next = offsets.begin(); const int64_t start : outer)
    next = std::ranges::transform(inner, next, [&](int64_t own) { return start + own; }).out;
  return offsets;
}

// For each group g: c[g, c_rows[i] + k * c_step] is the sum over j of
// a[g, a_rows[i] + a_terms[j]] * b[g, b_terms[j] + k * b_step].
struct Layout {
  int64_t groups, columns, a_group, b_group, c_group, b_step, c_step;
  Offsets a_rows, c_rows, a_terms, b_terms;
};

template <typename T>
class Product {
 public:
  Product(const Layout& layout, const T* a, const T* b, T* c)
      : layout_(layout), a_(a), b_(b), c_(c) {}

  void run() {
    const int64_t tiles = layout_.groups * panels_ * blocks_;
    if (tiles == 0) return;
    const int64_t runs = divide_up(terms_, kFewestTermsPerTask);
    const Memory packed = allocate_memory(layout_.groups * panels_ * terms_ * width_ * kSize);
    packed_ = static_cast<T*>(packed.get());
    parallel_each(layout_.groups * panels_ * runs, [&](int64_t i) { pack(i / runs, i % runs); });
    // A filter has few elements and long sums, so those are cut into parts.
    const int64_t parts = std::clamp<int64_t>(runs, 1, divide_up(kEnoughTasks, tiles));
    const Memory memory = allocate_memory(parts > 1 ? tiles * parts * area_ * kSize : 0);
    T* const partial = static_cast<T*>(memory.get());
    parallel_each(tiles * parts, [&](int64_t task) {
      alignas(64) T own[kRowsPerTask * 256 / sizeof(T)];
      const int64_t part = task % parts;
      add_up(task / parts, terms_ * part / parts, terms_ * (part + 1) / parts,
             parts > 1 ? partial + task * area_ : own);
      if (parts == 1) write(task, own);
    });
    parallel_each(parts > 1 ? tiles : 0, [&](int64_t tile) {
      T* sums = partial + tile * parts * area_;
      for (int64_t part = 1; part < parts; ++part)
        std::transform(sums, sums + area_, sums + part * area_, sums, std::plus());
      write(tile, sums);
    });
  }

 private:
  static constexpr int64_t kSize = sizeof(T);

  int64_t first_column(int64_t panel) const { return panel % panels_ * width_; }
  int64_t columns_in(int64_t panel) const {
    return std::min(width_, layout_.columns - first_column(panel));
  }

  void pack(int64_t panel, int64_t run) const {
    constexpr int64_t kStrip = 32;
    const T* b = b_ + panel / panels_ * layout_.b_group + first_column(panel) * layout_.b_step;
    T* to = packed_ + panel * terms_ * width_;
    const int64_t end = std::min(terms_, (run + 1) * kFewestTermsPerTask), used = columns_in(panel);
    for (int64_t first = run * kFewestTermsPerTask; first < end; first += kStrip) {
      const int64_t last = std::min(first + kStrip, end);
      if (used < width_) std::fill(to + first * width_, to + last * width_, T{0});
      for (int64_t k = 0; k < used; ++k) {
        const T* column = b + k * layout_.b_step;
        for (int64_t j = first; j < last; ++j) to[j * width_ + k] = column[layout_.b_terms[j]];
      }
    }
  }

  template <int kBytes, int kVectors>
  void add_terms(const T* const (&rows)[kRowsAtOnce], const T* panel, int64_t first, int64_t end,
                 T* sums) const {
    using V = VectorOf<T, kBytes>::Type;
    V totals[kRowsAtOnce][kVectors] = {};
    const int64_t* offsets = layout_.a_terms.data();
    for (int64_t j = first; j < end; ++j) {
      const V* b = reinterpret_cast<const V*>(panel) + j * kVectors;
#pragma GCC unroll 6
      for (int i = 0; i < kRowsAtOnce; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) totals[i][v] += rows[i][offsets[j]] * b[v];
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRowsAtOnce * kVectors; ++i)
      reinterpret_cast<V*>(sums)[i] += totals[i / kVectors][i % kVectors];
  }

  void add_up(int64_t tile, int64_t first, int64_t end, T* sums) const {
    const int64_t panel = tile / blocks_, top = tile % blocks_ * kRowsPerTask;
    const T *a = a_ + panel / panels_ * layout_.a_group, *b = packed_ + panel * terms_ * width_;
    std::fill_n(sums, area_, T{0});
    with_widest_vectors([&]<int kBytes> {
      for (int64_t j = first; j < end; j += kTermsAtOnce) {
        for (int64_t row = top; row < std::min(top + kRowsPerTask, rows_); row += kRowsAtOnce) {
          const T* starts[kRowsAtOnce];
          for (int i = 0; i < kRowsAtOnce; ++i)
            starts[i] = a + layout_.a_rows[std::min(row + i, rows_ - 1)];
          const int64_t last = std::min(j + kTermsAtOnce, end);
          T* own = sums + (row - top) * width_;
          if (width_ * kSize == 4 * kBytes) {
            add_terms<kBytes, 4>(starts, b, j, last, own);
          } else {
            add_terms<kBytes, 2>(starts, b, j, last, own);
          }
        }
      }
    });
  }

  void write(int64_t tile, const T* sums) const {
    const int64_t panel = tile / blocks_, top = tile % blocks_ * kRowsPerTask;
    const int64_t count = std::min(kRowsPerTask, rows_ - top), width = width_;
    const int64_t* offsets = layout_.c_rows.data() + top;
    for (int64_t k = 0; k < columns_in(panel); ++k) {
      T* c = c_ + panel / panels_ * layout_.c_group + (first_column(panel) + k) * layout_.c_step;
      for (int64_t i = 0; i < count; ++i) c[offsets[i]] = sums[i * width + k];
    }
  }

  const Layout& layout_;
  const T *a_, *b_;
  T *c_, *packed_ = nullptr;  // The right factor, in panels of `width_` columns.
  const int64_t rows_ = std::ssize(layout_.a_rows), terms_ = std::ssize(layout_.a_terms);
  const int64_t lanes_ = widest_vector_bytes() / kSize;
  const int64_t width_ =
      lanes_ * (host_processor().vector_registers == 32 && layout_.columns > 2 * lanes_ ? 4 : 2);
  const int64_t panels_ = divide_up(layout_.columns, width_),
                blocks_ = divide_up(rows_, kRowsPerTask);
  const int64_t area_ = kRowsPerTask * width_;
};

Triple strides_of(const Triple& lengths) { return {lengths[1] * lengths[2], lengths[2], 1}; }

// Volumes with zeros around them, so that no window needs a test.
template <typename T>
struct Padded {
  Padded(const T* x, int64_t count, const Triple& own, const Triple& before, const Triple& least) {
    Triple lengths;
    for (int i = 0; i < 3; ++i) lengths[i] = std::max(before[i] + own[i], least[i]);
    strides = strides_of(lengths), volume = lengths[0] * strides[0], data = x;
    if (lengths == own) return;
    memory = allocate_memory(count * volume * int64_t{sizeof(T)});
    T* const copy = static_cast<T*>(memory.get());
    const int64_t tasks = std::min(count, kEnoughTasks), lines = own[0] * own[1];
    parallel_each(tasks, [&](int64_t task) {
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
        std::fill_n(copy + i * volume, volume, T{0});
        for (int64_t line = 0; line < lines; ++line) {
          std::copy_n(x + (i * lines + line) * own[2], own[2],
                      copy + i * volume + (before[0] + line / own[1]) * strides[0] +
                          (before[1] + line % own[1]) * strides[1] + before[2]);
        }
      }
    });
    data = copy;
  }

  Memory memory;
  const T* data;
  Triple strides;
  int64_t volume;
};

Triple each_axis(const Windows& windows, auto size) {
  return {std::invoke(size, windows.axes[0]), std::invoke(size, windows.axes[1]),
          std::invoke(size, windows.axes[2])};
}

// The convolution, and its transpose in the filter, which exchanges the rows and the terms.
template <typename T>
void from_input(const Windows& windows, bool gives_filter, const Operands<T>& operands) {
  const auto& [images, groups, channels, filters, axes] = windows;
  const Padded x(operands.buffer(0), images * groups * channels, each_axis(windows, &Axis::input),
                 each_axis(windows, &Axis::padding), each_axis(windows, [](const Axis& axis) {
                   return (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
                 }));
  const int64_t outputs = windows.volume(&Axis::output),
                size = channels * windows.volume(&Axis::taps);
  Layout layout = {groups,
                   filters,
                   channels * x.volume,
                   filters * size,
                   filters * outputs,
                   size,
                   outputs,
                   steps(images, groups * channels * x.volume),
                   steps(images, groups * filters * outputs) * steps(outputs, 1),
                   steps(channels, x.volume),
                   steps(size, 1)};
  for (int i = 0; i < 3; ++i) {
    layout.a_rows = layout.a_rows * steps(axes[i].output, axes[i].stride * x.strides[i]);
    layout.a_terms = layout.a_terms * steps(axes[i].taps, axes[i].dilation * x.strides[i]);
  }
  if (gives_filter) {
    std::swap(layout.a_rows, layout.a_terms), std::swap(layout.c_rows, layout.b_terms);
    std::swap(layout.b_group, layout.c_group), std::swap(layout.b_step, layout.c_step);
  }
  Product(layout, x.data, operands.buffer(1), operands.buffer(2)).run();
}

// Positions of the input that lie a stride apart meet the same taps, and make one product.
template <typename T>
void to_input(const Windows& windows, const Operands<T>& operands) {
  const auto& [images, groups, channels, filters, axes] = windows;
  const auto reach = [](const Axis& axis) { return (axis.taps - 1) * axis.dilation / axis.stride; };
  const Padded y(operands.buffer(1), images * groups * filters, each_axis(windows, &Axis::output),
                 each_axis(windows, reach), each_axis(windows, [&](const Axis& axis) {
                   return reach(axis) + (axis.input - 1 + axis.padding) / axis.stride + 1;
                 }));
  const int64_t inputs = windows.volume(&Axis::input), taps = windows.volume(&Axis::taps);
  const Triple x_strides = strides_of(each_axis(windows, &Axis::input));
  const Triple w_strides = strides_of(each_axis(windows, &Axis::taps));
  const Triple phases =
      each_axis(windows, [](const Axis& axis) { return std::min(axis.stride, axis.input); });
  for (int64_t phase = 0; phase < phases[0] * phases[1] * phases[2]; ++phase) {
    Layout layout = {groups,
                     channels,
                     filters * y.volume,
                     filters * channels * taps,
                     channels * inputs,
                     taps,
                     inputs,
                     steps(images, groups * filters * y.volume),
                     steps(images, groups * channels * inputs),
                     steps(filters, y.volume),
                     steps(filters, channels * taps)};
    for (int i = 0; i < 3; ++i) {
      const Axis& axis = axes[i];
      const int64_t first = phase / strides_of(phases)[i] % phases[i];
      const int64_t count = divide_up(axis.input - first, axis.stride);
      Offsets in_y, in_w;
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t shifted = first + axis.padding - tap * axis.dilation;
        if (shifted % axis.stride != 0) continue;
        in_y.push_back((reach(axis) + shifted / axis.stride) * y.strides[i]);
        in_w.push_back(tap * w_strides[i]);
      }
      layout.a_rows = layout.a_rows * steps(count, y.strides[i]);
      layout.c_rows =
          layout.c_rows * steps(count, axis.stride * x_strides[i], first * x_strides[i]);
      layout.a_terms = layout.a_terms * in_y, layout.b_terms = layout.b_terms * in_w;
    }
    Product(layout, y.data, operands.buffer(0), operands.buffer(2)).run();
  }
}

}  // namespace

void convolve(const format::LibraryCall& call, const Frame& frame) {
  const Windows windows(call, frame);
  if (element_count(call, frame, 2) == 0) return;
  with_float_operands(call, frame, [&](const auto& operands) {
    if (call.routine == Routine::ConvolutionInput) return to_input(windows, operands);
    from_input(windows, call.routine == Routine::ConvolutionFilter, operands);
  });
}

}  // namespace kiln::runtime::cpu
