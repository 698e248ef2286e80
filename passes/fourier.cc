#include "passes/fourier.h"

#include <bit>
#include <numbers>

#include "base/roots.h"
#include "ir/bodies.h"
#include "ir/primitives.h"

namespace kiln::passes {
namespace {

// A transform of up to so many points is one sum, which fuses with what is around it.
constexpr int64_t kMostFusedPoints = 8;
// A step costs this many terms for each point, and a pass over memory.
constexpr int64_t kLargestUsualRadix = 16;
// Beyond this prime, the three transforms of Bluestein's method cost less than its one sum.
constexpr int64_t kLargestRadix = 127;

// exp(-2 pi i turns(row, column) / n), in the dtype of `z`.
Value roots(const Value& z, int64_t rows, int64_t columns, int64_t n, auto turns) {
  const DType dtype = real_dtype(z.dtype());
  std::string re, im;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const auto [x, y] = unit_root(turns(i / columns, i % columns), n);
    re += ir::Scalar::of(x).cast(dtype).bytes(), im += ir::Scalar::of(y).cast(dtype).bytes();
  }
  return complex(z.graph().constant(dtype, {rows, columns}, re.data()),
                 z.graph().constant(dtype, {rows, columns}, im.data()));
}

Value transform_rows(const Value& z);

// As a convolution with a chirp, by transforms whose length is a power of two.
Value by_chirp(const Value& z, int64_t n) {
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const auto square = [&](int64_t, int64_t j) {
    return static_cast<int64_t>(static_cast<__int128>(j) * j % (2 * n));
  };
  const Value chirp = roots(z, 1, n, 2 * n, square);
  const Value gap = z.graph().zeros({1, length - 2 * n + 1}, z.dtype());
  const Value filter =
      conj(concatenate({chirp, gap, ir::slice_axis(chirp, 1, n - 1, n - 1, -1)}, 1));
  const Value spectrum =
      transform_rows(pad(z * chirp, {{0, 0}, {0, length - n}})) * transform_rows(filter);
  const Value smoothed = conj(ir::slice_axis(transform_rows(conj(spectrum)), 1, 0, n));
  return smoothed * chirp * (1 / static_cast<double>(length));
}

// One sum of n terms for each point, since the factors of the length are not known.
Value by_definition(const Value& z) {
  const Value n = z.size(1), k = z.graph().arange(n), turns = expand_dims(k, 1) * k % n;
  const DType dtype = real_dtype(z.dtype());
  const Value angle = where(2 * turns > n, turns - n, turns).astype(dtype) / n.astype(dtype) *
                      (-2 * std::numbers::pi);
  return sum(expand_dims(z, 1) * complex(cos(angle), sin(angle)), 2);
}

// The forward transform of each row of a matrix.
Value transform_rows(const Value& z) {
  const Extent rows = z.shape()[0];
  if (!z.shape()[1].is_static()) return by_definition(z);
  const int64_t n = z.shape()[1].factor;
  if (n <= 1) return z;
  int64_t radix = std::min(n, kLargestUsualRadix);
  while (n % radix != 0) --radix;
  for (int64_t prime = kLargestUsualRadix; radix == 1 && prime <= kLargestRadix; ++prime) {
    if (n % prime == 0) radix = prime;
  }
  if (radix == 1) return by_chirp(z, n);
  const int64_t rest = n / radix;
  const Value matrix = expand_dims(roots(z, radix, radix, radix, std::multiplies()), 2);
  const Value columns = sum(reshape(z, {rows, 1, radix, rest}) * matrix, 2);
  if (rest == 1) return reshape(columns, z.shape());
  const Value turned = columns * roots(z, radix, rest, n, std::multiplies());
  const Value done =
      transform_rows(reshape(turned, {ir::symbols_of(z).multiply(rows, radix), rest}));
  return reshape(swapaxes(reshape(done, {rows, radix, rest}), 1, 2), z.shape());
}

Value along(const Value& z, int axis, bool is_inverse) {
  if (z.shape()[z.rank() + axis] == 1) return z;
  if (is_inverse) return conj(along(conj(z), axis, false));
  const Value moved = moveaxis(z, axis, -1);
  const Extent rows = ir::symbols_of(z).product(ir::part_of(moved.shape(), 0, z.rank() - 1));
  const Value done = transform_rows(reshape(moved, {rows, moved.shape().back()}));
  return moveaxis(reshape(done, moved.shape()), -1, axis);
}

Value written_out(const ir::Node& node, const Value& x) {
  const auto& [routine, flags] = node.as<ir::RoutineAttributes>();
  const bool is_inverse = routine == Routine::InverseRealFourier || flags[0];
  const auto along_first_two = [&](const Value& z) {
    return along(along(z, -2, is_inverse), -3, is_inverse);
  };
  if (routine == Routine::RealFourier) {
    const Value whole = along(complex(x, 0), -1, false);
    return ir::to_pairs(along_first_two(ir::slice_axis(whole, x.rank() - 1, 0, node.extents[0])));
  }
  const Value z = along_first_two(ir::from_pairs(x));
  if (routine == Routine::Fourier) return ir::to_pairs(along(z, -1, is_inverse));
  const Value k = x.graph().arange(x.graph().size(node.extents[0]));
  const Value mirrored = x.graph().size(node.extents[0]) - k,
              half = take(z, minimum(k, mirrored), -1);
  const Value parts =
      where((k == 0) | (k == mirrored), 0, where(k < mirrored, imag(half), -imag(half)));
  return real(along(complex(real(half), parts), -1, true));
}

}  // namespace

ir::Graph write_out_transforms(const ir::Graph& graph) {
  return ir::rewrite(
      graph, [](const kiln::Graph& builder, const ir::Node& node, const Values& x) -> Values {
        if (!is_transform(node)) return {};
        const Shape& signal = node.is(Routine::RealFourier) ? x[0].shape() : node.shape;
        const size_t end = signal.size() - (node.is(Routine::Fourier) ? 1 : 0);
        const Extent points = ir::symbols_of(builder).product(ir::part_of(signal, end - 3, 3));
        const bool is_short = points.is_static() && points.factor <= kMostFusedPoints;
        if (!is_short && info(node.routine()).on(node.device.backend)) return {};
        return {written_out(node, x[0])};
      });
}

}  // namespace kiln::passes
