"""Variables that stay on a device between calls."""

from typing import Any

import numpy as np

from kiln import _native
from kiln._array import Array, asarray
from kiln._trace import Trace, TracingError, active


def _own(x: Any, dtype: Any, device: Any) -> Array:
    """Another library's memory would be updated where it lies, so it is copied."""
    array: Array = asarray(x, dtype, device)
    if array.device != "cpu" and array._is_view:
        array = asarray(array[...], device=array.device)
    return array


class State(_native.Cell):
    """A variable on a device. Read and assign `value`, in a jitted function or outside.

    A function's assignments take effect together when it returns, and not at all if it fails.
    """

    __module__ = "kiln"

    def __init__(self, x: Any, device: Any = None) -> None:
        if active():
            raise TracingError("make a State outside the jitted function that uses it")
        super().__init__(_own(x, None, device))

    @property
    def device(self) -> str:
        return self.get().device

    @property
    def value(self) -> Any:
        if trace := active():
            return trace.wrap(trace.read(self))
        array = self.get()
        return np.asarray(array) if array.device == "cpu" else array

    @value.setter
    def value(self, x: Any) -> None:
        if trace := active():
            self._assign(trace, trace.array(x))
            return
        old = self.get()
        is_number = type(x) in (bool, int, float)
        new = _own(x, np.result_type(x, old.dtype) if is_number else None, old.device)
        self._check_cast(new.dtype, old.dtype)
        self.set(asarray(new, old.dtype))

    @staticmethod
    def _check_cast(given: np.dtype, held: np.dtype) -> None:
        if not np.can_cast(given, held, "same_kind"):
            raise TypeError(f"this state holds {held}, and cannot be assigned {given}")

    def _assign(self, trace: Trace, x: Any) -> None:
        if trace.construct:
            raise TracingError(
                f"a State cannot be assigned inside {trace.construct}: "
                "return the value, and assign it afterwards"
            )
        old = trace.wrap(trace.read(self))
        self._check_cast(np.result_type(x, old) if x.value.is_weak else x.dtype, old.dtype)
        if x.ndim > 0 and x.value.shape != old.shape:
            raise ValueError(f"this state has the shape {old.shape}, but is assigned {x!r}")
        trace.state_updates[self] = trace.lower(np.broadcast_to(x.astype(old.dtype), old.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.get(),)

    def __repr__(self) -> str:
        return repr(self.get()).replace("Array", "State")
