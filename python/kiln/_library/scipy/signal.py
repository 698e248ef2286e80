"""Recursive filters and trends, from scipy.signal."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._dtypes import is_inexact
from kiln._library.common import (
    arange,
    as_array,
    as_float,
    check,
    result_type,
    same_shape,
    sizes,
    where,
    zeros,
)
from kiln._library.loops import over_rows
from kiln._library.table import Function, Namespace
from kiln._tracing import control, refusals

signal = Namespace("scipy.signal")


def _filter_step(b: Any, a: Any, state: Any, x: Any) -> tuple[Any, Any]:
    """The transposed direct form. The coefficients have been divided by a[0]."""
    state = np.pad(state, (0, 1))
    y = state[0] + b[0] * x
    return state[1:] + x * b[1:] - y * a[1:], y


def _along(step: Function, x: Any, axis: int, states: Any) -> tuple[Any, Any]:
    """Runs a filter on each line. `states` has the other axes of `x`, and then its own."""

    def run(state: Any, line: Any) -> Any:
        return control.scan(step, state, line, None, False)

    last, y = over_rows(run, x.ndim - 1, states, np.moveaxis(x, axis, -1))
    return np.moveaxis(y, -1, axis), last


def _operands(*given: Any) -> list[Any]:
    arrays = [as_array(x) for x in given if x is not None]
    dtype = result_type(*arrays)
    if not is_inexact(dtype) or dtype.itemsize < 4:
        raise refusals.unsupported(f"a filter that works in {dtype}")
    return [x.astype(dtype) for x in arrays]


@signal
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x, *start = _operands(b, a, x, zi)
    b, a, axis = np.atleast_1d(b), np.atleast_1d(a), normalize_axis_index(axis, x.ndim)
    if a.ndim > 1 or b.ndim > 1 or not a.size or not b.size:
        raise ValueError("the coefficients of a filter must be vectors that are not empty")
    order, lead = max(a.size, b.size) - 1, check(a[0], a[0] != 0, "a[0] must not be zero")
    shape = (*x.shape[:axis], *x.shape[axis + 1 :], order)
    if start and (start[0].ndim != x.ndim or start[0].shape[axis] != order):
        raise ValueError(f"zi must have the axes of x, and a length of {order} along the filter's")
    states = (
        np.broadcast_to(np.moveaxis(start[0], axis, -1), shape) if start else zeros(shape, x.dtype)
    )
    if a.size == 1:  # With no feedback, all the outputs can be computed at once.
        full = np.apply_along_axis(np.convolve, -1, np.moveaxis(x, axis, -1), b / lead)
        full[..., :order] += states
        y, last = np.moveaxis(full[..., : x.shape[axis]], -1, axis), full[..., x.shape[axis] :]
    else:
        b, a = (np.pad(c / lead, (0, order + 1 - c.size)) for c in (b, a))
        y, last = _along(functools.partial(_filter_step, b, a), x, axis, states)
    return (y, np.moveaxis(last, -1, axis)) if start else y


@signal
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, x, *start = _operands(sos, x, zi)
    sos, axis = np.atleast_2d(sos), normalize_axis_index(axis, x.ndim)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must have six columns")
    sos = check(sos, sos[:, 3] == 1, "sos[:, 3] must be all ones")
    shape = (sos.shape[0], *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if start and not same_shape(start[0].shape, shape):
        raise ValueError(f"zi must have the shape {shape}")

    def step(states: Any, y: Any) -> Any:
        for i, section in enumerate(sos):
            states[i], y = _filter_step(section[:3], section[3:], states[i], y)
        return states, y

    states = np.moveaxis(start[0] if start else zeros(shape, x.dtype), (0, axis + 1), (-2, -1))
    y, last = _along(step, x, axis, states)
    return (y, np.moveaxis(last, (-2, -1), (0, axis + 1))) if start else y


def _without_line(rows: Any) -> Any:
    centred = rows - rows.mean(-1, keepdims=True)
    times = (arange(rows.shape[-1]) - (rows.shape[-1] - 1) / 2).astype(rows.real.dtype)
    spread = np.sum(times * times)
    return centred - times * (
        np.sum(centred * times, -1, keepdims=True) / where(spread == 0, 1, spread)
    )


def without_trend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0) -> Any:
    x = as_float(data)
    if type in ("constant", "c"):
        return x - x.mean(axis, keepdims=True)
    rows, cuts = np.moveaxis(x, operator.index(axis), -1), sorted({0, *sizes(bp)})
    if type not in ("linear", "l") or cuts[0] < 0 or (len(cuts) > 1 and cuts[-1] > rows.shape[-1]):
        raise ValueError(
            "detrend takes the type 'linear' or 'constant', and breaks within the data"
        )
    parts = [_without_line(part) for part in np.split(rows, cuts[1:], -1)]
    return np.moveaxis(np.concatenate(parts, -1), -1, axis)


signal.add(detrend=without_trend)
