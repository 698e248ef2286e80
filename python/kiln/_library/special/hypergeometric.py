"""The hypergeometric functions 1F1 and 2F1.

Each sum also adds up the sizes of its terms. Where those cancel too far, the call fails.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kiln._library.common import as_array, select, where
from kiln._library.loops import for_each_element, repeat_while
from kiln._library.special.basics import EPS, is_pole, with_slopes
from kiln._library.special.gamma import gammaln, gammasgn
from kiln._library.table import Function
from kiln._tracing.trace import call

_MOST_TERMS = 200_000
_MOST_STEPS = 1800  # Enough to reach any finite number.
_RESCALE = 2.0**500
_MOST_CANCELLED = 1e7


class _Sum(NamedTuple):
    total: Any
    size: Any  # The sum of the terms' sizes; infinite if there were too many.
    moment: Any  # The sum of k times term k.
    logarithm: Any  # Of a factor that was taken out of them all.


def _series(ratio: Function, least: Any, dtype: Any = np.float64) -> _Sum:
    """The first term is 1. Before term `least` they may grow again, however small they are."""

    def step(k: Any, state: Any) -> Any:
        term, sums, scalings, _ = state
        term = term * ratio(k)
        sums = sums[0] + term, sums[1] + abs(term), sums[2] + (k + 1) * term
        is_open = (abs(term) * (k + 1) > EPS / 16 * sums[1]) | ((k < least) & (abs(term) > 0))
        is_large = sums[1] > _RESCALE
        term, *sums = (where(is_large, x / _RESCALE, x) for x in (term, *sums))
        return term, tuple(sums), scalings + is_large, is_open

    one = as_array(1.0, dtype)
    start = one, (one, one.real, one * 0), as_array(0), as_array(True)
    _, sums, scalings, is_open = repeat_while(lambda state: state[3], step, start, _MOST_TERMS)
    return _Sum(sums[0], where(is_open, np.inf, sums[1]), sums[2], scalings * math.log(_RESCALE))


def _trusted(name: str, total: Any, size: Any, logarithm: Any, is_used: Any) -> Any:
    """Near a zero of the function, an error that is small beside 1 will do."""
    is_lost = (size > _MOST_CANCELLED * abs(total)) & (
        np.log(size / _MOST_CANCELLED) + logarithm > 0
    )
    message = f"{name} would lose its accuracy at these parameters: call SciPy's by kiln.callback"
    half = np.exp(logarithm / 2)
    return call("check", total * half * half, ~(is_used & (is_lost | (size == np.inf))), message)


def _ends_before(a: Any, c: Any) -> Any:
    """Whether a series with `a` above and `c` below ends before it divides by zero."""
    return is_pole(a) & (a >= c)


def _quotient(above: Any, below: Any) -> Any:
    return where(above == 0, 0, above / below)


@for_each_element
def _confluent(a: Any, b: Any, x: Any) -> Any:
    is_singular = is_pole(b) & ~(_ends_before(a, b) & (a < 0))
    is_used = np.isfinite(a + b + x) & ~is_singular
    # Kummer's transformation makes the terms positive, at least from some point on.
    flips = (x < 0) & ~is_pole(a)
    is_far = flips & ~is_pole(b - a) & (-x > 200 + 4 * (abs(a) + 1) * (abs(a - b) + 1))
    top, z = where(flips, b - a, a), where(is_used, where(flips, -x, x), 0)

    def ratio(k: Any) -> Any:
        far = (a + k) * (a - b + 1 + k) / z
        return where(is_far, far, _quotient((top + k) * z, b + k)) / (k + 1)

    found = _series(ratio, where(is_far, 0, np.maximum(z, -b)))
    far = gammaln(b) - gammaln(b - a) - a * np.log(z)
    logarithm = found.logarithm + select((is_far, far), (flips, x), 0)
    total = found.total * where(is_far, gammasgn(b) * gammasgn(b - a), 1)
    value = _trusted("hyp1f1", total, found.size, logarithm, is_used)
    limit = where((x == np.inf) & (a > 0) & (b > 0), np.inf, np.nan)
    return select(
        (is_used, value), (np.isnan(a + b + x), np.nan), (is_singular, np.inf), (a == 0, 1), limit
    )


def _confluent_slope(f: Any, a: Any, b: Any, x: Any) -> Any:
    return where(a == 0, 0, a / b * hyp1f1(a + 1, b + 1, x))


@with_slopes(None, None, _confluent_slope)
def hyp1f1(a: Any, b: Any, x: Any) -> Any:
    return _confluent(a, b, x)


class _Place(NamedTuple):
    rest: Any  # 1 - z, which keeps its digits near 1.
    value: Any
    slope: Any  # Times `rest`.
    size: Any  # What bounds the rounding errors, as in a _Sum.


def _moved(a: Any, b: Any, c: Any, start: _Place, gap: Any) -> Any:
    """Follows the differential equation straight to 1 - `gap`, in Taylor steps of half the radius.

    Unlike the formulas that connect 0 to 1, this has no special case where c - a - b is whole.
    """

    def step(_: Any, state: Any) -> Any:
        rest, value, slope, size = state
        reach = np.minimum(abs(rest), abs(1 - rest)) / 2
        later = where(abs(gap - rest) <= reach, gap, rest + np.sign(gap - rest) * reach)
        z, h = 1 - rest, 1 - later / rest

        def add(n: Any, sums: Any) -> Any:
            before, term, total, moment, size = sums
            pull = ((1 - 2 * z) * n + c - (a + b + 1) * z) * (n + 1) * term
            new = ((n + a) * (n + b) * before * (h * rest) - pull) * h / (z * (n + 1) * (n + 2))
            return term, new, total + new, moment + (n + 2) * new, size + abs(new)

        def is_open(sums: Any) -> Any:
            return abs(sums[0]) + abs(sums[1]) > EPS / 256 * sums[4]

        first = value, slope * h, value + slope * h, slope * h, abs(value) + abs(slope * h)
        *_, total, moment, own = repeat_while(is_open, add, first, _MOST_TERMS)
        # An earlier error grows at least as the solution does.
        return _Place(
            later,
            total,
            moment / h * (later / rest),
            own + size * np.maximum(abs(total) / (abs(value) + abs(slope)), 1),
        )

    return repeat_while(lambda place: place.rest != gap, step, start, _MOST_STEPS)


def _at_one(a: Any, b: Any, c: Any) -> Any:
    above, below = (c, c - a - b), (c - a, c - b)
    logarithm = sum(map(gammaln, above)) - sum(map(gammaln, below))
    value = math.prod(map(gammasgn, (*above, *below))) * np.exp(logarithm)
    return select((c - a - b <= 0, np.inf), (is_pole(c - a) | is_pole(c - b), 0), value)


def _gauss_series(a: Any, b: Any, c: Any, z: Any) -> _Sum:
    return _series(lambda k: _quotient((a + k) * (b + k) * z, (c + k) * (k + 1)), -c, z.dtype)


def _is_singular(a: Any, b: Any, c: Any) -> Any:
    return is_pole(c) & ~_ends_before(a, c) & ~_ends_before(b, c)


@for_each_element
def _gauss(a: Any, b: Any, c: Any, x: Any) -> Any:
    is_singular = _is_singular(a, b, c)
    # There the value is a matter of convention.
    is_doubtful = is_pole(c) & ((a == c) | (b == c))
    is_doubtful |= (x >= 1) & (is_pole(c - a) | is_pole(c - b)) & ~is_pole(a) & ~is_pole(b)
    x = call("check", x, ~is_doubtful, "hyp2f1 is degenerate here: call SciPy's by kiln.callback")
    is_polynomial = is_pole(a) | is_pole(b)
    is_used = np.isfinite(a + b + c + x) & ~is_singular & (is_polynomial | (x < 1))
    at_one = _at_one(a, b, c)
    # Euler's transformation may make a polynomial, and Pfaff's takes a negative x into (0, 1).
    turns = ~is_polynomial & (is_pole(c - a) | is_pole(c - b))
    logarithm = where(turns, (c - a - b) * np.log1p(-x), 0)
    a, b, is_polynomial = where(turns, c - a, a), where(turns, c - b, b), is_polynomial | turns
    flips = (x < 0) & ~is_polynomial
    a, b = np.minimum(a, b), where(flips, c - np.maximum(a, b), np.maximum(a, b))
    logarithm = logarithm - where(flips, a * np.log1p(-x), 0)
    z, gap = where(flips, x / (x - 1), x), where(flips, 1 / (1 - x), 1 - x)
    is_near = is_used & ~is_polynomial & (z > 0.9)
    z = select((~is_used, 0), (is_near, 0.5), z)
    found = _gauss_series(a, b, c, z)
    start = _Place(as_array(0.5), found.total, found.moment, found.size)
    end = _moved(a, b, c, start, where(is_near, gap, 0.5))
    value = _trusted("hyp2f1", end.value, end.size, logarithm + found.logarithm, is_used)
    is_undefined = np.isnan(a + b + c + x) | (x == -np.inf)
    return select(
        (is_used, value),
        (x == 0, 1),
        (is_undefined, np.nan),
        ((x == 1) & ~is_singular, at_one),
        np.inf,
    )


def _gauss_slope(f: Any, a: Any, b: Any, c: Any, x: Any) -> Any:
    return where(a * b == 0, 0, a * b / c * hyp2f1(a + 1, b + 1, c + 1, x))


@with_slopes(None, None, None, _gauss_slope)
def hyp2f1(a: Any, b: Any, c: Any, x: Any) -> Any:
    return _gauss(a, b, c, x)


@for_each_element
def hyp2f1_of_complex(a: Any, b: Any, c: Any, z: Any) -> Any:
    """On the cut, the sign of the imaginary zero tells the side."""
    is_singular, is_polynomial = _is_singular(a, b, c), is_pole(a) | is_pole(b)
    is_finite = np.isfinite(a + b + c + z)
    is_used = is_finite & ~is_singular & (is_polynomial | (z != 1))
    at_one = _at_one(a, b, c)
    # A solution that decays faster than the others cannot be followed, but Euler's makes it finite.
    turns = ~is_polynomial & (is_pole(c - a) | is_pole(c - b))
    logarithm = where(turns, (c - a - b) * np.log(call("complex", 1 - z.real, -z.imag)), 0)
    a, b = where(turns, c - a, a), where(turns, c - b, b)
    is_far = is_used & ~is_polynomial & ~turns & (abs(z) > 0.5)
    near = select((is_far, np.sign(z) / 2), (is_used, z), 0)
    found = _gauss_series(a, b, c, near)
    place = _Place(1 - near, found.total, found.moment * (1 - near) / near, found.size)
    gap = where(is_far, 1 - z, place.rest)
    detour = where(is_far & (z.real > 1), -0.75j * np.copysign(1, z.imag), gap)
    end = _moved(a, b, c, _moved(a, b, c, place, detour), gap)
    value = _trusted("hyp2f1", end.value, end.size, logarithm.real + found.logarithm, is_used)
    value = value * np.exp(1j * logarithm.imag)
    return select(
        (is_used, value), (z == 0, 1), (~is_finite, np.nan), (is_singular, np.inf), at_one
    )
