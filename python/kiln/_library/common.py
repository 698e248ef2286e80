"""What the forms of many functions need."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kiln import _native
from kiln._dtypes import is_half, is_inexact
from kiln._tracing.trace import Traced, call, current

ABSENT: Any = object()  # The default of a parameter for which None means something else.


def as_array(x: Any, dtype: Any = None) -> Any:
    """A traced copy that is not weak. It never drops an imaginary part."""
    result = cast(x, dtype)
    if dtype is not None and result.dtype.kind not in "bc" and _is_complex(x):
        raise TypeError(f"this takes {result.dtype}, not complex numbers")
    return result


def cast(x: Any, dtype: Any) -> Any:
    return call("asarray", current().operand(x), None if dtype is None else np.dtype(dtype))


def _is_complex(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_is_complex, x))
    return (
        x.dtype.kind == "c" if isinstance(getattr(x, "dtype", 0), np.dtype) else type(x) is complex
    )


def conj(x: Any) -> Any:
    return call("conj", x) if x.dtype.kind == "c" else x


def squared_size(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def never_scalar(result: Any) -> Any:
    return result if result.ndim else result._as_array()


def sizes(given: Any) -> tuple[Any, ...]:
    """One size or several, as ints and traced integers."""
    listed = given if isinstance(given, tuple | list) or np.ndim(given) else (given,)
    return tuple(size if isinstance(size, Traced) else operator.index(size) for size in listed)


def pieces_of(arrays: Any) -> list[Any]:
    """An array is the sequence of its rows."""
    return [current().array(x) for x in arrays]


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return x.__class__() if x.value.is_weak else x.value.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


def as_float(x: Any) -> Any:
    """Integers become float64."""
    x = as_array(x)
    return x if is_inexact(x.dtype) else as_array(x, np.float64)


def widened(a: Any) -> Any:
    """A count, or a sum, soon overflows in half precision."""
    return as_array(a, np.float32) if is_half(a.dtype) else a


def as_python(scalar: Any) -> Any:
    return current().wrap(scalar.value.weakened())


def as_mask(mask: Any, shape: Any) -> Any:
    """What `where=` gives."""
    if (mask := as_array(mask)).dtype != bool:
        raise TypeError(f"where= takes a Boolean array, not one of {mask.dtype}")
    return call("broadcast_to", mask, shape)


def where(condition: Any, x: Any, y: Any) -> Any:
    """Unlike np.where, this is traced whatever its operands are, and can give a scalar."""
    return call("where", condition, x, y)


def select(*cases: Any) -> Any:
    """Pairs of a condition and a value, of which the first that holds counts; then a default."""
    return functools.reduce(
        lambda rest, case: where(case[0], case[1], rest), cases[-2::-1], cases[-1]
    )


def arange(*bounds: Any) -> Any:
    return call("arange", *bounds)


def zeros(shape: Any, dtype: Any) -> Any:
    return call("zeros", tuple(shape), np.dtype(dtype))


def check(x: Any, condition: Any, message: str) -> Any:
    """`x`, or a ValueError unless all of `condition` holds: at once, or else from the call."""
    if isinstance(condition, Traced):
        return call("check", x, call("all", condition), message)
    if not np.all(condition):
        raise ValueError(message)
    return x


def is_traced(item: Any) -> bool:
    return isinstance(item, Traced)


def is_known(item: Any) -> bool:
    """Whether it is a constant throughout."""
    if isinstance(item, list | tuple):
        return all(map(is_known, item))
    return not isinstance(item, Traced | _native.Array)


def same_shape(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(a == b for a, b in zip(first, second, strict=True))


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    if not is_known(axis):
        raise ValueError(
            "'axis' must be a constant: if it is an argument, name it in static_argnums"
        )
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def at(x: Any, axis: int, item: Any) -> Any:
    """`x[item]` along an axis."""
    return x[(*(slice(None),) * normalize_axis_index(axis, x.ndim), item)]


def placed(vector: Any, axis: int, rank: int) -> Any:
    """Shaped to broadcast along one axis of an array."""
    return vector[(slice(None), *(None,) * (rank - 1 - axis % rank))]


def merged_last(x: Any, axis: Any) -> Any:
    """With the axes that a reduction takes made into one, at the end."""
    axes = axes_of(x, axis)
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = (*(x.shape[i] for i in kept), math.prod(x.shape[i] for i in axes))
    return call("reshape", call("transpose", x, (*kept, *axes)), shape)


def dtype_of(function: Callable[..., Any], *args: Any, **keywords: Any) -> np.dtype:
    """That of the original's result, for arrays of a single 1. It also raises for bad settings."""

    def stand_in(x: Any) -> Any:
        if not is_traced(x):
            return x
        return x.__class__(1) if x.value.is_weak else np.ones((1,) * x.ndim, x.dtype)

    with warnings.catch_warnings(action="ignore"):
        result = function(*map(stand_in, args), **{k: stand_in(x) for k, x in keywords.items()})
    dtype: np.dtype = np.asarray(result).dtype
    return dtype
