"""The gamma and zeta functions, and their kin."""

import functools
import math
from typing import Any

import numpy as np

from kiln._library.common import select, where
from kiln._library.special.basics import (
    bernoulli,
    is_pole,
    is_whole,
    parity,
    polynomial,
    sin_pi,
    with_slopes,
)
from kiln._tracing.trace import call

LEAST_STIRLING = 16
_ZETA_TERMS = 12  # Of the sum itself, and then of the Euler-Maclaurin correction.


def _hurwitz_sum(s: Any, q: Any) -> Any:
    """For q > 0. It takes NumPy's numbers as well as traced ones."""
    far = q + _ZETA_TERMS
    term = far**-s
    total = term * (far / (s - 1) + 0.5)
    term = term * s / far
    for k in range(2, 2 * _ZETA_TERMS, 2):
        total = total + term * float(bernoulli(k) / math.factorial(k))
        term = term * (s + k - 1) / far * (s + k) / far
    return sum(((q + k) ** -s for k in reversed(range(_ZETA_TERMS))), total)


@functools.cache
def reciprocal_series() -> list[float]:
    """The Taylor series of 1 / gamma(1 + x), enough of it for |x| up to a half."""
    zetas = [
        np.longdouble(np.euler_gamma),
        *(_hurwitz_sum(np.longdouble(k), 1) for k in range(2, 22)),
    ]
    terms = [np.longdouble(1)]
    for n in range(1, 22):
        terms.append(
            sum((-1) ** k * zetas[k] * terms[n - 1 - k] for k in range(n)) / np.longdouble(n)
        )
    return [float(term) for term in terms]


def stirling_error(x: Any) -> Any:
    terms = (float(bernoulli(k) / (k * (k - 1))) for k in range(2, 14, 2))
    return polynomial(terms, 1 / (x * x)) / x


def digamma(x: Any) -> Any:
    return call("digamma", x)


def gammaln(x: Any) -> Any:
    return call("gammaln", x)


@with_slopes(lambda f, x: f * digamma(x))
def gamma(x: Any) -> Any:
    """Small arguments step to 1, which makes the factorials exact."""
    nearest, size = np.rint(x), np.minimum(abs(x), 200)
    above = below = 1.0
    for k in range(LEAST_STIRLING + 1):
        above = above * where(k + 1 < nearest, x - (k + 1), 1)
        below = below * where(k <= -nearest, x + k, 1)
    near = above / (below * polynomial(reciprocal_series(), x - nearest))
    root = size ** (size / 2 - 0.25)
    part = math.sqrt(2 * np.pi) * np.exp(stirling_error(size)) * np.exp(-size) * root
    far = where(x > 0, part * root, -np.pi / (x * sin_pi(x) * part) / root)
    is_undefined = (is_pole(x) & (x != 0)) | (x == -np.inf)
    return select((is_undefined, np.nan), (x == 0, 1 / x), (size <= LEAST_STIRLING, near), far)


@with_slopes(lambda f, x: where(is_pole(x), parity(x) * gamma(1 - x), -f * digamma(x)))
def rgamma(x: Any) -> Any:
    return where(is_pole(x) | (x == -np.inf), 0, 1 / gamma(x))


def gammasgn(x: Any) -> Any:
    is_undefined = (is_pole(x) & (x != 0)) | ~(x > -np.inf)
    return select((is_undefined, np.nan), (x < 0, parity(np.floor(x))), np.copysign(1, x))


def _gamma_ratio(a: Any, m: Any) -> Any:
    top = a + m
    # Stirling's formula for both, with their large terms cancelled by hand.
    logarithm = (a - 0.5) * np.log1p(m / a) - m + stirling_error(top) - stirling_error(a)
    return select(
        (is_pole(a), 0),
        (is_pole(top), np.inf),
        (np.maximum(abs(a), abs(top)) < 170, gamma(top) / gamma(a)),
        (np.minimum(a, top) >= LEAST_STIRLING, np.exp(logarithm + m * np.log(top))),
        gammasgn(top) * gammasgn(a) * np.exp(gammaln(top) - gammaln(a)),
    )


@with_slopes(lambda f, a, m: f * (digamma(a + m) - digamma(a)), lambda f, a, m: f * digamma(a + m))
def poch(a: Any, m: Any) -> Any:
    cancels = is_pole(a + m) & is_whole(m) & (is_pole(a) | (abs(a) < 1e-8))
    ratio = _gamma_ratio(where(cancels, 1 - a - m, a), m) * where(cancels, parity(m), 1)
    return select((m == 0, 1), (np.isnan(a + m), np.nan), (a == np.inf, a**m), ratio)


def betaln(a: Any, b: Any) -> Any:
    """The builder's is accurate for positive parameters, so a negative one is reflected."""
    low, high = np.where(a < b, a, b), np.where(a < b, b, a)
    is_low_pole = (low <= 0) & (low == np.floor(low))
    # A pole of the numerator may cancel one of the denominator: B(a, b) = ±B(1 - a - b, b).
    cancels = (
        is_low_pole & (high == np.floor(high)) & (high > 0) & (1 - a - b > 0) & np.isfinite(low)
    )
    # B(a, b) B(1 - a, a + b) = π / (b sin πa).
    reflects = (low < 0) & (a + b > 0)
    first = np.where(cancels, 1 - a - b, np.where(reflects, 1 - low, low))
    result = call("betaln", first, np.where(reflects, a + b, high))
    sine = np.sin(np.pi * (low - np.rint(low)))
    result = np.where(reflects, np.log(np.pi / abs(sine)) - np.log(high) - result, result)
    result = np.where((high == np.inf) & np.isfinite(low), np.copysign(np.inf, -low), result)
    has_pole = is_low_pole | ((high <= 0) & (high == np.floor(high)))
    return np.where(has_pole & ~cancels, np.inf, result)[()]


@with_slopes(
    lambda f, a, b: f * (digamma(a) - digamma(a + b)),
    lambda f, a, b: f * (digamma(b) - digamma(a + b)),
)
def beta(a: Any, b: Any) -> Any:
    has_pole, logarithm = is_pole(a) | is_pole(b), betaln(a, b)
    signs = gammasgn(a) * gammasgn(b) * where(is_pole(a + b), 1, gammasgn(a + b))
    signs = where(has_pole, where(logarithm < np.inf, parity(np.maximum(a, b)), 1), signs)
    is_moderate = (abs(a) + abs(b) < 170) & ~has_pole
    return where(is_moderate, gamma(a) * rgamma(a + b) * gamma(b), signs * np.exp(logarithm))


@with_slopes(
    lambda f, n, k: f * (digamma(n + 1) - digamma(n - k + 1)),
    lambda f, n, k: f * (digamma(n - k + 1) - digamma(k + 1)),
)
def binom(n: Any, k: Any) -> Any:
    result = 1 / (n + 1) / beta(n - k + 1, k + 1)
    result = where(is_whole(n) & is_whole(k), np.rint(result), result)
    return select((is_pole(n + 1), np.nan), (k == 0, where(n == n, 1, n)), result)


def hurwitz_zeta(s: Any, q: Any) -> Any:
    """Below zero, the terms up to the first positive one are the difference of two sums."""
    fraction = q - np.floor(q)
    total = _hurwitz_sum(s, where(q < 0, fraction, q))
    whole_line = total + parity(s) * _hurwitz_sum(s, 1 - fraction)
    total = where(q < 0, whole_line - parity(s) * _hurwitz_sum(s, 1 - q), total)
    return select(
        (s < 1, np.nan),
        ((s == 1) | is_pole(q) | (q == -np.inf), np.inf),
        ((q < 0) & ~is_whole(s), np.nan),
        (q == np.inf, 0 * s),
        total,
    )


def riemann_zeta(s: Any) -> Any:
    reflects = s < -0.01
    total = _hurwitz_sum(np.minimum(where(reflects, 1 - s, s), 100), 1.0)
    size = np.exp(gammaln(1 - s) + (s - 1) * math.log(2 * np.pi))
    return where(
        reflects,
        where(is_whole(s / 2) & (size == np.inf), 0, 2 * sin_pi(s / 2) * size * total),
        total,
    )


def polygamma(n: Any, x: Any) -> Any:
    return where(n == 0, digamma(x), (-1.0) ** (n + 1) * gamma(n + 1) * hurwitz_zeta(n + 1, x))
