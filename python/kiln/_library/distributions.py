"""The draws of kiln.random that are composed of others. Each takes its settings, then a key."""

import math
from typing import Any

import numpy as np

from kiln._dtypes import is_float
from kiln._library import draws
from kiln._library.common import arange, as_array, check, same_shape, where
from kiln._library.draws import open_uniform
from kiln._library.table import Function
from kiln._tracing.trace import call

Shape = tuple[Any, ...] | None


def _covering(shape: Shape, *parameters: Any) -> Any:
    """By default there is one draw for each element of the parameters."""
    return call("broadcast_arrays", *map(as_array, parameters))[0].shape if shape is None else shape


def _floats(x: Any, dtype: np.dtype) -> Any:
    if not is_float(dtype):
        raise TypeError(f"this draws floats, not {dtype}")
    return as_array(x, dtype)


# The quantile function of each law that has no parameters.
QUANTILES: dict[str, Function] = {
    "cauchy": lambda u: np.tan(np.pi * (u - 0.5)),
    "exponential": lambda u: -np.log(u),
    "gumbel": lambda u: -np.log(-np.log(u)),
    "laplace": lambda u: np.copysign(np.log(2 * np.minimum(u, 1 - u)), u - 0.5),
    "logistic": lambda u: call("logit", u),
}


def by_quantile(name: str, shape: Shape, dtype: np.dtype, key: Any) -> Any:
    return QUANTILES[name](open_uniform(key, shape, _floats(0, dtype).dtype))


def gamma(shape: Shape, dtype: np.dtype, key: Any, a: Any) -> Any:
    return _floats(np.exp(draws.log_gamma(key, a, _covering(shape, a))), dtype)


def chisquare(shape: Shape, dtype: np.dtype, key: Any, df: Any) -> Any:
    return 2 * gamma(shape, dtype, key, as_array(df) / 2)


def beta(shape: Shape, dtype: np.dtype, key: Any, a: Any, b: Any) -> Any:
    shape, keys = _covering(shape, a, b), call("random.split", key)
    odds = draws.log_gamma(keys[0], a, shape) - draws.log_gamma(keys[1], b, shape)
    return _floats(call("expit", odds), dtype)


def dirichlet(shape: Shape, dtype: np.dtype, key: Any, alpha: Any) -> Any:
    alpha = as_array(alpha)
    shape = (*_covering(shape, alpha[..., 0]), alpha.shape[-1])
    return _floats(call("softmax", draws.log_gamma(key, alpha, shape), -1), dtype)


def t(shape: Shape, dtype: np.dtype, key: Any, df: Any) -> Any:
    shape, keys, half = (
        _covering(shape, df),
        call("random.split", key),
        as_array(df, np.float64) / 2,
    )
    spread = np.exp((np.log(half) - draws.log_gamma(keys[0], half, shape)) / 2)
    return _floats(call("random.normal", keys[1], shape) * spread, dtype)


def lognormal(shape: Shape, dtype: np.dtype, key: Any, sigma: Any) -> Any:
    shape = _covering(shape, sigma)
    sigma = call("broadcast_to", as_array(sigma, dtype), shape)
    return np.exp(sigma * call("random.normal", key, shape, dtype))


def truncated_normal(shape: Shape, dtype: np.dtype, key: Any, lower: Any, upper: Any) -> Any:
    shape = _covering(shape, lower, upper)
    lower, upper = (call("broadcast_to", as_array(x, np.float64), shape) for x in (lower, upper))
    flips = lower + upper > 0  # The lower tail keeps its digits.
    low, high = (
        call("ndtr", x) for x in (where(flips, -upper, lower), where(flips, -lower, upper))
    )
    message = "truncated_normal needs lower < upper, and one of them within 37 of zero"
    low = check(low, (lower < upper) & (high > 1e-300), message)
    u = open_uniform(key, shape)
    x = call("ndtri", low * (1 - u) + high * u)
    return _floats(np.clip(where(flips, -x, x), lower, upper), dtype)


def multivariate_normal(shape: Shape, dtype: np.dtype, key: Any, mean: Any, cov: Any) -> Any:
    mean, factor = _floats(mean, dtype), call("cholesky", _floats(cov, dtype))
    if mean.ndim == 0 or mean.shape[-1] != factor.shape[-1]:
        raise ValueError("the covariance must have a row for each element of the mean")
    shape = (*_covering(shape, mean[..., 0], factor[..., 0, 0]), mean.shape[-1])
    noise = call("einsum", "...ij,...j->...i", factor, call("random.normal", key, shape, dtype))
    return call("broadcast_to", mean + noise, shape)


def poisson(shape: Shape, dtype: np.dtype, key: Any, lam: Any) -> Any:
    return as_array(draws.poisson(key, lam, _covering(shape, lam)), dtype)


def binomial(shape: Shape, dtype: np.dtype, key: Any, n: Any, p: Any) -> Any:
    return as_array(draws.binomial(key, n, p, _covering(shape, n, p)), dtype)


def geometric(shape: Shape, dtype: np.dtype, key: Any, p: Any) -> Any:
    shape = _covering(shape, p)
    p = call("broadcast_to", as_array(p, np.float64), shape)
    p = check(p, (p > 0) & (p <= 1), "geometric needs p above 0, up to 1")
    return as_array(np.floor(np.log(open_uniform(key, shape)) / np.log1p(-p)) + 1, dtype)


def categorical(shape: Shape, axis: int, key: Any, logits: Any) -> Any:
    logits = np.moveaxis(as_array(logits, np.float64), axis, -1)
    shape = (*_covering(shape, logits[..., 0]), logits.shape[-1])
    logits = check(logits, logits.max(-1) > -np.inf, "categorical needs a finite logit, and no NaN")
    noise = by_quantile("gumbel", shape, logits.dtype, key)
    return np.argmax(call("broadcast_to", logits, shape) + noise, -1)


def _shuffled(key: Any, count: Any) -> Any:
    return call("argsort", call("random.bits", key, (count,), np.dtype(np.uint64)))


def permutation(count: Any, axis: int, key: Any, x: Any) -> Any:
    """Of `x`, or if that is None, of the numbers below `count`."""
    if x is None:
        return _shuffled(key, count)
    return call("take", x, _shuffled(key, np.shape(x)[axis]), axis)


def _weighted(shape: Any, replace: bool, key: Any, p: Any) -> Any:
    is_valid = np.all((p >= 0) & (p < np.inf)) & (
        np.sum(p > 0) >= (1 if replace else math.prod(shape))
    )
    p = check(p, is_valid, "choice needs finite weights from 0 up, and enough that are not 0")
    if replace:
        mass = np.cumsum(p)
        return call("searchsorted", mass, open_uniform(key, shape) * mass[-1])
    # The order in which independent exponential clocks of these rates would ring.
    order = np.argsort(np.log(-np.log(open_uniform(key, p.shape))) - np.log(p))
    return call("reshape", order[: math.prod(shape)], shape)


def choice(count: Any, shape: Any, replace: bool, axis: int, key: Any, a: Any, p: Any) -> Any:
    """From `a`, or if that is None, from the numbers below `count`."""
    count = count if a is None else np.shape(a)[axis]
    if not replace:
        key = check(key, math.prod(shape) <= count, "choice cannot draw so many without replacing")
    if p is not None:
        p = as_array(p, np.float64)
        if not same_shape(p.shape, (count,)):
            raise ValueError("choice needs a weight for each item")
        positions = _weighted(shape, replace, key, p)
    elif replace:
        positions = call("random.randint", key, shape, 0, count)
    else:
        positions = call("reshape", _shuffled(key, count)[arange(math.prod(shape))], shape)
    return positions if a is None else call("take", a, positions, axis)
