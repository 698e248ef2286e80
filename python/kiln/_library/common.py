"""What the forms of many functions need."""

import operator
from typing import Any

import numpy as np

from kiln._tracing.trace import Traced, call, current


def as_array(x: Any, dtype: Any = None) -> Any:
    """A traced copy that is not weak."""
    return call("asarray", current().operand(x), None if dtype is None else np.dtype(dtype))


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
