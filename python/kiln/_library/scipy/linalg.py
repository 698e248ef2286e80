"""scipy.linalg: factorisations and solves."""

import functools
import operator
from typing import Any

import numpy as np

from kiln._dtypes import is_inexact
from kiln._library.common import (
    arange,
    as_array,
    as_float,
    as_python,
    check,
    conj,
    same_shape,
    where,
    zeros,
)
from kiln._library.loops import over_rows
from kiln._library.matrices import elimination, functions, qr, schur, spectra
from kiln._library.matrices.basics import (
    adjoint,
    as_matrices,
    constant,
    eye,
    hermitian,
    scale_of,
    solve_triangular,
    symmetric,
    usual_tolerance,
)
from kiln._library.table import (
    Function,
    scipy_linalg,
)
from kiln._tracing import refusals
from kiln._tracing.trace import call

_SYMMETRIC = {"sym": symmetric, "symmetric": symmetric, "her": hermitian, "hermitian": hermitian}
_DEFINITE = ("pos", "positive definite")
# How many diagonals below and above the main one are read.
_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1)}
_TRIANGULAR = ("upper triangular", "lower triangular")


def _floats(*arrays: Any) -> list[Any]:
    """In the dtype that SciPy gives LAPACK: the narrowest of its four that holds them all."""
    given = [as_array(x) for x in arrays]
    dtype = np.result_type(*(np.promote_types(x.dtype, np.float32) for x in given))
    return [as_array(x, dtype) for x in given]


def _matrices(a: Any, square: bool = False) -> Any:
    return as_matrices(_floats(a)[0], square)


def _lower_factor(a: Any, lower: Any) -> Any:
    return call("cholesky", a if lower else adjoint(a))


def _solve_factored(factor: Any, b: Any) -> Any:
    return solve_triangular(adjoint(factor), solve_triangular(factor, b, True), False)


def _for_columns(solver: Function, b: Any) -> Any:
    """A vector is one column, whatever axes the matrices have."""
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def _is_transposed(trans: Any) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError("trans must be 0, 1, 2, 'N', 'T' or 'C'")
    return trans not in (0, "N")


def _conjugated_for(trans: Any, a: Any) -> Any:
    return conj(a) if trans in (2, "C") else a


@scipy_linalg
def _cholesky(a: Any, lower: bool = False) -> Any:
    factor = _lower_factor(_matrices(a, square=True), lower)
    return factor if lower else adjoint(factor)


@scipy_linalg
def _cho_factor(a: Any, lower: bool = False) -> Any:
    factor = _cholesky(a, lower)
    return factor, np.full(factor.shape[:-2], lower, like=factor)


@scipy_linalg
def _cho_solve(c_and_lower: Any, b: Any) -> Any:
    (c, b), lower = _floats(c_and_lower[0], b), as_array(c_and_lower[1], bool)
    factor = where(lower[..., None, None], as_matrices(c, square=True), adjoint(c))
    return _for_columns(functools.partial(_solve_factored, factor), b)


@scipy_linalg
def _solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    a, b = _floats(a, b)
    a, flips = _conjugated_for(trans, a), _is_transposed(trans)
    return solve_triangular(a.mT if flips else a, b, bool(lower) != flips, bool(unit_diagonal))


@scipy_linalg
def _solve(
    a: Any, b: Any, lower: bool = False, *, assume_a: Any = None, transposed: bool = False
) -> Any:
    a, b = _floats(a, b)
    a = as_matrices(a, square=True)
    if assume_a in _DEFINITE:
        factor = _lower_factor(conj(a) if transposed else a, lower)
        return _for_columns(functools.partial(_solve_factored, factor), b)
    if assume_a in _TRIANGULAR:
        return _solve_triangular(a, b, int(transposed), assume_a == _TRIANGULAR[1])
    if assume_a in _SYMMETRIC:
        a = _SYMMETRIC[assume_a](a, lower)
    elif assume_a in _BANDS:
        a = np.triu(np.tril(a, _BANDS[assume_a][1]), -_BANDS[assume_a][0])
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a!r} is not a structure of matrices")
    return call("solve", a.mT if transposed else a, b)


@scipy_linalg
def _inv(a: Any, *, assume_a: Any = None, lower: bool = False) -> Any:
    a = _matrices(a, square=True)
    if assume_a == "diagonal":  # SciPy leaves the other elements as they are.
        return where(eye(a.shape[-1]), 1 / a, a)
    return _solve(a, eye(a.shape[-1], None, a.dtype), lower, assume_a=assume_a)


@scipy_linalg
def _lu(a: Any, permute_l: bool = False, *, p_indices: bool = False) -> Any:
    packed, exchanges = elimination.lu(_matrices(a))
    rows, count = packed.shape[-2], exchanges.shape[-1]
    lower = np.tril(packed[..., :count], -1) + eye(rows, count)
    upper, places = (
        np.triu(packed[..., :count, :]),
        np.argsort(elimination.row_order(exchanges, rows)),
    )
    if permute_l:
        return np.take_along_axis(lower, places[..., None], -2), upper
    matrix = (places[..., None] == arange(rows)).astype(packed.real.dtype)
    return places.astype(np.int32) if p_indices else matrix, lower, upper


@scipy_linalg
def _lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0) -> Any:
    packed, b = _floats(lu_and_piv[0], b)
    packed = _conjugated_for(trans, packed)
    order = elimination.row_order(as_array(lu_and_piv[1]), as_matrices(packed, True).shape[-1])

    def reordered(x: Any, positions: Any) -> Any:
        if x.shape[-2] != positions.shape[-1]:
            raise ValueError("the factors and b must have as many rows")
        x, positions = np.broadcast_arrays(x, positions[..., None])
        return np.take_along_axis(x, positions, -2)

    def solve(x: Any) -> Any:
        if not _is_transposed(trans):
            x = solve_triangular(packed, reordered(x, order), True, True)
            return solve_triangular(packed, x, False)
        x = solve_triangular(packed.mT, solve_triangular(packed.mT, x, True), False, True)
        return reordered(x, np.argsort(order))

    return _for_columns(solve, b)


@scipy_linalg
def _solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    (below, above), (bands, b) = map(operator.index, l_and_u), _floats(as_float(ab), as_float(b))

    def solve(x: Any) -> Any:
        if min(below, above) < 0 or not same_shape(
            bands.shape[-2:], (below + above + 1, x.shape[-2])
        ):
            raise ValueError("ab must have a row for each diagonal, and a column for each row of b")
        batch = np.broadcast_arrays(bands[..., :1, :1], x[..., :1, :1])[0].shape[:-2]
        spread = (np.broadcast_to(m, (*batch, *m.shape[-2:])) for m in (bands, x))
        one = functools.partial(elimination.solve_banded, below, above)
        return over_rows(one, len(batch), *spread)

    return _for_columns(solve, b)


@scipy_linalg
def _qr(a: Any, *, mode: str = "full") -> Any:
    a = _matrices(a)
    if mode == "raw":
        packed, factors = over_rows(qr.reflections, a.ndim - 2, a)
        return (packed.mT, factors), np.triu(packed.mT[..., : factors.shape[-1], :])
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("mode must be 'full', 'r', 'economic' or 'raw'")
    q, r = qr.qr(a, mode in ("full", "qr"))
    if mode != "r":
        return q, r
    return (np.pad(r, [(0, 0)] * (a.ndim - 2) + [(0, a.shape[-2] - r.shape[-2]), (0, 0)]),)


@scipy_linalg
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, *, lapack_driver: str = "gesdd"
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError("lapack_driver must be 'gesdd' or 'gesvd'")
    found = spectra.svd(_matrices(a), bool(full_matrices and compute_uv))
    return found if compute_uv else found[1]


def _generalised_eigh(a: Any, factor: Any, kind: int) -> tuple[Any, Any]:
    """With b = factor @ factor.T: a v = w b v, a b v = w v and b a v = w v are kinds 1 to 3."""
    if kind == 1:
        a = solve_triangular(factor, adjoint(solve_triangular(factor, a, True)), True)
    else:
        a = adjoint(factor) @ a @ factor
    values, vectors = spectra.eigh((a + adjoint(a)) / 2)
    if kind == 3:
        return values, factor @ vectors
    return values, solve_triangular(adjoint(factor), vectors, False)


@scipy_linalg
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
) -> Any:
    a, *others = (as_matrices(x, True) for x in _floats(*((a,) if b is None else (a, b))))
    if others and type not in (1, 2, 3) or not (subset_by_index is None or subset_by_value is None):
        raise ValueError("eigh takes a type from 1 to 3, and at most one subset")
    if others and a.shape[-1] == 0:
        raise refusals.unsupported("eigh of a pair of empty matrices")
    if others:
        values, vectors = _generalised_eigh(
            hermitian(a, lower), _lower_factor(others[0], lower), type
        )
    else:
        values, vectors = spectra.eigh(hermitian(a, lower))
    chosen: Any = slice(None)
    if subset_by_index is not None:
        first, last = map(int, subset_by_index)
        chosen = check(slice(first, last + 1), 0 <= first <= last < a.shape[-1], "a bad subset")
    elif subset_by_value is not None:
        if values.ndim > 1:
            raise refusals.unsupported("subset_by_value for several matrices")
        low, high = subset_by_value
        chosen = check((values > low) & (values <= high), low < high, "the subset must rise")
    return values[..., chosen] if eigvals_only else (values[..., chosen], vectors[..., chosen])


@scipy_linalg
def _pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False) -> Any:
    a = _matrices(a)
    rtol = usual_tolerance(a) if rtol is None else rtol
    atol = 0.0 if atol is None else atol
    a = check(a, (atol >= 0) & (rtol >= 0), "a tolerance must not be negative")
    inverse, rank, _ = spectra.pseudoinverse(a, rtol, atol)
    return (inverse, rank) if return_rank else inverse


@scipy_linalg
def _lstsq(a: Any, b: Any, cond: Any = None, *, lapack_driver: Any = None) -> Any:
    if lapack_driver not in (None, "gelsd", "gelss"):
        raise refusals.unsupported(f"lstsq with lapack_driver={lapack_driver!r}")
    a, b = _floats(a, b)
    if 0 in as_matrices(a).shape[-2:]:
        raise refusals.unsupported("scipy.linalg.lstsq of an empty matrix")
    eps = float(np.finfo(a.dtype).eps)
    cond = eps if cond is None else where((cond > 0) & (cond < 1), cond, eps / 2)
    columns = b[:, None] if b.ndim == 1 else b
    x, residuals, rank, values = spectra.least_squares(a, columns, cond)
    batch = x.shape[:-2]
    residuals = where(rank[..., None] < a.shape[-1], np.nan, residuals)
    if b.ndim == 1:
        x, residuals = x[..., 0], residuals[..., 0]
    if a.shape[-2] <= a.shape[-1]:
        residuals = zeros((*batch, 0), a.dtype)
    values = call("broadcast_to", values, (*batch, values.shape[-1]))
    return x, residuals, call("broadcast_to", rank, batch), values


@scipy_linalg
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    a = as_array(a)
    if (
        not is_inexact(a.dtype)
        or a.itemsize < 4
        or axis is not None
        or keepdims
        or 0 in a.shape[1:]
    ):
        return np.linalg.norm(a, ord, axis, keepdims)
    if a.ndim == 1 and ord in (None, 2):  # BLAS scales the elements, and gives a Python number.
        scale = constant(scale_of(a))
        return as_python(as_array(np.linalg.norm(a / scale) * scale, np.float64))
    result = np.linalg.norm(a, ord)
    return as_python(result.astype(np.float64)) if a.ndim == 2 and ord in (1, np.inf) else result


@scipy_linalg
def _polar(a: Any, side: str = "right") -> Any:
    if side not in ("left", "right"):
        raise ValueError("side must be 'left' or 'right'")
    a = _matrices(a)
    u = spectra.isometry(a)
    stretch = adjoint(u) @ a if side == "right" else a @ adjoint(u)
    return u, (stretch + adjoint(stretch)) / 2


@scipy_linalg
def _schur(a: Any, output: str = "real", *, sort: Any = None) -> Any:
    if callable(sort):
        raise refusals.unsupported("schur with a function to sort by")
    return schur.of_matrix(schur.in_form(_matrices(a, square=True), output), sort)


def _pair(a: Any, b: Any, output: str) -> tuple[Any, Any]:
    a, b = (schur.in_form(as_matrices(x, square=True), output) for x in _floats(a, b))
    if not same_shape(a.shape[-2:], b.shape[-2:]):
        raise ValueError("A and B must have as many rows")
    return a, b


@scipy_linalg
def _qz(A: Any, B: Any, output: str = "real") -> Any:
    s, t, _, _, q, z = schur.of_pair(*_pair(A, B, output))
    return s, t, q, z


@scipy_linalg
def _ordqz(A: Any, B: Any, sort: Any = "lhp", output: str = "real") -> Any:
    return schur.of_pair(*_pair(A, B, output), sort)


scipy_linalg.add(
    det=lambda a: call("det", as_matrices(as_array(a) * np.float64(1), square=True)),
    eig=lambda a: spectra.eig(_matrices(a, square=True)),
    eigvals=lambda a: spectra.eig(_matrices(a, square=True))[0],
    lu_factor=lambda a: elimination.lu(_matrices(a) if np.size(a) else as_array(a)),
    svdvals=lambda a: _svd(a, compute_uv=False),
    eigvalsh=functools.partial(_eigh, eigvals_only=True),
    expm=lambda A: functions.expm(as_matrices(A, square=True)),
    sqrtm=lambda A: functions.sqrtm(as_matrices(A, square=True)),
)
