"""A run of PyTensor nodes, translated and compiled for one set of shapes."""

import contextlib
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from kiln import _native, asarray
from kiln.pytensor.builder import Builder, Node, Term, Variable, as_declared, is_known, rule_of
from kiln.pytensor.failures import name_culprit
from kiln.pytensor.foreign import Callbacks, Outdated

_ORIGIN = re.compile(r" <op (\d+)>")


class Operand(NamedTuple):
    """What a module assumes of an argument. A length may be the name of a dim."""

    shape: tuple[int | str, ...]
    is_on_host: bool
    elements: bytes | None  # Where the module is specialised on them.
    is_fixed: bool  # Whether it changes so seldom that work on it alone is best done apart.


class Stuck(Exception):
    """A node cannot be translated as things stand. Its operands may simply be invalid."""

    def __init__(self, node: Node, reason: Exception) -> None:
        self.node, self.reason = node, reason


class Declined(Outdated):
    """A node's rule has refused the values of a call."""

    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


class _Preparation:
    """The work that depends only on the data, done again whenever those are other objects."""

    def __init__(self, function: Any, constants: list[Any], sources: list[int]) -> None:
        self.function, self.constants, self.sources = function, constants, sources
        self._data: list[Any] | None = None
        self._prepared: list[Any] = []

    def __call__(self, data: list[Any]) -> list[Any]:
        if self._data is None or not all(map(operator.is_, data, self._data)):
            derived = self.function(*data, *self.constants)
            if not isinstance(derived[0], np.ndarray):
                derived[0].block_until_ready()
            values = [*data, *self.constants, *derived]
            self._data, self._prepared = data, [values[i] for i in self.sources]
        return self._prepared

    def release(self) -> None:
        self._data, self._prepared = None, []


class Translation:
    """Its `graph` lacks the work on the data alone, and is None if the results are known."""

    def __init__(
        self,
        nodes: Sequence[Node],
        operands: dict[Variable, Operand],
        outputs: Sequence[Variable],
        device: str,
        resident: frozenset[Variable],
        callbacks: Callbacks,
    ) -> None:
        """The `resident` outputs stay on the device, and the others come to the host."""
        self.outputs, self.device = outputs, device
        self.builder = b = Builder("pytensor", device, callbacks)
        self.passed = [i for i, operand in enumerate(operands.values()) if operand.elements is None]
        terms = {v: self._input(i, v, operands[v]) for i, v in enumerate(operands)}
        self._first_dynamic: Node = None
        for node in nodes:
            try:
                results = b.apply(node, b.operands(node.inputs, terms))
            except (_native.InternalError, _native.DeviceError, MemoryError) as error:
                name_culprit(error, [node])
                raise
            except Exception as error:
                raise Stuck(node, error) from error
            terms.update(zip(node.outputs, results, strict=True))
            if b.has_dynamic_sizes and self._first_dynamic is None:
                self._first_dynamic = node
        self.results: list[Term] = b.operands(outputs, terms)
        self.graph: Any = None
        self.data: list[int] = []  # The arguments that reach `graph` only through `constants`.
        self._preparation: _Preparation | None = None
        self._can_fail = False
        if not all(map(is_known, self.results)) or not resident.isdisjoint(outputs):
            for i, (variable, term) in enumerate(zip(outputs, self.results, strict=True)):
                value = b.value(term)
                if device != "cpu" and variable not in resident:
                    value = b.call("transfer", value, "cpu")
                b.graph.output(f"out{i}", value)
            self._prepare([i for i, operand in enumerate(operands.values()) if operand.is_fixed])

    def _input(self, position: int, variable: Variable, operand: Operand) -> Term:
        graph, dtype = self.builder.graph, np.dtype(variable.type.dtype)
        shape: Any = [graph.dim(n) if isinstance(n, str) else n for n in operand.shape]
        if operand.elements is not None:
            return np.frombuffer(operand.elements, dtype).reshape(shape)
        if self.device == "cpu" or not operand.is_on_host:
            return graph.input(f"in{position}", dtype, shape)
        return graph.call(
            "transfer", graph.input(f"in{position}", dtype, shape, "cpu"), self.device
        )

    def _options(self) -> Any:
        return _native.Options(device=self.device, relaxed=True)

    def _prepare(self, fixed: list[int]) -> None:
        """`fixed` are the positions of the arguments that are data."""
        self.graph, self.constants = self.builder.graph, self.builder.constants
        if self.device != "cpu":
            self.constants = [asarray(array, device=self.device) for array in self.constants]
        is_fixed = [i in fixed for i in self.passed] + [True] * len(self.constants)
        with self._blaming_dynamic_sizes():
            halves = _native.prepare(self.graph, is_fixed, self.device)
        if halves:
            once, self.graph, sources = halves
            self._preparation = _Preparation(self._compiled(once), self.constants, sources)
            self.passed, self.data = [i for i in self.passed if i not in fixed], fixed

    @contextlib.contextmanager
    def _blaming_dynamic_sizes(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if self._first_dynamic is None:
                raise
            raise Stuck(self._first_dynamic, error) from error

    def annotate(self, origin: int, message: str) -> str:
        self._can_fail = True
        return f"{message} <op {origin}>"

    def _compiled(self, graph: Any) -> Any:
        self._can_fail = False
        with self._blaming_dynamic_sizes():
            return _native.compile(graph, self._options(), self.annotate)

    def prepared(self, arguments: Sequence[Any]) -> list[Any]:
        """What the graph takes after the `passed` arguments."""
        if self._preparation is not None:
            self.constants = self._preparation([arguments[i] for i in self.data])
        return self.constants

    def translated(self, error: Exception) -> Exception:
        """PyTensor's error for one that the graph has raised."""
        if hasattr(error, "__notes__"):  # It is a callback's own.
            return error
        origin = _ORIGIN.search(str(error))
        text = _ORIGIN.sub("", str(error))
        kind, message = self.builder.errors.get(text, (type(error), text))
        translated = kind(message)
        if origin:
            nodes = self.builder.origins[int(origin[1])]
            rule = rule_of(nodes[-1].op)
            if rule and rule.declines(nodes[-1].op) and text not in self.builder.errors:
                # What lies inside one of these is made for one element or block, not for arrays.
                whole = next(
                    (n for n in nodes if isinstance(n.op, Elemwise | Blockwise)), nodes[-1]
                )
                return Declined(whole, text.partition(":")[0])
            name_culprit(translated, nodes)
        return translated


class Module(Translation):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.function: Any = None if self.graph is None else self._compiled(self.graph)

    def release_data(self) -> None:
        """For a module that is set aside. Its data may be large, and are likely to be outdated."""
        if self._preparation is not None and self.data:
            self._preparation.release()
            self.constants = []

    def dump(self, emit: str, after: str = "") -> str:
        if self.function is None:
            return ""
        return _native.dump(self.graph, self._options(), emit, after)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        if self.function is None:
            results = [np.array(term, order="C") for term in self.results]
        else:
            try:
                passed = [arguments[i] for i in self.passed]
                results = self.function(*passed, *self.prepared(arguments))
                # An update must not be applied before its checks have passed.
                if self._can_fail and not isinstance(results[0], np.ndarray):
                    results[0].block_until_ready()
            except (ValueError, IndexError) as error:
                translated = self.translated(error)
                raise translated from translated.__cause__
        if self.builder.guesses:
            self.builder.callbacks.confirm(self.builder.guesses)
        return [*map(as_declared, self.outputs, results)]
