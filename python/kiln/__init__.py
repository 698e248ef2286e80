"""Compiles NumPy code for the CPU, CUDA and OpenCL. The manual is docs/python.md."""

from kiln import random, special
from kiln._array import Array, asarray
from kiln._control import cond, scan, while_loop
from kiln._custom import ArrayType, Kernel, callback, custom_vjp, kernel
from kiln._device import Device, device, devices, stats
from kiln._gradients import grad, stop_gradient, value_and_grad
from kiln._jit import Jit, jit
from kiln._module import Module, load
from kiln._native import DeviceError, InternalError
from kiln._native import version as __version__
from kiln._state import State
from kiln._trace import TracingError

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
    "cond",
    "custom_vjp",
    "device",
    "devices",
    "grad",
    "jit",
    "kernel",
    "load",
    "random",
    "scan",
    "special",
    "stats",
    "stop_gradient",
    "value_and_grad",
    "while_loop",
]
