"""Checks that objects are as they were, in the form that python/native/guards.cc runs."""

import enum
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from kiln import _native

Guard = tuple[int, Any, Any, Any]

# To hash more bytes than this is a cost that a call should pay only once.
_LARGE = 1 << 20


class Kind(enum.IntEnum):
    ITEM = 0
    ATTRIBUTE = 1
    SIZE = 2
    CONTENTS = 3
    ELEMENTS = 4


class Guards:
    """A holder that is expected under one of its own keys means that the key must stay absent."""

    def __init__(self) -> None:
        self._cheap: dict[Hashable, Guard] = {}
        self._costly: dict[Hashable, Guard] = {}
        self.arrays: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._cheap) + len(self._costly)

    @property
    def are_costly(self) -> bool:
        return bool(self._costly)

    def packed(self) -> tuple[Guard, ...]:
        return (*self._cheap.values(), *self._costly.values())

    def cheap_ones_hold(self) -> bool:
        return _native.unchanged(tuple(self._cheap.values()))

    def all_hold(self) -> bool:
        return _native.unchanged(self.packed())

    def item(self, holder: Any, key: Hashable, expected: Any) -> None:
        self._add(Kind.ITEM, holder, key, expected)

    def attribute(self, holder: Any, name: str, expected: Any) -> None:
        self._add(Kind.ATTRIBUTE, holder, name, expected)

    def size(self, holder: Any) -> None:
        self._add(Kind.SIZE, holder, None, len(holder))

    def contents(self, holder: Any) -> tuple[Any, ...]:
        """Gives the items, or a dict's keys and values in turn."""
        items = tuple(itertools.chain(*holder.items()) if isinstance(holder, dict) else holder)
        self._add(Kind.CONTENTS, holder, None, items)
        return items

    def elements(self, array: np.ndarray) -> None:
        if any((Kind.ELEMENTS, id(array)) in table for table in (self._cheap, self._costly)):
            return
        self.arrays.append(array)
        watched = array
        if 0 in array.strides:  # One copy of what is broadcast is enough.
            watched = np.asarray(array)[tuple(slice(None if s else 1) for s in array.strides)]
        table = self._costly if watched.nbytes > _LARGE else self._cheap
        guard = (int(Kind.ELEMENTS), watched, None, _native.stamp(watched, True))
        table[Kind.ELEMENTS, id(array)] = guard

    def _add(self, kind: Kind, holder: Any, key: Hashable, expected: Any) -> None:
        self._cheap.setdefault((kind, id(holder), key), (int(kind), holder, key, expected))


class Watch:
    """Tells whether all that a call reads from outside is still as it was."""

    def __init__(self, guards: tuple[Guard, ...] | None, sources: list[Any]) -> None:
        """With no guards, it never is."""
        self._guards = guards
        self._held = [x for x in sources if isinstance(x, _native.StateCell | _native.Array)]
        self._before = self._elements()

    def _elements(self) -> list[bytes]:
        arrays = (x.get() if isinstance(x, _native.StateCell) else x for x in self._held)
        return [array._to_numpy().tobytes() for array in arrays]

    def is_unchanged(self) -> bool:
        is_guarded = self._guards is not None and _native.unchanged(self._guards)
        return is_guarded and self._elements() == self._before
