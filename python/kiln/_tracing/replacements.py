"""Kiln's forms of the library functions that cannot hand a call to a traced array by themselves."""

import functools
import sys
from typing import Any

import numpy as np

from kiln._library.table import Function, rows_of
from kiln._tracing.functions import apply_form

_MODULES = {
    "numpy": ("numpy",),
    "scipy": tuple(f"scipy.{name}" for name in "linalg ndimage signal special stats".split()),
}
_DISPATCHING = (np.ufunc, type(np.sum))


def named(name: str) -> Any:
    """The object of a dotted name, or None if its module has not been imported or lacks it."""
    parts = name.split(".")
    depth = 2 if parts[0] == "scipy" else 1
    found: Any = sys.modules.get(".".join(parts[:depth]))
    for part in parts[depth:]:
        found = getattr(found, part, None)
    return found


def _replacement(name: str, original: Function, form: Function) -> Function:
    return lambda *args, **keywords: apply_form(name, original, form, args, keywords)


@functools.cache
def _replacements(package: str, imported: tuple[bool, ...]) -> dict[Any, Function]:
    """It is made again when another of the package's modules has been imported."""
    found = ((name, named(name), row.form) for name, row in rows_of(package).items())
    return {
        original: _replacement(name, original, form)
        for name, original, form in found
        if callable(original) and not isinstance(original, _DISPATCHING)
    }


def replacement_for(function: Any) -> Function | None:
    """What to call in place of a library's function, or bound method, if an argument is traced."""
    module = getattr(function, "__module__", None)
    package = module.partition(".")[0] if type(module) is str else ""
    if package not in _MODULES or type(function).__hash__ is None:
        return None
    imported = tuple(name in sys.modules for name in _MODULES[package])
    return _replacements(package, imported).get(function)
