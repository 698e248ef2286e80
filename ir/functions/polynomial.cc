#include "ir/functions/polynomial.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln::ir {
namespace {

constexpr int kPoints = 48;
using Series = std::array<long double, kPoints>;

// Drops the Chebyshev terms below `tolerance`, and gives the rest in powers of radius * t.
std::vector<double> to_powers(const Series& chebyshev, long double tolerance, long double radius) {
  int count = kPoints;
  while (std::abs(chebyshev[count - 1]) < tolerance) --count;
  ensure(count < kPoints, "a polynomial fit does not converge");
  Series sum{}, previous{0, 1}, current{1};
  for (int k = 0; k < count; ++k) {
    for (int i = 0; i <= k; ++i) sum[i] += chebyshev[k] * current[i];
    for (int i = 0; i < kPoints; ++i) previous[i] = (i > 0 ? 2 * current[i - 1] : 0) - previous[i];
    std::swap(previous, current);
  }
  std::vector<double> powers(count);
  for (int i = 0; i < count; ++i) powers[i] = static_cast<double>(sum[i] / std::pow(radius, i));
  return powers;
}

Value horner(const std::vector<double>& coefficients, size_t first, size_t stride, const Value& x) {
  size_t i = first + (coefficients.size() - 1 - first) / stride * stride;
  Value sum = full_like(x, coefficients[i]);
  for (; i > first; i -= stride)
    sum = call(Function::MultiplyAdd, {sum, x, coefficients[i - stride]});
  return sum;
}

}  // namespace

Value polynomial(const std::vector<double>& coefficients, const Value& x) {
  if (coefficients.size() < 8) return horner(coefficients, 0, 1, x);
  // Two chains halve the latency. The first term comes last, which keeps the rounding error down.
  const Value square = x * x;
  const Value rest = call(Function::MultiplyAdd, {horner(coefficients, 2, 2, square), x,
                                                  horner(coefficients, 1, 2, square)});
  return call(Function::MultiplyAdd, {rest, x, coefficients[0]});
}

Fit::Fit(const std::function<long double(long double)>& function, double low, double high,
         int slack)
    : middle_((low + high) / 2) {
  const long double radius = high - middle_;
  Series chebyshev{};
  long double smallest = INFINITY;
  for (int point = 0; point < kPoints; ++point) {
    const long double t = std::cos(std::numbers::pi_v<long double> * (point + 0.5L) / kPoints);
    const long double value = function(middle_ + radius * t);
    smallest = std::min(smallest, std::abs(value));
    long double previous = t, current = 1;
    for (int k = 0; k < kPoints; ++k) {
      chebyshev[k] += value * current * (k == 0 ? 1 : 2) / kPoints;
      previous = std::exchange(current, 2 * t * current - previous);
    }
  }
  for_f32_ = to_powers(chebyshev, slack * smallest * 0x1p-25L, radius);
  for_f64_ = to_powers(chebyshev, slack * smallest * 0x1p-54L, radius);
}

Value Fit::operator()(const Value& x) const {
  return polynomial(coefficients(x.dtype()), x - middle_);
}

}  // namespace kiln::ir
