"""The functions that change their first argument."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._library.common import (
    arange,
    as_array,
    as_mask,
    check,
    is_known,
    placed,
    result_type,
    where,
)
from kiln._library.numpy.selecting import in_range
from kiln._library.table import Kind, Namespace
from kiln._tracing.trace import current
from kiln._tracing.ufuncs import writable

writer = Namespace("numpy", Kind.WRITER)


@writer
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = writable(dst), current().array(src)
    given = result_type(target, source) if source.value.is_weak else source.dtype
    if not np.can_cast(given, target.dtype, casting):
        raise TypeError(f"cannot cast {given} to {target.dtype} by the rule {casting!r}")
    source = as_array(source, target.dtype)
    if where is not True:
        source = np.where(as_mask(where, target.shape), source, target)
    target[...] = source


def _repeated(values: Any, count: Any, dtype: np.dtype) -> Any:
    """NumPy starts the values again where there are too few."""
    values = as_array(values, dtype).ravel()
    return values[np.arange(count, like=values) % values.size]


@writer
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = writable(a)
    positions = in_range(ind, target.size, mode).ravel()
    updated = target.ravel().at[positions].set(_repeated(v, positions.size, target.dtype))
    target[...] = updated.reshape(target.shape)


@writer
def _fill_diagonal(a: Any, val: Any) -> None:
    target = writable(a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError("fill_diagonal takes a matrix, or more axes of one length")
    count = np.diagonal(target).shape[-1]
    target[(np.arange(count, like=target),) * target.ndim] = _repeated(val, count, target.dtype)


@writer
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target, indices = writable(arr), as_array(indices)
    whole, axis = (target.ravel(), 0) if axis is None else (target, axis)
    if indices.dtype.kind not in "iu" or indices.ndim != whole.ndim:
        raise IndexError("the positions must be integers, with as many axes as the array")
    items = [placed(arange(size), i, whole.ndim) for i, size in enumerate(whole.shape)]
    items[normalize_axis_index(axis, whole.ndim)] = indices
    target[...] = whole.at[tuple(items)].set(values).reshape(target.shape)


def _masked(target: Any, mask: Any, values: Any) -> tuple[Any, Any]:
    mask = as_array(mask, bool).ravel()
    if mask.size != target.size:
        raise ValueError("the mask must have as many elements as the array")
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, target.dtype):
        raise TypeError(f"cannot cast {values.dtype} to {target.dtype} safely")
    if is_known(values):
        values = np.asarray(values, target.dtype)
    return mask, as_array(values, target.dtype).ravel()


@writer
def _putmask(a: Any, mask: Any, values: Any) -> None:
    target = writable(a)
    mask, values = _masked(target, mask, values)
    if values.size:
        chosen = where(mask, _repeated(values, target.size, target.dtype), target.ravel())
        target[...] = chosen.reshape(target.shape)


@writer
def _place(arr: Any, mask: Any, vals: Any) -> None:
    target = writable(arr)
    mask, values = _masked(target, mask, vals)
    values = check(values, values.size > 0, "place needs at least one value")
    chosen = where(mask, values[(np.cumsum(mask) - 1) % values.size], target.ravel())
    target[...] = chosen.reshape(target.shape)
