"""Loops and branches, with JAX's signatures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln._jit import traced
from kiln._trace import current
from kiln._trees import Tree, flatten, flatten_like, unflatten


class _Promoted(Exception):
    """A carry that began as a Python number has met an array, and takes its dtype."""


@contextmanager
def inside(construct: str) -> Iterator[None]:
    trace = current()
    outer, trace.construct = trace.construct, construct
    try:
        yield
    finally:
        trace.construct = outer


class _Carries:
    def __init__(self, initial: Tree, construct: str) -> None:
        self._trace = current()
        self._construct = construct
        leaves, self.skeleton = flatten(initial)
        self._initial = [self._trace.array(leaf) for leaf in leaves]

    def enter(self, values: Sequence[Any]) -> Tree:
        pairs = zip(values, self._initial, strict=True)
        weakened = [value.weakened() if first.value.is_weak else value for value, first in pairs]
        return unflatten(self.skeleton, self._trace.wrap(weakened))

    def leave(self, tree: Tree) -> Any:
        rule = f"the body of {self._construct} must keep the structure of its carry"
        arrays = [self._trace.array(leaf) for leaf in flatten_like(self.skeleton, tree, rule)]
        before = list(self._initial)
        for i, (first, after) in enumerate(zip(before, arrays, strict=True)):
            dtype = np.result_type(first, after)
            if first.value.is_weak and (dtype != first.dtype or not after.value.is_weak):
                self._dtypes[i] = dtype, after.value.is_weak
        if self._dtypes:
            raise _Promoted
        return self._trace.lower(tuple(arrays))

    def build(self, loop: Callable[[tuple[Any, ...]], Any]) -> Any:
        """Traces the loop, and again each time that a carry is promoted."""
        while True:
            self._dtypes: dict[int, tuple[np.dtype, bool]] = {}
            try:
                with inside(self._construct):
                    return loop(tuple(self._initial))
            except _Promoted:
                for i, (dtype, is_weak) in self._dtypes.items():
                    value = self._initial[i].astype(dtype).value
                    self._initial[i] = self._trace.wrap(value.weakened() if is_weak else value)


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Runs `carry, y = f(carry, x)` on each row of `xs`; gives the last carry and the ys."""

    def scanned(init: Tree, xs: Tree) -> tuple[Tree, Tree]:
        trace = current()
        carries = _Carries(init, "kiln.scan")
        sequences, x_skeleton = flatten(xs)
        y_skeleton = None

        def body(values: Sequence[Any], rows: Sequence[Any]) -> Any:
            nonlocal y_skeleton
            result = f(carries.enter(values), unflatten(x_skeleton, trace.wrap(rows)))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("the function of kiln.scan must return a pair: (carry, y)")
            ys, y_skeleton = flatten(result[1])
            return carries.leave(result[0]), tuple(trace.array(y).value for y in ys)

        arrays = tuple(map(trace.array, sequences))
        last, ys = carries.build(
            lambda first: trace.call("scan", body, first, arrays, length, reverse)
        )
        return unflatten(carries.skeleton, last), unflatten(y_skeleton, ys)

    result: tuple[Tree, Tree] = traced(scanned, init, xs)
    return result


def while_loop(
    cond_fun: Callable[[Tree], Any], body_fun: Callable[[Tree], Tree], init_val: Tree
) -> Tree:
    """Repeats `value = body_fun(value)` while `cond_fun(value)` holds."""

    def looped(initial: Tree) -> Tree:
        trace = current()
        carries = _Carries(initial, "kiln.while_loop")

        def condition(values: Sequence[Any]) -> Any:
            return trace.lower(cond_fun(carries.enter(values)))

        def body(values: Sequence[Any]) -> Any:
            return carries.leave(body_fun(carries.enter(values)))

        last = carries.build(lambda first: trace.call("while_loop", condition, body, first))
        return unflatten(carries.skeleton, last)

    return traced(looped, init_val)


def cond(
    pred: Any, true_fun: Callable[..., Tree], false_fun: Callable[..., Tree], *operands: Tree
) -> Tree:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`. Only one runs."""

    def branched(pred: Any, operands: tuple[Tree, ...]) -> Tree:
        trace = current()
        skeletons = []

        def branch(function: Callable[..., Tree]) -> Any:
            result = function(*operands)
            skeletons.append(flatten(result)[1])
            rule = "both branches of kiln.cond must return one structure"
            return tuple(trace.array(x).value for x in flatten_like(skeletons[0], result, rule))

        with inside("kiln.cond"):
            results = trace.call("cond", pred, lambda: branch(true_fun), lambda: branch(false_fun))
        return unflatten(skeletons[0], results)

    return traced(branched, pred, operands)
