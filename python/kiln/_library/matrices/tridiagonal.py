"""The LU factors of one tridiagonal matrix, as LAPACK's gttrf gives them, and solves with those."""

from typing import Any

import numpy as np

from kiln._library.common import arange, where, zeros
from kiln._library.matrices.elimination import pivot_size
from kiln._tracing import control


def _padded(x: Any, before: int, length: Any) -> Any:
    return np.concatenate([zeros((before,), x.dtype), x, zeros((2,), x.dtype)])[:length]


def factor(below: Any, main: Any, above: Any) -> tuple[Any, ...]:
    """The multipliers, U's three diagonals, and the row, from 1, that each is exchanged with."""

    def eliminate(row: Any, following: Any) -> Any:
        exchanges, row = pivot_size(following[0]) > pivot_size(row[0]), (*row, 0)
        upper = [where(exchanges, y, x) for x, y in zip(row, following, strict=True)]
        lower = [where(exchanges, x, y) for x, y in zip(row, following, strict=True)]
        ratio = where(upper[0] == 0, 0, lower[0] / upper[0])
        return tuple(lower[k] - ratio * upper[k] for k in (1, 2)), (ratio, *upper, exchanges)

    above = _padded(above, 0, main.shape[0])
    rows = below, main[1:], above[1:]
    last, found = control.scan(eliminate, (main[0], above[0]), rows, None, False)
    ratios, first, second, third, exchanges = found
    partners = arange(main.shape[0]) + 1 + np.append(exchanges, False)
    return ratios, np.append(first, last[0]), second, third[:-1], partners


def _substitute(diagonal: Any, near: Any, far: Any, b: Any, reverse: bool) -> Any:
    def step(known: Any, row: Any) -> Any:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return (x, known[0]), x

    zero = zeros(b.shape[1:], b.dtype)
    return control.scan(step, (zero, zero), (diagonal, near, far, b), None, reverse)[1]


def solve(*operands: Any, transposed: bool) -> Any:
    """The operands are the results of `factor`, and a vector or a matrix of columns."""
    ratios, first, second, third, partners, b = operands
    size = first.shape[0]
    exchanges = (partners != arange(size) + 1)[:-1]

    def forward(held: Any, row: Any) -> Any:
        done, other = where(row[1], row[2], held), where(row[1], held, row[2])
        return other - row[0] * done, done

    def backward(held: Any, row: Any) -> Any:
        changed = row[2] - row[0] * held
        return where(row[1], held, changed), where(row[1], changed, held)

    if transposed:
        x = _substitute(first, _padded(second, 1, size), _padded(third, 2, size), b, False)
        top, rest = control.scan(backward, x[-1], (ratios, exchanges, x[:-1]), None, True)
        return np.concatenate([top[None], rest])
    last, rest = control.scan(forward, b[0], (ratios, exchanges, b[1:]), None, False)
    x = np.concatenate([rest, last[None]])
    return _substitute(first, _padded(second, 0, size), _padded(third, 0, size), x, True)
