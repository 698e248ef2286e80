"""Sampling with nutpie, whose threads call Kiln's modules without the GIL."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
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
from threadpoolctl import threadpool_limits

from kiln import _native
from kiln.pytensor import patches
from kiln.pytensor.failures import ValueChecks

_DEFAULT_CHAINS = 4  # The most that PyMC runs at a time, unless it is told otherwise.
_MOST_STARTS = 500  # As many as nutpie tries.


class _OfPoint:
    """A function of the flat vector of parameters, which any thread may call.

    The data cannot change while it samples. As constants, what follows from them is computed once.
    """

    def __init__(self, outputs: Sequence[Any], point: dict[Any, Any], mode: Any) -> None:
        size = sum(part.size for part in point.values())
        flat, start = pt.tensor("point", shape=(size,), dtype="float64"), 0
        swaps = {
            v: v.type.filter_variable(pt.constant(v.get_value()))
            for v in graph_inputs(outputs)
            if isinstance(v, SharedVariable) and isinstance(v.type, pt.TensorType)
        }
        for variable, part in point.items():
            piece = flat[start : start + part.size].reshape(part.shape).astype(variable.dtype)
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
            return point
        except Exception as error:
            if not function.checks.explain(error):
                raise
            failure = error
    failure.add_note("This check failed at every starting point. Pass `initvals` that satisfy it.")
    raise failure


def _flat(variables: Sequence[Any]) -> Any:
    return pt.concatenate([pt.as_tensor(v).ravel().astype("float64") for v in variables])


def _starts(model: pm.Model, overrides: Any) -> Callable[[int], dict[str, Any]]:
    """Called a few times, so Python's mode is quicker than compiling."""
    with config.change_flags(mode="FAST_COMPILE"):
        draw = make_initial_point_fn(
            model=model, overrides=overrides, jitter_rvs=set(model.free_RVs)
        )
    lock = threading.Lock()

    def start(seed: int) -> Any:
        with lock:
            return draw(seed)

    return start


def compile_model(
    model: pm.Model, mode: Any, var_names: Sequence[str] | None = None, initial_points: Any = None
) -> Any:
    """What `nutpie.sample` takes."""
    free, start = model.value_vars, _starts(model, initial_points)
    first = start(0)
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
        shapes = _OfPoint([pt.concatenate([pt.shape(v) for v in kept])], point, "FAST_COMPILE")
    example = _passing_point([density, expansion], lambda seed: _joined(start(seed), free))
    lengths = iter(shapes(example)[0].tolist())
    shape_of = {v.name: tuple(next(lengths) for _ in range(v.ndim)) for v in kept}
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shape_of.values()])
    run = _Run(density, expansion, int(ends[-1]))

    def expand(x: Any) -> dict[str, Any]:
        pieces = zip(shape_of, np.split(run.expand(x)[0], ends[:-1]), strict=True)
        return {name: piece.reshape(shape_of[name]) for name, piece in pieces}

    public = from_pyfunc(
        example.size,
        lambda: run.log_density,
        lambda *seeds: expand,
        [np.dtype("float64")] * len(kept),
        list(shape_of.values()),
        list(shape_of),
        coords=_coordinates(model),
        dims={k: dims for k, dims in model.named_vars_to_dims.items() if None not in dims},
        make_initial_point_fn=lambda seed: _joined(start(seed), free),
        reparameterized_names=[v.name for v in free if v.name not in model.named_vars],
    )
    callbacks = density.callback(run.log_density), expansion.callback(run.expand)
    native = None if None in callbacks else callbacks
    return patches.nutpie_model(public, native, run.expanded_size, run.check)


def _joined(point: dict[str, Any], variables: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(point[v.name]) for v in variables], dtype=np.float64)


def _coordinates(model: pm.Model) -> dict[str, Any]:
    return {
        name: pandas.Index(
            range(model.dim_lengths[name].eval(mode="FAST_COMPILE")) if labels is None else labels
        )
        for name, labels in model.coords.items()
    }


def _running_chains(options: dict[str, Any]) -> int:
    cores: int = options.get("cores") or min(_DEFAULT_CHAINS, _native.thread_count())
    return min(cores, options.get("chains") or cores)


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


def _blas_threads(options: dict[str, Any], running: int) -> int | None:
    """How many each chain may use. PyMC's `blas_cores` is the number for all of them together."""
    total = options.get("blas_cores", None if running == 1 else running)
    if total == "auto":
        total = options.get("cores") or running
    if total is not None and not isinstance(total, int):
        raise ValueError(f"`blas_cores` must be a whole number, 'auto' or None, not {total!r}")
    return None if total is None else max(1, total // running)


def _check_options(options: dict[str, Any]) -> None:
    for name in ("nuts_sampler", "compile_kwargs"):
        if name in options:
            raise TypeError(
                f"kiln.pytensor.sample does not take `{name}`: it always runs nutpie on Kiln. "
                "To choose, call pm.sample"
            )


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


def sample(mode: Any, *args: Any, **options: Any) -> Any:
    _check_options(options)
    running, limits = _running_chains(options), contextlib.ExitStack()
    # PyMC sets no limit where it would fork, and none on a library that is loaded later.
    blas_threads, options["blas_cores"] = _blas_threads(options, running), None

    def limit_blas() -> None:
        if blas_threads is not None:
            limits.enter_context(threadpool_limits(blas_threads, "blas"))

    def compile_for_kiln(model: pm.Model, **settings: Any) -> Any:
        limit_blas()
        compiled = compile_model(model, mode, **settings)
        limit_blas()
        return compiled

    keywords = {"mode": mode, "kiln": compile_for_kiln}
    try:
        with _leaving_cores(running), limits:
            return pm.sample(*args, nuts_sampler="nutpie", compile_kwargs=keywords, **options)
    except ValueError as error:
        if "requires all variables to be differentiable" not in str(error):
            raise
        raise ValueError(
            "kiln.pytensor.sample runs NUTS alone, so every free variable must be continuous, with "
            "a gradient and no other `step`. For this model, call kiln.pytensor.set_default() and "
            "then pm.sample()"
        ) from None
    except RuntimeError as error:
        if "All initialization points failed" in str(error):
            model = pm.modelcontext(options.get("model"))
            error.add_note(_start_report(model, mode, options.get("initvals")))
        raise
