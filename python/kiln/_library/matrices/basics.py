"""What the factorisations share."""

import operator
from typing import Any

import numpy as np

from kiln._dtypes import real_dtype
from kiln._library.common import (
    arange,
    as_array,
    as_float,
    as_python,
    conj,
    is_traced,
    where,
)
from kiln._tracing.trace import call, current

# From this many multiplications in one factorisation, a library beats the loops of a graph.
_LEAST_FOR_LIBRARY = {"cpu": 9**3, "cuda": 33**3, "opencl": 65**3}
# A library takes matrices in turn, while the loops of a graph on a GPU run them side by side.
_MANY_MATRICES, _LARGEST_SIDE_BY_SIDE = 16, 128


def as_matrices(a: Any, square: bool = False) -> Any:
    """In the dtype that numpy.linalg works in."""
    a = as_float(a)
    if a.dtype == np.float16:
        raise TypeError("linear algebra does not work in float16: cast to float32")
    a = as_array(a, np.promote_types(a.dtype, np.float32))
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(f"this needs {'square ' * square}matrices, not {a!r}")
    return a


def eye(rows: Any, columns: Any = None, dtype: Any = bool) -> Any:
    return call("eye", rows, columns, 0, np.dtype(dtype))


def diagonal(a: Any) -> Any:
    return call("diagonal", a, 0, -2, -1)


def adjoint(a: Any) -> Any:
    return conj(a.mT)


def symmetric(a: Any, lower: bool) -> Any:
    """From one triangle."""
    positions = arange(a.shape[-1])
    return where((positions[:, None] >= positions) == bool(lower), a, a.mT)


def hermitian(a: Any, lower: bool) -> Any:
    """From one triangle, without the imaginary part of the diagonal."""
    if a.dtype.kind != "c":
        return symmetric(a, lower)
    strict = np.tril(a.imag, -1) if lower else np.triu(a.imag, 1)
    return call("complex", symmetric(a.real, lower), strict - strict.mT)


def solve_triangular(a: Any, b: Any, lower: bool, unit_diagonal: bool = False) -> Any:
    return call("solve_triangular", a, b, lower=lower, unit_diagonal=unit_diagonal)


def scale_of(x: Any, axis: Any = None) -> Any:
    """A power of two near the largest element: a divisor that is exact, and makes squares safe."""
    dtype = real_dtype(x.dtype)
    limits, integer = np.finfo(dtype), np.dtype(f"i{dtype.itemsize}")
    largest = np.max(abs(x), axis, initial=limits.tiny)
    return call("view", call("view", largest, integer) >> limits.nmant << limits.nmant, dtype)


def constant(x: Any) -> Any:
    """An array, or a tuple of them, through which no derivative passes in either direction."""
    return tuple(map(constant, x)) if isinstance(x, tuple) else call("stop_gradient", x)


def is_measured(size: Any) -> bool:
    """Whether a size depends on data. A row count, which can be fixed instead, does not."""
    return is_traced(size) and not current().has_dims


def is_wide(a: Any) -> bool:
    """A matrix whose row count depends on data is taken not to be."""
    return not is_measured(a.shape[-2]) and operator.index(a.shape[-2]) < a.shape[-1]


def usual_tolerance(a: Any) -> Any:
    """For a singular value to count as zero, beside the largest."""
    return as_python(np.maximum(*map(as_array, a.shape[-2:])) * float(np.finfo(a.dtype).eps))


def suits_library(a: Any) -> bool:
    """Whether LAPACK or cuSOLVER is to factorise it. The graph's loops take only real numbers."""
    if a.dtype.kind == "c":
        return True
    if is_measured(a.shape[-2]):
        return False
    short, long = sorted(map(operator.index, a.shape[-2:]))
    backend = current().device.partition(":")[0]
    is_batch = any(is_traced(count) or count >= _MANY_MATRICES for count in a.shape[:-2])
    if backend != "cpu" and is_batch and short <= _LARGEST_SIDE_BY_SIDE:
        return False
    return short * short * long >= _LEAST_FOR_LIBRARY[backend]


def factorize(a: Any, method: str, is_full: bool = False) -> Any:
    return constant(tuple(call("factorize", constant(a), method, is_full)))
