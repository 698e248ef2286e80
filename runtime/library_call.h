// A format::LibraryCall with its buffers and sizes looked up, as each back end takes it.
#pragma once

#include <climits>
#include <compare>

#include "base/fail.h"
#include "runtime/context.h"

namespace kiln::runtime {

// The elements of an operand or a result, in one item of the batch. The call must pass the lengths
// of all its axes.
inline int64_t element_count(const format::LibraryCall& call, const Frame& frame, size_t position) {
  const RoutineInfo row = info(call.routine);
  const size_t operands = row.operand_count();
  int64_t count = 1;
  for (const char axis :
       position < operands ? row.operands[position] : row.results[position - operands].axes) {
    count *= axis <= '9' ? axis - '0' : frame(call.sizes[1 + row.sizes.find(axis)]);
  }
  return count;
}

template <typename T>
class Operands {
 public:
  Operands(const format::LibraryCall& call, const Frame& frame) : call_(call), frame_(frame) {}

  template <typename Element = T>
  Element* buffer(int position) const {
    return static_cast<Element*>(frame_.buffers[call_.buffers[position]]);
  }
  int64_t batch() const { return frame_(call_.sizes[0]); }
  int64_t count(size_t position) const { return element_count(call_, frame_, position); }
  bool flag(int position) const { return call_.flags[position] != 0; }

  // The libraries count rows and columns in 32 bits.
  int size(int position) const {
    const int64_t value = frame_(call_.sizes[position]);
    if (value > INT_MAX) {
      fail(ErrorKind::Value, "a matrix has {} rows or columns; the limit is {}", value, INT_MAX);
    }
    return static_cast<int>(value);
  }

 private:
  const format::LibraryCall& call_;
  const Frame& frame_;
};

// Calls `run` with the Operands of the call's dtype.
template <typename Run>
void with_float_operands(const format::LibraryCall& call, const Frame& frame, Run run) {
  if (call.dtype == DType::F32) {
    run(Operands<float>(call, frame));
  } else {
    ensure(call.dtype == DType::F64, "a library routine takes f32 or f64");
    run(Operands<double>(call, frame));
  }
}

// The layout of a Routine::Matmul: leading dimensions, and elements from one matrix to the next.
struct MatmulShape {
  template <typename T>
  explicit MatmulShape(const Operands<T>& operands)
      : batch(operands.batch()),
        m(operands.size(1)),
        n(operands.size(2)),
        k(operands.size(3)),
        transpose_a(operands.flag(0)),
        transpose_b(operands.flag(1)),
        lead_a(transpose_a ? m : k),
        lead_b(transpose_b ? k : n),
        stride_a(operands.flag(2) ? 0 : int64_t{m} * k),
        stride_b(operands.flag(3) ? 0 : int64_t{k} * n),
        stride_c(int64_t{m} * n) {
    // With one right operand, the batch is just more rows.
    if (stride_b == 0 && stride_a != 0 && !transpose_a && batch * m <= INT_MAX) {
      m = static_cast<int>(batch * m);
      stride_c *= batch;
      batch = 1;
    }
  }

  int64_t batch;
  int m, n, k;
  bool transpose_a, transpose_b;
  int lead_a, lead_b;
  int64_t stride_a, stride_b, stride_c;
};

// The sizes of a convolution, or of either of its transposes.
struct Windows {
  struct Axis {
    int64_t input, taps, output, stride, padding, dilation;
    auto operator<=>(const Axis&) const = default;
  };

  Windows(const format::LibraryCall& call, const Frame& frame)
      : images(frame(call.sizes[1])),
        groups(frame(call.sizes[2])),
        channels(frame(call.sizes[3])),
        filters(frame(call.sizes[4])) {
    for (int i = 0; i < 3; ++i) {
      const auto size = [&](int field) { return frame(call.sizes[5 + 3 * field + i]); };
      axes[i] = {size(0), size(1), size(2), size(3), size(4), size(5)};
    }
  }

  int64_t volume(int64_t Axis::* size) const {
    return axes[0].*size * axes[1].*size * axes[2].*size;
  }
  double multiplications() const {
    return static_cast<double>(images * groups * filters * volume(&Axis::output)) *
           static_cast<double>(channels * volume(&Axis::taps));
  }
  auto operator<=>(const Windows&) const = default;

  int64_t images, groups, channels, filters;  // The last two are of one group.
  std::array<Axis, 3> axes{};
};

}  // namespace kiln::runtime
