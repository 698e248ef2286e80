// Polynomial approximations, fitted on first use to a long double definition of the function, so
// that there is no table of coefficients to trust.
#pragma once

#include <algorithm>
#include <functional>

#include "base/dtypes.h"
#include "kiln/math.h"

namespace kiln::ir {

// The sum of coefficients[i] * x ** i.
Value polynomial(const std::vector<double>& coefficients, const Value& x);

// Has as many terms as the dtype that it is evaluated in needs. The function must be smooth and
// stay well away from zero on the interval.
class Fit {
 public:
  // A term that is small in what it becomes part of may be `slack` times less accurate.
  Fit(const std::function<long double(long double)>& function, double low, double high,
      int slack = 1);
  Value operator()(const Value& x) const;
  // Of the powers of x less the middle of the interval.
  const std::vector<double>& coefficients(DType dtype) const {
    return *by_precision(dtype, &for_f32_, &for_f64_);
  }

 private:
  double middle_;
  std::vector<double> for_f32_, for_f64_;
};

// A fit on [low, high] in (x - c) / (x + c), which sends the negative axis, and so the function's
// singularities, far from the interval.
class RationalFit {
 public:
  RationalFit(const std::function<long double(long double)>& function, double low, double high,
              double centre)
      : centre_(centre),
        fit_([&](long double u) { return function(centre * (1 + u) / (1 - u)); }, -reach(low, high),
             reach(low, high)) {}
  Value operator()(const Value& x) const { return fit_((x - centre_) / (x + centre_)); }

 private:
  double reach(double low, double high) const {
    return std::max(1 - 2 * low / (low + centre_), 1 - 2 * centre_ / (high + centre_));
  }
  double centre_;
  Fit fit_;
};

}  // namespace kiln::ir
