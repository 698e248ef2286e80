"""Schur forms of a matrix and of a pair, with chosen eigenvalues first. They have no derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kiln._library.common import as_array, where
from kiln._library.matrices.basics import diagonal
from kiln._tracing.trace import call

# SciPy counts a matrix's eigenvalue on a border as right or inside, and a pair's as neither.
_REGIONS = {
    "lhp": lambda z: z.real < 0,
    "rhp": lambda z: z.real >= 0,
    "iuc": lambda z: abs(z) <= 1,
    "ouc": lambda z: abs(z) > 1,
}
_REGIONS_OF_PAIRS = {
    "lhp": lambda alpha, beta: (beta != 0) & ((alpha / beta).real < 0),
    "rhp": lambda alpha, beta: (beta != 0) & ((alpha / beta).real > 0),
    "iuc": lambda alpha, beta: abs(alpha) < abs(beta),
    "ouc": lambda alpha, beta: abs(alpha) > abs(beta),
}


def _region(sort: Any, regions: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
    if sort not in regions:
        raise ValueError("sort must be 'lhp', 'rhp', 'iuc' or 'ouc'")
    return regions[sort]


def in_form(a: Any, output: str) -> Any:
    """A real matrix has a triangular form only in complex numbers."""
    if output not in ("real", "r", "complex", "c"):
        raise ValueError("output must be 'real' or 'complex'")
    return as_array(a, np.promote_types(a.dtype, np.complex64)) if output[0] == "c" else a


def _eigenvalues(form: Any) -> Any:
    """Of a real form, both of a block's conjugate values are given as the upper one."""
    if form.dtype.kind == "c" or form.shape[-1] == 0:
        return diagonal(form)
    below, above = (np.sqrt(abs(np.diagonal(form, k, -2, -1))) for k in (-1, 1))
    heights, batch = where(below == 0, 0, below * above), [(0, 0)] * (form.ndim - 2)
    heights = np.pad(heights, [*batch, (0, 1)]) + np.pad(heights, [*batch, (1, 0)])
    return call("complex", diagonal(form), heights)


def of_matrix(a: Any, sort: Any = None) -> tuple[Any, ...]:
    """T and Z; and with `sort`, how many eigenvalues it has put first."""
    factors = call("factorize", a, "schur")
    if sort is None:
        return tuple(factors)
    selected = _region(sort, _REGIONS)(_eigenvalues(factors[0]))
    return *call("reorder_schur", list(factors), selected)[:2], np.sum(selected, -1)


def of_pair(a: Any, b: Any, sort: Any = None) -> tuple[Any, ...]:
    """S and T, the numerators and denominators of the eigenvalues, and Q and Z."""
    found = call("qz", *call("broadcast_arrays", a, b))
    if sort is not None:
        selected = (sort if callable(sort) else _region(sort, _REGIONS_OF_PAIRS))(*found[4:])
        found = call("reorder_schur", list(found[:4]), selected)
    return *found[:2], *found[4:], *found[2:4]
