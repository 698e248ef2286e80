"""A run of PyTensor nodes, translated and compiled for one set of shapes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.utils import get_variable_trace_string

from kiln import _native, asarray
from kiln.pytensor.builder import Builder, Node, Term, Variable, as_declared, is_known

_ORIGIN = re.compile(r" <op (\d+)>")


@dataclass(frozen=True)
class Operand:
    """What a module assumes of an argument. A length may be the name of a dim."""

    shape: tuple[int | str, ...]
    is_on_host: bool
    elements: bytes | None  # Where the module is specialised on them.


class Stuck(Exception):
    """A node cannot be translated as things stand. Its operands may simply be invalid."""

    def __init__(self, node: Node, reason: Exception) -> None:
        self.node, self.reason = node, reason


def name_culprit(error: BaseException, nodes: Sequence[Node]) -> None:
    """Adds the failing node to an error. It is the last of `nodes`, and lies inside the others."""
    traces = [get_variable_trace_string(node.outputs[0]) for node in nodes if node.outputs]
    inside = "".join(f"\nInside: {node.op}" for node in nodes[-2::-1])
    trace = next(filter(None, reversed(traces)), "")
    error.add_note(f"Apply node that caused the error: {nodes[-1]}{inside}{trace}")


class Module:
    def __init__(
        self,
        nodes: Sequence[Node],
        operands: dict[Variable, Operand],
        outputs: Sequence[Variable],
        device: str,
        resident: frozenset[Variable],
    ) -> None:
        """The `resident` outputs stay on the device, and the others come to the host."""
        self.outputs, self.device = outputs, device
        self.builder = b = Builder("pytensor", device)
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
        self.function: Any = None
        self._can_fail = False
        if not all(map(is_known, self.results)) or not resident.isdisjoint(outputs):
            for i, (variable, term) in enumerate(zip(outputs, self.results, strict=True)):
                value = b.value(term)
                if device != "cpu" and variable not in resident:
                    value = b.call("transfer", value, "cpu")
                b.graph.output(f"out{i}", value)
            self._compile()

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

    def _compile(self) -> None:
        def annotate(origin: int, message: str) -> str:
            self._can_fail = True
            return f"{message} <op {origin}>"

        try:
            self.function = _native.compile(self.builder.graph, self._options(), annotate)
        except ValueError as error:
            if self._first_dynamic is None:
                raise
            raise Stuck(self._first_dynamic, error) from error
        self.constants = self.builder.constants
        if self.device != "cpu":
            self.constants = [asarray(array, device=self.device) for array in self.constants]

    def dump(self, emit: str) -> str:
        return (
            "" if self.function is None else _native.dump(self.builder.graph, self._options(), emit)
        )

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        if self.function is None:
            results = [np.array(term, order="C") for term in self.results]
        else:
            try:
                results = self.function(*[arguments[i] for i in self.passed], *self.constants)
                # An update must not be applied before its checks have passed.
                if self._can_fail and not isinstance(results[0], np.ndarray):
                    results[0].block_until_ready()
            except (ValueError, IndexError) as error:
                raise self._translated(error) from None
        return [*map(as_declared, self.outputs, results)]

    def _translated(self, error: Exception) -> Exception:
        origin = _ORIGIN.search(str(error))
        text = _ORIGIN.sub("", str(error))
        kind, message = self.builder.errors.get(text, (type(error), text))
        translated = kind(message)
        if origin:
            name_culprit(translated, self.builder.origins[int(origin[1])])
        return translated
