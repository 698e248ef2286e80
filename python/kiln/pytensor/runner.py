"""Runs a PyTensor graph as a list of stages. Ordinarily there is one, and it is one native call.

A segment is a run of nodes that Kiln compiles, once for each set of shapes. Between segments stand
the nodes that a module can neither compute nor call, such as those that take a generator.
"""

import warnings
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import LazyIfElse
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from kiln import _native
from kiln.pytensor.builder import (
    SMALL,
    Node,
    Variable,
    is_array,
    is_generator,
    is_whole,
    untranslatable,
)
from kiln.pytensor.failures import name_culprit
from kiln.pytensor.foreign import Callbacks, Outdated, Performed, Values, fetch, on_host
from kiln.pytensor.module import Declined, Module, Operand, Stuck
from kiln.pytensor.ops.random import as_drawn
from kiln.pytensor.ops.sparse import only_repacks

MOST_MODULES = 64  # For one segment. The disk cache still has those that are dropped.
ROW_COUNTS_BEFORE_DYNAMIC = 3


class FallbackWarning(UserWarning):
    """An op runs through its own `perform`."""


class FallbackError(NotImplementedError):
    """An op would run through its own `perform`, and the mode is strict."""


@dataclass(frozen=True)
class Settings:
    device: str
    strict: bool
    resident: frozenset[Variable] = frozenset()  # The results that stay on the device.
    # The inputs that are data: each is the same object for as long as its elements are the same.
    fixed: Set[Variable] = frozenset()
    callbacks: Callbacks = field(default_factory=Callbacks)
    reported: set[Node] = field(default_factory=set)  # The nodes that the user has been told of.


def report_fallback(settings: Settings, node: Node, reason: str = "") -> None:
    text = f"Kiln cannot compile {node.op}{reason}"
    if settings.strict:
        error = FallbackError(f"{text}, and the mode is strict")
        name_culprit(error, [node])
        raise error
    if node not in settings.reported:
        settings.reported.add(node)
        warnings.warn(f"{text}, so it runs in Python", FallbackWarning, stacklevel=2)


class Stage(Protocol):
    def run(self, values: Values) -> None: ...


class Nested:
    """A node whose inner graphs have runners of their own, since only parts of them compile."""

    def __init__(self, node: Node, settings: Settings) -> None:
        op = node.op
        graphs = [op.fgraph] if isinstance(op, OpFromGraph) else op.inner_graphs.values()
        self.node, self.runners = node, [Runner(graph, settings) for graph in graphs]

    def run(self, values: Values) -> None:
        arguments = [on_host(v, fetch(v, values)) for v in self.node.inputs]
        is_false = len(self.runners) == 2 and not arguments.pop(0)
        results = self.runners[is_false].run(arguments)
        # An inner graph may return its inputs, but the node promises arrays of its own.
        for variable, result in zip(self.node.outputs, results, strict=True):
            values[variable] = result.copy() if isinstance(result, np.ndarray) else result


class Segment:
    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Variable],
        settings: Settings,
        pinned: frozenset[Variable],
    ) -> None:
        """Modules are specialised on the elements of the `pinned` inputs, as well as on shapes."""
        self.nodes, self.outputs, self.settings, self.pinned = nodes, outputs, settings, pinned
        made = {v for node in nodes for v in node.outputs}
        used = dict.fromkeys([*(v for node in nodes for v in node.inputs), *outputs])
        self.inputs = [v for v in used if v not in made and not isinstance(v, Constant)]
        self._types = {v: (np.dtype(v.type.dtype), v.type.ndim) for v in self.inputs}
        self.modules: dict[tuple[Operand, ...], Module] = {}
        self.latest: Module | None = None
        self.parts: list[Stage] = []  # What has taken this segment's place.
        self._row_dims: list[str | None] | None = None

    def run(self, values: Values) -> None:
        while not self.parts:
            arguments = [self._argument(v, values[v]) for v in self.inputs]
            try:
                module = self._module(tuple(map(self._operand, self.inputs, arguments)))
                if self.latest is not None and self.latest is not module:
                    self.latest.release_data()
                self.latest = module
                return values.update(zip(self.outputs, module(arguments), strict=True))
            except Stuck as caught:
                stuck = caught
            except Outdated as outdated:
                if isinstance(outdated, Declined):
                    report_fallback(self.settings, outdated.node, f" ({outdated.reason})")
                    self.settings.callbacks.declined.add(outdated.node)
                self.modules.clear()
                continue
            return self._run_in_parts(stuck, values)
        _run_all(self.parts, values)

    def _run_in_parts(self, stuck: Stuck, values: Values) -> None:
        """If the operands are at fault, the node's own `perform` raises the error that PyTensor's
        users expect. This segment then stays as it is, as it does if a guess was at fault."""
        parts, corrections = (
            self._way_around(stuck.node, values),
            self.settings.callbacks.corrections,
        )
        _run_all(parts, values)
        if isinstance(parts[0], Performed) and not any(untranslatable(stuck.node)):
            report_fallback(self.settings, stuck.node, f" ({stuck.reason})")
        if self.settings.callbacks.corrections == corrections:
            self.parts = parts

    def _argument(self, variable: Variable, value: Any) -> Any:
        if isinstance(value, _native.Array) and variable not in self.pinned:
            return value if self.settings.device != "cpu" else np.asarray(value)
        array, (dtype, rank) = np.asarray(value), self._types[variable]
        if array.dtype != dtype:
            array = array.astype(dtype, casting="same_kind")
        if array.ndim != rank:
            raise TypeError(f"{variable} must have {rank} axes, not {array.ndim}")
        return array

    def _operand(self, variable: Variable, array: Any) -> Operand:
        elements = array.tobytes() if variable in self.pinned else None
        is_fixed = elements is None and variable in self.settings.fixed
        return Operand(array.shape, isinstance(array, np.ndarray), elements, is_fixed)

    def _module(self, operands: tuple[Operand, ...]) -> Module:
        if module := self.modules.get(operands):
            return module
        if general := self._with_dynamic_rows(operands):
            try:
                return self.modules.get(general) or self._add_module(general)
            except Stuck as stuck:
                _log_static_rows(f"{stuck.node} needs them: {stuck.reason}")
                self._row_dims = []
        return self._add_module(operands)

    def _add_module(self, operands: tuple[Operand, ...]) -> Module:
        if len(self.modules) == MOST_MODULES:
            del self.modules[next(iter(self.modules))]
        described = dict(zip(self.inputs, operands, strict=True))
        device, resident = self.settings.device, self.settings.resident
        module = self.modules[operands] = Module(
            self.nodes, described, self.outputs, device, resident, self.settings.callbacks
        )
        return module

    def _with_dynamic_rows(self, operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        """Once row counts keep changing, those that have changed together become one dim."""
        keys = (*self.modules, operands) if self._row_dims is None else ()
        if len({tuple(o.shape for o in key) for key in keys}) > ROW_COUNTS_BEFORE_DYNAMIC:
            histories = [
                tuple(o.shape[:1] for o in seen)
                for seen in zip(*self.modules, operands, strict=True)
            ]
            self._row_dims = [
                f"rows{histories.index(history)}" if len(set(history)) > 1 else None
                for history in histories
            ]
        if not self._row_dims or not any(self._row_dims):
            return ()
        counts: dict[str, Any] = {}
        general = []
        for variable, operand, dim in zip(self.inputs, operands, self._row_dims, strict=True):
            if dim is not None:
                count = counts.setdefault(dim, operand.shape[0])
                if obstacle := _obstacle(operand, count):
                    _log_static_rows(f"{variable} {obstacle}")
                    return ()
                operand = operand._replace(shape=(dim, *operand.shape[1:]), is_fixed=False)
            general.append(operand)
        return tuple(general)

    def _way_around(self, node: Node, values: Values) -> list[Stage]:
        """The first that is left of: knowing more inputs, starting at the node, performing it."""
        needed = set(ancestors(node.inputs, blockers=self.inputs))
        for rank in (0, 1):
            integers = {
                v
                for v in needed.intersection(self.inputs) - self.pinned
                if is_whole(v) and v.type.ndim == rank and np.size(values[v]) <= SMALL
            }
            if integers:
                return [Segment(self.nodes, self.outputs, self.settings, self.pinned | integers)]
        before = [n for n in self.nodes if not needed.isdisjoint(n.outputs)]
        first = set(before or [node])
        after = [n for n in self.nodes if n not in first]
        groups = [before or Performed(node), after]
        return _stages(groups, self.outputs, self.settings, self.pinned)


def _obstacle(operand: Operand, count: int) -> str:
    """What keeps an operand from having a dynamic dim whose length is `count`."""
    if operand.elements is not None:
        return "has elements that must be known to compile"
    if operand.shape[0] != count:
        return f"has {operand.shape[0]} rows, and an input that it used to match has {count}"
    return "has fewer than 2 rows" if count < 2 else ""


def _log_static_rows(reason: str) -> None:
    _native.log(f"compiling for these row counts alone, not for dynamic ones: {reason}")


def _run_all(stages: Iterable[Stage], values: Values) -> None:
    for stage in stages:
        stage.run(values)


def _stages(
    groups: Sequence[Any], outputs: Sequence[Variable], settings: Settings, pinned: frozenset[Any]
) -> list[Stage]:
    """Makes a segment of each group that is a list of nodes, giving what later stages use."""
    stages: list[Stage] = []
    wanted = set(outputs)
    for group in reversed(groups):
        nodes = group if isinstance(group, list) else [group.node]
        if not isinstance(group, list):
            stages.append(group)
        elif given := [v for node in nodes for v in node.outputs if v in wanted]:
            stages.append(Segment(nodes, given, settings, pinned))
        wanted.update(v for node in nodes for v in node.inputs)
    return stages[::-1]


def _shape_arithmetic(nodes: Iterable[Node]) -> frozenset[Variable]:
    """The small integer variables that follow from shapes alone."""
    found: set[Variable] = set()
    for node in nodes:
        is_derived = all(v in found or isinstance(v, Constant) for v in node.inputs)
        if is_derived or isinstance(node.op, Shape | Shape_i):
            small = (v for v in node.outputs if is_array(v) and v.type.ndim <= 1)
            found.update(
                v for v in small if is_whole(v) and None not in getattr(v.type, "shape", ())
            )
    return frozenset(found)


def _host_stage(node: Node, settings: Settings) -> Stage | None:
    """None for a node that can be part of a module. Reports all that will run in Python."""
    culprits = dict(untranslatable(node))
    is_hosted = not all(culprits.values())
    if is_hosted and isinstance(node.op, OpFromGraph | LazyIfElse):
        return Nested(node, settings)
    # Drawing with NumPy's generators is what keeps seeded results the same as in other modes.
    is_draw = any(map(is_generator, (*node.inputs, *node.outputs)))
    if [*culprits] == [node] and (is_draw or only_repacks(node)):
        return Performed(node)
    for culprit in [next(n for n in culprits if not culprits[n])] if is_hosted else culprits:
        dtypes = {str(v.type) for v in (*culprit.inputs, *culprit.outputs) if not is_array(v)}
        reason = f" on {', '.join(sorted(dtypes))}" if dtypes and is_hosted else ""
        report_fallback(
            settings, culprit, reason + ("" if culprit is node else f" inside {node.op}")
        )
    return Performed(node) if is_hosted else None


class Runner:
    def __init__(self, fgraph: Any, settings: Settings) -> None:
        self.inputs, self.outputs = list(fgraph.inputs), list(fgraph.outputs)
        nodes = [each for node in fgraph.toposort() for each in as_drawn(node, fgraph)]
        hosted = {node: stage for node in nodes if (stage := _host_stage(node, settings))}
        if not hosted and self.outputs and all(map(is_array, self.outputs)):
            whole = Segment(nodes, self.outputs, settings, frozenset())
            used = set(whole.inputs)
            whole.inputs = [v for v in self.inputs if v in used]
            self.stages: list[Stage] = [whole]
            return
        # Each node runs as late as it can, which is so many hosted nodes from the end.
        depth_of: dict[Variable, int] = {}
        levels: dict[int, tuple[list[Node], list[Stage]]] = {}
        for node in reversed(nodes):
            depth = max((depth_of.get(v, 0) for v in node.outputs), default=0)
            compiled, performed = levels.setdefault(depth, ([], []))
            performed.append(hosted[node]) if node in hosted else compiled.append(node)
            for variable in node.inputs:
                depth_of[variable] = max(depth_of.get(variable, 0), depth + (node in hosted))
        groups = [g for _, (c, p) in sorted(levels.items())[::-1] for g in (*p[::-1], c[::-1])]
        self.stages = _stages(groups, self.outputs, settings, _shape_arithmetic(nodes))

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.inputs, arguments, strict=True))
        _run_all(self.stages, values)
        return [fetch(variable, values) for variable in self.outputs]

    def segments(self) -> list[Segment]:
        """In order, with those of inner graphs."""
        found, waiting = [], self.stages[::-1]
        while waiting:
            stage = waiting.pop()
            if isinstance(stage, Nested):
                waiting += [s for runner in stage.runners for s in runner.stages][::-1]
            elif isinstance(stage, Segment):
                found += [] if stage.parts else [stage]
                waiting += stage.parts[::-1]
        return found
