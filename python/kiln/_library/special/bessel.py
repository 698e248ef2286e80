"""Bessel functions of any real order, by Temme's method.

Y and K are found at the order μ from -1/2 to 1/2 that differs from the wanted one by a whole
number, and at μ + 1: from a series below 2, and from a continued fraction above. Their recurrence
is stable upwards. J and I follow from a Wronskian, or from their own series.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kiln._library.common import as_array, select, where
from kiln._library.loops import for_each_element, repeat
from kiln._library.special.basics import (
    Fit,
    cos_pi,
    is_whole,
    parity,
    polynomial,
    sin_pi,
    with_slopes,
)
from kiln._library.special.gamma import reciprocal_series, rgamma
from kiln._library.table import Function
from kiln._tracing.trace import call

_SERIES_TERMS = 14
_LARGEST_ORDER = 1e7  # The recurrence makes a trip for each unit of the order.
_RESCALE = 2.0**500


def _sinh_ratio(x: Any) -> Any:
    return where(x == 0, 1, np.sinh(x) / x)


def _second_kind_near_zero(mu: Any, x: Any, is_modified: bool) -> tuple[Any, Any]:
    """K or Y at μ and μ + 1."""
    terms = reciprocal_series()
    even, odd = polynomial(terms[::2], mu * mu), polynomial(terms[1::2], mu * mu)
    logarithm = math.log(2) - np.log(x)
    power = 2.0**mu * x**-mu
    f = (even * _sinh_ratio(mu * logarithm) * logarithm - odd * (power + 1 / power) / 2) / np.sinc(
        mu
    )
    p, q = power / (2 * (even + mu * odd)), 1 / (2 * power * (even - mu * odd))
    mixing = 0 if is_modified else mu * np.pi**2 / 2 * np.sinc(mu / 2) ** 2
    factor, first, second = 1.0, f + mixing * q, p
    for k in range(1, _SERIES_TERMS):
        f, p, q = (k * f + p + q) / (k * k - mu * mu), p / (k - mu), q / (k + mu)
        factor = factor * (x * x * ((0.25 if is_modified else -0.25) / k))
        term = f + mixing * q
        first, second = first + factor * term, second + factor * (p - k * term)
    scale = 1 if is_modified else -2 / np.pi
    return scale * first, scale * second * 2 / x


def _first_kind_near_zero(order: Any, x: Any, is_modified: bool) -> Any:
    total = 1.0
    for k in range(_SERIES_TERMS, 0, -1):
        total = 1 + total * (x * x * (0.25 if is_modified else -0.25)) / (k * (k + order))
    return (x / 2) ** order * rgamma(order + 1) * total


class _Complex(NamedTuple):
    real: Any
    imag: Any


def _product(a: Any, b: Any) -> _Complex:
    return _Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _inverse(real: Any, imag: Any) -> _Complex:
    size = real * real + imag * imag
    return _Complex(real / size, -imag / size)


def _far_factors(mu: Any, z: _Complex, count: Any) -> tuple[_Complex, _Complex]:
    """K(z) exp(z) sqrt(2z / π) at μ and μ + 1, from the ratios of confluent functions."""

    def step(trip: Any, state: Any) -> Any:
        (ratio, total), k = state, count - trip
        later, own = (k + 0.5) ** 2 - mu * mu, ((k - 0.5) ** 2 - mu * mu) / k
        ratio = _inverse(2 * (k + z.real) - later * ratio.real, 2 * z.imag - later * ratio.imag)
        total = _product(ratio, total)
        return ratio, _Complex(1 + own * total.real, own * total.imag)

    zero = as_array(0.0)
    ratio, total = repeat(count, step, (_Complex(zero, zero), _Complex(zero + 1, zero)))
    first, weight = _inverse(*total), mu * mu - 0.25
    excess = _product(_Complex(mu + 0.5 + weight * ratio.real, weight * ratio.imag), _inverse(*z))
    return first, _product(first, _Complex(1 + excess.real, excess.imag))


def _exact_far_factor(order: int, unit: complex, t: Any) -> Any:
    """The same for NumPy's numbers and μ = 0, at z = 2 unit / t."""
    z, ratio, total = 2 * unit / t, 0, 1
    for k in range(300, 0, -1):
        ratio = 1 / (2 * (k + z) - (k + 0.5) ** 2 * ratio)
        total = 1 + (k - 0.5) ** 2 / k * ratio * total
    return (1 + order * (0.5 - ratio / 4) / z) / total


@functools.cache
def _far_fit(order: int, unit: complex, part: Function) -> Fit:
    return Fit(lambda t: part(_exact_far_factor(order, unit, t)), 26 if unit == 1 else 36)


def _oscillating(order: Any, x: Any, factor: _Complex) -> _Complex:
    """J + iY, from the far factor at -ix."""
    phase = _Complex(cos_pi(order / 2 + 0.25), -sin_pi(order / 2 + 0.25))
    wave = _product(_product(_Complex(np.cos(x), np.sin(x)), phase), factor)
    return _Complex(*(math.sqrt(2 / np.pi) / np.sqrt(x) * part for part in wave))


def _raised(mu: Any, count: Any, x: Any, pair: Any, sign: int) -> tuple[Any, Any, Any]:
    """From μ and μ + 1 to `count` orders higher; and the logarithm of a factor taken out."""

    def step(k: Any, state: Any) -> Any:
        low, high, scalings = state
        is_large = abs(high) > _RESCALE
        low, high = (where(is_large, y / _RESCALE, y) for y in (low, high))
        higher = where(np.isinf(high), high, 2 * (mu + k + 1) / x * high + sign * low)
        return high, higher, scalings + is_large

    low, high, scalings = repeat(count, step, (*pair, as_array(0)))
    return low, high, scalings * math.log(_RESCALE)


def _times_exp(x: Any, logarithm: Any) -> Any:
    half = np.exp(logarithm / 2)
    return x * half * half


def _next_ratio(order: Any, x: Any, count: Any, sign: int) -> Any:
    """Of J or I at the next order, to that at this one."""
    start = as_array(0.0, x.dtype)
    return repeat(count, lambda k, r: 1 / (2 * (order + count - k) / x + sign * r), start)


def _split(order: Any, x: Any) -> tuple[Any, Any]:
    is_valid = (order < np.inf) & (x > 0) & (x < np.inf)
    count = where(is_valid, np.rint(order), 0)
    message = "the order of a Bessel function must be below 1e7"
    return order - count, call(
        "check", np.minimum(count, _LARGEST_ORDER), count < _LARGEST_ORDER, message
    )


@for_each_element
def _j_and_y(order: Any, x: Any) -> tuple[Any, Any]:
    """For an order from 0 up, and x > 0."""
    mu, count = _split(order, x)
    is_far = x >= 2
    z = _Complex(0.0, -np.minimum(x, 1e100))
    factors = _far_factors(mu, z, where(is_far, np.ceil(350 / x) + 12, 0))
    low, high = (_oscillating(mu + i, x, factor) for i, factor in enumerate(factors))
    near = _second_kind_near_zero(mu, x, False)
    pair = where(is_far, low.imag, near[0]), where(is_far, high.imag, near[1])
    y, next_y, logarithm = _raised(mu, count, x, pair, -1)
    is_decaying = is_far & (order > x) & (count > 0)
    ratio = _next_ratio(order, x, where(is_decaying, np.ceil(8 * np.cbrt(x)) + 12, 0), -1)
    j = select(
        (is_decaying, _times_exp(2 / (np.pi * x) / (ratio * y - next_y), -logarithm)),
        (
            is_far,
            _raised(mu, where(is_far & ~is_decaying, count, 0), x, (low.real, high.real), -1)[0],
        ),
        _first_kind_near_zero(order, x, False),
    )
    return j, _times_exp(y, logarithm)


def _hankel_series(order: Any, x: Any) -> Any:
    series = 1.0
    for n in range(20, 0, -1):
        series = 1 - series * (4 * order * order - (2 * n - 1) ** 2) / (8 * n) / x
    return series


@for_each_element
def _i_and_k(order: Any, x: Any, shift: Any) -> tuple[Any, Any]:
    """I exp(-shift) and K exp(shift), for an order from 0 up, and x > 0."""
    mu, count = _split(order, x)
    is_far, is_asymptotic = x >= 2, x > 50 + order * order
    z = _Complex(np.minimum(x, 1e100), 0.0)
    factors = _far_factors(mu, z, where(is_far, np.ceil(180 / x) + 12, 0))
    near, root = _second_kind_near_zero(mu, x, True), math.sqrt(np.pi / 2) / np.sqrt(x)
    pair = [where(is_far, root * far.real, own) for far, own in zip(factors, near, strict=True)]
    k, next_k, logarithm = _raised(mu, count, x, pair, 1)
    logarithm = logarithm + (shift - where(is_far, x, 0))
    trips = np.ceil(np.sqrt(order * order + 45 * x) - order) + 12
    ratio = _next_ratio(order, x, where(is_far & ~is_asymptotic & (trips < 1e9), trips, 0), 1)
    i = select(
        (is_asymptotic, _times_exp(_hankel_series(order, x) * root / np.pi, x - shift)),
        (is_far, _times_exp(1 / (x * (next_k + ratio * k)), -logarithm)),
        _first_kind_near_zero(order, x, True) * np.exp(-shift),
    )
    return i, _times_exp(k, logarithm)


@for_each_element
def scaled_i_and_k_of_complex(order: Any, z: Any) -> tuple[Any, Any]:
    """I exp(-z) and K exp(z), for an order from 0 up, in the right half-plane."""
    size = abs(z)
    mu, count = _split(order, size)
    is_far, is_asymptotic = size >= 2, size > 50 + order * order
    bounded = _Complex(*(np.clip(part, -1e100, 1e100) for part in (z.real, z.imag)))
    factors = _far_factors(mu, bounded, where(is_far, np.ceil(350 / size) + 12, 0))
    near, root = _second_kind_near_zero(mu, z, True), math.sqrt(np.pi / 2) / np.sqrt(z)
    pair = [
        where(is_far, root * call("complex", *far), own * np.exp(z))
        for far, own in zip(factors, near, strict=True)
    ]
    k, next_k, logarithm = _raised(mu, count, z, pair, 1)
    trips = np.ceil(np.maximum(size - order, 0) + np.sqrt(45 * size)) + 12
    ratio = _next_ratio(order, z, where(is_far & ~is_asymptotic & (trips < 1e9), trips, 0), 1)
    # Near the imaginary axis, the wave that decays counts as much as the one that grows.
    phase = call("complex", -sin_pi(order), where(z.imag < 0, -1, 1) * cos_pi(order))
    waves = _hankel_series(order, z) + phase * np.exp(-2 * z) * _hankel_series(order, -z)
    i = select(
        (is_asymptotic, waves * root / np.pi),
        (is_far, _times_exp(1 / (z * (next_k + ratio * k)), -logarithm)),
        _first_kind_near_zero(order, z, True) * np.exp(-z),
    )
    return i, _times_exp(k, logarithm)


def _times(weight: Any, value: Any) -> Any:
    return where(weight == 0, 0, weight * value)


def first_kind_at_zero(order: Any) -> Any:
    return select((order == 0, 1), ((order > 0) | is_whole(order), 0), np.inf * rgamma(order + 1))


def _first_kind(order: Any, x: Any, value: Any) -> Any:
    """From its value at |x|."""
    value = where(x == 0, first_kind_at_zero(order), value)
    return where(x < 0, where(is_whole(order), parity(order) * value, np.nan), value)


def _neighbours(function: Function, order: Any, x: Any, sign: int) -> Any:
    return (function(order - 1, x) + sign * function(order + 1, x)) / 2


def _jv_slope(f: Any, order: Any, x: Any) -> Any:
    return _neighbours(jv, order, x, -1)


@with_slopes(None, _jv_slope)
def jv(order: Any, x: Any) -> Any:
    j, y = _j_and_y(abs(order), abs(x))
    reflected = _times(cos_pi(order), j) + _times(sin_pi(order), y)
    return _first_kind(order, x, where(order < 0, reflected, j))


def _yv_slope(f: Any, order: Any, x: Any) -> Any:
    return _neighbours(yv, order, x, -1)


@with_slopes(None, _yv_slope)
def yv(order: Any, x: Any) -> Any:
    j, y = _j_and_y(abs(order), x)
    j, y = where(x == 0, order == 0, j), where((x == 0) & (order == order), -np.inf, y)
    return where(order < 0, _times(cos_pi(order), y) - _times(sin_pi(order), j), y)


def _modified_first(order: Any, x: Any, shift: Any) -> Any:
    i, k = _i_and_k(abs(order), abs(x), shift)
    reflected = i - _times(2 / np.pi * sin_pi(order), _times_exp(k, -2 * shift))
    return _first_kind(order, x, where(order < 0, reflected, i))


def _iv_slope(f: Any, order: Any, x: Any) -> Any:
    return _neighbours(iv, order, x, 1)


@with_slopes(None, _iv_slope)
def iv(order: Any, x: Any) -> Any:
    return _modified_first(order, x, 0.0)


def _ive_slope(f: Any, order: Any, x: Any) -> Any:
    return _neighbours(ive, order, x, 1) - np.sign(x) * f


@with_slopes(None, _ive_slope)
def ive(order: Any, x: Any) -> Any:
    return _modified_first(order, x, abs(x))


def _kv_slope(f: Any, order: Any, x: Any) -> Any:
    return -_neighbours(kv, order, x, 1)


@with_slopes(None, _kv_slope)
def kv(order: Any, x: Any) -> Any:
    value = _i_and_k(abs(order), x, 0.0)[1]
    return select((np.isnan(order), np.nan), (x == 0, np.inf), (x == np.inf, 0), value)


def _kve_slope(f: Any, order: Any, x: Any) -> Any:
    return f - _neighbours(kve, order, x, 1)


@with_slopes(None, _kve_slope)
def kve(order: Any, x: Any) -> Any:
    return where((x == 0) & (order == order), np.inf, _i_and_k(abs(order), x, x)[1])


# The orders 0 and 1 need no loops, since their far factors can be fitted.
def _fitted_wave(order: int, x: Any) -> _Complex:
    factor = _Complex(*(_far_fit(order, -1j, part)(2 / x) for part in (np.real, np.imag)))
    return _oscillating(as_array(float(order)), x, factor)


def _fitted_j(order: int, x: Any) -> Any:
    terms = (
        (-0.25) ** k / math.factorial(k) / math.factorial(k + order) for k in range(_SERIES_TERMS)
    )
    near = polynomial(terms, x * x) * (x / 2) ** order
    return where(abs(x) < 2, near, _fitted_wave(order, abs(x)).real * np.sign(x) ** order)


def _fitted_y(order: int, x: Any) -> Any:
    near = _second_kind_near_zero(as_array(0.0), x, False)[order]
    return select((x == 0, -np.inf), (x < 2, near), _fitted_wave(order, x).imag)


def _fitted_k(order: int, x: Any, is_scaled: bool) -> Any:
    near = _second_kind_near_zero(as_array(0.0), x, True)[order]
    far = _far_fit(order, 1, np.real)(2 / x) * np.sqrt(np.pi / 2 / x)
    near, far = (near * np.exp(x), far) if is_scaled else (near, far * np.exp(-x))
    return select((x == 0, np.inf), (x < 2, near), far)


j0: Function = with_slopes(lambda f, x: -j1(x))(lambda x: _fitted_j(0, x))
j1: Function = with_slopes(lambda f, x: where(x == 0, 0.5, j0(x) - f / x))(
    lambda x: _fitted_j(1, x)
)
y0: Function = with_slopes(lambda f, x: -y1(x))(lambda x: _fitted_y(0, x))
y1: Function = with_slopes(lambda f, x: y0(x) - f / x)(lambda x: _fitted_y(1, x))
k0: Function = with_slopes(lambda f, x: -k1(x))(lambda x: _fitted_k(0, x, False))
k1: Function = with_slopes(lambda f, x: -k0(x) - f / x)(lambda x: _fitted_k(1, x, False))
k0e: Function = with_slopes(lambda f, x: f - k1e(x))(lambda x: _fitted_k(0, x, True))
k1e: Function = with_slopes(lambda f, x: f - k0e(x) - f / x)(lambda x: _fitted_k(1, x, True))
