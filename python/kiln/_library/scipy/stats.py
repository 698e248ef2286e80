"""The methods of the distributions of scipy.stats, frozen or not."""

import functools
import math
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from kiln._library.common import as_array, check, same_shape, select, where, zeros
from kiln._library.matrices.basics import diagonal, eye, solve_triangular
from kiln._library.scipy.laws import CONTINUOUS, DISCRETE, Law
from kiln._library.table import Function, Namespace, finder, named
from kiln._tracing import refusals
from kiln._tracing.trace import call

stats = Namespace("scipy.stats")


class _Distribution:
    """A law with its parameters."""

    def __init__(self, name: str, /, *args: Any, **keywords: Any) -> None:
        self._name, self._is_discrete = name, name in DISCRETE
        self._law: Law = (CONTINUOUS | DISCRETE)[name]
        defaults = dict.fromkeys(self._law.shapes.split(), Parameter.empty) | {"loc": 0.0}
        defaults |= {} if self._is_discrete else {"scale": 1.0}
        kind = Parameter.POSITIONAL_OR_KEYWORD
        signature = Signature([Parameter(key, kind, default=x) for key, x in defaults.items()])
        bound = {"scale": 1.0, **defaults, **signature.bind(*args, **keywords).arguments}
        given = {key: as_array(x, np.float64) for key, x in bound.items()}
        self._loc, self._scale = given.pop("loc"), given.pop("scale")
        self._shapes = tuple(given.values())
        self._low, self._high = self._law.support(*self._shapes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusals.unsupported(f"scipy.stats.{self._name}.{name}")

    def _standard(self, x: Any) -> Any:
        return (as_array(x, np.float64) - self._loc) / self._scale

    def _if_valid(self, x: Any, result: Any) -> Any:
        is_valid = self._law.is_valid(*self._shapes) & (self._scale > 0)
        return where(is_valid & (x == x), result, np.nan)

    def _log_density(self, x: Any) -> Any:
        x = self._standard(x)
        is_inside = (x >= self._low) & (x <= self._high) & np.isfinite(x)
        is_inside &= x == np.floor(x) if self._is_discrete else True
        logarithm = self._law.log_density(x, *self._shapes) - np.log(self._scale)
        return self._if_valid(x, where(is_inside, logarithm, -np.inf))

    def _tail(self, x: Any, function: Function, below: float, above: float) -> Any:
        x = self._standard(x)
        is_below = x < self._low if self._is_discrete else x <= self._low
        inside = function(np.floor(x) if self._is_discrete else x, *self._shapes)
        return self._if_valid(x, select((is_below, below), (x >= self._high, above), inside))

    def _quantile(self, q: Any, function: Function | None, first: Any, last: Any) -> Any:
        if function is None:
            raise refusals.unsupported(f"the quantiles of scipy.stats.{self._name}")
        q = as_array(q, np.float64)
        x = select(
            (q == 0, first), (q == 1, last), ((q > 0) & (q < 1), function(q, *self._shapes)), np.nan
        )
        return self._if_valid(q, x * self._scale + self._loc)

    def cdf(self, x: Any) -> Any:
        return self._tail(x, self._law.cdf, 0, 1)

    def sf(self, x: Any) -> Any:
        return self._tail(x, self._law.sf, 1, 0)

    def logcdf(self, x: Any) -> Any:
        own = self._law.logcdf
        return self._tail(x, own or _logarithm(self._law.cdf, self._law.sf), -np.inf, 0)

    def logsf(self, x: Any) -> Any:
        own = self._law.logsf
        return self._tail(x, own or _logarithm(self._law.sf, self._law.cdf), 0, -np.inf)


def _logarithm(tail: Function, other: Function) -> Function:
    """Near 1, the other tail has the digits."""
    return lambda *args: where(tail(*args) < 0.5, np.log(tail(*args)), np.log1p(-other(*args)))


class _Continuous(_Distribution):
    def logpdf(self, x: Any) -> Any:
        return self._log_density(x)

    def pdf(self, x: Any) -> Any:
        return np.exp(self._log_density(x))

    def ppf(self, q: Any) -> Any:
        return self._quantile(q, self._law.ppf, self._low, self._high)

    def isf(self, q: Any) -> Any:
        return self._quantile(q, self._law.isf, self._high, self._low)


class _Discrete(_Distribution):
    def logpmf(self, k: Any) -> Any:
        return self._log_density(k)

    def pmf(self, k: Any) -> Any:
        return np.exp(self._log_density(k))


class _MultivariateNormal:
    def __init__(self, mean: Any = None, cov: Any = 1) -> None:
        cov = as_array(1 if cov is None else cov, np.float64)
        size = np.size(mean) if mean is not None else cov.shape[0] if cov.ndim == 2 else 1
        self.mean = (
            zeros((size,), np.float64)
            if mean is None
            else np.atleast_1d(as_array(mean, np.float64))
        )
        self.cov = cov if cov.ndim == 2 else where(eye(size), cov, 0)
        if self.mean.ndim != 1 or cov.ndim > 2 or not same_shape(self.cov.shape, (size, size)):
            raise ValueError(
                "the mean must be a vector, and the covariance have a row for each element"
            )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusals.unsupported(f"scipy.stats.multivariate_normal.{name}")

    def logpdf(self, x: Any) -> Any:
        x, size = np.atleast_1d(as_array(x, np.float64)), self.mean.size
        centred = (x[:, None] if x.ndim == 1 and size == 1 else x) - self.mean
        factor = call("cholesky", self.cov)
        factor = check(factor, diagonal(factor) > 0, "the covariance must be positive definite")
        white = solve_triangular(
            factor, centred.reshape(math.prod(centred.shape[:-1]), size).T, True
        )
        constant = np.log(diagonal(factor)).sum() + size / 2 * math.log(2 * np.pi)
        logarithms = -0.5 * np.sum(white * white, 0) - constant
        return as_array(np.squeeze(logarithms.reshape(centred.shape[:-1])))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


def _frozen(name: str) -> Function:
    return functools.partial(_Discrete if name in DISCRETE else _Continuous, name)


def _unfrozen(freeze: Function, method: str) -> Function:
    return lambda x, /, *args, **keywords: getattr(freeze(*args, **keywords), method)(x)


def _add_rows() -> None:
    for name in CONTINUOUS | DISCRETE:
        own = "pmf logpmf" if name in DISCRETE else "pdf logpdf ppf isf"
        methods = f"{own} cdf logcdf sf logsf".split()
        stats.add(**{name: _frozen(name)})
        stats.add(**{f"{name}.{method}": _unfrozen(_frozen(name), method) for method in methods})


_add_rows()
stats.add(multivariate_normal=_MultivariateNormal)
Namespace("scipy.stats.multivariate_normal").add(
    logpdf=lambda x, mean=None, cov=1: _MultivariateNormal(mean, cov).logpdf(x),
    pdf=lambda x, mean=None, cov=1: _MultivariateNormal(mean, cov).pdf(x),
)


@finder("scipy")
def _find_method_of_frozen(function: Any) -> Function | None:
    """For a distribution that SciPy itself froze, since its parameters were constants."""
    owner: Any = getattr(function, "__self__", None)
    kind = type(owner)
    if kind.__name__ == "multivariate_normal_frozen" and not owner.allow_singular:
        freeze = functools.partial(_MultivariateNormal, owner.mean, owner.cov)
    elif kind.__name__ in ("rv_continuous_frozen", "rv_discrete_frozen"):
        name = owner.dist.name
        if name not in CONTINUOUS | DISCRETE or type(owner.dist) is not type(
            named(f"scipy.stats.{name}")
        ):
            return None
        freeze = functools.partial(_frozen(name), *owner.args, **owner.kwds)
    else:
        return None
    return lambda *args, **keywords: getattr(freeze(), function.__name__)(*args, **keywords)
