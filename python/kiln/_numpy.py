"""From NumPy's functions and SciPy's ufuncs to the builder's, which mostly have the same names."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._trace import Traced, TracingError, current

Function = Callable[..., Any]

# Keywords that cannot change the values, and values of others that ask for nothing.
_IGNORED = {"copy", "subok", "optimize", "like", "device"}
_DEFAULTS = {"out": None, "where": True, "order": "C", "casting": "same_kind", "dtype": None}

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_and": "all",
    "logical_or": "any",
    "logaddexp": "logsumexp",
}
_ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod", "minimum": "cummin", "maximum": "cummax"}
# After the array, these take sizes or axes, which may come as a NumPy array.
_TAKING_SIZES = {"broadcast_to", "pad", "reshape", "roll", "split", "tile", "transpose"}
_LINEAR_ALGEBRA = {"cholesky", "solve", "inv", "det", "matmul", "matrix_transpose"}


class _SignAndLogarithm(NamedTuple):
    sign: Any
    logabsdet: Any


def call(name: str, /, *args: Any, **keywords: Any) -> Any:
    return current().call(name, *args, **keywords)


def _array(x: Any) -> Any:
    return call("asarray", x)


@functools.cache
def _builder_names() -> frozenset[str]:
    names = (signature.partition("(")[0] for signature in _native.signatures())
    return frozenset({*names, "absolute", "psi", "radians", "degrees", "amin", "amax", "around"})


def _unsupported(name: str) -> TracingError:
    return TracingError(
        f"Kiln cannot trace {name}. Write it with the functions in docs/python.md, or run it on "
        "the host with kiln.callback(function, result_shapes, *arguments)"
    )


def _meaningful(name: str, keywords: dict[str, Any]) -> dict[str, Any]:
    if keywords.get("out") is not None:
        raise TracingError(
            f"{name} cannot write a traced value into an existing array: "
            "write `a = a + x` for `a += x`, and use the result in place of out="
        )
    return {
        key: np.dtype(value) if key == "dtype" else value
        for key, value in keywords.items()
        if key not in _IGNORED and not (key in _DEFAULTS and value is _DEFAULTS[key])
    }


def _at_least(rank: int, x: Any) -> Any:
    x = _array(x)
    return x[(None,) * (rank - x.ndim)]


def _hstack(arrays: Sequence[Any]) -> Any:
    pieces = [_at_least(1, x) for x in arrays]
    return call("concatenate", pieces, 0 if pieces[0].ndim == 1 else 1)


def _column_stack(arrays: Sequence[Any]) -> Any:
    return _hstack([x if np.ndim(x) > 1 else _at_least(2, x).T for x in arrays])


def _where(condition: Any, *choices: Any) -> Any:
    return call("where" if choices else "nonzero", condition, *choices)


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = call("where", condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return call("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    size = abs(x if x.dtype.kind == "f" else x.astype(np.float64))
    is_vector = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == (2 if is_vector else "fro"):
        return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))
    if not is_vector:
        raise _unsupported(f"the matrix norm of order {ord}")
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(size, axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(size != 0, axis, size.dtype, keepdims=keepdims)
    return np.sum(size**ord, axis, keepdims=keepdims) ** (1 / ord)


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    b = b * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return _select([np.isnan(x), x == np.inf, x == -np.inf], [nan, high, low], x).astype(x.dtype)


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = call("check", x, np.greater_equal(x, 0), "bincount takes no negative numbers")
    length = np.max(np.append(x.astype(np.int64) + 1, minlength))
    counts = call("zeros", (length,), np.int64 if weights is None else np.float64)
    return counts.at[x].add(1 if weights is None else weights)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return call("mean", a, axis, keepdims=keepdims)
    a = _array(a)
    weights = call("asarray", weights, _result_type(a, _array(weights), 1.0))
    if weights.ndim == 1 < a.ndim and isinstance(axis, int):
        weights = weights[(slice(None), *(None,) * (a.ndim - 1 - axis % a.ndim))]
    elif weights.ndim != a.ndim:
        raise TypeError("the weights must have the shape of the array, or lie along one axis")
    total = call("sum", call("broadcast_to", weights, a.shape), axis, keepdims=keepdims)
    return call("sum", a * weights, axis, keepdims=keepdims) / total


def _polyval(p: Any, x: Any) -> Any:
    return functools.reduce(lambda y, term: y * x + term, p, call("zeros_like", x))


def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return call("concatenate", (_array(arr), _array(values)), axis)


def _result_type(*items: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return x.value.dtype.type(0).item() if x.value.is_weak else x.value.dtype

    return np.result_type(*map(stand_in, items))


_FUNCTIONS: dict[Function, Function] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: False,
    np.real: _array,
    np.copy: _array,
    np.array: lambda object, dtype=None: call("asarray", object, dtype),
    np.empty_like: functools.partial(call, "zeros_like"),
    np.atleast_1d: functools.partial(_at_least, 1),
    np.atleast_2d: functools.partial(_at_least, 2),
    np.vstack: lambda tup: call("concatenate", [_at_least(2, x) for x in tup]),
    np.hstack: _hstack,
    np.column_stack: _column_stack,
    np.append: _append,
    np.unstack: lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)),
    np.fliplr: lambda m: m[:, ::-1],
    np.flipud: lambda m: m[::-1],
    np.flatnonzero: lambda a: np.nonzero(a.ravel())[0],
    np.argwhere: lambda a: np.stack(np.nonzero(a), 1),
    np.count_nonzero: lambda a, axis=None, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims),
    np.ptp: lambda a, *args, **keywords: a.max(*args, **keywords) - a.min(*args, **keywords),
    np.nansum: lambda a, *args, **keywords: np.where(a != a, False, a).sum(*args, **keywords),
    np.inner: lambda a, b: call("tensordot", a, b, (-1, -1)),
    np.vdot: lambda a, b: call("dot", call("ravel", a), call("ravel", b)),
    np.i0: functools.partial(call, "i0"),
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.isclose: _isclose,
    np.allclose: lambda *args, **keywords: _isclose(*args, **keywords).all(),
    np.nan_to_num: _nan_to_num,
    np.bincount: _bincount,
    np.polyval: _polyval,
    np.linalg.norm: _norm,
    np.linalg.slogdet: lambda a: _SignAndLogarithm(*call("slogdet", a)),
    np.average: _average,
}

_UFUNCS: dict[str, Function] = {
    "conjugate": _array,
    "divmod": lambda x, y: (call("floor_divide", x, y), call("remainder", x, y)),
    "float_power": lambda x, y: call("asarray", x, np.float64) ** y,
    "vecdot": lambda x, y, axis=-1: call("sum", x * y, axis, _result_type(x, y)),
    "matvec": lambda a, x: call("matmul", a, _array(x)[..., None])[..., 0],
    "vecmat": lambda x, a: call("matmul", _array(x)[..., None, :], a)[..., 0, :],
    "log_expit": lambda x: -call("softplus", -1.0 * x),
    "exp10": lambda x: 10.0**x,
    "entr": lambda x: np.where(x < 0, -np.inf, -call("xlogy", x, x)),
    "erfcinv": lambda x: call("ndtri", 0.5 * x) * -(0.5**0.5),
}


def apply_function(function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    module, name = function.__module__, function.__name__
    keywords = _meaningful(name, keywords)
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **keywords)
    if name in _TAKING_SIZES and len(args) > 1 and isinstance(args[1], np.ndarray):
        args = (args[0], args[1].tolist(), *args[2:])
    is_linear_algebra = module == "numpy.linalg" and name in _LINEAR_ALGEBRA
    if is_linear_algebra or (module == "numpy" and name in _builder_names()):
        return call(name, *args, **keywords)
    raise _unsupported(f"{module}.{name}")


def apply_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    keywords = _meaningful(name, keywords)
    if ufunc not in (
        getattr(module, name, None) for module in (np, sys.modules.get("scipy.special"))
    ):
        raise _unsupported(f"the ufunc {name}")
    if method == "at":
        raise TracingError(f"{name}.at works in place: write `x = x.at[index].add(values)`")
    if method in ("reduce", "accumulate"):
        table = _REDUCTIONS if method == "reduce" else _ACCUMULATIONS
        if name in table:
            return call(table[name], *args, **{"axis": 0, **keywords})
    if method == "outer":
        first, second = map(_array, args)
        args = (first[(..., *(None,) * second.ndim)], second)
    elif method != "__call__":
        raise _unsupported(f"{name}.{method}")
    if dtype := keywords.pop("dtype", None):
        # NumPy's own rule says which dtypes the operands then have.
        given = [np.result_type(getattr(x, "dtype", type(x))) for x in args]
        wanted = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
        chosen = ufunc.resolve_dtypes((*given, *(None,) * ufunc.nout), signature=wanted)
        args = [call("asarray", *pair) for pair in zip(args, chosen, strict=False)]
    if name in _UFUNCS:
        return _UFUNCS[name](*args, **keywords)
    if name not in _builder_names():
        raise _unsupported(f"the ufunc {name}")
    return call(name, *args, **keywords)
