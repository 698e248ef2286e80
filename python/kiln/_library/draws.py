"""Random numbers that are drawn by rejection. Each element has a key and a loop of its own."""

import math
from typing import Any

import numpy as np

from kiln._custom_derivatives import custom_jvp
from kiln._library.common import as_array, check, where
from kiln._library.loops import for_each_element, repeat_while
from kiln._library.table import Function
from kiln._tracing.trace import call

_MOST_TRIES = 1000  # Each succeeds more often than not.
_LEAST_FOR_REJECTION = 10  # Of a mean. Below it, the masses are added up from 0.


def _fraction(bits: Any, dtype: Any = np.float64) -> Any:
    digits = np.finfo(dtype).nmant
    return ((bits >> (64 - digits)).astype(dtype) + 0.5) / 2.0**digits


def open_uniform(key: Any, shape: Any, dtype: Any = np.float64) -> Any:
    """Neither 0 nor 1, and symmetric about one half."""
    return _fraction(call("random.bits", key, shape, np.dtype(np.uint64)), dtype)


def _keys(key: Any, shape: Any) -> Any:
    return call("reshape", call("random.split", key, math.prod(shape)), shape)


def _first_accepted(key: Any, propose: Function, is_needed: Any) -> Any:
    """`propose` makes a value, and whether to accept it, from two uniform numbers."""

    def attempt(trip: Any, _: Any) -> Any:
        # A Gray code. With a counter that only rises, LLVM spends seconds on the cipher's sums.
        counters = (as_array(2 * (trip ^ trip >> 1) + i, np.uint64) for i in range(2))
        return propose(*(_fraction(call("threefry", key, counter)) for counter in counters))

    start = as_array(np.nan), ~as_array(is_needed)
    return repeat_while(lambda state: ~state[1], attempt, start, _MOST_TRIES)[0]


@for_each_element
def _gamma_from_one(key: Any, a: Any) -> Any:
    """Marsaglia and Tsang's method."""
    d = a - 1 / 3

    def propose(u: Any, v: Any) -> Any:
        x = call("ndtri", u)
        step = x / np.sqrt(9 * d)
        excess = step * (3 + step * (3 + step))
        return d + d * excess, np.log(v) < x * x / 2 + d * (np.log1p(excess) - excess)

    return _first_accepted(key, propose, a < np.inf)


@custom_jvp
def _as_gamma_draw(a: Any, x: Any) -> Any:
    return x


@_as_gamma_draw.defjvp
def _gamma_slope(primals: Any, tangents: Any) -> Any:
    """A draw moves so that its quantile stays the same."""
    a, x = primals[0], _as_gamma_draw(*primals)
    density = np.exp((a - 1) * np.log(x) - x - call("gammaln", a))
    return x, -call("gammainc_da", a, x) / density * tangents[0]


def log_gamma(key: Any, a: Any, shape: Any) -> Any:
    """The logarithm of a gamma draw, which stays in range for a small `a`."""
    a = call("broadcast_to", as_array(a, np.float64), shape)
    a = check(a, (a > 0) & (a < np.inf), "the shape parameter must be positive and finite")
    first, second = call("random.split", key)
    raised = where(a < 1, a + 1, a)
    x = _gamma_from_one(_keys(first, shape), call("stop_gradient", raised))
    x = _as_gamma_draw(raised, call("stop_gradient", x))
    return np.log(x) + where(a < 1, np.log(open_uniform(second, shape)) / a, 0)


def _log_poisson(k: Any, mean: Any) -> Any:
    """The log of a mass, with its large terms cancelled by hand."""
    large = (k - mean) - k * np.log1p((k - mean) / mean) - np.log(2 * np.pi * k) / 2 - 1 / (12 * k)
    return where(k > 1e4, large, call("xlogy", k, mean) - mean - call("gammaln", k + 1))


def _by_adding_masses(key: Any, first: Any, ratio: Function, is_needed: Any) -> Any:
    def step(k: Any, state: Any) -> Any:
        return state[0] + 1, state[1] - state[2], state[2] * ratio(k)

    start = as_array(0.0), where(is_needed, open_uniform(key, ()), 0), first
    # Rounding may leave some of the uniform number over when the masses run out.
    return repeat_while(lambda s: (s[1] > s[2]) & (s[2] > 2.0**-60), step, start, _MOST_TRIES)[0]


def _transformed_rejection(key: Any, hat: Any, log_mass: Function, is_needed: Any) -> Any:
    """Hörmann's method. `hat` is its three constants of shape, and its height."""
    a, b, centre, height = hat

    def propose(u: Any, v: Any) -> Any:
        margin = 0.5 - abs(u - 0.5)
        k = np.floor((2 * a / margin + b) * (u - 0.5) + centre)
        return k, (k >= 0) & (np.log(v * height / (a / (margin * margin) + b)) <= log_mass(k))

    return _first_accepted(key, propose, is_needed)


@for_each_element
def _poisson(key: Any, mean: Any) -> Any:
    is_large, b = mean >= _LEAST_FOR_REJECTION, 0.931 + 2.53 * np.sqrt(mean)
    hat = -0.059 + 0.02483 * b, b, mean + 0.43, 1.1239 + 1.1328 / (b - 3.4)
    large = _transformed_rejection(key, hat, lambda k: _log_poisson(k, mean), is_large)
    return where(
        is_large, large, _by_adding_masses(key, np.exp(-mean), lambda k: mean / (k + 1), ~is_large)
    )


def poisson(key: Any, mean: Any, shape: Any) -> Any:
    mean = call("broadcast_to", call("stop_gradient", as_array(mean, np.float64)), shape)
    mean = check(mean, (mean >= 0) & (mean <= 2.0**52), "poisson needs a mean from 0 to 2**52")
    return _poisson(_keys(key, shape), mean)


@for_each_element
def _binomial(key: Any, n: Any, p: Any) -> Any:
    """For p up to one half."""
    mean, spread, mode = n * p, np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    is_large, b = mean >= _LEAST_FOR_REJECTION, 1.15 + 2.53 * spread

    def log_mass(k: Any) -> Any:
        return where(k <= n, _log_poisson(k, mean) + _log_poisson(n - k, n - mean), -np.inf)

    hat = -0.0873 + 0.0248 * b + 0.01 * p, b, mean + 0.5, (2.83 + 5.1 / b) * spread
    large = _transformed_rejection(key, hat, lambda k: log_mass(k) - log_mass(mode), is_large)
    small = _by_adding_masses(
        key, np.exp(n * np.log1p(-p)), lambda k: (n - k) / (k + 1) * p / (1 - p), ~is_large
    )
    return where(is_large, large, np.minimum(small, n))


def binomial(key: Any, n: Any, p: Any, shape: Any) -> Any:
    n, p = (
        call("broadcast_to", call("stop_gradient", as_array(x, np.float64)), shape) for x in (n, p)
    )
    is_valid = (n >= 0) & (n <= 2.0**52) & (n == np.floor(n)) & (p >= 0) & (p <= 1)
    n = check(n, is_valid, "binomial needs a whole n from 0 to 2**52, and p from 0 to 1")
    k = _binomial(_keys(key, shape), n, np.minimum(p, 1 - p))
    return where(p > 0.5, n - k, k)
