"""Counter-based random numbers. Equal keys give equal integers and uniforms on every device."""

import operator
from typing import Any

import numpy as np

from kiln._jit.eager import eager
from kiln._library import distributions
from kiln._tracing.trace import Traced, call
from kiln._trees import as_tuple

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "geometric",
    "gumbel",
    "key",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "split",
    "t",
    "truncated_normal",
    "uniform",
]

Shape = int | tuple[Any, ...] | list[Any]


def _draw(name: str, shape: tuple[Any, ...], dtype: np.dtype, key: Any, *bounds: Any) -> Any:
    return call(name, key, shape, *bounds, dtype)


def _uniform(shape: tuple[Any, ...] | None, dtype: np.dtype, key: Any, low: Any, high: Any) -> Any:
    return call("random.uniform", key, shape, dtype, low, high)


def _bernoulli(shape: tuple[Any, ...] | None, key: Any, p: Any) -> Any:
    return call("random.bernoulli", key, p, shape)


def _optional(shape: Shape | None) -> tuple[Any, ...] | None:
    return None if shape is None else as_tuple(shape)


def _split(count: Any, key: Any) -> Any:
    return call("random.split", key, count)


def key(seed: Any) -> Any:
    """A key is any integer scalar. This gives one as a uint64."""
    if isinstance(seed, Traced):
        return call("astype", seed, np.uint64)
    return np.uint64(operator.index(seed) % 2**64)


def split(key: Any, num: int = 2) -> Any:
    """`num` new keys, independent of each other and of what `key` draws."""
    return eager(_split, (num,), key)


def fold_in(key: Any, data: Any) -> Any:
    """A new key from a key and an integer, such as a step number."""
    return eager(call, ("random.fold_in",), key, data)


def bits(key: Any, shape: Shape = (), dtype: Any = np.uint32) -> Any:
    return eager(_draw, ("random.bits", as_tuple(shape), np.dtype(dtype)), key)


def uniform(
    key: Any,
    shape: Shape | None = None,
    dtype: Any = np.float64,
    minval: Any = 0.0,
    maxval: Any = 1.0,
) -> Any:
    """Floats from `minval` up to, but without, `maxval`. The shape is by default the bounds'."""
    return eager(_uniform, (_optional(shape), np.dtype(dtype)), key, minval, maxval)


def normal(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(_draw, ("random.normal", as_tuple(shape), np.dtype(dtype)), key)


def randint(key: Any, shape: Shape, minval: Any, maxval: Any, dtype: Any = np.int64) -> Any:
    """Integers from `minval` up to, but without, `maxval`."""
    return eager(_draw, ("random.randint", as_tuple(shape), np.dtype(dtype)), key, minval, maxval)


def bernoulli(key: Any, p: Any = 0.5, shape: Shape | None = None) -> Any:
    """True with probability `p`. The shape is by default that of `p`."""
    return eager(_bernoulli, (_optional(shape),), key, p)


def cauchy(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(distributions.by_quantile, ("cauchy", as_tuple(shape), np.dtype(dtype)), key)


def exponential(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(distributions.by_quantile, ("exponential", as_tuple(shape), np.dtype(dtype)), key)


def gumbel(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(distributions.by_quantile, ("gumbel", as_tuple(shape), np.dtype(dtype)), key)


def laplace(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(distributions.by_quantile, ("laplace", as_tuple(shape), np.dtype(dtype)), key)


def logistic(key: Any, shape: Shape = (), dtype: Any = np.float64) -> Any:
    return eager(distributions.by_quantile, ("logistic", as_tuple(shape), np.dtype(dtype)), key)


def _with_parameters(draw: Any, shape: Shape | None, dtype: Any, key: Any, *parameters: Any) -> Any:
    return eager(draw, (_optional(shape), np.dtype(dtype)), key, *parameters)


def gamma(key: Any, a: Any, shape: Shape | None = None, dtype: Any = np.float64) -> Any:
    """With scale 1. It has a derivative in `a`, as the next four do in their parameters."""
    return _with_parameters(distributions.gamma, shape, dtype, key, a)


def chisquare(key: Any, df: Any, shape: Shape | None = None, dtype: Any = np.float64) -> Any:
    return _with_parameters(distributions.chisquare, shape, dtype, key, df)


def beta(key: Any, a: Any, b: Any, shape: Shape | None = None, dtype: Any = np.float64) -> Any:
    return _with_parameters(distributions.beta, shape, dtype, key, a, b)


def dirichlet(key: Any, alpha: Any, shape: Shape | None = None, dtype: Any = np.float64) -> Any:
    """`shape` is without the last axis of `alpha`."""
    return _with_parameters(distributions.dirichlet, shape, dtype, key, alpha)


def t(key: Any, df: Any, shape: Shape | None = None, dtype: Any = np.float64) -> Any:
    """Student's."""
    return _with_parameters(distributions.t, shape, dtype, key, df)


def lognormal(
    key: Any, sigma: Any = 1.0, shape: Shape | None = None, dtype: Any = np.float64
) -> Any:
    return _with_parameters(distributions.lognormal, shape, dtype, key, sigma)


def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: Shape | None = None, dtype: Any = np.float64
) -> Any:
    return _with_parameters(distributions.truncated_normal, shape, dtype, key, lower, upper)


def multivariate_normal(
    key: Any, mean: Any, cov: Any, shape: Shape | None = None, dtype: Any = np.float64
) -> Any:
    """`shape` is without the last axis of `mean`."""
    return _with_parameters(distributions.multivariate_normal, shape, dtype, key, mean, cov)


def poisson(key: Any, lam: Any, shape: Shape | None = None, dtype: Any = np.int64) -> Any:
    return _with_parameters(distributions.poisson, shape, dtype, key, lam)


def binomial(key: Any, n: Any, p: Any, shape: Shape | None = None, dtype: Any = np.int64) -> Any:
    return _with_parameters(distributions.binomial, shape, dtype, key, n, p)


def geometric(key: Any, p: Any, shape: Shape | None = None, dtype: Any = np.int64) -> Any:
    """The number of trials up to the first success, from 1 up."""
    return _with_parameters(distributions.geometric, shape, dtype, key, p)


def categorical(key: Any, logits: Any, axis: int = -1, shape: Shape | None = None) -> Any:
    """Positions along `axis`, with the probabilities softmax(logits)."""
    return eager(distributions.categorical, (_optional(shape), axis), key, logits)


def _count_or_array(x: Any) -> tuple[Any, Any]:
    if np.ndim(x):
        return None, x
    return x if isinstance(x, Traced) else operator.index(x), None


def permutation(key: Any, x: Any, axis: int = 0) -> Any:
    """`x` shuffled along an axis. An integer stands for `np.arange(x)`."""
    count, array = _count_or_array(x)
    return eager(distributions.permutation, (count, axis), key, array)


def choice(
    key: Any, a: Any, shape: Shape = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Any:
    """Items of `a`, with chances in proportion to `p`. An integer stands for `np.arange(a)`."""
    count, array = _count_or_array(a)
    return eager(distributions.choice, (count, as_tuple(shape), replace, axis), key, array, p)
