"""Estimates of a power spectrum, from scipy.signal."""

import operator
from typing import Any

import numpy as np

from kiln._library.common import as_array, squared_size
from kiln._library.scipy.signal import signal, without_trend
from kiln._library.table import named
from kiln._tracing.trace import call


def _window(window: Any, nperseg: Any, length: int) -> Any:
    if isinstance(window, str | tuple):
        count = min(256 if nperseg is None else operator.index(nperseg), length)
        return named("scipy.signal.get_window")(window, count)
    window = as_array(window)
    if window.ndim != 1 or window.size > length or nperseg not in (None, window.size):
        raise ValueError("the window must be a vector of nperseg elements, and fit in the signal")
    return window


def _median_of_powers(powers: Any) -> Any:
    """Less its bias, for powers that are distributed exponentially."""
    even = 2 * np.arange(1.0, (powers.shape[-2] - 1) // 2 + 1)
    return np.median(powers, -2) / float(1 + np.sum(1 / (even + 1) - 1 / even))


@signal
def _welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    x = np.moveaxis(as_array(x), axis, -1)
    x = x.astype(np.promote_types(x.dtype, np.float32))
    weights = as_array(_window(window, nperseg, operator.index(x.shape[-1])), x.real.dtype)
    size, points = weights.size, weights.size if nfft is None else operator.index(nfft)
    step = size - (size // 2 if noverlap is None else operator.index(noverlap))
    if step < 1 or points < size:
        raise ValueError("welch needs noverlap < nperseg <= nfft")
    if scaling not in ("density", "spectrum") or average not in ("mean", "median"):
        raise ValueError("welch takes 'density' or 'spectrum', and 'mean' or 'median'")
    parts = np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::step, :]
    if detrend:
        parts = detrend(parts) if callable(detrend) else without_trend(parts, type=detrend)
    kind = "rfft" if return_onesided and x.dtype.kind != "c" else "fft"
    powers = squared_size(call(f"fft.{kind}", parts * weights, points))
    result = powers.mean(-2) if average == "mean" else _median_of_powers(powers)
    result /= np.sum(weights**2) * fs if scaling == "density" else np.sum(weights) ** 2
    if kind == "rfft":
        result[..., 1 : (points + 1) // 2] *= 2
    return as_array(getattr(np.fft, f"{kind}freq")(points)) * fs, np.moveaxis(result, -1, axis)
