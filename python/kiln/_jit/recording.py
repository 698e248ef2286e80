"""Running a function on tracers, to get the whole graph of one call."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._dtypes import NUMBERS
from kiln._imperative.attempt import Attempt
from kiln._imperative.calls import callee
from kiln._imperative.effects import require_all_shown
from kiln._jit.reads import Reads
from kiln._jit.rows import Pattern
from kiln._jit.signature import Call, Leaf, Parameters, identifier
from kiln._tracing import refusals
from kiln._tracing.constants import History
from kiln._tracing.numbers import Known, Numbers
from kiln._tracing.refusals import TracingError
from kiln._tracing.trace import Trace, Traced
from kiln._tracing.tracer import Tracer
from kiln._trees import Edits, Tree, Unchanged, nodes, paths, unflatten


class Recording(NamedTuple):
    trace: Trace
    pattern: Pattern
    results: Tree  # With a mark for each output.
    edits: dict[int, Any]  # The same, of what the function put in its arguments' containers.
    written: tuple[int, ...]  # The inputs that it writes, but for states.


class Subject(NamedTuple):
    """A function, and where it was told to run."""

    function: Callable[..., Any]
    parameters: Parameters
    device: str | None

    @property
    def name(self) -> str:
        return identifier(getattr(self.function, "__name__", "function"))

    def reads(self, call: Call, skipped: Any = ()) -> Reads:
        roots = [(self.name, self.function), *self.parameters.roots(call)]
        return Reads(roots, self.parameters.classes(call), skipped)

    def home(self, devices: set[str]) -> str:
        """Where the function runs, given where its arrays and states are."""
        chosen = devices | ({self.device} if self.device else set())
        if len(chosen) > 1:
            raise ValueError(
                f"{self.name} and its arrays and states are on {' and '.join(sorted(chosen))}; put "
                "them on one device, with kiln.asarray(x, device=...) or kiln.State(x, device=...)"
            )
        return chosen.pop() if chosen else _native.device_name(None)

    def record(
        self,
        call: Call,
        pattern: Pattern,
        reads: Reads,
        history: History | None,
        embeds: bool,
        attempt: Attempt,
        numbers: Numbers,
    ) -> Recording:
        if reads.type_test:
            raise TracingError(refusals.TYPE_TEST.format(reads.type_test))
        devices = {leaf.device for leaf in call.leaves} - {"cpu"}
        trace = Trace(_native.Graph(self.name), Tracer, self.home(devices), embeds, history, reads)
        trace.has_dims = pattern != call.rows
        trace.holds_numbers = reads.inspects_numbers
        trace.assumed += call.assumed
        tracers = [_input(trace, *pair) for pair in zip(call.leaves, pattern, strict=True)]
        inputs = [tracer.value for tracer in tracers]
        trace.attempt, trace.numbers = attempt, numbers
        given = list(tracers)
        for position, value in numbers.given.items():
            tracers[position].known = Known(value, frozenset({position}))
            given[position] = value if position in numbers.pinned else tracers[position]
        args, keywords = self._arguments(call, given)
        edits = Edits(self.parameters.tree(args, keywords))
        with trace.activate():
            returned = callee(self.function)(*args, **keywords)
            attempt.journal.check_fixed()
            require_all_shown()
            for position in sorted(numbers.pinned) if embeds else ():
                _require_value(trace, call.leaves[position].name, inputs[position], position)
            results, edited = _outputs(trace, (returned, edits.found()))
            for position, verdict in enumerate(trace.verdicts):
                # A result on the host makes the call wait for its checks.
                trace.graph.output(f"_{position}", trace.graph.call("transfer", verdict, "cpu"))
        logged = (leaf for item in reads.logged() for leaf in nodes(item))
        if any(isinstance(leaf, Tracer) and not _is_size(leaf) for leaf in logged):
            raise TracingError(refusals.LOGGED)
        if trace.needs_numbers and trace.has_dims:
            raise TracingError("the function uses a dynamic row count as a Python number")
        kept = [
            None if leaf.is_donated else x for leaf, x in zip(call.leaves, tracers, strict=True)
        ]
        written = _updates(trace, list(zip(kept, inputs, strict=True)))
        for source, _ in trace.bound:
            if isinstance(source, _native.StateCell):
                devices.add(source.get().device)
            elif isinstance(source, _native.Array) and source.device != "cpu":
                devices.add(source.device)
        trace.device = self.home(devices)
        return Recording(trace, pattern, results, edited, written)

    def _arguments(self, call: Call, tracers: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = list(tracers)
        for first, second in call.merged:
            leaves[second] = leaves[first]
        for position, leaf in call.held.items():
            leaves.insert(position, leaf)
        remaining = iter(leaves)
        given: dict[Any, Any] = {
            slot: argument if slot in self.parameters.static else unflatten(argument, remaining)
            for slot, argument in call.arguments.items()
        }
        return tuple(given.pop(slot) for slot in list(given) if isinstance(slot, int)), given


def _is_size(item: Tracer) -> bool:
    """Whether plain Python would have had a number here that follows from no data."""
    return item._typed.is_weak and (item.known is not None or item._typed.is_size)


def _input(trace: Trace, leaf: Leaf, rows: int | str | None) -> Any:
    first = trace.graph.dim(rows) if isinstance(rows, str) else rows
    shape = (first, *leaf.shape[1:]) if leaf.shape else ()
    role = "donated" if leaf.is_donated else "argument"
    value = trace.input(leaf.name, leaf.dtype, shape, role=role, weak=leaf.kind in NUMBERS)
    if leaf.kind in NUMBERS or leaf.kind is np.generic:
        return trace.wrap(value)
    array = trace.allocate(value)
    trace.arguments.append(array)
    array.storage.allocation.kind = leaf.kind
    array.storage.allocation.is_dense = leaf.is_dense
    array.storage.allocation.is_list = leaf.is_list
    array.storage.is_ordered = leaf.is_dense or len(shape) == 1
    return array


def _require_value(trace: Trace, name: str, given: _native.Value, position: int) -> None:
    value = trace.numbers.given[position]
    holds = trace.graph.call("equal", given, value)
    text = f"this module was saved for {name} = {value}, whose value its function needs"
    trace.add_effect(lambda token: trace.graph.call("check", token, holds, text))


def _outputs(trace: Trace, tree: Tree) -> Tree:
    """Makes an output of each array in a pair of trees, and gives the pair with marks for them."""
    values = []

    def marked(leaf: Any) -> Any:
        if type(leaf) in (str, bytes, Unchanged) or issubclass(type(leaf), np.dtype):
            return leaf
        if isinstance(leaf, Iterator):
            raise TracingError(refusals.LAZY_RESULT)
        if isinstance(leaf, _native.StateCell):
            trace.lower(leaf)  # Refuses it.
        array: Traced = trace.array(leaf)
        values.append(array.value)
        if array.storage is not None:
            return ...
        return _native.NUMBER if values[-1].is_weak else _native.SCALAR

    skeleton = _native.map_leaves(marked, tree)
    effects = trace.effects()
    if effects is not None and values and trace.constants.embeds:  # It gets no further output.
        values[0] = trace.graph.call("check", values[0], trace.graph.call("equal", effects, 0), "")
    elif effects is not None:
        trace.verdicts.append(effects)
    marks = (..., _native.NUMBER, _native.SCALAR)
    keys = (path[1:] for path, leaf in paths(skeleton) if any(leaf is mark for mark in marks))
    names: set[str] = set()
    for position, (value, path) in enumerate(zip(values, keys, strict=True)):
        is_named = any(isinstance(key, str) for key in path)
        name = identifier("_".join(("out", *map(str, path)))) if is_named else f"out{position}"
        while name in names:
            name += "_"
        names.add(name)
        trace.graph.output(name, value)
    return skeleton


def _updates(trace: Trace, arguments: list[tuple[Any, _native.Value]]) -> tuple[int, ...]:
    """Gives each input whose array has changed its next value, and says which ones are no State."""
    outside = [(trace.outside.get(id(source)), value) for source, value in trace.bound]
    sources = [None] * len(arguments) + [source for source, _ in trace.bound]
    written = []
    for position, (array, first) in enumerate(arguments + outside):
        if array is not None and (last := array.value) is not first:
            trace.graph.update(first, last)
            if not isinstance(sources[position], _native.StateCell):
                written.append(position)
    return tuple(written)
