"""The few questions to the CUDA driver that concern other libraries' memory and contexts."""

import ctypes
import functools

from kiln import _native

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_POINTER_DEVICE_ORDINAL = 9


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int, action: str) -> None:
    if status != 0:
        raise _native.DeviceError(f"could not {action}: CUDA error {status}")


def device_of(address: int) -> str:
    ordinal = ctypes.c_int()
    status = _driver().cuPointerGetAttribute(
        ctypes.byref(ordinal), _POINTER_DEVICE_ORDINAL, ctypes.c_uint64(address)
    )
    _check(status, f"find the GPU that holds the address {address:#x}")
    return f"cuda:{ordinal.value}"


def private_context(device: str) -> int | None:
    """The thread's context, if that is not the primary one, as under pycuda.autoinit."""
    primary = _native.handles(device)[0]
    context = ctypes.c_void_p()
    _check(_driver().cuCtxGetCurrent(ctypes.byref(context)), "find the current context")
    return context.value if context.value != primary else None


def wait_for_everyone(device: str) -> None:
    """Waits for every stream of the primary context, and of the thread's own if it has one."""
    driver = _driver()
    if private_context(device):
        _check(driver.cuCtxSynchronize(), "wait for the current context")
    context = ctypes.c_void_p(_native.handles(device)[0])
    _check(driver.cuCtxPushCurrent_v2(context), "enter CUDA")
    status = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    _check(status, "wait for the GPU")
