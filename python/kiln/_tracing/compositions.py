"""NumPy's functions that the builder lacks, or has with other rules.

Each takes the required parameters of NumPy's function in order, and others by NumPy's names.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kiln._tracing import refusals
from kiln._tracing.scipy_functions import SCIPYS
from kiln._tracing.trace import Traced, call, current
from kiln._tracing.ufuncs import row_major, writable
from kiln._tracing.view_functions import sizes

Function = Callable[..., Any]


class _SignAndLogarithm(NamedTuple):
    sign: Any
    logabsdet: Any


def _array(x: Any, dtype: Any = None) -> Any:
    """A copy that is not weak."""
    return call("asarray", current().operand(x), None if dtype is None else np.dtype(dtype))


def _never_scalar(result: Any) -> Any:
    return result if result.ndim else result._as_array()


def _asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    is_array = isinstance(a, Traced) and a.storage is not None
    if is_array and not copy and (dtype is None or np.dtype(dtype) == a.value.dtype):
        return a
    if copy is False:
        raise ValueError("copy=False, but a copy cannot be avoided")
    return _never_scalar(_array(a, dtype))


def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    x, dtype = current().array(x), np.dtype(dtype)
    return _array(x, dtype) if x.storage is None else _asarray(x, dtype, copy=copy or None)


def _filled(name: str, *fill: Any) -> Function:
    def make(shape: Any, dtype: Any = None) -> Any:
        return _never_scalar(call(name, sizes(shape), *fill, dtype))

    return make


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = _array(fill_value, dtype)
    return _never_scalar(row_major(call("broadcast_to", fill, sizes(shape))))


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = current().array(a)
    result = _full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)
    if a.ndim > 1 and not a.storage.is_ordered:
        result.storage.allocation.is_dense = result.storage.is_ordered = False
    return result


def _filled_like(fill: int) -> Function:
    def make(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
        return _full_like(a, fill, dtype, shape=shape)

    return make


def _pieces(arrays: Any) -> list[Any]:
    """An array is the sequence of its rows."""
    return [current().array(x) for x in arrays]


def _joined(name: str) -> Function:
    def join(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        # Only when it flattens them does NumPy keep Python's numbers weak.
        pieces = [x if axis is None else _array(x) for x in _pieces(arrays)]
        wanted = _result_type(*pieces) if dtype is None else np.dtype(dtype)
        for piece in pieces:
            if not piece.value.is_weak and not np.can_cast(piece.dtype, wanted, casting):
                raise TypeError(f"cannot cast {piece.dtype} to {wanted} by the rule {casting!r}")
        return call(name, [_array(piece, wanted) for piece in pieces], axis)

    return join


_concatenate = _joined("concatenate")


def _hstack(tup: Any, **casts: Any) -> Any:
    pieces = [np.atleast_1d(x) for x in _pieces(tup)]
    return _concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, **casts)


def _column_stack(tup: Any) -> Any:
    return _hstack([x if x.ndim > 1 else np.atleast_2d(x).T for x in _pieces(tup)])


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return _nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes either both of x and y, or neither")
    return _never_scalar(call("where", condition, *map(current().operand, (x, y))))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    conditions, choices = _pieces(condlist), _pieces(choicelist)
    if not conditions or any(condition.dtype != bool for condition in conditions):
        raise TypeError("select takes one or more conditions, all Boolean")
    dtype = _result_type(*choices, current().array(default))
    result = _array(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = call("where", condition, _array(choice, dtype), result)
    return _never_scalar(row_major(result))


def _clip(a: Any, a_min: Any = ..., a_max: Any = ..., *, min: Any = None, max: Any = None) -> Any:
    if (a_min is ...) != (a_max is ...) or (a_min is not ... and not (min is max is None)):
        raise TypeError("clip takes both a_min and a_max, or else the keywords min and max")
    bounds = (min, max) if a_min is ... else (a_min, a_max)
    return call("clip", _array(a), *(x if type(x) is int else current().operand(x) for x in bounds))


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = _array(x, None if x.dtype.kind == "f" else np.float64)
    rank = x.ndim if axis is None else len(sizes(axis))
    if rank not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(f"a norm is taken over one axis or two, not {rank}")
    if ord is None or ord == (2 if rank == 1 else "fro"):
        return call("norm", x, axis, keepdims=keepdims)
    if rank == 2:
        raise refusals.unsupported(f"the matrix norm of order {ord}")
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.dtype, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    is_zero = (total == 0) & (ord > 0)  # There the root's slope is infinite: take 0.
    return _array((total + is_zero) ** (1 / ord) * ~is_zero, x.dtype)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = current().array(a), current().array(b) * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return current().wrap(_isclose(a, b, rtol, atol, equal_nan).all().value.weakened())


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = current().array(x)
    result = _array(x)
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        fills = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        for is_met, fill in zip((np.isnan(x), x == np.inf, x == -np.inf), fills, strict=True):
            result = call("where", is_met, _array(fill, x.dtype), result)
    if copy or x.storage is None:
        return result
    if x.dtype.kind == "f":
        x[...] = result
    return x if x.ndim else result


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = _array(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.int64, "same_kind"):
        raise TypeError(f"bincount takes a vector of integers, not {x!r}")
    if weights is not None and (weights := _array(weights)).shape != x.shape:
        raise ValueError("bincount needs one weight for each number")
    x = _array(x, np.int64)
    x = call("check", x, np.greater_equal(x, 0), "bincount takes no negative numbers")
    length = np.max(np.append(x + 1, minlength))
    is_whole = weights is None or x.value.shape == (0,)
    counts = call("zeros", (length,), np.int64 if is_whole else np.float64)
    return counts.at[x].add(1 if weights is None else weights)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return call("mean", a, axis, keepdims=keepdims)
    a, weights = _array(a), _array(weights)
    weights = _array(
        weights, np.result_type(a.dtype, weights.dtype, "f8" if a.dtype.kind != "f" else a.dtype)
    )
    if weights.ndim == 1 < a.ndim and axis is not None and len(sizes(axis)) == 1:
        (along,) = sizes(axis)
        fits = weights.shape[0] == a.shape[along]
        weights = weights[(slice(None), *(None,) * (a.ndim - 1 - along % a.ndim))]
    else:
        fits = weights.shape == a.shape
    if not fits:
        raise TypeError("the weights must have the shape of the array, or lie along one axis")
    total = call("sum", call("broadcast_to", weights, a.shape), axis, keepdims=keepdims)
    total = call("check", total, total != 0, "division by zero: the weights sum to zero")
    return call("sum", a * weights, axis, keepdims=keepdims) / total


def _polyval(p: Any, x: Any) -> Any:
    x = _array(x)
    return functools.reduce(lambda y, term: y * x + term, _array(p), np.zeros_like(x))


def _result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return x.__class__() if x.value.is_weak else x.value.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


def _size(a: Any, axis: Any = None) -> Any:
    lengths = a.shape if axis is None else [a.shape[i] for i in sizes(axis)]
    return functools.reduce(operator.mul, lengths, 1)


def _dot(a: Any, b: Any) -> Any:
    a, b = _array(a), _array(b)
    return row_major(call("dot", a, b)) if a.ndim and b.ndim else a * b


def _inner(a: Any, b: Any) -> Any:
    a, b = _array(a), _array(b)
    return call("tensordot", a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return call("sum", np.not_equal(a, 0), axis, keepdims=keepdims)


def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return call("sum", np.where(a != a, False, _array(a)), axis, dtype, keepdims=keepdims)


def _diag(v: Any, k: int = 0) -> Any:
    return np.diagonal(v, k) if v.ndim == 2 else call("diag", v, k)


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    return a if n == 0 else call("diff", a, n, axis)


def _einsum(*operands: Any) -> Any:
    result = call("einsum", *operands)
    if view := result.storage:
        view.allocation.is_dense = view.is_ordered = result.ndim == 1
        # With one operand and nothing summed, NumPy gives a view.
        indices, _, kept = operands[0].replace(" ", "").partition("->")
        is_summed = (
            set(indices) - set(kept) if _ else len(set(indices)) < len(indices.replace("...", "."))
        )
        if len(operands) == 2 and not is_summed:
            view.allocation.may_share_with(current().array(operands[1]).storage.allocation)
    return result


def _nonzero(a: Any) -> Any:
    """NumPy gives the columns of one matrix."""
    positions = call("nonzero", a)
    for column in positions:
        column.storage.allocation.is_dense = len(positions) == 1
    return positions


def _inexact(name: str, dtype: Any) -> Any:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise refusals.unsupported(f"{name} in {np.dtype(dtype)}")
    return dtype


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return call("mean", a, axis, _inexact("mean", dtype), keepdims=keepdims)


def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(a) == 0 and axis is not None:
        raise ValueError("a scalar has no axis to roll along")
    return _never_scalar(call("roll", a, shift, axis))


def _spread(name: str) -> Function:
    def spread(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
    ) -> Any:
        return call(name, a, axis, _inexact(name, dtype), ddof=ddof, keepdims=keepdims)

    return spread


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if constant_values is not None and mode != "constant":
        raise ValueError(f"the mode {mode!r} takes no constant_values")
    fill = 0 if constant_values is None else constant_values
    return _never_scalar(call("pad", array, pad_width, mode, constant_values=fill))


def _argwhere(a: Any) -> Any:
    if a.ndim == 0:
        return _argwhere(a[None])[:, :0]
    return np.stack(np.nonzero(a)).T


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = writable(dst), current().array(src)
    given = _result_type(target, source) if source.value.is_weak else source.dtype
    if not np.can_cast(given, target.dtype, casting):
        raise TypeError(f"cannot cast {given} to {target.dtype} by the rule {casting!r}")
    source = _array(source, target.dtype)
    if where is not True:
        if (mask := _array(where)).dtype != bool:
            raise TypeError(f"where= takes a Boolean array, not one of {mask.dtype}")
        source = np.where(np.broadcast_to(mask, target.shape), source, target)
    target[...] = source


def _repeated(values: Any, count: Any, dtype: np.dtype) -> Any:
    """NumPy starts the values again where there are too few."""
    values = _array(values, dtype).ravel()
    return values[np.arange(count, like=values) % values.size]


def _put(a: Any, ind: Any, v: Any) -> None:
    target, positions = writable(a), _array(ind).ravel()
    if positions.dtype == bool:
        positions = positions.astype(np.int64)
    updated = target.ravel().at[positions].set(_repeated(v, positions.size, target.dtype))
    target[...] = updated.reshape(target.shape)


def _fill_diagonal(a: Any, val: Any) -> None:
    target = writable(a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError("fill_diagonal takes a matrix, or more axes of one length")
    count = np.diagonal(target).shape[-1]
    target[(np.arange(count, like=target),) * target.ndim] = _repeated(val, count, target.dtype)


COMPOSITIONS: dict[Function, Function] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: _size,
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: False,
    np.asarray: _asarray,
    np.array: lambda object, dtype=None, *, copy=True: _asarray(object, dtype, copy=copy),
    np.copy: lambda a: _asarray(a, copy=True),
    np.astype: _astype,
    np.zeros: _filled("zeros"),
    np.empty: _filled("zeros"),
    np.ones: _filled("ones"),
    np.full: _full,
    np.zeros_like: _filled_like(0),
    np.empty_like: _filled_like(0),
    np.ones_like: _filled_like(1),
    np.full_like: _full_like,
    np.concatenate: _concatenate,
    np.stack: _joined("stack"),
    np.vstack: lambda tup: _concatenate([np.atleast_2d(x) for x in _pieces(tup)]),
    np.hstack: lambda tup: _hstack(tup),
    np.column_stack: _column_stack,
    np.append: lambda arr, values, axis=None: _concatenate((_array(arr), _array(values)), axis),
    np.mean: _mean,
    np.var: _spread("var"),
    np.std: _spread("std"),
    np.pad: _pad,
    np.diag: _diag,
    np.diff: _diff,
    np.einsum: _einsum,
    np.nonzero: _nonzero,
    np.flatnonzero: lambda a: np.nonzero(a.ravel())[0],
    np.argwhere: _argwhere,
    np.count_nonzero: _count_nonzero,
    np.ptp: _ptp,
    np.nansum: _nansum,
    np.dot: _dot,
    np.inner: _inner,
    np.vdot: lambda a, b: call("dot", call("ravel", a), call("ravel", b)),
    np.tensordot: lambda a, b, axes=2: _never_scalar(row_major(call("tensordot", a, b, axes))),
    np.i0: lambda x: _never_scalar(SCIPYS["i0"](_array(x, None if x.dtype.kind == "f" else "f8"))),
    np.roll: _roll,
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.nan_to_num: _nan_to_num,
    np.bincount: _bincount,
    np.polyval: _polyval,
    np.linalg.norm: _norm,
    np.linalg.slogdet: lambda a: _SignAndLogarithm(*call("slogdet", a)),
    np.average: _average,
}

# These change their first argument.
WRITERS: dict[Function, Function] = {
    np.copyto: _copyto,
    np.put: _put,
    np.fill_diagonal: _fill_diagonal,
}
