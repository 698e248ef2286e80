"""The special functions whose last operand SciPy lets be complex. Orders and parameters are real.

Errors are relative to the size of the result, and not to each of its parts.
"""

import math
from typing import Any

import numpy as np

from kiln._library.common import select, where
from kiln._library.special import bessel, gamma, hypergeometric, integrals
from kiln._library.special.basics import bernoulli, cos_pi, is_pole, parity, polynomial, sin_pi
from kiln._library.table import Function
from kiln._tracing.trace import call

_UNDEFINED = complex(np.nan, np.nan)


def _erf(z: Any) -> Any:
    sign = where(z.real < 0, -1, 1)
    right = sign * z
    square = call("complex", (z.real - z.imag) * (z.real + z.imag), 2 * z.real * z.imag)
    tail = np.exp(-square) * integrals.faddeeva(-right.imag, right.real)
    terms = ((-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19))
    near = 2 / math.sqrt(np.pi) * z * polynomial(terms, square)
    return where(abs(z) < 1, near, sign * where(square.real > 800, 1, 1 - tail))


def _raised(z: Any) -> tuple[Any, Any, list[Any]]:
    """Whether z is reflected; where Stirling's series holds; and the steps to that, or ones."""
    reflects = z.real < 0.5
    right = where(reflects, 1 - z, z)
    steps = where(abs(right) < gamma.LEAST_STIRLING, np.ceil(gamma.LEAST_STIRLING - right.real), 0)
    passed = [(k < steps, right + k) for k in range(gamma.LEAST_STIRLING)]
    return reflects, right + steps, passed


def _is_pole(z: Any) -> Any:
    return (z.imag == 0) & is_pole(z.real)


def _gamma(z: Any) -> Any:
    reflects, far, passed = _raised(z)
    product = math.prod(where(is_step, step, 1) for is_step, step in passed)
    logarithm = (far - 0.5) * np.log(far) - far + gamma.stirling_error(far)
    # sin(πz) is taken as a large exponential, which joins the other, and a moderate factor.
    side, whole = _side(z), np.rint(z.real)
    angle = 1j * np.pi * side * (z - whole)
    factor = math.sqrt(2 * np.pi) * 1j * side * parity(whole) * product / np.expm1(2 * angle)
    half = np.exp(where(reflects, angle - logarithm, logarithm) / 2)
    value = where(reflects, factor, math.sqrt(2 * np.pi) / product) * half * half
    return where(_is_pole(z), _UNDEFINED, value)


def _digamma(z: Any) -> Any:
    reflects, far, passed = _raised(z)
    inverse = 1 / far
    series = polynomial((float(bernoulli(k) / k) for k in range(2, 16, 2)), inverse * inverse)
    value = np.log(far) - inverse * (0.5 + inverse * series)
    value = value - sum(where(is_step, 1 / step, 0) for is_step, step in passed)
    value = value - where(reflects, np.pi / np.tan(np.pi * (z - np.rint(z.real))), 0)
    return where(_is_pole(z), _UNDEFINED, value)


def _turn(halves: Any) -> Any:
    """exp(iπ halves)"""
    return call("complex", cos_pi(halves), sin_pi(halves))


def _side(z: Any) -> Any:
    return where(z.imag < 0, -1, 1)


def _first_kind(order: Any, z: Any) -> Any:
    """I(z) exp(-Re z), in the right half-plane."""
    i, k = bessel.scaled_i_and_k_of_complex(abs(order), z)
    weight = where(order < 0, -2 / np.pi * sin_pi(order), 0)
    value = i * np.exp(1j * z.imag) + where(weight == 0, 0, weight * k * np.exp(-z - z.real))
    return where(z == 0, bessel.first_kind_at_zero(order), value)


def _ive(order: Any, z: Any) -> Any:
    is_left = z.real < 0
    return _turn(where(is_left, _side(z) * order, 0)) * _first_kind(order, where(is_left, -z, z))


def _jv(order: Any, z: Any) -> Any:
    turned, half = call("complex", abs(z.imag), -_side(z) * z.real), np.exp(abs(z.imag) / 2)
    return _turn(_side(z) * order / 2) * _first_kind(order, turned) * half * half


def _kve(order: Any, z: Any) -> Any:
    is_left, order = z.real < 0, abs(order)
    i, k = bessel.scaled_i_and_k_of_complex(order, where(is_left, -z, z))
    left = _turn(-_side(z) * order) * k * np.exp(2 * z) - 1j * np.pi * _side(z) * i
    return select((z == 0, _UNDEFINED), (is_left, left), k)


# By SciPy's names.
FUNCTIONS: dict[str, Function] = {
    "erf": _erf,
    "gamma": _gamma,
    "psi": _digamma,
    "jv": _jv,
    "ive": _ive,
    "kve": _kve,
    "hyp2f1": hypergeometric.hyp2f1_of_complex,
}
