"""Nodes that compute themselves, in Python: between modules, or called from inside one."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant

from kiln import _native
from kiln.pytensor.builder import (
    KEY,
    Builder,
    Node,
    Term,
    Variable,
    as_declared,
    is_generator,
    is_known,
    is_static,
)
from kiln.pytensor.failures import name_culprit

type Values = dict[Variable, Any]
type Shapes = tuple[tuple[int, ...], ...]


class Outdated(Exception):
    """A module rests on something that its call has shown to be false, and must be built again."""


def on_host(variable: Variable, value: Any) -> Any:
    return as_declared(variable, np.array(value)) if isinstance(value, _native.Array) else value


def fetch(variable: Variable, values: Values) -> Any:
    return variable.data if isinstance(variable, Constant) else values[variable]


class Performed:
    """A node that computes itself, for one caller at a time."""

    def __init__(self, node: Node) -> None:
        self.node = node
        cells: dict[Variable, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
        self._thunk = node.op.make_thunk(node, cells, {v: [True] for v in cells}, [], impl="py")
        destroyed = {node.inputs[i] for group in node.op.destroy_map.values() for i in group}
        self._inputs = [(cells[v], v in destroyed) for v in node.inputs]
        self._outputs, self._cells = [cells[v] for v in node.outputs], [*cells.values()]

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        for (cell, is_destroyed), value in zip(self._inputs, operands, strict=True):
            # Stages do not keep the order on which PyTensor based its in-place ops.
            cell[0] = value.copy() if is_destroyed and isinstance(value, np.ndarray) else value
        try:
            self._thunk()
            return [cell[0] for cell in self._outputs]
        except Exception as error:
            name_culprit(error, [self.node])
            raise
        finally:
            for cell in self._cells:
                cell[0] = None

    def run(self, values: Values) -> None:
        results = self([on_host(v, fetch(v, values)) for v in self.node.inputs])
        values.update(zip(self.node.outputs, results, strict=True))


def _guessed_shape(variable: Variable, operands: Shapes) -> tuple[int, ...]:
    """Most ops that give an array give one like an operand, as a gradient is."""
    declared = getattr(variable.type, "shape", ())
    like = next((s for s in operands if len(s) == len(declared)), (1,) * len(declared))
    return tuple(guess if n is None else n for n, guess in zip(declared, like, strict=True))


class Callbacks:
    """Makes callbacks of one function's nodes.

    A module needs the shapes of their results. Where the types leave those open, they are guessed,
    checked at each call, and corrected once. A node whose shapes go on changing gets no callback.
    """

    def __init__(self) -> None:
        # Ops keep solvers and compiled functions of their own, which threads cannot share.
        self._lock = threading.RLock()
        self._shapes: dict[tuple[Node, Shapes], Shapes] = {}  # By those of the operands.
        self._seen: set[tuple[Node, Shapes]] = set()
        self._irregular: set[Node] = set()
        self.declined: set[Node] = set()  # Their rules have failed on values that PyTensor takes.

    @property
    def corrections(self) -> int:
        return len(self._shapes) + len(self._irregular)

    def confirm(self, guesses: set[tuple[Node, Shapes]]) -> None:
        """After a call. A module that uses only the shape of a result never checks its guess."""
        if unchecked := guesses - self._seen:
            self._irregular.update(node for node, _ in unchecked)
            raise Outdated

    def translate(self, b: Builder, node: Node, *terms: Term) -> Term:
        shapes = tuple(b.shape(term) for term in terms if term is not None)
        key, is_open = (node, shapes), any(None in _lengths(v) for v in node.outputs)
        if is_open and (node in self._irregular or not all(is_static(*s) for s in shapes)):
            raise NotImplementedError("the shapes of its results are known only at run time")
        if is_open:
            b.guesses.add(key)
            expected = self._shapes.get(key) or tuple(
                _guessed_shape(v, shapes) for v in node.outputs
            )
        else:
            expected = tuple(map(_lengths, node.outputs))
        dtypes = [np.dtype(KEY if is_generator(v) else v.type.dtype) for v in node.outputs]
        call = _caller(node, terms, dtypes)

        def checked(*arrays: Any) -> list[Any]:
            with self._lock:
                results = call(arrays)
            found = tuple([result.shape for result in results])
            if found != expected and is_open:
                self._correct(key, found)
            if is_open:
                self._seen.add(key)
            return results

        passed = [b.value(term) for term in terms if term is not None and not is_known(term)]
        b.has_callbacks = True
        return tuple(b.graph.callback(checked, passed, [*zip(dtypes, expected, strict=True)]))

    def _correct(self, key: tuple[Node, Shapes], found: Shapes) -> None:
        has_ranks = [*map(len, found)] == [len(_lengths(v)) for v in key[0].outputs]
        if self._shapes.setdefault(key, found) != found or key in self._seen or not has_ranks:
            self._irregular.add(key[0])
        raise Outdated


def _lengths(variable: Variable) -> Any:
    return tuple(getattr(variable.type, "shape", ()))


def _caller(node: Node, terms: Sequence[Term], dtypes: list[np.dtype]) -> Callable[..., list[Any]]:
    """Known operands, which are often all the data, go round the module and are not copied."""
    performed, draws = Performed(node), is_generator(node.outputs[0])
    known: list[Any] = [
        getattr(v, "data", None) if term is None else as_declared(v, term)
        for v, term in zip(node.inputs, terms, strict=True)
    ]
    places = [i for i, term in enumerate(terms) if term is not None and not is_known(term)]
    for i in places:
        known[i] = None

    def call(arrays: Sequence[Any]) -> list[Any]:
        operands = known.copy()
        for i, array in zip(places, arrays, strict=True):
            operands[i] = as_declared(node.inputs[i], np.asarray(array))
        if not draws:
            return [*map(np.asarray, performed(operands), dtypes)]
        generator, drawn = performed([np.random.default_rng(int(operands[0])), *operands[1:]])
        return [*map(np.asarray, (generator.integers(2**63), drawn), dtypes)]

    return call
