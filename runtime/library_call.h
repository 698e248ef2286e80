// A format::LibraryCall with its buffers and sizes looked up, as each back end takes it.
#pragma once

#include <climits>

#include "base/fail.h"
#include "runtime/context.h"

namespace kiln::runtime {

template <typename T>
class Operands {
 public:
  Operands(const format::LibraryCall& call, const Frame& frame) : call_(call), frame_(frame) {}

  template <typename Element = T>
  Element* buffer(int position) const {
    return static_cast<Element*>(frame_.buffers[call_.buffers[position]]);
  }
  int64_t batch() const { return frame_(call_.sizes[0]); }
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

}  // namespace kiln::runtime
