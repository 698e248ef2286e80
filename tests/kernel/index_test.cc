// The index algebra against plain arithmetic.
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "ir/kernel/expression.h"

namespace kiln::ir {
namespace {

using Point = std::array<int64_t, 3>;
using Kind = Expression::Kind;

int64_t evaluate(Expr index, const Point& point) {
  if (index->kind == Kind::Variable) return point.at(index->number);
  if (index->kind == Kind::Affine) {
    int64_t sum = index->number;
    for (const auto& [atom, coefficient] : terms_of(index))
      sum += coefficient * evaluate(atom, point);
    return sum;
  }
  const int64_t left = evaluate(index->operands[0], point);
  const int64_t right = evaluate(index->operands[1], point);
  if (index->kind == Kind::Quotient) return left / right;
  if (index->kind == Kind::Remainder) return left % right;
  return index->kind == Kind::Product ? left * right : std::min(left, right);
}

// An index, and the value that it should have at each of some points.
struct Sample {
  Expr index;
  std::vector<int64_t> values;
};

Sample random_step(Expressions& e, const Sample& a, const Sample& b, std::mt19937& random) {
  const int64_t k = std::array{2, 3, 4, 6, 8, 12, 5, 24}[random() % 8];
  const auto make = [&](Expr index, auto arithmetic) {
    Sample result = {index, a.values};
    for (size_t i = 0; i < a.values.size(); ++i)
      result.values[i] = arithmetic(a.values[i], b.values[i]);
    return result;
  };
  const int64_t top = a.index->high;
  switch (random() % 7) {
    case 0:
      return make(e.quotient(a.index, e.number(k)), [&](int64_t x, int64_t) { return x / k; });
    case 1:
      return make(e.remainder(a.index, e.number(k)), [&](int64_t x, int64_t) { return x % k; });
    case 2:
      return make(e.add(e.number(top), e.scale(a.index, -1)),
                  [&](int64_t x, int64_t) { return top - x; });
    case 3:
      return make(e.add(a.index, e.number(k)), [&](int64_t x, int64_t) { return x + k; });
    case 4:
      return make(e.minimum(a.index, b.index), [](int64_t x, int64_t y) { return std::min(x, y); });
    default:
      return make(e.add(e.scale(a.index, k), b.index),
                  [&](int64_t x, int64_t y) { return x * k + y; });
  }
}

TEST(Index, SimplificationKeepsValuesBoundsAndDivisors) {
  for (unsigned seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    Expressions e;
    std::vector<Point> points(12);
    std::vector<Sample> samples;
    for (int slot = 0; slot < 3; ++slot) {
      const int64_t extent = 2 + static_cast<int64_t>(random() % 11);
      samples.push_back({e.variable(slot, extent), {}});
      for (Point& point : points) {
        point[slot] = static_cast<int64_t>(random()) % extent;
        samples.back().values.push_back(point[slot]);
      }
    }
    for (int step = 0; step < 9; ++step) {
      const Sample other = samples[random() % samples.size()];
      samples.push_back(random_step(e, samples.back(), other, random));
      const auto& [index, values] = samples.back();
      for (size_t i = 0; i < points.size(); ++i) {
        ASSERT_EQ(evaluate(index, points[i]), values[i]) << "seed " << seed;
        ASSERT_TRUE(index->low <= values[i] && values[i] <= index->high) << "seed " << seed;
        const int64_t divisor = divisor_of(index);
        ASSERT_EQ(divisor == 0 ? values[i] : values[i] % divisor, 0) << "seed " << seed;
      }
    }
  }
}

TEST(Index, FlatteningUndoesUnflattening) {
  Expressions e;
  for (const Shape& shape :
       {Shape{3, 1, 5, 7}, Shape{Extent::of_symbol(0), 4, Extent::of_symbol(1)}}) {
    const Expr position = e.variable(kRow, Extent::of_symbol(2));
    EXPECT_EQ(e.flatten(e.unflatten(position, shape), shape), position);
  }
}

TEST(Index, LanesOfAnAlignedVectorShareTheirQuotient) {
  Expressions e;
  const Expr position = e.add(e.scale(e.variable(kRow, 1000), 4), e.variable(kLane, 4));
  EXPECT_FALSE(e.quotient(position, e.number(20))->depends_on(bit(kLane)));
  EXPECT_TRUE(e.quotient(position, e.number(18))->depends_on(bit(kLane)));
}

}  // namespace
}  // namespace kiln::ir
