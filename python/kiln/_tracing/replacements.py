"""Kiln's forms of the library functions that cannot hand a call to a traced array by themselves."""

import functools
import sys
from typing import Any

import numpy as np

from kiln._library.table import Function, Row, found_for, named, rows_of
from kiln._tracing.functions import apply_function, apply_row, is_traceable

_MODULES = {
    "numpy": ("numpy",),
    "scipy": tuple(
        f"scipy.{name}" for name in "fft linalg ndimage signal sparse special stats".split()
    ),
}
_DISPATCHER = type(np.sum)


def _replacement(name: str, original: Function, row: Row) -> Function:
    return lambda *args, **keywords: apply_row(name, original, row, args, keywords)


@functools.cache
def _replacements(package: str, imported: tuple[bool, ...]) -> dict[Any, Function]:
    """It is made again when another of the package's modules has been imported."""
    found = ((name, named(name), row) for name, row in rows_of(package).items())
    return {
        original: _replacement(name, original, row)
        for name, original, row in found
        if callable(original) and not isinstance(original, np.ufunc)
    }


def replacement_for(function: Any) -> Function | None:
    """What to call in place of a library's function, or bound method, if an argument is traced."""
    if type(function) is _DISPATCHER:  # It looks for traced arrays in only some of its arguments.
        is_ours = is_traceable(function)
        return (lambda *args, **given: apply_function(function, args, given)) if is_ours else None
    is_vectorized = type(function) is np.vectorize  # It takes the module of its function.
    module = "numpy" if is_vectorized else getattr(function, "__module__", None)
    package = module.partition(".")[0] if type(module) is str else ""
    if package not in _MODULES or type(function).__hash__ is None:
        return None
    imported = tuple(name in sys.modules for name in _MODULES[package])
    return _replacements(package, imported).get(function) or found_for(package, function)
