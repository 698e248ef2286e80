"""Gaussian elimination with row exchanges, for dense and banded matrices."""

from typing import Any

import numpy as np

from kiln._custom_derivatives import custom_jvp
from kiln._library.common import arange, placed, where, zeros
from kiln._library.loops import count_up, over_rows
from kiln._library.matrices.basics import constant, eye, factorize, solve_triangular, suits_library
from kiln._tracing import control

_MOST_OBLONG = 4  # Up to this ratio of its sides, a matrix is padded for the library.


def _exchanged(rows: Any, first: Any, second: Any) -> Any:
    own = placed(arange(rows.shape[0]), 0, rows.ndim)
    return where(own == first, rows[second], where(own == second, rows[first], rows))


def pivot_size(x: Any) -> Any:
    """LAPACK's measure."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _eliminate(k: Any, state: Any) -> Any:
    a, exchanges = state
    rows, columns = arange(a.shape[0])[:, None], arange(a.shape[1])
    best = np.argmax(where(rows[:, 0] < k, -1, pivot_size(a[:, k])))
    a = _exchanged(a, k, best)
    multipliers = a[:, k, None] / where(a[k, k] == 0, 1, a[k, k])
    below = where(columns == k, multipliers, a - multipliers * a[k])
    return where((rows > k) & (columns >= k), below, a), exchanges.at[k].set(best)


def row_order(exchanges: Any, count: Any) -> Any:
    """Where each row comes from, after row k has been exchanged with `exchanges[k]` for each k."""

    def of_one(own: Any) -> Any:
        def exchange(k: Any, order: Any) -> Any:
            order[k], order[own[k]] = order[own[k]], order[k]
            return order

        return count_up(own.shape[0], exchange, arange(count)) if own.shape[0] else arange(count)

    return over_rows(of_one, exchanges.ndim - 1, exchanges)


@custom_jvp
def _as_factors_of(ordered: Any, packed: Any) -> Any:
    return packed


@_as_factors_of.defjvp
def _slope(primals: Any, tangents: Any) -> Any:
    packed = _as_factors_of(*primals)
    (rows, columns), count = packed.shape[-2:], min(packed.shape[-2:])
    square, da = packed[..., :count, :count], tangents[0]
    lower, upper = np.tril(square, -1) + eye(count), np.triu(square)

    def over_upper(x: Any) -> Any:
        return solve_triangular(upper.mT, x.mT, True).mT

    top = solve_triangular(lower, da[..., :count, :], True, True)
    inner = over_upper(top[..., :count])
    slope = lower @ np.tril(inner, -1) + np.triu(inner) @ upper
    if rows > count:
        below = over_upper(da[..., count:, :]) - packed[..., count:, :] @ np.triu(inner)
        return packed, np.concatenate([slope, below], -2)
    if columns > count:
        beside = top[..., count:] - np.tril(inner, -1) @ packed[..., count:]
        return packed, np.concatenate([slope, beside], -1)
    return packed, slope


def _exchanges_for(order: Any) -> Any:
    def exchange(k: Any, state: Any) -> Any:
        held, exchanges = state
        exchanges[k] = other = np.argmax(held == order[k])
        held[k], held[other] = held[other], held[k]
        return held, exchanges

    return count_up(order.size, exchange, (arange(order.size), zeros(order.shape, np.int32)))[1]


def _factor_as_square(a: Any) -> tuple[Any, Any]:
    rows, columns = a.shape[-2:]
    widths = [(0, max(columns - rows, 0)), (0, max(rows - columns, 0))]
    packed, order = factorize(np.pad(a, [(0, 0)] * (a.ndim - 2) + widths), "lu")
    exchanges = over_rows(_exchanges_for, a.ndim - 2, order)
    return packed[..., :rows, :columns], exchanges[..., : min(rows, columns)]


def lu(a: Any) -> tuple[Any, Any]:
    """Both factors in one matrix, and the exchanges of rows, as LAPACK gives them."""
    count = min(a.shape[-2:])
    if count == 0:
        return a, zeros((*a.shape[:-2], 0), np.int32)
    if a.dtype.kind != "c" and max(a.shape[-2:]) <= _MOST_OBLONG * count and suits_library(a):
        packed, exchanges = _factor_as_square(a)
    else:
        packed, exchanges = over_rows(
            lambda one: count_up(count, _eliminate, (one, zeros((count,), np.int32))),
            a.ndim - 2,
            constant(a),
        )
    ordered = np.take_along_axis(a, row_order(exchanges, a.shape[-2])[..., None], -2)
    return _as_factors_of(ordered, constant(packed)), exchanges


def solve_banded(below: int, above: int, bands: Any, b: Any) -> Any:
    """For one matrix, in LAPACK's storage, and a matrix `b`. The work is linear in their length."""
    size, width = b.shape[0], below + above + 1
    own, offsets = arange(size)[:, None], arange(width)
    columns = own - below + offsets
    is_inside = (columns >= 0) & (columns < size)
    rows = where(is_inside, bands[width - 1 - offsets, np.clip(columns, 0, size - 1)], 0)
    rows = np.pad(np.concatenate([rows, b], 1), ((0, below), (0, 0)))

    def shifted(part: Any, count: int) -> Any:
        """The same rows, seen from `count` columns further on."""
        band = np.pad(part[:, count:width], ((0, 0), (0, count)))
        return np.concatenate([band, part[:, width:]], 1)

    def eliminate(waiting: Any, row: Any) -> Any:
        window = np.concatenate([waiting, row[None]])
        window = _exchanged(window, 0, np.argmax(abs(window[:, 0])))
        return shifted(window[1:] - window[1:, :1] / window[0, 0] * window[0], 1), window[0]

    def substitute(later: Any, row: Any) -> Any:
        x = (row[width:] - np.sum(row[1:width, None] * later, 0)) / row[0]
        return np.concatenate([x[None], later])[:-1], x

    first = np.concatenate([rows[:0], *(shifted(rows[i : i + 1], below - i) for i in range(below))])
    upper = control.scan(eliminate, first, rows[below:], None, False)[1]
    x = control.scan(substitute, zeros((width - 1, b.shape[1]), b.dtype), upper, None, True)[1]
    return x * where(np.any(upper[:, 0] == 0), np.nan, 1).astype(x.dtype)
