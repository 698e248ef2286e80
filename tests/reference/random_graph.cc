#include "tests/reference/random_graph.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "ir/scope.h"
#include "kiln/custom.h"
#include "tests/reference/random_values.h"

namespace kiln::reference {
namespace {

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](Extent left, Extent right) { return left == 1 || left == right; });
}

// Grows a pool of values, each from earlier ones. A step that the builder refuses is dropped.
class Generator {
 public:
  Generator(uint64_t seed, int64_t max_elements, bool favours_loops)
      : dice_(seed),
        fresh_(dice_, graph_, max_elements),
        favours_loops_(favours_loops),
        has_signals_(seed % 5 == 4) {}

  Case generate() {
    while (pool_.empty()) attempt(&Generator::input);
    grow(favours_loops_ ? dice_.between(2, 4) : dice_.between(3, 14));
    const int gradients = dice_.percent(35) ? dice_.pick({1, 1, 1, 2}) : 0;
    for (int i = 0; i < gradients; ++i) attempt(&Generator::gradient);
    for (size_t i = 0; i < pool_.size(); ++i) {
      if (uses_[i] == 0 || dice_.percent(10)) graph_.output("y" + std::to_string(i), pool_[i]);
    }
    for (const Value& state : Values(fresh_.states())) {
      graph_.update(state, shaped_like(state, false));
    }
    return {ir::graph_of(graph_).pruned(), fresh_.take_arguments()};
  }

 private:
  using Step = Values (Generator::*)();

  void attempt(Step step) {
    const std::vector<int> uses = uses_;
    try {
      const Values results = (this->*step)();
      for (const Value& value : results) {
        if (!fresh_.fits(value.shape())) fail(ErrorKind::Value, "over the budget");
      }
      for (const Value& value : results) add(value);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Internal) throw;
      uses_ = uses;
      pool_.resize(uses.size());
    }
  }

  void add(const Value& value) {
    pool_.push_back(value);
    uses_.push_back(0);
  }

  void grow(int steps) {
    static constexpr std::pair<Step, int> kWeights[] = {
        {&Generator::input, 3},   {&Generator::unary, 10},     {&Generator::binary, 22},
        {&Generator::choice, 5},  {&Generator::cast, 4},       {&Generator::view, 14},
        {&Generator::join, 5},    {&Generator::reduction, 14}, {&Generator::normalize, 4},
        {&Generator::order, 4},   {&Generator::read, 8},       {&Generator::update, 7},
        {&Generator::product, 7}, {&Generator::algebra, 1},    {&Generator::control, 5},
        {&Generator::mask, 1},    {&Generator::guard, 1},      {&Generator::transformation, 3}};
    std::vector<Step> table;
    for (const auto& [step, weight] : kWeights) table.insert(table.end(), weight, step);
    for (const Step step :
         {&Generator::narrow, &Generator::on_complex, &Generator::spectrum, &Generator::filter}) {
      table.insert(table.end(), has_signals_ ? 20 : 0, step);
    }
    if (favours_loops_ && depth_ < 3) {
      table.insert(table.end(), depth_ == 0 ? 200 : 30, &Generator::control);
      table.insert(table.end(), depth_ == 0 ? 120 : 10, &Generator::mapping);
    }
    for (int i = 0; i < steps; ++i) attempt(dice_.pick(table));
  }

  // Recent values are the likeliest, which makes chains.
  Value any_value() {
    const int back =
        dice_.below(dice_.percent(65) ? std::min<size_t>(pool_.size(), 2) : pool_.size());
    return use(pool_.size() - 1 - back);
  }

  Value use(size_t position) {
    ++uses_[position];
    last_used_ = static_cast<int>(position);
    return pool_[position];
  }

  Value array() {
    const Value x = any_value();
    return x.rank() > 0 ? x : x + fresh_.data(x.dtype(), {fresh_.extent()});
  }

  Value real(const Value& x) { return is_float(x.dtype()) ? x : x.astype(fresh_.float_dtype()); }
  int axis_of(const Value& x) { return dice_.percent(35) ? x.rank() - 1 : dice_.below(x.rank()); }

  // Something that broadcasts to `shape`.
  Value partner(Shape shape, DType dtype, bool may_be_new = true) {
    if (!may_be_new || dice_.percent(60)) {
      for (const int i : dice_.permutation(static_cast<int>(pool_.size()))) {
        // A value against itself is a poor test: x - x and x < x hide their operands.
        if (i == last_used_ && dice_.percent(90)) continue;
        if (broadcasts_to(pool_[i].shape(), shape)) return use(i);
      }
    }
    if (!may_be_new || dice_.percent(15)) {
      return graph_.number(is_float(dtype) ? Value(dice_.pick({0.0, 0.5, 1.0, -1.0, 2.0, 0.3}))
                                           : Value(dice_.below(4)));
    }
    for (Extent& extent : shape) extent = dice_.percent(20) ? 1 : extent;
    if (!shape.empty() && dice_.percent(20)) shape.erase(shape.begin());
    return fresh_.data(dice_.percent(85) ? dtype : fresh_.dtype(), shape);
  }

  // Floats that may be out of an integer's range are compared, not cast.
  Value convert(const Value& x, DType dtype) {
    return (is_float(x.dtype()) && is_integer(dtype) ? x > 0.5 : x).astype(dtype);
  }

  Value shaped_like(const Value& x, bool may_be_new = true) {
    return broadcast_to(convert(partner(x.shape(), x.dtype(), may_be_new), x.dtype()), x.shape());
  }

  Values input() { return {fresh_.data(fresh_.dtype(), fresh_.shape())}; }

  Values unary() {
    const Value x = any_value();
    if (!is_float(x.dtype()) && dice_.percent(70)) {
      return {pointwise(dice_.pick({"negative", "abs", "invert", "sign", "square", "logical_not"}),
                        {x})};
    }
    if (dice_.percent(20)) {
      return {pointwise(dice_.pick({"sqrt", "log", "log1p", "log2", "gammaln"}), {abs(real(x))})};
    }
    if (dice_.percent(70)) {
      return {pointwise(dice_.pick({"negative", "abs", "square", "exp", "tanh", "sin", "expit",
                                    "softplus", "floor", "reciprocal"}),
                        {real(x)})};
    }
    return {pointwise(
        dice_.pick({"ceil",     "trunc",   "rint",    "exp2",   "expm1",        "log10", "cbrt",
                    "cos",      "tan",     "arcsin",  "arccos", "arctan",       "sinh",  "cosh",
                    "arcsinh",  "arccosh", "arctanh", "erf",    "erfc",         "isnan", "isinf",
                    "isfinite", "sign",    "sqrt",    "log",    "stop_gradient"}),
        {real(x)})};
  }

  Values binary() {
    const Value x = any_value();
    const Value y = partner(x.shape(), x.dtype());
    const char* name = dice_.pick({"add", "add", "subtract", "multiply", "multiply"});
    if (dice_.percent(20)) {
      name =
          dice_.pick({"divide", "divide", "minimum", "maximum", "less", "greater_equal", "equal"});
    } else if (dice_.percent(is_float(x.dtype()) ? 10 : 50)) {
      name =
          is_float(x.dtype())
              ? dice_.pick({"power", "hypot", "arctan2", "copysign", "fmod", "remainder",
                            "floor_divide", "logaddexp", "fmax", "nextafter", "xlogy"})
              : dice_.pick({"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
                            "floor_divide", "remainder", "fmod", "logical_and", "not_equal"});
    }
    if (dice_.percent(3)) return {power(x, dice_.pick({2, 3}))};
    return {dice_.percent(50) ? pointwise(name, {x, y}) : pointwise(name, {y, x})};
  }

  Values choice() {
    const Value x = any_value();
    const Value other = partner(x.shape(), x.dtype());
    const Value test = partner(x.shape(), x.dtype());
    return {where(test.dtype() == DType::Bool ? test : test < x, x, other)};
  }

  Values cast() {
    const Value x = any_value();
    const DType dtype = fresh_.dtype();
    if (is_integer(x.dtype()) && size_of(dtype) == size_of(x.dtype()) && dice_.percent(30)) {
      return {x.view(dtype)};
    }
    return {(is_float(x.dtype()) && is_integer(dtype) ? clip(x * 4, 0, 100) : x).astype(dtype)};
  }

  Slice slice_of(Extent extent) {
    const int length = static_cast<int>(fresh_.value_of(extent).value_or(3));
    const auto bound = [&](int near) {
      if (dice_.percent(40)) return Value();
      return Value(dice_.percent(80) ? near : dice_.between(-length - 1, length + 1));
    };
    const int step = dice_.pick({1, 1, 1, 2, 3, -1, -1, -2});
    const Value low = bound(dice_.below(3));
    const Value high = bound(-dice_.between(1, 2));
    return step > 0 ? Slice{low, high, step} : Slice{high, low, step};
  }

  Values view() {
    const Value x = array();
    const int axis = axis_of(x);
    Shape shape = x.shape();
    switch (dice_.below(9)) {
      case 0:
      case 1:
        return {transpose(x, dice_.permutation(x.rank()))};
      case 2:
        std::ranges::reverse(shape);
        return {reshape(x, shape)};
      case 3:
        shape[axis] = -1;
        if (axis > 0 && dice_.percent(60)) {
          shape.erase(shape.begin() + axis - 1);
        } else {
          shape.insert(shape.begin() + axis + dice_.below(2), dice_.pick({2, 4}));
        }
        return {reshape(x, shape)};
      case 4:
        shape.insert(shape.begin() + axis + 1, fresh_.extent());
        return {broadcast_to(expand_dims(x, axis + 1), shape)};
      case 5:
        return {x.rank() > 1 && dice_.percent(50) ? diagonal(x, dice_.between(-1, 1))
                                                  : flip(x, axis)};
      default:
        return {x[index_for(x, 0)]};
    }
  }

  Values join() {
    const Value x = array();
    const int axis = axis_of(x);
    Shape shape = x.shape();
    shape[axis] = fresh_.extent();
    switch (dice_.below(8)) {
      case 0:
        return {stack({x, shaped_like(x)}, dice_.below(x.rank() + 1))};
      case 1:
        return {pad(x, {{Extent(dice_.below(3)), Extent(1)}}, dice_.pick({"constant", "edge"}))};
      case 2:
        return {roll(x, dice_.between(-3, 3), axis)};
      case 3:
        return {dice_.percent(50) ? repeat(x, 2, axis) : tile(x, {2})};
      case 4:
        return {x.rank() > 1 ? tril(x) : x + graph_.arange(x.size(0))};
      default:
        return {concatenate({x, fresh_.data(x.dtype(), shape), shaped_like(x)}, axis)};
    }
  }

  Values reduction() {
    const Value x = array();
    std::vector<int> axes = dice_.permutation(x.rank());
    axes.resize(dice_.between(1, x.rank()));
    if (dice_.percent(50)) axes = {axis_of(x)};
    const bool keepdims = dice_.percent(40);
    if (dice_.percent(12)) return {dice_.pick({argmin, argmax})(x, axes[0], keepdims)};
    return {dice_.pick({sum, sum, sum, sum, sum, max, max, min, mean, prod, any, all})(x, axes,
                                                                                       keepdims)};
  }

  // A reduction whose result meets its operand again.
  Values normalize() {
    const Value x = real(array());
    const int axis = axis_of(x);
    const Values options = {softmax(x, axis), logsumexp(x, axis), var(x, axis),
                            x - mean(x, axis, true)};
    return {dice_.pick(options)};
  }

  Values order() {
    const Value x = array();
    const int axis = axis_of(x);
    const bool is_short = fresh_.value_of(x.shape()[axis]).value_or(0) <= 1100;
    if (is_short && dice_.percent(30)) return {dice_.pick({sort, argsort})(x, axis)};
    return {dice_.pick({cumsum, cumsum, cumprod, cummin, cummax})(x, axis)};
  }

  // `arrays` is the chance that an axis gets an index array.
  Index index_for(const Value& x, int arrays) {
    Shape shape = fresh_.shape();
    shape.resize(std::min<size_t>(shape.size(), dice_.pick({1, 1, 2})));
    std::vector<Index::Item> items;
    for (const Extent extent : x.shape()) {
      if (dice_.percent(5)) items.emplace_back(newaxis);
      if (dice_.percent(arrays)) {
        const Value indices = fresh_.indices(shape, extent);
        items.emplace_back(dice_.percent(85) ? indices : (indices + 1) % graph_.size(extent));
      } else if (dice_.percent(15) && fresh_.value_of(extent) > 0) {
        items.emplace_back(dice_.percent(60) ? Value(-dice_.below(2)) : fresh_.indices({}, extent));
      } else {
        items.emplace_back(dice_.percent(arrays > 0 ? 80 : 35) ? Slice() : slice_of(extent));
      }
    }
    return items;
  }

  Values read() {
    const Value x = array();
    if (dice_.percent(75)) return {x[index_for(x, 60)]};
    const int axis = axis_of(x);
    Shape shape = x.shape();
    shape[axis] = dice_.percent(50) ? 1 : fresh_.extent();
    return {take_along_axis(x, fresh_.indices(shape, x.shape()[axis]), axis)};
  }

  Values update() {
    const auto how = dice_.pick({&Place::add, &Place::add, &Place::add, &Place::add, &Place::set,
                                 &Place::set, &Place::min, &Place::max, &Place::multiply});
    const Value x = array();
    if (dice_.percent(50)) {
      const Index index = index_for(x, dice_.pick({0, 60, 60}));
      return {(x.at(index).*how)(shaped_like(x[index]))};
    }
    Shape shape = x.shape();  // The rows of x go to groups.
    shape[0] = fresh_.extent();
    const Value table =
        dice_.percent(50) ? graph_.zeros(shape, x.dtype()) : fresh_.data(x.dtype(), shape);
    return {(table.at(fresh_.indices({x.shape()[0]}, shape[0])).*how)(x)};
  }

  Values product() {
    const Value a = array();
    if (a.rank() > 1 && dice_.percent(15)) return {matmul(matrix_transpose(a), a)};
    const bool is_left = a.rank() > 1 && dice_.percent(30);
    Shape shape = {a.shape()[a.rank() - (is_left ? 2 : 1)]};
    if (dice_.percent(60)) shape.insert(is_left ? shape.begin() : shape.end(), fresh_.extent());
    if (a.rank() > 2 && shape.size() == 2 && dice_.percent(50)) {
      shape.insert(shape.begin(), a.shape()[a.rank() - 3]);
    }
    const Value b = fresh_.data(a.dtype(), shape);
    return {is_left ? matmul(b, a) : matmul(a, b)};
  }

  Values narrow() { return {any_value().astype(dice_.pick({DType::F16, DType::BF16}))}; }

  Value complex_like(const Value& x) {
    return complex(real(x), real(partner(x.shape(), real(x).dtype())));
  }

  Value complex_step(const Value& z) {
    const Value w = complex_like(shaped_like(kiln::real(z)));
    const auto fold = [](const Values& carry, const Values& row) {
      return Scanned{{0.5 * carry[0] + row[0]}, {carry[0]}};
    };
    // clang-format off
    switch (dice_.below(10)) {
      case 0:  return z * w + conj(z);
      case 1:  return z / w;
      case 2:  return pointwise(dice_.pick({"exp", "sqrt", "log", "tanh", "square", "cos"}), {z});
      case 3:  return where(abs(z) < 1, z, w);
      case 4:  return dice_.pick({sum, prod})(z, axis_of(z), true);
      case 5:  return cumsum(flip(z), axis_of(z));
      case 6:  return concatenate({z, w})[fresh_.indices({fresh_.extent()}, z.shape()[0])];
      case 7:  return z.at(fresh_.indices(Shape(1, z.shape()[0]), z.shape()[0])).add(w);
      case 8:  return matmul(matrix_transpose(z), w);
      default: return scan(fold, {sum(w, 0)}, {z}).rows[0];
    }
    // clang-format on
  }

  Values on_complex() {
    Value z = complex_like(array());
    for (int i = dice_.between(1, 2); i > 0; --i) z = complex_step(z);
    return {kiln::real(z), imag(z)};
  }

  Values spectrum() {
    const Value x = array();
    std::vector<int> axes = dice_.permutation(x.rank());
    axes.resize(dice_.between(1, x.rank()));
    Shape lengths;
    for (const int axis : axes) {
      const int64_t own = fresh_.value_of(x.shape()[axis]).value_or(0);
      const bool is_kept = own > 0 && own < 40 && dice_.percent(70);
      lengths.push_back(is_kept ? x.shape()[axis] : dice_.pick({1, 2, 6, 9, 16, 17, 30}));
    }
    if (dice_.percent(30)) return {fft::irfftn(complex_like(x), lengths, axes)};
    const Value z = dice_.percent(50) ? fft::rfftn(x, lengths, axes, "ortho")
                                      : dice_.pick({fft::fftn, fft::ifftn})(
                                            complex_like(x), lengths, axes, "forward");
    return {kiln::real(z), imag(z)};
  }

  Values filter() {
    const int groups = dice_.pick({1, 1, 2}), channels = dice_.pick({1, 2, 4});
    const DType dtype = dice_.percent(15) ? DType::F16 : fresh_.float_dtype();
    Shape image = {dice_.between(1, 2), groups * channels}, filters = {groups * channels, channels};
    nn::Window window = {{}, {}, {}, groups};
    for (int i = dice_.pick({1, 2, 2, 3}); i > 0; --i) {
      image.push_back(dice_.percent(10) ? fresh_.extent() : dice_.between(5, 7));
      filters.emplace_back(dice_.between(1, 3));
      window.stride.push_back(dice_.pick({1, 1, 2, 3}));
      window.padding.push_back(dice_.below(3));
      window.dilation.push_back(dice_.pick({1, 1, 2}));
    }
    const Value x = fresh_.ordinary(dtype, image), weight = fresh_.ordinary(dtype, filters);
    const auto layer = [&](const Values& own) -> Values { return {nn::conv(x, own[0], window)}; };
    if (dice_.percent(30)) return {nn::conv_transpose(x, weight, window)};
    const auto [y, pull_back] = vjp(layer, {weight});
    return dice_.percent(60) ? y : pull_back({fresh_.ordinary(dtype, y[0].shape())});
  }

  // A heavy diagonal keeps the matrices well conditioned, and so the ranges narrow.
  Values algebra() {
    const int n = dice_.pick({1, 2, 3, 5, 9, 17, 40});
    const DType dtype = fresh_.float_dtype();
    Shape shape = {n, n};
    if (n < 9 && dice_.percent(50)) shape.insert(shape.begin(), fresh_.extent());
    const Value a = fresh_.ordinary(dtype, shape) + graph_.eye(n, {}, 0, dtype) * (2 * n + 1);
    shape.back() = dice_.between(1, 3);
    switch (dice_.below(4)) {
      case 0:
        return {cholesky(a)};
      case 1: {
        const bool lower = dice_.percent(50);
        return {
            solve_triangular(a, fresh_.ordinary(dtype, shape), lower, n < 9 && dice_.percent(30))};
      }
      case 2:
        return {solve(flip(a, -2), fresh_.ordinary(dtype, shape))};
      default: {
        Values results = slogdet(roll(a, 1, -2));
        results.push_back(det(roll(a, 1, -2)));
        return results;
      }
    }
  }

  Values mask() {
    const Value x = array();
    if (dice_.percent(40)) return {x[fresh_.data(DType::Bool, {x.shape()[0]})]};
    const Value test = fresh_.data(DType::Bool, x.shape());
    return dice_.percent(50) ? nonzero(test) : Values{x.at(test).set(1)};
  }

  // The condition is exact, and fails now and then.
  Values guard() {
    const Value x = any_value();
    const Value condition = fresh_.indices({}, 4) != 0;
    return {check(x, condition, "a random check failed")};
  }

  // Builds a few steps on `parameters`, and gives a value of the type of `model`, then the last.
  Values body(const Values& parameters, const Value& model, Step first = nullptr) {
    const ir::Override deeper(depth_, depth_ + 1);
    const size_t outer = pool_.size();
    for (const Value& parameter : parameters) add(parameter);
    if (first != nullptr) attempt(first);
    grow(dice_.between(1, 3));
    const Value last = pool_.back();
    const Value fitted = broadcasts_to(last.shape(), model.shape()) ? last : sum(last);
    pool_.resize(outer);
    uses_.resize(outer);
    return {parameters[0] + convert(fitted, model.dtype()), last};
  }

  Values control() {
    if (std::exchange(has_control_, true) && !favours_loops_ && !dice_.percent(30)) return binary();
    return (this->*dice_.pick({&Generator::branch, &Generator::repetition, &Generator::sweep,
                               &Generator::sweep, &Generator::recurrence}))();
  }

  // An exact integer from the data. Under vmap it mostly differs from row to row.
  Value choice_below(int limit) {
    const bool is_own = row_choice_.defined() && dice_.percent(80);
    return (is_own ? row_choice_ : fresh_.indices({}, 6).astype(DType::I64)) % limit;
  }

  Values transformation() {
    return (this->*dice_.pick({&Generator::mapping, &Generator::mapping, &Generator::tangent,
                               &Generator::recomputation}))();
  }

  Values mapping() {
    const Value x = array();
    const int axis = axis_of(x);
    // The function's values are within the budget for one row only.
    if (fresh_.value_of(x.shape()[axis]).value_or(99) > 40) return {};
    const Value choices = fresh_.indices({x.shape()[axis]}, 6).astype(DType::I64);
    const auto function = [&](const Values& row) {
      const ir::Override own(row_choice_, row[1]);
      const ir::Override more_control(has_control_, false);
      return body({row[0]}, row[0], dice_.percent(60) ? &Generator::control : nullptr);
    };
    return vmap(function, {x, choices}, {axis, 0}, {axis, 0});
  }

  Values tangent() {
    const Value x = real(any_value());
    const auto function = [&](const Values& own) { return body(own, x); };
    return jvp(function, {x}, {shaped_like(x)}).second;
  }

  Values recomputation() {
    const Value x = real(any_value());
    const auto function = [&](const Values& own) { return Values{body(own, x)[0]}; };
    const auto kept = [&](const Values& own) { return checkpoint(graph_, function, own); };
    return dice_.percent(50) ? kept({x}) : vjp(kept, {x}).second({shaped_like(x)});
  }

  Values branch() {
    const Value x = any_value();
    const auto side = [&] { return Values{body({x}, x)[0]}; };
    return cond(choice_below(2) == 1, side, side);
  }

  // Two carries of one type, from their old values and a new one: swapped, shifted, equal, or with
  // one that never changes, or that reads the other's neighbours.
  Values exchanged(const Value& first, const Value& second, const Value& fresh) {
    switch (dice_.below(6)) {
      case 0:
        return {second, fresh};
      case 1:
        return {fresh, first};
      case 2:
        return {fresh, fresh};
      case 3:
        return {second, first};
      case 4:
        return {fresh, first.rank() > 0 ? roll(first, 1, 0) : first};
      default:
        return {fresh, second};
    }
  }

  // It ends after a count of trips, or sooner at a flag that the data hold.
  Values repetition() {
    const Value x = any_value();
    const Value trips = choice_below(6);
    const Value goes_on = dice_.percent(50) ? fresh_.data(DType::Bool, {7}) : Value();
    const auto condition = [&](const Values& now) {
      return goes_on.defined() ? (now[2] < trips + 2) & (goes_on[now[2] % 7] | (now[2] == 0))
                               : now[2] < trips;
    };
    const auto step = [&](const Values& now) {
      Values next = exchanged(now[0], now[1], body({now[0], now[1]}, x)[0]);
      next.push_back(now[2] + 1);
      return next;
    };
    return while_loop(condition, step, {x, shaped_like(x), graph_.zeros({}, DType::I64)});
  }

  // A scan over one sequence or two, with one carry or two.
  Values sweep() {
    Values sequences = {array()};
    if (!fresh_.fits({sequences[0].shape()[0], 20})) return {};
    if (dice_.percent(40))
      sequences.push_back(fresh_.data(fresh_.dtype(), {sequences[0].shape()[0]}));
    Values initial = {dice_.percent(50) ? sum(sequences[0], 0) : sum(any_value())};
    if (dice_.percent(40))
      initial.push_back(dice_.percent(50) ? initial[0] : shaped_like(initial[0]));
    const bool reverse = dice_.percent(30);
    const auto step = [&](const Values& carries, const Values& rows) {
      Values parameters = carries;
      parameters.insert(parameters.end(), rows.begin(), rows.end());
      const Values next = body(parameters, initial[0]);
      return Scanned{
          carries.size() == 1 ? Values{next[0]} : exchanged(carries[0], carries[1], next[0]),
          {dice_.percent(80) ? next[1] : carries[0]}};
    };
    Scanned result = scan(step, initial, sequences, {}, reverse);
    result.carries.push_back(result.rows[0]);
    return result.carries;
  }

  // A scan that reads and writes its carry at positions that follow the counter.
  Values recurrence() {
    const Value x = array();
    const std::optional<int64_t> length = fresh_.value_of(x.shape()[0]);
    if (!length || *length == 0 || *length > 40) return {};
    const bool reverse = dice_.percent(30);
    const auto step = [&](const Values& carries, const Values& counter) {
      const Value &now = carries[0], &i = counter[0];
      const Value earlier = now[i - 1];
      const Value next = body({earlier, x[i]}, earlier)[0];
      return Scanned{{dice_.percent(70) ? now.at(i).set(next) : now.at(i).add(next)}, {now[i]}};
    };
    Scanned result = scan(step, {x}, {graph_.arange(x.size(0))}, {}, reverse);
    return {result.carries[0], result.rows[0]};
  }

  Values gradient() {
    Values wrt;
    for (const Value& input : fresh_.inputs()) {
      if (is_float(input.dtype()) && wrt.size() < 3 && dice_.percent(75)) wrt.push_back(input);
    }
    const Value y = real(any_value());
    const Value loss = sum(dice_.percent(50) ? y : y * fresh_.data(y.dtype(), y.shape()));
    Values results = grad(loss, wrt);
    results.insert(results.begin(), loss);
    return results;
  }

  Dice dice_;
  Graph graph_;
  RandomValues fresh_;
  Values pool_;
  std::vector<int> uses_;
  int last_used_ = -1;
  bool favours_loops_, has_signals_, has_control_ = false;
  int depth_ = 0;  // Of the body being built.
  Value row_choice_;
};

}  // namespace

Case random_case(uint64_t seed, int64_t max_elements) {
  return Generator(seed, max_elements, false).generate();
}

Case random_loops(uint64_t seed, int64_t max_elements) {
  return Generator(seed, max_elements, true).generate();
}

}  // namespace kiln::reference
