"""Jacobi's rotations for one matrix, which a map runs for many.

In step k of a sweep, index i is paired with k - i modulo the size. So all the rotations of a step
are independent, and a sweep meets each pair once.
"""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from kiln._library.common import (
    arange,
    as_array,
    where,
    zeros,
)
from kiln._library.loops import count_up, repeat_while
from kiln._library.matrices.basics import (
    diagonal,
    eye,
    scale_of,
)
from kiln._library.matrices.qr import factor_one

_MOST_SWEEPS = 40  # They converge quadratically, in about ten.
_LARGEST_UNROLLED = 7  # Up to this size each element is a variable of its own.


def _rotation(gap: Any, coupling: Any, is_first: Any, is_needed: Any) -> tuple[Any, Any]:
    """The tangent and cosine of the smaller angle that uncouples an index from its partner."""
    twice = 2 * coupling
    size = twice / (abs(gap) + np.sqrt(gap * gap + twice * twice))
    tangent = where(is_needed, where((gap > 0) | ((gap == 0) & is_first), size, -size), 0)
    return tangent, 1 / np.sqrt(1 + tangent * tangent)


def _turn_rows(rows: Any, partners: Any, tangent: Any, cosine: Any) -> Any:
    return cosine[:, None] * (rows - tangent[:, None] * rows[partners])


def _pairs(k: Any, size: int) -> tuple[Any, Any]:
    own = arange(size)
    return own, where(own <= k, k - own, k - own + size)


def _two_sided_step(k: Any, state: Any) -> Any:
    off, values, vectors = state
    own, partners = _pairs(k, off.shape[0])
    coupling = off[np.minimum(own, partners), np.maximum(own, partners)]
    is_needed = abs(coupling) > np.finfo(off.dtype).eps ** 2
    turn = _rotation(values[partners] - values, coupling, own < partners, is_needed)
    off = _turn_rows(_turn_rows(off, partners, *turn).T, partners, *turn).T
    off = where((own[:, None] == own) | (partners[:, None] == own), 0, off)
    return off, values - turn[0] * coupling, _turn_rows(vectors, partners, *turn)


def _diagonalise(a: Any, tolerance: float) -> tuple[Any, Any]:
    size = a.shape[0]
    _, values, vectors = repeat_while(
        lambda state: abs(state[0]).max() > tolerance,
        lambda _, state: count_up(size, _two_sided_step, state),
        (where(eye(size), 0, a), diagonal(a), eye(size, size, a.dtype)),
        _MOST_SWEEPS,
    )
    return values, vectors


def _diagonalise_unrolled(a: Any, tolerance: float) -> tuple[Any, Any]:
    indices = range(a.shape[0])
    pairs = list(itertools.combinations(indices, 2))

    def sweep(_: Any, state: Any) -> Any:
        upper, vectors = map(dict, state)
        for p, q in pairs:
            coupling, upper[p, q] = upper[p, q], as_array(0, a.dtype)
            is_needed = abs(coupling) > tolerance**2
            tangent, cosine = _rotation(upper[q, q] - upper[p, p], coupling, True, is_needed)
            upper[p, p] -= tangent * coupling
            upper[q, q] += tangent * coupling
            others = [k for k in indices if k not in (p, q)]
            places = [(upper, (min(p, k), max(p, k)), (min(q, k), max(q, k))) for k in others]
            for m, i, j in places + [(vectors, (p, k), (q, k)) for k in indices]:
                m[i], m[j] = cosine * (m[i] - tangent * m[j]), cosine * (m[j] + tangent * m[i])
        return upper, vectors

    def is_coupled(state: Any) -> Any:
        return functools.reduce(operator.or_, (abs(state[0][at]) > tolerance for at in pairs))

    upper = {(i, j): a[i, j] for i in indices for j in indices[i:]}
    vectors = {(i, j): as_array(i == j, a.dtype) for i in indices for j in indices}
    upper, vectors = repeat_while(is_coupled, sweep, (upper, vectors), _MOST_SWEEPS)
    return np.stack([upper[i, i] for i in indices]), np.stack([*vectors.values()]).reshape(a.shape)


def _spoiled(a: Any) -> Any:
    """A factor that is 1 for a finite matrix, and NaN for any other."""
    return where(np.isfinite(a).all(), 1, np.nan).astype(a.dtype)


def eigh_of_one(a: Any) -> tuple[Any, Any]:
    scale, spoiled = scale_of(a), _spoiled(a)
    diagonalise = _diagonalise_unrolled if 1 < a.shape[0] <= _LARGEST_UNROLLED else _diagonalise
    values, vectors = diagonalise(a / scale, float(np.finfo(a.dtype).eps) / 4)
    order = np.argsort(values)
    return values[order] * (scale * spoiled), vectors[order].T * spoiled


def _one_sided_step(k: Any, state: Any) -> Any:
    rows, turned, has_moved = state
    eps = float(np.finfo(rows.dtype).eps)
    own, partners = _pairs(k, rows.shape[0])
    squares, products = np.sum(rows * rows, 1), np.sum(rows * rows[partners], 1)
    coupling, lengths = products[np.minimum(own, partners)], np.sqrt(squares)
    is_needed = abs(coupling) > eps * rows.shape[1] ** 0.5 * (lengths * lengths[partners])
    # The squares of a shorter row could underflow, and it is far below the others' rounding.
    is_needed &= (own != partners) & (np.minimum(lengths, lengths[partners]) > eps**1.5 / 16)
    turn = _rotation(squares[partners] - squares, coupling, own < partners, is_needed)
    rows, turned = (_turn_rows(x, partners, *turn) for x in (rows, turned))
    return rows, turned, has_moved | is_needed


def svd_of_one(a: Any, width: int) -> tuple[Any, Any, Any]:
    """For a matrix that is not wide: `width` columns of U, the singular values, and V."""
    size, scale, spoiled = a.shape[1], scale_of(a), _spoiled(a)
    q, r = factor_one(a / scale, width)
    none = zeros((size,), bool)
    rows, turned, _ = repeat_while(
        lambda state: state[2].any(),
        lambda _, state: count_up(size, _one_sided_step, (*state[:2], none)),
        (r[:size], eye(size, size, a.dtype), ~none),
        _MOST_SWEEPS,
    )
    values = np.sqrt(np.sum(rows * rows, 1))
    order = np.argsort(-values)
    # Unlike a division by their lengths, this also finds directions for the rows that are zero.
    v, lengths = factor_one(rows[order].T, size)
    u = np.concatenate([q[:, :size] @ turned[order].T, q[:, size:]], 1)
    signs = where(diagonal(lengths) < 0, -spoiled, spoiled)
    return u * spoiled, values[order] * (scale * spoiled), v * signs
