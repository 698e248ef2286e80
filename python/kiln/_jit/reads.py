"""Finding all that a function can read from outside, and guarding it.

The search starts at the function and its static arguments. From a function it goes to the globals,
cells and defaults that its code loads. From an object it goes to each attribute whose name any of
that code loads, and from a container to its items. It runs before the trace, so that a trace which
changes what it reads is noticed too.
"""

import builtins
import functools
import gc
import itertools
import os
import pickle
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from kiln import _native
from kiln._jit import known_objects as known
from kiln._jit.bytecode import SEEDED, STORED, TALLY, WHOLE, Key, Member, Summary, Uses, summarize
from kiln._jit.guards import Guards, Watch
from kiln._tracing.trace import Surroundings, Traced

# Past this, tracing again is cheaper than checking.
_MOST_OBJECTS = 50_000
_SINKS = {Member(name) for name in ("append", "appendleft", "extend", "add", "insert", "update")}
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}
_LOOKUPS = {"__getattr__", "__getattribute__", "__get__", "__class_getitem__"}
_IRRELEVANT = {"__del__", "__init_subclass__", "__reduce__", "__reduce_ex__", "__getstate__"}
_IRRELEVANT |= {"__setstate__", "__repr__", "__annotate__"}
# With these, code makes an instance of a class that it does not name.
_COPIERS = {"replace", "type", "__class__"}
# The uses of a class: attributes are taken, an instance goes where anything may be done to it, and
# instances are made.
_NAMED, _PASSED, _CALLED = "named", "passed", "called"
_ALL: Uses = {WHOLE}


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is data that no traced value can be written to."""
    kind = type(value)
    if kind in known.ATOMS or issubclass(kind, np.ndarray | np.generic | np.dtype | Traced):
        return True
    if depth > 4 or not issubclass(kind, (*known.CONTAINERS, tuple)):
        return False
    return all(
        _is_plain(x, depth + 1) for x in (value.values() if issubclass(kind, dict) else value)
    )


class Reads(Surroundings):
    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        classes: Iterable[type],
        skipped: Collection[Any] = (),
    ) -> None:
        """`classes` are those of the arguments. `skipped` is code that runs only with the graph."""
        self.guards = Guards()
        self.unchecked = ""  # Something that the function reads and no guard can check.
        self.inspects_numbers = False
        self.attributes: dict[str, Uses] = defaultdict(set)
        self.type_test = ""  # Where the code compares a type() with ndarray.
        self._reflects = self._compares = False
        self._loaded: set[str] = set()  # The globals and attributes that any of the code names.
        self._classes: dict[type, Mapping[str, Any]] = {}  # `vars` gives a new object each time.
        self._skipped = skipped
        self._logs: dict[
            int, tuple[Any, int]
        ] = {}  # Containers that are added to, and their sizes.
        self._names: dict[int, str] = {}
        self._seen: dict[Hashable, tuple[Any, Uses]] = {}
        self._pending = deque((root, _ALL, name) for name, root in roots)
        self._namespaces: list[Callable[[], None]] = []  # Each looks again, as names are learned.
        self._generators = known.shared_generators()
        for kind in classes:
            self._class(kind, {_PASSED})
        self._search()
        self._first_draws = self.draws()

    def name_of(self, item: object, otherwise: str) -> str:
        name = self._names.get(id(item), "")
        return name if name.isascii() and name.isidentifier() else otherwise

    def draws(self) -> list[bytes]:
        usable = (g for g in self._generators if type(g).__name__ != "SystemRandom")
        return [pickle.dumps(generator) for generator in usable]

    def has_drawn(self) -> bool:
        return self.draws() != self._first_draws

    def undraw(self) -> bool:
        """Puts the generators back as they were at first, and says whether that has worked."""
        usable = (g for g in self._generators if type(g).__name__ != "SystemRandom")
        for generator, pickled in zip(usable, self._first_draws, strict=True):
            known.copy_state(pickle.loads(pickled), generator)
        return not self.has_drawn()

    def logged(self) -> Iterator[Any]:
        """What has been added since to the containers that the function only adds to."""
        for log, size in self._logs.values():
            if id(log) not in self._names:
                yield from itertools.islice(log.values() if type(log) is dict else log, size, None)

    def _search(self) -> None:
        while self._pending and len(self._seen) < _MOST_OBJECTS:
            while self._pending and len(self._seen) < _MOST_OBJECTS:
                self._visit(*self._pending.popleft())
            for look in list(self._namespaces):
                look()
        if self._pending:
            self.unchecked = f"more than {_MOST_OBJECTS} objects"

    def _is_only_written(self, value: Any, uses: Uses) -> bool:
        """Whether it is a log or a counter, which need not be kept up."""
        rest = uses - _SINKS if type(value) in known.CONTAINERS else uses
        if rest != uses:
            self._logs.setdefault(id(value), (value, len(value)))
        return not rest or (rest == {TALLY} and _is_plain(value))

    def _is_new(self, key: Hashable, kept: Any, uses: Uses) -> bool:
        _, before = self._seen.setdefault(key, (kept, set()))
        is_new = not uses <= before
        before |= uses
        return is_new

    def _item(self, holder: Mapping[Any, Any], key: Any, uses: Uses, name: str = "") -> None:
        if not self._is_new((id(holder), key), holder, uses):
            return
        if key not in holder:
            self.guards.item(holder, key, holder)
        elif not self._is_only_written(holder[key], uses):
            self.guards.item(holder, key, holder[key])
            self._pending.append((holder[key], set(uses), name or str(key)))

    def _attribute(self, holder: Any, attribute: str, uses: Uses, name: str = "") -> None:
        if not self._is_new((id(holder), attribute), holder, uses):
            return
        try:
            value = object.__getattribute__(holder, attribute)
        except (AttributeError, ValueError):
            self.guards.attribute(holder, attribute, holder)
            return
        if not self._is_only_written(value, uses):
            self.guards.attribute(holder, attribute, value)
            self._pending.append((value, set(uses), name or attribute))

    def _wanted(self, names: Collection[str], is_whole: bool = False) -> Iterator[tuple[str, Uses]]:
        """Those of an object's attributes that the code may load, and how it uses each."""
        if is_whole or self._reflects:
            return ((name, _ALL) for name in list(names) if not str(name).startswith("__"))
        return ((name, self.attributes[name]) for name in list(self.attributes) if name in names)

    def _visit(self, value: Any, uses: Uses, name: str) -> None:
        kind, uses = type(value), uses - {STORED}
        if kind in known.ATOMS or not self._is_new(id(value), value, uses):
            return
        self._names.setdefault(id(value), name)
        if issubclass(kind, _native.StateCell | _native.Array) or known.is_inert(value):
            return
        if issubclass(kind, _native.Dispatcher):
            self._pending.append((value._function, uses, name))
        elif kind is Watch:
            self.unchecked = "a pullback that was made outside it"
        elif issubclass(kind, known.generator_types()) and kind.__name__ != "SystemRandom":
            self._generators.append(value)
        elif issubclass(kind, ModuleType):
            self._module(value, uses)
        elif issubclass(kind, type):
            self._type(value, uses)
        elif kind is FunctionType and not known.is_library(value.__globals__.get("__name__")):
            self._function(value)
        elif kind in (FunctionType, BuiltinFunctionType) or kind.__name__.startswith("cython_func"):
            self._library_function(value, uses)
        else:
            self._data(value, uses, name)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        if code in self._skipped:
            return
        self.guards.attribute(function, "__code__", code)
        variables: dict[str, Uses] = defaultdict(set)
        for summary in self._summaries(code):
            for name, uses in summary.variables.items():
                variables[name] |= uses
            for name in summary.globals:
                self._item(function.__globals__, name, summary.variables[name])
                if name not in function.__globals__ and hasattr(builtins, name):
                    self._pending.append((getattr(builtins, name), _ALL, name))
            for name in summary.imports:
                package = function.__globals__.get("__package__")
                for module in {name, name.partition(".")[0], f"{package}.{name}".rstrip(".")}:
                    self._item(sys.modules, module, _ALL)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self._attribute(cell, "cell_contents", variables[name], name)
        if defaults := function.__defaults__:
            self.guards.attribute(function, "__defaults__", defaults)
            names = code.co_varnames[: code.co_argcount]
            for position, name in enumerate(names[-len(defaults) :]):
                if not self._is_only_written(defaults[position], variables[name]):
                    self._pending.append((defaults[position], variables[name], name))
        for name in function.__kwdefaults__ or ():
            self._item(function.__kwdefaults__ or {}, name, variables[name])
        self._namespace(vars(function))

    def _summaries(self, code: CodeType) -> Iterator[Summary]:
        """Those of the code and of the functions defined in it. Their attributes are learned."""
        summary = summarize(code)
        if summary.type_test_line:
            self.type_test = f"line {summary.type_test_line} of {code.co_filename}"
        self._loaded |= {*summary.globals, *summary.attributes}
        self._reflects |= summary.reflects
        self._compares |= summary.compares
        self.inspects_numbers |= summary.inspects_numbers
        for name, uses in summary.attributes.items():
            self.attributes[name] |= uses
        yield summary
        for constant in code.co_consts:
            if isinstance(constant, CodeType) and constant not in self._skipped:
                yield from self._summaries(constant)

    def _library_function(self, function: Any, uses: Uses) -> None:
        """It may be a method of the user's object, or a wrapper around their function."""
        owner = getattr(function, "__self__", None)
        if known.reads_the_world(function, uses == {SEEDED}):
            self.unchecked = f"the result of {function.__name__}"
        elif owner is not None and not isinstance(owner, ModuleType | type):
            if Member(function.__name__) not in _SINKS:
                self._pending.append((owner, _ALL, function.__name__))
        elif type(function) is FunctionType:
            for cell in function.__closure__ or ():
                self._attribute(cell, "cell_contents", _ALL)
        elif not known.is_library(getattr(function, "__module__", None) or "builtins"):
            self.unchecked = f"the result of {function.__name__}"

    def _members(self, uses: Uses) -> list[str]:
        """What may be taken from a module or class: any known name, once it is passed around."""
        named = [use.name for use in uses if type(use) is Member]
        return named if len(named) == len(uses) else list(self.attributes)

    def _module(self, module: ModuleType, uses: Uses) -> None:
        namespace = vars(module)

        def look_in_library() -> None:
            for name in self._members(uses):
                item = namespace.get(name, sys.modules.get(f"{module.__name__}.{name}"))
                if item is None and name in namespace.get("__all__", ()):
                    item = getattr(module, name, None)  # NumPy imports some of its parts on demand.
                is_followed = isinstance(item, ModuleType) or item is os.environ
                if is_followed and self._is_new((id(module), name), module, self.attributes[name]):
                    self._pending.append((item, set(self.attributes[name]), name))
                elif known.reads_the_world(item, self.attributes[name] == {SEEDED}):
                    self.unchecked = f"the result of {name}"
                elif type(item) in known.CONTAINERS and not known.is_pure(module.__name__):
                    self.unchecked = f"{module.__name__}.{name}"

        def look() -> None:
            names = self._members(uses)
            is_named = all(type(use) is Member for use in uses)
            for name, used in (
                ((n, self.attributes[n]) for n in names) if is_named else self._wanted(namespace)
            ):
                self._item(namespace, name, used)

        self._namespaces.append(look_in_library if known.is_library(module.__name__) else look)

    def _type(self, kind: type, uses: Uses) -> None:
        if not known.is_library(kind.__module__):
            is_named = all(type(use) is Member for use in uses)
            # A class method, or any code that is given the class, may make instances.
            methods = (getattr(kind, use.name, None) for use in uses if type(use) is Member)
            is_called = not is_named or any(map(callable, methods))
            self._class(kind, {_PASSED, _CALLED} if is_called else set())
        elif known.reads_the_world(kind, uses == {SEEDED}):
            self.unchecked = f"a new {kind.__name__}"
        else:
            for name in self._members(uses) if WHOLE not in uses else ():
                if known.reads_the_world(getattr(kind, name, None), False):
                    self.unchecked = f"the result of {name}"

    def _class(self, kind: type, uses: Uses) -> None:
        """`uses` says which of its special methods may run, which no code names."""
        for base in kind.__mro__:
            if not known.is_library(base.__module__) and self._is_new(
                (id(base),), base, {_NAMED, *uses}
            ):
                members = self._classes.setdefault(base, vars(base))
                self._namespace(members)
                self.guards.size(members)
                self._namespaces.append(functools.partial(self._special_methods, members, uses))
                self._class(type(base), {_PASSED})

    def _special_methods(self, members: Mapping[str, Any], uses: Uses) -> None:
        for name, item in list(members.items()):
            if name in _CONSTRUCTORS:
                may_run = _CALLED in uses or (_PASSED in uses and bool(self._loaded & _COPIERS))
            elif name == "__eq__":  # That of a dataclass reads every field.
                may_run = _PASSED in uses and self._compares
            elif name == "__hash__":
                may_run = _PASSED in uses and "hash" in self._loaded
            else:
                may_run = name in _LOOKUPS or (_PASSED in uses and name not in _IRRELEVANT)
            if may_run and name.startswith("__") and callable(item):
                self._item(members, name, _ALL)

    def _namespace(self, members: Any, is_whole: bool = False) -> None:
        def look() -> None:
            for name, uses in self._wanted(members, is_whole):
                self._item(members, name, uses)

        if self._is_new(("namespace", id(members)), members, _ALL):
            self._namespaces.append(look)

    def _data(self, value: Any, uses: Uses, name: str) -> None:
        kind: Any = type(value)
        if kind is MappingProxyType:
            self.guards.size(value)
            for key in value:
                self._item(value, key, _ALL)
            return
        if known.is_opaque(kind) or (issubclass(kind, np.ndarray) and value.dtype.hasobject):
            self.unchecked = f"{name}, a {kind.__name__}"
        elif issubclass(kind, np.ndarray):
            self.guards.elements(value)
        elif issubclass(kind, (*known.CONTAINERS, tuple, frozenset)):
            self._container(value, uses, name)
        if kind not in (*known.CONTAINERS, tuple, frozenset, np.ndarray):
            self._instance(value, uses)

    def _container(self, container: Any, uses: Uses, name: str) -> None:
        keys = [use.keys[0] for use in uses if type(use) is Key]
        if type(container) is dict and len(keys) == len(uses):
            for key in keys:
                self._item(container, key, _ALL, f"{name}_{key}")
            return
        is_fixed = isinstance(container, tuple | frozenset)
        items = tuple(container) if is_fixed else self.guards.contents(container)
        if not known.ATOMS.issuperset(map(type, items)):
            labelled = container.items() if isinstance(container, dict) else enumerate(items)
            self._pending += ((item, _ALL, f"{name}_{key}") for key, item in labelled)

    def _instance(self, value: Any, uses: Uses) -> None:
        kind = type(value)
        # A library's methods may read any attribute. A SimpleNamespace has none.
        is_whole = kind.__name__ != "SimpleNamespace" and any(
            known.is_library(base.__module__)
            and base.__module__ not in ("builtins", "abc", "typing")
            for base in kind.__mro__
        )
        slots = known.slots_of(kind)
        is_data = all(
            type(use) is Member
            and (use.name in slots or not hasattr(getattr(kind, use.name, None), "__get__"))
            for use in uses
        )
        self._class(kind, set() if is_data else {_PASSED})
        if not known.is_library(kind.__module__):
            self.guards.attribute(value, "__class__", kind)
        if kind is known.CACHE:  # Only the garbage collector is shown its results.
            held = (item for item in gc.get_referents(value) if item is not vars(value))
            self._pending += ((item, _ALL, "cached") for item in held)
        if issubclass(kind, known.TRANSPARENT):
            self._pending += ((getattr(value, slot, None), _ALL, slot) for slot in slots)
        elif slots:

            def look() -> None:
                for slot, used in self._wanted(slots, is_whole):
                    self._attribute(value, slot, used)

            self._namespaces.append(look)
        if kind.__dictoffset__:
            members = object.__getattribute__(value, "__dict__")
            self.guards.attribute(value, "__dict__", members)
            self.guards.size(members)
            self._namespace(members, is_whole)
            if "__wrapped__" in members:
                self._item(members, "__wrapped__", _ALL)
        for name in (use.name for use in uses if is_whole and type(use) is Member):
            if known.reads_the_world(getattr(kind, name, None), False):
                self.unchecked = f"the result of {name}"
