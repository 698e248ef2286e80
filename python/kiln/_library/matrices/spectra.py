"""Eigenvalues and singular values, with their vectors and derivatives.

The values and the vectors get their derivatives apart, since only the vectors lack one at a tie.
"""

import operator
from typing import Any

import numpy as np

from kiln._custom_derivatives import custom_jvp
from kiln._library.common import (
    as_array,
    check,
    conj,
    squared_size,
    where,
    zeros,
)
from kiln._library.loops import over_rows
from kiln._library.matrices import jacobi
from kiln._library.matrices.basics import (
    adjoint,
    constant,
    diagonal,
    eye,
    factorize,
    is_measured,
    is_wide,
    scale_of,
    solve_triangular,
    suits_library,
)
from kiln._library.matrices.qr import complement_slope
from kiln._tracing import control
from kiln._tracing.trace import call, current

# From so many rows for each column, and so many in all, products are faster than reflections.
_TALL, _LEAST_TALL_ROWS = 4, 256


def _inverse_gaps(values: Any) -> Any:
    is_own = eye(values.shape[-1])
    return where(is_own, 0, 1 / where(is_own, 1, values[..., None, :] - values[..., None]))


@custom_jvp
def _eigenvalues(a: Any, values: Any, vectors: Any) -> Any:
    return values


@custom_jvp
def _eigenvectors(a: Any, values: Any, vectors: Any) -> Any:
    return vectors


@_eigenvalues.defjvp
def _eigenvalue_slopes(primals: Any, tangents: Any) -> Any:
    v = _eigenvectors(*primals)
    return _eigenvalues(*primals), np.sum(conj(v) * (tangents[0] @ v), -2).real


@_eigenvectors.defjvp
def _eigenvector_slopes(primals: Any, tangents: Any) -> Any:
    v = _eigenvectors(*primals)
    return v, v @ (_inverse_gaps(_eigenvalues(*primals)) * (adjoint(v) @ tangents[0] @ v))


def _orthonormal(vectors: Any) -> Any:
    """For columns that nearly are. Those in the null space of a matrix can lose digits of it."""
    factor = call("cholesky", adjoint(vectors) @ vectors)
    return adjoint(solve_triangular(factor, adjoint(vectors), lower=True))


def eigh(a: Any) -> tuple[Any, Any]:
    """Of matrices that are Hermitian."""
    size = operator.index(a.shape[-1])
    if size == 0:
        return zeros(a.shape[:-1], a.real.dtype), a
    if suits_library(a):
        values, vectors = factorize(a, "eigh")
        found = values, _orthonormal(vectors) if current().device.startswith("cuda") else vectors
    else:
        found = over_rows(jacobi.eigh_of_one, a.ndim - 2, constant(a))
    found = constant(found)
    return _eigenvalues(a, *found), _eigenvectors(a, *found)


@custom_jvp
def _general_eigenvalues(a: Any, values: Any, vectors: Any) -> Any:
    return values


@custom_jvp
def _general_eigenvectors(a: Any, values: Any, vectors: Any) -> Any:
    return vectors


@_general_eigenvalues.defjvp
def _general_eigenvalue_slopes(primals: Any, tangents: Any) -> Any:
    v = _general_eigenvectors(*primals)
    return _general_eigenvalues(*primals), diagonal(np.linalg.solve(v, tangents[0] @ v))


@_general_eigenvectors.defjvp
def _general_eigenvector_slopes(primals: Any, tangents: Any) -> Any:
    """As LAPACK gives them, each keeps a length of 1, and its largest element stays real."""
    v, gaps = _general_eigenvectors(*primals), _inverse_gaps(_general_eigenvalues(*primals))
    dv = v @ (gaps * np.linalg.solve(v, tangents[0] @ v))
    largest = np.argmax(abs(v), -2, keepdims=True)
    turn = np.take_along_axis(dv, largest, -2).imag / np.take_along_axis(v, largest, -2).real
    return v, dv - v * call("complex", np.sum(conj(v) * dv, -2, keepdims=True).real, turn)


def eig(a: Any) -> tuple[Any, Any]:
    a = a if a.shape[-1] else as_array(a, np.promote_types(a.dtype, np.complex64))
    if a.shape[-1] == 0:
        return zeros(a.shape[:-1], a.dtype), a
    found = factorize(a, "eig")
    return _general_eigenvalues(a, *found), _general_eigenvectors(a, *found)


@custom_jvp
def _singular_values(a: Any, u: Any, values: Any, v: Any) -> Any:
    return values


@custom_jvp
def _singular_vectors(a: Any, u: Any, values: Any, v: Any) -> Any:
    return u, v


@_singular_values.defjvp
def _singular_value_slopes(primals: Any, tangents: Any) -> Any:
    u, v = _singular_vectors(*primals)
    slopes = np.sum(conj(u[..., : v.shape[-1]]) * (tangents[0] @ v), -2).real
    return _singular_values(*primals), slopes


@_singular_vectors.defjvp
def _singular_vector_slopes(primals: Any, tangents: Any) -> Any:
    (whole_u, v), values = _singular_vectors(*primals), _singular_values(*primals)
    u, row, column = whole_u[..., : v.shape[-1]], values[..., None, :], values[..., None]
    moved = tangents[0] @ v
    inner = adjoint(u) @ moved
    stretch = (inner + adjoint(inner)) * (0.5 * _inverse_gaps(values))
    turn = (inner - adjoint(inner)) * (0.5 / where(eye(v.shape[-1]) & (row == 0), 1, row + column))
    if (u.shape[-2] == u.shape[-1]) is True:
        du = u @ (stretch + turn)
    else:
        du = u @ (stretch + turn - inner / row) + moved / row
    return (whole_u, v), (complement_slope(whole_u, du), v @ (stretch - turn))


def _plain_svd(a: Any, width: int) -> Any:
    if not suits_library(a):
        return over_rows(lambda one: jacobi.svd_of_one(one, width), a.ndim - 2, a)
    u, values, vh = factorize(a, "svd", width > a.shape[-1])
    return u, values, adjoint(vh)


def _svd_of_tall(a: Any) -> Any:
    """Two Cholesky factorisations of Gram matrices make it square, in matrix products alone.

    That is as accurate as reflections are, if the first leaves the columns nearly orthonormal.
    """
    columns, scale = a.shape[1], scale_of(a)
    scaled = a / scale
    first = call("cholesky", scaled.T @ scaled)
    basis = solve_triangular(first, scaled.T, lower=True)
    gram = basis @ basis.T

    def by_products() -> Any:
        second = call("cholesky", gram)
        u, values, v = _plain_svd((first @ second).T, columns)
        return basis.T @ solve_triangular(second.T, u, lower=False), values * scale, v

    is_near = np.linalg.norm(gram - eye(columns)) < 0.25
    return control.cond(is_near, (by_products, lambda: _plain_svd(a, columns)), ())


def svd(a: Any, is_full: bool = False) -> tuple[Any, Any, Any]:
    rows, columns = a.shape[-2], operator.index(a.shape[-1])
    if is_wide(a):
        u, values, vh = svd(a.mT, is_full)
        return vh.mT, values, u.mT
    batch, width = a.shape[:-2], operator.index(rows) if is_full else columns
    a = check(a, rows >= columns, "a matrix of selected rows needs as many as it has columns")
    if columns == 0:
        u = call("broadcast_to", eye(rows, width, a.dtype), (*batch, rows, width))
        return u, zeros((*batch, 0), a.real.dtype), zeros((*batch, 0, 0), a.dtype)
    is_long = is_measured(rows) or rows >= max(_TALL * columns, _LEAST_TALL_ROWS)
    is_tall = is_long and not batch and not is_full and a.dtype.kind != "c"
    found = constant(_svd_of_tall(constant(a)) if is_tall else _plain_svd(constant(a), width))
    u, v = _singular_vectors(a, *found)
    return u, _singular_values(a, *found), adjoint(v)


@custom_jvp
def isometry(a: Any) -> Any:
    """The factor of the polar decomposition whose singular values are all 1."""
    u, _, vh = svd(a)
    return u @ vh


@isometry.defjvp
def _isometry_slope(primals: Any, tangents: Any) -> Any:
    """It divides by no gap, so it holds where singular values are equal."""
    (u, values, vh), da = svd(primals[0]), tangents[0]
    row, column = values[..., None, :], values[..., None]
    moved, turned = da @ adjoint(vh), adjoint(u) @ da
    inner = adjoint(u) @ moved
    slope = u @ ((inner - adjoint(inner)) / (row + column)) @ vh
    if is_wide(da):
        slope = slope + u @ ((turned - inner @ vh) / column)
    elif (da.shape[-2] == da.shape[-1]) is not True:
        slope = slope + (moved - u @ inner) / row @ vh
    return isometry(*primals), slope


@custom_jvp
def _as_pseudoinverse_of(a: Any, inverse: Any) -> Any:
    return inverse


@_as_pseudoinverse_of.defjvp
def _pseudoinverse_slope(primals: Any, tangents: Any) -> Any:
    """For a constant rank. Unlike that of the vectors, it holds where singular values are equal."""
    a, p, da = primals[0], _as_pseudoinverse_of(*primals), tangents[0]
    inner, turned = p @ da, adjoint(da)
    across = p @ adjoint(p) @ (turned - (turned @ a) @ p)
    across = across + (adjoint(inner) - p @ a @ adjoint(inner)) @ p
    return p, across - inner @ p


def pseudoinverse(a: Any, relative: Any, absolute: Any = 0) -> tuple[Any, Any, Any]:
    """With the rank and the singular values. Those up to the tolerance count as zero."""
    if is_wide(a):
        inverse, rank, values = pseudoinverse(a.mT, relative, absolute)
        return inverse.mT, rank, values
    u, values, vh = svd(a)
    is_kept = ~(values <= absolute + as_array(relative)[..., None] * values[..., :1])
    inverse = adjoint(vh) * where(is_kept, 1 / values, 0)[..., None, :] @ adjoint(u)
    return _as_pseudoinverse_of(a, constant(inverse)), is_kept.sum(-1), values


def least_squares(a: Any, b: Any, relative: Any) -> tuple[Any, Any, Any, Any]:
    """The solution of least norm, its sums of squared residuals, the rank and singular values."""
    inverse, rank, values = pseudoinverse(a, relative)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # This recovers the digits that forming the inverse loses.
    return x, np.sum(squared_size(a @ x - b), 0 if b.ndim == 1 else -2), rank, values
