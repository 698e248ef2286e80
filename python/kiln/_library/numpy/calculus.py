"""Differences, integrals and interpolation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._dtypes import is_float
from kiln._library.common import (
    ABSENT,
    as_array,
    as_float,
    at,
    axes_of,
    check,
    placed,
    result_type,
    same_shape,
    where,
)
from kiln._library.table import laid_out, numpy
from kiln._tracing.trace import call, current


@laid_out
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    if n == 0:
        return a
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    end = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [as_array(x) for x in (prepend, a, append) if x is not ABSENT]
    if len(parts) > 1:
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, end) for x in parts], axis)
    return call("diff", a, n, axis)


@numpy
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = as_array(ary).ravel()
    parts = [as_array(p).ravel() for p in (to_begin, x[1:] - x[:-1], to_end) if p is not None]
    return np.concatenate(parts, dtype=x.dtype)


def _slopes(f: Any, spacing: Any, order: int) -> Any:
    """Along the last axis, from the parabola through each three neighbours."""
    count = f.shape[-1]
    f = check(f, count > order, f"a gradient needs at least {order + 1} elements along its axis")
    spacing = current().array(spacing)
    if spacing.ndim == 0:
        first = second = last = before_last = spacing
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    elif same_shape(spacing.shape, (count,)):
        steps = np.diff(as_float(spacing))
        first, second, last, before_last = steps[0], steps[order - 1], steps[-1], steps[-order]
        left, right = steps[:-1], steps[1:]
        rises = np.diff(f) / steps
        inner = (right * rises[..., :-1] + left * rises[..., 1:]) / (left + right)
    else:
        raise ValueError("a spacing is a scalar, or has a coordinate for each element of its axis")
    start, end = (f[..., 1:2] - f[..., :1]) / first, (f[..., -1:] - f[..., -2:-1]) / last
    if order == 2:
        start += (start - (f[..., 2:3] - f[..., 1:2]) / second) * first / (first + second)
        end += (end - (f[..., -2:-1] - f[..., -3:-2]) / before_last) * last / (last + before_last)
    return np.concatenate([start, inner, end], -1, dtype=f.dtype)


@numpy
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    axes = axes_of(f, axis)
    if edge_order not in (1, 2) or f.dtype == bool:
        raise ValueError("a gradient takes numbers, and an edge_order of 1 or 2")
    if len(varargs) <= 1 and not any(map(np.ndim, varargs)):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("a gradient takes one scalar spacing, or a spacing for each axis")
    results = tuple(
        np.moveaxis(_slopes(np.moveaxis(as_float(f), i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, varargs, strict=True)
    )
    return results[0] if len(results) == 1 else results


@numpy
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    if x is not None:
        x = as_array(x)
        dx = placed(np.diff(x), axis, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (at(y, axis, slice(1, None)) + at(y, axis, slice(-1))) / 2.0).sum(axis)


@numpy
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = as_array(p)
    steps = np.diff(p, axis=axis)
    dtype = result_type(steps, period)
    half = period / 2 if is_float(dtype) else period // 2
    wrapped = np.mod(steps + half, period) - half
    is_tied = (wrapped == -half) & (steps > 0) & (is_float(dtype) or period % 2 == 0)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    jumps = where(is_small, 0, where(is_tied, half, wrapped) - steps)
    rest = at(p, axis, slice(1, None)) + np.cumsum(jumps, axis)
    return np.concatenate([at(p, axis, slice(1)), rest], axis, dtype=dtype, casting="unsafe")


def _periodic(x: Any, xp: Any, fp: Any, period: Any) -> tuple[Any, Any, Any]:
    period = abs(check(period, period != 0, "the period must not be zero"))
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return x % period, xp, np.concatenate([fp[-1:], fp, fp[:1]])


@numpy
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if np.iscomplexobj(fp := as_array(fp)):
        ends = [None if end is None else as_array(end, np.complex128) for end in (left, right)]
        real, imag = (
            _interp(x, xp, *(None if y is None else part(y) for y in (fp, *ends)), period)  # type: ignore[call-arg]
            for part in (np.real, np.imag)
        )
        return call("complex", real, imag)
    x, xp, fp = (as_array(item, np.float64) for item in (x, xp, fp))
    if xp.ndim != 1 or not same_shape(xp.shape, fp.shape):
        raise ValueError("xp and fp must be vectors of one length")
    xp = check(xp, xp.size > 0, "interp needs at least one point")
    if period is not None:
        (x, xp, fp), left, right = _periodic(x, xp, fp, period), None, None
    last = xp.size - 1
    near = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    far = np.maximum(where(near == last, near - 1, near + 1), 0)
    gap = xp[far] - xp[near]
    slope = (fp[far] - fp[near]) / where(gap == 0, 1, gap)
    result = slope * (x - xp[near]) + fp[near]
    # An infinite value makes NaN of that formula, where the line still has a value.
    other = where(fp[near] == fp[far], fp[near], slope * (x - xp[far]) + fp[far])
    other = where(x == xp[near], fp[near], other)
    result = where(np.isnan(result) & ((x == x) | (last == 0)), other, result)
    result = where(x < xp[0], fp[0] if left is None else as_array(left, np.float64), result)
    return where(x > xp[-1], fp[-1] if right is None else as_array(right, np.float64), result)
