"""SciPy's ufuncs that the builder lacks, or that have their own values at the domain's edge."""

import functools
from typing import Any

import numpy as np

from kiln._library.table import scipy_special
from kiln._tracing.trace import call


def _betainc(a: Any, b: Any, x: Any) -> Any:
    """As a parameter goes to 0 or infinity, all the mass goes to one end."""
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    limit = np.where(at_zero, x > 0, x == 1)
    return np.where(is_valid & (at_zero != at_one), limit, call("betainc", a, b, x))[()]


def _betaln(a: Any, b: Any) -> Any:
    """The builder's is accurate for positive parameters, so a negative one is reflected."""
    low, high = np.where(a < b, a, b), np.where(a < b, b, a)
    is_pole = (low <= 0) & (low == np.floor(low))
    # A pole of the numerator may cancel one of the denominator: B(a, b) = ±B(1 - a - b, b).
    cancels = is_pole & (high == np.floor(high)) & (high > 0) & (1 - a - b > 0) & np.isfinite(low)
    # B(a, b) B(1 - a, a + b) = π / (b sin πa).
    reflects = (low < 0) & (a + b > 0)
    first = np.where(cancels, 1 - a - b, np.where(reflects, 1 - low, low))
    result = call("betaln", first, np.where(reflects, a + b, high))
    sine = np.sin(np.pi * (low - np.rint(low)))
    result = np.where(reflects, np.log(np.pi / abs(sine)) - np.log(high) - result, result)
    result = np.where((high == np.inf) & np.isfinite(low), np.copysign(np.inf, -low), result)
    has_pole = is_pole | ((high <= 0) & (high == np.floor(high)))
    return np.where(has_pole & ~cancels, np.inf, result)[()]


def _bessel(name: str, x: Any) -> Any:
    return np.where(np.isinf(x), np.nan, call(name, x))[()]


scipy_special.add(
    log_expit=lambda x: -call("softplus", -x),
    exp10=lambda x: call("real_power", 10.0, x),
    entr=lambda x: call("where", x < 0, -np.inf, -call("xlogy", x, x)),
    erfcinv=lambda x: call("ndtri", 0.5 * x) * -(0.5**0.5),
    gammaln=lambda x: call("where", x == -np.inf, x, call("gammaln", x)),
    betainc=_betainc,
    betaln=_betaln,
    i0=functools.partial(_bessel, "i0"),
    i1=functools.partial(_bessel, "i1"),
)
