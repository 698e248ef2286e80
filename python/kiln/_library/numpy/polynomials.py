"""Polynomials, as their coefficients from the highest power down."""

import functools
from typing import Any

import numpy as np

from kiln._library.common import (
    arange,
    as_array,
    as_float,
    check,
    placed,
    result_type,
    same_shape,
    squared_size,
    where,
    zeros,
)
from kiln._library.table import Function, laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import current


@laid_out
def _polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    return functools.reduce(lambda y, term: y * x + term, as_array(p), np.zeros_like(x))


def _coefficients(p: Any) -> Any:
    p = np.atleast_1d(as_array(p))
    if p.ndim != 1:
        raise ValueError("a polynomial is a vector of coefficients")
    return p


def _aligned(combine: Function) -> Function:
    def apply(a1: Any, a2: Any) -> Any:
        a, b = _coefficients(a1), _coefficients(a2)
        length = max(a.size, b.size)
        return combine(*(np.pad(x, (length - x.size, 0)) for x in (a, b)))

    return apply


@numpy
def _polymul(a1: Any, a2: Any) -> Any:
    a, b = _coefficients(a1), _coefficients(a2)
    is_full = ((a[0] != 0) | (a.size == 1)) & ((b[0] != 0) | (b.size == 1))
    message = "polymul would drop a leading zero, and so change its size: write np.convolve"
    return check(np.convolve(a, b), is_full, message)


@numpy
def _polydiv(u: Any, v: Any) -> Any:
    u, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    dtype, count = result_type(u, v), u.size - v.size + 1
    scale, rest = 1.0 / v[0], u.astype(dtype)
    quotient = zeros((max(count, 1),), dtype)
    for k in range(count):
        quotient[k] = scale * rest[k]
        rest[k : k + v.size] -= quotient[k] * v
    is_used = ~(abs(rest) <= 1e-8)
    return quotient, rest[np.min(arange(u.size), where=is_used, initial=u.size - 1) :]


@numpy
def _poly(seq_of_zeros: Any) -> Any:
    roots = as_float(seq_of_zeros)
    roots = as_array(roots, np.float64) if roots.dtype == np.float16 else roots
    if roots.ndim != 1 or roots.dtype.kind == "c":  # The dtype would depend on the data.
        raise refusals.unsupported("numpy.poly of anything but a real vector")
    if roots.size == 0:
        return 1.0
    result = as_array([1], roots.dtype)
    for root in roots:
        result = np.pad(result, (0, 1)) - np.pad(root * result, (1, 0))
    return result


@numpy
def _roots(p: Any) -> Any:
    """They are complex even if all are real, since a dtype cannot depend on the data."""
    p = as_float(_coefficients(p))
    p = check(p, p[:1] != 0, "roots would drop a leading zero, and so change its size")
    count = p.size - 1
    if count < 1:
        return np.empty(0, complex)
    companion = where(arange(count)[:, None] == 0, -p[1:] / p[:1], np.eye(count, k=-1, dtype=bool))
    return np.linalg.eigvals(companion)


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError("the order must not be negative")
    return int(m)


@laid_out
def _polyder(p: Any, m: Any = 1) -> Any:
    if np.ndim(p) != 1:
        raise ValueError("a polynomial is a vector of coefficients")
    for _ in range(_order(m)):
        p = p[:-1] * arange(p.size - 1, 0, -1)
    return p


@laid_out
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    constants = _coefficients(0.0 if k is None else k)
    if np.ndim(p) != 1 or (constants.size != 1 and constants.size < _order(m)):
        raise ValueError("polyint takes a vector, and one constant or one for each order")
    if constants.size == 1 and _order(m) > 1:
        constants = constants * as_array([1.0] * _order(m))
    p = current().array(p)
    for i in range(_order(m)):
        p = np.append(p / arange(p.size, 0, -1), constants[i])
    return p


@numpy
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("vander takes a vector")
    x = x.astype(np.promote_types(x.dtype, int))
    count = x.size if N is None else check(N, N >= 0, "N must not be negative")
    powers = np.cumprod(where(arange(count) == 0, 1, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]


@numpy
def _polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, count = as_array(x) + 0.0, as_array(y) + 0.0, _order(deg) + 1
    if (
        x.ndim != 1
        or y.ndim not in (1, 2)
        or not same_shape(x.shape, y.shape[:1])
        or x.value.shape == (0,)
    ):
        raise TypeError("polyfit takes a vector x, and a value or row of y for each element")
    rcond = x.size * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = _vander(x, count)
    if w is not None:
        if not same_shape(np.shape(w), x.shape):
            raise TypeError("polyfit takes a weight for each point")
        w = as_array(w) + 0.0
        powers, y = powers * w[:, None], (y * placed(w, 0, y.ndim)).astype(y.dtype)
    scale = np.linalg.norm(powers, axis=0)
    powers = powers / scale
    scaled, residuals, rank, values = np.linalg.lstsq(powers, y, rcond)
    result = scaled / placed(scale, 0, y.ndim)
    if full or not cov:
        return (result, residuals, rank, values, rcond) if full else result
    covariance = np.linalg.inv(powers.T @ powers) / np.outer(scale, scale)
    factor = 1.0
    if cov != "unscaled":
        freedom = check(x.size - count, x.size > count, "scaling needs more points than terms")
        factor = np.sum(squared_size(powers @ scaled - y), 0) / freedom
    return result, (covariance if y.ndim == 1 else covariance[..., None]) * factor


numpy.add(polyadd=_aligned(np.add), polysub=_aligned(np.subtract))
