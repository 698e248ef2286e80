"""Arrays put together from others."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._dtypes import is_inexact
from kiln._library.common import (
    arange,
    as_array,
    at,
    check,
    is_known,
    pieces_of,
    result_type,
    zeros,
)
from kiln._library.table import Function, finder, laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import call

_OUTSIDE = "a position is out of bounds"


def _joined(name: str) -> Function:
    def join(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        # Only when it flattens them does NumPy keep Python's numbers weak.
        pieces = [x if axis is None else as_array(x) for x in pieces_of(arrays)]
        wanted = result_type(*pieces) if dtype is None else np.dtype(dtype)
        for piece in pieces:
            if not piece.value.is_weak and not np.can_cast(piece.dtype, wanted, casting):
                raise TypeError(f"cannot cast {piece.dtype} to {wanted} by the rule {casting!r}")
        return call(name, [as_array(piece, wanted) for piece in pieces], axis)

    return join


_concatenate = _joined("concatenate")


def _hstack(tup: Any, **casts: Any) -> Any:
    pieces = [np.atleast_1d(x) for x in pieces_of(tup)]
    return _concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, **casts)


@laid_out
def _column_stack(tup: Any) -> Any:
    return _hstack([x if x.ndim > 1 else np.atleast_2d(x).T for x in pieces_of(tup)])


def _vstack(tup: Any, **casts: Any) -> Any:
    return _concatenate([np.atleast_2d(x) for x in pieces_of(tup)], **casts)


def _depth(arrays: Any) -> int:
    if type(arrays) is tuple:
        raise TypeError("block takes lists, not tuples")
    if type(arrays) is not list:
        return 0
    depths = set(map(_depth, arrays))
    if len(depths) != 1:
        raise ValueError("the lists of block must all be as deep, and none empty")
    return depths.pop() + 1


@numpy
def _block(arrays: Any) -> Any:
    def rank(item: Any) -> int:
        return max(map(rank, item)) if type(item) is list else np.ndim(item)

    def joined(item: Any, depth: int) -> Any:
        if depth == 0:
            return as_array(item)[(*(None,) * (whole - np.ndim(item)), ...)]
        return _concatenate([joined(part, depth - 1) for part in item], -depth)

    whole = max(rank(arrays), _depth(arrays))
    return joined(arrays, _depth(arrays))


def _joined_items(joiner: Any, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    if any(
        isinstance(x, str) or (type(x) is slice and not is_known((x.start, x.stop, x.step)))
        for x in items
    ):
        raise refusals.unsupported("np.r_ or np.c_ with a string, or with a traced slice")
    pieces = pieces_of(np.r_[x] if type(x) is slice else x for x in items)
    arrays = [np.atleast_1d(as_array(x, result_type(*pieces))) for x in pieces]
    return (
        _concatenate(arrays)
        if joiner is np.r_
        else _concatenate([x if x.ndim > 1 else x[:, None] for x in arrays], -1)
    )


@finder("numpy")
def _find_joiner(function: Any) -> Function | None:
    owner = getattr(function, "__self__", None)
    return functools.partial(_joined_items, owner) if owner is np.r_ or owner is np.c_ else None


def _positions(obj: Any, length: Any) -> Any:
    """Constants stay so, and then so does the size of the result."""
    if type(obj) is slice:
        return np.arange(*obj.indices(length))
    positions = np.asarray(obj) if is_known(obj) and type(length) is int else as_array(obj)
    if isinstance(obj, list | tuple) and not obj:
        return positions.astype(np.int64)
    if is_inexact(positions.dtype) or (positions.dtype == bool and positions.ndim != 1):
        raise IndexError("positions must be integers, or a Boolean vector")
    return positions if positions.dtype == bool else positions.astype(np.int64)


def _flat_or_along(arr: Any, axis: Any) -> tuple[Any, int]:
    a = as_array(arr)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@numpy
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = _flat_or_along(arr, axis)
    length = a.shape[axis]
    positions = _positions(obj, length)
    if is_known(positions):
        return np.take(a, np.delete(np.arange(length), positions), axis)
    if positions.dtype == bool:
        return at(a, axis, ~positions)
    if positions.ndim:
        return at(a, axis, ~zeros((length,), bool).at[positions].set(True))
    kept = arange(length - 1)
    is_inside = (positions >= -length) & (positions < length)
    return check(np.take(a, kept + (kept >= positions % length), axis), is_inside, _OUTSIDE)


@numpy
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = _flat_or_along(arr, axis)
    length, values = a.shape[axis], as_array(values, a.dtype)
    positions = _positions(obj, length)
    if positions.ndim > 1:
        raise ValueError("insert takes one position, or a vector of them")
    positions = np.flatnonzero(positions) if positions.dtype == bool else positions
    positions = check(positions, (positions >= -length) & (positions <= length), _OUTSIDE)
    places = as_array(positions + length * (positions < 0)).ravel()
    if places.size == 1:  # All the values go there.
        values = values[(*(None,) * (a.ndim - values.ndim), ...)]
        values = np.moveaxis(values, 0, axis) if positions.ndim == 0 else values
        places = places + arange(values.shape[axis])
    else:
        places = places + np.argsort(np.argsort(places))
    is_new = zeros((length + places.size,), bool).at[places].set(True)
    padded = np.pad(a, [(int(i == axis), 0) for i in range(a.ndim)])
    result: Any = np.take(padded, np.cumsum(~is_new), axis)
    return result.at[(*(slice(None),) * axis, places)].set(values)


numpy.add(dstack=lambda tup: _concatenate([np.atleast_3d(x) for x in pieces_of(tup)], 2))
laid_out.add(
    concatenate=_concatenate,
    stack=_joined("stack"),
    vstack=_vstack,
    hstack=_hstack,
    append=lambda arr, values, axis=None: _concatenate((as_array(arr), as_array(values)), axis),
)
