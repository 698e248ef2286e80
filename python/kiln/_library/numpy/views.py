"""NumPy's functions that give views, for traced arrays and kiln.Array alike.

An array makes its views by `_view(step)`, and by `_reshaped`, which may have to copy.
"""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kiln import _native
from kiln._library.common import as_python, sizes
from kiln._library.table import Function, Kind, Namespace
from kiln._tracing import refusals
from kiln._tracing.steps import Broadcast, Diagonal, Index, Part, Transpose, Windows
from kiln._tracing.trace import Traced, active, call, current

view = Namespace("numpy", Kind.VIEW)

_ALL = slice(None)


def _own(x: Any) -> Any:
    return current().array(x) if active() else x


def _permuting(function: Function) -> Function:
    def permute(a: Any, *args: Any, **keywords: Any) -> Any:
        # Each axis of this empty array has its own position for a length.
        axes = function(np.empty(tuple(range(a.ndim))), *args, **keywords).shape
        return a._view(Transpose(axes))

    return permute


def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if order not in ("C", "F") or copy is False:
        raise refusals.unsupported(f"reshape with order={order!r} and copy={copy}")
    if order == "F":
        return _reshape(a.T, sizes(shape)[::-1], copy=copy).T
    result = a._reshaped(sizes(shape), ravels=False)
    return result.copy() if copy else result


def _ravel(a: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        raise refusals.unsupported(f"ravel with order={order!r}")
    return (a.T if order == "F" else a)._reshaped((-1,), ravels=True)


def _squeeze(a: Any, axis: Any = None) -> Any:
    def position(size: Any) -> Any:
        """The index that removes an axis, or the slice that keeps it."""
        if not isinstance(size, Traced):
            return 0 if size == 1 else _ALL
        trace = current()
        return trace.wrap(trace.verdicts[-1]) if trace.is_one(size) else _ALL

    if axis is None:
        return a._view(Index((*map(position, a.shape), ...)))
    axes = () if a.ndim == 0 and axis in (0, -1) else normalize_axis_tuple(axis, a.ndim)
    message = "squeeze can remove only an axis of length 1"
    items: list[Any] = [_ALL] * a.ndim
    for i in axes:
        if isinstance(a.shape[i], Traced):
            items[i] = call("check", np.int64(0), a.shape[i] == 1, message)
        elif a.shape[i] == 1:
            items[i] = 0
        else:
            raise ValueError(message)
    return a._view(Index((*items, ...)))


def _expand_dims(a: Any, axis: Any) -> Any:
    rank = a.ndim + len(sizes(axis))
    axes = normalize_axis_tuple(axis, rank)
    return a[(*(None if i in axes else _ALL for i in range(rank)), ...)]


def _at_least(rank: int) -> Function:
    def widen(*arrays: Any) -> Any:
        results = [x[(*(None,) * (rank - x.ndim), ...)] for x in map(_own, arrays)]
        return results[0] if len(results) == 1 else tuple(results)

    return widen


def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1) if i in axes else _ALL for i in range(m.ndim))]


def _atleast_3d(*arrays: Any) -> Any:
    results = [x if x.ndim > 2 else np.atleast_2d(x)[..., None] for x in map(_own, arrays)]
    return results[0] if len(results) == 1 else tuple(results)


def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    for _ in range(k % 4):
        m = np.swapaxes(_flip(m, second), first, second)
    return m[...]


def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    widths = tuple(map(operator.index, sizes(window_shape)))
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(axes) != len(widths):
        raise ValueError("a window needs one size for each of its axes")
    for own, width in zip(axes, widths, strict=True):
        if not 0 <= width <= x.shape[own]:
            raise ValueError(f"a window of {width} does not fit in an axis of {x.shape[own]}")
        x = x._view(Windows(own, width))
    return x[...]


def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if isinstance(indices_or_sections, tuple | list) or np.ndim(indices_or_sections):
        return _split(ary, indices_or_sections, axis)
    count = operator.index(indices_or_sections)
    if count <= 0:
        raise ValueError("an array must be split into at least one part")
    each, longer = divmod(operator.index(ary.shape[axis]), count)
    return _split(ary, [each * i + min(i, longer) for i in range(1, count)], axis)


def _splitting(axis: int, least_rank: int) -> Function:
    def split(ary: Any, indices_or_sections: Any) -> list[Any]:
        if ary.ndim < least_rank:
            raise ValueError(f"this split needs an array of at least {least_rank} axes")
        return _split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return split


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (_ALL,) * normalize_axis_index(axis, ary.ndim)
    if isinstance(indices_or_sections, tuple | list) or np.ndim(indices_or_sections):
        cuts = sizes(indices_or_sections)
    else:
        count, length = operator.index(indices_or_sections), ary.shape[axis]
        if count <= 0 or length % count:
            raise ValueError(f"a length of {length} cannot be split into {count} equal parts")
        cuts = tuple(length // count * i for i in range(1, count))
    return [ary[(*before, slice(*pair))] for pair in zip((0, *cuts), (*cuts, None), strict=True)]


def _unstack(x: Any, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


def _broadcast_to(array: Any, shape: Any) -> Any:
    return array[...]._view(Broadcast(sizes(shape)))


def _broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = [_own(x) for x in args]
    if active():
        shape = call("broadcast_arrays", *arrays)[0].shape
    else:
        shape = np.broadcast_shapes(*map(np.shape, arrays))

    def fits(x: Any) -> bool:
        pairs = zip(np.shape(x), shape, strict=False)
        return np.ndim(x) == len(shape) and all((a == b) is True for a, b in pairs)

    return tuple(x[...] if fits(x) and _is_ours(x) else np.broadcast_to(x, shape) for x in arrays)


def _is_ours(x: Any) -> bool:
    return isinstance(x, Traced | _native.Array)


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return a._view(Diagonal(*map(operator.index, (offset, axis1, axis2))))


def _is_pythons(x: Any) -> bool:
    return isinstance(x, Traced) and x.value.is_weak


def _part(z: Any, name: str) -> Any:
    return as_python(call(name, z)) if _is_pythons(z) else z._view(Part(name))


def _no_part(x: Any) -> Any:
    """The imaginary parts of real numbers."""
    if _is_pythons(x):
        return x.__class__()
    result = x._apply(np.zeros_like, x)
    if not x.ndim and x._is_scalar:
        return result[()]
    if isinstance(result, Traced) and result.storage:
        result.storage.refusal = refusals.READ_ONLY
    return result


def _of_first(function: Function) -> Function:
    """The first argument may be a NumPy array, when only a later one is traced."""

    def apply(a: Any, *args: Any, **keywords: Any) -> Any:
        return function(_own(a), *args, **keywords)

    apply.__wrapped__ = function  # type: ignore[attr-defined]
    return apply


_OF_ONE_ARRAY: dict[str, Function] = {
    "transpose": _permuting(np.transpose),
    "swapaxes": _permuting(np.swapaxes),
    "moveaxis": _permuting(np.moveaxis),
    "matrix_transpose": _permuting(np.matrix_transpose),
    "reshape": _reshape,
    "ravel": _ravel,
    "squeeze": _squeeze,
    "expand_dims": _expand_dims,
    "flip": _flip,
    "fliplr": lambda m: m[:, ::-1],
    "flipud": lambda m: m[::-1],
    "rot90": _rot90,
    "rollaxis": _permuting(np.rollaxis),
    "split": _split,
    "array_split": _array_split,
    "vsplit": _splitting(0, 2),
    "hsplit": _splitting(1, 1),
    "dsplit": _splitting(2, 3),
    "lib.stride_tricks.sliding_window_view": _sliding_window_view,
    "unstack": _unstack,
    "broadcast_to": _broadcast_to,
    "diagonal": _diagonal,
    "real": lambda val: _part(val, "real") if val.dtype.kind == "c" else val,
    "imag": lambda val: _part(val, "imag") if val.dtype.kind == "c" else _no_part(val),
}

view.add(**{name: _of_first(form) for name, form in _OF_ONE_ARRAY.items()})
view.add(
    atleast_1d=_at_least(1),
    atleast_2d=_at_least(2),
    atleast_3d=_atleast_3d,
    broadcast_arrays=_broadcast_arrays,
)
Namespace("numpy.linalg", Kind.VIEW).add(
    diagonal=_of_first(lambda x, offset=0: _diagonal(x, offset, -2, -1)),
    matrix_transpose=_of_first(_permuting(np.matrix_transpose)),
)
