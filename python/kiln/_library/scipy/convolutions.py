"""Convolutions and correlations, from scipy.signal."""

import operator
from typing import Any

import numpy as np

from kiln._dtypes import is_inexact
from kiln._library.common import as_array, as_float, at, axes_of, conj, result_type
from kiln._library.scipy.signal import signal
from kiln._library.table import named
from kiln._tracing.trace import call

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    x, taps = as_array(in1), as_array(in2)
    if x.ndim != taps.ndim or mode not in ("full", "same", "valid"):
        raise ValueError("this takes two arrays of one rank, and 'full', 'same' or 'valid'")
    return x, taps


def _must_swap(x: Any, taps: Any, mode: str, axes: Any = None) -> bool:
    if mode != "valid":
        return False
    gaps = [operator.index(x.shape[i] - taps.shape[i]) for i in axes_of(x, axes)]
    if min(gaps, default=0) < 0 < max(gaps):
        raise ValueError("for 'valid', one array must be at least as large along every axis")
    return min(gaps, default=0) < 0


def _widths(taps: Any, mode: str) -> list[tuple[int, int]]:
    """The padding with which a valid convolution is one of this mode."""
    if mode == "same":
        return [(n // 2, (n - 1) // 2) for n in taps.shape]
    return [(n - 1, n - 1) if mode == "full" else (0, 0) for n in taps.shape]


def _slid(x: Any, taps: Any) -> Any:
    """The valid correlation, without conjugates."""
    if 0 in taps.value.shape:
        raise ValueError("a convolution needs arrays that are not empty")
    if is_inexact(dtype := result_type(x, taps)) and 1 <= x.ndim <= 3:
        return call("nn.conv", x[None, None], taps[None, None])[0, 0]
    windows = np.lib.stride_tricks.sliding_window_view(x, taps.shape)
    return np.sum(windows * taps, tuple(range(-x.ndim, 0)), dtype)


@signal
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    x, taps = _operands(in1, in2, mode)
    if 0 in x.value.shape or 0 in taps.value.shape:
        return as_array([])
    own = [i for i in axes_of(x, axes) if x.shape[i] != 1 and taps.shape[i] != 1]
    if _must_swap(x, taps, mode, own):
        x, taps = taps, x
    full = [operator.index(x.shape[i] + taps.shape[i] - 1) for i in own]
    if own:
        kind = "fftn" if result_type(x, taps).kind == "c" else "rfftn"
        fast = [named("scipy.fft.next_fast_len")(n, True) for n in full]
        first, second = (call(f"fft.{kind}", as_float(y), fast, own) for y in (x, taps))
        result = call(f"fft.i{kind}", first * second, fast, own)
    else:
        result = x * taps
    for axis in range(x.ndim):
        whole = full[own.index(axis)] if axis in own else result.shape[axis]
        valid = x.shape[axis] - taps.shape[axis] + 1 if axis in own else whole
        kept = {"full": whole, "same": x.shape[axis], "valid": valid}[mode]
        result = at(result, axis, slice((whole - kept) // 2, (whole - kept) // 2 + kept))
    return result


@signal
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    x, taps = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("method must be 'auto', 'direct' or 'fft'")
    if x.ndim == 0:
        return x * taps
    if _must_swap(x, taps, mode):
        x, taps = taps, x
    dtype = result_type(x, taps)
    if method == "auto" and is_inexact(dtype):  # The choice decides how far a NaN spreads.
        stand_ins = (np.broadcast_to(0.0, tuple(map(operator.index, y.shape))) for y in (x, taps))
        method = named("scipy.signal.choose_conv_method")(*stand_ins, mode)
    if method == "fft" and is_inexact(dtype):  # A direct sum of integers is exact.
        return _fftconvolve(x.astype(dtype), taps.astype(dtype), mode).astype(dtype)
    if x.ndim == 1 and (mode != "same" or x.size >= taps.size):
        return call("convolve", x, taps, mode)
    return _slid(np.pad(x, _widths(taps, mode)), np.flip(taps))


@signal
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(conj(as_array(in2))), mode, method)


def _planar(x: Any, taps: Any, widths: Any, boundary: str, fill: Any) -> Any:
    if x.ndim != 2 or boundary not in _BOUNDARIES:
        raise ValueError("this takes two matrices, and the boundary 'fill', 'wrap' or 'symm'")
    x = x.astype(result_type(x, taps))
    fill = as_array(fill, x.dtype).reshape(())
    return _slid(call("pad", x, widths, _BOUNDARIES[boundary], constant_values=fill), taps)


@signal
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    x, taps = _operands(in1, in2, mode)
    if _must_swap(x, taps, mode):
        x, taps = taps, x
    return _planar(x, np.flip(taps), _widths(taps, mode), boundary, fillvalue)


@signal
def _correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    x, taps = _operands(in1, in2, mode)
    if _must_swap(x, taps, mode):
        return np.flip(_correlate2d(taps, x, mode, boundary, fillvalue))
    widths = [pair[::-1] for pair in _widths(taps, mode)]
    return _planar(x, conj(taps), widths, boundary, fillvalue)


signal.add(oaconvolve=_fftconvolve)
