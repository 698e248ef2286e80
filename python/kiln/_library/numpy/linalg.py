"""numpy.linalg, but for its norms."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from kiln._library.common import (
    ABSENT,
    as_array,
    result_type,
    where,
)
from kiln._library.loops import over_rows
from kiln._library.matrices import qr, spectra
from kiln._library.matrices.basics import (
    as_matrices,
    eye,
    hermitian,
    usual_tolerance,
)
from kiln._library.table import (
    Kind,
    Namespace,
    numpy_linalg,
)
from kiln._tracing.trace import call
from kiln._tracing.ufuncs import row_major


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


laid_out_linalg = Namespace("numpy.linalg", Kind.LAID_OUT)


@laid_out_linalg
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    a = as_matrices(a, square=True)
    return row_major(as_array(call("cholesky", a.mT).mT) if upper else call("cholesky", a))


@laid_out_linalg
def _solve(a: Any, b: Any) -> Any:
    b = as_array(b)
    b = as_matrices(b[..., None])[..., 0] if b.ndim else b
    return row_major(call("solve", as_matrices(a, square=True), b))


laid_out_linalg.add(inv=lambda a: row_major(call("inv", as_matrices(a, square=True))))


@numpy_linalg
def _eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO must be 'L' or 'U'")
    return EighResult(*spectra.eigh(hermitian(as_matrices(a, square=True), UPLO.upper() == "L")))


def _eig(a: Any) -> EigResult:
    """In double precision, as NumPy does. Rounding decides the order of the results."""
    a = as_matrices(a, square=True)
    found = spectra.eig(as_array(a, np.promote_types(a.dtype, np.float64)))
    return EigResult(*(as_array(x, np.promote_types(a.dtype, np.complex64)) for x in found))


def _as_read(a: Any, is_hermitian: bool) -> Any:
    return hermitian(as_matrices(a, square=True), True) if is_hermitian else as_matrices(a)


@numpy_linalg
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    found = SVDResult(*spectra.svd(_as_read(a, hermitian), bool(full_matrices and compute_uv)))
    return found if compute_uv else found.S


@numpy_linalg
def _qr(a: Any, mode: str = "reduced") -> Any:
    a = as_matrices(a)
    if mode == "raw":
        return over_rows(qr.reflections, a.ndim - 2, a)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError("mode must be 'reduced', 'complete', 'r' or 'raw'")
    found = QRResult(*qr.qr(a, mode == "complete"))
    return found.R if mode == "r" else found


@numpy_linalg
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ABSENT) -> Any:
    if rcond is not None and rtol is not ABSENT:
        raise ValueError("rcond and rtol are two names for one thing: give one")
    matrices = _as_read(a, hermitian)
    dtype = a.dtype if 0 in matrices.value.shape else matrices.dtype
    if rcond is None and rtol is ABSENT:  # This cutoff is far below the noise of single precision.
        matrices, rcond = as_array(matrices, np.promote_types(matrices.dtype, np.float64)), 1e-15
    elif rcond is None:
        rcond = usual_tolerance(a) if rtol is None else rtol
    return spectra.pseudoinverse(matrices, rcond)[0].astype(dtype)


@numpy_linalg
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = as_matrices(a), as_matrices(as_array(b)[None, None])[0, 0]
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise ValueError("lstsq takes a matrix, and a vector or matrix with as many rows")
    a, b = (x.astype(result_type(a, b)) for x in (a, b))
    if rcond is None:
        rcond = usual_tolerance(a)
    else:
        rcond = where((rcond > 0) & (rcond < 1), rcond, np.finfo(a.dtype).eps / 2)
    x, residuals, rank, values = spectra.least_squares(a, b, rcond)
    message = "without full rank lstsq gives no residuals: compute them from the solution"
    is_tall = a.shape[0] > a.shape[1]
    residuals = np.atleast_1d(residuals)
    residuals = call("check", residuals, (rank == a.shape[1]) | (is_tall is False), message)
    residuals = residuals[: residuals.size * is_tall]
    return x, residuals, rank.astype(np.int32), values


@numpy_linalg
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("give tol or rtol, but not both")
    if np.ndim(A) < 2:
        return np.any(A != 0).astype(np.int64)
    a = _as_read(A, hermitian)
    values = spectra.svd(a)[1]
    if tol is None:
        tol = values.max(-1, initial=0) * (usual_tolerance(a) if rtol is None else as_array(rtol))
    return np.sum(values > as_array(tol)[..., None], -1)


@laid_out_linalg
def _matrix_power(a: Any, n: Any) -> Any:
    as_matrices(as_array(a, bool), square=True)
    n = operator.index(n)
    if n == 0:
        return np.zeros_like(a) + eye(a.shape[-1], None, a.dtype)
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n == 1:
        return a
    half = _matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@numpy_linalg
def _multi_dot(arrays: Any) -> Any:
    factors = [as_array(x) for x in arrays]
    if len(factors) == 2:
        return np.dot(*factors)
    ranks = [x.ndim for x in factors]
    if len(ranks) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise ValueError("multi_dot takes two or more matrices, with perhaps a vector at each end")
    lengths = [operator.index(x.shape[0]) for x in factors[1:]]
    lengths = [math.prod(factors[0].shape[:-1]), *lengths, math.prod(factors[-1].shape[1:])]

    @functools.cache
    def best(i: int, j: int) -> tuple[int, int]:
        """The least cost of the factors from i up to j, and where to cut them for it."""
        cuts = range(i + 1, j)
        outer = operator.index(lengths[i] * lengths[j])
        costs = ((best(i, k)[0] + best(k, j)[0] + outer * lengths[k], k) for k in cuts)
        return min(costs, default=(0, i))

    def product(i: int, j: int) -> Any:
        cut = best(i, j)[1]
        return factors[i] if cut == i else np.dot(product(i, cut), product(cut, j))

    return product(0, len(factors))


@numpy_linalg
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    return np.linalg.solve(a.reshape((math.prod(shape),) * 2), b.ravel()).reshape(shape)


@numpy_linalg
def _tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError("ind must be positive")
    inverse = np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@numpy_linalg
def _outer(x1: Any, x2: Any) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("linalg.outer takes two vectors")
    return call("outer", x1, x2)


numpy_linalg.add(
    det=lambda a: call("det", as_matrices(a, square=True)),
    slogdet=lambda a: SlogdetResult(*call("slogdet", as_matrices(a, square=True))),
    eig=_eig,
    eigvals=lambda a: _eig(a)[0],
    eigvalsh=lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues,
    svdvals=lambda x: _svd(x, compute_uv=False),
    cross=lambda x1, x2, axis=-1: np.cross(x1, x2, axis=axis),
    tensordot=lambda x1, x2, axes=2: np.tensordot(x1, x2, axes),
    trace=lambda x, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype),
    vecdot=lambda x1, x2, axis=-1: np.vecdot(
        *(np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    ),
)
