"""Knows when shared variables change, so that uploads and work on the data alone are done once."""

import copyreg
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.compile.aliasing import alias_root
from pytensor.link.basic import Container

import kiln
from kiln.pytensor.builder import SMALL, Variable

# A variable stops counting as data once it has changed so many times running, each time within so
# many calls.
MOST_QUICK_CHANGES, CALLS_BETWEEN_CHANGES = 3, 20

_OUTDATED = object()


class WatchedContainer(Container):
    """Takes over a shared variable's container, to learn when its value is read or set.

    The storage cell, which functions of every mode read, holds a host array unless an update has
    left the value on a device. The copies are dropped whenever the user could have got hold of the
    host array.
    """

    # A cell that owns the value that was copied, until it is outdated. Each is used only once.
    version: list[Any]
    copies: dict[str, Any]  # By device. On the CPU, a view.
    views: list[weakref.ref[Any]]  # Kiln's own, of host arrays.

    def outdate(self) -> None:
        self.version[0], self.copies = _OUTDATED, {}

    def _read(self) -> Any:
        self.outdate()
        if isinstance(self.storage[0], kiln.Array):
            self.storage[0] = self.type.filter(np.array(self.storage[0]))
        return self.storage[0]

    def _write(self, value: Any) -> None:
        self.outdate()
        Container.__set__(self, value)

    data = value = property(_read, _write)

    def copy_on(self, device: str) -> Any:
        """The same object for as long as `version` holds what `storage` holds."""
        [value] = self.storage
        if self.version[0] is not value:
            self.outdate()
            self.version = [value]
        if device not in self.copies:
            array = value
            if isinstance(value, np.ndarray):
                array = value.view()
                self.views = [*(v for v in self.views if v() is not None), weakref.ref(array)]
            self.copies[device] = array if device == "cpu" else kiln.asarray(array, device=device)
        return self.copies[device]

    def is_private(self) -> bool:
        """Whether the only way to the array, and so to an edit in place, is through this object."""
        if type(self.storage[0]) is not np.ndarray or not self.storage[0].flags.owndata:
            return False
        ours = sum(getattr(view(), "base", None) is self.storage[0] for view in self.views)
        ours += self.version[0] is self.storage[0]
        return _references(self.storage) == _references([np.empty(0)]) + ours

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._read()
        state = {k: v for k, v in vars(self).items() if k not in ("version", "copies", "views")}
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
        container.__class__ = WatchedContainer
        container.version, container.copies, container.views = [_OUTDATED], {}, []
    return container  # type: ignore[no-any-return]


def note_uses(maker: Any, is_kiln: bool) -> None:
    """Marks the shared variables that a new function updates, and those that it exposes.

    An exposed array may change unseen: another back end updates it, perhaps in place, or lends it
    out as a result.
    """
    outputs = zip(maker.outputs, maker.fgraph.outputs, strict=False)
    lent = {alias_root(variable) for spec, variable in outputs if spec.borrow}
    for spec, variable in zip(maker.inputs, maker.fgraph.inputs, strict=False):
        is_updated, container = spec.update is not None, spec.value
        if not isinstance(container, Container):
            continue
        if not is_kiln and (is_updated or variable in lent):
            container.is_exposed = True
        elif is_updated:
            container.is_updated = True
        else:
            continue
        if isinstance(container, WatchedContainer):
            container.outdate()


def _is_exposed(variable: Variable) -> bool:
    return getattr(variable.container, "is_exposed", False)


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
        is_uploaded = self.device != "cpu" and variable in self.variables
        return variable in self.fixed or is_uploaded and not _is_exposed(variable)

    def _stays_fixed(self, variable: Variable, call: int) -> bool:
        is_updated = getattr(variable.container, "is_updated", False)
        if is_updated or _is_exposed(variable) or variable.container.storage[0].size <= SMALL:
            return False
        container, history = watched(variable), self._histories.get(variable)
        container.copy_on(self.device)
        if history is not None and history.version is container.version:
            return True
        is_quick = history is not None and call - history.call < CALLS_BETWEEN_CHANGES
        count = history.quick_changes + 1 if history is not None and is_quick else 0
        self._histories[variable] = _History(container.version, call, count)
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
