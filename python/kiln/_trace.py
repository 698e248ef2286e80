"""The recording of one Python function as a graph."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from kiln import _native
from kiln._interop import plain
from kiln._native import Value

# A larger constant is an input that the function holds, so that it stays out of the cache.
_LARGEST_EMBEDDED = 1 << 20
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (
        os.path.dirname(__file__),
        *(os.path.join(os.path.dirname(np.__path__[0]), name) for name in ("numpy", "scipy")),
    )
)


class TracingError(TypeError):
    """The function does something that cannot be recorded in a graph."""

    __module__ = "kiln"


class Traced:
    """What stands for an array while a function is traced. Its one subclass has the methods."""

    __slots__ = ("owner", "value")

    def __init__(self, owner: Trace, value: Value) -> None:
        self.owner = owner
        self.value = value


class _Local(threading.local):
    trace: Trace | None = None


_local = _Local()


def active() -> Trace | None:
    return _local.trace


def current() -> Trace:
    if _local.trace is None:
        raise TracingError(_LEAKED)
    return _local.trace


_LEAKED = (
    "a traced value is used after its function returned, or in another thread; "
    "return it from the jitted function, or assign it to a kiln.State"
)
_STORED = (
    "a traced value cannot be stored in a NumPy array: in place of `a[index] = v`, write "
    "`a = kiln.asarray(a).at[index].set(v)`"
)


def user_frame() -> FrameType:
    """The innermost call that is not in Kiln, NumPy or SciPy."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


class Trace:
    def __init__(self, name: str, wrap: type[Traced], device: str, embed: bool) -> None:
        self.graph = _native.Graph(name)
        self.device = device
        self.bound: list[Any] = []  # The states and arrays for the inputs after the arguments.
        self.state_inputs: dict[_native.Cell, Value] = {}
        self.state_updates: dict[_native.Cell, Value] = {}
        self.construct: str | None = None  # The loop or branch being traced.
        self.needs_numbers = False  # Whether Python asked for the value of a dynamic size.
        self.refusal = ""  # What Python was last told when it asked for a value.
        self.has_callbacks = False
        self._wrap = wrap
        self._embed = embed
        self._names: set[str] = set()
        self._captured: dict[int, tuple[Any, Any, Value]] = {}
        self._origins: dict[tuple[str, int], int] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        outer, _local.trace = _local.trace, self
        _native.set_tracing(True)
        try:
            yield
        except TypeError as error:
            # NumPy puts an error of its own in the place of some of Kiln's.
            if self.refusal and not isinstance(error, TracingError):
                error.add_note(self.refusal)
            raise
        except ValueError as error:
            # This is how NumPy reports that it could not store a traced scalar as an element.
            if isinstance(error.__cause__, TracingError) and "with a sequence" in str(error):
                raise TracingError(_STORED).with_traceback(error.__traceback__) from None
            raise
        finally:
            _local.trace = outer
            _native.set_tracing(outer is not None)

    def input(self, name: str, dtype: Any, shape: Any, **options: Any) -> Value:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return self.graph.input(name, dtype, shape, **options)

    def apply(self, method: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Calls a method of the graph on what the user's code holds."""
        frame = user_frame()
        position = (frame.f_code.co_filename, frame.f_lineno)
        origin = self._origins.setdefault(position, len(self._origins))
        arguments = self.lower(args)
        keywords = {name: self.lower(item) for name, item in keywords.items()}
        self.graph.origin = origin
        return self.wrap(method(*arguments, **keywords))

    def call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        return self.apply(self.graph.call, name, *args, **keywords)

    def array(self, item: Any) -> Any:
        """A traced value for anything like an array. A Python number stays weak."""
        return self.wrap(self.graph.value(self.lower(item)))

    def wrap(self, item: Any) -> Any:
        if isinstance(item, tuple | list):
            return type(item)(map(self.wrap, item))
        return self._wrap(self, item) if isinstance(item, Value) else item

    def lower(self, item: Any) -> Any:
        if isinstance(item, Traced):
            if item.owner is not self:
                raise TracingError(_LEAKED)
            return item.value
        if isinstance(item, tuple):
            return tuple(map(self.lower, item))
        if isinstance(item, list | range):
            return list(map(self.lower, item))
        if isinstance(item, slice):
            return slice(*self.lower((item.start, item.stop, item.step)))
        if isinstance(item, np.ndarray):
            return self._constant(plain(item))
        if isinstance(item, _native.Array):
            if item.device == "cpu" or self._embed:
                return self._constant(np.asarray(item))
            return self._capture(item)
        if isinstance(item, _native.Cell):
            raise TracingError("a State is not an array: write `state.value`")
        return item

    def read(self, state: _native.Cell) -> Value:
        if state not in self.state_inputs:
            array = state.get()
            self.state_inputs[state] = self.input("state", array.dtype, array.shape, role="state")
            self.bound.append(state)
        return self.state_updates.get(state, self.state_inputs[state])

    def annotate(self, origin: int, message: str) -> str:
        """Adds the user's line to the message of an error that a call may raise."""
        file, line = list(self._origins)[origin]
        source = linecache.getline(file, line).strip()
        return f'{message}\n  File "{file}", line {line}\n    {source}'.rstrip()

    # NumPy runs zeros and arange at once. Their results are recognised, to cost no memory.
    def _constant(self, array: np.ndarray) -> Any:
        if array.size < 2 or array.dtype.kind not in "biuf" or array.itemsize > 8:
            return array
        bits = array.view(f"u{array.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return self.graph.call("full", array.shape, array.flat[0])
        if array.dtype.kind in "iu" and array.flat[-1] == array.size - 1:
            if np.array_equal(array.ravel(), np.arange(array.size)):
                count = self.graph.call("arange", array.size, dtype=array.dtype)
                return self.graph.call("reshape", count, array.shape)
        return array if self._embed or array.nbytes <= _LARGEST_EMBEDDED else self._capture(array)

    def _capture(self, array: Any) -> Value:
        is_numpy = isinstance(array, np.ndarray)
        if known := self._captured.get(id(array)):
            if not is_numpy or known[1].tobytes() == array.tobytes():
                return known[2]
        held = array.copy() if is_numpy else array
        value = self.input("constant", array.dtype, array.shape)
        self.bound.append(held)
        self._captured[id(array)] = (array, held, value)
        return value
