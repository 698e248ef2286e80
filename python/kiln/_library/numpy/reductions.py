"""Sums, means and extremes over axes."""

from typing import Any

import numpy as np

from kiln._library.common import as_array, sizes
from kiln._library.table import Function, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import call


def _inexact(name: str, dtype: Any) -> Any:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise refusals.unsupported(f"{name} in {np.dtype(dtype)}")
    return dtype


@numpy
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return call("mean", a, axis, _inexact("mean", dtype), keepdims=keepdims)


def _spread(name: str) -> Function:
    def spread(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
    ) -> Any:
        return call(name, a, axis, _inexact(name, dtype), ddof=ddof, keepdims=keepdims)

    return spread


@numpy
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return call("mean", a, axis, keepdims=keepdims)
    a, weights = as_array(a), as_array(weights)
    weights = as_array(
        weights, np.result_type(a.dtype, weights.dtype, "f8" if a.dtype.kind != "f" else a.dtype)
    )
    if weights.ndim == 1 < a.ndim and axis is not None and len(sizes(axis)) == 1:
        (along,) = sizes(axis)
        fits = weights.shape[0] == a.shape[along]
        weights = weights[(slice(None), *(None,) * (a.ndim - 1 - along % a.ndim))]
    else:
        fits = weights.shape == a.shape
    if not fits:
        raise TypeError("the weights must have the shape of the array, or lie along one axis")
    total = call("sum", call("broadcast_to", weights, a.shape), axis, keepdims=keepdims)
    total = call("check", total, total != 0, "division by zero: the weights sum to zero")
    return call("sum", a * weights, axis, keepdims=keepdims) / total


@numpy
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return call("sum", np.not_equal(a, 0), axis, keepdims=keepdims)


@numpy
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@numpy
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return call("sum", np.where(a != a, False, as_array(a)), axis, dtype, keepdims=keepdims)


numpy.add(
    var=_spread("var"),
    std=_spread("std"),
)
