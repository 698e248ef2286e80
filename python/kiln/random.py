"""Counter-based random numbers. Equal keys give equal integers and uniforms on every device."""

import operator
from typing import Any

import numpy as np

from kiln._jit.eager import eager
from kiln._tracing.trace import Traced, call
from kiln._trees import as_tuple

__all__ = ["bernoulli", "bits", "fold_in", "key", "normal", "randint", "split", "uniform"]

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
