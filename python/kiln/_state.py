"""Variables that stay on a device between calls."""

import weakref
from typing import Any

import numpy as np

from kiln import _interop, _native
from kiln._dtypes import NUMBERS
from kiln._jit.array import Array, asarray
from kiln._tracing.gradients import GRADIENT
from kiln._tracing.refusals import TracingError
from kiln._tracing.trace import Trace, active


def _own(x: Any, dtype: Any, device: Any) -> Array:
    """Memory that others can write, or that would be updated where it lies, is copied."""
    array: Array = asarray(x, dtype, device)
    is_shared = array._is_view or (array.device == "cpu" and isinstance(x, Array))
    return _interop.copy_of(array) if is_shared else array


class State(_native.StateCell):
    """A variable on a device. Read, write and assign `value`, in a jitted function or outside.

    A function's changes take effect together when it returns, and not at all if it fails.
    """

    __module__ = "kiln"
    _lent: weakref.ref[Array] | None = None  # The latest `value` that was read on a GPU.

    def __init__(self, x: Any, device: Any = None) -> None:
        if active():
            raise TracingError("make a State outside the jitted function that uses it")
        super().__init__(_own(x, None, device))

    @property
    def device(self) -> str:
        return str(self.get().device)

    @property
    def value(self) -> Any:
        """Read outside a function, it is the state's own array until the state next changes."""
        if trace := active():
            array = trace.state(self)
            return array if array.ndim else trace.wrap(array.value)
        array = self.get()
        if array.device == "cpu":
            return _interop.on_host(array) if array.shape else np.asarray(array)[()]
        lent = self._lent() if self._lent else None
        if lent is not None and lent._address == array._address and array.size:
            return lent
        self._lend(array)
        return array

    @value.setter
    def value(self, x: Any) -> None:
        if trace := active():
            self._assign(trace, trace.array(x))
            return
        old = self.get()
        is_number = type(x) in NUMBERS
        new = _own(x, np.result_type(x, old.dtype) if is_number else None, old.device)
        self._check_cast(new.dtype, old.dtype)
        self.set(asarray(new, old.dtype))

    def _lend(self, array: Any) -> None:
        before = array._twin()  # While this holds the memory, no other array has its address.

        def pass_on(written: Array) -> None:
            if self.get()._address == before._address:
                self.set(written)
                self._lend(written)

        array._on_write, self._lent = pass_on, weakref.ref(array)

    @staticmethod
    def _check_cast(given: np.dtype, held: np.dtype) -> None:
        if not np.can_cast(given, held, "same_kind"):
            raise TypeError(f"this state holds {held}, and cannot be assigned {given}")

    def _assign(self, trace: Trace, x: Any) -> None:
        old = trace.state(self)
        if x is old:  # As at the end of `state.value += y`.
            return
        for region in trace.memory.regions[1:]:
            if region.construct != GRADIENT:
                raise TracingError(
                    f"a State cannot be assigned inside {region.construct}: return the value and "
                    "assign it afterwards, or write its elements, as in state.value[...] = x"
                )
        self._check_cast(np.result_type(x, old) if x.value.is_weak else x.dtype, old.dtype)
        if x.ndim > 0 and x.value.shape != old.shape:
            raise ValueError(f"this state has the shape {old.shape}, but is assigned {x!r}")
        # The array that the state held is left as it is, to whoever has read it.
        new = trace.outside[id(self)] = trace.allocate(old.storage.latest, is_outside=True)
        new[...] = x

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.get(),)

    def __repr__(self) -> str:
        return repr(self.get()).replace("Array", "State")
