"""Kiln as a back end of PyTensor and PyMC. Importing this registers the modes KILN, KILN_CUDA and
KILN_OPENCL."""

from typing import Any

from kiln.pytensor import patches  # First, since it checks PyTensor's version.

# isort: split
import pytensor
from pytensor.compile.mode import Mode, get_mode, predefined_linkers, predefined_modes
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from kiln.pytensor import ops, routing  # noqa: F401
from kiln.pytensor.linker import KilnLinker, Machine
from kiln.pytensor.runner import FallbackError, FallbackWarning
from kiln.pytensor.wrapping import as_op

__all__ = [
    "FallbackError",
    "FallbackWarning",
    "as_op",
    "dump",
    "mode",
    "sample",
    "set_default",
]


def mode(device: str | None = None, *, strict: bool = False, device_outputs: bool = False) -> Mode:
    """A mode that runs on `device`, or else on KILN_DEVICE.

    With `strict`, an op that Kiln cannot compile is an error. With `device_outputs`, functions on a
    GPU return `kiln.Array`s.
    """
    linker = KilnLinker(device, strict, device_outputs)
    return Mode(linker, RewriteDatabaseQuery(include=["fast_run"]))


def set_default(device: str | None = None, *, strict: bool = False) -> None:
    """Makes Kiln compile every function that names no mode, which includes all of PyMC's."""
    pytensor.config.mode = mode(device, strict=strict)


def sample(
    *args: Any, device: str | None = None, strict: bool | None = None, **options: Any
) -> Any:
    """`pm.sample`, with its arguments and its result, by NUTS on Kiln: nutpie, or Kiln's own.

    The device and the strictness are by default those given to `set_default`.
    """
    default = get_mode(None).linker
    if isinstance(default, KilnLinker):
        device, strict = device or default.device, default.strict if strict is None else strict
    return routing.sample_by_nuts(mode(device, strict=bool(strict)), *args, **options)


def dump(function: Any, emit: str = "ir") -> str:
    """What `ir-dump --emit` shows, for each module that a function ran in its latest call."""
    if not isinstance(function.vm, Machine):
        raise TypeError("this function was compiled with another mode than Kiln's")
    modules = [segment.latest for segment in function.vm.runner.segments()]
    if modules and not any(modules):
        raise ValueError("call the function first: Kiln compiles for the shapes of the arguments")
    return "\n".join(module.dump(emit) for module in modules if module)


predefined_linkers["kiln"] = KilnLinker()
predefined_modes.update(KILN=mode(), KILN_CUDA=mode("cuda"), KILN_OPENCL=mode("opencl"))
patches.after_import("pymc", routing.install)
