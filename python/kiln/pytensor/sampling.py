"""Sampling with nutpie, whose threads call Kiln's modules without the GIL."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import pymc as pm
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.xtensor.type import XTensorType, as_xtensor
from threadpoolctl import threadpool_limits

from kiln import _native
from kiln.pytensor import patches
from kiln.pytensor.failures import ValueChecks

_MOST_STARTS = 500  # As many as nutpie tries.


def _as_constant(shared: Any) -> Any:
    value = shared.get_value()
    kind = shared.type.clone(shape=value.shape)
    return kind.make_constant(value, name=shared.name)


class _OfPoint:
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
        self.checks = ValueChecks(self._function.maker.fgraph.toposort())

    def __call__(self, point: Any) -> Any:
        with self._lock:
            return self._function(point)

    def callback(self, in_python: Callable[[Any], Any]) -> Any:
        """None unless the function's last call was one module and no more."""
        segment = self._function.vm.sole_segment()
        if segment is None or len(segment.inputs) != 1:
            return None
        return _native.SamplerCallback(segment.latest.function, segment.latest.constants, in_python)


class _Run:
    """What the chains call. To nutpie every failure is a divergence, since it panics at any other.

    The first that is more than that is kept for `check` to raise.
    """

    def __init__(self, density: _OfPoint, expansion: _OfPoint, expanded_size: int) -> None:
        self.density, self.expansion, self.expanded_size = density, expansion, expanded_size
        self._failures: list[Exception] = []

    def log_density(self, point: Any) -> tuple[float, Any]:
        try:
            value, gradient = self.density(point)
            return float(value), gradient
        except Exception as error:
            if not self._failures and not self.density.checks.explain(error):
                self._failures.append(error)
            return np.nan, np.full(len(point), np.nan)

    def expand(self, point: Any) -> Any:
        try:
            [values] = self.expansion(point)
            if values.size != self.expanded_size:
                raise ValueError("a variable of the trace has changed its shape between draws")
            return [values]
        except Exception as error:
            self._failures = self._failures or [error]
            return [np.full(self.expanded_size, np.nan)]

    def check(self) -> None:
        if self._failures:
            raise self._failures[0] from None


def _passing_point(functions: Sequence[_OfPoint], start: Callable[[int], Any]) -> Any:
    """The first starting point at which no check fails. Trying it compiles the functions."""
    for seed in range(_MOST_STARTS):
        point = start(seed)
        try:
            for function in functions:
                function(point)
                function(point)  # A first call may be in parts, to learn the shapes of users' ops.
            return point
        except Exception as error:
            if not function.checks.explain(error):
                raise
            failure = error
    failure.add_note("This check failed at every starting point. Pass `initvals` that satisfy it.")
    raise failure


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


@dataclass(frozen=True)
class Posterior:
    """A model as any sampler sees it: functions of one flat vector, which have been called once."""

    density: _OfPoint  # The log-density and its gradient.
    expansion: _OfPoint  # The variables of the trace, flat and joined.
    shapes: dict[str, tuple[int, ...]]  # Of those, in order.
    start: Callable[[int], Any]  # From a seed to a starting point.
    size: int


def posterior_of(model: pm.Model, mode: Any, var_names: Any = None, **starting: Any) -> Posterior:
    free, draw = model.value_vars, _starts(model, **starting)
    first = draw(0)
    point = {variable: np.asarray(first[variable.name]) for variable in free}
    kept = free + [
        v
        for v in model.unobserved_value_vars
        if v not in point and (var_names is None or v.name in var_names)
    ]
    value = rewrite_pregrad(model.logp())
    with model:
        density = _OfPoint([value.astype("float64"), _flat(pt.grad(value, free))], point, mode)
        expansion = _OfPoint([_flat(kept)], point, mode)

    def start(seed: int) -> Any:
        return _joined(draw(seed), free)

    example = _passing_point([density, expansion], start)
    shapes = {v.name: point[v].shape if v in point else v.type.shape for v in kept}
    if unknown := [v for v in kept if None in shapes[v.name]]:
        with model:
            lengths = _OfPoint([_unlabelled(v).shape for v in unknown], point, "FAST_COMPILE")
        shapes |= {
            v.name: tuple(n.tolist()) for v, n in zip(unknown, lengths(example), strict=True)
        }
    return Posterior(density, expansion, shapes, start, example.size)


def compile_model(
    model: pm.Model,
    mode: Any,
    freeze_model: bool | None = None,
    gradient_backend: str = "pytensor",
    **options: Any,
) -> Any:
    """What `nutpie.sample` takes, from what nutpie's compiler takes. The data are always frozen."""
    if gradient_backend != "pytensor":
        raise ValueError(f"Kiln takes its gradients from PyTensor, not from {gradient_backend!r}")
    posterior = posterior_of(model, mode, **options)
    shapes = posterior.shapes
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    run = _Run(posterior.density, posterior.expansion, int(ends[-1]))

    def expand(x: Any) -> dict[str, Any]:
        pieces = zip(shapes, np.split(run.expand(x)[0], ends[:-1]), strict=True)
        return {name: piece.reshape(shapes[name]) for name, piece in pieces}

    public = from_pyfunc(
        posterior.size,
        lambda: run.log_density,
        lambda *seeds: expand,
        [np.dtype("float64")] * len(shapes),
        list(shapes.values()),
        list(shapes),
        coords=_coordinates(model, shapes),
        dims=_dims(model, shapes),
        make_initial_point_fn=posterior.start,
        reparameterized_names=[v.name for v in model.value_vars if v.name not in model.named_vars],
    )
    callbacks = run.density.callback(run.log_density), run.expansion.callback(run.expand)
    native = None if None in callbacks else callbacks
    return patches.nutpie_model(public, native, run.expanded_size, run.check)


def _joined(point: dict[str, Any], variables: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(point[v.name]) for v in variables], dtype=np.float64)


def _coordinates(model: pm.Model, shapes: dict[str, Any]) -> dict[str, Any]:
    """With nutpie's labels for the flat vector."""
    labels = {
        name: range(model.dim_lengths[name].eval(mode="FAST_COMPILE")) if given is None else given
        for name, given in model.coords.items()
    }
    labels["unconstrained_parameter"] = [
        f"{v.name}_{'.'.join(map(str, index))}" if index else v.name
        for v in model.value_vars
        for index in np.ndindex(shapes[v.name])
    ]
    return {name: pandas.Index(each) for name, each in labels.items()}


def _dims(model: pm.Model, shapes: dict[str, Any]) -> dict[str, Any]:
    """A transformed variable has those of its original, if it has that shape."""
    dims = {name: each for name, each in model.named_vars_to_dims.items() if None not in each}
    for original, value in model.rvs_to_values.items():
        if original.name in dims and shapes.get(value.name, 0) == shapes.get(original.name):
            dims[value.name] = dims[original.name]
    return dims


@contextlib.contextmanager
def _leaving_cores(running: int) -> Iterator[None]:
    """Each running chain keeps a core busy, so Kiln's workers get only those that are left."""
    threads = _native.thread_count()
    if not os.environ.get("KILN_THREADS"):
        _native.set_thread_count(max(1, threads + 1 - running))
    try:
        yield
    finally:
        _native.set_thread_count(threads)


def _start_report(model: pm.Model, mode: Any, initial_points: Any) -> str:
    """Why nutpie may have found no point to start from."""
    point = _starts(model, initial_points)(0)
    terms = {v.name: model.logp(v) for v in (*model.basic_RVs, *model.potentials)}
    values = model.compile_fn(
        list(terms.values()), inputs=model.value_vars, on_unused_input="ignore", mode=mode
    )(point)
    faults = [f"{n} is {v}" for n, v in zip(terms, values, strict=True) if not np.isfinite(v)]
    found = f" At one of them, the log-density of {', and of '.join(faults)}." if faults else ""
    return (
        f"The log-density or its gradient was not finite at any starting point.{found} Look for "
        "inf, NaN or impossible values in the data, call model.debug(), or pass `initvals`."
    )


def sample(by_nutpie: Callable[..., Any], mode: Any, blas_cores: Any, **options: Any) -> Any:
    """`by_nutpie` is PyMC's own call of nutpie, and `options` are its arguments."""
    patches.patch_nutpie()
    running, limits = min(options["cores"], options["chains"]), contextlib.ExitStack()
    # PyMC sets no limit where it would fork, and none on a library that is loaded later.
    if blas_cores == "auto":
        blas_cores = None if running == 1 else running

    def limit_blas() -> None:
        if blas_cores is not None:
            limits.enter_context(threadpool_limits(max(1, blas_cores // running), "blas"))

    def compile_for_kiln(model: pm.Model, **settings: Any) -> Any:
        limit_blas()
        compiled = compile_model(model, mode, **settings)
        limit_blas()
        return compiled

    options["compile_kwargs"] = options["compile_kwargs"] | {"kiln": compile_for_kiln}
    try:
        with _leaving_cores(running), limits:
            return by_nutpie(**options)
    except RuntimeError as error:
        if "All initialization points failed" in str(error):
            error.add_note(_start_report(options["model"], mode, options["initvals"]))
        raise
