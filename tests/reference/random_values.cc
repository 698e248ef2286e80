#include "tests/reference/random_values.h"

#include <algorithm>
#include <numeric>

#include "base/dispatch.h"
#include "ir/builder.h"

namespace kiln::reference {

std::vector<int> Dice::permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = count; i > 1; --i) std::swap(order[i - 1], order[below(i)]);
  return order;
}

RandomValues::RandomValues(Dice& dice, Graph graph, int64_t max_elements)
    : dice_(dice),
      graph_(std::move(graph)),
      budget_(std::min<int64_t>(max_elements, dice.pick({300, 300, 3000, 3000, 60'000}))),
      usual_float_(dice.pick({DType::F32, DType::F64})) {
  const std::vector<int64_t> sizes = {2,   3,   4,    5,    7,    8,    10,   16,
                                      17,  31,  32,   33,   64,   65,   100,  128,
                                      257, 512, 1000, 1024, 2051, 4099, 8192, 20'011};
  const auto draw = [&](int64_t low, int64_t high) {
    const auto first = std::ranges::lower_bound(sizes, low);
    return first[dice.below(std::ranges::upper_bound(sizes, high) - first)];
  };
  const int64_t longest = draw(std::min<int64_t>(budget_ / 200, 100), budget_ / 2);
  std::vector<int64_t> chosen = {longest, draw(2, budget_ / longest), draw(2, 8)};
  if (dice.percent(30)) chosen.push_back(1);
  if (dice.percent(10)) chosen.push_back(0);
  for (const int64_t size : chosen) {
    palette_.emplace_back(size);
    if (!dice.percent(15)) continue;
    palette_.back() = graph_.dim("n" + std::to_string(dims_.size()));
    dims_[palette_.back().symbol] = size;
    ordinary(usual_float_, {palette_.back()});  // A dim must come from some input.
  }
}

Shape RandomValues::shape() {
  Shape shape;
  for (int rank = dice_.pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
    shape.push_back(extent());
    if (!fits(shape)) shape.pop_back();
  }
  return shape;
}

DType RandomValues::dtype() {
  return dice_.percent(65) ? float_dtype()
                           : static_cast<DType>(dice_.below(static_cast<int>(DType::F32)));
}

std::optional<int64_t> RandomValues::value_of(Extent extent) const {
  if (extent.is_static()) return extent.factor;
  const Symbol& symbol = ir::symbols_of(graph_).all()[extent.symbol];
  if (symbol.kind == Symbol::Kind::Variable) return std::nullopt;
  if (symbol.kind == Symbol::Kind::Dim) return extent.factor * dims_.at(extent.symbol);
  const std::optional<int64_t> left = value_of(symbol.left);
  const std::optional<int64_t> right = value_of(symbol.right);
  if (!left || !right) return std::nullopt;
  return extent.factor * kiln::apply(symbol.kind, *left, *right);
}

bool RandomValues::fits(const Shape& shape) const {
  double count = 1;
  for (const Extent extent : shape) {
    count *= static_cast<double>(std::max<int64_t>(value_of(extent).value_or(budget_ / 2), 1));
  }
  return shape.size() <= 5 && count <= static_cast<double>(budget_);
}

Value RandomValues::declare(DType dtype, const Shape& shape,
                            const std::function<Real(int64_t)>& element) {
  // An input's sizes must be numbers or dims, so it takes 1 for any other and is broadcast.
  Shape declared;
  Sizes sizes;
  for (const Extent extent : shape) {
    declared.push_back(extent.is_static() || dims_.contains(extent.symbol) ? extent : 1);
    sizes.push_back(value_of(declared.back()).value_or(1));
  }
  if (!fits(shape)) fail(ErrorKind::Value, "over the budget");
  Tensor tensor(dtype, sizes);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.elements[i] = round_to(dtype, element(i));
  if (tensor.size() <= 20 && std::ranges::all_of(declared, &Extent::is_static) &&
      dice_.percent(15)) {
    return broadcast_to(graph_.constant(dtype, declared, tensor.bytes().data()), shape);
  }
  const std::string name = "x" + std::to_string(inputs_.size());
  const bool is_state = dice_.percent(6);
  inputs_.push_back(is_state ? graph_.state(name, dtype, declared)
                             : graph_.input(name, dtype, declared, {}, dice_.percent(6)));
  if (is_state) states_.push_back(inputs_.back());
  arguments_.push_back(std::move(tensor));
  return broadcast_to(inputs_.back(), shape);
}

Real RandomValues::special(DType dtype) {
  return dispatch(computes_in(dtype), [&]<typename T>() -> Real {
    using Limits = std::numeric_limits<T>;
    return dice_.pick<T>({Limits::quiet_NaN(), Limits::infinity(), static_cast<T>(-0.0L),
                          Limits::max(), Limits::lowest(), Limits::denorm_min(),
                          static_cast<T>(0 - Limits::infinity())});
  });
}

Value RandomValues::data(DType dtype, const Shape& shape) {
  // Whole numbers add up exactly in any order, so the loss of one term shows even in float32.
  const int style = dice_.below(3);
  const int specials = dice_.percent(15) ? dice_.pick({1, 20}) : 0;
  return declare(dtype, shape, [&](int64_t) -> Real {
    if (dice_.percent(specials)) return special(dtype);
    if (dtype == DType::Bool) return dice_.percent(style == 0 ? 95 : 50) ? 1 : 0;
    if (is_integer(dtype) && style == 0) return wrap_to(dtype, dice_.bits());
    if (is_integer(dtype) || style == 0) return dice_.between(is_unsigned(dtype) ? 0 : -4, 5);
    return style == 1 ? 4 * dice_.real() - 2 : 0.25 + 2 * dice_.real();
  });
}

Value RandomValues::ordinary(DType dtype, const Shape& shape) {
  return declare(dtype, shape, [&](int64_t) { return 2 * dice_.real() - 1; });
}

Value RandomValues::indices(const Shape& shape, Extent size) {
  const int64_t length = value_of(size).value_or(0);
  if (length == 0) fail(ErrorKind::Value, "no index is sure to be in range");
  const DType dtype = dice_.pick({DType::I32, DType::I32, DType::I64, DType::I64, DType::I16,
                                  DType::I8, DType::U8, DType::U16, DType::U32, DType::U64});
  const int64_t narrowest = size_of(dtype) == 1 ? 127 : 32'767;
  const int limit = static_cast<int>(std::min(length, dice_.percent(20) ? 3 : narrowest));
  const int lowest = is_signed(dtype) && dice_.percent(50) ? -limit : 0;
  const int run = dice_.percent(20) ? dice_.between(1, 40) : 0;  // Sorted, in runs this long.
  return declare(dtype, shape, [&](int64_t i) -> Real {
    return run > 0 ? std::min(static_cast<int>(i) / run, limit - 1)
                   : dice_.between(lowest, limit - 1);
  });
}

}  // namespace kiln::reference
