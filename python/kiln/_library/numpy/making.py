"""New arrays, casts, and questions about types."""

import functools
import operator
from typing import Any

import numpy as np

from kiln._library.common import (
    as_array,
    cast,
    never_scalar,
    result_type,
    sizes,
)
from kiln._library.table import Function, laid_out
from kiln._tracing.steps import is_dense
from kiln._tracing.trace import Traced, call, current
from kiln._tracing.ufuncs import row_major


@laid_out
def _asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    is_array = isinstance(a, Traced) and a.storage is not None
    if is_array and not copy and (dtype is None or np.dtype(dtype) == a.value.dtype):
        return a
    if copy is False:
        raise ValueError("copy=False, but a copy cannot be avoided")
    return never_scalar(cast(a, dtype))


@laid_out
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    x, dtype = current().array(x), np.dtype(dtype)
    return cast(x, dtype) if x.storage is None else _asarray(x, dtype, copy=copy or None)


def _filled(name: str, *fill: Any) -> Function:
    def make(shape: Any, dtype: Any = None) -> Any:
        return never_scalar(call(name, sizes(shape), *fill, dtype))

    return make


@laid_out
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = as_array(fill_value, dtype)
    return never_scalar(row_major(call("broadcast_to", fill, sizes(shape))))


@laid_out
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Any:
    a = current().array(a)
    result = _full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)
    if order not in ("C", "F", "A", "K"):
        raise ValueError("order must be 'C', 'F', 'A' or 'K'")
    if order == "F" or (order != "C" and a.ndim > 1 and not a.storage.is_ordered):
        result.storage.allocation.is_dense = result.storage.is_ordered = result.ndim < 2
    return result


def _filled_like(fill: int) -> Function:
    def make(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
        return _full_like(a, fill, dtype, order, shape=shape)

    return make


@laid_out
def _size(a: Any, axis: Any = None) -> Any:
    lengths = a.shape if axis is None else [a.shape[i] for i in sizes(axis)]
    return functools.reduce(operator.mul, lengths, 1)


@laid_out
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    array = np.atleast_1d(_asarray(a, dtype))
    view = array.storage
    if view.strides is not None:
        return array if is_dense(view.latest.shape, view.strides) else array.copy()
    copy = array.copy()
    copy.storage.allocation.may_share_with(view.allocation)
    return copy


@laid_out
def _copy(a: Any, order: str = "K") -> Any:
    if order not in ("C", "F", "A", "K"):
        raise ValueError("order must be 'C', 'F', 'A' or 'K'")
    return _asarray(a, copy=True) if order == "K" else _asarray(a).copy(order)


laid_out.add(
    asanyarray=_asarray,
    can_cast=lambda from_, to, casting="safe": np.can_cast(as_array(from_).dtype, to, casting),
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    result_type=result_type,
    iscomplexobj=lambda x: as_array(x).dtype.kind == "c",
    isrealobj=lambda x: as_array(x).dtype.kind != "c",
    array=lambda object, dtype=None, *, copy=True: _asarray(object, dtype, copy=copy),
    zeros=_filled("zeros"),
    empty=_filled("zeros"),
    ones=_filled("ones"),
    zeros_like=_filled_like(0),
    empty_like=_filled_like(0),
    ones_like=_filled_like(1),
)
