"""What a worker process measures of one model in one mode."""

import importlib
import signal
import statistics
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from density import MODELS, compile_density, flattened, point_of
from pytensor.compile.maker import FunctionMaker
from threadpoolctl import threadpool_limits

_PACKAGES = {"KILN": "kiln.pytensor", "NUMBA": "numba", "JAX": "jax"}


def _import_back_end(mode: str) -> Any:
    """No clock runs during an import."""
    return importlib.import_module(_PACKAGES.get(mode.partition("_")[0], "pytensor"))


def _time_density(answers: Path, model: pm.Model, mode: str) -> dict[str, float]:
    point = point_of(model)
    x, prepare, rewritten = flattened(point), FunctionMaker.prepare_fgraph, []

    def noting_the_end(*args: Any) -> None:
        prepare(*args)
        rewritten.append(time.perf_counter())

    FunctionMaker.prepare_fgraph = staticmethod(noting_the_end)
    start = time.perf_counter()
    function = compile_density(model, point, mode)
    value, gradient = map(np.asarray, function(x))
    end = time.perf_counter()
    FunctionMaker.prepare_fgraph = staticmethod(prepare)
    np.savez(answers, value, gradient)
    # JAX computes in the background, and leaves its results on the device.
    call = "[*map(np.asarray, function(x))]" if mode == "JAX" else "function(x)"
    timer = timeit.Timer(call, globals={"np": np, "function": function, "x": x})
    batch = max(1, int(0.02 / min(timer.repeat(5, 1))))
    return {
        "first_seconds": end - start,
        "back_end_seconds": end - rewritten[-1],
        "call_microseconds": statistics.median(timer.repeat(21, batch)) / batch * 1e6,
    }


def density(folder: Path, name: str, mode: str, label: str) -> dict[str, Any]:
    _import_back_end(mode)
    return _time_density(folder / f"{label}.npz", MODELS[name](), mode)


def grown_density(folder: Path, name: str, mode: str, sizes: list[int]) -> dict[str, Any]:
    back_end = _import_back_end(mode)
    if mode == "JAX" and back_end.default_backend() == "cpu":
        raise RuntimeError("this JAX has no GPU")
    return {
        str(rows): _time_density(folder / f"{rows}.npz", MODELS[name](rows=rows), mode)
        for rows in sizes
    }


def sampling(folder: Path, name: str, mode: str, limit: int, **options: Any) -> dict[str, Any]:
    """The process ends if sampling takes over `limit` seconds."""
    import arviz
    import nutpie

    back_end, sample, seconds = _import_back_end(mode), nutpie.sample, []

    def timed(*args: Any, **keywords: Any) -> Any:
        signal.alarm(limit)
        # PyMC would give each of Numba's chains a BLAS thread for every core, and they would fight.
        with threadpool_limits(1, "blas"):
            start = time.perf_counter()
            trace = sample(*args, **keywords)
            seconds.append(time.perf_counter() - start)
        signal.alarm(0)
        return trace

    nutpie.sample = timed
    options |= {"cores": options["chains"], "quiet": True, "compute_convergence_checks": False}
    with MODELS[name]() as model:
        if mode == "NUMBA":
            trace = pm.sample(nuts_sampler="nutpie", compile_kwargs={"mode": mode}, **options)
        else:
            trace = back_end.sample(device=mode.partition("_")[2].lower() or "cpu", **options)
    free = [variable.name for variable in model.free_RVs]
    sizes = arviz.ess(trace.posterior.to_dataset()[free], method="bulk")
    each = np.concatenate([np.ravel(sizes[variable]) for variable in free])
    return {
        "seconds": seconds[0],
        "least_ess": float(np.nanmin(each)),
        "median_ess": float(np.nanmedian(each)),
        "steps_a_draw": float(trace.sample_stats["n_steps"].mean()),
        "divergences": int(trace.sample_stats["diverging"].sum()),
    }
