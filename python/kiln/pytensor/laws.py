"""PyTensor's and PyMC's random variables, as functions of a key, a batch shape and parameters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kiln._library import distributions, draws
from kiln._library.common import arange, as_array, check, where, zeros
from kiln._library.draws import open_uniform
from kiln._library.loops import repeat_while
from kiln._library.special.inverses import ndtri_exp
from kiln._tracing import control
from kiln._tracing.trace import call

_F64, _MOST_TRIES = np.dtype(np.float64), 1000
_POLYA_GAMMA_TERMS = 32


class Law(NamedTuple):
    draw: Callable[..., Any]
    refuses: Callable[..., Any] | None = None  # True of the parameters at which NumPy raises.
    is_lazy: bool = False  # Whether it takes parameters that are not yet of the batch shape.
    keeps_dtypes: bool = False  # Otherwise they are float64.
    is_sized: bool = False  # Whether its last parameter is a size or a shape, as Python's ints.


def _normal(key: Any, shape: Any) -> Any:
    return call("random.normal", key, shape)


def _gamma(key: Any, shape: Any, a: Any) -> Any:
    """NumPy takes a shape of zero, and passes NaN on."""
    is_usual = (a > 0) & (a < np.inf)
    return where(is_usual, np.exp(draws.log_gamma(key, where(is_usual, a, 1), shape)), a)


def _beta(key: Any, shape: Any, a: Any, b: Any) -> Any:
    return distributions.beta(shape, _F64, key, a, b)


def _standard(name: str) -> Callable[..., Any]:
    return lambda key, shape: distributions.by_quantile(name, shape, _F64, key)


_exponential = _standard("exponential")


def _located(draw: Callable[..., Any], then: Callable[..., Any] = lambda x: x) -> Law:
    """Its last two parameters are a location and a scale."""
    return Law(
        lambda key, shape, *p: then(p[-2] + p[-1] * draw(key, shape, *p[:-2])), lambda *p: p[-1] < 0
    )


def _two(key: Any) -> Any:
    return call("random.split", key)


def _triangular(key: Any, shape: Any, left: Any, mode: Any, right: Any) -> Any:
    u, width = open_uniform(key, shape), right - left
    rising, falling = np.sqrt(u * width * (mode - left)), np.sqrt((1 - u) * width * (right - mode))
    return where(u * width < mode - left, left + rising, right - falling)


def _wald(key: Any, shape: Any, mean: Any, scale: Any) -> Any:
    """Michael, Schucany and Haas's choice between the two roots."""
    first, second = _two(key)
    half = mean * _normal(first, shape) ** 2 / (2 * scale)
    ratio = 1 + half + np.sqrt(half * (2 + half))
    return mean * where(open_uniform(second, shape) * (1 + ratio) < ratio, 1 / ratio, ratio)


def _von_mises(key: Any, shape: Any, centre: Any, kappa: Any) -> Any:
    """By rejection from a wrapped Cauchy law, in terms of the tangent of half the angle."""
    # With s = sin(angle / 2) ** 2, the ratio of the densities is (1 + bend * s) exp(-2 kappa s).
    bend = 2 * kappa - 1 + np.sqrt(1 + 4 * kappa * kappa)
    peak = np.clip(where(kappa > 0, 1 / (2 * kappa) - 1 / bend, 0), 0, 1)

    def attempt(trip: Any, state: Any) -> Any:
        first, second = _two(call("random.fold_in", key, trip))
        tangent = _standard("cauchy")(first, shape) / np.sqrt(1 + bend)
        s = tangent * tangent / (1 + tangent * tangent)
        chance = (1 + bend * s) / (1 + bend * peak) * np.exp(2 * kappa * (peak - s))
        is_taken = state[1] & ~(open_uniform(second, shape) > chance)
        return where(is_taken, 2 * np.arctan(tangent), state[0]), state[1] & ~is_taken

    start = zeros(shape, _F64), ~zeros(shape, bool)
    angle = repeat_while(lambda state: np.any(state[1]), attempt, start, _MOST_TRIES)[0]
    return (centre + angle + np.pi) % (2 * np.pi) - np.pi


def _negative_binomial(key: Any, shape: Any, n: Any, p: Any) -> Any:
    first, second = _two(key)
    return draws.poisson(second, _gamma(first, shape, n) * (1 - p) / p, shape)


def _beta_binomial(key: Any, shape: Any, n: Any, a: Any, b: Any) -> Any:
    first, second = _two(key)
    return draws.binomial(second, n, _beta(first, shape, a, b), shape)


def _hypergeometric(key: Any, shape: Any, good: Any, bad: Any, count: Any) -> Any:
    """Takes the balls one at a time."""

    def take(k: Any, found: Any) -> Any:
        u = open_uniform(call("random.fold_in", key, k), shape)
        return found + ((k < count) & (u * (good + bad - k) < good - found))

    return repeat_while(lambda _: True, take, zeros(shape, _F64), np.max(count, initial=0))


def _multinomial(key: Any, shape: Any, n: Any, p: Any) -> Any:
    """Each count is binomial, given those before it. The last takes what is left, as in NumPy."""
    p = np.moveaxis(p, -1, 0)
    remaining = 1 - (np.cumsum(p, 0) - p)
    chances = np.clip(where(remaining > 0, p / remaining, 1), 0, 1).at[-1].set(1)

    def count(left: Any, row: Any) -> Any:
        drawn = draws.binomial(row[0], left, row[1], shape)
        return left - drawn, drawn

    rows = call("random.split", key, p.shape[0]), chances
    return np.moveaxis(control.scan(count, n, rows, None, False)[1], 0, -1)


def _categorical(key: Any, shape: Any, p: Any) -> Any:
    return np.sum(np.cumsum(p, -1)[..., :-1] < open_uniform(key, shape)[..., None], -1)


def _integers(key: Any, shape: Any, low: Any, high: Any) -> Any:
    return call("random.randint", key, shape, as_array(low, np.int64), as_array(high, np.int64))


def _multivariate_normal(key: Any, shape: Any, mean: Any, cov: Any, method: str) -> Any:
    if method == "cholesky":
        root = call("cholesky", cov)
        root = check(root, ~np.isnan(root) | np.isnan(cov), "Matrix is not positive definite")
    else:
        values, vectors = np.linalg.eigh(cov)
        root = vectors * np.sqrt(abs(values))[..., None, :]
    return mean + np.sum(root * _normal(key, (*shape, mean.shape[-1]))[..., None, :], -1)


def _permutation(key: Any, shape: Any, x: Any) -> Any:
    axis = len(shape)
    if x.ndim == axis:
        x = call("broadcast_to", arange(x.ravel()[0]), (*shape, x.ravel()[0]))
    order = np.argsort(open_uniform(key, x.shape[: axis + 1]), axis)
    return np.take_along_axis(x, order[(..., *[None] * (x.ndim - axis - 1))], axis)


def _choice(key: Any, shape: Any, x: Any, *weights_and_shape: Any) -> Any:
    """Without replacement: the first to finish a race, in which each runs at its weight."""
    (*weights, core), axis = weights_and_shape, len(shape)
    times, count = _exponential(key, x.shape[: axis + 1]), math.prod(core)
    times = check(times, count <= x.shape[axis], "choice: the sample is larger than the population")
    for p in weights:
        is_valid = (p >= 0) & (abs(np.sum(p, -1, _F64, keepdims=True) - 1) <= _slack(p.dtype))
        times = check(times / abs(p), is_valid, "choice: the weights are no probabilities")
        times = check(times, np.sum(p > 0, -1) >= count, "choice: too few weights are positive")
    order = np.argsort(times, axis)[..., :count]
    chosen = np.take_along_axis(x, order[(..., *[None] * (x.ndim - axis - 1))], axis)
    return chosen.reshape((*shape, *core, *x.shape[axis + 1 :]))


def _slack(dtype: Any) -> float:
    """How far from 1 NumPy lets a sum of probabilities be."""
    return math.sqrt(np.finfo(dtype if dtype.kind == "f" else _F64).eps)


def _truncated_normal(key: Any, shape: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    """Inverts the logarithm of the lower tail, which holds however far out the range lies."""
    a, b = (lower - mu) / sigma, (upper - mu) / sigma
    flips, u = a + b > 0, open_uniform(key, shape)
    low, high = (call("log_ndtr", x) for x in (where(flips, -b, a), where(flips, -a, b)))
    x = ndtri_exp(high + np.log(u + (1 - u) * np.exp(low - high)))
    return np.clip(mu + sigma * where(flips, -x, x), lower, upper)


def _skew_normal(key: Any, shape: Any, mu: Any, sigma: Any, alpha: Any) -> Any:
    first, second = (_normal(own, shape) for own in _two(key))
    return mu + sigma * (alpha * abs(first) + second) / np.hypot(1, alpha)


def _skew_t(key: Any, shape: Any, a: Any, b: Any) -> Any:
    first, second = _two(key)
    odds = draws.log_gamma(first, a, shape) - draws.log_gamma(second, b, shape)
    return np.sqrt(a + b) * np.sinh(odds / 2)


def _rice(key: Any, shape: Any, b: Any, sigma: Any) -> Any:
    first, second = (_normal(own, shape) for own in _two(key))
    return sigma * np.hypot(b + first, second)


def _matrix_normal(key: Any, shape: Any, mu: Any, rows: Any, columns: Any) -> Any:
    return mu + rows @ _normal(key, (*shape, rows.shape[-1], columns.shape[-1])) @ columns.mT


def _interpolated(key: Any, shape: Any, *tables: Any) -> Any:
    """The density is linear between its points, so a quantile is the root of a quadratic."""
    (x, pdf, cdf), u = (
        (table.reshape(table.shape[-1]) for table in tables),
        open_uniform(key, shape),
    )
    i = np.clip(np.searchsorted(cdf, u) - 1, 0, x.shape[0] - 2)
    slope, mass = (pdf[i + 1] - pdf[i]) / (x[i + 1] - x[i]), u - cdf[i]
    return x[i] + 2 * mass / (pdf[i] + np.sqrt(np.maximum(pdf[i] ** 2 + 2 * slope * mass, 0)))


def _stick_breaking(key: Any, shape: Any, alpha: Any, count: int) -> Any:
    """The share that each break leaves is a uniform number to the power of 1 / alpha."""
    logarithms = -_exponential(key, (*shape, count)) / alpha[..., None]
    batch = [(0, 0)] * len(shape)
    left = np.exp(np.pad(np.cumsum(logarithms, -1), [*batch, (1, 0)]))
    return left * np.pad(-np.expm1(logarithms), [*batch, (0, 1)], constant_values=1)


def _autoregressive(key: Any, shape: Any, mu: Any, w: Any, alpha: Any, tau: Any, _: Any) -> Any:
    """From the law that PyMC's density has, whose precision is tau (D - alpha W)."""
    w, count = w.reshape(w.shape[-2:]), mu.shape[-1]
    root = call("cholesky", tau.reshape(()) * (np.diag(np.sum(w, 0)) - alpha.reshape(()) * w))
    root = check(root, ~np.isnan(root), "car: the precision is not positive definite")
    columns = _normal(key, (count, math.prod(shape)))
    return mu + call("solve_triangular", root.T, columns, lower=False).T.reshape((*shape, count))


def _polya_gamma(key: Any, shape: Any, h: Any, z: Any) -> Any:
    """The first terms of its series of gamma draws, and a Wald draw with the moments of the rest.

    The rest tends to that law wherever it is not small: as z grows, and as h shrinks.
    """
    (first, second), z = _two(key), np.maximum(abs(z), 1e-3)
    odd = 2 * np.arange(_POLYA_GAMMA_TERMS) + 1.0
    weights = 2 / ((np.pi * odd) ** 2 + z[..., None] ** 2)
    tanh = np.tanh(z / 2)
    mean = tanh / (2 * z) - np.sum(weights, -1)
    variance = (2 * tanh - z * (1 - tanh * tanh)) / (4 * z**3) - np.sum(weights * weights, -1)
    terms = weights * _gamma(first, weights.shape, h[..., None])
    return np.sum(terms, -1) + _wald(second, shape, h * mean, h * h * mean**3 / variance)


def _not_positive(*parameters: Any) -> Any:
    return np.any(np.stack([np.any(x <= 0) for x in parameters]))


MULTIVARIATE_NORMAL = Law(_multivariate_normal, is_lazy=True)
PERMUTATION = Law(_permutation, keeps_dtypes=True)
CHOICE = Law(_choice, keeps_dtypes=True, is_sized=True)
# By the name of the class, less "RV".
OF_PYTENSOR = {
    "Normal": _located(_normal),
    "LogNormal": _located(_normal, np.exp),
    "HalfNormal": _located(lambda key, shape: abs(_normal(key, shape))),
    "HalfCauchy": _located(lambda key, shape: abs(_standard("cauchy")(key, shape))),
    **{
        name: _located(_standard(name.lower())) for name in "Cauchy Gumbel Laplace Logistic".split()
    },
    "StudentT": _located(lambda key, shape, df: distributions.t(shape, _F64, key, df)),
    "TruncExponential": _located(lambda k, s, b: -np.log1p(open_uniform(k, s) * np.expm1(-b))),
    "Uniform": Law(lambda k, s, a, b: a + (b - a) * open_uniform(k, s), lambda a, b: b < a),
    "Triangular": Law(_triangular, lambda a, m, b: (a > m) | (m > b) | (a == b)),
    "Exponential": Law(lambda k, s, scale: scale * _exponential(k, s), lambda scale: scale < 0),
    "Weibull": Law(
        lambda k, s, a: where(a == 0, 0, _exponential(k, s) ** (1 / a)), lambda a: a < 0
    ),
    "Pareto": Law(lambda k, s, b, scale: scale * np.exp(_exponential(k, s) / b), _not_positive),
    "Gamma": Law(lambda k, s, a, scale: scale * _gamma(k, s, a), lambda a, b: (a < 0) | (b < 0)),
    "InvGamma": Law(lambda k, s, a, scale: scale / _gamma(k, s, a), lambda a, b: (a < 0) | (b < 0)),
    "GenGamma": Law(lambda k, s, a, p, scale: scale * _gamma(k, s, a / p) ** (1 / p)),
    "Beta": Law(_beta),
    "Wald": Law(_wald, _not_positive),
    "VonMises": Law(_von_mises, lambda centre, kappa: kappa < 0),
    "Dirichlet": Law(lambda key, shape, alpha: distributions.dirichlet(shape, _F64, key, alpha)),
    "Bernoulli": Law(lambda k, s, p: open_uniform(k, s) < p, lambda p: ~((p >= 0) & (p <= 1))),
    "Binomial": Law(lambda key, shape, n, p: draws.binomial(key, n, p, shape)),
    "Poisson": Law(lambda key, shape, mean: draws.poisson(key, mean, shape)),
    "Geometric": Law(lambda key, shape, p: distributions.geometric(shape, _F64, key, p)),
    "NegBinomial": Law(_negative_binomial, _not_positive),
    "BetaBinomial": Law(_beta_binomial),
    "HyperGeometric": Law(
        _hypergeometric, lambda a, b, n: (a < 0) | (b < 0) | (n < 0) | (n > a + b)
    ),
    "Multinomial": Law(_multinomial, lambda n, p: ~(p >= 0) | (np.cumsum(p, -1) - p > 1 + 1e-6)),
    "Categorical": Law(_categorical, is_lazy=True),
    "Integers": Law(_integers, keeps_dtypes=True),
}
OF_PYMC = {
    "continuous.BetaClipped": Law(lambda *p: np.clip(_beta(*p), 5e-324, 1 - 2.0**-53)),
    "continuous.TruncatedNormal": Law(_truncated_normal, lambda _, s, a, b: (s <= 0) | (a >= b)),
    "continuous.Wald": Law(lambda *p: _wald(*p[:-1]) + p[-1], lambda a, b, _: _not_positive(a, b)),
    "continuous.SkewNormal": Law(_skew_normal, lambda mu, sigma, alpha: sigma < 0),
    "continuous.SkewStudentT": _located(_skew_t),
    "continuous.Rice": Law(_rice, lambda b, sigma: (b < 0) | (sigma < 0)),
    "continuous.Moyal": _located(lambda key, shape: -2 * np.log(abs(_normal(key, shape)))),
    "continuous.Interpolated": Law(_interpolated, is_lazy=True),
    "continuous.PolyaGamma": Law(_polya_gamma, lambda h, z: h <= 0),
    "discrete.DiscreteUniform": Law(
        lambda k, s, a, b: _integers(k, s, a, as_array(b, np.int64) + 1), keeps_dtypes=True
    ),
    "multivariate.MatrixNormal": Law(_matrix_normal, is_lazy=True),
    "multivariate.StickBreakingWeights": Law(_stick_breaking, _not_positive, is_sized=True),
    "multivariate.CAR": Law(
        _autoregressive,
        lambda mu, w, alpha, tau, is_valid: (is_valid == 0) | ~(abs(alpha) < 1),
        is_lazy=True,
    ),
}
