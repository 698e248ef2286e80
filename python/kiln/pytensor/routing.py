"""Sends `pm.sample` to Kiln whenever its mode is Kiln's. With any other mode it is unchanged."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pytensor import config
from pytensor.compile.mode import get_mode

from kiln.pytensor import patches
from kiln.pytensor.linker import KilnLinker

# What `pm.sample` was given. It does not pass this on to another sampler.
_blas_cores: ContextVar[Any] = ContextVar("blas_cores", default="auto")


def install() -> None:
    try:
        patches.patch_pymc(KilnLinker, _sample, _sample_by_other)
    except ImportError as error:
        warnings.warn(
            f"{error}. So pm.sample will not run nutpie on Kiln: it will pick its own slow NUTS, "
            "and compile with Numba if it is asked for nutpie",
            RuntimeWarning,
            stacklevel=2,
        )


def _kiln_mode(*choices: Any) -> Any:
    """The first that is given, or else the default; but None if that is not Kiln's."""
    choice = next(filter(None, choices), None)
    mode = get_mode("CVM" if choice == "c" else choice)
    return mode if isinstance(getattr(mode, "linker", None), KilnLinker) else None


def _sample(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """PyMC compiles some of its functions in the default mode, whichever it is given."""
    mode = _kiln_mode(options.get("backend"), (options.get("compile_kwargs") or {}).get("mode"))
    if mode is None:
        return original(*args, **options)
    token = _blas_cores.set(options.get("blas_cores", "auto"))
    try:
        with config.change_flags(mode=mode):
            return original(*args, **options)
    finally:
        _blas_cores.reset(token)


def _sample_by_other(original: Callable[..., Any], **options: Any) -> Any:
    compiling = options["compile_kwargs"]
    mode = _kiln_mode(options["nuts_kwargs"].get("backend"), compiling.get("mode"))
    # A back end among the keywords is one of nutpie's own, asked for by name.
    if mode is None or options["sampler"] != "nutpie" or "backend" in compiling:
        return original(**options)
    from kiln.pytensor import sampling

    return sampling.sample(original, mode, _blas_cores.get(), **options)


def sample_by_nutpie(mode: Any, *args: Any, **options: Any) -> Any:
    pymc = patches.require("pymc")
    patches.patch_pymc(KilnLinker, _sample, _sample_by_other)  # If that failed, it raises again.
    if options.get("nuts_sampler") == "nutpie":
        del options["nuts_sampler"]
    for name in {"nuts_sampler", "compile_kwargs", "backend"}.intersection(options):
        raise TypeError(
            f"kiln.pytensor.sample does not take `{name}`: it always runs nutpie on Kiln. "
            "To choose, call pm.sample"
        )
    try:
        return pymc.sample(*args, nuts_sampler="nutpie", compile_kwargs={"mode": mode}, **options)
    except ValueError as error:
        if "requires all variables to be differentiable" not in str(error):
            raise
        raise ValueError(
            "kiln.pytensor.sample runs NUTS alone, so every free variable must be continuous, with "
            "a gradient and no other `step`. For this model, call kiln.pytensor.set_default() and "
            "then pm.sample()"
        ) from None
