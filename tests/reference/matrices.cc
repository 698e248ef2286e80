#include "tests/reference/matrices.h"

#include <algorithm>
#include <cmath>

#include "tests/reference/pointwise.h"

namespace kiln::reference {
namespace {

// One matrix of a batch.
template <typename Batch>
struct Matrix {
  Matrix(Batch& batch, int64_t index)
      : batch(batch),
        rows(batch.shape.end()[-2]),
        columns(batch.shape.back()),
        start(index * rows * columns) {}
  auto& operator()(int64_t row, int64_t column) const {
    return batch.elements[start + row * columns + column];
  }
  auto elements() const { return std::span(batch.elements).subspan(start, rows * columns); }

  Batch& batch;
  int64_t rows, columns, start;
};

int64_t batch_size(const Tensor& a) { return count_of(Sizes(a.shape.begin(), a.shape.end() - 2)); }

// start - sum(left(k) * right(k)) over k in [first, last).
template <typename Left, typename Right>
Number eliminate(DType dtype, const Number& start, int64_t first, int64_t last, const Left& left,
                 const Right& right) {
  Accumulator total(ir::Reduction::Sum, dtype);
  total.add(start);
  for (int64_t k = first; k < last; ++k) {
    total.add_product(apply("negative", dtype, {left(k)}), right(k));
  }
  return total.result();
}

Number divide(DType dtype, const Number& left, const Number& right) {
  return widen(apply("divide", dtype, {left, right}), dtype, 2);
}

// Libraries differ in how far they carry NaN and infinity, as some skip products with zero.
bool is_ordinary(std::span<const Number> numbers) {
  return std::ranges::all_of(numbers, [](const Number& number) {
    return std::isfinite(number.low) && std::isfinite(number.high);
  });
}

void factor_cholesky(const Matrix<const Tensor>& a, const Matrix<Tensor>& l) {
  const DType dtype = a.batch.dtype;
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const Number rest = eliminate(
          dtype, a(i, j), 0, j, [&](int64_t k) { return l(i, k); },
          [&](int64_t k) { return l(j, k); });
      if (i == j && !(rest.low > 0 && rest.high < kInfinity)) {
        std::ranges::fill(l.elements(), std::numeric_limits<Real>::quiet_NaN());
        if (rest.high > 0) forget(l.elements());
        return;
      }
      l(i, j) =
          i == j ? widen(apply("sqrt", dtype, {rest}), dtype, 2) : divide(dtype, rest, l(j, j));
    }
  }
}

// Crout's order, with the first largest pivot of each column. False if a choice was too close.
bool factor_lu(const Matrix<Tensor>& a, std::span<Number> order) {
  const DType dtype = a.batch.dtype;
  bool is_decided = true;
  for (int64_t j = 0; j < a.rows; ++j) {
    int64_t pivot = j;
    for (int64_t i = 0; i < a.rows; ++i) {
      if (j > 0) {
        a(i, j) = eliminate(
            dtype, a(i, j), 0, std::min(i, j), [&](int64_t k) { return a(i, k); },
            [&](int64_t k) { return a(k, j); });
      }
      if (i > j && std::abs(a(i, j).value) > std::abs(a(pivot, j).value)) pivot = i;
    }
    for (int64_t k = 0; k < a.columns; ++k) std::swap(a(j, k), a(pivot, k));
    std::swap(order[j], order[pivot]);
    const Number best = apply("fabs", dtype, {a(j, j)});
    for (int64_t i = j + 1; i < a.rows; ++i) {
      const Number rival = apply("fabs", dtype, {a(i, j)});
      if (rival.high >= best.low && rival.low != best.high) is_decided = false;
      if (a(j, j).value != 0) a(i, j) = divide(dtype, a(i, j), a(j, j));
    }
  }
  return is_decided && is_ordinary(a.elements());
}

}  // namespace

Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  Sizes shape = a.shape;
  shape.back() = b.shape.back();
  Tensor result(a.dtype, shape);
  for (int64_t index = 0; index < batch_size(a); ++index) {
    const Matrix left(a, index);
    const Matrix right(b, index);
    const Matrix product(result, index);
    for (int64_t i = 0; i < left.rows; ++i) {
      for (int64_t j = 0; j < right.columns; ++j) {
        Accumulator total(ir::Reduction::Sum, computes_in(a.dtype));
        for (int64_t k = 0; k < left.columns; ++k) total.add_product(left(i, k), right(k, j));
        product(i, j) = is_half(a.dtype) ? widen(total.result(), a.dtype, 0) : total.result();
      }
    }
  }
  return result;
}

Tensor factor_cholesky(const Tensor& a) {
  Tensor result(a.dtype, a.shape);
  for (int64_t index = 0; index < batch_size(a); ++index) {
    factor_cholesky(Matrix(a, index), Matrix(result, index));
  }
  return result;
}

Tensor solve_triangular(const Tensor& a, Tensor b, bool lower, bool unit_diagonal) {
  for (int64_t index = 0; index < batch_size(a); ++index) {
    const Matrix t(a, index);
    const Matrix x(b, index);
    for (int64_t step = 0; step < t.rows; ++step) {
      const int64_t i = lower ? step : t.rows - 1 - step;
      for (int64_t j = 0; j < x.columns; ++j) {
        x(i, j) = eliminate(
            a.dtype, x(i, j), lower ? 0 : i + 1, lower ? i : t.rows,
            [&](int64_t k) { return t(i, k); }, [&](int64_t k) { return x(k, j); });
        if (!unit_diagonal) x(i, j) = divide(a.dtype, x(i, j), t(i, i));
      }
    }
    if (!is_ordinary(x.elements())) forget(x.elements());
  }
  return b;
}

std::vector<Tensor> factor_lu(Tensor a) {
  Tensor orders(DType::I64, Sizes(a.shape.begin(), a.shape.end() - 1));
  for (int64_t index = 0; index < batch_size(a); ++index) {
    const Matrix packed(a, index);
    const auto order = std::span(orders.elements).subspan(index * packed.rows, packed.rows);
    for (int64_t i = 0; i < packed.rows; ++i) order[i] = i;
    if (factor_lu(packed, order)) continue;
    forget(packed.elements());
    forget(order);
  }
  return {std::move(a), std::move(orders)};
}

Tensor determinant(const Tensor& a) {
  const std::vector<Tensor> factors = factor_lu(a);
  Tensor result(a.dtype, Sizes(a.shape.begin(), a.shape.end() - 2));
  for (int64_t index = 0; index < result.size(); ++index) {
    const Matrix packed(factors[0], index);
    const auto order = std::span(factors[1].elements).subspan(index * packed.rows, packed.rows);
    Accumulator product(ir::Reduction::Product, a.dtype);
    Real sign = 1;
    for (int64_t i = 0; i < packed.rows; ++i) {
      product.add(packed(i, i));
      for (int64_t j = 0; j < i; ++j) sign = order[j].value > order[i].value ? -sign : sign;
    }
    result.elements[index] = apply("multiply", a.dtype, {sign, product.result()});
  }
  return result;
}

}  // namespace kiln::reference
