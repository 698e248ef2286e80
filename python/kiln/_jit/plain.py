"""Calls of a jitted function that compile nothing: inside another trace, or under disable_jit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln import _foreign, _native
from kiln._dtypes import NUMBERS
from kiln._imperative.calls import callee
from kiln._jit.recording import Subject
from kiln._jit.signature import Arguments, Holding, Keywords
from kiln._tracing.methods import Place
from kiln._tracing.numbers import known_of
from kiln._tracing.trace import current
from kiln._trees import Edits, nodes, repeat_edits

_UPDATES = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


@contextmanager
def disable_jit() -> Iterator[None]:
    """In this thread, jitted functions, loops and branches run as plain Python meanwhile."""
    before = _native.is_jit_disabled()
    _native.set_jit_disabled(True)
    try:
        yield
    finally:
        _native.set_jit_disabled(before)


def _call_on(
    subject: Subject, convert: Callable[[Any], Any], args: Arguments, keywords: Keywords
) -> Any:
    """Converts each leaf first. What the function puts in a container reaches the original."""

    def converted(slot: int | str, argument: Any) -> Any:
        is_static = slot in subject.parameters.static
        return argument if is_static else _native.map_leaves(convert, argument)

    targets = nodes(subject.parameters.tree(args, keywords))
    args = tuple(converted(*pair) for pair in enumerate(args))
    keywords = {name: converted(name, argument) for name, argument in keywords.items()}
    edits = Edits(subject.parameters.tree(args, keywords))
    result = callee(subject.function)(*args, **keywords)
    repeat_edits(edits.found(), targets)
    return result


def call_in_trace(subject: Subject, args: Arguments, keywords: Keywords) -> Any:
    trace = current()

    def enter(leaf: Any) -> Any:
        if isinstance(leaf, _native.StateCell) or (type(leaf) in NUMBERS and trace.holds_numbers):
            return leaf
        array = trace.array(leaf)
        if type(leaf) in NUMBERS:
            array.known = known_of(leaf)
        if subject.device in (None, trace.device) or array.value.is_weak:
            return array
        moved = trace.call("transfer", array, subject.device)
        if moved.storage is not None:
            moved.storage.allocation.refusal = (
                f"{subject.name} runs on another device than its caller, so it cannot write an "
                "argument: return a changed copy"
            )
        return moved

    return _call_on(subject, enter, args, keywords)


class _WithUpdates(_foreign.PlainSubclass):
    """A NumPy array with `.at`, as is all that is computed from it."""

    @property
    def at(self) -> Place:
        return Place(self, ...)

    def _updated(self, index: Any, method: str, values: Any) -> Any:
        result = self.copy()
        if method == "set":
            result[index] = values
        else:
            _UPDATES[method].at(result, index, values)
        return result

    def __array_function__(self, *call: Any) -> Any:
        result = super().__array_function__(*call)
        return result.view(_WithUpdates) if type(result) is np.ndarray else result

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(_WithUpdates)


def call_untraced(subject: Subject, args: Arguments, keywords: Keywords) -> Any:
    call = subject.parameters.describe(args, keywords, Holding.EVERYTHING)
    needs_updates = "at" in subject.reads(call).attributes

    def enter(leaf: Any) -> Any:
        array = np.array(leaf) if type(leaf) is list else leaf
        return array.view(_WithUpdates) if needs_updates and type(array) is np.ndarray else array

    def leave(leaf: Any) -> Any:
        return np.asarray(leaf) if type(leaf) is _WithUpdates else leaf

    if not needs_updates and not any(type(leaf) is list for leaf in call.held.values()):
        return subject.function(*args, **keywords)
    return _native.map_leaves(leave, _call_on(subject, enter, args, keywords))
