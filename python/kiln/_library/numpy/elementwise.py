"""Functions of each element that are not ufuncs."""

import operator
from typing import Any

import numpy as np

from kiln._dtypes import finfo, is_float, is_inexact
from kiln._library.common import arange, as_array, as_python, check, never_scalar, same_shape, where
from kiln._library.table import laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import call, current


@laid_out
def _clip(a: Any, a_min: Any = ..., a_max: Any = ..., *, min: Any = None, max: Any = None) -> Any:
    if (a_min is ...) != (a_max is ...) or (a_min is not ... and not (min is max is None)):
        raise TypeError("clip takes both a_min and a_max, or else the keywords min and max")
    bounds = (min, max) if a_min is ... else (a_min, a_max)
    return call(
        "clip", as_array(a), *(x if type(x) is int else current().operand(x) for x in bounds)
    )


@laid_out
def _round(a: Any, decimals: Any = 0) -> Any:
    result = call("round", a, decimals)
    return as_array(result, np.float16) if as_array(a).dtype == bool else result


laid_out.add(around=_round)


@laid_out
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = current().array(a), current().array(b)
    b = b if b.dtype.kind == "c" else b * 1.0  # A complex infinity times one has NaN in it.
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@laid_out
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return as_python(_isclose(a, b, rtol, atol, equal_nan).all())


@laid_out
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = current().array(x)
    result = as_array(x)
    if x.dtype.kind == "c":
        parts = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = call("complex", *parts)
    elif is_float(x.dtype):
        limits = finfo(x.dtype)
        fills = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        for is_met, fill in zip((np.isnan(x), x == np.inf, x == -np.inf), fills, strict=True):
            result = call("where", is_met, as_array(fill, x.dtype), result)
    if copy or x.storage is None:
        return result
    if is_inexact(x.dtype):
        x[...] = result
    return x if x.ndim else result


@laid_out
def _i0(x: Any) -> Any:
    x = as_array(x, None if is_float(x.dtype) else np.float64)
    return never_scalar(call("where", np.isinf(x), np.nan, call("i0", x)))


@numpy
def _sinc(x: Any) -> Any:
    y = np.pi * as_array(x)
    # The series keeps the derivatives right near 0, where those of the quotient cancel.
    series = 1 - y * y / 6 * (1 - y * y / 20 * (1 - y * y / 42 * (1 - y * y / 72)))
    return where(abs(y) < 0.1, series, np.sin(y) / y)


@numpy
def _angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    return np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real) * (180 / np.pi if deg else 1)


@numpy
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if not same_shape(a.shape, b.shape):
        return False
    return as_python(np.all((a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)))


@numpy
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    if not all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        return False
    return as_python(np.all(a == b))


def _bit_weights(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError("bitorder must be 'big' or 'little'")
    return as_array(arange(8) if bitorder == "little" else 7 - arange(8), np.uint8)


@numpy
def _packbits(a: Any, axis: Any = None, bitorder: str = "big") -> Any:
    a = as_array(a)
    if is_inexact(a.dtype):
        raise TypeError("packbits takes integers or Booleans")
    axis, a = (0, a.ravel()) if axis is None else (operator.index(axis), np.atleast_1d(a))
    bits = np.moveaxis(a != 0, axis, -1)
    count = (bits.shape[-1] + 7) // 8
    bits = np.pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, 8 * count - bits.shape[-1])])
    terms = bits.reshape(*bits.shape[:-1], count, 8) << _bit_weights(bitorder)
    return np.moveaxis(terms.sum(-1, np.uint8), -1, axis)


@numpy
def _unpackbits(a: Any, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    a = as_array(a)
    if a.dtype != np.uint8:
        raise TypeError("unpackbits takes uint8")
    axis, a = (0, a.ravel()) if axis is None else (operator.index(axis), np.atleast_1d(a))
    bits = (np.moveaxis(a, axis, -1)[..., None] >> _bit_weights(bitorder)) & 1
    length = 8 * bits.shape[-2]
    bits = bits.reshape(*bits.shape[:-2], length)
    if count is not None:
        bits = check(bits, -count <= length, "count= drops more bits than there are")
        bits = np.pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, max(count - length, 0))])[..., :count]
    return np.moveaxis(bits, -1, axis)


@laid_out
def _real_if_close(a: Any, tol: Any = 100) -> Any:
    if a.dtype.kind == "c":
        raise refusals.unsupported("real_if_close, whose dtype depends on the data: write .real")
    return np.asarray(a, like=a)


numpy.add(
    fix=lambda x: np.trunc(x),
    isposinf=lambda x: np.isinf(x) & ~np.signbit(x),
    isneginf=lambda x: np.isinf(x) & np.signbit(x),
    isreal=lambda x: np.equal(call("imag", x), 0),
    iscomplex=lambda x: np.not_equal(call("imag", x), 0),
)
