"""The array API standard's namespace, for traced arrays and kiln.Array.

Its functions are NumPy's. In a jitted function they are traced; outside, each runs on the device of
its arrays, and gives kiln.Arrays.
"""

import builtins
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kiln import _native
from kiln._device import devices
from kiln._jit import array
from kiln._jit.eager import eager
from kiln._library.table import rows_of
from kiln._tracing import functions
from kiln._tracing.trace import Traced, active, call, current

Function = Callable[..., Any]

__array_api_version__ = "2025.12"

_CONSTANTS = "e inf nan newaxis pi broadcast_shapes can_cast isdtype result_type"
_DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
    complex128"""
_COMPUTED = """abs acos acosh add all any argmax argmin asin asinh atan atan2 atanh bitwise_and
    bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil
    concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff
    divide equal exp expm1 floor floor_divide greater greater_equal hypot isfinite
    isin isinf isnan less less_equal log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul max maximum mean meshgrid min minimum
    multiply negative nextafter nonzero not_equal positive pow prod reciprocal remainder
    repeat roll round searchsorted sign signbit sin sinh sqrt square stack std subtract
    sum take take_along_axis tan tanh tensordot tile tril triu trunc unique_all
    unique_counts unique_inverse unique_values var vecdot where"""
_VIEWS = """broadcast_arrays broadcast_to expand_dims flip matrix_transpose moveaxis permute_dims
    imag real reshape squeeze unstack"""
_LINEAR_ALGEBRA = """cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm
    matrix_power matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot
    trace vecdot vector_norm"""
_FOURIER = "fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn"


class _Slot:
    """Marks the place of an array among a call's arguments."""


def _is_array(item: Any) -> builtins.bool:
    return isinstance(item, Traced | _native.Array | np.ndarray | np.generic)


def _without_arrays(item: Any, arrays: list[Any]) -> Any:
    if _is_array(item):
        arrays.append(item)
        return _Slot
    return tuple(_without_arrays(x, arrays) for x in item) if type(item) in (tuple, list) else item


def _call(function: Function, args: Any, keywords: Any, *arrays: Any) -> Any:
    remaining = iter(arrays)

    def filled(item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(filled, item))
        return current().array(next(remaining)) if item is _Slot else item

    return function(*filled(args), **dict(filled(keywords)))


def _kept(result: Any) -> Any:
    """A result on the host comes as a NumPy array."""
    return _native.map_leaves(
        lambda x: array.asarray(x, device="cpu") if _is_numpys(x) else x, result
    )


def _is_numpys(item: Any) -> builtins.bool:
    return isinstance(item, np.ndarray | np.generic)


def _on_device(function: Function) -> Function:
    @functools.wraps(function, updated=())
    def apply(*args: Any, **keywords: Any) -> Any:
        arrays: list[Any] = []
        settings = _without_arrays((args, tuple(keywords.items())), arrays)
        if active():
            return _call(function, *settings, *arrays)
        return _kept(eager(_call, (function, *settings), *arrays))

    return apply


def _placed(x: Any, device: Any) -> Any:
    """NumPy's arrays are said to be on "cpu", wherever the function that takes them runs."""
    if not active():
        return array.asarray(x, device=device)
    x = current().array(x)
    x = x if x.storage else x._as_array()
    if device is None or _native.device_name(device) in ("cpu", current().device):
        return x
    return array.asarray(x, device=device)


def _making(function: Function) -> Function:
    def make(*args: Any, device: Any = None, **keywords: Any) -> Any:
        if not active():
            return _placed(function(*args, **keywords), device)
        return _placed(functions.apply_function(function, args, keywords), device)

    return functools.wraps(function, updated=())(make)


def _making_like(function: Function) -> Function:
    def make(x: Any, /, *args: Any, device: Any = None, **keywords: Any) -> Any:
        made = _on_device(function)(x, *args, **keywords)
        return made if device is None else _placed(made, device)

    return functools.wraps(function, updated=())(make)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    if active():
        return _placed(functions.apply_function(np.asarray, (obj, dtype), {"copy": copy}), device)
    result = array.asarray(obj, dtype, device)
    if copy is False and result is not obj:
        raise ValueError("copy=False, but a copy cannot be avoided")
    return result.copy() if copy and result is obj else result


def astype(x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Any:
    return asarray(x, dtype=dtype, device=device or getattr(x, "device", None), copy=copy or None)


def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Any:
    return asarray(x, device=device or ("cpu" if _is_numpys(x) else None), copy=copy)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return _making(np.arange)(*bounds, dtype=dtype, device=device)


@_on_device
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """Unlike NumPy's, it keeps the dtype of `x`."""
    return call("asarray", np.clip(x, min, max), x.dtype)


def _sorting(function: Function) -> Function:
    def order(x: Any, /, *, axis: int = -1, descending: Any = False, stable: Any = True) -> Any:
        return rows_of("numpy")[f"numpy.{function.__name__}"].form(x, axis, descending=descending)

    return _on_device(order)


def _frequencies(function: Function) -> Function:
    def make(n: int, /, *, d: Any = 1.0, dtype: Any = None, device: Any = None) -> Any:
        return asarray(function(n) / d, dtype=dtype, device=device)

    return make


def finfo(type: Any, /) -> Any:
    """With Python's numbers, where NumPy has its own."""
    limits = np.finfo(np.result_type(type))
    numbers = {
        name: float(getattr(limits, name)) for name in ("eps", "max", "min", "smallest_normal")
    }
    return SimpleNamespace(bits=limits.bits, dtype=limits.dtype, **numbers)


def iinfo(type: Any, /) -> Any:
    return np.iinfo(np.result_type(type))


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return _native.device_name(None)

    def devices(self) -> tuple[str, ...]:
        return tuple(device.name for device in devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        integer = np.dtype(np.int64)
        inexact = {"real floating": np.dtype(float), "complex floating": np.dtype(complex)}
        return inexact | {"integral": integer, "indexing": integer}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        every = {name: np.dtype(name) for name in _DTYPES.split()}
        return {name: x for name, x in every.items() if kind is None or np.isdtype(x, kind)}


linalg = SimpleNamespace(
    **{name: _on_device(getattr(np.linalg, name)) for name in _LINEAR_ALGEBRA.split()}
)
fft = SimpleNamespace(
    **{name: _on_device(getattr(np.fft, name)) for name in _FOURIER.split()},
    **{name: _frequencies(getattr(np.fft, name)) for name in ("fftfreq", "rfftfreq")},
)
globals().update(
    {name: getattr(np, name) for name in f"{_CONSTANTS} {_DTYPES} {_VIEWS}".split()},
    **{name: _on_device(getattr(np, name)) for name in _COMPUTED.split()},
    **{name: _making(getattr(np, name)) for name in "empty eye full linspace ones zeros".split()},
    **{
        f"{name}_like": _making_like(getattr(np, f"{name}_like"))
        for name in "empty full ones zeros".split()
    },
    sort=_sorting(np.sort),
    argsort=_sorting(np.argsort),
)
