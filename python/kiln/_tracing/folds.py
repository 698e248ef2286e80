"""The methods `reduce`, `accumulate` and `reduceat` of a ufunc with two operands."""

from typing import Any

import numpy as np

from kiln._library import common
from kiln._library.common import ABSENT, arange, as_array, as_mask, axes_of, check, dtype_of
from kiln._tracing import refusals
from kiln._tracing.control import scan
from kiln._tracing.trace import call

# The builder's functions for these. Any other ufunc takes a loop.
REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_and": "all",
    "logical_or": "any",
    "logaddexp": "logsumexp",
}
ACCUMULATIONS = {
    "add": "cumsum",
    "multiply": "cumprod",
    "minimum": "cummin",
    "maximum": "cummax",
    "logical_and": "cummin",
    "logical_or": "cummax",
}
SEGMENTED = {"add": "add", "multiply": "multiply", "minimum": "min", "maximum": "max"}


def _running(ufunc: np.ufunc, rows: Any) -> Any:
    """Each partial result along the first axis."""

    def step(total: Any, pair: Any) -> Any:
        total = common.where(pair[0] == 0, pair[1], as_array(ufunc(total, pair[1]), rows.dtype))
        return total, total

    start = common.zeros(rows.shape[1:], rows.dtype)
    return scan(step, start, (arange(rows.shape[0]), rows), None, False)[1]


def _reduce_in_order(ufunc: np.ufunc, a: Any, axis: Any, keepdims: bool, initial: Any) -> Any:
    rows = np.moveaxis(common.merged_last(a, axis), -1, 0)
    if initial is None and ufunc.identity is not None:
        initial = np.asarray(ufunc.identity).astype(a.dtype)
    if initial is not None:
        rows = np.concatenate([call("broadcast_to", initial, (1, *rows.shape[1:])), rows])
    rows = check(rows, rows.shape[0] > 0, f"{ufunc.__name__} of an empty array needs initial=")
    result = as_array(_running(ufunc, rows)[-1])
    return call("expand_dims", result, axes_of(a, axis)) if keepdims else result


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    name, a = ufunc.__name__, as_array(array)
    axis = () if a.ndim == 0 and axis in (0, -1) else axes_of(a, axis)
    chosen = dtype_of(ufunc.reduce, a, axis, dtype)
    a = as_array(a, chosen)
    if initial is None:
        raise refusals.unsupported(f"{name}.reduce with initial=None")
    start = None if initial is ABSENT else as_array(initial, chosen)
    if start is not None and start.ndim:
        raise ValueError("initial= takes a scalar")
    if where is not True:
        if name not in REDUCTIONS:
            raise refusals.unsupported(f"{name}.reduce with where=")
        if ufunc.identity is None and start is None:
            raise ValueError(f"{name} has no identity, so where= needs initial=")
        neutral = start if ufunc.identity is None else as_array(ufunc.identity, chosen)
        a = common.where(as_mask(where, a.shape), a, neutral)
    if name not in REDUCTIONS:
        return _reduce_in_order(ufunc, a, axis, keepdims, start)
    if start is not None and ufunc.identity is None:
        may_be_empty = [
            i for i in axes_of(a, axis) if type(a.shape[i]) is not int or not a.shape[i]
        ]
        widths = [(0, int(i in may_be_empty)) for i in range(a.ndim)]
        a = call("pad", a, widths, constant_values=start) if may_be_empty else a
    result = as_array(call(REDUCTIONS[name], a, axis, keepdims=keepdims), chosen)
    return result if start is None else ufunc(start, result)


def _along_one_axis(ufunc: np.ufunc, array: Any, axis: Any, dtype: Any) -> tuple[Any, int]:
    a = as_array(array)
    axes = axes_of(a, axis)
    return as_array(a, dtype_of(ufunc.accumulate, a, axis, dtype)), axes[0]


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a, axis = _along_one_axis(ufunc, array, axis, dtype)
    is_ordering = ufunc in (np.minimum, np.maximum) and a.dtype.kind == "c"
    if ufunc.__name__ in ACCUMULATIONS and not is_ordering:
        return as_array(call(ACCUMULATIONS[ufunc.__name__], a, axis), a.dtype)
    return call("moveaxis", _running(ufunc, call("moveaxis", a, axis, 0)), 0, axis)


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
    if ufunc.__name__ not in SEGMENTED:
        raise refusals.unsupported(f"{ufunc.__name__}.reduceat")
    a, axis = _along_one_axis(ufunc, array, axis, dtype)
    rows = call("moveaxis", a, axis, 0)
    # Indices that are constant give the segments sizes that are, too.
    is_static = common.is_known(indices) and type(rows.shape[0]) is int
    starts = np.asarray(indices) if is_static else as_array(indices)
    if starts.ndim != 1 or (starts.dtype.kind not in "iu" and starts.size):
        raise TypeError("reduceat takes a vector of integers")
    starts = starts.astype(np.int64)
    starts = check(starts, (starts >= 0) & (starts < rows.shape[0]), "reduceat is out of bounds")
    others = np.maximum(np.diff(np.append(starts, rows.shape[0])) - 1, 0)
    owners = np.repeat(np.cumsum(np.ones_like(starts)) - 1, others)
    positions = np.cumsum(np.ones_like(owners)) + (starts + others - np.cumsum(others))[owners]
    update = getattr(rows[starts].at[owners], SEGMENTED[ufunc.__name__])
    return call("moveaxis", update(rows[positions]), 0, axis)
