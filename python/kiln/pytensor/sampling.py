"""Hands on a call of `pm.sample`, and shares the cores among its chains."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from kiln import _native
from kiln.pytensor import with_kiln
from kiln.pytensor.posterior import Posterior

# The keywords of nutpie's compiler that say where chains start.
_STARTING = {"jitter_rvs", "default_initialization_strategy"}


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
        from kiln.pytensor import with_nutpie

        return with_nutpie.sample(by_other, posterior, limit_blas, **options)
