"""The steps that lead from an array to a view of it.

Each reads a graph value, and puts a changed part back into it. Each also follows the strides that
NumPy would have, since they decide whether a reshape is a view or a copy.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kiln._native import Graph, Value

Shape = tuple[Any, ...]  # A size that is not an int is dynamic.
Strides = tuple[int, ...]  # In elements.


def is_static(shape: Sequence[Any]) -> bool:
    return all(type(size) is int for size in shape)


def dense_strides(shape: Shape) -> Strides | None:
    """Those of a row-major array, which do not depend on its first size."""
    if not is_static(shape[1:]):
        return None
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Strides) -> bool:
    dense = dense_strides(shape)
    return dense is not None and all(
        stride == wanted or (type(size) is int and size == 1)
        for size, stride, wanted in zip(shape, strides, dense, strict=True)
    )


class Index(NamedTuple):
    """Basic indexing. An integer, or a bound of a slice, may be a graph value."""

    items: tuple[Any, ...]

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.index(whole, self.items)

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        return graph.update_at(whole, self.items, "set", part)

    def spelled_out(self, rank: int) -> list[Any]:
        """With a slice for each axis that an ellipsis, written or not, stands for."""
        items = list(self.items)
        rest = [slice(None)] * (rank - sum(item is not None and item is not ... for item in items))
        at = next((i for i, item in enumerate(items) if item is ...), len(items))
        return items[:at] + rest + items[at + 1 :]

    def offset(self, before: Shape, strides: Strides) -> int:
        """Of the view's first element, for integers that are known."""
        items = (item for item in self.spelled_out(len(before)) if item is not None)
        return sum(
            stride
            * (min(max(item.indices(size)[0], 0), size - 1) if type(item) is slice else item % size)
            for item, size, stride in zip(items, before, strides, strict=True)
            if size
        )

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        remaining, result = iter(strides), []
        for item in self.spelled_out(len(before)):
            stride = 0 if item is None else next(remaining)
            if isinstance(item, slice):
                if isinstance(item.step, Value):
                    return None
                result.append(stride * (item.step or 1))
            elif item is None:
                result.append(0)
        return tuple(result)


class Transpose(NamedTuple):
    axes: tuple[int, ...]

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.call("transpose", whole, self.axes)  # type: ignore[no-any-return]

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes))))).read(graph, part)

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        return tuple(strides[axis] for axis in self.axes)


class Reshape(NamedTuple):
    shape: Shape

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.call("reshape", whole, self.shape)  # type: ignore[no-any-return]

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        return Reshape(whole.shape).read(graph, part)

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        """None if no strides can do it, or with dynamic sizes, if that is in doubt."""
        if is_dense(before, strides) or (is_static(before) and 0 in before):
            return dense_strides(after)
        if not is_static((*before, *after)):
            return None
        runs: list[list[int]] = []  # Axes that walk memory as one: their length and last stride.
        for size, stride in zip(before, strides, strict=True):
            if runs and size > 1 and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            elif size > 1:
                runs.append([size, stride])
        result = []
        for size in after:
            if size > 1 and runs[0][0] % size:
                return None
            if size > 1:
                runs[0][0] //= size
            result.append(runs[0][0] * runs[0][1] if runs else 1)
            if runs and runs[0][0] == 1:
                del runs[0]
        return tuple(result)


class Reinterpret(NamedTuple):
    """The same bits as another dtype of the same size."""

    dtype: np.dtype

    def read(self, graph: Graph, whole: Value) -> Value:
        if whole.dtype == self.dtype:
            return whole
        return graph.call("view", whole, self.dtype)  # type: ignore[no-any-return]

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        return Reinterpret(whole.dtype).read(graph, part)

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        return strides


class Part(NamedTuple):
    """The real or the imaginary parts of complex numbers."""

    name: str

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.call(self.name, whole)  # type: ignore[no-any-return]

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        parts = {name: Part(name).read(graph, whole) for name in ("real", "imag")}
        return graph.call("complex", **parts | {self.name: part})  # type: ignore[no-any-return]

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        return tuple(2 * stride for stride in strides)


class Pairs(NamedTuple):
    """Complex numbers as a last axis of twice as many floats, or the reverse."""

    dtype: np.dtype

    def read(self, graph: Graph, whole: Value) -> Value:
        if whole.ndim == 0:
            raise ValueError("a view as a dtype of another size needs an axis")
        *rows, length = whole.shape
        parts: Any
        if self.dtype.kind == "c":
            halved = length // 2 if type(length) is int else graph.operator("//", length, 2)
            pairs = graph.call("reshape", whole, (*rows, halved, 2))
            parts = (graph.index(pairs, (..., i)) for i in (0, 1))
            return graph.call("complex", *parts)  # type: ignore[no-any-return]
        parts = graph.call("stack", [graph.call(name, whole) for name in ("real", "imag")], -1)
        doubled = 2 * length if type(length) is int else graph.operator("*", length, 2)
        return Reshape((*rows, doubled)).read(graph, parts)

    def write(self, graph: Graph, whole: Value, part: Value) -> Value:
        return Pairs(whole.dtype).read(graph, part)

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        return (*(s // 2 if self.dtype.kind == "c" else 2 * s for s in strides[:-1]), 1)


class Broadcast(NamedTuple):
    """Gives a read-only view, so it has no `write`."""

    shape: Shape

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.call("broadcast_to", whole, self.shape)  # type: ignore[no-any-return]

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        kept = (0 if size == 1 else stride for size, stride in zip(before, strides, strict=True))
        return (*(0,) * (len(after) - len(before)), *kept)


class Diagonal(NamedTuple):
    """Gives a read-only view, so it has no `write`."""

    offset: int
    axis1: int
    axis2: int

    def read(self, graph: Graph, whole: Value) -> Value:
        return graph.call("diagonal", whole, *self)  # type: ignore[no-any-return]

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        axes = self.axis1 % len(before), self.axis2 % len(before)
        others = (stride for axis, stride in enumerate(strides) if axis not in axes)
        return (*others, strides[axes[0]] + strides[axes[1]])


class Windows(NamedTuple):
    """Each run of `width` elements of an axis, along a new last one. It has no `write`."""

    axis: int
    width: int

    def read(self, graph: Graph, whole: Value) -> Value:
        starts = graph.call("arange", whole.shape[self.axis] - self.width + 1)
        offsets = graph.call("arange", self.width)
        positions = graph.operator("+", graph.call("expand_dims", starts, 1), offsets)
        taken = graph.call("take", whole, positions, self.axis)
        return graph.call("moveaxis", taken, self.axis + 1, -1)  # type: ignore[no-any-return]

    def strides(self, before: Shape, strides: Strides, after: Shape) -> Strides | None:
        return (*strides, strides[self.axis])


WritableStep = Index | Transpose | Reshape | Reinterpret | Part | Pairs
Step = WritableStep | Broadcast | Diagonal | Windows


def reshape_shares(
    before: Shape, strides: Strides | None, after: Shape, ravels: bool
) -> bool | None:
    """Whether NumPy's reshape, or its ravel, gives a view. None if that cannot be known."""
    if len(before) <= 1 and not ravels:
        return True
    if strides is not None and is_dense(before, strides):
        return True
    if not is_static((*before, *after)):
        return None
    if math.prod(before) <= 1:
        return True
    if strides is not None:
        return not ravels and Reshape(after).strides(before, strides, after) is not None
    # With gaps between all its rows, an array has the fewest views of any layout.
    gapped = dense_strides(tuple(size + 1 for size in before)) or ()
    return (not ravels and Reshape(after).strides(before, gapped, after) is not None) or None
