"""numpy.fft."""

from typing import Any

import numpy as np

from kiln._library.common import arange, as_array, axes_of, check, conj, sizes, where
from kiln._library.table import Function, Namespace
from kiln._tracing import refusals
from kiln._tracing.trace import call, current

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


def _along_axis(name: str) -> Function:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        a = as_array(a)
        n = n if n is None else check(current().numbers.prefer(n), n > 0, "n must be positive")
        result = call(f"fft.{name}", a, n, axis, norm)
        return result.astype(a.dtype) if name == "irfft" and a.dtype == np.float16 else result

    return transform


def _over_axes(name: str, usual: Any) -> Function:
    def transform(a: Any, s: Any = None, axes: Any = usual, norm: Any = None) -> Any:
        a, lengths = as_array(a), s if s is None else tuple(map(current().numbers.prefer, sizes(s)))
        count = len(axes if axes is not None else a.shape if lengths is None else lengths)
        if count == 0:
            raise refusals.unsupported("a transform over no axes")
        result = call(f"fft.{name}", a, lengths, axes if axes is None else tuple(axes), norm)
        is_half = name == "irfftn" and count == 1 and a.dtype == np.float16
        return result.astype(a.dtype) if is_half else result

    return transform


def _hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _along_axis("irfft")(conj(as_array(a)), n, axis, _OPPOSITE.get(norm, norm))


def _ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return conj(_along_axis("rfft")(a, n, axis, _OPPOSITE.get(norm, norm)))


def _shifting(sign: int) -> Function:
    def shift(x: Any, axes: Any = None) -> Any:
        x = as_array(x)
        if x.ndim == 0:
            raise ValueError("a shift of frequencies needs an array with an axis")
        for axis in axes_of(x, None) if axes is None else sizes(axes):
            x = np.roll(x, sign * (x.shape[axis] // 2), axis)
        return x

    return shift


def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    counts = arange(current().numbers.prefer(n))
    return where(counts < (n + 1) // 2, counts, counts - n) * (1.0 / (n * d))


def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return arange(current().numbers.prefer(n) // 2 + 1) * (1.0 / (n * d))


TRANSFORMS: dict[str, Function] = {"hfft": _hfft, "ihfft": _ihfft}
for _name in ("fft", "ifft", "rfft", "irfft"):
    TRANSFORMS[_name] = _along_axis(_name)
    TRANSFORMS[f"{_name}2"] = _over_axes(f"{_name}n", (-2, -1))
    TRANSFORMS[f"{_name}n"] = _over_axes(f"{_name}n", None)
HELPERS: dict[str, Function] = {"fftshift": _shifting(1), "ifftshift": _shifting(-1)}
HELPERS |= {"fftfreq": _fftfreq, "rfftfreq": _rfftfreq}
Namespace("numpy.fft").add(**TRANSFORMS, **HELPERS)
