"""Counts of values in bins."""

import functools
import operator
from typing import Any

import numpy as np

from kiln._library.common import (
    as_array,
    as_python,
    check,
    is_traced,
    placed,
    result_type,
    same_shape,
    where,
    zeros,
)
from kiln._library.table import laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import call, current


@laid_out
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = as_array(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.int64, "same_kind"):
        raise TypeError(f"bincount takes a vector of integers, not {x!r}")
    if weights is not None and (weights := as_array(weights, np.float64)).shape != x.shape:
        raise ValueError("bincount needs one weight for each number")
    x = as_array(x, np.int64)
    x = call("check", x, np.greater_equal(x, 0), "bincount takes no negative numbers")
    length = np.max(np.append(x + 1, minlength))
    is_whole = weights is None or x.value.shape == (0,)
    counts = call("zeros", (length,), np.int64 if is_whole else np.float64)
    return counts.at[x].add(1 if weights is None else weights)


@numpy
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = as_array(x), as_array(bins)
    if bins.ndim != 1 or x.dtype.kind == "c":
        raise ValueError("digitize takes real numbers, and a vector of bins")
    steps = np.diff(as_array(bins, np.float64))
    is_rising = ~np.any(steps < 0)
    rising = where(is_rising, bins, bins[::-1])
    is_sorted = (is_rising | ~np.any(steps > 0)) & np.all(bins == bins)
    rising = check(rising, is_sorted, "the bins must rise or fall throughout")
    position = np.searchsorted(rising, x, "left" if right else "right")
    return where(is_rising, position, bins.size - position)


def _outer_edges(x: Any, limits: Any) -> tuple[Any, Any]:
    if limits is not None:
        low, high = (current().array(limit) for limit in limits)
    elif type(x.size) is int and x.size == 0:
        low, high = current().array(0), current().array(1)
    else:
        low, high = x.min(), x.max()
    margin = as_python(where(low == high, 0.5, 0.0))
    return low - margin, high + margin


def _edges(x: Any, bins: Any, limits: Any, has_own_dtype: bool) -> Any:
    if isinstance(bins, str):
        raise refusals.unsupported(f"a histogram with bins={bins!r}")
    if np.ndim(bins) == 1:
        edges = as_array(bins)
        edges = check(edges, ~(edges[:-1] > edges[1:]), "the edges of the bins must rise")
        if is_traced(bins):  # NumPy gives back the same array.
            edges.storage.allocation.may_share_with(bins.storage.allocation)
        return edges
    count = operator.index(bins)
    if count < 1:
        raise ValueError("a histogram needs at least one bin")
    low, high = _outer_edges(x, limits)
    is_valid = (low <= high) & np.isfinite(low) & np.isfinite(high)
    edges = check(np.linspace(low, high, count + 1), is_valid, "the range must be finite, and rise")
    if not has_own_dtype:
        return edges
    edges = edges.astype(result_type(low, high, x, 1.0))
    return check(edges, edges[:-1] < edges[1:], "the range is too narrow for so many bins")


def _bins_of(x: Any, edges: Any, are_even: bool) -> tuple[Any, Any]:
    """Each element's bin, and whether it has one."""
    count = edges.shape[0] - 1
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if not are_even:
        return np.clip(np.searchsorted(edges, x, "right") - 1, 0, count - 1), is_inside
    x = where(is_inside, x.astype(edges.dtype), edges[0])
    guess = ((x - edges[0]) / (edges[-1] - edges[0]) * count).astype(np.int64)
    guess = np.clip(guess, 0, count - 1)
    # Rounding can leave an element beside its bin.
    return np.clip(guess - (x < edges[guess]) + (x >= edges[guess + 1]), 0, count - 1), is_inside


def _samples(a: Any, weights: Any) -> Any:
    a = as_array(a)
    if weights is not None and not same_shape(np.shape(weights), a.shape):
        raise ValueError("the weights must have the shape of the array")
    return a.ravel().astype(np.uint8 if a.dtype == bool else a.dtype)


@laid_out
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(_samples(a, weights), bins, range, True)


@laid_out
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = _samples(a, weights)
    edges = _edges(x, bins, range, True)
    position, is_inside = _bins_of(x, edges, np.ndim(bins) == 0)
    terms = as_array(1) if weights is None else as_array(weights).ravel()
    counts = zeros((edges.shape[0] - 1,), terms.dtype)
    counts = counts.at[position].add(where(is_inside, terms, False))
    return counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts, edges


@numpy
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points = as_array(sample)
    is_rows = points.ndim == 2 and not isinstance(sample, list | tuple)
    columns = list(points.T if is_rows else np.atleast_2d(points))
    is_shared = not isinstance(bins, list | tuple) and np.ndim(bins) == 0
    limits = [None] * len(columns) if range is None else range
    each = zip(columns, [bins] * len(columns) if is_shared else bins, limits, strict=True)
    edges = [_edges(*settings, False) for settings in each]
    positions, insides = zip(*map(_bins_of, columns, edges, [False] * len(edges)), strict=True)
    terms = as_array(1 if weights is None else weights, np.float64)
    if points.ndim > 2 or (weights is not None and not same_shape(terms.shape, columns[0].shape)):
        raise ValueError("histogramdd takes a matrix of points, and a weight for each")
    counts = zeros([x.shape[0] - 1 for x in edges], np.float64)
    counts = counts.at[positions].add(where(functools.reduce(operator.and_, insides), terms, 0))
    if density:
        widths = (placed(np.diff(x), axis, len(edges)) for axis, x in enumerate(edges))
        counts = functools.reduce(operator.truediv, widths, counts) / counts.sum()
    return counts, edges


@numpy
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = _histogramdd([as_array(x), as_array(y)], bins, range, density, weights)
    return counts, *edges
