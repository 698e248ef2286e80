#include "tests/reference/signals.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

namespace kiln::reference {
namespace {

using Complex = std::complex<Real>;

// The largest magnitude and the widest range. The first is infinite if any is not finite.
std::pair<Real, Real> spread_of(std::span<const Number> numbers) {
  Real largest = 0, widest = 0;
  for (const Number& x : numbers) {
    if (!std::isfinite(x.low) || !std::isfinite(x.high)) return {kInfinity, kInfinity};
    largest = std::max({largest, -x.low, x.high}), widest = std::max(widest, x.high - x.low);
  }
  return {largest, widest};
}

// A sum of terms that together are at most `size`, and are uncertain by `doubt`.
Number within(DType dtype, Real value, Real size, Real doubt, Real roundings) {
  if (!(size < 1e30L)) return Number::unknown(std::isfinite(value) ? round_to(dtype, value) : 0);
  const Real slack = doubt + (widen(size, computes_in(dtype), roundings).high - size);
  Number number = round_to(dtype, value);
  number.low = round_to(dtype, value - slack), number.high = round_to(dtype, value + slack);
  return number;
}

void transform_axis(std::vector<Complex>& z, int64_t n, int64_t inner, bool is_inverse) {
  std::vector<Complex> roots, result(z.size());
  for (int64_t k = 0; k < n; ++k)
    roots.push_back(std::polar(1.0L, (is_inverse ? 2 : -2) * std::numbers::pi_v<Real> * k / n));
  for (int64_t i = 0; i < std::ssize(z); ++i) {
    const int64_t k = i / inner % n;
    for (int64_t j = 0; j < n; ++j) result[i] += z[i + (j - k) * inner] * roots[j * k % n];
  }
  z = result;
}

}  // namespace

Tensor transform(const ir::RoutineAttributes& routine, const Tensor& x, const Sizes& shape) {
  const bool from_real = routine.routine == Routine::RealFourier;
  const bool to_real = routine.routine == Routine::InverseRealFourier;
  const auto last = from_real ? x.shape.end() : shape.end() - (to_real ? 0 : 1);
  const int64_t a = last[-3], b = last[-2], n = last[-1], points = a * b * n;
  const int64_t kept = from_real || to_real ? n / 2 + 1 : n;
  const int64_t read = from_real ? points : 2 * a * b * kept;
  Tensor result(x.dtype, shape);
  auto next = result.elements.begin();
  for (int64_t first = 0; first < x.size(); first += read) {
    const auto own = std::span(x.elements).subspan(first, read);
    std::vector<Complex> z(points);
    for (int64_t i = 0; i < points; ++i) {
      const int64_t at = 2 * (i / n * kept + i % n);
      if (from_real) z[i] = own[i].value;
      // A frequency that stands for its opposite too counts twice in the real part.
      const Real count = to_real && i % n != 0 && 2 * (i % n) != n ? 2 : 1;
      if (!from_real && i % n < kept) z[i] = count * Complex(own[at].value, own[at + 1].value);
    }
    for (const auto& [length, inner] : {std::pair(n, int64_t{1}), {b, n}, {a, b * n}})
      transform_axis(z, length, inner, to_real || routine.flags[0]);
    const auto [largest, widest] = spread_of(own);
    for (int64_t i = 0; i < points; ++i) {
      for (int part = 0; part < (to_real ? 1 : i % n < kept ? 2 : 0); ++part) {
        *next++ = within(x.dtype, part == 0 ? z[i].real() : z[i].imag(), 2 * points * largest,
                         2 * points * widest, 2 + std::log2(static_cast<Real>(points)));
      }
    }
  }
  return result;
}

Tensor convolve(Routine routine, const Operands& operands, const Sizes& shape, const Sizes& given) {
  Tensor result(operands[0]->dtype, shape);
  const Tensor& x = routine == Routine::ConvolutionInput ? result : *operands[0];
  const Tensor& y = routine == Routine::Convolution ? result : *operands[1];
  const Tensor& w = routine == Routine::ConvolutionFilter
                        ? result
                        : *operands[routine == Routine::Convolution ? 1 : 0];
  std::vector<Real> sums(result.size());
  const Sizes taps(w.shape.begin() + 2, w.shape.end());
  for_each_position(y.shape, [&](int64_t in_y, const Sizes& at) {
    for_each_position(taps, [&](int64_t offset, const Sizes& tap) {
      int64_t in_x = (at[0] * x.shape[1] + at[1]) * x.shape[2] + tap[0];
      for (int i = 0; i < 3; ++i) {
        const int64_t place = at[3 + i] * given[3 + i] + tap[1 + i] * given[9 + i] - given[6 + i];
        if (place < 0 || place >= x.shape[3 + i]) return;
        in_x = in_x * x.shape[3 + i] + place;
      }
      const int64_t in_w = (at[1] * w.shape[1] + at[2]) * count_of(taps) + offset;
      const Real u = x.elements[in_x].value, v = w.elements[in_w].value, g = y.elements[in_y].value;
      if (&y == &result) sums[in_y] += u * v;
      if (&x == &result) sums[in_x] += g * v;
      if (&w == &result) sums[in_w] += g * u;
    });
  });
  const auto [first, first_doubt] = spread_of(operands[0]->elements);
  const auto [second, second_doubt] = spread_of(operands[1]->elements);
  const Real terms = &w == &result ? y.shape[0] * y.shape[3] * y.shape[4] * y.shape[5]
                                   : w.shape[&x == &result ? 1 : 2] * taps[1] * taps[2] * taps[3];
  for (int64_t i = 0; i < result.size(); ++i) {
    result.elements[i] = within(result.dtype, sums[i], terms * first * second,
                                terms * (first * second_doubt + second * first_doubt), 16);
  }
  return result;
}

}  // namespace kiln::reference
