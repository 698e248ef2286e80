// NumPy's Fourier transforms, over routines that take the last three axes and do not scale.
#include <algorithm>
#include <numeric>

#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/bodies.h"
#include "ir/primitives.h"

namespace kiln::fft {
namespace {

constexpr int kRoutineAxes = 3;

// Cut, or padded with zeros.
Value resized(const Value& x, int axis, Extent length) {
  Symbols& symbols = ir::symbols_of(x);
  const Extent kept = symbols.minimum(x.shape()[axis], length);
  const Shape rest = ir::with_extent(x.shape(), axis, symbols.subtract(length, kept));
  Value start = ir::slice_axis(x, axis, 0, kept);
  return kept == length ? start : concatenate({start, x.graph().zeros(rest, x.dtype())}, axis);
}

// Over up to three axes, of which the last is the one that a real signal halves.
Value transform(const ir::RoutineAttributes& routine, const Value& x, std::vector<int> axes,
                const Shape& given) {
  std::vector<int> order, undone(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  const auto batch = std::ssize(order);
  std::sort(axes.begin(), axes.end() - (routine.routine == Routine::Fourier ? 0 : 1));
  order = ir::joined(order, axes);
  for (int i = 0; i < x.rank(); ++i) undone[order[i]] = i;
  const Value moved = transpose(x, order);
  Shape shape = moved.shape();
  shape.insert(shape.begin() + batch, kRoutineAxes - axes.size(), 1);
  const Value operand = is_complex(x.dtype()) ? reshape(ir::to_pairs(moved), ir::joined(shape, {2}))
                                              : reshape(moved, shape);
  const Value y = ir::call_routine(routine, {operand}, given)[0];
  Shape own = y.shape();
  own.erase(own.begin() + batch, own.begin() + batch + kRoutineAxes - std::ssize(axes));
  const bool is_real = routine.routine == Routine::InverseRealFourier;
  return transpose(is_real ? reshape(y, own) : ir::from_pairs(reshape(y, own)), undone);
}

class Request {
 public:
  Request(const Value& x, const Lengths& lengths, const Axes& axes, Routine routine)
      : routine_(routine) {
    std::vector<int> last(lengths ? lengths->size() : x.rank());
    std::iota(last.begin(), last.end(), -std::ssize(last));
    for (const int64_t axis : ir::normalize_axes(axes.list.value_or(last), x.rank()))
      axes_.push_back(static_cast<int>(axis));
    if (lengths && lengths->size() != axes_.size())
      fail(ErrorKind::Value, "a transform needs one length for each of its axes");
    if (axes_.empty() && routine != Routine::Fourier)
      fail(ErrorKind::Value, "a real transform needs an axis");
    if (routine == Routine::RealFourier && is_complex(x.dtype()))
      fail(ErrorKind::Type, "rfft is not defined for {}", name_of(x.dtype()));
    for (size_t i = 0; i < axes_.size(); ++i)
      lengths_.push_back(lengths && (*lengths)[i] != -1 ? (*lengths)[i] : x.shape()[axes_[i]]);
    if (routine == Routine::InverseRealFourier && !lengths)
      lengths_.back() = ir::symbols_of(x).maximum(
          ir::symbols_of(x).multiply(ir::symbols_of(x).add(lengths_.back(), -1), 2), 0);
  }

  Value run(const Value& x, bool is_inverse, std::string_view norm) const {
    Symbols& symbols = ir::symbols_of(x);
    const DType dtype = is_inexact(x.dtype()) ? promote(x.dtype(), DType::C64) : DType::C128;
    Value y = x.astype(routine_ == Routine::RealFourier ? real_dtype(dtype) : dtype);
    const Extent half = axes_.empty() ? 0 : symbols.add(symbols.divide(lengths_.back(), 2), 1);
    for (size_t i = 0; i < axes_.size(); ++i) {
      y = check(y, x.graph().size(lengths_[i]) > 0, "a transform needs at least one point");
      const bool is_halved = routine_ == Routine::InverseRealFourier && i + 1 == axes_.size();
      y = resized(y, axes_[i], is_halved ? half : lengths_[i]);
    }
    const size_t others = axes_.size() - std::min<size_t>(axes_.size(), kRoutineAxes);
    const std::vector<int> own = ir::part_of(axes_, others);
    if (routine_ == Routine::RealFourier) y = transform({routine_}, y, own, {half});
    const size_t count = routine_ == Routine::Fourier ? axes_.size() : others;
    for (size_t first = 0; first < count; first += kRoutineAxes) {
      const auto group = ir::part_of(axes_, first, std::min<size_t>(kRoutineAxes, count - first));
      y = transform({Routine::Fourier, {is_inverse}}, y, group, {});
    }
    if (routine_ == Routine::InverseRealFourier)
      y = transform({routine_}, y, own, {lengths_.back()});
    return scaled(y, is_inverse, norm);
  }

 private:
  Value scaled(const Value& y, bool is_inverse, std::string_view norm) const {
    if (norm != "backward" && norm != "ortho" && norm != "forward")
      fail(ErrorKind::Value, "a transform has no norm '{}': write backward, ortho or forward",
           norm);
    if (norm == (is_inverse ? "forward" : "backward")) return y;
    const Value count =
        y.graph().size(ir::symbols_of(y).product(lengths_)).astype(real_dtype(y.dtype()));
    const Value factor = 1 / (norm == "ortho" ? sqrt(count) : count);
    return is_complex(y.dtype()) ? complex(real(y) * factor, imag(y) * factor) : y * factor;
  }

  Routine routine_;
  std::vector<int> axes_;
  Shape lengths_;
};

}  // namespace

Value fftn(const Value& x, const Lengths& lengths, const Axes& axes, std::string_view norm) {
  return Request(x, lengths, axes, Routine::Fourier).run(x, false, norm);
}

Value ifftn(const Value& x, const Lengths& lengths, const Axes& axes, std::string_view norm) {
  return Request(x, lengths, axes, Routine::Fourier).run(x, true, norm);
}

Value rfftn(const Value& x, const Lengths& lengths, const Axes& axes, std::string_view norm) {
  return Request(x, lengths, axes, Routine::RealFourier).run(x, false, norm);
}

Value irfftn(const Value& x, const Lengths& lengths, const Axes& axes, std::string_view norm) {
  return Request(x, lengths, axes, Routine::InverseRealFourier).run(x, true, norm);
}

}  // namespace kiln::fft
