"""What the user's code changes among Python's objects, so that Kiln can undo it or pass it on.

A block that is traced once stands for any number of runs, and so must leave Python as it found it.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

import numpy as np

from kiln import _native
from kiln._jit import known_objects as known
from kiln._tracing import refusals

CONTAINERS = (*known.CONTAINERS, bytearray)
Contents = dict[Any, Any]


class Mark:
    """A value that the user's code never has."""

    def __init__(self, meaning: str) -> None:
        self.meaning = meaning


UNBOUND = Mark("has not been assigned")


def _contents(holder: Any) -> Contents:
    if type(holder) is CellType:
        try:
            return {None: holder.cell_contents}
        except ValueError:
            return {}
    if isinstance(holder, CONTAINERS):
        return dict(holder.items() if isinstance(holder, dict) else enumerate(holder))
    names = (name for name in known.slots_of(type(holder)) if not name.startswith("__"))
    slots = {name: getattr(holder, name) for name in names if hasattr(holder, name)}
    return slots | dict(getattr(holder, "__dict__", {}))


class Place:
    """A variable, an item of a container, or an attribute."""

    def __init__(self, holder: Any, key: Hashable = None, name: str = "") -> None:
        self.holder, self.key = holder, key
        self.is_variable = type(holder) is CellType
        self.name = name or ("a variable" if self.is_variable else f"{key!r} of a {_kind(holder)}")

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return type(other) is Place and self.holder is other.holder and self.key == other.key

    def get(self) -> Any:
        if isinstance(self.holder, list):
            return self.holder[self.key]  # type: ignore[call-overload]
        holder = self.holder
        return (holder if isinstance(holder, dict) else _contents(holder)).get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        holder: Any = self.holder
        key: Any = "cell_contents" if self.is_variable else self.key
        base = type if isinstance(holder, type) else object
        if isinstance(holder, list | dict) and value is not UNBOUND:
            holder[key] = value
        elif isinstance(holder, dict):
            holder.pop(key, None)
        elif value is not UNBOUND:
            base.__setattr__(holder, key, value)
        elif self.get() is not UNBOUND:
            base.__delattr__(holder, key)


def _kind(holder: Any) -> str:
    return type(holder).__name__


def _differing(before: Contents, after: Contents) -> list[Any]:
    keys = before | after
    return [key for key in keys if before.get(key, UNBOUND) is not after.get(key, UNBOUND)]


def _restore(holder: Any, before: Contents, after: Contents) -> None:
    if isinstance(holder, dict | set):
        holder.clear()
        holder.update(before if isinstance(holder, dict) else before.values())
    elif isinstance(holder, list | deque | bytearray):
        holder.clear()
        holder.extend(before.values())
    else:
        for key in _differing(before, after):
            Place(holder, key).set(before.get(key, UNBOUND))


def root_of(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


class Frame:
    """One run of a block."""

    def __init__(self, construct: str, start: int) -> None:
        self.construct = construct
        self.start = start
        self.saved: dict[int, tuple[Any, Contents]] = {}
        self.stamps: dict[int, tuple[np.ndarray, bytes]] = {}
        self.changes: dict[Place, Any] = {}  # Known once it has been undone.

    def undo(self) -> str:
        """Gives the kind of a container whose size has changed, which no graph can repeat."""
        resized = ""
        for holder, before in self.saved.values():
            after = _contents(holder)
            if not (keys := _differing(before, after)):
                continue
            is_fixed = isinstance(holder, list | dict) and before.keys() == after.keys()
            if isinstance(holder, CONTAINERS) and not is_fixed:
                resized = _kind(holder)
            else:
                self.changes |= {Place(holder, key): after.get(key, UNBOUND) for key in keys}
            _restore(holder, before, after)
        self.saved = {}
        return resized


class Journal:
    def __init__(self) -> None:
        self.frames = [Frame("", 0)]
        self.is_spent = False  # Whether something has happened that cannot be undone.
        self._begun = 0
        self._births: dict[int, tuple[Any, int, Hashable]] = {}
        self._copies: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._fixed: list[tuple[Any, Contents]] = []

    def note_birth(self, item: Any, site: Hashable = None) -> None:
        """An array is not kept alive for this."""
        key = id(item)
        is_array = type(item) is np.ndarray
        held = weakref.ref(item, lambda _: self._births.pop(key, None)) if is_array else item
        self._births[key] = held, self._begun, site

    def site_of(self, array: np.ndarray) -> Hashable:
        """Where the function made the array, or None."""
        return self._births.get(id(root_of(array)), (None, 0, None))[2]

    def is_older(self, item: Any, frame: Frame) -> bool:
        return self._births.get(id(item), (None, -1))[1] < frame.start

    def will_change(self, holder: Any) -> None:
        contents = None
        for frame in reversed(self.frames):
            if not self.is_older(holder, frame):
                return
            if id(holder) not in frame.saved:
                contents = _contents(holder) if contents is None else contents
                frame.saved[id(holder)] = holder, contents

    def will_write(self, array: np.ndarray) -> None:
        root = root_of(array)
        if len(self.frames) > 1 and self.is_older(root, self.frames[-1]):
            raise refusals.NumPyWritten(array)
        if self.is_older(root, self.frames[0]) and id(root) not in self._copies:
            self._copies[id(root)] = root, root.copy()

    def may_write(self, array: np.ndarray) -> None:
        root, frame = root_of(array), self.frames[-1]
        if len(self.frames) > 1 and root.flags.writeable and self.is_older(root, frame):
            if id(root) not in frame.stamps and not root.dtype.hasobject:
                frame.stamps[id(root)] = root, _native.stamp(root, False)

    def will_use_up(self, what: str, item: Any = None) -> None:
        """For a change that cannot be seen or undone, to `item` or to the world."""
        if len(self.frames) > 1 and self.is_older(item, self.frames[-1]):
            raise refusals.TracingError(refusals.ONCE.format(self.frames[-1].construct, what))

    def must_stay(self, container: Any) -> None:
        """It stands for one of several, so a change could reach the wrong one."""
        self._fixed.append((container, _contents(container)))

    def is_fixed(self, container: Any) -> bool:
        return any(container is other for other, _ in self._fixed)

    def check_fixed(self) -> None:
        for container, before in self._fixed:
            if _differing(before, _contents(container)):
                raise refusals.TracingError(refusals.EITHER_CONTAINER.format(_kind(container)))

    @contextmanager
    def frame(self, construct: str, variables: list[Place]) -> Iterator[Frame]:
        """At its end all is as it was, and the frame has the changes."""
        self._begun += 1
        frame, fixed = Frame(construct, self._begun), len(self._fixed)
        frame.saved = {
            id(place.holder): (place.holder, _contents(place.holder)) for place in variables
        }
        self.frames.append(frame)
        try:
            yield frame
            self.check_fixed()
        finally:
            resized = self.frames.pop().undo()
            # What the block changed in an older one is then caught as the change is passed on.
            older = [item for item, _ in self._fixed[fixed:] if self.is_older(item, frame)]
            self._fixed[fixed:] = [(item, _contents(item)) for item in older]
            for array, stamp in frame.stamps.values():
                if _native.stamp(array, False) != stamp:
                    self.is_spent |= self.site_of(array) is None
                    raise refusals.NumPyWritten(array)
        if resized:
            raise refusals.TracingError(refusals.RESIZED.format(construct, resized))

    def undo_all(self) -> None:
        self.frames[0].undo()
        for array, before in self._copies.values():
            if array.flags.writeable:
                array[...] = before
