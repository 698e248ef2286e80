"""Loops and branches in a trace. An outer array that a body writes passes through the construct."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.trace import current
from kiln._tracing.views import Allocation, Region
from kiln._trees import Tree, flatten, flatten_like, unflatten


class _TraceAgain(Exception):
    """A body has written another array, or a carry that began as a number has met one."""


def without_writes(construct: str, function: Callable[[], list[Value]]) -> list[Value]:
    trace = current()
    with trace.memory.region(construct) as region:
        values = trace.tie_effects(region, function())
    if region.written:
        raise refusals.TracingError(
            f"{construct} cannot write an array that it did not make: write to a .copy() of it"
        )
    return values


class _Written:
    """The outer arrays that the bodies of one construct are known to write."""

    def __init__(self) -> None:
        self._trace = current()
        self.allocations: list[Allocation] = []

    def values(self) -> tuple[Value, ...]:
        return tuple(allocation.current() for allocation in self.allocations)

    def assign(self, values: Sequence[Value]) -> None:
        for allocation, value in zip(self.allocations, values, strict=True):
            self._trace.memory.assign(allocation, value)

    def has_grown(self, region: Region) -> bool:
        self._trace.memory.settle()
        found = [allocation for allocation in region.written if allocation not in self.allocations]
        self.allocations += found
        return bool(found)


class _Loop:
    """The carries are those that the user gave, and then the arrays that the body writes."""

    def __init__(self, initial: Tree, construct: str) -> None:
        self._trace = current()
        self._construct = construct
        leaves, self._skeleton = flatten(initial)
        self._initial = [self._trace.array(leaf) for leaf in leaves]
        self._written = _Written()

    @contextmanager
    def trip(self, values: Sequence[Value]) -> Iterator[Tree]:
        """Gives the user's carry, which is the body's own copy."""
        draws = self._trace.surroundings.draws()
        with self._trace.memory.region(self._construct):
            self._written.assign(values[len(self._initial) :])
            pairs = zip(values, self._initial, strict=False)
            own = [value.weakened() if first._typed.is_weak else value for value, first in pairs]
            yield unflatten(self._skeleton, self._trace.wrap(own))
        if self._trace.surroundings.draws() != draws:
            raise refusals.TracingError(refusals.DRAW_IN_LOOP.format(self._construct))

    def carried(self, tree: Tree) -> tuple[Value, ...]:
        """What the next trip starts from."""
        rule = f"the body of {self._construct} must keep the structure of its carry"
        arrays = [self._trace.array(leaf) for leaf in flatten_like(self._skeleton, tree, rule)]
        for i, (first, after) in enumerate(zip(self._initial, arrays, strict=True)):
            if first._typed.is_weak:
                dtype = np.result_type(first, after)
                if dtype != first.dtype or not after.value.is_weak:
                    self._promoted[i] = dtype, after.value.is_weak
        if self._written.has_grown(self._trace.memory.regions[-1]) or self._promoted:
            raise _TraceAgain
        return (*(array.value for array in arrays), *self._written.values())

    def build(self, loop: Callable[[tuple[Any, ...]], tuple[Any, Any]]) -> tuple[Tree, Any]:
        """`loop` gives the last carries and anything else. It runs until the carries settle."""
        while True:
            self._promoted: dict[int, tuple[np.dtype, bool]] = {}
            try:
                last, others = loop((*self._initial, *self._written.values()))
            except _TraceAgain:
                for i, (dtype, is_weak) in self._promoted.items():
                    value = self._initial[i].astype(dtype).value
                    self._initial[i] = self._trace.wrap(value.weakened() if is_weak else value)
            else:
                self._written.assign([array.value for array in last[len(self._initial) :]])
                return unflatten(self._skeleton, last), others


def split_step(result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("the function of kiln.scan must return a pair: (carry, y)")
    return result[0], result[1]


def scan(f: Callable[..., Any], init: Tree, xs: Tree, length: Any, reverse: bool) -> Any:
    trace = current()
    loop = _Loop(init, "kiln.scan")
    sequences, x_skeleton = flatten(xs)
    y_skeleton = None

    def body(values: Sequence[Value], rows: Sequence[Value]) -> Any:
        nonlocal y_skeleton
        with loop.trip(values) as carry:
            carry, y = split_step(f(carry, unflatten(x_skeleton, trace.wrap(rows))))
            ys, y_skeleton = flatten(y)
            return loop.carried(carry), tuple(trace.array(y).value for y in ys)

    arrays = tuple(map(trace.array, sequences))
    last, ys = loop.build(lambda first: trace.call("scan", body, first, arrays, length, reverse))
    return last, unflatten(y_skeleton, ys)


def while_loop(
    cond_fun: Callable[[Tree], Any], body_fun: Callable[[Tree], Tree], init: Tree
) -> Any:
    trace = current()
    loop = _Loop(init, "kiln.while_loop")

    def condition(values: Sequence[Value]) -> Any:
        with loop.trip(values) as carry:
            construct = "the condition of kiln.while_loop"
            return without_writes(construct, lambda: [trace.lower(cond_fun(carry))])[0]

    def body(values: Sequence[Value]) -> Any:
        with loop.trip(values) as carry:
            return loop.carried(body_fun(carry))

    return loop.build(lambda first: (trace.call("while_loop", condition, body, first), None))[0]


def cond(pred: Any, branches: Sequence[Callable[..., Tree]], operands: Sequence[Tree]) -> Tree:
    trace = current()
    written = _Written()
    skeletons = []

    def branch(function: Callable[..., Tree]) -> Any:
        with trace.memory.region("kiln.cond") as region:
            result = function(*operands)
            if written.has_grown(region):
                raise _TraceAgain
            skeletons.append(flatten(result)[1])
            rule = "both branches of kiln.cond must return one structure"
            leaves = flatten_like(skeletons[0], result, rule)
            return (*(trace.array(leaf).value for leaf in leaves), *written.values())

    while True:
        try:
            bodies = (lambda: branch(branches[0])), (lambda: branch(branches[1]))
            results = trace.call("cond", trace.operand(pred), *bodies)
        except _TraceAgain:
            continue
        written.assign([x.value for x in results[len(results) - len(written.allocations) :]])
        return unflatten(skeletons[0], results)
