"""The recording of one Python function as a graph."""

from __future__ import annotations

import linecache
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln import _foreign, _native
from kiln._dtypes import NUMBERS
from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.constants import Constants, History
from kiln._tracing.numbers import Known, Numbers
from kiln._tracing.refusals import TracingError
from kiln._tracing.views import Memory, Region, View

_INTEGERS = (int, np.integer, np.bool_)
_SETTINGS = {bool, int, str, type(None), type(...), Value}  # The graph takes these as they are.


class Traced:
    """What stands for an array or a number while a function is traced. See tracer.py."""

    __slots__ = ("known", "owner")
    owner: Trace
    known: Known | None

    @property
    def value(self) -> Value:
        """Its elements at this point of the function."""
        raise NotImplementedError

    @property
    def storage(self) -> View | None:
        """None for a scalar, which never changes."""
        return None

    @staticmethod
    def of(owner: Trace, held: Value | View) -> Any:
        raise NotImplementedError


class Surroundings:
    """What a trace needs to know of the objects that the function reaches from outside."""

    def name_of(self, item: object, otherwise: str) -> str:
        return otherwise

    def draws(self) -> object:
        """Something that changes whenever a random generator is used."""
        return None


class _Local(threading.local):
    trace: Trace | None = None


_local = _Local()


def active() -> Trace | None:
    return _local.trace


@contextmanager
def switched_to(trace: Trace | None) -> Iterator[None]:
    outer, _local.trace = _local.trace, trace
    _native.set_tracing(trace is not None)
    try:
        yield
    finally:
        _local.trace = outer
        _native.set_tracing(outer is not None)


def current() -> Trace:
    if _local.trace is None:
        raise TracingError(refusals.LEAKED)
    return _local.trace


def call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """One of the builder's functions, in the current trace."""
    return current().call(name, *args, **keywords)


class Trace:
    def __init__(
        self,
        graph: _native.Graph,
        tracer: type[Traced],
        device: str,
        embeds: bool,
        history: History | None = None,
        surroundings: Surroundings | None = None,
    ) -> None:
        self.graph = graph
        self.device = device
        self.memory = Memory(graph)
        self.constants = Constants(graph, self.bind, history, embeds)
        self.surroundings = surroundings or Surroundings()
        self.bound: list[tuple[Any, Value]] = []  # What feeds each input after the arguments.
        self.outside: dict[int, Any] = {}  # The traced array for a State or kiln.Array, by id.
        self.arguments: list[Any] = []  # The traced arrays that the function was given.
        self.read_at_once: list[Any] = []  # The kiln.Arrays whose elements Python has seen.
        self.callbacks: list[Callable[..., Any]] = []
        self.assumed: list[bool] = []  # For each length from data that was asked about: is it 1?
        self.verdicts: list[Value] = []  # A value for each, that fails the call if it is wrong.
        self.has_dims = False
        self.awaits_like = False  # See Tracer.__index__.
        self.holds_numbers = False  # Whether Python's numbers must stay Python's.
        self.needs_numbers = False  # Whether Python asked for the value of a number or size.
        self.refusals: list[TracingError] = []
        self.numbers = Numbers({}, (), ())
        self.attempt: Any = None  # See _imperative/attempt.py.
        self.operations = 0  # How many the user's code has asked for.
        self.failures: list[Exception] = []  # What the call raises for each of its assertions.
        self.formatted: list[tuple[Traced, Callable[[Any], str]]] = []  # See `placeholder`.
        # Each assertion and print takes this scalar and gives the next, which keeps them in order.
        self._no_effects = graph.call("zeros", (), np.int32)
        self._effects = self.memory.allocate(self._no_effects, is_outside=True).allocation
        self._tracer = tracer
        self._names: dict[str, int] = {}  # How often each has been asked for.
        self._origins: dict[tuple[str, int], int] = {}
        self._is_ordered = True  # Whether all operands of this op are; see View.is_ordered.

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            with switched_to(self):
                yield
        except (TypeError, ValueError, IndexError) as error:
            # NumPy puts an error of its own in the place of some of Kiln's.
            if self.refusals and not isinstance(error, TracingError) and _is_from_c(error):
                raise self.refusals[-1].with_traceback(error.__traceback__) from None
            raise
        self._require_dispatch()
        # A function that caught a refusal went on along a path that the plain one does not take.
        for refusal in self.refusals:
            if refusal.__traceback__ and refusals.is_users(refusal.__traceback__.tb_frame):
                raise refusal

    def input(self, name: str, dtype: Any, shape: Any, **options: Any) -> Value:
        while name in self._names:
            self._names[name] += 1
            name = f"{name}_{self._names[name]}"
        self._names[name] = 1
        return self.graph.input(name, dtype, shape, **options)

    def bind(self, name: str, source: Any, dtype: Any, shape: Any, **options: Any) -> Value:
        """An input that each call fills from `source`."""
        value = self.input(name, dtype, shape, **options)
        self.bound.append((source, value))
        return value

    def locate(self, position: tuple[str, int] | None = None) -> None:
        """Ascribes the ops and constants that come next to a line, or to the user's current one."""
        self._require_dispatch()
        self.operations += 1
        if position is None:
            frame = refusals.user_frame()
            position = (frame.f_code.co_filename, frame.f_lineno)
        self.graph.origin = self._origins.setdefault(position, len(self._origins))
        self.constants.line = position

    def apply(self, method: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Calls a method of the graph on what the user's code holds. Its results are new arrays."""
        self.locate()
        self._is_ordered = True
        arguments = [self.lower(item) for item in args]
        keywords = keywords and {name: self.lower(item) for name, item in keywords.items()}
        is_dense = self._is_ordered
        return self.wrap(method(*arguments, **keywords), is_dense)

    def call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        return self.apply(self.graph.call, name, *args, **keywords)

    def wrap(self, item: Any, is_dense: bool = False) -> Any:
        """As in NumPy, a result with no axes is a scalar."""
        if type(item) is Value:
            return self._tracer.of(
                self, self.memory.allocate(item, is_dense) if item.ndim else item
            )
        if type(item) in (tuple, list):
            return type(item)([self.wrap(part, is_dense) for part in item])
        return item

    def allocate(self, value: Value, is_dense: bool = True, is_outside: bool = False) -> Any:
        """A new traced array, even with no axes."""
        return self._tracer.of(self, self.memory.allocate(value, is_dense, is_outside))

    def array(self, item: Any) -> Any:
        """The traced form of anything like an array. A Python number stays weak."""
        if isinstance(item, Traced):
            if item.owner is not self:
                raise TracingError(refusals.LEAKED)
            return item
        if not isinstance(item, (*NUMBERS, np.generic, list, tuple, range)):
            item = _foreign.adopt_plain(item)
        if isinstance(item, _native.Array):
            return self._capture(item)
        value = self.graph.value(self.lower(self.operand(item)))
        if not isinstance(item, np.ndarray):
            return self.wrap(value, True)
        array = self.allocate(value, item.flags.c_contiguous)
        array.storage.allocation.source = item
        return array

    def operand(self, item: Any) -> Any:
        """An integer that is known to be no size or axis may become an input, as floats do."""
        if issubclass(type(item), _INTEGERS):
            self.locate()
            return self.wrap(self.constants.number(item))
        return item

    def lower(self, item: Any) -> Any:
        """What the graph takes in the place of what the user's code holds."""
        kind = type(item)
        if kind in _SETTINGS:
            return item
        if issubclass(kind, Traced):
            if item.owner is not self:
                raise TracingError(refusals.LEAKED)
            if item.known is not None:
                if item.known.sources <= self.numbers.pinned:
                    return self.lower(item.known.value)
                self.numbers.used |= item.known.sources
            view = item.storage
            self._is_ordered &= view is None or view.is_ordered
            return item.value
        if issubclass(kind, np.inexact):
            return self.constants.number(item)
        if issubclass(kind, float | complex):
            return self.constants.number(float(item) if issubclass(kind, float) else complex(item))
        if issubclass(kind, tuple):
            return tuple(map(self.lower, item))
        if kind is list and item and all(type(part) is float for part in item):
            return self.lower(np.array(item))
        if issubclass(kind, list | range):
            return list(map(self.lower, item))
        if kind is slice:
            return slice(*self.lower((item.start, item.stop, item.step)))
        if issubclass(kind, np.ndarray):
            self._is_ordered &= item.ndim <= 1 or item.flags.c_contiguous
            return self.constants.array(_foreign.adopt_plain(item))
        if issubclass(kind, _native.StateCell):
            raise TracingError("a State is not an array: write `state.value`")
        if not issubclass(kind, np.generic | type) and _foreign.is_array(item):
            return self.lower(self.array(item))
        return item

    def add_effect(self, effect: Callable[[Value], Value]) -> None:
        self.memory.assign(self._effects, effect(self._effects.value))

    def effects(self) -> Value | None:
        """A zero that needs them all, if there are any."""
        return None if self._effects.value is self._no_effects else self._effects.value

    def tie_effects(self, region: Region, values: list[Value]) -> list[Value]:
        """For a region that cannot pass them out: they take place if its results are needed."""
        if self._effects not in region.written:
            return values
        has_run = self.graph.call("equal", self._effects.value, 0)
        self._effects.version = region.written.pop(self._effects)
        return [x if x is None else self.graph.call("check", x, has_run, "effects") for x in values]

    def placeholder(self, item: Traced, show: Callable[[Any], str]) -> str:
        """Text for a value that is not known yet. `print` puts what `show` gives in its place."""
        self.formatted.append((item if item.storage is None else self.allocate(item.value), show))
        return f"{item!r}#{len(self.formatted) - 1}"

    def annotate(self, origin: int, message: str) -> str:
        """Adds the user's line to the message of an error that a call may raise."""
        file, line = list(self._origins)[origin]
        source = linecache.getline(file, line).strip()
        shown = os.path.basename(file) if self.constants.embeds else file
        return f'{message}\n  File "{shown}", line {line}\n    {source}'.rstrip()

    def state(self, state: _native.StateCell) -> Any:
        """The traced array that a State holds at this point."""
        if id(state) not in self.outside:
            array, name = state.get(), self.surroundings.name_of(state, "state")
            value = self.bind(name, state, array.dtype, array.shape, role="state")
            self.outside[id(state)] = self.allocate(value, is_outside=True)
        return self.outside[id(state)]

    def read_now(self, array: Any) -> np.ndarray:
        """The elements of a kiln.Array, for Python to compute with while tracing."""
        base = array._base_array()
        view = self.outside[id(base)].storage if id(base) in self.outside else None
        if view and view.allocation.current() is not view.latest:
            raise TracingError(refusals.WRITTEN_AND_READ)
        self.read_at_once.append(base)
        elements: np.ndarray = array._to_numpy()
        return elements

    @property
    def can_assume(self) -> bool:
        return not (self.has_dims or self.constants.embeds or len(self.memory.regions) > 1)

    def is_one(self, size: Any) -> bool:
        """Whether a length that depends on data is 1. A call that proves this wrong is retried."""
        if not self.can_assume:
            self.needs_numbers = True
            raise TracingError(refusals.SQUEEZE)
        number = len(self.verdicts)
        if number == len(self.assumed):
            self.assumed.append(False)
        holds = np.equal(size, 1) == self.assumed[number]
        self.verdicts.append(self.call("check", np.int64(0), holds, f"assumption {number}.").value)
        return self.assumed[number]

    def _require_dispatch(self) -> None:
        if self.awaits_like:
            self.needs_numbers = True
            raise TracingError(refusals.LIKE)

    def _capture(self, array: Any) -> Any:
        base = array._base_array()
        if id(base) not in self.outside:
            is_moved = base.device == "cpu" and self.device != "cpu"
            if is_moved or self.constants.embeds:
                value = self.graph.value(self.lower(self.read_now(base)))
            else:
                name = self.surroundings.name_of(base, "array")
                value = self.bind(name, base, base.dtype, base.shape)
            traced = self.outside[id(base)] = self.allocate(value, is_outside=True)
            traced.storage.allocation.kind = type(base)
            if is_moved or self.constants.embeds:
                refusal = refusals.SAVED_TARGET if self.constants.embeds else refusals.HOST_TARGET
                traced.storage.allocation.refusal = refusal
        traced = self.outside[id(base)]
        for step in array._steps:
            traced = traced._view(step)
        return traced if traced.ndim else self.wrap(traced.value)


def _is_from_c(error: BaseException) -> bool:
    """Whether an error came straight out of a call that a line outside Kiln made."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry is not None and not entry.tb_frame.f_globals.get("__name__", "").startswith(
        "kiln."
    )
