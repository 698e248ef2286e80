"""SciPy's ufuncs that the builder lacks, or that have their own values at the domain's edge."""

import functools
import math
from typing import Any

import numpy as np

from kiln import _native
from kiln._library.common import as_array, select, where
from kiln._library.special import bessel, gamma, hypergeometric, integrals, inverses
from kiln._library.special.basics import polynomial
from kiln._library.table import Function, scipy_special
from kiln._tracing.trace import call


def _betainc(a: Any, b: Any, x: Any) -> Any:
    """As a parameter goes to 0 or infinity, all the mass goes to one end."""
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    limit = np.where(at_zero, x > 0, x == 1)
    return np.where(is_valid & (at_zero != at_one), limit, call("betainc", a, b, x))[()]


def _bessel(name: str, x: Any) -> Any:
    return np.where(np.isinf(x), np.nan, call(name, x))[()]


def _rel_entr(x: Any, y: Any) -> Any:
    ratio = x / y
    logarithm = select(
        ((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y)),
        ((ratio > np.finfo(ratio.dtype).tiny) & (ratio < np.inf), np.log(ratio)),
        np.log(x) - np.log(y),
    )
    edge = select((np.isnan(x) | np.isnan(y), np.nan), ((x == 0) & (y >= 0), 0), np.inf)
    return where((x > 0) & (y > 0), x * logarithm, edge.astype(ratio.dtype))


def _kl_div(x: Any, y: Any) -> Any:
    edge = select((np.isnan(x) | np.isnan(y), np.nan), ((x == 0) & (y >= 0), y), np.inf)
    return where((x > 0) & (y > 0), x * np.log(x / y) - x + y, edge)


def _exprel(x: Any) -> Any:
    """The series keeps the derivatives right near 0, where those of the quotient cancel."""
    series = polynomial((1 / math.factorial(k) for k in range(1, 12)), x)
    return select((abs(x) < 0.1, series), (x == np.inf, x), np.expm1(x) / x)


def _huber(delta: Any, r: Any) -> Any:
    return select((delta < 0, np.inf), (abs(r) <= delta, r * r / 2), delta * (abs(r) - delta / 2))


def _pseudo_huber(delta: Any, r: Any) -> Any:
    value = delta * delta * np.expm1(np.log1p((r / delta) ** 2) / 2)
    return select((delta < 0, np.inf), ((delta == 0) | (r == 0), 0), value)


def _boxcox(logarithm: Any, power: Any) -> Any:
    exponent = where(power == 0, power * np.nan_to_num(logarithm), power * logarithm)
    large = np.sign(power) * np.exp(exponent - np.log(abs(power))) - 1 / power
    return select(
        (abs(exponent) < 1, logarithm * _exprel(exponent)),
        (exponent < 700, np.expm1(exponent) / power),
        large,
    )


def _inverse_boxcox(y: Any, power: Any) -> Any:
    """Its logarithm."""
    large = np.log(np.sign(power) * (y + 1 / power)) + np.log(abs(power))
    general = where(power * y == np.inf, large, np.log1p(power * y)) / power
    return where(power == 0, y - where(np.isinf(y), 0, power * y * y / 2), general)


def _as_normal(freedom: Any, t: Any) -> Any:
    """The normal deviate with the same tail, for many degrees of freedom, by Hill's series."""
    ratio, shifted = t * t / freedom, freedom - 0.5
    y = t * np.sqrt(shifted / freedom * where(ratio < 1e-9, 1 - ratio / 2, np.log1p(ratio) / ratio))
    return where(np.isfinite(y), y + (y * y + 3) * y / (48 * shifted * shifted), t)


def stdtr(freedom: Any, t: Any) -> Any:
    """Each of the two forms keeps the digits that the other loses."""
    centre = 0.5 * call("betainc", 0.5, freedom / 2, t * t / (freedom + t * t))
    tail = 0.5 * call("betainc", freedom / 2, 0.5, freedom / (freedom + t * t))
    slope = np.exp(-call("betaln", freedom / 2, 0.5)) / np.sqrt(freedom)
    return select(
        (~(freedom > 0), np.nan),
        (freedom > 1e5, call("ndtr", _as_normal(freedom, t))),
        (abs(t) < 1e-9 * np.minimum(freedom, 1), 0.5 + t * slope),
        (t * t < np.minimum(freedom, 4), 0.5 + np.sign(t) * centre),
        where(t < 0, tail, 1 - tail),
    )


def _in_doubles(function: Function) -> Function:
    def apply(*operands: Any) -> Any:
        result = function(*(as_array(x, np.float64) for x in operands))
        return _native.map_leaves(lambda x: as_array(x, operands[-1].dtype), result)

    return apply


_IN_DOUBLES: dict[str, Function] = {
    **{
        name: getattr(bessel, name)
        for name in "j0 j1 y0 y1 k0 k1 k0e k1e jv yv iv ive kv kve".split()
    },
    **{name: getattr(gamma, name) for name in "gamma rgamma gammasgn beta binom poch".split()},
    **{
        name: getattr(integrals, name)
        for name in "exp1 expi expn dawsn spence voigt_profile owens_t".split()
    },
    **{
        name: getattr(inverses, name)
        for name in "gammaincinv gammainccinv betaincinv ndtri_exp".split()
    },
    "hyp1f1": hypergeometric.hyp1f1,
    "hyp2f1": hypergeometric.hyp2f1,
    "yn": lambda n, x: bessel.yv(np.trunc(n), x),
    "kn": lambda n, x: bessel.kv(np.trunc(n), x),
    "sici": lambda x: (integrals.sine_integral(x), integrals.cosine_integral(x)),
    "fresnel": lambda x: (integrals.fresnel_sine(x), integrals.fresnel_cosine(x)),
    "ellipk": lambda m: integrals.complete_elliptic(m, 1 - m)[0],
    "ellipkm1": lambda p: integrals.complete_elliptic(1 - p, p)[0],
    "ellipe": lambda m: integrals.complete_elliptic(m, 1 - m)[1],
    "stdtr": stdtr,
    "kl_div": _kl_div,
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "inv_boxcox": lambda y, power: np.exp(_inverse_boxcox(y, power)),
}
scipy_special.add(**{name: _in_doubles(form) for name, form in _IN_DOUBLES.items()})
scipy_special.add(
    loggamma=lambda x: where(x < 0, np.nan, call("gammaln", x)),
    exprel=_exprel,
    rel_entr=_rel_entr,
    huber=_huber,
    log_expit=lambda x: -call("softplus", -x),
    exp10=lambda x: call("real_power", 10.0, x),
    entr=lambda x: call("where", x < 0, -np.inf, -call("xlogy", x, x)),
    erfcinv=lambda x: call("ndtri", 0.5 * x) * -(0.5**0.5),
    gammaln=lambda x: call("where", x == -np.inf, x, call("gammaln", x)),
    betainc=_betainc,
    betaln=gamma.betaln,
    i0=functools.partial(_bessel, "i0"),
    i1=functools.partial(_bessel, "i1"),
)
