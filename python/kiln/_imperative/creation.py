"""NumPy's functions that make an array from sizes or from Python's objects, on traced ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kiln._dtypes import is_numeric
from kiln._imperative.subscripts import has_tracer
from kiln._tracing import functions, refusals
from kiln._tracing.trace import Traced, call, current

Function = Callable[..., Any]


def _preferred(item: Any) -> Any:
    """A size that comes from an argument is compiled in, while that keeps its value."""
    if isinstance(item, tuple | list):
        return tuple(map(_preferred, item))
    return current().numbers.prefer(item) if isinstance(item, Traced) else item


def _of_sizes(original: Function, name: str, sizes: dict[str, int]) -> Function:
    """`sizes` gives the keywords and positions of the parameters that are sizes."""

    def apply(*args: Any, **keywords: Any) -> Any:
        if keywords.pop("like", None) is None:
            args = tuple(_preferred(x) if i in sizes.values() else x for i, x in enumerate(args))
            keywords = {k: _preferred(x) if k in sizes else x for k, x in keywords.items()}
            if not has_tracer((args, tuple(keywords.values()))):
                return original(*args, **keywords)
        if keywords.get("order") == "C":
            del keywords["order"]
        return functions.apply_function(getattr(np, name), args, keywords)

    return apply


def _identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return ON_TRACERS[np.eye](n, dtype=dtype or float, like=like)


def _array(copies: bool | None, layout: str = "K") -> Function:
    def apply(
        item: Any, dtype: Any = None, *, copy: Any = copies, ndmin: int = 0, **more: Any
    ) -> Any:
        order = more.pop("order", None) or layout
        if order not in ("K", "C") or more.keys() - {"like", "subok", "device"}:
            raise refusals.unsupported("np.array or np.asarray with these options")
        trace = current()
        dtype = None if dtype is None else np.dtype(dtype)
        view = item.storage if isinstance(item, Traced) else None
        is_usable = view and not view.allocation.is_list and dtype in (None, view.latest.dtype)
        if view and is_usable and not copy and (order == "K" or view.is_row_major):
            array = item
        elif copy is False:
            raise ValueError("unable to avoid a copy while making this array")
        else:
            is_dense = order == "C" or view is None or view.is_ordered
            array = trace.allocate(call("asarray", item, dtype).value, is_dense)
        ndmin = max(ndmin, layout == "C")
        return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array

    return apply


def _cast(kind: type) -> Function:
    return lambda item: call("asarray", item, np.dtype(kind))


def _ndarray(shape: Any, dtype: Any = float) -> Any:
    return ON_TRACERS[np.zeros](shape, dtype)


_SCALARS = {np.dtype(code).type for code in "?bhilqBHILQefdFD"}

ON_TRACERS: dict[Any, Function] = {
    np.zeros: _of_sizes(np.zeros, "zeros", {"shape": 0}),
    np.empty: _of_sizes(np.zeros, "zeros", {"shape": 0}),
    np.ones: _of_sizes(np.ones, "ones", {"shape": 0}),
    np.full: _of_sizes(np.full, "full", {"shape": 0}),
    np.eye: _of_sizes(np.eye, "eye", {"N": 0, "M": 1, "k": 2}),
    np.arange: _of_sizes(np.arange, "arange", {"start": 0, "stop": 1, "step": 2}),
    np.linspace: _of_sizes(np.linspace, "linspace", {"num": 2}),
    np.identity: _identity,
    np.ndarray: _ndarray,
    np.array: _array(True),
    np.asarray: _array(None),
    np.asanyarray: _array(None),
    np.ascontiguousarray: _array(None, "C"),
    **{kind: _cast(kind) for kind in _SCALARS},
}


def _empty(original: Function) -> Function:
    """Zeros are as good, and need not be stored if the array becomes a traced one."""

    def apply(*args: Any, **keywords: Any) -> Any:
        array = original(*args, **keywords)
        is_new = type(array) is np.ndarray and array.base is None and is_numeric(array.dtype)
        return np.zeros(array.shape, array.dtype) if is_new and array.flags.c_contiguous else array

    return apply


ON_PLAIN_VALUES: dict[Any, Function] = {f: _empty(f) for f in (np.empty, np.empty_like, np.ndarray)}
