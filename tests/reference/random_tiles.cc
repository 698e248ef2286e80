// Graphs that make a matrix from pairs of vectors, and fold, multiply or select from it.
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/random_values.h"

namespace kiln::reference {
namespace {

class TileGenerator {
 public:
  TileGenerator(uint64_t seed, int64_t max_elements)
      : dice_(seed),
        longest_(static_cast<int>(std::sqrt(max_elements))),
        dtype_(dice_.pick(
            {DType::F32, DType::F32, DType::F64, DType::F64, DType::I32, DType::F16, DType::BF16})),
        is_whole_(is_integer(dtype_) || dice_.percent(40)),
        has_specials_(dice_.percent(10)) {
    if (dice_.percent(40)) batch_ = {extent({2, 3})};
  }

  Case generate() {
    const Value matrix = changed(changed(pairs()));
    Values results;
    for (int count = dice_.pick({1, 1, 2, 3}); count > 0; --count) {
      for (const Value& result : use(dice_.percent(70) ? matrix : matrix_transpose(matrix)))
        results.push_back(result);
    }
    if (is_float(results[0].dtype()) && dice_.percent(25)) {
      const Value loss = sum(results[0] * data(results[0].shape()));
      for (const Value& slope : grad(loss, {inputs_[0], inputs_[1]})) results.push_back(slope);
    }
    for (size_t i = 0; i < results.size(); ++i) graph_.output("y" + std::to_string(i), results[i]);
    return {ir::graph_of(graph_).pruned(), std::move(arguments_)};
  }

 private:
  Extent extent(std::initializer_list<int> sizes) {
    const int size = std::min(dice_.pick(sizes), longest_);
    if (!dice_.percent(12)) return size;
    const Extent dim = graph_.dim("n" + std::to_string(dims_.size()));
    dims_[dim.symbol] = dice_.percent(10) ? dice_.below(2) : size;
    return dim;
  }

  // Whole numbers make ties, and sums that are exact in any order.
  Value data(const Shape& shape) {
    Shape declared;
    Sizes sizes;
    for (const Extent extent : shape) {
      declared.push_back(extent.is_static() || dims_.contains(extent.symbol) ? extent : 1);
      sizes.push_back(declared.back().is_static() ? declared.back().factor : dims_[extent.symbol]);
    }
    constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();
    for (Number& element : arguments_.emplace_back(dtype_, sizes).elements) {
      element = round_to(dtype_, is_whole_ ? dice_.between(-2, 2) : 2 * dice_.real() - 1);
      if (has_specials_ && is_float(dtype_) && dice_.below(300) == 0)
        element = dice_.pick({kNaN, kInfinity, -kInfinity});
    }
    inputs_.push_back(graph_.input("x" + std::to_string(inputs_.size()), dtype_, declared));
    return broadcast_to(inputs_.back(), shape);
  }

  Value matrices(Extent rows, Extent columns, bool may_share = true) {
    Shape shape = may_share && dice_.percent(20) ? Shape() : batch_;
    const bool is_transposed = dice_.percent(40);
    shape.insert(shape.end(), {is_transposed ? columns : rows, is_transposed ? rows : columns});
    const Value x = is_transposed ? matrix_transpose(data(shape)) : data(shape);
    return dice_.percent(20) ? x * 2 - 1 : x;
  }

  Value pairs() {
    const Extent rows = extent({2, 7, 16, 33, 64, 130}), columns = extent({3, 17, 40, 64, 70, 132});
    const bool is_large =
        !rows.is_static() || !columns.is_static() || rows.factor * columns.factor > 2500;
    const Extent depth = is_large ? extent({2, 3, 12, 16}) : extent({2, 5, 16, 20, 48, 70});
    const Value x = matrices(rows, depth, false), y = matrices(columns, depth);
    const Value left = expand_dims(x, -2), right = expand_dims(y, -3);
    switch (dice_.below(7)) {
      case 0:
        return sum(square(left - right), -1).astype(dtype_);
      case 1:
        return min(left + right, -1);
      case 2:
        return expand_dims(sum(x, -1), -1).astype(dtype_) -
               expand_dims(sum(y, -1), -2).astype(dtype_);
      default:
        return matmul(x, matrix_transpose(y));
    }
  }

  Value changed(const Value& s) {
    const Extent rows = s.shape()[s.rank() - 2], columns = s.shape().back();
    const Value is_seen = expand_dims(graph_.arange(s.size(-2)), 1) + dice_.between(-1, 1) <=
                          graph_.arange(s.size(-1));
    switch (dice_.below(8)) {
      case 0:
        return s + data({columns});
      case 1:
        return s * data({rows, 1});
      case 2:
        return s + matrices(rows, columns);
      case 3:
        return where(is_seen, s, is_float(dtype_) ? Value(-HUGE_VAL) : Value(-9));
      case 4:
        return is_float(dtype_) ? s / 4 : -s;
      default:
        return s;
    }
  }

  Values use(const Value& s) {
    const Extent columns = s.shape().back();
    const auto values = [&] { return matrices(columns, extent({2, 3, 5, 8, 12, 33})); };
    const int kept = dice_.pick({1, 2, 4, 10});
    const Slice ends = dice_.percent(50) ? Slice{0, kept} : Slice{-kept};
    const Value top = max(s, -1, true);
    // The reference rounds the steps of a softmax of halves, and a sweep has other steps.
    switch (dice_.below(is_float(dtype_) && !is_half(dtype_) ? 14 : 9)) {
      case 0:
        return {s};
      case 1:
        return {matmul(s, values())};
      case 2:
        return {sum(s * s, -1), top};
      case 3:
        return {dice_.pick({argmin, argmax})(s, -1, false)};
      case 4:
        return {sort(s)[{ellipsis, ends}]};
      case 5:
        return {argsort(s)[{ellipsis, ends}]};
      case 6:
        return top_k(s, columns.is_static() ? std::min<int64_t>(kept, columns.factor) : 1);
      case 7:
        return {sum(abs(s))};
      case 8:
        return {max(expand_dims(s, -1) - expand_dims(values(), -3), -2)};
      case 9:
        return {logsumexp(s, -1)};
      case 10:
        return {matmul(exp(s - top), values()), sum(exp(s - top) * data({columns}), -1)};
      default:
        return {matmul(softmax(s, -1), values())};
    }
  }

  Dice dice_;
  const int longest_;
  const DType dtype_;
  const bool is_whole_, has_specials_;
  Graph graph_;
  std::map<int, int64_t> dims_;
  Shape batch_;
  Values inputs_;
  std::vector<Tensor> arguments_;
};

}  // namespace

Case random_tiles(uint64_t seed, int64_t max_elements) {
  return TileGenerator(seed, max_elements).generate();
}

}  // namespace kiln::reference
