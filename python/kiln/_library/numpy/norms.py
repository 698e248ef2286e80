"""Norms of vectors and matrices, and condition numbers."""

from typing import Any

import numpy as np

from kiln._dtypes import real_dtype
from kiln._library.common import as_array, as_float, axes_of, where
from kiln._library.matrices import spectra
from kiln._library.matrices.basics import as_matrices
from kiln._library.table import numpy_linalg
from kiln._tracing.trace import call


def _vector_norm_of(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    if ord in (None, 2):
        return call("norm", x, axis, keepdims=keepdims)
    if isinstance(ord, str):
        raise ValueError(f"a vector has no norm of order {ord!r}")
    if ord == np.inf:
        return np.max(abs(x), axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, real_dtype(x.dtype), keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    is_zero = (total == 0) & (ord > 0)  # There the root's slope is infinite: take 0.
    return as_array((total + is_zero) ** (1 / ord) * ~is_zero, total.dtype)


def _matrix_norm_of(x: Any, ord: Any) -> Any:
    if ord in (None, "fro", "f"):
        return call("norm", x, (-2, -1))
    if ord in (2, -2, "nuc"):
        parts = spectra.svd(as_matrices(x))[1]
    elif ord in (1, -1, np.inf, -np.inf):
        parts = np.sum(abs(x), -2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"a matrix has no norm of order {ord!r}")
    return parts.sum(-1) if ord == "nuc" else parts.max(-1, initial=0) if ord > 0 else parts.min(-1)


@numpy_linalg
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_float(x)
    axes = axes_of(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm_of(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"a norm is taken over one axis or two, not {len(axes)}")
    result = _matrix_norm_of(np.moveaxis(x, axes, (-2, -1)), ord)
    return call("expand_dims", result, axes) if keepdims else result


@numpy_linalg
def _cond(x: Any, p: Any = None) -> Any:
    x = as_matrices(x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ValueError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        values = spectra.svd(x)[1]
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = _matrix_norm_of(x, p) * _matrix_norm_of(np.linalg.inv(x), p)
    return where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)


numpy_linalg.add(
    matrix_norm=lambda x, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims),
    vector_norm=lambda x, axis=None, keepdims=False, ord=2: _vector_norm_of(
        as_float(x), ord, axes_of(x, axis), keepdims
    ),
)
