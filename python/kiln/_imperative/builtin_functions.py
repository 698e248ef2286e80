"""Python's built-in functions and those of `math`, on traced values. Each gives Python's types."""

import builtins
import cmath
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kiln._dtypes import is_float, is_inexact
from kiln._imperative import branches, effects, forms
from kiln._library.common import as_array
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, call, current

Function = Callable[..., Any]


def _weak(item: Any) -> Any:
    return current().wrap(item.value.weakened())


def _scalar(item: Any) -> Any:
    if not isinstance(item, Traced):
        return item
    array = current().array(item)
    if array.ndim > 0:
        raise TypeError("only a scalar can be converted to a Python number")
    return current().wrap(array.value)


def _following(original: Function, form: Function) -> Function:
    """Of numbers among the arguments, the result is known too, should Python need it."""

    def apply(*args: Any, **keywords: Any) -> Any:
        return current().numbers.follow(
            functools.partial(original, **keywords), args, lambda: form(*args, **keywords)
        )

    return apply


def real(item: Any) -> Any:
    return _weak(as_array(_scalar(item), np.float64))


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    first, second = (as_array(_scalar(x)) for x in (real, imag))
    if second.dtype.kind == "c" or (first.dtype.kind == "c" and not isinstance(imag, int)):
        return _complex(first) + 1j * _complex(second)
    parts = first.real, first.imag + second if first.dtype.kind == "c" else second
    return _weak(call("complex", *(as_array(x, np.float64) for x in parts)))


def integer(item: Any) -> Any:
    item = _scalar(item)
    if item.value.is_weak and item.dtype.kind in "iu":
        return item
    if is_inexact(item.dtype):
        item = call(
            "check", item, abs(real(item)) < 2.0**63, "a NaN or a huge float is made an int"
        )
    return _weak(call("asarray", item, np.uint64 if item.dtype == np.uint64 else np.int64))


def _common_form(*items: Any) -> forms.Scalar:
    if clash := forms.narrowing(items):
        raise refusals.TracingError(refusals.PATHS.format(f"the result {clash.reason}"))
    return forms.scalar_form(items)


def select(verdict: Any, first: Any, second: Any) -> Any:
    """One of two scalars, in the type that holds both."""
    if not isinstance(verdict, Traced):
        return first if verdict else second
    form = _common_form(first, second)
    chosen = call("where", verdict, *(forms.graph_value(form, x) for x in (first, second)))
    return _weak(chosen) if form.is_weak else chosen


def _extreme_of_two(name: str, best: Any, other: Any) -> Any:
    """As in Python, the first stays unless the second is beyond it, which a NaN never is."""
    is_traced = isinstance(best, Traced) or isinstance(other, Traced)
    are_scalars = forms.is_scalar(best) and forms.is_scalar(other)
    # Beside an infinity that it must beat, an integer stays an integer.
    loser = -math.inf if name == "maximum" else math.inf
    for first, second in itertools.permutations((best, other)):
        is_whole = isinstance(second, Traced) and second.value.dtype.kind in "iu"
        if are_scalars and is_whole and type(first) is float and first == loser:
            return second
    if is_traced and are_scalars and (form := _common_form(best, other)).dtype.kind in "iu":
        result = call(name, best, other)
        return _weak(result) if form.is_weak else result
    is_beyond = branches.truth(other > best if name == "maximum" else other < best)
    if are_scalars:
        return select(is_beyond, other, best)
    return branches.choose(is_beyond, lambda: other, lambda: best)


least = functools.partial(_extreme_of_two, "minimum")


def _extreme(name: str, original: Function) -> Function:
    def of_vector(x: Any) -> Any:
        fold, loser = (np.max, -np.inf) if name == "maximum" else (np.min, np.inf)
        if not is_inexact(x.dtype):
            return fold(x)
        return np.where(np.isnan(x[0]), x[0], fold(np.where(np.isnan(x), loser, x)))[()]

    def of_items(*items: Any) -> Any:
        return functools.reduce(functools.partial(_extreme_of_two, name), items)

    def apply(*args: Any, key: Any = None, **default: Any) -> Any:
        if (
            len(args) == 1
            and isinstance(args[0], Traced)
            and args[0].value.ndim == 1
            and not (key or default)
        ):
            return of_vector(args[0])
        items = list(args[0]) if len(args) == 1 else args
        keys = items if key is None else list(map(key, items))
        if not any(isinstance(x, Traced) for x in keys):
            if not items:
                return original(items, **default)
            return items[original(range(len(items)), key=keys.__getitem__)]
        if key is None:
            return _following(lambda *plain: original(plain), of_items)(*items)
        best = keys[0], items[0]
        for pair in zip(keys[1:], items[1:], strict=True):
            is_beyond = pair[0] > best[0] if name == "maximum" else pair[0] < best[0]
            best = branches.choose(branches.truth(is_beyond), lambda: pair, lambda: best)  # noqa: B023
        return best[1]

    return apply


def _any_or_all(is_any: bool) -> Function:
    def apply(items: Iterable[Any]) -> Any:
        if isinstance(items, Traced) and items.value.ndim == 1:
            return branches.truth((np.any if is_any else np.all)(items))  # type: ignore[call-overload]
        remaining, result, is_over = iter(items), not is_any, False

        def take() -> Any:
            nonlocal is_over
            item = next(remaining, remaining)
            is_over = item is remaining
            return not is_any if is_over else branches.truth(item)

        while not is_over and result is not is_any:
            result = (branches.either if is_any else branches.both)(result, take)
        return result

    return apply


def _has_rows(item: Any) -> bool:
    return isinstance(item, Traced) and item.value.ndim > 0


def _sum(items: Any, start: Any = 0) -> Any:
    if not _has_rows(items):
        return sum(items, start)
    terms = call("add", items, np.zeros((), np.result_type(items, start)))
    return start + terms.sum(axis=0, dtype=terms.dtype)


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return integer(np.rint(number) if is_float(number.dtype) else number)
    # Python rounds its own floats in decimal, which only Python can do.
    return round(float(number), ndigits) if number.value.is_weak else np.round(number, ndigits)


def _length(item: Any) -> Any:
    return item.shape[0] if _has_rows(item) else len(item)


_LARGEST_EXPONENT = math.log(sys.float_info.max)
# Where `math` raises. A test of the argument is cheaper than one of the result, and leaves a branch
# free to skip the function.
_OUTSIDE_DOMAIN: dict[str, Function] = {
    "sqrt": lambda x: x < 0,
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("exp", "expm1"), lambda x: (x > _LARGEST_EXPONENT) & (x < math.inf)),
    **dict.fromkeys(("sin", "cos", "tan"), np.isinf),
}
_MATH_ERROR = "math domain error, or math range error"


def _mathematical(name: str, is_total: bool = False) -> Function:
    """Where NumPy gives a NaN or an infinity for ordinary numbers, `math` raises."""

    def apply(*args: Any) -> Any:
        numbers = [real(x) if isinstance(x, Traced) else float(x) for x in args]
        if name in _OUTSIDE_DOMAIN:
            holds = np.logical_not(_OUTSIDE_DOMAIN[name](*numbers))
            return _weak(call(name, call("check", *numbers, holds, _MATH_ERROR)))
        result = call(name, *numbers)
        if not is_total:
            is_odd = functools.reduce(np.logical_or, [~np.isfinite(x) for x in numbers])
            has_nan = functools.reduce(np.logical_or, map(np.isnan, numbers))
            holds = np.isfinite(result) | has_nan | (is_odd & np.isinf(result))
            result = call("check", result, holds, _MATH_ERROR)
        return _weak(result)

    return apply


def _log(x: Any, base: Any = None) -> Any:
    logarithm = _mathematical("log")
    if base is None:
        return logarithm(x)
    top, bottom = (logarithm(y) if isinstance(y, Traced) else math.log(y) for y in (x, base))
    return top / bottom


def _rounding(function: Function) -> Function:
    return lambda x: integer(function(_scalar(x)) if is_float(x.dtype) else x)


def _isqrt(n: Any) -> Any:
    n = integer(n)
    root = integer(_mathematical("sqrt")(n))
    return root - (root * root > n)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = abs(np.subtract(a, b, dtype=np.float64))
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return branches.truth((a == b) | (np.isfinite(gap) & (gap <= allowed)))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(_mathematical("hypot", True), sides, 0.0)


_FACTORIALS = np.array([math.gamma(n) for n in range(1, 172)])


def _gamma(x: Any) -> Any:
    x = real(x)
    sign = np.where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)
    near = sign * _mathematical("exp")(_mathematical("gammaln")(x))
    is_whole = np.logical_and(x == np.floor(x), np.logical_and(x >= 1, x <= len(_FACTORIALS)))
    exact = call("asarray", _FACTORIALS)[np.where(is_whole, x, 1).astype(int) - 1]
    return _weak(near + call("stop_gradient", np.where(is_whole, exact - near, 0)))


def _of_complex(name: str) -> Function:
    """Where NumPy gives a NaN or an infinity for an ordinary number, `cmath` raises."""

    def apply(z: Any) -> Any:
        result = call(name, z := _complex(z))
        return _weak(call("check", result, np.isfinite(result) | ~np.isfinite(z), _MATH_ERROR))

    return apply


_ARCS = {name: f"arc{name[1:]}" for name in "asin acos atan atan2 asinh acosh atanh".split()}
_NAMES = _ARCS | {"lgamma": "gammaln", "pow": "power", "degrees": "rad2deg", "radians": "deg2rad"}
_PARTIAL = "sqrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh asin acos acosh atanh fmod"
_TOTAL = "tanh atan atan2 asinh cbrt erf erfc fabs copysign degrees radians isnan isinf isfinite"
_COMPLEX = "sqrt exp log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"

_OF_NUMBERS: dict[Any, Function] = {
    builtins.int: integer,
    builtins.float: real,
    builtins.complex: _complex,
    builtins.round: _round,
    cmath.log: lambda z, *base: functools.reduce(
        operator.truediv, map(_of_complex("log"), (z, *base))
    ),
    cmath.phase: _of_complex("angle"),
    cmath.polar: lambda z: (_of_complex("abs")(z), _of_complex("angle")(z)),
    cmath.rect: lambda r, phi: _complex(r * np.cos(real(phi)), r * np.sin(real(phi))),
    **{getattr(cmath, x): _of_complex(_NAMES.get(x, x)) for x in _COMPLEX.split()},
    **{getattr(cmath, x): _of_complex(x) for x in ("isnan", "isinf", "isfinite")},
    math.log: _log,
    math.floor: _rounding(np.floor),
    math.ceil: _rounding(np.ceil),
    math.trunc: integer,
    math.isqrt: _isqrt,
    math.isclose: _isclose,
    math.hypot: _hypot,
    math.gamma: _gamma,
    math.gcd: lambda *args: integer(functools.reduce(np.gcd, args, 0)),
    math.lcm: lambda *args: integer(functools.reduce(np.lcm, args, 1)),
    **{getattr(math, x): _mathematical(_NAMES.get(x, x)) for x in f"{_PARTIAL} lgamma pow".split()},
    **{getattr(math, x): _mathematical(_NAMES.get(x, x), True) for x in _TOTAL.split()},
}

# These stand in if an argument is traced.
ON_TRACERS: dict[Any, Function] = {
    **{original: _following(original, form) for original, form in _OF_NUMBERS.items()},
    builtins.bool: branches.truth,
    builtins.len: _length,
    builtins.sum: _sum,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
}
# These always do, since an iterator may yield a traced value, and a print may be in a branch.
ALWAYS: dict[Any, Function] = {
    builtins.max: _extreme("maximum", max),
    builtins.min: _extreme("minimum", min),
    builtins.any: _any_or_all(True),
    builtins.all: _any_or_all(False),
    builtins.print: effects.print,
}
