"""Series, fits and derivatives, for the special functions."""

import functools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from kiln._custom_derivatives import custom_jvp
from kiln._library.common import as_array, zeros
from kiln._library.table import Function
from kiln._tracing import refusals

EPS = float(np.finfo(np.float64).eps)


def polynomial(coefficients: Iterable[float], x: Any) -> Any:
    """From the constant term up."""
    return functools.reduce(lambda total, term: total * x + term, reversed(list(coefficients)))


@functools.cache
def bernoulli(n: int) -> Fraction:
    earlier = (math.comb(n + 1, k) * bernoulli(k) for k in range(n))
    return -sum(earlier, Fraction()) / (n + 1) if n else Fraction(1)


class Fit:
    """A Chebyshev series for a function on (0, 1), made when it is first used."""

    def __init__(self, function: Function, count: int) -> None:
        self._function = function
        self._count = count

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        # Long doubles keep the rounding of the samples out of the coefficients.
        angles = (np.arange(self._count) + 0.5) * np.arccos(np.longdouble(-1)) / self._count
        samples = self._function((np.cos(angles) + 1) / 2)
        terms = np.cos(np.arange(self._count)[:, None] * angles) @ samples * 2 / self._count
        return [float(term) for term in terms]

    def __call__(self, x: Any) -> Any:
        twice, now, before = 4 * x - 2, 0.0, 0.0
        for term in self._coefficients[:0:-1]:
            now, before = twice * now - before + term, now
        return twice / 2 * now - before + self._coefficients[0] / 2


def is_whole(x: Any) -> Any:
    return (x == np.floor(x)) & np.isfinite(x)


def is_pole(x: Any) -> Any:
    """Of the gamma function."""
    return is_whole(x) & (x <= 0)


def parity(n: Any) -> Any:
    """(-1) ** n, for a whole n."""
    return 1 - 2 * (n - 2 * np.floor(n / 2))


def sin_pi(x: Any) -> Any:
    return parity(np.rint(x)) * np.sin(np.pi * (x - np.rint(x)))


def cos_pi(x: Any) -> Any:
    return parity(np.rint(x)) * np.sin(np.pi * (0.5 - abs(x - np.rint(x))))


def _refusing_derivatives(name: str) -> Function:
    def refuse(primals: Any, tangents: Any) -> Any:
        raise refusals.TracingError(
            f"{name} has no derivative in its order or parameters: use kiln.stop_gradient on them"
        )

    unchanged = custom_jvp(lambda x: x)
    unchanged.defjvp(refuse)
    return unchanged


def with_slopes(*slopes: Function | None) -> Callable[[Function], Function]:
    """A decorator. Each slope takes the result and the operands; None refuses that derivative."""

    def decorate(function: Function) -> Function:
        ruled, fixed = custom_jvp(function), _refusing_derivatives(function.__name__.lstrip("_"))

        @ruled.defjvp
        def rule(primals: Any, tangents: Any) -> Any:
            result = ruled(*primals)
            pairs = zip(slopes, tangents, strict=True)
            terms = [f(result, *primals) * t for f, t in pairs if f and t.value.constant != 0]
            return result, sum(terms, zeros(result.shape, result.dtype))

        @functools.wraps(function)
        def apply(*operands: Any) -> Any:
            pairs = zip(slopes, (as_array(x, np.float64) for x in operands), strict=True)
            return ruled(*(x if slope else fixed(x) for slope, x in pairs))

        return apply

    return decorate
