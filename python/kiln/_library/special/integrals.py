"""Exponential, trigonometric, elliptic and error integrals."""

import math
from typing import Any

import numpy as np

from kiln._library.common import select, where
from kiln._library.special.basics import (
    EPS,
    Fit,
    bernoulli,
    cos_pi,
    polynomial,
    sin_pi,
    with_slopes,
)
from kiln._library.special.gamma import digamma
from kiln._library.table import Function
from kiln._tracing.trace import call

_STEP = 0.5  # The trapezoidal rule for a Gaussian then errs by exp(-π² / step²).
_NODES = range(-13, 14)


def _exponential_fraction(n: Any, z: Any, count: int) -> Any:
    """exp(z) E_n(z), for traced numbers or NumPy's, which may be complex."""
    tail = 0.0
    for k in range(count, 0, -1):
        tail = k / (z + n + 2 * k - tail) * (n + k - 1)
    return 1 / (z + n - tail)


def _entire_part(x: Any, count: int) -> Any:
    """The sum of x^k / (k k!)."""
    return x * polynomial((1 / (k * math.factorial(k)) for k in range(1, count)), x)


_FAR_EXP1 = Fit(lambda t: _exponential_fraction(1, 1 / t, 200) / t, 42)


@with_slopes(lambda f, x: -np.exp(-x) / x)
def exp1(x: Any) -> Any:
    near = -np.euler_gamma - np.log(x) - _entire_part(-x, 20)
    return where(x > 1, _FAR_EXP1(1 / x) / x * np.exp(-x), near)


@with_slopes(lambda f, x: np.exp(x) / x)
def expi(x: Any) -> Any:
    half = np.exp(x / 2)
    far = polynomial((float(math.factorial(k)) for k in range(40)), 1 / x) / x * half * half
    near = np.euler_gamma + np.log(x) + _entire_part(x, 125)
    return select((x < 0, -exp1(-x)), (x == np.inf, x), (x > 42, far), near)


def _expn_slope(f: Any, n: Any, x: Any) -> Any:
    return where(n < 1, -f * (1 + 1 / x), -expn(n - 1, x))


@with_slopes(None, _expn_slope)
def expn(n: Any, x: Any) -> Any:
    n, near, term = np.trunc(n), 0.0, 1.0
    special = digamma(n) - np.log(x)
    for k in range(20):
        near, term = near + term * where(n == k + 1, special, 1 / (n - 1 - k)), term * x / -(k + 1)
    return select(
        (~(n >= 0) | ~(x >= 0), np.nan),
        (x == 0, where(n > 1, 1 / (n - 1), np.inf)),
        (n == 0, np.exp(-x) / x),
        (x > 1, np.exp(-x) * _exponential_fraction(n, x, 100)),
        near,
    )


def _far_pair(function: Function) -> tuple[Fit, Fit]:
    return Fit(lambda t: function(t).real, 38), Fit(lambda t: function(t).imag, 38)


_FAR_SICI = _far_pair(lambda t: _exponential_fraction(1, 2j / t, 300) * 2j / t)


def _sine_and_cosine_integrals(x: Any) -> tuple[Any, Any]:
    size = abs(x)
    terms = [(-1) ** (k // 2) / (k * math.factorial(k)) for k in range(1, 26)]
    f, g = (fit(2 / size) / size for fit in _FAR_SICI)
    sine, cosine = (where(size == np.inf, 0, wave(size)) for wave in (np.sin, np.cos))
    near = np.euler_gamma + np.log(size) + x * x * polynomial(terms[1::2], x * x)
    return (
        where(
            size < 2,
            x * polynomial(terms[::2], x * x),
            np.sign(x) * (np.pi / 2 - f * cosine - g * sine),
        ),
        select((x == -np.inf, np.nan), (size < 2, near), f * sine - g * cosine),
    )


sine_integral = with_slopes(lambda f, x: np.sinc(x / np.pi))(
    lambda x: _sine_and_cosine_integrals(x)[0]
)
cosine_integral = with_slopes(lambda f, x: np.cos(x) / x)(
    lambda x: _sine_and_cosine_integrals(x)[1]
)

# The integral of exp(iπt²/2) from x up is x E_½(z) / 2, for z = -iπx²/2.
_FAR_FRESNEL = _far_pair(lambda t: _exponential_fraction(0.5, -2j / t, 300) * -2j / t)


def _fresnel_integrals(x: Any) -> tuple[Any, Any]:
    angle = np.pi / 2 * x * x
    terms = [(-1) ** (k // 2) / ((2 * k + 1) * math.factorial(k)) for k in range(26)]
    real, imag = (fit(2 / angle) / (np.pi * abs(x)) for fit in _FAR_FRESNEL)
    sine, cosine = (where(abs(x) > 1e17, 0, wave(x * x / 2)) for wave in (sin_pi, cos_pi))
    far = 0.5 - (real * cosine - imag * sine), 0.5 + (real * sine + imag * cosine)
    near = angle * polynomial(terms[1::2], angle * angle), polynomial(terms[::2], angle * angle)
    return where(angle < 2, x * near[0], np.sign(x) * far[0]), where(
        angle < 2, x * near[1], np.sign(x) * far[1]
    )


fresnel_sine = with_slopes(lambda f, x: sin_pi(x * x / 2))(lambda x: _fresnel_integrals(x)[0])
fresnel_cosine = with_slopes(lambda f, x: cos_pi(x * x / 2))(lambda x: _fresnel_integrals(x)[1])


def _gaussian_sum(x: Any, weight: Function) -> Any:
    """The integral of exp(-t²) weight(x - t), by nodes between two of which x lies midway."""
    offset = x - _STEP * np.floor(x / _STEP) - _STEP / 2
    nodes = (offset + _STEP * k for k in _NODES)
    return _STEP * sum(np.exp(-t * t) * weight(x - t) for t in nodes)


@with_slopes(lambda f, x: 1 - 2 * x * f)
def dawsn(x: Any) -> Any:
    terms = ((-2) ** k / math.prod(range(1, 2 * k + 2, 2)) for k in range(20))
    middle = _gaussian_sum(x, np.reciprocal) / (2 * math.sqrt(np.pi))
    return select((abs(x) < 1, x * polynomial(terms, x * x)), (abs(x) > 1e9, 0.5 / x), middle)


def faddeeva(x: Any, y: Any) -> Any:
    """exp(-z²) erfc(-iz) at z = x + iy, for y from 0 up."""
    real = _gaussian_sum(x, lambda d: y / (d * d + y * y)) / np.pi
    imag = _gaussian_sum(x, lambda d: d / (d * d + y * y)) / np.pi
    # The rule misses the pole's residue, while that is near the axis.
    residue = 2 * np.exp(y * y - x * x) / (1 + np.exp(2 * np.pi / _STEP * y))
    residue, angle = (where(y < np.pi / _STEP, part, 0) for part in (residue, 2 * x * y))
    return call("complex", real + residue * np.cos(angle), imag - residue * np.sin(angle))


def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    real = faddeeva(*(y / (math.sqrt(2) * sigma) for y in (x, gamma))).real
    size = np.hypot(x, gamma)
    real = call("check", real, ~((sigma < 0) | (gamma < 0)), "a width must not be negative")
    return select(
        (np.isnan(x) | np.isnan(sigma + gamma), np.nan),
        ((size == 0) & (sigma == 0), np.inf),
        (np.isinf(size) | np.isinf(sigma), 0),
        (size > 1e9 * sigma, gamma / size / size / np.pi),
        real / (math.sqrt(2 * np.pi) * sigma),
    )


@with_slopes(lambda f, x: where(x == 1, -1, np.log(x) / (1 - x)))
def spence(x: Any) -> Any:
    """The dilogarithm of 1 - x, by its series in log(x), after two reflections."""
    y = where(x > 2, 1 / x, x)
    u = -where(y < 0.5, np.log1p(-y), np.log(y))
    terms = (float(bernoulli(k) / math.factorial(k + 1)) for k in range(0, 20, 2))
    series = u * polynomial(terms, u * u) - u * u / 4
    value = where(y < 0.5, np.pi**2 / 6 + call("xlogy", u, y) - series, series)
    return select((np.isinf(x), np.nan), (x > 2, -(np.log(x) ** 2) / 2 - value), value)


def complete_elliptic(m: Any, complement: Any) -> tuple[Any, Any]:
    """K and E, by the arithmetic-geometric mean. `complement` is 1 - m."""
    a, b, loss = 1.0, np.sqrt(complement), m / 2
    for k in range(12):
        # Once the means agree, their difference is only rounding.
        gap = where(abs(a - b) > 4 * EPS * a, (a - b) / 2, 0)
        a, b, loss = (a + b) / 2, np.sqrt(a * b), loss + 2.0**k * gap * gap
    first = select((complement == 0, np.inf), (complement == np.inf, 0), np.pi / (a + b))
    return first, select((complement == 0, 1), (complement == np.inf, np.inf), first * (1 - loss))


def _owens_integral(h: Any, a: Any) -> Any:
    """For `a` from 0 to 1, by half of a Gauss-Legendre rule. Past 9 / h nothing is left."""
    reach, total = np.minimum(a, 9 / h), 0.0
    for node, weight in np.transpose(np.polynomial.legendre.leggauss(48))[24:].tolist():
        square = (reach * node) ** 2
        total = total + weight * np.exp(-0.5 * np.minimum(h, 40) ** 2 * square) / (1 + square)
    return total * reach * np.exp(-h * h / 2) / (2 * np.pi)


@with_slopes(
    lambda _, h, a: -np.exp(-h * h / 2) * call("erf", a * h / 2**0.5) / (8 * np.pi) ** 0.5,
    lambda _, h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi * (1 + a * a)),
)
def owens_t(h: Any, a: Any) -> Any:
    h, slope = abs(h), abs(a)
    far = where(h == 0, 0, slope * h)
    found = _owens_integral(where(slope > 1, far, h), np.minimum(slope, 1 / slope))
    first, second = call("ndtr", -h), call("ndtr", -far)
    return np.sign(a) * where(slope > 1, (first + second) / 2 - first * second - found, found)
