"""The ufuncs of NumPy and SciPy, which the builder mostly has under the same names."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kiln import _native
from kiln._dtypes import is_inexact
from kiln._library.common import as_mask
from kiln._library.table import row_named
from kiln._tracing import folds, refusals
from kiln._tracing.trace import Traced, call, current

Function = Callable[..., Any]

_UPDATES = {
    "add": "add",
    "subtract": "add",
    "multiply": "multiply",
    "minimum": "min",
    "maximum": "max",
}
# The ufuncs for which each method has a form of its own.
METHODS = {
    "reduce": folds.REDUCTIONS,
    "accumulate": folds.ACCUMULATIONS,
    "reduceat": folds.SEGMENTED,
    "at": _UPDATES,
}
_OTHER_NAMES = {"absolute", "psi", "radians", "degrees", "around"}


@functools.cache
def builder_parameters() -> dict[str, tuple[str, ...]]:
    """The names of the parameters of each of the builder's functions."""
    parsed = (text.partition("(") for text in _native.signatures())
    table = {
        name: tuple(part.partition("=")[0].strip() for part in rest[:-1].split(","))
        for name, _, rest in parsed
    }
    return dict.fromkeys(_OTHER_NAMES, ()) | table


def row_major(result: Any) -> Any:
    """For a result that NumPy lays out so, whatever the layout of the operands."""
    if view := result.storage:
        view.allocation.is_dense = view.is_ordered = True
    return result


def _module_of(ufunc: np.ufunc) -> str | None:
    names = ("numpy", "scipy.special")
    return next((n for n in names if getattr(sys.modules.get(n), ufunc.__name__, 0) is ufunc), None)


def _form_of(ufunc: np.ufunc) -> Function | None:
    row = row_named(f"{_module_of(ufunc)}.{ufunc.__name__}")
    return row.form if row else None


def is_traceable(ufunc: np.ufunc) -> bool:
    is_built = ufunc.__name__ in builder_parameters() and _module_of(ufunc) is not None
    return is_built or _form_of(ufunc) is not None


def apply_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if not is_traceable(ufunc):
        raise refusals.unsupported(f"the ufunc {name}")
    keywords = {key: item for key, item in keywords.items() if item is not np._NoValue}
    if method == "at":
        return _update_at(name, *args)
    targets = keywords.pop("out", (None,) * ufunc.nout)
    if method in ("reduce", "accumulate", "reduceat"):
        return deliver(name, getattr(folds, method)(ufunc, *args, **keywords), targets[0])
    if method == "outer":
        first, second = (call("asarray", side) for side in args)
        args = (first[(..., *(None,) * second.ndim)] if first.ndim else first, second)
    elif method != "__call__":
        raise refusals.unsupported(f"{name}.{method}")
    where, casting = keywords.pop("where", True), keywords.pop("casting", "same_kind")
    if where is not True and any(target is None for target in targets):
        raise refusals.unsupported(f"{name} with where= but no out=")
    results = _compute(ufunc, args, casting, keywords)
    stored = [
        result if target is None else _store(ufunc, result, target, where, casting)
        for result, target in zip(results, targets, strict=True)
    ]
    return stored[0] if ufunc.nout == 1 else tuple(stored)


def _compute(
    ufunc: np.ufunc, args: Sequence[Any], casting: Any, keywords: dict[str, Any]
) -> tuple[Any, ...]:
    trace, name, form = current(), ufunc.__name__, _form_of(ufunc)
    dtype = keywords.pop("dtype", None)
    keywords.pop("subok", None)
    if keywords.get("order") in ("K", "C"):
        del keywords["order"]
    if unknown := keywords.keys() - ({"axis"} if name == "vecdot" else set()):
        raise refusals.unsupported(f"{name} with {min(unknown)}=")
    args = [trace.operand(x) for x in args]
    is_stricter = getattr(np, name, None) is not ufunc or name in ("gcd", "lcm")
    if dtype is not None or is_stricter or form or casting != "same_kind":
        args = _converted(ufunc, [trace.array(x) for x in args], dtype, casting)
    if form is None:
        result = call(name, *args)
        if result.dtype == np.float32 and _are_bytes(args):  # Here the builder gives no float16.
            result = call(name, *_converted(ufunc, list(map(trace.array, args)), None, casting))
        return (row_major(result) if name == "matmul" and result.ndim == 2 else result,)
    if _module_of(ufunc) != "numpy" and any(x.dtype.kind == "c" for x in args):
        raise refusals.unsupported(f"{name} of complex numbers")
    results = form(*args, **keywords)
    return tuple(call("asarray", x) for x in (results if ufunc.nout > 1 else (results,)))


def _converted(ufunc: np.ufunc, args: list[Any], dtype: Any, casting: Any) -> list[Any]:
    """The ufunc's own rule says which dtypes it works in."""
    given = [x.__class__ if x.value.is_weak and x.dtype != bool else x.dtype for x in args]
    wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    chosen = ufunc.resolve_dtypes(
        (*given, *(None,) * ufunc.nout), signature=wanted, casting=casting
    )
    return [call("asarray", x, to) for x, to in zip(args, chosen, strict=False)]


def _are_bytes(args: Sequence[Any]) -> bool:
    arrays = map(current().array, args)
    return all(x.value.is_weak or x.itemsize == 1 for x in arrays)


def writable(target: Any) -> Any:
    """The traced array that a function is to write."""
    if not isinstance(target, Traced | _native.Array):
        if isinstance(target, np.ndarray):
            raise refusals.NumPyWritten(target)
        raise TypeError(f"only an array can be written, not a {type(target).__name__}")
    array = current().array(target)
    if array.storage is None:
        raise TypeError("only an array can be written, not a scalar")
    return array


def _store(ufunc: np.ufunc, result: Any, target: Any, where: Any, casting: Any) -> Any:
    array = writable(target)
    if not np.can_cast(result.dtype, array.dtype, casting):
        raise TypeError(
            f"{ufunc.__name__} gives {result.dtype}, which the rule {casting!r} cannot store in an "
            f"array of {array.dtype}"
        )
    if ufunc.signature is not None:
        _require_shape(ufunc.__name__, result, array)
    # Unlike an assignment, this drops no leading axis of length 1.
    result = call("broadcast_to", call("asarray", result, array.dtype), array.shape)
    if where is not True:
        result = call("where", as_mask(where, array.shape), result, array)
    array.storage.write(result.value)
    return target


def _require_shape(name: str, result: Any, array: Any) -> None:
    if result.shape != array.shape:
        raise ValueError(f"{name} gives the shape {result.shape}, but out= has {array.shape}")


def deliver(name: str, result: Any, target: Any) -> Any:
    """`out=` of anything but a call of a ufunc. Another dtype would change how NumPy computes."""
    if target is None:
        return result
    array = writable(target)
    _require_shape(name, result, array)
    if result.dtype != array.dtype:
        raise refusals.unsupported(f"{name} into {array.dtype}, as it gives {result.dtype}")
    array.storage.write(result.value)
    return target


def _update_at(name: str, target: Any, index: Any, values: Any = None) -> None:
    if name not in _UPDATES:
        raise refusals.unsupported(f"{name}.at")
    array, values = writable(target), call("asarray", current().operand(values))
    # NumPy casts back after each element. Only between kinds does that differ from one cast before.
    is_wrapping = name in ("add", "subtract", "multiply") and {
        array.dtype.kind,
        values.dtype.kind,
    } <= set("iu")
    is_wrapping &= np.result_type(array.dtype, values.dtype).kind != "f"
    is_rounded = is_inexact(array.dtype) and np.can_cast(values.dtype, array.dtype, "same_kind")
    if not (is_wrapping or is_rounded or np.can_cast(values.dtype, array.dtype)):
        raise refusals.unsupported(f"{name}.at of {values.dtype} into {array.dtype}")
    if values.ndim > np.ndim(array[index]):
        raise ValueError(f"{name}.at has values with more axes than the elements that it selects")
    values = call("asarray", values, array.dtype)
    updated = array._updated(index, _UPDATES[name], -values if name == "subtract" else values)
    array.storage.write(updated.value)
