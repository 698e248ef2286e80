// Polynomial approximations, fitted on first use to a long double definition of the function, so
// that there is no table of coefficients to trust.
#pragma once

#include <functional>

#include "kiln/graph.h"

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
    return dtype == DType::F32 ? for_f32_ : for_f64_;
  }

 private:
  double middle_;
  std::vector<double> for_f32_, for_f64_;
};

}  // namespace kiln::ir
