"""A call's arguments, described by all that a trace may depend on."""

import enum
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._dtypes import NUMBERS
from kiln._foreign import adopt_plain
from kiln._jit.rows import Rows
from kiln._tracing import refusals
from kiln._tracing.trace import Traced
from kiln._trees import Tree, flatten, frozen, nodes, opened, paths

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Slot = int | str


class Holding(enum.IntEnum):
    """Which leaves reach the function as they are. It is traced again when one of them changes."""

    NOTHING = 0
    INTEGERS = 1
    NUMBERS = 2
    EVERYTHING = 3


class Leaf(NamedTuple):
    name: str
    kind: type  # np.ndarray, kiln.Array, np.generic, or that of a Python number.
    dtype: np.dtype
    shape: tuple[int, ...]
    device: str
    is_dense: bool
    is_donated: bool
    is_dynamic: bool
    is_list: bool = False


class Call(NamedTuple):
    arguments: dict[Slot, Any]  # A skeleton for each one that is not static.
    tree: tuple[Tree, ...]  # Those that are not static, as they were given.
    leaves: list[Leaf]  # One for each leaf of the tree that is not held.
    given: list[Any]  # Those leaves.
    arrays: list[Any]  # The same, as the native call takes them.
    held: dict[int, Any]  # The others, by their positions among all leaves.
    merged: tuple[tuple[int, int], ...] = ()  # Pairs of leaves that are one array.
    assumed: tuple[bool, ...] = ()  # See Trace.assumed.

    @property
    def rows(self) -> Rows:
        return tuple(leaf.shape[0] if leaf.shape else None for leaf in self.leaves)


def identifier(name: str) -> str:
    return re.sub(r"\W|^\d", "_", name.strip("<>"), flags=re.ASCII) or "_"


def listed(items: object) -> list[Any]:
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def adopt(leaf: Any) -> Any:
    if isinstance(leaf, Traced):
        raise refusals.TracingError(refusals.LEAKED)
    is_native = type(leaf) is list or isinstance(leaf, np.number | np.bool_)
    return leaf if is_native else adopt_plain(leaf)


def _by_slot(args: Arguments, keywords: Keywords) -> list[tuple[Slot, Any]]:
    return [*enumerate(args), *keywords.items()]


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class Parameters:
    """The part that each argument of one function plays."""

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        self._names = _parameter_names(function)
        self.static = self._slots(settings["static_argnums"], settings["static_argnames"])
        self.dynamic = self._slots(settings["dynamic_argnums"])
        self._donated = self._slots(settings["donate_argnums"])
        # For a gradient that is called by itself, whose other arguments may be any Python value.
        self.differentiated: list[int] | None = settings.get("differentiated")

    def _slots(self, numbers: Any, names: Any = ()) -> set[Slot]:
        """The positions and the names by which these arguments can be passed."""
        slots: set[Slot] = {*listed(numbers), *listed(names)}
        if any(not isinstance(number, int) or number < 0 for number in listed(numbers)):
            raise ValueError(f"argument numbers must be integers from 0 up, not {numbers!r}")
        for pair in enumerate(self._names):
            if slots.intersection(pair):
                slots.update(pair)
        return slots

    def name_of(self, slot: Slot) -> str:
        if isinstance(slot, str):
            return slot
        return self._names[slot] if slot < len(self._names) else f"arg{slot}"

    def tree(self, args: Arguments, keywords: Keywords) -> tuple[Tree, ...]:
        slots = _by_slot(args, keywords)
        return tuple(argument for slot, argument in slots if slot not in self.static)

    def describe(self, args: Arguments, keywords: Keywords, holding: Holding) -> Call:
        call = Call({}, self.tree(args, keywords), [], [], [], {})
        for slot, argument in _by_slot(args, keywords):
            if slot in self.static:
                call.arguments[slot] = argument
                continue
            leaves, call.arguments[slot] = flatten(argument)
            keys = (path for path, leaf in paths(call.arguments[slot]) if leaf is ...)
            is_differentiated = any(slot in (i, i + len(args)) for i in self.differentiated or ())
            for leaf, path in zip(leaves, keys, strict=True):
                array = adopt(leaf) if is_differentiated else self._unless_held(leaf, holding)
                if array is None:
                    call.held[len(call.held) + len(call.leaves)] = leaf
                    continue
                name = identifier("_".join(map(str, (self.name_of(slot), *path))))
                call.leaves.append(_leaf(name, array, slot in self._donated, slot in self.dynamic))
                call.given.append(leaf)
                call.arrays.append(array)
        return call

    def _unless_held(self, leaf: Any, holding: Holding) -> Any:
        least = {bool: Holding.INTEGERS, int: Holding.INTEGERS}
        least |= {float: Holding.NUMBERS, complex: Holding.NUMBERS}
        if holding >= least.get(type(leaf), Holding.EVERYTHING):
            return None
        try:
            return adopt(leaf)
        except TypeError as error:
            if self.differentiated is None or isinstance(error, refusals.TracingError):
                raise
            return None

    def key(self, call: Call) -> Hashable:
        """What calls have in common if they differ only in their row counts and held leaves."""
        arguments = call.arguments.items()
        key = _native.static_key(
            (
                tuple((s, a if s in self.static else frozen(a)) for s, a in arguments),
                tuple(leaf._replace(shape=leaf.shape[1:]) for leaf in call.leaves),
                tuple(count is None for count in call.rows),
                tuple(call.held),
                call.merged,
            )
        )
        try:
            hash(key)
        except TypeError as error:
            raise TypeError(f"a static argument must be hashable: {error}") from None
        return key

    def roots(self, call: Call) -> Iterator[tuple[str, Any]]:
        """The Python objects that the function gets with these arguments, each after a name."""
        yield from (("argument", leaf) for leaf in call.held.values())
        for slot, argument in call.arguments.items():
            if slot in self.static:
                yield self.name_of(slot), argument
                continue
            for path, leaf in paths(argument):
                yield "_".join(map(str, (self.name_of(slot), *path))), leaf
            for parts in filter(None, map(opened, nodes(argument))):
                yield from getattr(parts[0], "settings", ())

    def classes(self, call: Call) -> set[type]:
        """Those of the containers, whose methods the function may call."""
        skeletons = [item for slot, item in call.arguments.items() if slot not in self.static]
        return set(map(type, nodes(tuple(skeletons))))


def _leaf(name: str, given: Any, is_donated: bool, is_dynamic: bool) -> Leaf:
    describe = functools.partial(Leaf, is_donated=is_donated, is_dynamic=is_dynamic)
    if type(given) in NUMBERS:
        return describe(name, type(given), np.dtype(type(given)), (), "cpu", True)
    if isinstance(given, _native.Array):
        kind: type = type(given) if given.shape else np.generic
        return describe(name, kind, given.dtype, given.shape, given.device, True)
    array = np.asarray(given)
    kind = np.generic if isinstance(given, np.generic) else np.ndarray
    dtype = array.dtype.newbyteorder("=")
    return describe(
        name, kind, dtype, array.shape, "cpu", array.flags.c_contiguous, is_list=type(given) is list
    )
