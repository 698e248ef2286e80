"""Keeps shared variables on a GPU between calls."""

from typing import Any

import numpy as np
from pytensor.link.basic import Container

import kiln
from kiln.pytensor.builder import Variable


class ResidentContainer(Container):
    """Takes over a shared variable's container, to learn when its value is read or set.

    The storage cell, which functions of every mode read, holds a host array unless an update has
    left the value on a device. Copies on devices are dropped whenever the user could have got hold
    of the host array.
    """

    copies: dict[str, tuple[Any, Any]]  # By device: the value that was copied, and the copy.

    def _read(self) -> Any:
        self.copies = {}
        if isinstance(self.storage[0], kiln.Array):
            self.storage[0] = self.type.filter(np.array(self.storage[0]))
        return self.storage[0]

    def _write(self, value: Any) -> None:
        self.copies = {}
        Container.__set__(self, value)

    data = value = property(_read, _write)

    def __getstate__(self) -> dict[str, Any]:
        self._read()
        return self.__dict__

    def __deepcopy__(self, memo: dict[int, Any]) -> Container:
        self._read()
        return super().__deepcopy__(memo)


def on_device(variable: Variable, device: str) -> Any:
    container = variable.container
    value = container.storage[0]
    if not isinstance(container, ResidentContainer):
        container.__class__ = ResidentContainer
    copies = vars(container).setdefault("copies", {})
    if device not in copies or copies[device][0] is not value:
        copies[device] = value, kiln.asarray(value, device=device)
    return copies[device][1]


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
