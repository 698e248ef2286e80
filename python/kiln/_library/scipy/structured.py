"""The matrices that scipy.linalg builds from a few numbers."""

from typing import Any

import numpy as np

from kiln._library.common import arange, as_array, conj, zeros
from kiln._library.table import scipy_linalg
from kiln._tracing.trace import call


@scipy_linalg
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(as_array(x)) for x in arrs]
    width, start, rows = sum(x.shape[-1] for x in blocks), 0, []
    batch = call("broadcast_arrays", *(zeros(x.shape[:-2], bool) for x in blocks))[0].shape
    for block in blocks:
        widths = [(0, 0)] * (len(batch) + 1) + [(start, width - start - block.shape[-1])]
        rows.append(np.pad(np.broadcast_to(block, (*batch, *block.shape[-2:])), widths))
        start += block.shape[-1]
    return np.concatenate(rows, -2)


def _from_line(first: Any, second: Any, positions: Any) -> Any:
    batch = call("broadcast_arrays", *(zeros(x.shape[:-1], bool) for x in (first, second)))[0].shape
    parts = [np.broadcast_to(x, (*batch, x.shape[-1])) for x in (first, second)]
    return np.concatenate(parts, -1)[..., positions]


@scipy_linalg
def _toeplitz(c: Any, r: Any = None) -> Any:
    column, row = (np.atleast_1d(as_array(x)) for x in (c, conj(as_array(c)) if r is None else r))
    positions = arange(row.shape[-1]) + arange(column.shape[-1])[::-1, None]
    return _from_line(column[..., ::-1], row[..., 1:], positions)


@scipy_linalg
def _hankel(c: Any, r: Any = None) -> Any:
    column = as_array(c)
    row = np.zeros_like(column) if r is None else as_array(r)
    if column.ndim != 1 or row.ndim != 1:
        raise ValueError("hankel takes vectors; for several, use kiln.vmap")
    return _from_line(column, row[1:], arange(column.size)[:, None] + arange(row.size))


@scipy_linalg
def _circulant(c: Any) -> Any:
    column = np.atleast_1d(as_array(c))
    positions = arange(column.shape[-1])
    return column[..., positions[:, None] - positions]
