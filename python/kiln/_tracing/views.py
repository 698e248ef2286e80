"""Arrays that can be written, over a graph that is pure.

An array is a view of an allocation, which holds its current graph value. A read applies the view's
steps to that value. A write goes back through them, and gives the allocation a new value.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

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
    is_static,
)


class Allocation:
    __slots__ = (
        "born",
        "is_dense",
        "is_list",
        "is_unknown",
        "kind",
        "refusal",
        "suspects",
        "value",
    )

    def __init__(self, value: Value, born: int, is_dense: bool) -> None:
        self.value = value
        self.born = born  # How many regions had begun.
        self.is_dense = is_dense  # Whether NumPy's array is known to be row-major.
        self.kind: type = np.ndarray  # The class that it has in the plain function.
        self.is_list = False  # Whether it stands for a list of numbers.
        self.refusal = ""  # Why it cannot be written.
        self.suspects: list[Allocation] | None = None  # All that may share its memory in NumPy.
        self.is_unknown = False  # Whether one of the others was written.

    def current(self) -> Value:
        if self.is_unknown:
            raise refusals.TracingError(refusals.LAYOUT_IN_DOUBT)
        return self.value

    def may_share_with(self, other: Allocation) -> None:
        self.suspects = other.suspects = other.suspects or [other]
        self.suspects.append(self)


class Region:
    """The body of a loop, branch or gradient, whose values do not outlive it."""

    def __init__(self, construct: str, start: int) -> None:
        self.construct = construct
        self.start = start
        self.is_open = True
        self.written: dict[Allocation, Value] = {}  # The older ones, with their values before.
        self.results: dict[Allocation, Value] = {}  # The same with their values at its end.


class Memory:
    """The allocations of one trace, and the regions that they are written in."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.regions = [Region("", 0)]
        self._begun = 0

    def allocate(self, value: Value, is_dense: bool = True, is_outside: bool = False) -> View:
        born = 0 if is_outside else self._begun
        return View(self, Allocation(value, born, is_dense or value.ndim <= 1), value)

    def assign(self, allocation: Allocation, value: Value) -> None:
        region = self.regions[-1]
        if allocation.born < region.start:
            region.written.setdefault(allocation, allocation.value)
        allocation.value = value
        for other in allocation.suspects or ():
            other.is_unknown |= other is not allocation

    @contextmanager
    def region(self, construct: str) -> Iterator[Region]:
        """At its end the older allocations are as they were: the construct must pass them out."""
        self._begun += 1
        region = Region(construct, self._begun)
        self.regions.append(region)
        try:
            yield region
        finally:
            self.regions.pop().is_open = False
            for allocation, before in region.written.items():
                region.results[allocation], allocation.value = allocation.value, before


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
        if self.allocation.refusal:
            raise refusals.TracingError(self.allocation.refusal)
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
