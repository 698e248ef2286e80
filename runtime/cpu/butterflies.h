// The forward transform of one line, by Stockham's method. A number's parts may be vectors, whose
// lanes are as many lines.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <vector>

#include "base/roots.h"

namespace kiln::runtime::cpu {

template <typename V>
struct Complex {
  V re, im;

  Complex operator+(const Complex& w) const { return {re + w.re, im + w.im}; }
  Complex operator-(const Complex& w) const { return {re - w.re, im - w.im}; }
  template <typename T>
  Complex operator*(const Complex<T>& w) const {
    return {re * w.re - im * w.im, re * w.im + im * w.re};
  }
  template <typename T>
  Complex scaled(T factor) const {
    return {re * factor, im * factor};
  }
  Complex turned() const { return {im, -re}; }  // Times -i.
  Complex conjugate() const { return {re, -im}; }
};

// exp(-2 pi i k / n).
template <typename T>
Complex<T> root(int64_t k, int64_t n) {
  const auto [re, im] = unit_root(k, n);
  return {static_cast<T>(re), static_cast<T>(im)};
}

template <typename T>
class LinePlan {
 public:
  // Beyond this prime, Bluestein's method costs less than a step of that radix.
  static constexpr int kLargestRadix = 61;

  explicit LinePlan(int64_t n) : n_(n) {
    int64_t rest = n;
    for (int radix : {8, 4, 2}) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    }
    for (int radix = 3; radix <= kLargestRadix; radix += 2) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    }
    if (rest > 1) {
      plan_chirp();
      return;
    }
    for (int64_t k = 0; k < n; ++k) roots_.push_back(root<T>(k, n));
  }

  // The numbers that each of the two buffers must hold.
  int64_t room() const { return longer_ ? longer_->n_ : n_; }

  // Transforms `x`, and gives the buffer that has the result.
  template <typename V>
  Complex<V>* run(Complex<V>* x, Complex<V>* spare) const {
    if (!longer_) return run_steps(x, spare);
    for (int64_t j = 0; j < room(); ++j) x[j] = j < n_ ? x[j] * roots_[j] : Complex<V>{};
    for (int round = 0; round < 2; ++round) {
      if (longer_->run_steps(x, spare) != x) std::swap(x, spare);
      for (int64_t j = 0; j < room() && round == 0; ++j) x[j] = (x[j] * filter_[j]).conjugate();
    }
    for (int64_t j = 0; j < n_; ++j) x[j] = x[j].conjugate() * roots_[j];
    return x;
  }

 private:
  // The transform is a convolution with a chirp, which transforms of a power of two can do.
  void plan_chirp() {
    longer_ = std::make_unique<LinePlan>(std::bit_ceil(static_cast<uint64_t>(2 * n_ - 1)));
    std::vector<Complex<T>> taps(room()), spare(room());
    for (int64_t j = 0, square = 0; j < n_; square = (square + 2 * j++ + 1) % (2 * n_)) {
      roots_.push_back(root<T>(square, 2 * n_));
      taps[j] = taps[(room() - j) % room()] =
          roots_[j].conjugate().scaled(1 / static_cast<T>(room()));
    }
    const Complex<T>* spectrum = longer_->run_steps(taps.data(), spare.data());
    filter_.assign(spectrum, spectrum + room());
  }

  template <typename V>
  Complex<V>* run_steps(Complex<V>* x, Complex<V>* spare) const {
    int64_t done = 1;
    for (const int radix : radices_) {
      // clang-format off
      switch (radix) {
        case 8:  step<8>(x, spare, radix, done); break;
        case 4:  step<4>(x, spare, radix, done); break;
        case 2:  step<2>(x, spare, radix, done); break;
        case 3:  step<3>(x, spare, radix, done); break;
        case 5:  step<5>(x, spare, radix, done); break;
        default: step<0>(x, spare, radix, done);
      }
      // clang-format on
      std::swap(x, spare);
      done *= radix;
    }
    return x;
  }

  // `done` is the product of the earlier radices. A kRadix of 0 stands for any odd `given`.
  template <int kRadix, typename V>
  void step(const Complex<V>* x, Complex<V>* y, int given, int64_t done) const {
    const int radix = kRadix > 0 ? kRadix : given;
    const int64_t part = n_ / radix;
    constexpr int kRoom = kRadix > 0 ? kRadix : kLargestRadix;
    for (int64_t j = 0; j < part; j += done) {
      for (int64_t i = 0; i < done; ++i) {
        Complex<V> a[kRoom];
#pragma GCC unroll 8
        for (int r = 0; r < radix; ++r) a[r] = x[r * part + j + i];
        if constexpr (kRadix > 0 && kRadix % 2 == 0) {
          even_butterfly(a);
        } else {
          odd_butterfly(a, radix, part);
        }
#pragma GCC unroll 8
        for (int r = 0; r < radix; ++r)
          y[j * radix + r * done + i] = j == 0 || r == 0 ? a[r] : a[r] * roots_[j * r];
      }
    }
  }

  template <typename V, int kRadix>
  static void even_butterfly(Complex<V> (&a)[kRadix]) {
    constexpr int kHalf = kRadix / 2;
    Complex<V> sums[kHalf], gaps[kHalf];
#pragma GCC unroll 4
    for (int r = 0; r < kHalf; ++r) sums[r] = a[r] + a[r + kHalf], gaps[r] = a[r] - a[r + kHalf];
    if constexpr (kRadix == 8) {
      constexpr T kRoot = std::numbers::sqrt2_v<T> / 2;
      gaps[1] = (gaps[1] + gaps[1].turned()).scaled(kRoot);
      gaps[3] = (gaps[3].turned() - gaps[3]).scaled(kRoot);
    }
    if constexpr (kRadix > 2) {
      gaps[kHalf / 2] = gaps[kHalf / 2].turned();
      even_butterfly(sums);
      even_butterfly(gaps);
    }
#pragma GCC unroll 4
    for (int r = 0; r < kHalf; ++r) a[2 * r] = sums[r], a[2 * r + 1] = gaps[r];
  }

  // Opposite roots share a cosine and a sine.
  template <typename V, int kRoom>
  void odd_butterfly(Complex<V> (&a)[kRoom], int radix, int64_t part) const {
    Complex<V> sums[kRoom / 2], gaps[kRoom / 2];
    const Complex<V> first = a[0];
#pragma GCC unroll 2
    for (int r = 0; r < radix / 2; ++r) {
      sums[r] = a[r + 1] + a[radix - 1 - r], gaps[r] = a[radix - 1 - r] - a[r + 1];
      a[0] = a[0] + sums[r];
    }
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; ++k) {
      Complex<V> even = first, odd = {};
#pragma GCC unroll 2
      for (int r = 0; r < radix / 2; ++r) {
        const Complex<T>& w = roots_[(r + 1) * k % radix * part];
        even = even + sums[r].scaled(w.re), odd = odd + gaps[r].scaled(w.im);
      }
      a[k] = even + odd.turned(), a[radix - k] = even - odd.turned();
    }
  }

  int64_t n_;
  std::vector<int> radices_;
  std::vector<Complex<T>> roots_;  // Or the chirp.
  std::unique_ptr<LinePlan> longer_;
  std::vector<Complex<T>> filter_;
};

}  // namespace kiln::runtime::cpu
