"""The functions that call the user's own, on rows or on elements."""

import functools
import re
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln._imperative.calls import callee
from kiln._library.common import (
    as_array,
    check,
    never_scalar,
    sizes,
    zeros,
)
from kiln._library.loops import over_rows
from kiln._library.table import Function, finder, laid_out, numpy
from kiln._tracing.trace import call, current


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


@numpy
def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = current().array(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    check(rows, all(type(n) is not int or n for n in rows.shape[:-1]), "there are no rows")
    result = over_rows(lambda row: as_array(func1d(row, *args, **kwargs)), arr.ndim - 1, rows)
    own = range(arr.ndim - 1, result.ndim)
    return never_scalar(np.moveaxis(result, own, range(axis, axis + len(own))))


@laid_out
def _apply_over_axes(func: Function, a: Any, axes: Any) -> Any:
    for axis in sizes(axes):
        axis = normalize_axis_index(axis, a.ndim)
        result = callee(func)(a, axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError("the function must keep the axes, or remove one")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


def _call_vectorized(vectorized: Any, /, *args: Any, **keywords: Any) -> Any:
    """A call of what np.vectorize made."""
    given: dict[Any, Any] = dict(enumerate(args)) | keywords
    slots = [slot for slot in given if slot not in vectorized.excluded]
    arrays = [as_array(given[slot]) for slot in slots]
    cores = re.findall(r"\((.*?)\)", (vectorized.signature or "").partition("->")[0])
    ranks = [len(re.findall(r"\w+", core)) for core in cores] or [0] * len(arrays)
    if any(x.ndim < rank for x, rank in zip(arrays, ranks, strict=True)):
        raise ValueError(f"an argument has too few axes for {vectorized.signature}")
    shapes = [
        (x.shape[: x.ndim - n], x.shape[x.ndim - n :]) for x, n in zip(arrays, ranks, strict=True)
    ]
    batch = call("broadcast_arrays", *(zeros(outer, bool) for outer, _ in shapes))[0].shape

    def once(*rows: Any) -> tuple[Any, ...]:
        own = given | dict(zip(slots, rows, strict=True))
        positional = [own.pop(i) for i in range(len(args))]
        results = callee(vectorized.pyfunc)(*positional, **own)
        return tuple(map(as_array, _as_tuple(results)))

    spread = [call("broadcast_to", x, (*batch, *s[1])) for x, s in zip(arrays, shapes, strict=True)]
    results = over_rows(once, len(batch), *spread)
    dtypes = vectorized.otypes or [None] * len(results)
    results = tuple(never_scalar(as_array(*pair)) for pair in zip(results, dtypes, strict=True))
    return results[0] if len(results) == 1 else results


@finder("numpy")
def _find_vectorized(function: Any) -> Function | None:
    return functools.partial(_call_vectorized, function) if type(function) is np.vectorize else None
