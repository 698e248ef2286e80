"""Arrays that can be written, over a graph that is pure.

An array is a view of an allocation, which holds its current graph value. A read applies the view's
steps to that value. A write goes back through them, and gives the allocation a new value.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln._native import Graph, Value
from kiln._tracing import refusals
from kiln._tracing.steps import (
    Index,
    Reshape,
    Step,
    Strides,
    WritableStep,
    dense_strides,
    is_dense,
    is_static,
)

Version = tuple[Value, int, int]  # An allocation's value, `written_at` and `seen_at`.


class Allocation:
    __slots__ = (
        "born",
        "is_dense",
        "is_list",
        "is_unknown",
        "kind",
        "memory",
        "refusal",
        "seen_at",
        "source",
        "suspects",
        "value",
        "written_at",
    )

    def __init__(self, memory: Memory, value: Value, born: int, is_dense: bool) -> None:
        self.memory = memory
        self.value = value
        self.born = born  # How many regions had begun.
        self.is_dense = is_dense  # Whether NumPy's array is known to be row-major.
        self.kind: type = np.ndarray  # The class that it has in the plain function.
        self.is_list = False  # Whether it stands for a list of numbers.
        self.refusal = ""  # Why it cannot be written.
        self.source: np.ndarray | None = None  # The NumPy array that it is a constant for.
        # All that may be the same memory in NumPy, each with a flag that says whether it is. That
        # is None if they may only overlap, and then a write to one makes the other unknown.
        self.suspects: dict[Allocation, Any] = {}
        self.is_unknown = False
        # By the memory's clock: its last write, and the last of any that its value includes.
        self.written_at, self.seen_at = 0, memory.clock

    def current(self) -> Value:
        value = self.value
        if self.is_unknown or self.suspects:
            later = self.unseen()
            if self.is_unknown or any(self.suspects[other] is None for other in later):
                raise refusals.TracingError(refusals.MEMORY_IN_DOUBT)
            for other in later:
                value = self.memory.graph.call("where", self.suspects[other], other.value, value)
        return value

    def unseen(self) -> list[Allocation]:
        later = (other for other in self.suspects if other.written_at > self.seen_at)
        return sorted(later, key=lambda other: other.written_at)

    def link(self, other: Allocation, flag: Any) -> None:
        self.suspects[other] = other.suspects[self] = flag

    def may_share_with(self, other: Allocation) -> None:
        for suspect in (other, *other.suspects):
            self.link(suspect, None)

    def require_writable(self) -> None:
        if self.source is not None:
            raise refusals.NumPyWritten(self.source)
        if self.refusal:
            raise refusals.TracingError(self.refusal)

    @property
    def version(self) -> Version:
        return self.value, self.written_at, self.seen_at

    @version.setter
    def version(self, version: Version) -> None:
        self.value, self.written_at, self.seen_at = version


class Region:
    """The body of a loop, branch or gradient, whose values do not outlive it."""

    def __init__(self, construct: str, start: int) -> None:
        self.construct = construct
        self.start = start
        self.is_open = True
        self.born: list[Allocation] = []
        self.written: dict[Allocation, Version] = {}  # The older ones, as they were before.
        self.results: dict[Allocation, Value] = {}  # The same with their values at its end.
        self.versions: dict[Allocation, Version] = {}


class Memory:
    """The allocations of one trace, and the regions that they are written in."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.regions = [Region("", 0)]
        self.begun = 0
        self.clock = 0  # It counts the writes.
        self.unknown = 0  # How many allocations have become so.

    def allocate(self, value: Value, is_dense: bool = True, is_outside: bool = False) -> View:
        born = 0 if is_outside else self.begun
        allocation = Allocation(self, value, born, is_dense or value.ndim <= 1)
        if born and len(self.regions) > 1:
            self.regions[-1].born.append(allocation)
        return View(self, allocation, value)

    def assign(self, allocation: Allocation, value: Value) -> None:
        region = self.regions[-1]
        if allocation.born < region.start:
            region.written.setdefault(allocation, allocation.version)
        self.clock += 1
        allocation.version = value, self.clock, self.clock

    def settle(self, kept: Collection[Allocation] = ()) -> None:
        """Passes the writes of the innermost region's allocations on to the older ones that they
        may be, and forgets that they may. Those that are `kept` will do so later.
        """
        region = self.regions[-1]
        pairs = [(x, own) for own in region.born for x in own.suspects if x.born < region.start]
        for older, own in pairs:
            if own not in older.suspects or own in kept or own.written_at <= older.seen_at:
                continue
            if any(older.suspects[other] is None for other in older.unseen()):
                self.unknown += not older.is_unknown
                older.is_unknown = True
            elif not older.is_unknown:
                self.assign(older, older.current())
        for older, own in pairs:
            older.suspects.pop(own, None)

    @contextmanager
    def region(self, construct: str) -> Iterator[Region]:
        """At its end the older allocations are as they were: the construct must pass them out."""
        self.begun += 1
        region = Region(construct, self.begun)
        with self.reopened(region):
            try:
                yield region
            except BaseException:
                self.settle(region.born)
                raise
            self.settle()
            region.results = {x: x.value if x.is_unknown else x.current() for x in region.written}

    @contextmanager
    def reopened(self, region: Region) -> Iterator[None]:
        """The allocations are meanwhile as they were at the region's end."""
        self.regions.append(region)
        region.is_open = True
        for allocation, version in region.versions.items():
            allocation.version = version
        try:
            yield
        finally:
            self.regions.pop().is_open = False
            for allocation, before in region.written.items():
                region.versions[allocation], allocation.version = allocation.version, before


class View:
    __slots__ = (
        "_region",
        "_source",
        "_strides",
        "allocation",
        "is_ordered",
        "latest",
        "memory",
        "parent",
        "refusal",
        "step",
    )

    def __init__(self, memory: Memory, allocation: Allocation, value: Value) -> None:
        self.memory = memory
        self.allocation = allocation
        self.parent: View | None = None
        self.step: Step | None = None
        self.refusal = ""
        # Whether its strides fall from axis to axis, so that NumPy computes row-major results.
        self.is_ordered = allocation.is_dense
        self._strides: Strides | None = None
        self._remember(value)

    @property
    def strides(self) -> Strides | None:
        if self.parent is None and self.allocation.is_dense:
            return dense_strides(self.latest.shape)
        return self._strides

    @property
    def is_row_major(self) -> bool:
        if self.parent is None:
            return self.allocation.is_dense
        return self._strides is not None and is_dense(self.latest.shape, self._strides)

    def then(self, step: Step) -> View:
        before = self.read()
        view = View(self.memory, self.allocation, step.read(self.memory.graph, before))
        view.parent, view.step = self, step
        view.refusal = self.refusal if isinstance(step, WritableStep) else refusals.READ_ONLY
        shape = view.latest.shape
        if (strides := self.strides) is not None:
            view._strides = step.strides(before.shape, strides, shape)
        if view._strides is not None:
            walked = [abs(s) for n, s in zip(shape, view._strides, strict=True) if n != 1]
            view.is_ordered = all(a >= b > 0 for a, b in zip(walked, walked[1:], strict=False))
        else:
            view.is_ordered = self.is_ordered and isinstance(step, Index | Reshape)
        view.is_ordered |= len(shape) <= 1 or (is_static(shape) and 0 in shape)
        return view

    def read(self) -> Value:
        source, stale, view = self.allocation.current(), [], self
        while view.parent is not None and not (view._source is source and view._region.is_open):
            stale.append(view)
            view = view.parent
        value = source if view.parent is None else view.latest
        for view in reversed(stale):
            assert view.step is not None
            value = view.step.read(self.memory.graph, value)
            view._remember(value)
        return value

    def write(self, value: Value) -> None:
        """The value has the dtype and shape of the view."""
        if self.refusal:
            raise ValueError(self.refusal)
        self.allocation.require_writable()
        for suspect in self.allocation.suspects:
            suspect.require_writable()
        written, view = [], self
        while view.parent is not None:
            assert isinstance(view.step, WritableStep)
            written.append((view, value))
            value = view.step.write(self.memory.graph, view.parent.read(), value)
            view = view.parent
        self.memory.assign(self.allocation, value)
        for view, part in written:
            view._remember(part)

    def _remember(self, value: Value) -> None:
        self.latest = value  # Out of date, it still gives the dtype and shape.
        self._source = self.allocation.value
        self._region = self.memory.regions[-1]
