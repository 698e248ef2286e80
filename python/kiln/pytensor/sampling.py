"""Sampling with nutpie, whose threads call Kiln's modules without the GIL."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import nutpie
import pandas
import pymc as pm
import pytensor.tensor as pt
from nutpie import _lib
from nutpie.compiled_pyfunc import PyFuncModel, from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pytensor import config
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs
from threadpoolctl import threadpool_limits

from kiln import _native

_DEFAULT_CHAINS = 4  # The most that PyMC runs at a time, unless it is told otherwise.


class _OfPoint:
    """A function of the flat vector of parameters, which any thread may call.

    The data cannot change while it samples. As constants, what follows from them is computed once.
    """

    def __init__(self, outputs: Sequence[Any], point: dict[Any, Any], mode: Any) -> None:
        self.example = np.concatenate([np.ravel(part) for part in point.values()], dtype=np.float64)
        flat, start = pt.tensor("point", shape=self.example.shape, dtype="float64"), 0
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
        self.results = self(self.example)

    def __call__(self, point: Any) -> Any:
        with self._lock:
            return self._function(point)

    def callback(self) -> Any:
        """None unless the function is one module and no more."""
        segment = self._function.vm.sole_segment()
        if segment is None or len(segment.inputs) != 1:
            return None
        return _native.SamplerCallback(segment.latest.function, segment.latest.constants)


@dataclass(frozen=True)
class _NativeModel(PyFuncModel):
    callbacks: tuple[Any, Any] = field(kw_only=True)
    expanded_size: int = field(kw_only=True)

    def _make_model(self, init_mean: Any) -> Any:
        density, expansion = self.callbacks
        return _lib.PyMcModel(
            _lib.LogpFunc(density.log_density, density.user_data, self),
            _lib.ExpandFunc(
                self.n_dim, self.expanded_size, expansion.expand, expansion.user_data, self
            ),
            self._variables,
            self.n_dim,
            self._dim_sizes,
            self._coords,
            self._make_initial_points,
            None,
        )

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
        return _lib.PySampler.from_pymc(settings, cores, self._make_model(init_mean), *rest)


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
    derived = [
        v
        for v in model.unobserved_value_vars
        if v not in point and (var_names is None or v.name in var_names)
    ]
    value = rewrite_pregrad(model.logp())
    with model:
        outputs = [value.astype("float64"), _flat(pt.grad(value, free))]
        density = _OfPoint(outputs, point, mode)
        kept = [*free, *derived]
        shapes = pt.concatenate([pt.shape(v) for v in kept])
        lengths = iter(_OfPoint([shapes], point, "FAST_COMPILE").results[0].tolist())
        expansion = _OfPoint([_flat(kept)], point, mode)
    shape_of = {v.name: tuple(next(lengths) for _ in range(v.ndim)) for v in kept}
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shape_of.values()])

    def log_density(x: Any) -> Any:
        value, gradient = density(x)
        return float(value), gradient

    def expand(x: Any) -> dict[str, Any]:
        pieces = zip(shape_of, np.split(expansion(x)[0], ends[:-1]), strict=True)
        return {name: piece.reshape(shape_of[name]) for name, piece in pieces}

    public = from_pyfunc(
        density.example.size,
        lambda: log_density,
        lambda *seeds: expand,
        [np.dtype("float64")] * len(kept),
        list(shape_of.values()),
        list(shape_of),
        coords=_coordinates(model),
        dims={k: dims for k, dims in model.named_vars_to_dims.items() if None not in dims},
        make_initial_point_fn=lambda seed: _joined(start(seed), free),
        reparameterized_names=[v.name for v in free if v.name not in model.named_vars],
    )
    callbacks = density.callback(), expansion.callback()
    if None in callbacks:
        return public
    native = _NativeModel(**vars(public), callbacks=callbacks, expanded_size=int(ends[-1]))
    try:
        native._make_model(None)
    except (AttributeError, TypeError):  # nutpie has changed its private interface.
        return public
    return native


def _joined(point: dict[str, Any], variables: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(point[v.name]) for v in variables], dtype=np.float64)


def _coordinates(model: pm.Model) -> dict[str, Any]:
    return {
        name: pandas.Index(
            range(model.dim_lengths[name].eval(mode="FAST_COMPILE")) if labels is None else labels
        )
        for name, labels in model.coords.items()
    }


@functools.cache
def _extend_nutpie() -> None:
    """`pm.sample` has no way to take a compiled model, but passes keywords to nutpie's compiler."""
    original = nutpie.compile_pymc_model

    @functools.wraps(original)
    def compile_pymc_model(model: pm.Model, *, kiln: Any = None, **options: Any) -> Any:
        if kiln is None:
            return original(model, **options)
        del options["backend"]
        return kiln(model, **options)

    nutpie.compile_pymc_model = compile_pymc_model


@contextlib.contextmanager
def _leaving_cores(chains: int | None, cores: int | None) -> Iterator[None]:
    """Each running chain keeps a core busy, so Kiln's workers get only those that are left."""
    threads = _native.thread_count()
    cores = cores or min(_DEFAULT_CHAINS, threads)
    if not os.environ.get("KILN_THREADS"):
        _native.set_thread_count(max(1, threads + 1 - min(cores, chains or cores)))
    try:
        yield
    finally:
        _native.set_thread_count(threads)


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
    _extend_nutpie()
    compiled, limits = [], contextlib.ExitStack()
    # PyMC would let each chain use a BLAS thread for every core. Kiln has loaded its own BLAS, if
    # it needs one, only once the model is compiled.
    limits_blas = "blas_cores" not in options and 1 not in map(options.get, ("chains", "cores"))
    if limits_blas:
        options["blas_cores"] = None

    def compile_for_kiln(model: pm.Model, **settings: Any) -> Any:
        compiled.append(compile_model(model, mode, **settings))
        if limits_blas:
            limits.enter_context(threadpool_limits(1, "blas"))
        return compiled[0]

    keywords = {"mode": mode, "kiln": compile_for_kiln}
    try:
        with _leaving_cores(options.get("chains"), options.get("cores")), limits:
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
        callbacks = getattr(compiled[0], "callbacks", ()) if compiled else ()
        notes = [callback.error for callback in callbacks if callback.error]
        if not notes and "All initialization points failed" in str(error):
            model = pm.modelcontext(options.get("model"))
            notes = [_start_report(model, mode, options.get("initvals"))]
        for note in notes:
            error.add_note(note)
        raise
