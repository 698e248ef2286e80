"""Other libraries' arrays as Kiln's, and the reverse, by DLPack and __cuda_array_interface__."""

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln import _cuda, _native
from kiln._trace import Traced, TracingError, plain

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED, DLPACK_OPENCL, DLPACK_MANAGED = 1, 2, 3, 4, 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_MAKE_STATIC = "to pass it as a Python value, name the argument in static_argnums"


def adopt(item: Any, advice: str = _MAKE_STATIC) -> Any:
    """A number, NumPy array or kiln.Array with the same elements, in the same memory if it can."""
    if type(item) in (bool, int, float) or isinstance(item, _native.Array | _native.Cell):
        return item
    if isinstance(item, np.ndarray):
        return plain(item)
    if isinstance(item, Traced):
        raise TracingError("a traced value is used after its function returned; return it instead")
    if hasattr(item, "__dlpack_device__"):
        kind, index = item.__dlpack_device__()
        if kind in (DLPACK_CUDA, DLPACK_MANAGED):
            return _from_dlpack(item, f"cuda:{index}")
        if kind in (DLPACK_CPU, DLPACK_PINNED):
            return np.from_dlpack(item)
    if (interface := getattr(item, "__cuda_array_interface__", None)) is not None:
        return _from_interface(item, interface)
    array = np.asarray(item)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a {type(item).__name__} is not an array of real numbers; {advice}")
    return array


def _from_dlpack(item: Any, device: str) -> Any:
    stream = _native.handles(device)[1]
    if _cuda.private_context(device):
        # Kiln's stream means nothing in the context that the producer works in.
        _cuda.wait_for_everyone(device)
        stream = -1
    try:
        capsule = item.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = item.__dlpack__(stream=stream)
    owner, address, (code, bits, lanes), shape, strides = _native.open_dlpack(capsule)
    if code not in _DLPACK_KINDS or lanes != 1 or bits % 8:
        raise TypeError(f"Kiln has no dtype for the elements of this {type(item).__name__}")
    dtype = np.dtype(f"{_DLPACK_KINDS[code]}{bits // 8}")
    # CuPy divides a negative step in bytes as if it were unsigned. Wrapping undoes that.
    strides = tuple(
        ((s * dtype.itemsize + 2**63) % 2**64 - 2**63) // dtype.itemsize for s in strides
    )
    return strided_view(address, dtype, shape, strides, device, owner)


def _from_interface(item: Any, interface: dict[str, Any]) -> Any:
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    address, steps = int(interface["data"][0] or 0), interface.get("strides")
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError("Kiln takes no device array that is masked or in the other byte order")
    if steps and any(step % dtype.itemsize for step in steps):
        raise ValueError("the strides of a device array must be whole numbers of elements")
    device = _cuda.device_of(address) if address else "cuda:0"
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ may not name the stream 0")
    if stream is None or _cuda.private_context(device):
        # PyCUDA says None even while its kernels run.
        _cuda.wait_for_everyone(device)
    else:
        _native.order_streams(device, stream, _native.handles(device)[1])
    strides = steps and [step // dtype.itemsize for step in steps]
    return strided_view(address, dtype, shape, strides, device, item)


def strided_view(
    address: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    strides: Sequence[int] | None,
    device: str,
    owner: object,
) -> Any:
    """The memory itself if it is dense and row-major, and if not, a copy made on its device."""
    axes = list(zip(shape, strides, strict=True)) if strides else []
    if 0 in shape or all(n == 1 or s == math.prod(shape[i + 1 :]) for i, (n, s) in enumerate(axes)):
        return _native.view(address, dtype, shape, device, owner)
    from kiln._eager import eager

    before = -sum(min(0, (n - 1) * stride) for n, stride in axes)
    length = 1 + sum(abs((n - 1) * stride) for n, stride in axes)
    span = _native.view(address - before * dtype.itemsize, dtype, (length,), device, owner)
    return eager(_gather, (dtype, tuple(axes), before), span)


def _gather(_: np.dtype, axes: Sequence[tuple[int, int]], index: Any, span: Any) -> Any:
    for n, stride in axes:
        index = np.add.outer(index, np.arange(n, like=span) * stride)
    return span[index]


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
                _cuda.wait_for_everyone(self._device)
