"""Sorting, searching, and the statistics of sorted elements."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._dtypes import is_inexact
from kiln._library.common import (
    as_array,
    as_float,
    axes_of,
    check,
    dtype_of,
    merged_last,
    never_scalar,
    same_shape,
    where,
    widened,
)
from kiln._library.table import Function, laid_out, numpy
from kiln._tracing.trace import call, current

# The virtual index of a quantile q among n elements is n q + α + q (1 - α - β) - 1.
_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _sorting(name: str) -> Function:
    def order(
        a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False
    ) -> Any:
        if not descending:
            return call(name, a, axis, kind, stable=stable)
        if kind is not None:
            raise ValueError("kind= and descending= cannot be given together")
        reverse = np.negative if is_inexact(a.dtype) else np.invert
        result = call(name, reverse(a), axis)
        return reverse(result) if name == "sort" else result

    return order


def _partitioning(name: str) -> Function:
    def partition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect") -> Any:
        """The sorted array is a partition at every position."""
        a, kth = as_array(a), as_array(kth)
        if kth.dtype.kind not in "iu" or kth.ndim > 1 or kind != "introselect":
            raise TypeError("a partition takes one or more integers, and the kind 'introselect'")
        count = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
        is_inside = (kth >= -count) & (kth < count) | (a.size == 0)
        return check(call(name, a, axis), is_inside, "kth is out of bounds")

    return partition


@numpy
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = [as_array(key) for key in keys]
    if not all(same_shape(key.shape, first.shape) for key in others):
        raise ValueError("all keys must have one shape")
    if first.ndim == 0:
        return as_array(0 * normalize_axis_index(axis, 1))
    order = call("argsort", first, axis)
    for key in others:
        within = call("argsort", np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, within, axis)
    return order


@laid_out
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if sorter is not None:
        a, sorter = as_array(a), as_array(sorter)
        if sorter.dtype.kind not in "iu" or not same_shape(sorter.shape, a.shape):
            raise ValueError("sorter= must hold a position for each element")
        a = a[check(sorter, sorter >= 0, "sorter= is out of range")]
    return call("searchsorted", a, v, side)


def _sorted_rows(a: Any, axis: Any, ignores_nan: bool) -> tuple[Any, Any]:
    """Sorted along a last axis, with NaN at its end; and how many elements of each row count."""
    rows = call("sort", merged_last(a, axis))
    if ignores_nan and is_inexact(a.dtype):
        return rows, np.sum(rows == rows, -1, keepdims=True)
    return rows, rows.shape[-1]


def _pick(rows: Any, positions: Any, count: Any) -> Any:
    """`positions` has a last axis, and before that either no axes or those of the rows."""
    positions = np.maximum(np.minimum(as_array(positions, np.int64), count - 1), 0)
    return rows[..., positions] if positions.ndim == 1 else np.take_along_axis(rows, positions, -1)


def _keeping_nan(result: Any, rows: Any, ignores_nan: bool) -> Any:
    last = rows[..., -1, None]
    can_be_nan = is_inexact(rows.dtype) and not ignores_nan
    return where(last != last, np.nan, result) if can_be_nan else result


def _median(ignores_nan: bool) -> Function:
    def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        a = as_float(a)
        if any(type(a.shape[i]) is int and not a.shape[i] for i in axes_of(a, axis)):
            return call("mean", a, axis, keepdims=keepdims)
        rows, count = _sorted_rows(a, axis, ignores_nan)
        if type(rows.shape[-1]) is not int:  # It may be empty.
            rows = call("pad", rows, [(0, 0)] * (rows.ndim - 1) + [(0, 1)], constant_values=np.nan)
        low, high = (_pick(rows, np.atleast_1d(i), count) for i in ((count - 1) // 2, count // 2))
        result = where(count % 2 == 1, low, as_array((widened(low) + high) / 2, a.dtype))
        if not ignores_nan:
            result = where(np.isnan(last := _pick(rows, np.atleast_1d(count), count)), last, result)
        result = as_array(result[..., 0])
        return never_scalar(call("expand_dims", result, axes_of(a, axis))) if keepdims else result

    return median


def _chosen_position(method: str, n: Any, q: Any) -> Any:
    """For the methods that give one of the elements; otherwise None."""
    if method in _ROUNDINGS:
        return _ROUNDINGS[method]((n - 1) * q)
    if method == "inverted_cdf":
        return np.ceil(n * q - 1)
    if method == "closest_observation":
        return np.rint(n * q) - 1
    return None


def _position_and_fraction(method: str, n: Any, q: Any) -> tuple[Any, Any]:
    if method in _ALPHA_AND_BETA:
        alpha, beta = _ALPHA_AND_BETA[method]
        position = n * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        position = n * q - 1 if method == "averaged_inverted_cdf" else (n - 1) * q
    below = np.floor(position)
    if method == "averaged_inverted_cdf":
        return below, where(position == below, 0.5, 1.0)
    return below, where(position == below, 0.0, 0.5) if method == "midpoint" else position - below


def _quantiles(rows: Any, count: Any, q: Any, method: str, dtype: np.dtype) -> Any:
    n = as_array(count, q.dtype)
    if (position := _chosen_position(method, n, q)) is not None:
        return _pick(rows, position, count)
    below, t = _position_and_fraction(method, n, q)
    low, high, t = _pick(rows, below, count), _pick(rows, below + 1, count), as_array(t, dtype)
    return where(t < 0.5, low + (high - low) * t, high - (high - low) * (1 - t))


def _weighted_quantiles(a: Any, axis: Any, q: Any, weights: Any, ignores_nan: bool) -> Any:
    weights, rows = as_array(weights, np.float64), merged_last(a, axis)
    if same_shape(weights.shape, a.shape):
        weights = merged_last(weights, axis)
    elif axis is None or not same_shape(weights.shape, [a.shape[i] for i in axes_of(a, axis)]):
        raise ValueError("the weights must have the shape of the array, or of the axes taken")
    else:
        weights = np.broadcast_to(weights.ravel(), rows.shape)
    weights = check(weights, weights >= 0, "the weights must not be negative")
    order = np.argsort(rows)
    rows, weights = (np.take_along_axis(x, order, -1) for x in (rows, weights))
    mass = np.cumsum(where(ignores_nan & (rows != rows), 0, weights), -1)
    is_usable = (mass[..., -1] > 0) & (mass[..., -1] < np.inf) | ignores_nan & np.isnan(
        rows[..., 0]
    )
    mass = check(mass, is_usable, "the weights must have a finite, positive sum")
    mass = (mass / mass[..., -1:]).astype(q.dtype)[..., None, :]
    position = np.sum((mass < q[:, None]) | (mass == 0), -1)
    return _keeping_nan(_pick(rows, position, rows.shape[-1]), rows, ignores_nan)


def _quantile(original: Function, whole: int, ignores_nan: bool) -> Function:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        method: str = "linear",
        keepdims: Any = False,
        weights: Any = None,
    ) -> Any:
        a, q = as_array(a), current().array(current().operand(q))
        dtype = dtype_of(original, a, q, method=method)
        if weights is not None and method != "inverted_cdf":
            raise ValueError("only the method 'inverted_cdf' takes weights")
        fractions = np.ravel(as_float(q) / whole)
        fractions = check(fractions, (q >= 0) & (q <= whole), f"q must be from 0 to {whole}")
        if ignores_nan and type(a.size) is int and a.size == 0:
            return np.nanmean(a, axis, keepdims=keepdims)
        a = check(a, a.size > 0, "an empty array has no quantiles")
        if weights is None:
            rows, count = _sorted_rows(a, axis, ignores_nan)
            is_end = method == "linear" and whole == 1 and not is_inexact(q.dtype)
            found = _quantiles(rows, count, fractions, "lower" if is_end else method, dtype)
            found = _keeping_nan(found, rows, ignores_nan)
        else:
            found = _weighted_quantiles(a, axis, fractions, weights, ignores_nan)
        axes = axes_of(a, axis)
        kept = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
        result = as_array(np.moveaxis(found, -1, 0).reshape((*q.shape, *kept)), dtype)
        return never_scalar(result) if keepdims else result

    return quantile


@numpy
def _sort_complex(a: Any) -> Any:
    a = as_array(a)
    is_narrow = a.dtype.char in "bhBHF"
    return as_array(np.sort(a), np.complex64 if is_narrow else np.complex128)


laid_out.add(sort=_sorting("sort"), argsort=_sorting("argsort"))
numpy.add(
    partition=_partitioning("sort"),
    argpartition=_partitioning("argsort"),
    median=_median(False),
    nanmedian=_median(True),
    quantile=_quantile(np.quantile, 1, False),
    percentile=_quantile(np.percentile, 100, False),
    nanquantile=_quantile(np.nanquantile, 1, True),
    nanpercentile=_quantile(np.nanpercentile, 100, True),
)
