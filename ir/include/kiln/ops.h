// The tensor language. Names, arguments and meanings are NumPy's unless a comment says otherwise.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "kiln/graph.h"
#include "kiln/math.h"

namespace kiln {

// One axis, a list of them, or by default all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list({{axis}}) {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  std::optional<std::vector<int>> list;
};
// One axis, or with std::nullopt the flattened array.
using Axis = std::optional<int>;

// Shapes.
Value reshape(const Value& x, Shape shape);
Value ravel(const Value& x);
Value expand_dims(const Value& x, const Axes& axes);
Value squeeze(const Value& x, const Axes& axes = {});
Value transpose(const Value& x, const Axes& axes = {});
Value swapaxes(const Value& x, int first, int second);
Value moveaxis(const Value& x, int source, int destination);
Value matrix_transpose(const Value& x);
Value broadcast_to(const Value& x, const Shape& shape);
Values broadcast_arrays(const Values& arrays);
Value full_like(const Value& x, const Value& fill);
inline Value zeros_like(const Value& x) { return full_like(x, 0); }
inline Value ones_like(const Value& x) { return full_like(x, 1); }

// Joining, splitting and rearranging.
Value concatenate(const Values& arrays, Axis axis = 0);
Value stack(const Values& arrays, int axis = 0);
Values split(const Value& x, int64_t sections, int axis = 0);
Values split_at(const Value& x, const Values& indices, int axis = 0);
// `widths` has one pair, or one for each axis. The modes are "constant", "edge", "reflect",
// "symmetric" and "wrap".
Value pad(const Value& x, const std::vector<std::pair<Extent, Extent>>& widths,
          std::string_view mode = "constant", const Value& constant_values = 0);
Value tile(const Value& x, const Shape& repetitions);
Value repeat(const Value& x, const Value& repeats, Axis axis = {});
Value roll(const Value& x, const Value& shift, Axis axis = {});
Value flip(const Value& x, const Axes& axes = {});
Value diagonal(const Value& x, int64_t offset = 0, int axis1 = 0, int axis2 = 1);
Value diag(const Value& x, int64_t k = 0);
Value trace(const Value& x, int64_t offset = 0, int axis1 = 0, int axis2 = 1);
Value tril(const Value& x, int64_t k = 0);
Value triu(const Value& x, int64_t k = 0);
Value diff(const Value& x, int n = 1, int axis = -1);

// Indexing; see also Value::operator[] and Value::at.
Value take(const Value& x, const Value& indices, Axis axis = {});
Value take_along_axis(const Value& x, const Value& indices, Axis axis = -1);
Values nonzero(const Value& x);

// Reductions.
Value sum(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value prod(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value min(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value max(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value any(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value all(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value mean(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value var(const Value& x, const Axes& axes = {}, bool keepdims = false, double ddof = 0);
// NumPy's `std`.
Value stddev(const Value& x, const Axes& axes = {}, bool keepdims = false, double ddof = 0);
// The root of the sum of squares. Where it is zero, so is its gradient.
Value norm(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value logsumexp(const Value& x, const Axes& axes = {}, bool keepdims = false);
Value softmax(const Value& x, const Axes& axes = {});
Value log_softmax(const Value& x, const Axes& axes = {});
Value argmin(const Value& x, Axis axis = {}, bool keepdims = false);
Value argmax(const Value& x, Axis axis = {}, bool keepdims = false);
Value cumsum(const Value& x, Axis axis = {});
Value cumprod(const Value& x, Axis axis = {});
Value cummin(const Value& x, Axis axis = {});
Value cummax(const Value& x, Axis axis = {});

// Sorting is stable, with NaN last.
Value sort(const Value& x, Axis axis = -1);
Value argsort(const Value& x, Axis axis = -1);
// The k greatest along the last axis, in descending order, and their positions. Of equal ones the
// first comes first, and NaN is the greatest.
Values top_k(const Value& x, int64_t k);
Value searchsorted(const Value& sorted, const Value& values, std::string_view side = "left");

// Products.
Value matmul(const Value& left, const Value& right);
Value dot(const Value& a, const Value& b);
Value outer(const Value& a, const Value& b);
Value tensordot(const Value& a, const Value& b, const std::vector<int>& a_axes,
                const std::vector<int>& b_axes);
Value einsum(std::string_view subscripts, const Values& operands);
Value convolve(const Value& a, const Value& v, std::string_view mode = "full");

// PyTorch's, in one to three dimensions: `x` is [batch, channels, ...]. Each list has one number,
// or one for each dimension.
namespace nn {
struct Window {
  std::vector<int64_t> stride = {1}, padding = {0}, dilation = {1};
  int64_t groups = 1;
};
Value conv(const Value& x, const Value& weight, const Window& window = {});
Value conv_transpose(const Value& x, const Value& weight, const Window& window = {},
                     const std::vector<int64_t>& output_padding = {0});
}  // namespace nn

// `lengths` is NumPy's `s`.
namespace fft {
using Lengths = std::optional<Shape>;
Value fftn(const Value& x, const Lengths& lengths = {}, const Axes& axes = {},
           std::string_view norm = "backward");
Value ifftn(const Value& x, const Lengths& lengths = {}, const Axes& axes = {},
            std::string_view norm = "backward");
Value rfftn(const Value& x, const Lengths& lengths = {}, const Axes& axes = {},
            std::string_view norm = "backward");
Value irfftn(const Value& x, const Lengths& lengths = {}, const Axes& axes = {},
             std::string_view norm = "backward");
}  // namespace fft

// Linear algebra, batched over leading axes. Nothing here raises at run time: a matrix that is
// singular, or for `cholesky` not positive definite, gives NaN. A `b` of one axis is a vector.
Value cholesky(const Value& a);
Value solve_triangular(const Value& a, const Value& b, bool lower = false,
                       bool unit_diagonal = false);
Value solve(const Value& a, const Value& b);
Value inv(const Value& a);
Value det(const Value& a);
Values slogdet(const Value& a);  // The sign, and the logarithm of the magnitude.
// The results of NumPy's "eigh", "svd", "qr" or "eig", or SciPy's "schur", which have no
// derivatives here. With `full`, U and Q are square.
Values factorize(const Value& a, std::string_view method, bool full = false);
// S, T, Q and Z, with a = Q S Z* and b = Q T Z*; then each eigenvalue's numerator and denominator.
Values qz(const Value& a, const Value& b);
// The two factors of "schur", or the four of `qz`, with the `selected` eigenvalues moved to the top
// left; then the numerators and denominators in their new order.
Values reorder_schur(const Values& factors, const Value& selected);

// Device() names the device compiled for.
Value transfer(const Value& x, Device device);
// `x`, but a call that needs it fails with `message` unless all of `condition` holds.
Value check(const Value& x, const Value& condition, const std::string& message,
            ErrorKind kind = ErrorKind::Value);

// Control flow. Each function is called at once, to build a body, and may use any value from
// outside. A value made inside can leave only by being returned.
struct Scanned {
  Values carries, rows;
};
using ScanBody = std::function<Scanned(const Values& carries, const Values& rows)>;
using Body = std::function<Values(const Values&)>;
// Runs `body` on each row of `sequences`, or `length` times; gives the last carries and the
// stacked rows.
Scanned scan(const ScanBody& body, const Values& initial, const Values& sequences,
             const Value& length = {}, bool reverse = false);
Values while_loop(const std::function<Value(const Values&)>& condition, const Body& body,
                  const Values& initial);
// Runs `body` for each counter from 0 to before `count`, and gives the last carries. The counter is
// a size, so slices may depend on it. Trips that are independent run as rows, all at once.
using CountedBody = std::function<Values(const Value& counter, const Values& carries)>;
Values for_loop(const Value& count, const CountedBody& body, const Values& initial);
// Only the branch that is taken runs.
Values cond(const Value& predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false);

// The gradient of a float scalar with respect to float values that it was computed from. For a
// complex one, x + iy, it is d/dx - i d/dy.
Values grad(const Value& y, const Values& wrt);
// The sum of each cotangent times the Jacobian of its `y`.
Values vjp(const Values& ys, const Values& cotangents, const Values& wrt);
// The results of function(arguments), then the gradients of the first result. Unlike `grad`, this
// holds constant whatever the function uses from outside, even if that equals an argument.
std::pair<Values, Values> value_and_grad(const Body& function, const Values& arguments);
// The results of function(primals), and their tangents. An undefined tangent stands for zero.
std::pair<Values, Values> jvp(const Body& function, const Values& primals, const Values& tangents);
// The results, and a function from a cotangent for each to one for each of `primals`.
std::pair<Values, Body> vjp(const Body& function, const Values& primals);
// For each result in turn, its derivative by each argument, with the axes of both.
Values jacfwd(const Body& function, const Values& arguments);
Values jacrev(const Body& function, const Values& arguments);
Values hessian(const Body& function, const Values& arguments);
// The function on each position along one axis of its arguments, with the results stacked. The axes
// are 0 by default; std::nullopt is for a value that all the calls share.
Values vmap(const Body& function, const Values& arguments, const std::vector<Axis>& in_axes = {},
            const std::vector<Axis>& out_axes = {});
inline Value stop_gradient(const Value& x) { return pointwise("stop_gradient", {x}); }

// Counter-based random numbers. A key is any integer scalar, and equal keys give equal numbers.
namespace random {
Value split(const Value& key, Extent count = 2);  // u64[count] of new keys.
Value fold_in(const Value& key, const Value& data);
Value bits(const Value& key, const Shape& shape, DType dtype = DType::U32);
// In [low, high). Here and below, the parameters must broadcast to `shape`.
Value uniform(const Value& key, const Shape& shape, DType dtype = DType::F64, const Value& low = 0,
              const Value& high = 1);
Value bernoulli(const Value& key, const Value& p, const Shape& shape);
Value normal(const Value& key, const Shape& shape, DType dtype = DType::F64);
Value randint(const Value& key, const Shape& shape, const Value& low, const Value& high,
              DType dtype = DType::I64);
}  // namespace random

}  // namespace kiln
