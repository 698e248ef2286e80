"""Picks the sampler for a call of `pm.sample`, and shares the cores among its chains."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

import kiln
from kiln import _native
from kiln.pytensor import with_kiln
from kiln.pytensor.posterior import Posterior

# The keywords of nutpie's compiler that say where chains start.
_STARTING = {"jitter_rvs", "default_initialization_strategy"}
# Seconds, as measured on an H200. nutpie calls the GPU for each gradient: a call takes so long, and
# keeps those of other chains waiting for so long.
_CALL, _BUSY_CALL = 30e-6, 10e-6
# Kiln's chains all step at once, in so long and so much more times the root of `Graph.work`. Its
# kernel takes so much longer to compile.
_STEP, _GROWTH, _COMPILING = 10e-6, 0.08e-6, 1.0


def _job_if_sooner(posterior: Posterior, options: dict[str, Any]) -> with_kiln.Job | None:
    """Kiln's sampler, for what PyMC would ask of nutpie, if it should be done first."""
    if not posterior.density.device.startswith("cuda") or posterior.density.has_scan:
        return None  # The trips of a scan take most of a step's time, whoever asks for it.
    chains, tune = options["chains"], 400 if options["tune"] is None else options["tune"]
    steps = (tune + options["draws"]) * 5 * posterior.size**0.25  # A usual depth of tree.
    of_nutpie = chains * max(_BUSY_CALL, _CALL / min(chains, options["cores"]))

    def is_sooner(work: float) -> bool:
        return bool(steps * (of_nutpie - _STEP - _GROWTH * work**0.5) > _COMPILING)

    if not is_sooner(work=0):
        return None
    try:
        job = with_kiln.Job(posterior, options, given=options)
    except (TypeError, ValueError):  # nutpie has more options, and errors of its own.
        return None
    fits = job.translation is not None and is_sooner(job.translation.graph.work)
    return job if fits and job.program.is_one_call else None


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


def sample(by_other: Callable[..., Any], mode: Any, given: dict[str, Any], **options: Any) -> Any:
    """`by_other` is PyMC's call of a sampler other than its own, and `options` are its arguments.
    `given` are those of `pm.sample`, before it filled in the rest."""
    compiling = options["compile_kwargs"] = dict(options["compile_kwargs"])
    compiling.pop("freeze_model", None)  # The data are always frozen.
    initvals = compiling.pop("initial_points", options["initvals"])
    starting = {name: compiling.pop(name) for name in _STARTING.intersection(compiling)}
    with ThreadPoolExecutor(1) as thread:
        # A GPU's driver starts while PyTensor rewrites. If that fails, so will its first use.
        thread.submit(kiln.device, mode.linker.device)
        posterior = Posterior(options["model"], mode, options["var_names"], initvals, **starting)

    running, limits = min(options["cores"], options["chains"]), contextlib.ExitStack()
    # PyMC sets no limit where it would fork, and none on a library that is loaded later.
    blas_cores = given.get("blas_cores", "auto")
    if blas_cores == "auto":
        blas_cores = None if running == 1 else running

    def limit_blas() -> None:
        if blas_cores is not None:
            limits.enter_context(threadpool_limits(max(1, blas_cores // running), "blas"))

    with _leaving_cores(running), limits:
        limit_blas()
        if options["sampler"] == "kiln":
            return with_kiln.Job(posterior, options, given).run(limit_blas)
        if given.get("nuts_sampler") is None and (job := _job_if_sooner(posterior, options)):
            return job.run(limit_blas)
        from kiln.pytensor import with_nutpie

        return with_nutpie.sample(by_other, posterior, limit_blas, **options)
