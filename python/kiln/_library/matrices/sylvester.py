"""Sylvester's equation, a @ x + x @ b = c, for one set of matrices."""

import operator
from typing import Any

import numpy as np

from kiln._library.common import arange, as_array, where, zeros
from kiln._library.loops import count_up
from kiln._library.matrices import schur
from kiln._library.matrices.basics import eye

# Up to so many unknowns, one linear system for them all is quicker than two Schur forms.
_MOST_FOR_ONE_SYSTEM = 100


def _as_one_system(a: Any, b: Any) -> Any:
    rows, columns = a.shape[0], b.shape[0]
    down = where(eye(columns)[:, None], a[:, None, :, None], 0)
    across = where(eye(rows)[:, None, :, None], b.T[:, None], 0)
    return (down + across).reshape(rows * columns, rows * columns)


def solve_triangular(a: Any, b: Any, c: Any) -> Any:
    """For upper triangular `a` and `b`, which may have blocks of two rows on their diagonals.

    It goes up each column of `x` in turn, and finds up to four elements at the corner of a block.
    """
    rows, columns = map(operator.index, c.shape)
    if not rows * columns:
        return c
    a, b, c = (np.pad(m, ((0, 1), (0, 1))) for m in (a, b, c))

    def block(m: Any, i: Any) -> tuple[Any, Any]:
        """Positions i and i + 1, and which of them a block that starts at i has."""
        starts = (i == 0) | (m[i, np.maximum(i - 1, 0)] == 0)
        return i + arange(2), np.stack([starts, starts & (m[i + 1, i] != 0)])

    def solve_corner(k: Any, x: Any) -> Any:
        (i, in_a), (j, in_b) = block(a, rows - 1 - k % rows), block(b, k // rows)
        is_unknown = (in_a[:, None] & in_b).ravel()
        # What is not known yet is still zero, and so is its part in these products.
        right = c[i[:, None], j] - a[i] @ x[:, j] - x[i] @ b[:, j]
        system = _as_one_system(a[i[:, None], i], b[j[:, None], j])
        system = where(is_unknown[:, None] & is_unknown, system, eye(4))
        found = np.linalg.solve(system, where(is_unknown, right.ravel(), 0))
        return x.at[i[:, None], j].add(found.reshape(2, 2))

    return count_up(rows * columns, solve_corner, zeros(c.shape, c.dtype))[:-1, :-1]


def solve(a: Any, b: Any, c: Any) -> Any:
    rows, columns = map(operator.index, c.shape)
    if a.shape != (rows, rows) or b.shape != (columns, columns):
        raise ValueError(f"a and b must be square, and fit the {rows} by {columns} matrix c")
    if rows * columns <= _MOST_FOR_ONE_SYSTEM:
        return np.linalg.solve(_as_one_system(a, b), as_array(c).ravel()).reshape(rows, columns)
    (r, u), (s, v) = schur.of_matrix(a), schur.of_matrix(b)
    return u @ solve_triangular(r, s, u.conj().T @ c @ v) @ v.conj().T
