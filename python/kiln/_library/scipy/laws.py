"""The distributions of scipy.stats in their standard forms, before a location and scale."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from kiln._library.common import select, where
from kiln._library.scipy.special_ufuncs import stdtr
from kiln._library.special.gamma import gammaln
from kiln._library.special.inverses import betaincinv, gammainccinv, gammaincinv
from kiln._library.table import Function
from kiln._tracing.trace import call

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _are_positive(*shapes: Any) -> Any:
    return functools.reduce(operator.and_, (x > 0 for x in shapes), True)


class Law(NamedTuple):
    """Each function takes a point and then the shape parameters, and need hold only inside."""

    shapes: str
    support: Function  # From the shape parameters, its two ends.
    log_density: Function
    cdf: Function
    sf: Function
    ppf: Function | None = None
    isf: Function | None = None
    logcdf: Function | None = None
    logsf: Function | None = None
    is_valid: Function = _are_positive


def _symmetric(
    shapes: str, log_density: Function, cdf: Function, ppf: Function, logcdf: Any = None
) -> Law:
    def mirrored(function: Function) -> Function:
        return lambda x, *shapes: function(-x, *shapes)

    def isf(q: Any, *shapes: Any) -> Any:
        return -ppf(q, *shapes)

    logsf = logcdf and mirrored(logcdf)
    return Law(
        shapes,
        lambda *_: (-np.inf, np.inf),
        log_density,
        cdf,
        mirrored(cdf),
        ppf,
        isf,
        logcdf,
        logsf,
    )


def _builders(name: str) -> Function:
    return functools.partial(call, name)


_xlogy, _xlog1py, _betaln, _betainc = map(_builders, ("xlogy", "xlog1py", "betaln", "betainc"))
_gammainc, _gammaincc, _ndtr, _ndtri = map(_builders, ("gammainc", "gammaincc", "ndtr", "ndtri"))
_log_ndtr, _softplus = map(_builders, ("log_ndtr", "softplus"))


def _betaincc(a: Any, b: Any, x: Any) -> Any:
    """One form rounds away a small `x`, and the other a small result."""
    rest = 1 - _betainc(a, b, x)
    return where(rest > x, rest, _betainc(b, a, 1 - x))


def _from_zero(*shapes: Any) -> Any:
    return 0, np.inf


def _normal_log_density(x: Any) -> Any:
    return -0.5 * x * x - _LOG_ROOT_TWO_PI


def _student_log_density(x: Any, df: Any) -> Any:
    own = -_betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(x * x / df)
    return where(df == np.inf, _normal_log_density(x), own)


def _student_quantile(p: Any, df: Any) -> Any:
    tail = 2 * np.minimum(p, 1 - p)
    is_far = tail < 0.5
    x = betaincinv(
        where(is_far, df / 2, 0.5), where(is_far, 0.5, df / 2), where(is_far, tail, 1 - tail)
    )
    own = np.sign(p - 0.5) * np.sqrt(df * where(is_far, (1 - x) / x, x / (1 - x)))
    middle = (p - 0.5) * np.exp(-_student_log_density(0.0, df))
    return select((df > 1e20, _ndtri(p)), (p == 0.5, middle), own)


def _cauchy_quantile(p: Any) -> Any:
    return select(
        (p < 0.25, -1 / np.tan(np.pi * p)),
        (p > 0.75, 1 / np.tan(np.pi * (1 - p))),
        np.tan(np.pi * (p - 0.5)),
    )


def _gamma_log_density(x: Any, a: Any) -> Any:
    return _xlogy(a - 1, x) - x - gammaln(a)


CONTINUOUS = {
    "norm": _symmetric("", _normal_log_density, _ndtr, _ndtri, _log_ndtr),
    "t": _symmetric("df", _student_log_density, lambda x, df: stdtr(df, x), _student_quantile),
    "cauchy": _symmetric(
        "",
        lambda x: -math.log(np.pi) - 2 * np.log(np.hypot(1, x)),
        lambda x: np.arctan2(1, -x) / np.pi,
        _cauchy_quantile,
    ),
    "laplace": _symmetric(
        "",
        lambda x: -abs(x) - math.log(2),
        lambda x: where(x > 0, 1 - 0.5 * np.exp(-x), 0.5 * np.exp(x)),
        lambda p: where(p > 0.5, -np.log(2 * (1 - p)), np.log(2 * p)),
        lambda x: where(x > 0, np.log1p(-0.5 * np.exp(-x)), x - math.log(2)),
    ),
    "logistic": _symmetric(
        "",
        lambda x: -_softplus(x) - _softplus(-x),
        _builders("expit"),
        _builders("logit"),
        lambda x: -_softplus(-x),
    ),
    "uniform": Law(
        "",
        lambda: (0, 1),
        np.zeros_like,
        lambda x: x,
        lambda x: 1 - x,
        lambda p: p,
        lambda q: 1 - q,
    ),
    "expon": Law(
        "",
        _from_zero,
        np.negative,
        cdf=lambda x: -np.expm1(-x),
        sf=lambda x: np.exp(-x),
        ppf=lambda p: -np.log1p(-p),
        isf=lambda q: -np.log(q),
        logsf=np.negative,
    ),
    "gamma": Law(
        "a",
        _from_zero,
        _gamma_log_density,
        cdf=lambda x, a: _gammainc(a, x),
        sf=lambda x, a: _gammaincc(a, x),
        ppf=lambda p, a: gammaincinv(a, p),
        isf=lambda q, a: gammainccinv(a, q),
    ),
    "chi2": Law(
        "df",
        _from_zero,
        lambda x, df: _gamma_log_density(x / 2, df / 2) - math.log(2),
        cdf=lambda x, df: _gammainc(df / 2, x / 2),
        sf=lambda x, df: _gammaincc(df / 2, x / 2),
        ppf=lambda p, df: 2 * gammaincinv(df / 2, p),
        isf=lambda q, df: 2 * gammainccinv(df / 2, q),
    ),
    "beta": Law(
        "a b",
        lambda a, b: (0, 1),
        lambda x, a, b: _xlogy(a - 1, x) + _xlog1py(b - 1, -x) - _betaln(a, b),
        cdf=lambda x, a, b: _betainc(a, b, x),
        sf=lambda x, a, b: _betaincc(a, b, x),
        ppf=lambda p, a, b: betaincinv(a, b, p),
        isf=lambda q, a, b: 1 - betaincinv(b, a, q),
    ),
    "lognorm": Law(
        "s",
        _from_zero,
        lambda x, s: where(x == 0, -np.inf, _normal_log_density(np.log(x) / s) - np.log(s * x)),
        cdf=lambda x, s: _ndtr(np.log(x) / s),
        sf=lambda x, s: _ndtr(-np.log(x) / s),
        ppf=lambda p, s: np.exp(s * _ndtri(p)),
        isf=lambda q, s: np.exp(-s * _ndtri(q)),
        logcdf=lambda x, s: _log_ndtr(np.log(x) / s),
        logsf=lambda x, s: _log_ndtr(-np.log(x) / s),
    ),
}


def _binomial_log_mass(k: Any, n: Any, p: Any) -> Any:
    return _xlogy(k, p) + _xlog1py(n - k, -p) - np.log1p(n) - _betaln(k + 1, n - k + 1)


def _negative_binomial_log_mass(k: Any, n: Any, p: Any) -> Any:
    return n * np.log(p) + _xlog1py(k, -p) - np.log(n + k) - _betaln(n, k + 1)


DISCRETE = {
    "poisson": Law(
        "mu",
        _from_zero,
        lambda k, mu: _xlogy(k, mu) - gammaln(k + 1) - mu,
        cdf=lambda k, mu: _gammaincc(k + 1, mu),
        sf=lambda k, mu: _gammainc(k + 1, mu),
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Law(
        "p",
        lambda p: (0, 1),
        lambda k, p: _xlogy(k, p) + _xlog1py(1 - k, -p),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        is_valid=lambda p: (p >= 0) & (p <= 1),
    ),
    "binom": Law(
        "n p",
        lambda n, p: (0, n),
        _binomial_log_mass,
        cdf=lambda k, n, p: _betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: _betainc(k + 1, n - k, p),
        is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
    ),
    "nbinom": Law(
        "n p",
        _from_zero,
        _negative_binomial_log_mass,
        cdf=lambda k, n, p: _betainc(n, k + 1, p),
        sf=lambda k, n, p: _betaincc(n, k + 1, p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}
