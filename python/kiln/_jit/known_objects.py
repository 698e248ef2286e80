"""What Kiln knows of other people's objects: which never change, and which it cannot check."""

import collections
import datetime
import functools
import io
import re
import struct
import sys
import threading
import types
from typing import Any

import numpy as np

from kiln import _native
from kiln._tracing.trace import Traced

# Their code is not read: it is taken to depend on nothing but what it is given.
_LIBRARIES = {"kiln", "numpy", "scipy", "pandas", "xarray", "jax", "ml_dtypes", "matplotlib"}
_LIBRARIES |= {"pytensor", "pymc", "pytest", "_pytest", "IPython", *sys.stdlib_module_names}

# The exceptions among their functions, which read a clock, a file or the system's entropy.
_READERS = set(
    """time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time localtime
    gmtime strftime now utcnow today getenv getpid get_ident urandom uuid1 uuid4 randbits randbelow
    input eval exec globals open exists listdir glob load loadtxt genfromtxt fromfile memmap
    loadmat open_dataset import_module SystemRandom""".split()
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
    *(types.MethodDescriptorType, types.GenericAlias, types.UnionType, np.ufunc, type(np.sum)),
    *(type(threading.Lock()), type(threading.RLock()), _native.Function, Traced),
)
_INERT_MODULES = {"logging", "threading", "typing", "decimal", "operator"}

# Written in C, but all that they hold shows in their members and their __dict__.
TRANSPARENT = (
    *(types.MethodType, types.SimpleNamespace, functools.partial, property, staticmethod),
    *(classmethod, slice, type(functools.cache(abs))),
)
_BASES = (*CONTAINERS, collections.OrderedDict, collections.defaultdict, tuple, frozenset)
_BASES += (np.ndarray, float, int, str, object)  # type: ignore[assignment]


def is_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def reads_the_world(function: Any, is_seeded: bool) -> bool:
    """For a library's function or class."""
    name = getattr(function, "__name__", "")
    return name in _READERS or name.startswith("read_") or (name in _SEEDABLE and not is_seeded)


def is_inert(value: Any) -> bool:
    """Whether nothing that a function could compute from it ever changes."""
    kind = type(value)
    if issubclass(kind, io.IOBase):
        return value in (sys.stdout, sys.stderr) or value.closed or not value.readable()
    is_plain = kind.__module__ in _INERT_MODULES or kind.__name__ == "_tuplegetter"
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


def generator_types() -> tuple[type, ...]:
    """Those of the modules that have been imported."""
    found: list[type] = []
    if numpys := sys.modules.get("numpy.random"):
        found += [numpys.Generator, numpys.RandomState, numpys.BitGenerator, numpys.SeedSequence]
    if pythons := sys.modules.get("random"):
        found.append(pythons.Random)
    return tuple(found)


def shared_generators() -> list[Any]:
    """Those behind the functions of np.random and random, which any library may use."""
    modules = (sys.modules.get(name) for name in ("numpy.random", "random"))
    return [module.shuffle.__self__ for module in modules if module is not None]
