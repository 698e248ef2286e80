"""SciPy's ufuncs that the builder lacks, or that have values of their own at the domain's edge.

Each gets operands of the dtypes that the ufunc's loop takes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kiln._tracing.trace import call


def _betainc(a: Any, b: Any, x: Any) -> Any:
    """As a parameter goes to 0 or infinity, all the mass goes to one end."""
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    limit = np.where(at_zero, x > 0, x == 1)
    return np.where(is_valid & (at_zero != at_one), limit, call("betainc", a, b, x))[()]


def _betaln(a: Any, b: Any) -> Any:
    """Where a pole of the numerator cancels one of the denominator, B(a, b) is ±B(1-a-b, b)."""
    a_is_pole, b_is_pole = ((x <= 0) & (x == np.floor(x)) for x in (a, b))
    is_pole, other = a_is_pole | b_is_pole, np.where(a_is_pole, b, a)
    cancels = (other == np.floor(other)) & (other > 0) & (1 - a - b > 0) & np.isfinite(a + b)
    result = call("betaln", np.where(is_pole, 1 - a - b, a), np.where(is_pole, other, b))
    is_far = (np.maximum(a, b) == np.inf) & np.isfinite(np.minimum(a, b))
    result = np.where(is_far, np.copysign(np.inf, -np.minimum(a, b)), result)
    return np.where(is_pole & ~cancels, np.inf, result)[()]


def _bessel(name: str, x: Any) -> Any:
    return np.where(np.isinf(x), np.nan, call(name, x))[()]


SCIPYS: dict[str, Callable[..., Any]] = {
    "log_expit": lambda x: -call("softplus", -x),
    "exp10": lambda x: call("real_power", 10.0, x),
    "entr": lambda x: call("where", x < 0, -np.inf, -call("xlogy", x, x)),
    "erfcinv": lambda x: call("ndtri", 0.5 * x) * -(0.5**0.5),
    "gammaln": lambda x: call("where", x == -np.inf, x, call("gammaln", x)),
    "betainc": _betainc,
    "betaln": _betaln,
    "i0": functools.partial(_bessel, "i0"),
    "i1": functools.partial(_bessel, "i1"),
}
