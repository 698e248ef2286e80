// Library calls, checked by multiplying their results back with plain loops.
#include <cmath>
#include <random>

#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

using Reals = std::vector<double>;

struct Matrices {
  Matrices(int64_t batch, int64_t rows, int64_t columns, Reals elements = {})
      : batch(batch), rows(rows), columns(columns), values(std::move(elements)) {
    values.resize(batch * rows * columns);
  }
  double& operator()(int64_t b, int64_t i, int64_t j) {
    return values[(b % batch * rows + i) * columns + j];
  }

  // The matrices with the same shape and `element(b, i, j)`.
  Matrices map(const std::function<double(int64_t, int64_t, int64_t)>& element) const {
    Matrices result(batch, rows, columns);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      result.values[i] = element(i / (rows * columns), i / columns % rows, i % columns);
    }
    return result;
  }
  Matrices transposed() {
    return Matrices(batch, columns, rows).map([&](auto b, auto i, auto j) {
      return (*this)(b, j, i);
    });
  }
  Matrices triangle(bool lower, bool unit) {
    return map([&](auto b, auto i, auto j) {
      if (i == j) return unit ? 1 : (*this)(b, i, j);
      return (i > j) == lower ? (*this)(b, i, j) : 0;
    });
  }

  int64_t batch, rows, columns;
  Reals values;
};

Matrices product(int64_t batch, Matrices left, Matrices right) {
  return Matrices(batch, left.rows, right.columns).map([&](auto b, auto i, auto j) {
    double sum = 0;
    for (int64_t k = 0; k < left.columns; ++k) sum += left(b, i, k) * right(b, k, j);
    return sum;
  });
}

class Libraries : public OnDevice {
 protected:
  // Exact in float32, and well conditioned if `diagonal` is 2.
  Matrices random(int64_t batch, int64_t rows, int64_t columns, double diagonal = 0) {
    return Matrices(batch, rows, columns).map([&](auto, auto i, auto j) {
      return (static_cast<double>(generator_() % 129) - 64) / 1024 + (i == j ? diagonal : 0);
    });
  }

  // The second result, if `rows` is not negative, is that many i64.
  std::vector<Reals> run(Routine routine, const std::vector<Matrices>& operands, int64_t size,
                         std::vector<Extent> sizes, std::vector<int> flags = {},
                         int64_t rows = -1) {
    Sketch sketch(device());
    format::LibraryCall call{routine, 0, dtype_, {}, std::move(sizes), std::move(flags)};
    std::vector<Array> arguments;
    for (const Matrices& operand : operands) {
      const Reals& values = operand.values;
      call.buffers.push_back(sketch.input("x", std::ssize(values), Sketch::Role::Argument, dtype_));
      arguments.push_back(dtype_ == DType::F64
                              ? Array(values)
                              : Array(std::vector<float>(values.begin(), values.end())));
    }
    call.buffers.push_back(sketch.output(size, dtype_));
    if (rows >= 0) call.buffers.push_back(sketch.output(rows));
    sketch.add({call});
    std::vector<Reals> results;
    const auto widen = [&](const auto& values) {
      results.emplace_back(values.begin(), values.end());
    };
    for (const Array& result : sketch.build().call(arguments)) {
      if (result.dtype() == DType::F32) widen(result.to_vector<float>());
      if (result.dtype() == DType::F64) widen(result.to_vector<double>());
      if (result.dtype() == DType::I64) widen(numbers(result));
    }
    return results;
  }

  void expect_near(const Reals& actual, const Matrices& expected) const {
    EXPECT_THAT(actual, testing::Pointwise(testing::DoubleNear(dtype_ == DType::F32 ? 1e-5 : 1e-13),
                                           expected.values));
  }

  // The sizes reach both the batched and the plain routines of a GPU.
  void for_each_size(const std::function<void(int64_t batch, int64_t n)>& check) {
    for (const DType dtype : {DType::F32, DType::F64}) {
      dtype_ = dtype;
      for (const auto& [batch, n] : {std::pair{1, 37}, {70, 9}, {3, 1}, {2, 0}}) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << batch << " x " << n);
        check(batch, n);
      }
    }
  }

 private:
  DType dtype_ = DType::F64;
  std::mt19937 generator_{1};
};
KILN_TEST_ON(Libraries, "cpu", "cuda");

TEST_P(Libraries, Matmul) {
  for_each_size([&](int64_t batch, int64_t k) {
    for (int bits = 0; bits < 16; ++bits) {
      const std::vector flags = {bits & 1, bits & 2, bits & 4, bits & 8};
      Matrices a = random(flags[2] != 0 ? 1 : batch, 5, k);
      Matrices b = random(flags[3] != 0 ? 1 : batch, k, 3);
      expect_near(run(Routine::Matmul,
                      {flags[0] != 0 ? a.transposed() : a, flags[1] != 0 ? b.transposed() : b},
                      batch * 15, {batch, 5, 3, k}, flags)[0],
                  product(batch, a, b));
    }
  });
}

TEST_P(Libraries, MatmulOfMiddlingSize) {
  for (const auto& [m, n, k] :
       {std::array<int64_t, 3>{75, 83, 101}, {3, 1001, 130}, {1001, 3, 130}}) {
    for (int bits = 0; bits < 4; ++bits) {
      Matrices a = random(2, m, k);
      Matrices b = random(2, k, n);
      expect_near(run(Routine::Matmul,
                      {(bits & 1) != 0 ? a.transposed() : a, (bits & 2) != 0 ? b.transposed() : b},
                      2 * m * n, {2, m, n, k}, {bits & 1, bits & 2, 0, 0})[0],
                  product(2, a, b));
    }
  }
}

TEST_P(Libraries, CholeskyReadsTheLowerTriangle) {
  for_each_size([&](int64_t batch, int64_t n) {
    Matrices factor = random(batch, n, n, 2).triangle(true, false);
    const Matrices a = product(batch, factor, factor.transposed()).triangle(true, false);
    expect_near(run(Routine::Cholesky, {a}, batch * n * n, {batch, n})[0], factor);
  });
}

TEST_P(Libraries, CholeskyIsAllNanOnFailure) {
  const Matrices a(3, 2, 2, {1, 0, 2, 1, 4, NAN, 2, 10, 1, 0, NAN, 1});
  EXPECT_THAT(run(Routine::Cholesky, {a}, 12, {3, 2})[0],
              testing::Pointwise(testing::NanSensitiveDoubleEq(),
                                 Reals{NAN, NAN, NAN, NAN, 2, 0, 1, 3, NAN, NAN, NAN, NAN}));
}

TEST_P(Libraries, TriangularSolve) {
  for_each_size([&](int64_t batch, int64_t size) {
    const int64_t n = batch == 1 ? 3 * size : size;  // Large enough to be halved twice.
    for (int bits = 0; bits < 4; ++bits) {
      Matrices a = random(batch, n, n, 2);
      const Matrices x = random(batch, n, 17);
      const Matrices b = product(batch, a.triangle((bits & 1) != 0, (bits & 2) != 0), x);
      expect_near(run(Routine::TriangularSolve, {a, b}, batch * n * 17, {batch, n, 17},
                      {bits & 1, bits & 2})[0],
                  x);
    }
  });
}

TEST_P(Libraries, Lu) {
  for_each_size([&](int64_t batch, int64_t n) {
    Matrices a = random(batch, n, n);
    const auto results = run(Routine::Lu, {a}, batch * n * n, {batch, n}, {}, batch * n);
    Matrices packed(batch, n, n, results[0]);
    expect_near(product(batch, packed.triangle(true, true), packed.triangle(false, false)).values,
                a.map([&](auto b, auto i, auto j) {
                  return a(b, static_cast<int64_t>(results[1][b * n + i]), j);
                }));
  });
}

TEST(ArgSort, IsStableWithNanLast) {
  const auto order = [](const Array& x) {
    Sketch sketch("cpu");
    const std::vector buffers = {sketch.input("x", x.size(), Sketch::Role::Argument, x.dtype()),
                                 sketch.output(x.size())};
    sketch.add({format::LibraryCall{Routine::ArgSort, 0, x.dtype(), buffers, {2, x.size() / 2}}});
    return numbers(sketch.build()(x)[0]);
  };
  EXPECT_EQ(order(std::vector<float>{-NAN, 0.0F, -0.0F, -1, INFINITY, NAN, -INFINITY, -2}),
            (Numbers{3, 1, 2, 0, 2, 3, 0, 1}));
  EXPECT_EQ(order(std::vector<int8_t>{1, -1, -128, 127}), (Numbers{1, 0, 0, 1}));
  EXPECT_EQ(order(std::vector<uint64_t>{~0UL, 1, 2, 2}), (Numbers{1, 0, 0, 1}));
}

}  // namespace
}  // namespace kiln::test
