"""Knows when shared variables change, so that uploads and work on the data alone are done once."""

import copyreg
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.link.basic import Container

import kiln
from kiln.pytensor.builder import SMALL, Variable

# A variable stops counting as data once it has changed so many times running, each time within so
# many calls.
MOST_QUICK_CHANGES, CALLS_BETWEEN_CHANGES = 3, 20


@dataclass(eq=False)
class _Copy:
    array: Any  # On the CPU, a view.
    identity: int  # Of the value that was copied.
    keeper: Any  # Keeps that alive, so that no other can take its identity.


class WatchedContainer(Container):
    """Takes over a shared variable's container, to learn when its value is read or set.

    The storage cell, which functions of every mode read, holds a host array unless an update has
    left the value on a device. The copies are dropped whenever the user could have got hold of the
    host array.
    """

    copies: list[dict[str, _Copy]]  # By device, in a cell that native code watches.
    views: list[weakref.ref[Any]]  # Kiln's own, of host arrays.

    def _read(self) -> Any:
        self.copies[0] = {}
        if isinstance(self.storage[0], kiln.Array):
            self.storage[0] = self.type.filter(np.array(self.storage[0]))
        return self.storage[0]

    def _write(self, value: Any) -> None:
        self.copies[0] = {}
        Container.__set__(self, value)

    data = value = property(_read, _write)

    def copy_on(self, device: str) -> _Copy:
        """The same object until the value may have changed."""
        [copies], [value] = self.copies, self.storage
        if device not in copies or copies[device].identity != id(value):
            keeper = value
            if isinstance(value, np.ndarray):
                keeper = value.view()
                self.views = [*(v for v in self.views if v() is not None), weakref.ref(keeper)]
            array = keeper if device == "cpu" else kiln.asarray(value, device=device)
            copies[device] = _Copy(array, id(value), keeper)
        return copies[device]

    def is_private(self) -> bool:
        """Whether the only way to the array, and so to an edit in place, is through this object."""
        if type(self.storage[0]) is not np.ndarray or not self.storage[0].flags.owndata:
            return False
        ours = sum(getattr(view(), "base", None) is self.storage[0] for view in self.views)
        return _references(self.storage) == _references([np.empty(0)]) + ours

    def guards(self) -> list[tuple[list[Any], int, Any]]:
        """The copies are current while these cells hold the objects of these identities."""
        return [(cell, id(cell[0]), self.copies[0]) for cell in (self.storage, self.copies)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._read()
        state = {k: v for k, v in vars(self).items() if k not in ("copies", "views")}
        return vars(copyreg)["_reconstructor"], (Container, object, None), state

    def __deepcopy__(self, memo: dict[int, Any]) -> Container:
        self._read()
        twin = super().__deepcopy__(memo)
        twin.__class__ = Container
        return twin


def _references(cell: list[Any]) -> int:
    return sys.getrefcount(cell[0])


def watched(variable: Variable) -> WatchedContainer:
    container = variable.container
    if not isinstance(container, WatchedContainer):
        container.__class__, container.copies, container.views = WatchedContainer, [{}], []
    return container  # type: ignore[no-any-return]


def note_update(container: Any) -> None:
    """A function of any back end updates this variable, and may do it in place."""
    container.is_updated = True
    if isinstance(container, WatchedContainer):
        container.copies[0] = {}


@dataclass
class _History:
    copy: weakref.ref[_Copy]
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
        if self.device == "cpu" and variable not in self.fixed:
            return variable.container.storage[0]
        return watched(variable).copy_on(self.device).array

    def _stays_fixed(self, variable: Variable, call: int) -> bool:
        is_updated = getattr(variable.container, "is_updated", False)
        if is_updated or variable.container.storage[0].size <= SMALL:
            return False
        container = watched(variable)
        copy, history = container.copy_on(self.device), self._histories.get(variable)
        if history is not None and history.copy() is copy:
            return True
        is_quick = history is not None and call - history.call < CALLS_BETWEEN_CHANGES
        count = history.quick_changes + 1 if history is not None and is_quick else 0
        self._histories[variable] = _History(weakref.ref(copy), call, count)
        return count < MOST_QUICK_CHANGES and (self.device != "cpu" or container.is_private())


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
