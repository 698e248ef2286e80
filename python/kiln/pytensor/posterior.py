"""A PyMC model as any sampler sees it: functions of one flat vector."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.scan.op import Scan
from pytensor.xtensor.type import XTensorType, as_xtensor

from kiln import _native
from kiln.pytensor.failures import ValueChecks
from kiln.pytensor.foreign import Callbacks
from kiln.pytensor.module import Operand, Stuck, Translation
from kiln.pytensor.runner import Segment

_MOST_STARTS = 500  # As many as nutpie tries.


def _as_constant(shared: Any) -> Any:
    value = shared.get_value()
    kind = shared.type.clone(shape=value.shape)
    return kind.make_constant(value, name=shared.name)


class OfPoint:
    """A function of the flat vector of parameters, which any thread may call.

    The data cannot change while it samples. As constants, what follows from them is computed once.
    """

    def __init__(self, outputs: Sequence[Any], point: dict[Any, Any], mode: Any) -> None:
        size = sum(part.size for part in point.values())
        flat, start = pt.tensor("point", shape=(size,), dtype="float64"), 0
        swaps = {
            v: _as_constant(v)
            for v in graph_inputs(outputs)
            if isinstance(v, SharedVariable) and isinstance(v.type, pt.TensorType | XTensorType)
        }
        for variable, part in point.items():
            piece = flat[start : start + part.size].reshape(part.shape).astype(variable.dtype)
            if isinstance(variable.type, XTensorType):
                piece = as_xtensor(piece, dims=variable.type.dims)
            swaps[variable], start = variable.type.filter_variable(piece), start + part.size
        outputs = graph_replace(list(outputs), swaps, strict=False)
        self._function = pm.compile([flat], outputs, mode=mode, on_unused_input="ignore")
        self._lock = threading.Lock()
        self.device: str = getattr(self._function.vm, "device", "cpu")
        nodes = self._function.maker.fgraph.toposort()
        self.checks = ValueChecks(nodes)
        self.has_scan = any(isinstance(node.op, Scan) for node in nodes)

    def __call__(self, point: Any) -> Any:
        with self._lock:
            return self._function(point)

    def translation(self) -> Translation | None:
        """For a point and results that lie on the device. None unless one graph can do it all."""
        machine, point = self._function.vm, self._function.maker.fgraph.inputs[0]
        whole, *others = machine.runner.stages
        if others or not isinstance(whole, Segment) or not {point}.issuperset(whole.inputs):
            return None
        operands = {point: Operand(point.type.shape, False, None, False)}
        resident = frozenset(whole.outputs)
        try:
            translation = Translation(
                whole.nodes, operands, whole.outputs, machine.device, resident, Callbacks()
            )
        except Stuck:
            return None
        return None if translation.builder.has_callbacks else translation

    def callback(self, in_python: Callable[[Any], Any]) -> Any:
        """None unless the function's last call was one module and no more."""
        segment = self._function.vm.sole_segment()
        if segment is None or len(segment.inputs) != 1:
            return None
        return _native.SamplerCallback(segment.latest.function, segment.latest.constants, in_python)


def _flat(variables: Sequence[Any]) -> Any:
    return pt.concatenate([_unlabelled(v).ravel().astype("float64") for v in variables])


def _unlabelled(variable: Any) -> Any:
    return variable.values if isinstance(variable.type, XTensorType) else pt.as_tensor(variable)


def _starts(
    model: pm.Model,
    initial_points: Any = None,
    jitter_rvs: Any = None,
    default_initialization_strategy: str = "support_point",
) -> Callable[[int], dict[str, Any]]:
    """The arguments are nutpie's. For a few calls, Python's mode is quicker than compiling."""
    if jitter_rvs is None and default_initialization_strategy == "support_point":
        jitter_rvs = set(model.free_RVs)
    with config.change_flags(mode="FAST_COMPILE"):
        draw = make_initial_point_fn(
            model=model,
            overrides=initial_points,
            jitter_rvs=jitter_rvs,
            default_strategy=default_initialization_strategy,
        )
    lock = threading.Lock()

    def start(seed: int) -> Any:
        with lock:
            return draw(seed)

    return start


class Posterior:
    def __init__(
        self, model: pm.Model, mode: Any, var_names: Any, initvals: Any, **starting: Any
    ) -> None:
        """`initvals` may be a list, with an item for each chain. `starting` is for `_starts`."""
        self.model, self._mode = model, mode
        each = initvals if isinstance(initvals, Sequence) else [initvals]
        self._draws = [_starts(model, values, **starting) for values in each]
        first = self._draws[0](0)
        self._point = {variable: np.asarray(first[variable.name]) for variable in model.value_vars}
        self.size = sum(part.size for part in self._point.values())
        self._kept = model.value_vars + [
            v
            for v in model.unobserved_value_vars
            if v not in self._point and (var_names is None or v.name in var_names)
        ]
        self.transformed = [v.name for v in model.value_vars if v.name not in model.named_vars]
        value = rewrite_pregrad(model.logp())
        gradient = _flat(pt.grad(value, model.value_vars))
        self.density = self._of_point([value.astype("float64"), gradient], mode)

    def _of_point(self, outputs: Sequence[Any], mode: Any) -> OfPoint:
        with self.model:
            return OfPoint(outputs, self._point, mode)

    def log_density(self, point: Any) -> tuple[float, Any]:
        """With its gradient. They are NaN where a check of a value fails."""
        try:
            value, gradient = self.density(point)
            return float(value), gradient
        except Exception as error:
            if not self.density.checks.explain(error):
                raise
            return np.nan, np.full(len(point), np.nan)

    @functools.cached_property
    def expansion(self) -> OfPoint:
        """The variables of the trace, flat and joined."""
        return self._of_point([_flat(self._kept)], self._mode)

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the variables of the trace, in order."""
        shapes = {v.name: self._point.get(v, v.type).shape for v in self._kept}
        if unknown := [v for v in self._kept if None in shapes[v.name]]:
            lengths = self._of_point([_unlabelled(v).shape for v in unknown], "FAST_COMPILE")
            found = zip(unknown, lengths(self.passing_point(lengths)), strict=True)
            shapes |= {v.name: tuple(shape.tolist()) for v, shape in found}
        return shapes

    @property
    def free(self) -> list[str]:
        """The free variables, each by its transformed name if `var_names` leaves it out."""
        pairs = ((v.name, self.model.rvs_to_values[v].name) for v in self.model.free_RVs)
        return [name if name in self.shapes else transformed for name, transformed in pairs]

    @functools.cached_property
    def expanded_size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def expand(self, point: Any) -> Any:
        [values] = self.expansion(point)
        if values.size != self.expanded_size:
            raise ValueError("a variable of the trace has changed its shape between draws")
        return values

    def variables(self, expanded: Any) -> dict[str, Any]:
        """The last axis is what `expand` gives."""
        ends = np.cumsum([*map(math.prod, self.shapes.values())])
        pieces = zip(self.shapes.items(), np.split(expanded, ends[:-1], axis=-1), strict=True)
        return {name: x.reshape(expanded.shape[:-1] + shape) for (name, shape), x in pieces}

    @property
    def dims(self) -> dict[str, Any]:
        """A transformed variable has those of its original, if it has that shape."""
        model, shapes = self.model, self.shapes
        dims = {name: each for name, each in model.named_vars_to_dims.items() if None not in each}
        for original, value in model.rvs_to_values.items():
            if original.name in dims and shapes.get(value.name, 0) == shapes.get(original.name):
                dims[value.name] = dims[original.name]
        return dims

    def start(self, seed: int, chain: int = 0) -> Any:
        point = self._draws[chain % len(self._draws)](seed)
        return np.concatenate([np.ravel(point[v.name]) for v in self._point], dtype=np.float64)

    def passing_point(self, *functions: OfPoint, chain: int = 0) -> Any:
        """The first starting point at which no check fails. Trying it compiles the functions."""
        for seed in range(_MOST_STARTS):
            point = self.start(seed, chain)
            try:
                for function in functions:
                    function(point)
                    function(point)  # A first call may be in parts, to learn users' ops' shapes.
                return point
            except Exception as error:
                if not function.checks.explain(error):
                    raise
                failure = error
        failure.add_note(
            "This check failed at every starting point. Pass `initvals` that satisfy it."
        )
        raise failure

    def start_report(self, chain: int = 0) -> str:
        """Why a sampler may have found no point to start from."""
        model = self.model
        terms = {v.name: model.logp(v) for v in (*model.basic_RVs, *model.potentials)}
        values = model.compile_fn(
            [*terms.values()], inputs=model.value_vars, on_unused_input="ignore", mode=self._mode
        )(self._draws[chain % len(self._draws)](0))
        faults = [f"{n} is {v}" for n, v in zip(terms, values, strict=True) if not np.isfinite(v)]
        found = f" At one of them, the log-density of {', and of '.join(faults)}." if faults else ""
        return (
            f"The log-density or its gradient was not finite at any starting point.{found} Look "
            "for inf, NaN or impossible values in the data, call model.debug(), or pass `initvals`."
        )
