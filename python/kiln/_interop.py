"""Other libraries' arrays as Kiln's, and the reverse, by DLPack and __cuda_array_interface__."""

import contextlib
import functools
import importlib
import math
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from kiln import _capture, _native
from kiln._dtypes import NUMBERS, is_numeric

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED, DLPACK_OPENCL, DLPACK_MANAGED = 1, 2, 3, 4, 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DLPACK_BFLOAT16 = (4, 16, 1)
# How libraries say that DLPack cannot describe an array, as when it is sharded or bit-packed.
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)
_MAKE_STATIC = "to pass it as a Python value, name the argument in static_argnums"


def adopt(item: Any, advice: str = _MAKE_STATIC) -> Any:
    """A number, NumPy array or kiln.Array with the same elements, in the same memory if it can."""
    if type(item) in NUMBERS or isinstance(item, _native.Array | _native.StateCell):
        return item
    if isinstance(item, np.ndarray):
        return plain(item)
    kind = None
    if hasattr(item, "__dlpack_device__"):
        with contextlib.suppress(*_REFUSALS):
            kind, index = item.__dlpack_device__()
            if kind in (DLPACK_CPU, DLPACK_PINNED):
                return on_host(item)
    if kind in (DLPACK_CUDA, DLPACK_MANAGED):
        return _from_dlpack(item, f"cuda:{index}")
    if (interface := getattr(item, "__cuda_array_interface__", None)) is not None:
        return _from_interface(item, interface)
    array = np.asarray(item)
    if not is_numeric(array.dtype):
        raise TypeError(f"a {type(item).__name__} is not an array of numbers; {advice}")
    return array


def on_host(item: Any) -> np.ndarray:
    """np.from_dlpack, which does not know bfloat16."""
    if "bfloat16" not in str(getattr(item, "dtype", "")):
        return np.from_dlpack(item)
    capsule = item.__dlpack__(max_version=(1, 0))
    is_read_only = _native.dlpack_is_read_only(capsule)
    owner, address, _, shape, strides = _native.open_dlpack(capsule)
    interface = {"version": 3, "typestr": "u2", "shape": tuple(shape)}
    interface |= {"data": (address, is_read_only), "strides": tuple(2 * s for s in strides) or None}
    bits = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return bits.view(_bfloat16())


def _bfloat16() -> np.dtype:
    dtype: np.dtype = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return dtype


def plain(array: np.ndarray) -> np.ndarray:
    """Refuses the subclasses whose arithmetic is not an ndarray's."""
    if type(array) is not np.ndarray and (isinstance(array, np.matrix) or hasattr(array, "mask")):
        raise TypeError(f"Kiln does not take a {type(array).__name__}: pass a plain ndarray")
    return np.asarray(array)


def _from_dlpack(item: Any, device: str) -> Any:
    stream = _native.handles(device)[1]
    _capture.refuse_if_capturing()
    if _native.is_in_private_context(device):
        # Kiln's stream means nothing in the context that the producer works in.
        _capture.wait_for_everyone(device)
        stream = -1
    try:
        capsule = item.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = item.__dlpack__(stream=stream)
    is_read_only = _native.dlpack_is_read_only(capsule)
    owner, address, (code, bits, lanes), shape, strides = _native.open_dlpack(capsule)
    if (code, bits, lanes) == _DLPACK_BFLOAT16:
        dtype = _bfloat16()
    elif code in _DLPACK_KINDS and lanes == 1 and bits % 8 == 0:
        dtype = np.dtype(f"{_DLPACK_KINDS[code]}{bits // 8}")
    else:
        raise TypeError(f"Kiln has no dtype for the elements of this {type(item).__name__}")
    # CuPy divides a negative step in bytes as if it were unsigned. Wrapping undoes that.
    strides = tuple(
        ((s * dtype.itemsize + 2**63) % 2**64 - 2**63) // dtype.itemsize for s in strides
    )
    return strided_view(address, dtype, shape, strides, device, owner, is_read_only)


def _from_interface(item: Any, interface: dict[str, Any]) -> Any:
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    address, steps = int(interface["data"][0] or 0), interface.get("strides")
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError("Kiln takes no device array that is masked or in the other byte order")
    if steps and any(step % dtype.itemsize for step in steps):
        raise ValueError("the strides of a device array must be whole numbers of elements")
    device = _native.device_holding(address) if address else "cuda:0"
    _capture.refuse_if_capturing()
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ may not name the stream 0")
    if stream is None or _native.is_in_private_context(device):
        # PyCUDA says None even while its kernels run.
        _capture.wait_for_everyone(device)
    else:
        _native.order_streams(device, stream, _native.handles(device)[1])
    strides = steps and [step // dtype.itemsize for step in steps]
    return strided_view(address, dtype, shape, strides, device, item, bool(interface["data"][1]))


def strided_view(
    address: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    strides: Sequence[int] | None,
    device: str,
    owner: object,
    is_read_only: bool = False,
) -> Any:
    """The memory itself if it is dense and row-major, and if not, a copy made on its device."""
    axes = list(zip(shape, strides, strict=True)) if strides else []
    if 0 in shape or all(n == 1 or s == math.prod(shape[i + 1 :]) for i, (n, s) in enumerate(axes)):
        array = _native.view(address, dtype, shape, device, owner, is_read_only)
        if is_read_only:
            array._is_read_only = True
        return array
    before = -sum(min(0, (n - 1) * stride) for n, stride in axes)
    length = 1 + sum(abs((n - 1) * stride) for n, stride in axes)
    span = _native.view(address - before * dtype.itemsize, dtype, (length,), device, owner)
    return _gathered(span, tuple(axes), before)


def _gathered(span: Any, axes: tuple[tuple[int, int], ...], first: int) -> Any:
    (result,) = _gather(span.dtype, span.shape, axes, first, span.device)(span)
    array = _native.copy_to(result, "cpu") if isinstance(result, np.ndarray) else result
    array._is_read_only = True  # A write to this copy would never reach the original.
    return array


@functools.lru_cache(256)
def _gather(
    dtype: np.dtype, shape: tuple[int], axes: tuple[tuple[int, int], ...], first: int, device: str
) -> _native.Function:
    graph = _native.Graph("gather")
    index = graph.value(first)
    for n, stride in axes:
        steps = graph.operator("*", graph.call("arange", n), stride)
        index = graph.operator("+", graph.index(index, (..., None)), steps)
    graph.output("dense", graph.index(graph.input("span", dtype, shape), index))
    return _native.compile(graph, _native.Options(device))


class Loan:
    """Keeps an array's memory from Kiln's pool while another library may use it.

    That library's kernels can outlast its last reference, in streams that Kiln does not know or
    that no longer exist. So, as with cudaFree, the memory goes back only once the GPU is idle.
    """

    def __init__(self, array: _native.Array) -> None:
        self._array = array._share()
        self._device = array.device

    def __del__(self) -> None:
        if self._device.startswith("cuda") and not sys.is_finalizing():
            # In a forked child, or once the GPU has failed, nothing is left to wait for.
            with contextlib.suppress(_native.DeviceError):
                _capture.release_when_idle(self._array, self._device)


def _lend(array: Any) -> Loan:
    if not hasattr(array, "_loan"):
        array._loan = Loan(array)
    loan: Loan = array._loan
    return loan


def dlpack_device(array: Any) -> tuple[int, int]:
    backend, *numbers = array.device.split(":")
    kinds = {"cpu": DLPACK_CPU, "cuda": DLPACK_CUDA}
    return kinds.get(backend, DLPACK_OPENCL), int(numbers[-1]) if numbers else 0


def to_dlpack(
    array: Any,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    kind = dlpack_device(array)[0]
    moves = dl_device is not None and tuple(dl_device) != dlpack_device(array)
    if moves and (copy is False or tuple(dl_device or ()) != (DLPACK_CPU, 0)):
        raise BufferError(f"this array is on {array.device}, and can be copied only to the host")
    if moves:
        capsule = to_dlpack(_native.copy_to(array, "cpu"), max_version=max_version)
        return _marked(capsule, is_copied=True)
    if copy:
        capsule = to_dlpack(copy_of(array), stream=stream, max_version=max_version)
        return _marked(capsule, is_copied=True)
    if kind == DLPACK_OPENCL:
        raise BufferError("an OpenCL array cannot be shared: read it with np.asarray")
    if kind == DLPACK_CUDA:
        _order_before(array, _capture.LEGACY_STREAM if stream is None else stream)
    capsule = array._to_dlpack(_lend(array), kind).__dlpack__(max_version=max_version)
    return _marked(capsule, is_read_only=array._has_read_only_memory)


def _marked(capsule: Any, is_read_only: bool = False, is_copied: bool = False) -> Any:
    if not _native.mark_dlpack(capsule, is_read_only, is_copied) and is_read_only:
        raise BufferError("this array is read-only, which DLPack before version 1 cannot say")
    return capsule


def copy_of(array: Any) -> Any:
    """A kiln.Array with the same elements, on the same device, in memory of its own."""
    if array.device == "cpu":
        return _native.copy_to(array, "cpu")
    return _identity(array.dtype, array.shape, array.device)(array)[0]


@functools.lru_cache(256)
def _identity(dtype: np.dtype, shape: tuple[int, ...], device: str) -> _native.Function:
    graph = _native.Graph("copy")
    graph.output("copy", graph.input("original", dtype, shape))
    return _native.compile(graph, _native.Options(device))


def _order_before(array: Any, stream: int) -> None:
    if stream == 0 or stream < -1:
        raise ValueError(f"DLPack does not allow the stream {stream} on CUDA")
    array._raise_pending()
    if stream == -1:
        return
    if _native.is_in_private_context(array.device):
        array._wait()
    else:
        _native.order_streams(array.device, _native.handles(array.device)[1], stream)


def cuda_array_interface(array: Any) -> dict[str, Any]:
    if not array.device.startswith("cuda") or array.dtype.kind == "V":  # It has no bfloat16.
        raise AttributeError("__cuda_array_interface__")
    # PyCUDA and PyTorch ignore the stream of the interface, so the contents must be ready.
    array._wait()
    _lend(array)
    return {
        "version": 3,
        "typestr": array.dtype.str,
        "shape": array.shape,
        "strides": None,
        "data": (array._address if array.size else 0, array._has_read_only_memory),
        "stream": None,
    }
