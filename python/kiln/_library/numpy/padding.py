"""np.pad."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._library.common import (
    as_array,
    is_traced,
    never_scalar,
)
from kiln._library.table import Function, laid_out
from kiln._tracing import refusals
from kiln._tracing.trace import call

_STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pairs(given: Any, rank: int) -> list[Any]:
    """What is given for both ends of each axis."""
    return list(np.broadcast_to(given if is_traced(given) else np.array(given), (rank, 2)))


def _ramp(rows: Any, width: int, end: Any) -> Any:
    return np.linspace(end, rows[0], width, endpoint=False, dtype=rows.dtype)


def _statistic(mode: str, rows: Any, width: int, length: Any) -> Any:
    if length is not None and length < 0:
        raise ValueError("stat_length must not be negative")
    value = _STATISTICS[mode](rows[:length], 0)
    value = np.rint(value) if value.dtype.kind == "f" and rows.dtype.kind in "iu" else value
    return np.broadcast_to(value.astype(rows.dtype), (width, *rows.shape[1:]))


def _odd_reflection(mode: str, rows: Any, width: int, _: Any) -> Any:
    skipped = int(mode == "reflect")
    if width + skipped > rows.shape[0]:
        raise refusals.unsupported("an odd reflection that is wider than the array")
    return (2 * rows[0] - rows[skipped : width + skipped][::-1]).astype(rows.dtype)


def _pad_each_end(a: Any, widths: Any, setting: Any, before: Function) -> Any:
    """`before` gives the rows that go before the first, and so, reversed, those after the last."""
    for axis, (pair, own) in enumerate(zip(widths, _pairs(setting, a.ndim), strict=True)):
        if pair.dtype.kind != "i" or min(pair) < 0:
            raise ValueError("the widths must be integers from 0 up")
        rows = np.moveaxis(a, axis, 0)
        ends = before(rows, int(pair[0]), own[0]), before(rows[::-1], int(pair[1]), own[1])[::-1]
        a = np.moveaxis(np.concatenate([ends[0], rows, ends[1]]), 0, axis)
    return as_array(a)


@laid_out
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if callable(mode):
        raise refusals.unsupported("numpy.pad with a function for its mode")
    setting = options.pop(_OPTIONS.get(mode, ""), None)
    if options:
        raise ValueError(f"the mode {mode!r} takes no {min(options)}")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(i, array.ndim): w for i, w in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(i, 0), 2).tolist() for i in range(array.ndim)]
    before: Function
    if mode in _STATISTICS:
        before = functools.partial(_statistic, mode)
    elif mode == "linear_ramp":
        before, setting = _ramp, 0 if setting is None else setting
    elif mode != "constant" and setting == "odd":
        before = functools.partial(_odd_reflection, mode)
    else:
        fill = setting if mode == "constant" and setting is not None else 0
        mode = "constant" if mode == "empty" else mode
        return never_scalar(call("pad", array, pad_width, mode, constant_values=fill))
    return never_scalar(_pad_each_end(array, _pairs(pad_width, array.ndim), setting, before))
