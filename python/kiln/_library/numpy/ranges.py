"""Evenly spaced numbers between bounds that may be arrays."""

from typing import Any

import numpy as np

from kiln._library.common import arange, as_array, check, placed, result_type, sizes, where
from kiln._library.table import laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import current


def _cast(x: Any, dtype: Any) -> Any:
    return x if dtype is None else x.astype(dtype)


@laid_out
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    bounds = [current().array(current().operand(x)) for x in (start, stop)]
    start, stop = (as_array(x, result_type(*bounds, 1.0)) for x in bounds)
    (num,), span = sizes(num), stop - start
    if type(num) is int and num < 0:
        raise ValueError("linspace cannot make a negative number of points")
    gaps = num - 1 if endpoint else num
    step = span / where(gaps > 0, gaps, np.nan).astype(span.dtype)
    counts = placed(arange(num), 0, span.ndim + 1)
    whole = counts.astype(span.dtype)
    # A step can underflow to zero where the points still differ.
    offsets = where(np.any(step == 0), whole / gaps * span, whole * step)
    points = where(gaps > 0, offsets, whole * span) + start
    points = where((counts == gaps) & (gaps > 0), stop, points) if endpoint else points
    is_whole = dtype is not None and np.dtype(dtype).kind in "iu"
    points = np.moveaxis(_cast(np.floor(points) if is_whole else points, dtype), 0, axis)
    if not retstep:
        return points
    return points, np.nan if type(gaps) is int and gaps <= 0 else step


@numpy
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base):
        raise refusals.unsupported("numpy.logspace with an array for its base")
    return _cast(np.power(base, _linspace(start, stop, num, endpoint, axis=axis)), dtype)


@numpy
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    common = result_type(as_array(start), as_array(stop), np.float64, dtype or bool)
    start, stop = as_array(start, common), as_array(stop, common)
    sign = check(np.sign(start), (start != 0) & (stop != 0), "a geometric series cannot hold zero")
    points = 10.0 ** _linspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint) * sign
    counts = placed(arange(points.shape[0]), 0, points.ndim)
    points = where((counts == points.shape[0] - 1) & endpoint, stop, points)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        raise refusals.unsupported("numpy.geomspace in integers, which depend on its rounding")
    return np.moveaxis(_cast(where(counts == 0, start, points), dtype), 0, axis)
