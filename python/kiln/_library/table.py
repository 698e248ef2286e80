"""Kiln's form of each function, by its public name, such as "numpy.linalg.eigh".

A function's form takes the required parameters of the original in order, and the others by their
names. An optional parameter that it lacks is refused. A ufunc's form gets operands of the dtypes
that the ufunc's own loop takes.
"""

import enum
import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Kind(enum.Enum):
    NEW = enum.auto()  # Its results are new arrays, whose layout in NumPy is taken as unknown.
    LAID_OUT = enum.auto()  # The form itself follows NumPy's layout, and its sharing of memory.
    VIEW = enum.auto()  # It also takes a kiln.Array outside a trace, and gives views of that.
    WRITER = enum.auto()  # It changes its first argument.


class Row(NamedTuple):
    form: Function
    kind: Kind


_rows: dict[str, dict[str, Row]] = {"numpy": {}, "scipy": {}}
_finders: dict[str, list[Function]] = {"numpy": [], "scipy": []}


@functools.cache
def rows_of(package: str) -> dict[str, Row]:
    """They are imported when first needed, which keeps `import kiln` short."""
    if package not in _rows:
        return {}
    subjects = importlib.import_module(f"kiln._library.{package}")
    for subject in pkgutil.iter_modules(subjects.__path__):
        importlib.import_module(f"{subjects.__name__}.{subject.name}")
    return _rows[package]


def row_named(name: str) -> Row | None:
    return rows_of(name.partition(".")[0]).get(name)


def form_named(name: str) -> Function:
    """For a name that is known to have a row."""
    return rows_of(name.partition(".")[0])[name].form


def finder(package: str) -> Function:
    """A decorator, for the callables that have no public name, such as an object's methods.

    The function gets one that belongs to `package`, and gives what to call in its place, or None.
    """
    return _finders[package].append


def found_for(package: str, function: Function) -> Function | None:
    rows_of(package)
    return next(filter(None, (find(function) for find in _finders[package])), None)


def named(name: str) -> Any:
    """The object of a dotted name, or None if its module has not been imported or lacks it."""
    parts = name.split(".")
    depth = 2 if parts[0] == "scipy" else 1
    found: Any = sys.modules.get(".".join(parts[:depth]))
    for part in parts[depth:]:
        found = getattr(found, part, None)
    return found


class Namespace:
    """Adds rows for one module. As a decorator it takes the function's name, less underscores."""

    def __init__(self, module: str, kind: Kind = Kind.NEW) -> None:
        self._module = module
        self._kind = kind

    def __call__[F: Function](self, form: F) -> F:
        self.add(**{form.__name__.lstrip("_"): form})
        return form

    def add(self, **forms: Function) -> None:
        rows = _rows[self._module.partition(".")[0]]
        for name, form in forms.items():
            assert f"{self._module}.{name}" not in rows, name
            rows[f"{self._module}.{name}"] = Row(form, self._kind)


numpy = Namespace("numpy")
laid_out = Namespace("numpy", Kind.LAID_OUT)
numpy_linalg = Namespace("numpy.linalg")
scipy_linalg = Namespace("scipy.linalg")
scipy_special = Namespace("scipy.special")
