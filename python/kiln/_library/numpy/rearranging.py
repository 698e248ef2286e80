"""The elements of one array, moved or repeated."""

import math
from typing import Any

import numpy as np

from kiln._library.common import arange, as_array, axes_of, never_scalar, pieces_of, sizes, zeros
from kiln._library.table import laid_out, numpy
from kiln._tracing.trace import call


@laid_out
def _diag(v: Any, k: int = 0) -> Any:
    return np.diagonal(v, k) if v.ndim == 2 else call("diag", v, k)


@laid_out
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(a) == 0 and axis is not None:
        raise ValueError("a scalar has no axis to roll along")
    return never_scalar(call("roll", a, shift, axis))


@numpy
def _resize(a: Any, new_shape: Any) -> Any:
    flat, shape = as_array(a).ravel(), sizes(new_shape)
    if any(type(size) is int and size < 0 for size in shape):
        raise ValueError("a size must not be negative")
    if flat.size == 0:
        return never_scalar(zeros(shape, flat.dtype))
    return flat[arange(math.prod(shape)) % flat.size].reshape(shape)


@numpy
def _diagflat(v: Any, k: int = 0) -> Any:
    return call("diag", call("ravel", v), k)


@laid_out
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing must be 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for axis, x in zip(axes, (x[...] for x in pieces_of(xi)), strict=True)
    ]
    spread = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(x.copy() if copy else x for x in spread)


@laid_out
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError("trim must be 'f', 'b' or 'fb'")
    items = [slice(None)] * filt.ndim
    for i in axes_of(filt, axis):
        is_used = np.any(filt != 0, tuple(j for j in range(filt.ndim) if j != i))
        positions = arange(filt.shape[i])
        start = np.min(positions, where=is_used, initial=filt.shape[i])
        stop = np.max(positions + 1, where=is_used, initial=0)
        items[i] = slice(
            start if "f" in trim.lower() else None, stop if "b" in trim.lower() else None
        )
    return filt[tuple(items)] if items else filt
