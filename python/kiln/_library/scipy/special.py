"""The functions of scipy.special that are not ufuncs."""

import math
from typing import Any

import numpy as np

from kiln._dtypes import is_inexact
from kiln._library.common import (
    as_array,
    as_float,
    check,
    dtype_of,
    never_scalar,
    pieces_of,
    result_type,
    where,
)
from kiln._library.special import gamma
from kiln._library.table import Function, named, scipy_special
from kiln._tracing import refusals
from kiln._tracing.trace import call, current


def _doubles(*operands: Any) -> list[Any]:
    return [as_array(x, np.float64) for x in operands]


@scipy_special
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: bool = False
) -> Any:
    dtype = result_type(*pieces_of([a] if b is None else [a, b]), 1.0)
    a = np.atleast_1d(as_array(a, dtype))
    if (isinstance(axis, tuple) and not axis) or dtype.kind == "c":
        raise refusals.unsupported("logsumexp over no axes, or of complex numbers")
    if b is None and not return_sign:
        return call("logsumexp", a, axis, keepdims=keepdims)
    a, b = np.broadcast_arrays(a, as_array(1 if b is None else b, dtype))
    largest = call("stop_gradient", np.max(a, axis, where=b != 0, keepdims=True, initial=-np.inf))
    shift = where(np.isfinite(largest), largest, 0)
    # A term with no weight counts for nothing, even if it overflows.
    weights = np.exp(a - shift)
    total = np.sum(where((b == 0) & ~np.isfinite(weights), 0, b * weights), axis, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total) + call("reshape", shift, total.shape)
    return (result, np.sign(total) if a.size else total - 1) if return_sign else result


def _normalising(name: str) -> Function:
    def normalise(x: Any, axis: Any = None) -> Any:
        x = as_array(x)
        x = check(x, x.size > 0, f"{name} needs some elements")
        if not is_inexact(x.dtype):  # SciPy subtracts in the integers' own dtype.
            shifted = x - x.max(axis, keepdims=True)
            total = np.exp(shifted).sum(axis, keepdims=True)
            return np.exp(shifted) / total if name == "softmax" else shifted - np.log(total)
        return call(name, x, axis)

    return normalise


@scipy_special
def _zeta(x: Any, q: Any = None) -> Any:
    given = pieces_of([x] if q is None else [x, q])
    function = gamma.riemann_zeta if q is None else gamma.hurwitz_zeta
    return as_array(function(*_doubles(*given)), dtype_of(named("scipy.special.zeta"), *given))


@scipy_special
def _polygamma(n: Any, x: Any) -> Any:
    dtype = dtype_of(named("scipy.special.polygamma"), as_array(n), as_array(x))
    if type(n) is int and n in (0, 1):
        result = call(("digamma", "trigamma")[n], as_array(x, dtype))
    else:
        result = gamma.polygamma(*_doubles(n, x))
    return never_scalar(as_array(result, dtype))


@scipy_special
def _multigammaln(a: Any, d: Any) -> Any:
    if d != int(d) or d < 1:
        raise ValueError("the dimension must be a positive integer")
    a = as_float(a)
    a = check(a, ~(a <= (d - 1) / 2), "multigammaln needs a > (d - 1) / 2")
    total = sum(call("gammaln", a - j / 2) for j in range(int(d)))
    return as_array(d * (d - 1) / 4 * math.log(np.pi) + total, np.float64)


@scipy_special
def _factorial(n: Any, *, extend: str = "zero") -> Any:
    if extend != "zero" or as_array(n).dtype == bool:
        raise refusals.unsupported("factorial of Booleans, or with extend=")
    n = current().array(n)
    if 0 in n.value.shape:
        return n
    result = where(n < 0, 0, named("scipy.special.gamma")(as_array(n) + 1)).astype(np.float64)
    return never_scalar(result) if isinstance(n, np.ndarray) else result


@scipy_special
def _comb(N: Any, k: Any, *, repetition: bool = False) -> Any:
    dtype = dtype_of(
        named("scipy.special.comb"), current().array(N), current().array(k), repetition=repetition
    )
    n, k = _doubles(N, k)
    if repetition:
        return as_array(where((k == 0) & (n >= 0), 1, gamma.binom(n + k - 1, k)), dtype)
    return as_array(where((k <= n) & (n >= 0) & (k >= 0), gamma.binom(n, k), 0), dtype)


scipy_special.add(
    softmax=_normalising("softmax"),
    log_softmax=_normalising("log_softmax"),
    softplus=lambda x: np.logaddexp(0, x),
)
