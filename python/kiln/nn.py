"""Convolution and pooling in one to three dimensions, with PyTorch's layouts and argument names."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln._jit.eager import eager
from kiln._library import layers

__all__ = ["avg_pool", "conv", "conv_transpose", "max_pool"]

Sizes = int | Sequence[int]  # One for all dimensions, or one for each.


def _fixed(sizes: Any) -> Any:
    if sizes is None or isinstance(sizes, str):
        return sizes
    return tuple(map(operator.index, sizes if np.ndim(sizes) else [sizes]))


def conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    """`input` is (batch, channels, ...), and `weight` is (outputs, channels / groups, ...).

    The filter is not flipped. `padding` may also be "valid" or "same".
    """
    settings = (*map(_fixed, (stride, padding, dilation)), operator.index(groups))
    return eager(layers.conv, settings, input, weight, bias)


def conv_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Any:
    """The gradient of `conv` for its input. `weight` is (channels, outputs / groups, ...)."""
    settings = (*map(_fixed, (stride, padding, output_padding, dilation)), operator.index(groups))
    return eager(layers.conv_transpose, settings, input, weight, bias)


def max_pool(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Any:
    """`input` is (batch, channels, ...). At a tie, the first element gets the whole gradient."""
    settings = (*map(_fixed, (kernel_size, stride, padding, dilation)), bool(ceil_mode))
    return eager(layers.max_pool, settings, input)


def avg_pool(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """`input` is (batch, channels, ...)."""
    flags = bool(ceil_mode), bool(count_include_pad)
    return eager(layers.avg_pool, (*map(_fixed, (kernel_size, stride, padding)), *flags), input)
