"""The forms of kiln.nn. Each takes its settings, as tuples of ints, and then its arrays."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from kiln._custom_derivatives import custom_vjp
from kiln._dtypes import is_float
from kiln._library.common import arange, as_array, placed, where
from kiln._tracing.trace import call

Sizes = tuple[int, ...]


def _for_each(count: int, name: str, sizes: Sizes) -> Sizes:
    if len(sizes) not in (1, count):
        raise ValueError(f"the {name} needs one number, or one for each of {count} dimensions")
    return sizes * (count // len(sizes))


def _layer(name: str, x: Any, weight: Any, bias: Any, **settings: Any) -> Any:
    if x.ndim == weight.ndim - 1:  # It has no batch axis.
        return _layer(name, x[None], weight, bias, **settings)[0]
    y = call(name, x, weight, **settings)
    if bias is None:
        return y
    if (bias := as_array(bias)).shape != y.shape[1:2]:
        raise ValueError(f"the bias must have the shape {y.shape[1:2]}, not {bias.shape}")
    return y + placed(bias, 1, y.ndim)


def conv(
    stride: Sizes, padding: Any, dilation: Sizes, groups: int, x: Any, weight: Any, bias: Any
) -> Any:
    x, weight = as_array(x), as_array(weight)
    if padding == "same" and set(stride) == {1} and weight.ndim > 2:
        gaps = _for_each(weight.ndim - 2, "dilation", dilation)
        spans = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], gaps, strict=True)]
        x = np.pad(x, [(0, 0)] * (x.ndim - len(spans)) + [(0, span % 2) for span in spans])
        padding = tuple(span // 2 for span in spans)
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError("the padding must be numbers, 'valid', or with a stride of 1 'same'")
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    return _layer(
        "nn.conv", x, weight, bias, padding=0 if padding == "valid" else padding, **settings
    )


def conv_transpose(
    stride: Sizes,
    padding: Sizes,
    extra: Sizes,
    dilation: Sizes,
    groups: int,
    x: Any,
    weight: Any,
    bias: Any,
) -> Any:
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _layer(
        "nn.conv_transpose", as_array(x), as_array(weight), bias, output_padding=extra, **settings
    )


class _Axis(NamedTuple):
    """How the windows of a pool lie along one dimension."""

    length: int
    taps: int
    stride: int
    padding: int
    dilation: int
    rounds_up: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        room = self.length + 2 * self.padding - self.span
        last = (room + self.rounds_up * (self.stride - 1)) // self.stride
        return last + (last * self.stride < self.length + self.padding)

    @property
    def widths(self) -> tuple[int, int]:
        """Of the padding that they reach into."""
        end = (self.windows - 1) * self.stride + self.span
        return self.padding, max(end - self.padding - self.length, 0)


def _axes(x: Any, rounds_up: bool, **settings: Sizes) -> list[_Axis]:
    if not 3 <= x.ndim <= 5 or not is_float(x.dtype):
        raise ValueError(f"a pool takes floats of 3, 4 or 5 axes, not {x!r}")
    columns = [_for_each(x.ndim - 2, name, sizes) for name, sizes in settings.items()]
    rows = zip(map(operator.index, x.shape[2:]), *columns, strict=True)
    axes = [_Axis._make((*row, rounds_up)) for row in rows]
    for axis in axes:
        if min(axis.taps, axis.stride, axis.dilation) < 1 or not 0 <= axis.padding <= axis.taps / 2:
            raise ValueError("a pool needs positive sizes, and at most half a window of padding")
        if axis.windows < 1:
            raise ValueError("the window is larger than the padded input")
    return axes


def _gathered(x: Any, positions: list[Any]) -> Any:
    """Each dimension has a matrix of positions. All their rows come first, then all columns."""
    return x[(..., *(_spread(p, i, len(positions)) for i, p in enumerate(positions)))]


def _spread(matrix: Any, dimension: int, count: int) -> Any:
    own = (*(None,) * dimension, slice(None), *(None,) * (count - 1 - dimension))
    return matrix[own * 2]


def _winners(axes: list[_Axis], x: Any) -> tuple[Any, Any]:
    """The largest element of each window, and the number of its tap."""
    widths = [(0, 0), (0, 0), *(axis.widths for axis in axes)]
    positions = [arange(a.windows)[:, None] * a.stride + arange(a.taps) * a.dilation for a in axes]
    windows = _gathered(np.pad(x, widths, constant_values=-np.inf), positions)
    count = math.prod(axis.taps for axis in axes)
    rows = windows.reshape(*windows.shape[: x.ndim], count)
    first_inside: Any = 0  # The padding would win a window that is all -inf.
    for a in axes:
        skipped = np.maximum(-((arange(a.windows) * a.stride - a.padding) // a.dilation), 0)
        first_inside = as_array(first_inside)[..., None] * a.taps + skipped
    taps = np.maximum(rows.argmax(-1), first_inside)
    return rows.max(-1), taps.astype(np.min_scalar_type(count))


def _to_winners(axes: list[_Axis], winners: Any, gradient: Any) -> tuple[Any]:
    """Each element looks at the windows that hold it, so that nothing is scattered."""
    positions, tap, is_held = [], 0, True
    for i, a in enumerate(axes):
        own = arange(a.length)[:, None] + a.padding
        count = min(-(-a.span // a.stride), a.windows)
        window = np.minimum(own // a.stride, a.windows - 1) - arange(count)
        offset = _spread(own - window * a.stride, i, len(axes))
        is_tap = (offset < a.span) & (offset % a.dilation == 0)
        is_held = is_held & is_tap & _spread(window >= 0, i, len(axes))
        tap = tap * a.taps + offset // a.dilation
        positions.append(np.maximum(window, 0))
    has_won = is_held & (_gathered(winners, positions) == tap)
    return (where(has_won, _gathered(gradient, positions), 0).sum(tuple(range(-len(axes), 0))),)


def max_pool(
    size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, rounds_up: bool, x: Any
) -> Any:
    x, stride = as_array(x), stride or size
    axes = _axes(x, rounds_up, kernel_size=size, stride=stride, padding=padding, dilation=dilation)
    pool = custom_vjp(lambda x: _winners(axes, x)[0])
    pool.defvjp(functools.partial(_winners, axes), functools.partial(_to_winners, axes))
    return pool(x)


def avg_pool(
    size: Sizes, stride: Sizes | None, padding: Sizes, rounds_up: bool, counts_padding: bool, x: Any
) -> Any:
    x, stride = as_array(x), stride or size
    axes = _axes(x, rounds_up, kernel_size=size, stride=stride, padding=padding, dilation=(1,))
    wide = as_array(x, np.promote_types(x.dtype, np.float32))
    padded = np.pad(wide, [(0, 0), (0, 0), *(axis.widths for axis in axes)])
    channels = x.shape[1]
    ones = np.ones((channels, min(channels, 1), *(axis.taps for axis in axes)), wide.dtype)
    sums = call("nn.conv", padded, ones, stride=stride, groups=max(channels, 1))
    counts: Any = 1
    for a in axes:
        starts, margin = arange(a.windows) * a.stride - a.padding, a.padding * counts_padding
        own = np.minimum(starts + a.taps, a.length + margin) - np.maximum(starts, -margin)
        counts = as_array(counts)[..., None] * own
    return as_array(sums / counts.astype(wide.dtype), x.dtype)
