"""QR factorisation by Householder's reflections, with LAPACK's signs."""

from typing import Any

import numpy as np

from kiln._custom_derivatives import custom_jvp
from kiln._library.common import (
    arange,
    conj,
    squared_size,
    where,
    zeros,
)
from kiln._library.loops import count_up, over_rows
from kiln._library.matrices.basics import (
    adjoint,
    constant,
    eye,
    factorize,
    is_wide,
    scale_of,
    solve_triangular,
    suits_library,
)


def _reflect_column(k: Any, state: Any) -> Any:
    columns, factors = state
    x, positions = columns[k], arange(columns.shape[1])
    scale = constant(scale_of(where(positions >= k, x, 0)))
    head, tail = x[k] / scale, where(positions > k, x / scale, 0)
    length = np.sqrt(squared_size(head) + np.sum(squared_size(tail)))
    is_done = ~np.any(tail != 0) & (head.imag == 0)
    pivot = where(is_done, head, -np.copysign(length, head.real))
    factor = where(is_done, 0, (pivot - head) / pivot)
    vector = where(positions == k, 1, tail / where(is_done, 1, head - pivot))
    reflected = columns - (conj(factor) * np.sum(columns * conj(vector), 1))[:, None] * vector
    packed = where(positions < k, x, where(positions == k, pivot * scale, vector))
    own = arange(columns.shape[0])[:, None]
    columns = where(own == k, packed, where((own > k) & (positions >= k), reflected, columns))
    return columns, where(arange(factors.shape[0]) == k, factor, factors)


def reflections(a: Any) -> tuple[Any, Any]:
    """Of one matrix, as LAPACK packs them but transposed; and their factors."""
    count = a.shape[0] if is_wide(a) else a.shape[1]
    start = a.T, zeros((count,), a.dtype)
    return count_up(count, _reflect_column, start) if count else start


def factor_one(a: Any, width: Any) -> tuple[Any, Any]:
    """Of a real matrix: the first `width` columns of Q, and as many rows of R."""
    packed, factors = reflections(a)
    positions = arange(a.shape[0])

    def reflect(k: Any, columns: Any) -> Any:
        vector = where(positions > k, packed[k], positions == k)
        return columns - (factors[k] * np.sum(columns * vector, 1))[:, None] * vector

    q = eye(width, a.shape[0], a.dtype)
    q = count_up(factors.size, reflect, q, reverse=True) if factors.size else q
    return q.T, np.triu(packed.T[arange(width)])


def _factors(a: Any, is_complete: bool) -> Any:
    rows, columns = a.shape[-2:]
    width = rows if is_complete else min(rows, columns)
    if suits_library(a):
        return factorize(a, "qr", is_complete)
    return over_rows(lambda one: factor_one(one, width), a.ndim - 2, a)


def complement_slope(basis: Any, slope: Any) -> Any:
    """For all of an orthogonal matrix, from that of its first columns. The rest turn least."""
    count = slope.shape[-1]
    if count == basis.shape[-1]:
        return slope
    return np.concatenate([slope, -basis[..., :count] @ (adjoint(slope) @ basis[..., count:])], -1)


@custom_jvp
def _as_factors_of(a: Any, q: Any, r: Any) -> Any:
    return q, r


@_as_factors_of.defjvp
def _slopes(primals: Any, tangents: Any) -> Any:
    (whole_q, whole_r), da = _as_factors_of(*primals), tangents[0]
    count = min(da.shape[-2:])
    q, r = whole_q[..., :count], whole_r[..., :count, :]
    divided = solve_triangular(r[..., :count].mT, da[..., :count].mT, lower=True).mT
    inner = adjoint(q) @ divided
    below = np.tril(inner, -1) + np.triu(np.tril(inner)) / 2  # The diagonal of R stays real.
    turn = below - adjoint(below)
    dr = np.triu(adjoint(q) @ da - turn @ r)
    dr = np.pad(dr, [(0, 0)] * (da.ndim - 2) + [(0, whole_r.shape[-2] - count), (0, 0)])
    return (whole_q, whole_r), (complement_slope(whole_q, q @ (turn - inner) + divided), dr)


def qr(a: Any, is_complete: bool = False) -> Any:
    return _as_factors_of(a, *constant(_factors(constant(a), is_complete)))


def column_order(a: Any) -> Any:
    """Of one matrix, for a factorisation with pivoting: each time, the longest that is left."""
    own = arange(a.shape[1])

    def step(k: Any, state: Any) -> Any:
        columns, factors, order = state
        rest = where(arange(a.shape[0]) >= k, columns, 0)
        best = np.argmax(where(own < k, -1, np.sum(abs(rest / scale_of(rest)) ** 2, 1)))
        places = where(own == k, best, where(own == best, k, own))
        return *_reflect_column(k, (columns[places], factors)), order[places]

    count = min(a.shape)
    return count_up(count, step, (a.T, zeros((count,), a.dtype), own))[2] if count else own
