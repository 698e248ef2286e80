"""The inverses of the incomplete gamma and beta functions, and of `log_ndtr`.

In log(x) or logit(x), the logarithms of both tails are concave. So Newton's method converges from
anywhere, provided that it steps back where a tail underflows.
"""

from typing import Any

import numpy as np

from kiln._library.common import select, where
from kiln._library.loops import for_each_element, repeat_while
from kiln._library.special.basics import EPS, with_slopes
from kiln._library.special.gamma import gammaln
from kiln._library.table import Function
from kiln._tracing.trace import call

_MOST_STEPS = 200


def _solve(tail: Function, slope: Function, target: Any, start: Any) -> Any:
    """`slope(u, logarithm)` is that of the tail's logarithm, given that."""

    def step(_: Any, state: Any) -> Any:
        u, usable, _ = state
        value = tail(u)
        change = np.log(target / value) / slope(u, np.log(value))
        is_usable = (value > 0) & np.isfinite(change)
        moved = np.clip(where(is_usable, u + change, (u + usable) / 2), -746, 746)
        is_done = (is_usable & (abs(np.log(target / value)) < 1e-9)) | (abs(moved - u) < 4 * EPS)
        return moved, where(is_usable, u, usable), ~is_done

    is_open = (target > 0) & np.isfinite(start)
    return repeat_while(lambda state: state[2], step, (start, start, is_open), _MOST_STEPS)[0]


@for_each_element
def _gamma_quantile(a: Any, lower: Any, upper: Any) -> Any:
    is_lower = lower < upper

    def tail(u: Any) -> Any:
        return where(is_lower, call("gammainc", a, np.exp(u)), call("gammaincc", a, np.exp(u)))

    def slope(u: Any, logarithm: Any) -> Any:
        return where(is_lower, 1, -1) * np.exp(a * u - np.exp(u) - gammaln(a) - logarithm)

    x = np.exp(_solve(tail, slope, np.minimum(lower, upper), np.log(a)))
    is_valid = (a >= 0) & (lower >= 0) & (upper >= 0)
    return select((~is_valid, np.nan), (lower == 0, 0), (upper == 0, np.inf), (a == 0, np.nan), x)


def _over_gamma_density(x: Any, a: Any, *_: Any) -> Any:
    return np.exp(x + gammaln(a) - call("xlogy", a - 1, x))


def _gamma_quantile_slope(x: Any, a: Any, _: Any) -> Any:
    return where(x == 0, 0, -call("gammainc_da", a, x) * _over_gamma_density(x, a))


@with_slopes(_gamma_quantile_slope, _over_gamma_density)
def gammaincinv(a: Any, p: Any) -> Any:
    return _gamma_quantile(a, p, 1 - p)


@with_slopes(_gamma_quantile_slope, lambda x, a, q: -_over_gamma_density(x, a))
def gammainccinv(a: Any, q: Any) -> Any:
    return _gamma_quantile(a, 1 - q, q)


@for_each_element
def _beta_quantile(a: Any, b: Any, p: Any) -> Any:
    is_valid, is_lower = (a > 0) & (b > 0) & (p >= 0) & (p <= 1), p < 0.5
    a, b = where(is_lower, a, b), where(is_lower, b, a)

    def tail(u: Any) -> Any:
        """Near 1, x has lost the digits that 1 - x keeps."""
        rest = call("betainc", b, a, call("expit", -u))
        return where((u > 0) & (rest < 0.999), 1 - rest, call("betainc", a, b, call("expit", u)))

    def slope(u: Any, logarithm: Any) -> Any:
        powers = a * call("softplus", -u) + b * call("softplus", u)
        return np.exp(-powers - call("betaln", a, b) - logarithm)

    u = _solve(tail, slope, np.minimum(p, 1 - p), np.log(a / b))
    x = call("expit", where(is_lower, u, -u))
    return select((~is_valid, np.nan), ((p == 0) | (p == 1), p), x)


def _over_beta_density(x: Any, a: Any, b: Any, *_: Any) -> Any:
    return np.exp(call("betaln", a, b) - call("xlogy", a - 1, x) - call("xlog1py", b - 1, -x))


def _beta_quantile_slope(name: str) -> Function:
    return lambda x, a, b, _: where(
        (x == 0) | (x == 1), 0, -call(name, a, b, x) * _over_beta_density(x, a, b)
    )


@with_slopes(
    _beta_quantile_slope("betainc_da"), _beta_quantile_slope("betainc_db"), _over_beta_density
)
def betaincinv(a: Any, b: Any, p: Any) -> Any:
    return _beta_quantile(a, b, p)


@with_slopes(lambda x, _: (np.pi / 2) ** 0.5 * call("erfcx", -x / 2**0.5))
def ndtri_exp(y: Any) -> Any:
    """Where exp(y) would underflow, Newton's method mends the asymptotic form."""
    is_upper = y > -0.5
    near = call("ndtri", where(is_upper, -np.expm1(y), np.exp(y)))
    far = -(2**0.5) * np.sqrt(-y - (np.log(-y) + np.log(4 * np.pi)) / 2)
    for _ in range(2):
        far = far + where(y < -1e15, 0, (call("log_ndtr", far) - y) / (far + 1 / far))
    return select((y == -np.inf, y), (y < -700, far), (is_upper, -near), near)
