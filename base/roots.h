// The roots of unity, for Fourier transforms.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

namespace kiln {

// The real and imaginary parts of exp(-2 pi i k / n), for k >= 0. The angle is first brought within
// an eighth of a turn, so quarter turns are exact and the others are good to an ulp.
inline std::pair<double, double> unit_root(int64_t k, int64_t n) {
  const int64_t quarters = (8 * (k % n) + n) / (2 * n);
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * (k % n) - quarters * n) /
                       static_cast<double>(n);
  std::pair root(std::cos(angle), -std::sin(angle));
  for (int64_t i = 0; i < quarters; ++i) root = {root.second, -root.first};
  return root;
}

}  // namespace kiln
