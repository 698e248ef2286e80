// The raw material of a random graph: choices, sizes, and inputs with their data.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <vector>

#include "kiln/graph.h"
#include "tests/reference/tensor.h"

namespace kiln::reference {

// Uses no distribution of the standard library, so that a seed means the same everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  int below(size_t count) { return static_cast<int>(bits() % count); }
  int between(int low, int high) { return low + below(high - low + 1); }
  double real() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  bool percent(int chance) { return below(100) < chance; }
  template <typename T>
  T pick(const std::vector<T>& options) {
    return options[below(options.size())];
  }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  std::vector<int> permutation(int count);

 private:
  std::mt19937_64 engine_;
};

class RandomValues {
 public:
  RandomValues(Dice& dice, Graph graph, int64_t max_elements);

  // Sizes come from a few chosen for the whole graph, so that its values tend to fit together.
  Extent extent() { return dice_.pick(palette_); }
  Shape shape();
  DType dtype();
  DType float_dtype() {
    return dice_.percent(85) ? usual_float_ : dice_.pick({DType::F32, DType::F64});
  }

  // Nothing if it depends on data.
  std::optional<int64_t> value_of(Extent extent) const;
  bool fits(const Shape& shape) const;

  // Each of these declares an input, or now and then a constant.
  Value data(DType dtype, const Shape& shape);      // Sometimes with NaN, infinity and extremes.
  Value ordinary(DType dtype, const Shape& shape);  // Floats in [-1, 1].
  Value indices(const Shape& shape, Extent size);   // Repeated and negative ones too.

  const Values& states() const { return states_; }
  const Values& inputs() const { return inputs_; }
  std::vector<Tensor> take_arguments() { return std::move(arguments_); }

 private:
  Value declare(DType dtype, const Shape& shape, const std::function<Real(int64_t)>& element);
  Real special(DType dtype);

  Dice& dice_;
  Graph graph_;
  int64_t budget_;
  DType usual_float_;
  std::vector<Extent> palette_;
  std::map<int, int64_t> dims_;
  Values inputs_, states_;
  std::vector<Tensor> arguments_;
};

}  // namespace kiln::reference
