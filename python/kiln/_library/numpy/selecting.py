"""Elements chosen by conditions or positions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln._imperative.calls import callee
from kiln._library.common import (
    as_array,
    check,
    never_scalar,
    pieces_of,
    placed,
    result_type,
    same_shape,
    sizes,
    where,
)
from kiln._library.table import Function, laid_out, numpy
from kiln._tracing.trace import call, current
from kiln._tracing.ufuncs import row_major


@laid_out
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return _nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes either both of x and y, or neither")
    return never_scalar(call("where", condition, *map(current().operand, (x, y))))


@laid_out
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    conditions, choices = pieces_of(condlist), pieces_of(choicelist)
    if not conditions or any(condition.dtype != bool for condition in conditions):
        raise TypeError("select takes one or more conditions, all Boolean")
    dtype = result_type(*choices, current().array(default))
    result = as_array(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = call("where", condition, as_array(choice, dtype), result)
    return never_scalar(row_major(result))


@laid_out
def _nonzero(a: Any) -> Any:
    """NumPy gives the columns of one matrix."""
    positions = call("nonzero", a)
    for column in positions:
        column.storage.allocation.is_dense = len(positions) == 1
    return positions


@laid_out
def _argwhere(a: Any) -> Any:
    if a.ndim == 0:
        return _argwhere(a[None])[:, :0]
    return np.stack(np.nonzero(a)).T


laid_out.add(
    flatnonzero=lambda a: np.nonzero(a.ravel())[0],
)


def in_range(positions: Any, length: Any, mode: str) -> Any:
    """What `mode=` makes of positions. With "raise" they are as they were."""
    positions = as_array(
        positions, np.int64 if isinstance(positions, list) and not positions else None
    )
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("mode must be 'raise', 'wrap' or 'clip'")
    if not np.can_cast(positions.dtype, np.int64, "same_kind"):
        raise TypeError(f"positions must be integers, not {positions.dtype}")
    positions = positions.astype(np.int64)
    if mode == "raise":
        return positions
    return positions % length if mode == "wrap" else np.clip(positions, 0, length - 1)


def _counted_from_zero(positions: Any, length: Any, mode: str) -> Any:
    positions = in_range(positions, length, mode)
    return check(positions, (positions >= 0) & (positions < length), "a position is out of range")


@laid_out
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    if mode != "raise":
        a = np.atleast_1d(as_array(a))
        indices = in_range(indices, np.size(a, axis), mode)
    return row_major(call("take", a, indices, axis))


@numpy
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = pieces_of(choices)
    dtype = result_type(*options)
    if as_array(a).dtype == np.uint64:
        raise TypeError("choose takes positions that fit in int64")
    chosen = _counted_from_zero(a, len(options), mode)
    result = as_array(options[0], dtype)
    for position, option in enumerate(options):
        result = where(chosen == position, as_array(option, dtype), result)
    return result


@numpy
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("the condition must be a vector")
    return call("take", a, np.nonzero(condition)[0], axis)


@numpy
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """A function gets the elements that it is for, so that it may look at them together."""
    x = never_scalar(as_array(x))
    is_list = isinstance(condlist, list | tuple) or np.ndim(condlist) > 0
    is_one = not is_list or (x.ndim > 0 and np.ndim(condlist[0]) == 0)
    conditions = [as_array(c, bool) for c in ([condlist] if is_one else condlist)]
    if not all(same_shape(c.shape, conditions[0].shape) for c in conditions):
        raise ValueError("the conditions of piecewise must have one shape")
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise takes a function for each condition, and perhaps one more")
    result = np.zeros_like(x)
    for condition, function in zip(conditions, funclist, strict=True):
        is_function = callable(function)
        result[condition] = callee(function)(x[condition], *args, **kw) if is_function else function
    return result


@laid_out
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    lengths = sizes(shape)
    if order not in ("C", "F") or not lengths:
        raise ValueError("unravel_index takes one or more sizes, and the order 'C' or 'F'")
    lengths = check(
        lengths, all(type(n) is not int or n >= 0 for n in lengths), "a size is negative"
    )
    rest, positions = _counted_from_zero(indices, math.prod(lengths), "raise"), []
    for length in lengths[::-1] if order == "C" else lengths:
        rest, position = np.divmod(rest, length)
        positions.append(position)
        if position.storage:  # NumPy gives the columns of one array.
            position.storage.allocation.is_dense = position.storage.is_ordered = len(lengths) == 1
    return tuple(positions[::-1] if order == "C" else positions)


@numpy
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    lengths = sizes(dims)
    if order not in ("C", "F") or not lengths:
        raise ValueError("ravel_multi_index takes one or more sizes, and the order 'C' or 'F'")
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    axes = list(zip(pieces_of(multi_index), lengths, modes, strict=True))
    result = as_array(0)
    for positions, length, own in axes if order == "C" else axes[::-1]:
        result = result * length + _counted_from_zero(positions, length, own)
    return result


@laid_out
def _ix_(*args: Any) -> Any:
    vectors = pieces_of(args)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("ix_ takes vectors")
    vectors = [np.flatnonzero(x) if x.dtype == bool else x for x in vectors]
    return tuple(placed(x, i, len(args))[(None,) * i] for i, x in enumerate(vectors))


def _from_shape(function: Function) -> Function:
    def positions(arr: Any, **options: Any) -> Any:
        stand_in = np.broadcast_to(0, tuple(map(operator.index, arr.shape)))
        return function(stand_in, **options)

    return positions


numpy.add(
    extract=lambda condition, arr: _compress(np.ravel(condition), arr),
    diag_indices_from=_from_shape(np.diag_indices_from),
    tril_indices_from=_from_shape(np.tril_indices_from),
    triu_indices_from=_from_shape(np.triu_indices_from),
)
