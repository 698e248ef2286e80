"""Compiles NumPy code for the CPU, CUDA and OpenCL. The manual is docs/python.md."""

from kiln import nn, random, special
from kiln._custom import ArrayType, Kernel, callback, kernel
from kiln._custom_derivatives import custom_jvp, custom_vjp
from kiln._device import Device, device, devices, stats
from kiln._jit.array import Array, asarray
from kiln._jit.function import Jit, jit
from kiln._jit.plain import disable_jit
from kiln._module import Module, load
from kiln._native import DeviceError, InternalError
from kiln._native import version as __version__
from kiln._selection import top_k
from kiln._state import State
from kiln._tracing.refusals import TracingError
from kiln._transforms import (
    checkpoint,
    cond,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    scan,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
    while_loop,
)

__all__ = [
    "Array",
    "ArrayType",
    "Device",
    "DeviceError",
    "InternalError",
    "Jit",
    "Kernel",
    "Module",
    "State",
    "TracingError",
    "__version__",
    "asarray",
    "callback",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "device",
    "devices",
    "disable_jit",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "kernel",
    "load",
    "nn",
    "random",
    "scan",
    "special",
    "stats",
    "stop_gradient",
    "top_k",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
