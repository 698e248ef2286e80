"""What the factorisations share."""

import functools
import operator
from typing import Any

import numpy as np

from kiln._custom import ArrayType, callback
from kiln._library.common import (
    arange,
    as_array,
    as_float,
    as_python,
    is_traced,
    where,
)
from kiln._library.table import (
    Function,
)
from kiln._tracing.trace import call, current

# From this many multiplications in one factorisation, LAPACK repays a call through Python.
_LEAST_FOR_LAPACK = 17**3


def as_matrices(a: Any, square: bool = False) -> Any:
    """In the dtype that numpy.linalg works in."""
    a = as_float(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(f"this needs {'square ' * square}matrices, not {a!r}")
    return a


def eye(rows: Any, columns: Any = None, dtype: Any = bool) -> Any:
    return call("eye", rows, columns, 0, np.dtype(dtype))


def diagonal(a: Any) -> Any:
    return call("diagonal", a, 0, -2, -1)


def symmetric(a: Any, lower: bool) -> Any:
    """From one triangle."""
    positions = arange(a.shape[-1])
    return where((positions[:, None] >= positions) == bool(lower), a, a.mT)


def solve_triangular(a: Any, b: Any, lower: bool, unit_diagonal: bool = False) -> Any:
    return call("solve_triangular", a, b, lower=lower, unit_diagonal=unit_diagonal)


def scale_of(x: Any, axis: Any = None) -> Any:
    """A power of two near the largest element: a divisor that is exact, and makes squares safe."""
    limits, integer = np.finfo(x.dtype), np.dtype(f"i{x.itemsize}")
    largest = np.max(abs(x), axis, initial=limits.tiny)
    return call("view", call("view", largest, integer) >> limits.nmant << limits.nmant, x.dtype)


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


def suits_lapack(a: Any) -> bool:
    """A saved function has no Python to call, and on a GPU the copies would cost too much."""
    trace = current()
    if trace.device != "cpu" or trace.constants.embeds or is_measured(a.shape[-2]):
        return False
    short, long = sorted(map(operator.index, a.shape[-2:]))
    return short * short * long >= _LEAST_FOR_LAPACK


def _finite_only(function: Function, a: np.ndarray) -> Any:
    """LAPACK raises for a whole batch, or never ends, if one matrix is not finite."""
    is_finite = np.isfinite(a).all((-2, -1))
    if is_finite.all():
        return tuple(function(a))
    results = tuple(function(np.where(is_finite[..., None, None], a, 0)))
    for result in results:
        result[~is_finite] = np.nan if result.dtype.kind == "f" else 0
    return results


def on_host(function: Function, a: Any, *shapes: Any) -> Any:
    """Calls one of NumPy's or SciPy's factorisations. Each shape is that of one matrix's result."""
    types = [x if isinstance(x, ArrayType) else ArrayType(x, a.dtype) for x in shapes]
    batched = tuple(ArrayType((*a.shape[:-2], *x.shape), x.dtype) for x in types)
    return callback(functools.partial(_finite_only, function), batched, a)
