"""The linker, and the object that a PyTensor function calls."""

import multiprocessing
import os
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from pytensor.compile.rewriting import functional_rewrite_ofg_inner_graph, rewrite_ofg_inner_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.link.basic import Container, LocalLinker
from pytensor.link.utils import map_storage
from pytensor.scan.rewriting.inner_graph import (
    functional_rewrite_scan_inner_graph,
    rewrite_scan_inner_graph,
)
from pytensor.tensor.optimize import rewrite_optimize_inner_graph
from pytensor.tensor.rewriting.optimize import jit_rewrite_optimize_inner_graph

from kiln import _native
from kiln.pytensor import patches, rewrites
from kiln.pytensor.builder import Variable, is_array, is_dense
from kiln.pytensor.foreign import on_host
from kiln.pytensor.profiling import Profiler
from kiln.pytensor.runner import Runner, Segment, Settings
from kiln.pytensor.shared import AcceptingDeviceArrays, SharedInputs, call_elsewhere, watched


class Machine(_native.CellCaller):
    """PyTensor's `vm`. The native base repeats the last call's module for as long as it fits."""

    def __init__(self, linker: "KilnLinker", device: str, storage_map: dict[Any, Any]) -> None:
        fgraph = linker.fgraph
        # An output that is an input or a constant is in its cell already.
        super().__init__({i: storage_map[v] for i, v in enumerate(fgraph.outputs) if v.owner})
        self.device, self.storage_map = device, storage_map
        # Otherwise PyTensor frees memory by compiling each inner graph with another linker.
        self.allow_gc = True
        # The inputs that a caller gives, if a call has nothing to do but compute its results.
        self.given: list[Variable] | None = None
        resident: set[Any] = set()
        if device != "cpu":
            updates = fgraph.update_mapping or {}
            for i, variable in enumerate(fgraph.outputs):
                is_shared = i in updates and isinstance(fgraph.inputs[updates[i]], SharedVariable)
                if is_shared or linker.device_outputs and i not in updates:
                    resident.add(variable)
                if is_shared and is_dense(variable):
                    watched(fgraph.inputs[updates[i]])
        resident = {v for v in resident if is_dense(v)}
        shared = (
            v
            for v in fgraph.inputs
            if isinstance(v, SharedVariable) and is_dense(v)
            if fgraph.clients[v] and v.container.storage is storage_map[v]
        )
        self.shared = SharedInputs(shared, device)
        self.settings = Settings(device, linker.strict, frozenset(resident), self.shared.fixed)
        self.runner = Runner(fgraph, self.settings)
        compiled = {v for segment in self.runner.segments() for v in segment.inputs}
        self.shared.variables &= compiled
        self.shared.fixed &= compiled
        self._runs = 0
        self.profiler: Profiler | None = None

    def _argument(self, variable: Variable) -> Any:
        if variable in self.shared.variables:
            return self.shared.argument(variable, self._runs + self.repeats)
        return self.storage_map[variable][0]

    def run(self) -> list[Any]:
        runner, resident = self.runner, self.settings.resident
        self._runs += 1
        if self.profiler is not None:
            self.profiler.observe([self.storage_map[v][0] for v in runner.inputs])
        results = runner.run([*map(self._argument, runner.inputs)])
        if not resident and (segment := self.sole_segment()):
            self._repeat(segment)
        pairs = zip(runner.outputs, results, strict=True)
        return [result if v in resident else on_host(v, result) for v, result in pairs]

    def update_profile(self, profile: Any) -> None:
        if self.profiler is not None:
            self.profiler.add_call(profile)

    def _repeat(self, segment: Segment) -> None:
        module = segment.latest
        assert module is not None
        if module.builder.has_callbacks:  # A failed call would be made again, with its effects.
            return
        passed = [segment.inputs[i] for i in module.passed]
        uploaded = set(filter(self.shared.is_copied, passed if self.device != "cpu" else ()))
        if any(watched(v).is_lent for v in uploaded):
            return
        arguments = [self._argument(v) if v in uploaded else self.storage_map[v] for v in passed]
        relied_on = uploaded.union(segment.inputs[i] for i in module.data)
        guards = [(container.storage, container.version) for container in map(watched, relied_on)]
        self.repeat(module.function, arguments + module.constants, guards, self._direct(passed))

    def _direct(self, passed: list[Variable]) -> int | None:
        """How many arrays a caller may pass straight to the module, if any such call is right."""
        if self.given is None or passed[: len(self.given)] != self.given:
            return None
        # The module takes only these shapes, which `trust_input` may have let through.
        for variable in self.given:
            lengths = zip(variable.type.shape, np.shape(self.storage_map[variable][0]), strict=True)
            if any(declared not in (None, length) for declared, length in lengths):
                return None
        return len(self.given)

    def sole_segment(self) -> Segment | None:
        """The segment, if the last call was nothing but a call of one module."""
        if len(self.runner.stages) != 1 or not isinstance(stage := self.runner.stages[0], Segment):
            return None
        is_plain = not stage.parts and not stage.pinned and stage.outputs == self.runner.outputs
        is_compiled = stage.latest is not None and stage.latest.function is not None
        gives_arrays = all(is_dense(v) for v in stage.outputs)
        return stage if is_plain and is_compiled and gives_arrays else None


class KilnLinker(LocalLinker):
    """Holds every option, since PyMC builds modes afresh from a linker and a rewrite query."""

    required_rewrites = rewrites.REQUIRED
    incompatible_rewrites = rewrites.EXCLUDED

    def __init__(
        self, device: str | None = None, strict: bool = False, device_outputs: bool = False
    ) -> None:
        super().__init__(allow_gc=True)
        if device is not None:
            _native.device_name(device)
        self.device, self.strict, self.device_outputs = device, strict, device_outputs
        self.fgraph: Any = None

    def __repr__(self) -> str:
        return f"KilnLinker(device={self.device!r})"

    def accept(self, fgraph: Any, no_recycling: Any = None, profile: Any = None) -> "KilnLinker":
        linker = copy(self)
        linker.fgraph = fgraph
        return linker

    def make_all(
        self, input_storage: Any = None, output_storage: Any = None, storage_map: Any = None
    ) -> Any:
        if multiprocessing.parent_process() is not None:
            _share_cores()
        fgraph, nodes = self.fgraph, self.fgraph.toposort()
        cells = map_storage(fgraph, nodes, input_storage, output_storage, storage_map)
        machine = Machine(self, _native.device_name(self.device), cells[2])
        inputs = [Container(*pair) for pair in zip(fgraph.inputs, cells[0], strict=True)]
        for variable, container in zip(fgraph.inputs, inputs, strict=True):
            if machine.device != "cpu" and is_array(variable):
                container.type = AcceptingDeviceArrays(variable.type)
        outputs = [Container(*p, readonly=True) for p in zip(fgraph.outputs, cells[1], strict=True)]
        return machine, inputs, outputs, [machine], nodes


def _share_cores() -> None:
    """Samplers start a process for each core, so threads in a child would only compete."""
    if not os.environ.get("KILN_THREADS"):
        _native.set_thread_count(1)


def _is_direct(function: Any) -> bool:
    """Takes note of a new function, and tells whether its calls can go straight to its module."""
    maker = function.maker
    for spec in maker.inputs:
        if spec.update is not None and isinstance(spec.value, Container):
            spec.value.is_updated = True
    if not isinstance(function.vm, Machine):
        return False
    if function.profile:
        function.vm.profiler = Profiler(maker)
    given = maker.fgraph.inputs[: sum(maker.required)]
    is_plain = all(maker.required[: len(given)]) and not maker.fgraph.update_mapping
    if is_plain and all(is_dense(v) for v in given):
        function.vm.given = given
    return function.vm.given is not None


def _call(call: Callable[..., Any], function: Any, args: Any, keywords: Any) -> Any:
    if isinstance(function.vm, Machine):
        return call(function, *args, **keywords)
    return call_elsewhere(call, function, args, keywords)


Function = patches.patch_functions(_is_direct, _call)
patches.patch_modes(KilnLinker, rewrites.asked_for)
os.register_at_fork(after_in_child=_share_cores)
rewrite_ofg_inner_graph.register(KilnLinker, functional_rewrite_ofg_inner_graph)
rewrite_scan_inner_graph.register(KilnLinker, functional_rewrite_scan_inner_graph)
rewrite_optimize_inner_graph.register(KilnLinker, jit_rewrite_optimize_inner_graph)
