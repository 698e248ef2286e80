"""Arrays on a device."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from kiln import _interop, _native, _numpy
from kiln._eager import eager
from kiln._trace import Traced, active, current
from kiln._tracer import Operators, operate


def _apply_ufunc(ufunc: np.ufunc, method: str, keywords: Any, *operands: Any) -> Any:
    return _numpy.apply_ufunc(ufunc, method, operands, dict(keywords))


def _subscript(array: Any, *items: Any) -> Any:
    return current().array(array)[items]


def _cast(dtype: np.dtype, array: Any) -> Any:
    return _numpy.call("asarray", array, dtype)


if TYPE_CHECKING:

    class _Base(Operators, _native.Array): ...

else:
    # A native class can be one's only base.
    _Base = type("_Base", (_native.Array,), dict(vars(Operators)))


class Array(_Base):
    """An array on a device, made by kiln.asarray or by a function that ran on a GPU.

    Its operators, ufuncs and indexing run on that device, and np.asarray reads it.
    """

    __module__ = "kiln"
    __slots__ = ("_is_read_only", "_loan")
    _loan: _interop.Loan

    def __init__(self, *args: Any) -> None:
        raise TypeError("make a kiln.Array with kiln.asarray")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def block_until_ready(self) -> Array:
        """Waits for the contents, and raises the error of a call that they depend on."""
        self._wait()
        return self

    def item(self) -> Any:
        return self._to_numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("NumPy can only have a copy of a kiln.Array; np.from_dlpack may share")
        array = self._to_numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self._to_numpy())

    def __int__(self) -> int:
        return int(self._to_numpy())

    def __float__(self) -> float:
        return float(self._to_numpy())

    def __repr__(self) -> str:
        try:
            return f"kiln.Array({self.dtype}{list(self.shape)} on {self.device})"
        except ValueError:
            return "kiln.Array(donated)"

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self._to_numpy(), None, self.device)

    def __getattr__(self, name: str) -> Any:
        trace = active()
        if trace is None or name.startswith("_"):
            raise AttributeError(
                f"a kiln.Array on {self.device} has no attribute {name!r}: use it in a jitted "
                "function, or read it with np.asarray"
            )
        return getattr(trace.array(self), name)

    def _operate(self, symbol: str, *operands: Any) -> Any:
        if symbol in ("==", "!=") and operands[-1] is None:
            return NotImplemented
        return eager(operate, (symbol,), *operands)

    def __getitem__(self, index: Any) -> Any:
        return eager(_subscript, (), self, *(index if isinstance(index, tuple) else (index,)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            raise TypeError("a ufunc on a kiln.Array takes no out=: use its result")
        return eager(_apply_ufunc, (ufunc, method, tuple(keywords.items())), *args)

    __dlpack_device__ = _interop.dlpack_device
    __dlpack__ = _interop.to_dlpack
    __cuda_array_interface__ = property(_interop.cuda_array_interface)


_native.set_array_class(Array)


def asarray(x: Any, dtype: Any = None, device: Any = None) -> Any:
    """`x` as a kiln.Array, or in a jitted function as a traced array.

    A device array of any library stays where it is, and shares its memory, unless `device` says
    otherwise. Anything else is copied, by default to KILN_DEVICE.
    """
    device = device and _native.device_name(device)
    dtype = None if dtype is None else np.dtype(dtype)
    if trace := active():
        given = x if isinstance(x, Traced | list | tuple) else _interop.adopt(x)
        array = trace.call("asarray", given, dtype)
        return trace.call("transfer", array, device) if device else array
    x = _interop.adopt(x)
    if isinstance(x, _native.Cell):
        raise TypeError("a State is not an array: write `state.value`")
    if not isinstance(x, Array):
        return _native.copy_to(np.asarray(x, dtype), device or _native.device_name(None))
    if dtype is not None and dtype != x.dtype:
        return asarray(eager(_cast, (dtype,), x), device=device or x.device)
    return x if device in (None, x.device) else _native.copy_to(x, device)
