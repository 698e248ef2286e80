"""NumPy's ufuncs that the builder lacks."""

import operator
from typing import Any

import numpy as np

from kiln._dtypes import finfo
from kiln._library.common import conj, where
from kiln._library.table import numpy
from kiln._tracing.trace import call, current


@numpy
def _vecdot(x: Any, y: Any, axis: int = -1) -> Any:
    x, y = (np.moveaxis(current().array(side), operator.index(axis), -1) for side in (x, y))
    return call("matmul", conj(x)[..., None, :], y[..., None])[..., 0, 0][()]


numpy.add(
    conjugate=conj,
    divmod=lambda x, y: (call("floor_divide", x, y), call("remainder", x, y)),
    float_power=lambda x, y: call("power" if x.dtype.kind == "c" else "real_power", x, y),
    matvec=lambda a, x: call("matmul", a[..., :, :], x[..., :, None])[..., 0],
    vecmat=lambda x, a: call("matmul", conj(x)[..., None, :], a[..., :, :])[..., 0, :],
)


def _power_of_two(exponent: Any, dtype: np.dtype) -> Any:
    """For an exponent in the range of normal numbers."""
    limits = finfo(dtype)
    biased = (exponent + (limits.maxexp - 1)).astype(f"i{dtype.itemsize}")
    return call("view", biased << limits.nmant, dtype)


@numpy
def _ldexp(x: Any, n: Any) -> Any:
    """In three steps, of which only the last can round."""
    limits, n = finfo(x.dtype), n.astype(np.int64)
    highest, lowest = limits.maxexp - 1, limits.minexp
    for _ in range(2):
        step = where(n > highest, highest, where(n < lowest, lowest + limits.nmant + 1, 0))
        x, n = x * _power_of_two(step, x.dtype), n - step
    return x * _power_of_two(np.clip(n, lowest, highest), x.dtype)


@numpy
def _frexp(x: Any) -> Any:
    limits = finfo(x.dtype)
    is_subnormal = abs(x) < limits.tiny
    normal = abs(where(is_subnormal, x * 2.0**limits.nmant, x))
    biased = call("view", normal, np.dtype(f"i{x.itemsize}")) >> limits.nmant
    exponent = biased - (limits.maxexp - 2) - is_subnormal * limits.nmant
    exponent = where(np.isfinite(x) & (x != 0), exponent, 0).astype(np.int32)
    return _ldexp(x, -exponent), exponent


@numpy
def _modf(x: Any) -> Any:
    fraction = where(np.isinf(x), 0, x - np.trunc(x))
    return where(fraction == 0, fraction * np.copysign(1, x), fraction), np.trunc(x)


@numpy
def _spacing(x: Any) -> Any:
    goes_down = (x < 0) & (x.dtype != np.float16)  # NumPy's spacing of a float16 is positive.
    return np.nextafter(x, where(goes_down, -np.inf, np.inf).astype(x.dtype)) - x


@numpy
def _bitwise_count(x: Any) -> Any:
    bits = abs(x).astype(f"u{x.itemsize}").astype(np.uint64)
    bits = bits - ((bits >> 1) & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return (bits * 0x0101010101010101 >> 56).astype(np.uint8)
