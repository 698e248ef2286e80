"""Sends `pm.sample` to Kiln whenever its mode is Kiln's. With any other mode it is unchanged."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pytensor import config
from pytensor.compile.mode import get_mode

from kiln.pytensor import patches
from kiln.pytensor.linker import KilnLinker

_SAMPLERS = ("nutpie", "kiln")
# What `pm.sample` was given. It passes on to another sampler only some of that, and its defaults.
_given: ContextVar[dict[str, Any]] = ContextVar("given")


class _Unnamed(str):
    """A sampler that PyMC is told of, and that the user has not asked for."""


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
    chosen = options.get("backend"), (options.get("compile_kwargs") or {}).get("mode")
    if options.get("nuts_sampler") == "kiln" and not any(chosen) and not _kiln_mode():
        chosen = ("KILN", None)
    mode = _kiln_mode(*chosen)
    if mode is None:
        return original(*args, **options)
    given = dict(zip(["draws"], args, strict=False)) | options
    token = _given.set({k: v for k, v in given.items() if not isinstance(v, _Unnamed)})
    try:
        with config.change_flags(mode=mode):
            return original(*args, **options)
    finally:
        _given.reset(token)


def _sample_by_other(original: Callable[..., Any], **options: Any) -> Any:
    compiling, sampler = options["compile_kwargs"], options["sampler"]
    mode = _kiln_mode(options["nuts_kwargs"].get("backend"), compiling.get("mode"))
    # A back end among the keywords is one of nutpie's own, asked for by name.
    if mode is None or sampler not in _SAMPLERS or "backend" in compiling:
        if sampler == "kiln":
            raise ValueError("Kiln's sampler runs only on Kiln's back end")
        return original(**options)
    if unknown := sorted({*options} - {*inspect.signature(original).parameters}):
        raise TypeError(
            f"pm.sample does not take {unknown}. Pass a sampler's options in `nuts`, and a device "
            "to kiln.pytensor.set_default"
        )
    from kiln.pytensor import sampling

    # Whoever imported `sample` before Kiln has PyMC's own, and what they gave it is not known.
    return sampling.sample(
        original, mode, _given.get(options | {"nuts_sampler": sampler}), **options
    )


def sample_by_nuts(mode: Any, *args: Any, **options: Any) -> Any:
    pymc = patches.require("pymc")
    patches.patch_pymc(KilnLinker, _sample, _sample_by_other)  # If that failed, it raises again.
    for name in {"compile_kwargs", "backend"}.intersection(options):
        raise TypeError(
            f"kiln.pytensor.sample does not take `{name}`: it always runs on Kiln. "
            "To choose, call pm.sample"
        )
    if options.get("nuts_sampler") not in (None, *_SAMPLERS):
        raise ValueError(
            f"the nuts_sampler of kiln.pytensor.sample is one of {_SAMPLERS}. "
            "For another, call pm.sample"
        )
    options["nuts_sampler"] = options.get("nuts_sampler") or _Unnamed("nutpie")
    try:
        return pymc.sample(*args, compile_kwargs={"mode": mode}, **options)
    except ValueError as error:
        if "requires all variables to be differentiable" not in str(error):
            raise
        raise ValueError(
            "kiln.pytensor.sample runs NUTS alone, so every free variable must be continuous, with "
            "a gradient and no other `step`. For this model, call kiln.pytensor.set_default() and "
            "then pm.sample()"
        ) from None
