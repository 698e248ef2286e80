"""What Kiln knows of other people's objects: which never change, and which it cannot check."""

import collections
import datetime
import functools
import importlib
import io
import os
import re
import struct
import sys
import threading
import types
from typing import Any

import numpy as np

from kiln import _native
from kiln._tracing.trace import Traced

# Their code is not read. Of the standard library, only these modules are taken to depend on nothing
# but what they are given; the rest may read the system.
_PACKAGES = {"kiln", "numpy", "scipy", "pandas", "xarray", "jax", "ml_dtypes", "matplotlib"}
_PACKAGES |= {"pytensor", "pymc", "pytest", "_pytest", "IPython"}
_PURE = set(
    """abc bisect builtins cmath collections contextlib copy dataclasses datetime decimal enum
    fractions functools heapq inspect itertools json logging math numbers operator pprint random re
    statistics string struct textwrap types typing warnings""".split()
)
_STANDARD_FOLDER = os.path.dirname(os.__file__)

# The exceptions among pure libraries, which read a clock, a file or the system's entropy.
_READING_MODULES = re.compile(r"\w+\.(io|datasets)\b")
_READERS = re.compile(
    r"(load|open|read).*|.*from_?(file|regex|txt)|memmap|now|utcnow|today|input|eval|exec|globals"
    r"|SystemRandom"
)
# These do so unless they are given a seed.
_SEEDABLE = set(
    "default_rng RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64 Random".split()
)

ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None), type(...), object})
CONTAINERS = (list, dict, set, collections.deque)
_INERT = (
    *(np.number, np.bool_, np.dtype, np.finfo, np.iinfo, np.errstate, re.Pattern, struct.Struct),
    *(datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.str_, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.GenericAlias, types.UnionType, type(np.sum)),
    *(type(threading.Lock()), type(threading.RLock()), _native.Function, Traced),
)
_INERT_MODULES = {"logging", "typing", "decimal"}

CACHE = type(functools.cache(abs))
# Written in C, but all that they hold shows in their members and their __dict__.
TRANSPARENT = (
    *(types.MethodType, types.SimpleNamespace, functools.partial, property, staticmethod),
    *(classmethod, slice, CACHE),
)
_BASES = (*CONTAINERS, collections.OrderedDict, collections.defaultdict, tuple, frozenset)
_BASES += (np.ndarray, float, int, str, object)  # type: ignore[assignment]


def is_library(module: Any) -> bool:
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    # A user's own wave.py or signal.py takes the place of Python's.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDER)


def is_pure(module: Any) -> bool:
    """For a library's module. A built-in method has none, and depends on its object alone."""
    if not isinstance(module, str):
        return True
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names
    return package.lstrip("_") in _PURE if is_standard else not _READING_MODULES.match(module)


def reads_the_world(function: Any, is_seeded: bool) -> bool:
    """For a library's function or class."""
    if not callable(function):
        return False
    name = getattr(function, "__name__", "")
    if _READERS.fullmatch(name) or (name in _SEEDABLE and not is_seeded):
        return True
    return not is_pure(getattr(function, "__module__", None))


def is_inert(value: Any) -> bool:
    """Whether nothing that a function could compute from it ever changes."""
    kind = type(value)
    if issubclass(kind, io.IOBase):
        return value in (sys.stdout, sys.stderr) or value.closed or not value.readable()
    if kind is np.ufunc:  # One that takes objects alone runs Python, as np.frompyfunc's does.
        return any(loop.strip("O->") for loop in value.types) or not value.types
    is_plain = kind.__module__ in _INERT_MODULES or kind.__name__ in (
        "_tuplegetter",
        "_lru_list_elem",
    )
    return issubclass(kind, _INERT) or (is_plain and not issubclass(kind, type))


def slots_of(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).values())
    names = (item.__name__ for item in members if type(item) is types.MemberDescriptorType)
    return [name for name in names if name not in ("__dict__", "__weakref__")]


@functools.lru_cache(1024)
def is_opaque(kind: type) -> bool:
    """Whether its objects hold more than their attributes and items show."""
    base = next(base for base in kind.__mro__ if base in _BASES or base in TRANSPARENT)
    added = len(slots_of(kind)) - len(slots_of(base))
    added += (kind.__dictoffset__ > 0 >= base.__dictoffset__) + (
        kind.__weakrefoffset__ > 0 >= base.__weakrefoffset__
    )
    return kind.__basicsize__ > base.__basicsize__ + added * struct.calcsize("P")


def _imported(name: str) -> Any:
    """None if it has not been. This waits for another thread that is importing it."""
    return importlib.import_module(name) if name in sys.modules else None


def generator_types() -> tuple[type, ...]:
    """Those of the modules that have been imported."""
    found: list[type] = []
    if numpys := _imported("numpy.random"):
        found += [numpys.Generator, numpys.RandomState, numpys.BitGenerator, numpys.SeedSequence]
    if pythons := _imported("random"):
        found.append(pythons.Random)
    return tuple(found)


def shared_generators() -> list[Any]:
    """Those behind the functions of np.random and random, which any library may use."""
    modules = map(_imported, ("numpy.random", "random"))
    return [module.shuffle.__self__ for module in modules if module is not None]


def copy_state(source: Any, generator: Any) -> None:
    """A SeedSequence cannot be given one."""
    if hasattr(generator, "setstate"):
        generator.setstate(source.getstate())
    elif hasattr(generator, "set_state"):
        generator.set_state(source.get_state(legacy=False))
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = source.bit_generator.state
    elif hasattr(generator, "random_raw"):
        generator.state = source.state
