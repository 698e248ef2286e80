"""Separable filters and spline interpolation, from scipy.ndimage."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln import _native
from kiln._library.common import (
    arange,
    as_array,
    at,
    axes_of,
    is_known,
    never_scalar,
    select,
    where,
    zeros,
)
from kiln._library.table import Function, Namespace
from kiln._tracing import refusals
from kiln._tracing.trace import call

ndimage = Namespace("scipy.ndimage")

# What np.pad calls each way of extending an array.
_PADDINGS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
_LONGEST_UNROLLED = 33
_SPLINE_MARGIN = 12  # SciPy pads by this much for the modes that have no exact spline.


def _padding(mode: str) -> str:
    if mode not in _PADDINGS:
        raise ValueError(f"ndimage has no mode {mode!r}")
    return _PADDINGS[mode]


def _padded(x: Any, widths: Any, mode: str, cval: Any) -> Any:
    return call("pad", x, widths, _padding(mode), constant_values=cval)


def _by_parts(function: Function, x: Any, cval: Any) -> Any:
    """A linear function of a complex array and of what lies outside it."""
    return call("complex", function(x.real, np.real(cval)), function(x.imag, np.imag(cval)))


def _correlated(x: Any, weights: Any, axis: int, mode: str, cval: Any, parity: int = 1) -> Any:
    """With weights that are even or odd about their middle.

    The sum is in SciPy's order, on which its truncation to integers depends.
    """
    radius, length = weights.size // 2, x.shape[axis]
    if type(x.size) is int and x.size == 0:
        return x
    if x.dtype.kind == "c":
        return _by_parts(lambda y, c: _correlated(y, weights, axis, mode, c, parity), x, cval)
    widths = [(radius * (i == axis),) * 2 for i in range(x.ndim)]
    padded = _padded(as_array(x, np.float64), widths, mode, cval)
    if weights.size > _LONGEST_UNROLLED and x.dtype.kind == "f":
        windows = np.take(padded, arange(length)[:, None] + arange(weights.size), axis)
        return np.sum(np.moveaxis(windows, axis + 1, -1) * weights, -1).astype(x.dtype)
    shifted = [at(padded, axis, slice(k, k + length)) for k in range(weights.size)]
    total = shifted[radius] * weights[radius]
    for k in range(radius):
        total = total + (shifted[k] + parity * shifted[-1 - k]) * weights[k]
    return total.astype(x.dtype)


def _gaussian_weights(sigma: Any, order: int, radius: int) -> Any:
    x = np.arange(radius, -radius - 1, -1)
    weights = np.exp(-0.5 / (sigma * sigma) * x**2)
    factor, before = 1.0, 0.0
    for n in range(order):  # Hermite's recurrence.
        factor, before = -(x * factor + n * before) / (sigma * sigma), factor
    return factor * (weights / weights.sum())


def _output_dtype(output: Any, x: Any) -> np.dtype:
    if isinstance(output, np.ndarray | _native.Array):
        raise refusals.unsupported("an array for output=: assign the result to it")
    dtype: np.dtype = np.dtype(x.dtype if output is None else output)
    return dtype


def _into(output: Any, result: Any) -> Any:
    if _output_dtype(output, result) != result.dtype:
        raise refusals.unsupported("an output= of another dtype: cast the input")
    return result


@ndimage
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    x = as_array(input)
    radius = int(truncate * float(sigma) + 0.5) if radius is None else operator.index(radius)
    if x.dtype == bool:
        raise refusals.unsupported("a Gaussian filter of Booleans: cast the input")
    if radius < 0 or order < 0:
        raise ValueError("a Gaussian filter takes a radius and an order from 0 up")
    weights, axis = _gaussian_weights(sigma, order, radius), normalize_axis_index(axis, x.ndim)
    return _into(output, _correlated(x, weights, axis, mode, cval, (-1) ** order))


@ndimage
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    x = as_array(input)
    axes = axes_of(x, axes)
    settings = [
        item if isinstance(item, list | tuple) or np.ndim(item) else [item] * len(axes)
        for item in (sigma, order, mode, radius)
    ]
    for axis, width, own_order, own_mode, reach in zip(axes, *settings, strict=True):
        blurred = x
        if not is_known(width) or width > 1e-15:
            blurred = _gaussian_filter1d(
                x, width, axis, own_order, None, own_mode, cval, truncate, radius=reach
            )
        x = where(width > 1e-15, blurred, x)
    return never_scalar(_into(output, x))


def _spline_weights(order: int, fraction: Any) -> list[Any]:
    """The B-splines that are not zero at this fraction of the way between two knots."""
    weights = [1.0]
    for n in range(1, order + 1):
        pairs = enumerate(zip([0.0, *weights], [*weights, 0.0], strict=True))
        weights = [((fraction + n - k) * a + (1 + k - fraction) * b) / n for k, (a, b) in pairs]
    return weights


@functools.cache
def _prefilter(order: int) -> np.ndarray:
    """The inverse of sampling a spline, as far as its weights are above rounding."""
    samples = _spline_weights(order, 0.5 * (1 - order % 2))
    matrix = sum(weight * np.eye(201, k=k - order // 2) for k, weight in enumerate(samples))
    weights: np.ndarray = np.linalg.inv(matrix)[100]
    return weights[abs(weights) > 1e-16]


def _folded(x: Any, length: Any, mode: str) -> Any:
    """A coordinate or a position, brought into the array by a mode."""
    if mode == "mirror":
        period = np.maximum(2 * length - 2, 1)
        # Just past the end, SciPy rounds a coordinate before it reflects it.
        is_inside = (x % period < length - (x < 0)) | (length == 1)
        return where(is_inside, x % period, period - x % period)
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(x % (2 * length), 2 * length - 1 - x % (2 * length))
    return x % length if mode == "grid-wrap" else np.clip(x, 0, length - 1)


def _neighbours(x: Any, length: Any, order: int, mode: str) -> list[tuple[Any, Any, Any]]:
    """The position and weight of each knot that a coordinate needs, and whether it is inside."""
    if mode == "wrap":
        x = _wrapped(x, length)
    elif order == 0 and mode in ("mirror", "reflect", "grid-mirror"):
        x = _folded(x, length, mode)  # This decides the ties.
    x = x + 0.5 * (1 - order % 2)
    first = np.clip(np.floor(x), -(2.0**62), 2.0**62).astype(np.int64) - order // 2
    rule = "mirror" if mode in ("constant", "wrap") else mode
    weights = _spline_weights(order, x - np.floor(x))
    knots = [first + k for k in range(order + 1)]
    return [
        (_folded(k, length, rule), w, (k >= 0) & (k < length))
        for k, w in zip(knots, weights, strict=True)
    ]


def _wrapped(x: Any, length: Any) -> Any:
    """In the mode "wrap" the first and last elements are at one place."""
    period = np.maximum(length - 1, 1)
    return select((x < 0, np.fmod(x, period) + period), (x > length - 1, np.fmod(x, period)), x)


def _coefficients(x: Any, order: int, mode: str, cval: Any) -> tuple[Any, int]:
    """Those of the spline through an array, and the margin that was added around it."""
    margin = _SPLINE_MARGIN * (mode in ("nearest", "grid-constant"))
    x = _padded(x, margin, mode, cval)
    rule = {"nearest": "reflect", "constant": "mirror", "grid-constant": "mirror", "wrap": "mirror"}
    for axis in range(x.ndim):
        x = _correlated(x, _prefilter(order), axis, rule.get(mode, mode), 0.0)
    return x, margin


@ndimage
def _map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    image, points = as_array(input), as_array(coordinates, np.float64)
    if (
        not 0 <= order <= 5
        or points.ndim < 2
        or points.shape[0] != image.ndim
        or not _padding(mode)
    ):
        raise ValueError("map_coordinates takes an order from 0 to 5, and a row for each axis")
    if image.dtype.kind == "c":

        def of_part(part: Any, outside: Any) -> Any:
            return _map_coordinates(part, points, None, order, mode, outside, prefilter)

        return _into(output, _by_parts(of_part, image, cval))
    values, margin = as_array(image, np.float64), 0
    if prefilter and order > 1:
        values, margin = _coefficients(values, order, mode, cval)
    axes = zip(points, values.shape, strict=True)
    total = zeros(points.shape[1:], np.float64)
    for knots in itertools.product(*(_neighbours(x + margin, n, order, mode) for x, n in axes)):
        positions, weights, insides = zip(*knots, strict=True)
        value = values[positions]
        if mode == "grid-constant":
            value = where(functools.reduce(operator.and_, insides), value, cval)
        total = total + math.prod(weights, start=value)
    if mode == "constant":
        for x, length in zip(points, image.shape, strict=True):
            total = where((x >= 0) & (x <= length - 1), total, cval)
    return _rounded(total, _output_dtype(output, image))


def _rounded(x: Any, dtype: np.dtype) -> Any:
    if dtype.kind in "iu":
        x = np.clip(
            np.trunc(x + np.copysign(0.5, x)),
            float(np.iinfo(dtype).min),
            float(np.iinfo(dtype).max),
        )
    elif dtype.kind == "b":
        raise refusals.unsupported("map_coordinates into Booleans")
    return x.astype(dtype)
