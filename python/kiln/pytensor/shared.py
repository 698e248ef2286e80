"""Knows when shared variables change, so that uploads and work on the data alone are done once."""

import copyreg
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.link.basic import Container

import kiln
from kiln.pytensor import patches
from kiln.pytensor.builder import SMALL, Variable

# A variable stops counting as data once it has changed so many times running, each time within so
# many calls.
MOST_QUICK_CHANGES, CALLS_BETWEEN_CHANGES = 3, 20

_OUTDATED = object()
# By the identity of its storage cell, which is all that a function keeps of a shared variable.
_WATCHED: dict[int, weakref.ref["WatchedContainer"]] = {}


class WatchedContainer(Container):
    """Takes over a shared variable's container, to learn when its value is read or set.

    The storage cell, which functions of every mode read, holds a host array unless an update has
    left the value on a device. The copies are dropped whenever the user could have got hold of the
    host array, and none is kept for as long as the user has it.
    """

    # A cell that owns the value that was copied, until it is outdated. Each is used only once.
    version: list[Any]
    copies: dict[str, Any]  # By device. On the CPU, a view.
    views: list[weakref.ref[Any]]  # Kiln's own, of host arrays.
    is_lent: bool  # Whether the value could be edited in place when it was last copied.

    def outdate(self) -> None:
        self.version[0], self.copies = _OUTDATED, {}

    def _read(self) -> Any:
        self.outdate()
        if isinstance(self.storage[0], kiln.Array):
            self.storage[0] = np.array(self.storage[0])
        return self.storage[0]

    def _write(self, value: Any) -> None:
        self.outdate()
        Container.__set__(self, value)

    data = value = property(_read, _write)

    def copy_on(self, device: str) -> Any:
        """The same object for as long as `version` holds what `storage` holds."""
        if self.version[0] is not self.storage[0]:
            self.outdate()
            self.is_lent = not self._is_private()
            self.version = [self.storage[0]]
        if device not in self.copies:
            [array] = self.storage
            if isinstance(array, np.ndarray):
                array = array.view()
                self.views = [*(v for v in self.views if v() is not None), weakref.ref(array)]
            self.copies[device] = array if device == "cpu" else kiln.asarray(array, device=device)
        copy = self.copies[device]
        if self.is_lent:
            self.outdate()
        return copy

    def _is_private(self) -> bool:
        """Whether the only way to the memory, and so to an edit in place, is through this."""
        cell, from_views = self.storage, 0
        if isinstance(cell[0], kiln.Array):
            return True
        while type(cell[0]) in (np.ndarray, bytes):
            from_views += sum(getattr(view(), "base", None) is cell[0] for view in self.views)
            if patches.other_references(cell) != from_views:
                return False
            if type(cell[0]) is bytes or cell[0].flags.owndata:
                return True
            cell, from_views = [cell[0].base], 1
        return False

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._read()
        state = {k: v for k, v in vars(self).items() if k not in WatchedContainer.__annotations__}
        return vars(copyreg)["_reconstructor"], (Container, object, None), state

    def __deepcopy__(self, memo: dict[int, Any]) -> Container:
        self._read()
        twin = super().__deepcopy__(memo)
        patches.change_class(twin, Container)
        return twin


def watched(variable: Variable) -> WatchedContainer:
    container = variable.container
    if not isinstance(container, WatchedContainer):
        patches.change_class(container, WatchedContainer)
        container.version, container.copies, container.views = [_OUTDATED], {}, []
        container.is_lent, key = False, id(container.storage)
        _WATCHED[key] = weakref.ref(container, lambda _, forget=_WATCHED.pop: forget(key, None))  # type: ignore[misc]
    return container  # type: ignore[no-any-return]


def call_elsewhere(call: Callable[..., Any], function: Any, args: Any, keywords: Any) -> Any:
    """Calls a function of another back end, which reads and writes the storage cells unseen.

    It needs each value on the host. It may overwrite one in place, or lend it out as a result.
    """
    at_risk = []
    for position, container in enumerate(function.input_storage):
        cell = container.storage
        if isinstance(cell[0], kiln.Array):
            cell[0] = np.array(cell[0])
        if id(cell) in _WATCHED:
            spec, outputs = function.maker.inputs[position], function.maker.outputs
            if spec.update is not None or spec.mutable or any(out.borrow for out in outputs):
                at_risk.append(_WATCHED[id(cell)]())
    try:
        return call(function, *args, **keywords)
    finally:
        for container in filter(None, at_risk):
            container.outdate()


@dataclass
class _History:
    version: list[Any]
    call: int  # When it changed.
    quick_changes: int = 0


class SharedInputs:
    """The shared arrays that one function reads."""

    def __init__(self, variables: Iterable[Variable], device: str) -> None:
        self.variables, self.device = frozenset(variables), device
        self.fixed = set(self.variables)  # Those that count as data. None is ever added.
        self._histories: dict[Variable, _History] = {}

    def argument(self, variable: Variable, call: int) -> Any:
        if variable in self.fixed and not self._stays_fixed(variable, call):
            self.fixed.remove(variable)
            self._histories.pop(variable, None)
        if self.is_copied(variable):
            return watched(variable).copy_on(self.device)
        return variable.container.storage[0]

    def is_copied(self, variable: Variable) -> bool:
        """Otherwise each call reads the variable afresh."""
        return variable in (self.fixed if self.device == "cpu" else self.variables)

    def _stays_fixed(self, variable: Variable, call: int) -> bool:
        is_updated = getattr(variable.container, "is_updated", False)
        if is_updated or variable.container.storage[0].size <= SMALL:
            return False
        container, history = watched(variable), self._histories.get(variable)
        container.copy_on(self.device)
        if history is not None and history.version is container.version:
            return True
        is_quick = history is not None and call - history.call < CALLS_BETWEEN_CHANGES
        count = history.quick_changes + 1 if history is not None and is_quick else 0
        self._histories[variable] = _History(container.version, call, count)
        return count < MOST_QUICK_CHANGES and not container.is_lent


class AcceptingDeviceArrays:
    """Stands for the type of a function's input, whose own filter would download the array."""

    def __init__(self, declared: Any) -> None:
        self.declared = declared

    def filter(self, value: Any, **options: Any) -> Any:
        if not isinstance(value, kiln.Array) or value.dtype != self.declared.dtype:
            return self.declared.filter(value, **options)
        self.declared.filter(np.broadcast_to(np.zeros((), value.dtype), value.shape), **options)
        return value

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "declared"), name)
