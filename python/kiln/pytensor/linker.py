"""The linker, and the object that a PyTensor function calls."""

import multiprocessing
import os
from copy import copy
from typing import Any

from pytensor.compile.rewriting import functional_rewrite_ofg_inner_graph, rewrite_ofg_inner_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.link.basic import Container, LocalLinker
from pytensor.link.utils import map_storage
from pytensor.scan.rewriting.inner_graph import (
    functional_rewrite_scan_inner_graph,
    rewrite_scan_inner_graph,
)
from pytensor.tensor import TensorType
from pytensor.tensor.optimize import rewrite_optimize_inner_graph
from pytensor.tensor.rewriting.optimize import jit_rewrite_optimize_inner_graph

from kiln import _native
from kiln.pytensor.builder import is_array
from kiln.pytensor.program import Program, Segment, Settings, on_host
from kiln.pytensor.shared import AcceptingDeviceArrays, on_device


class Machine(_native.CellCaller):
    """PyTensor's `vm`. The native base repeats the last call's module for as long as it fits."""

    def __init__(self, linker: "KilnLinker", device: str, storage_map: dict[Any, Any]) -> None:
        super().__init__()
        fgraph = linker.fgraph
        self.device, self.storage_map = device, storage_map
        # Otherwise PyTensor frees memory by compiling each inner graph with another linker.
        self.allow_gc = True
        resident: set[Any] = set()
        if device != "cpu":
            updates = fgraph.update_mapping or {}
            for i, variable in enumerate(fgraph.outputs):
                is_shared = i in updates and isinstance(fgraph.inputs[updates[i]], SharedVariable)
                if is_shared or linker.device_outputs and i not in updates:
                    resident.add(variable)
        resident = {v for v in resident if isinstance(v.type, TensorType)}
        self.settings = Settings(device, linker.strict, frozenset(resident))
        self.program = Program(fgraph, self.settings)
        self.uploaded = {
            v
            for segment in self.program.segments()
            for v in segment.inputs
            if device != "cpu" and isinstance(v, SharedVariable) and isinstance(v.type, TensorType)
        }

    def arguments(self) -> list[Any]:
        return [
            on_device(v, self.device) if v in self.uploaded else self.storage_map[v][0]
            for v in self.program.inputs
        ]

    def run(self) -> list[Any]:
        program, resident = self.program, self.settings.resident
        results = program.run(self.arguments())
        if self.device == "cpu" and (segment := self.sole_segment()):
            assert segment.latest is not None
            cells = [self.storage_map[v] for v in segment.inputs]
            self.repeat(segment.latest.function, cells, segment.latest.constants)
        pairs = zip(program.outputs, results, strict=True)
        return [result if v in resident else on_host(v, result) for v, result in pairs]

    def sole_segment(self) -> Segment | None:
        """The segment, if the last call was nothing but a call of one module."""
        if len(self.program.stages) != 1 or not isinstance(
            stage := self.program.stages[0], Segment
        ):
            return None
        is_plain = not stage.parts and not stage.pinned and stage.outputs == self.program.outputs
        is_compiled = stage.latest is not None and stage.latest.function is not None
        gives_arrays = all(isinstance(v.type, TensorType) for v in stage.outputs)
        return stage if is_plain and is_compiled and gives_arrays else None


class KilnLinker(LocalLinker):
    """Holds every option, since PyMC builds modes afresh from a linker and a rewrite query."""

    required_rewrites = ("minimum_compile", "scan_reduce_trace_no_prealloc", "lazy_ifelse")
    # Kiln fuses, reuses memory and picks BLAS routines itself, and needs to see plain ops for that.
    incompatible_rewrites = (
        "cxx_only",
        "BlasOpt",
        "fusion",
        "inplace",
        "local_careduce_fusion",
        "scan_reduce_trace_prealloc",
        "reuse_decomposition_multiple_solves",
        "scan_split_non_sequence_decomposition_and_solve",
    )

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


os.register_at_fork(after_in_child=_share_cores)
rewrite_ofg_inner_graph.register(KilnLinker, functional_rewrite_ofg_inner_graph)
rewrite_scan_inner_graph.register(KilnLinker, functional_rewrite_scan_inner_graph)
rewrite_optimize_inner_graph.register(KilnLinker, jit_rewrite_optimize_inner_graph)
