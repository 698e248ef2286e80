"""Distinct elements, and sets of them. Most results have a size that depends on the data."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._library.common import (
    arange,
    as_array,
    dtype_of,
    never_scalar,
    pieces_of,
    result_type,
    zeros,
)
from kiln._library.table import numpy

_LARGEST_COMPARED = 32  # Up to so many elements, comparing with each costs less than a search.


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def _distinct(x: Any, axis: Any, equal_nan: bool) -> UniqueAllResult:
    x = as_array(x)
    if axis is not None:
        axis = normalize_axis_index(axis, x.ndim)
    is_flat = axis is None or x.ndim == 1
    items = x.ravel() if is_flat else np.moveaxis(x, axis, 0)
    count = items.shape[0]
    columns = items.reshape(count, math.prod(items.shape[1:])).T
    order = np.lexsort(columns[::-1]) if columns.shape[0] else arange(count)
    ordered = columns[:, order]
    before = ordered[:, np.maximum(arange(count) - 1, 0)]
    differs = (ordered != before) & ~(np.isnan(before) & (equal_nan and is_flat))
    is_first = differs.any(0) | (arange(count) == 0)
    (starts,) = np.nonzero(is_first)
    inverse = zeros((count,), np.int64).at[order].add(np.cumsum(is_first) - 1)
    values = items[order[starts]]
    return UniqueAllResult(
        values if is_flat else np.moveaxis(values, 0, axis),
        order[starts],
        inverse.reshape(x.shape) if axis is None else inverse,
        np.append(starts, count)[arange(starts.shape[0]) + 1] - starts,
    )


@numpy
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """With sorted=False any order will do."""
    wanted = True, return_index, return_inverse, return_counts
    results = tuple(itertools.compress(_distinct(ar, axis, equal_nan), wanted))
    return results if len(results) > 1 else results[0]


@numpy
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, tests = as_array(element), as_array(test_elements).ravel()
    dtype_of(np.isin, x, tests, kind=kind)
    is_rounded = result_type(x, tests).kind == "f" and {x.dtype.kind, tests.dtype.kind} == set("iu")
    if is_rounded or (type(tests.size) is int and tests.size <= _LARGEST_COMPARED):
        found = np.any(x[..., None] == tests, -1)
    else:
        tests = np.sort(tests)
        position = np.searchsorted(tests, x)
        found = (position < tests.size) & (np.pad(tests, (0, 1))[position] == x)
    return never_scalar(~found if invert else found)


def _as_set(x: Any, assume_unique: bool) -> Any:
    return as_array(x).ravel() if assume_unique else _unique(x)


@numpy
def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    first, second = _distinct(ar1, None, True), _distinct(ar2, None, True)
    (common,) = np.nonzero(np.isin(first.values, second.values))
    values = first.values[common].astype(result_type(first.values, second.values))
    if not return_indices:
        return values
    return values, first.indices[common], second.indices[np.searchsorted(second.values, values)]


@numpy
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = _as_set(ar1, assume_unique)
    return values[np.isin(values, ar2, invert=True)]


@numpy
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = np.concatenate([_as_set(ar1, assume_unique), _as_set(ar2, assume_unique)])
    found = _distinct(both, None, False)
    return found.values[found.counts == 1]


numpy.add(
    unique_all=lambda x: _distinct(x, None, False),
    unique_values=lambda x: _distinct(x, None, False).values,
    unique_counts=lambda x: UniqueCountsResult(*_distinct(x, None, False)[::3]),
    unique_inverse=lambda x: UniqueInverseResult(*_distinct(x, None, False)[::2]),
    union1d=lambda ar1, ar2: _unique(np.concatenate(pieces_of((ar1, ar2)), None)),
)
