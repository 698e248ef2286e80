"""The functions that change their first argument."""

from typing import Any

import numpy as np

from kiln._library.common import as_array, result_type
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
        if (mask := as_array(where)).dtype != bool:
            raise TypeError(f"where= takes a Boolean array, not one of {mask.dtype}")
        source = np.where(np.broadcast_to(mask, target.shape), source, target)
    target[...] = source


def _repeated(values: Any, count: Any, dtype: np.dtype) -> Any:
    """NumPy starts the values again where there are too few."""
    values = as_array(values, dtype).ravel()
    return values[np.arange(count, like=values) % values.size]


@writer
def _put(a: Any, ind: Any, v: Any) -> None:
    target, positions = writable(a), as_array(ind).ravel()
    if positions.dtype == bool:
        positions = positions.astype(np.int64)
    updated = target.ravel().at[positions].set(_repeated(v, positions.size, target.dtype))
    target[...] = updated.reshape(target.shape)


@writer
def _fill_diagonal(a: Any, val: Any) -> None:
    target = writable(a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError("fill_diagonal takes a matrix, or more axes of one length")
    count = np.diagonal(target).shape[-1]
    target[(np.arange(count, like=target),) * target.ndim] = _repeated(val, count, target.dtype)
