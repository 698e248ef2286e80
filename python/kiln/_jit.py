"""kiln.jit: tracing and compiling a function once for each kind of arguments."""

from __future__ import annotations

import functools
import inspect
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np

from kiln import _native, _rows
from kiln._interop import adopt
from kiln._pickling import portable
from kiln._trace import Trace, TracingError, active, current
from kiln._tracer import Tracer
from kiln._trees import Tree, flatten, frozen, unflatten

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# A function that has met more kinds of arguments than this forgets them, and starts again.
_MOST_REMEMBERED = 1024


class StepTime(NamedTuple):
    """One kernel, copy or library call, with its totals over one call of the function."""

    name: str
    runs: int
    seconds: float
    bytes: int


class _Leaf(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    device: str
    is_weak: bool
    is_donated: bool
    is_dynamic: bool


class _Call(NamedTuple):
    """What a trace may depend on. `arguments` has a skeleton for each one that is not static."""

    arguments: dict[int | str, Any]
    leaves: list[_Leaf]
    arrays: list[Any]  # For the tuner alone.

    @property
    def rows(self) -> _rows.Rows:
        return tuple(leaf.shape[0] if leaf.shape else None for leaf in self.leaves)


@dataclass
class _Variant:
    pattern: _rows.Pattern
    function: _native.Function
    device: str
    results: Tree
    bound: tuple[Any, ...]
    bound_types: list[Hashable]
    module_key: str | None  # None if the module cannot leave this process.


@dataclass
class _Family:
    """The variants for calls that differ only in their row counts."""

    variants: list[_Variant] = field(default_factory=list)
    history: list[_rows.Rows] = field(default_factory=list)
    needs_numbers: bool = False


def _by_slot(args: Arguments, keywords: Keywords) -> list[tuple[int | str, Any]]:
    return [*enumerate(args), *keywords.items()]


def _listed(items: object) -> list[Any]:
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _identifier(name: str) -> str:
    return re.sub(r"\W|^\d", "_", name.strip("<>"), flags=re.ASCII) or "_"


def _types_of(bound: Iterable[Any]) -> list[Hashable]:
    arrays = (item.get() for item in bound if isinstance(item, _native.Cell))
    return [(array.dtype, array.shape, array.device) for array in arrays]


class Jit(_native.Dispatcher):
    """A function that kiln.jit compiles. Any number of threads may call it."""

    __module__ = "kiln"

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._settings = settings
        self._device = settings["device"] and _native.device_name(settings["device"])
        self._parameters = _parameter_names(function)
        self._static = self._slots(settings["static_argnums"], settings["static_argnames"])
        self._donated = self._slots(settings["donate_argnums"])
        self._dynamic = self._slots(settings["dynamic_argnums"])
        self._routes: dict[Hashable, tuple[Any, ...]] = {}
        self._families: dict[Hashable, _Family] = {}
        self._modules: dict[str, bytes] = {}  # Compiled elsewhere, and brought by a pickle.
        self._locks: dict[int, threading.RLock] = {}  # By process: a child must not inherit one.
        self._latest: _native.Graph | None = None
        super().__init__(
            [slot for slot in self._static if isinstance(slot, int)],
            [slot for slot in self._static if isinstance(slot, str)],
        )

    def dump(self, *args: Any, emit: str = "ir", after: str = "", **keywords: Any) -> str:
        """What ir-dump shows: emit is "ir", "tree", "dot", "kernels", "source" or "plan"."""
        trace, _, _ = self._trace_alone(args, keywords, embed=False)
        return _native.dump(trace.graph, self._options(trace.device), emit, after)

    def save(self, path: str | os.PathLike[str], /, *args: Any, **keywords: Any) -> None:
        """Writes the module for such arguments to a .kmod file, for kiln.load or an app."""
        self._save(os.fspath(path), False, args, keywords)

    def save_named(self, name: str, /, *args: Any, **keywords: Any) -> None:
        """The same, under a name in the cache."""
        self._save(name, True, args, keywords)

    def profile(self, *args: Any, **keywords: Any) -> list[StepTime]:
        """Times each kernel of a call, as the best of ten. No argument or state changes."""
        args, keywords = self._converted(args, keywords)
        variant = self._variant(self._describe(args, keywords))
        leaves, _ = flatten(tuple(v for s, v in _by_slot(args, keywords) if s not in self._static))
        function = variant.function
        if variant.device == "cpu" and not self._settings["tune"]:
            # The host would run all its kernels as one step.
            trace, _, _ = self._trace_alone(args, keywords, embed=False)
            options = self._options(trace.device, overrides={"no_merging": 1})
            function = _native.compile(trace.graph, options, trace.annotate)
        return [StepTime(*row) for row in function.time_steps([*leaves, *variant.bound], 10)]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"kiln.jit({self._function!r})"

    def _repr_svg_(self) -> str | None:
        from kiln._picture import picture

        return picture(self._latest)

    def __reduce__(self) -> tuple[Any, ...]:
        modules = dict(self._modules)
        for family in list(self._families.values()):
            for variant in family.variants:
                if variant.module_key is not None:
                    modules[variant.module_key] = variant.function.to_bytes()
        return Jit.__new__, (Jit,), (portable(self._function, self), self._settings, modules)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, settings, modules = state
        Jit.__init__(self, function, **settings)
        self._modules = modules

    def _slots(self, numbers: Any, names: Any = ()) -> set[int | str]:
        """The positions and the names by which these arguments can be passed."""
        slots: set[int | str] = {*_listed(numbers), *_listed(names)}
        if any(not isinstance(number, int) or number < 0 for number in _listed(numbers)):
            raise ValueError(f"argument numbers must be integers from 0 up, not {numbers!r}")
        for pair in enumerate(self._parameters):
            if slots.intersection(pair):
                slots.update(pair)
        return slots

    # The native call comes to these three for whatever it cannot do itself.

    def _inline(self, args: Arguments, keywords: Keywords) -> Any:
        trace = current()

        def enter(leaf: Any) -> Any:
            if isinstance(leaf, _native.Cell):
                return leaf
            array = trace.array(leaf if isinstance(leaf, Tracer) else adopt(leaf))
            moves = self._device not in (None, trace.device) and not array.value.is_weak
            return trace.call("transfer", array, self._device) if moves else array

        args, keywords = self._mapped(enter, args, keywords)
        return self._function(*args, **keywords)

    def _convert_and_call(self, args: Arguments, keywords: Keywords) -> Any:
        args, keywords = self._converted(args, keywords)
        return self(*args, **keywords)

    def _add_route(self, args: Arguments, keywords: Keywords, key: Hashable) -> Any:
        variant = self._variant(self._describe(args, keywords))
        if len(self._routes) >= _MOST_REMEMBERED:
            self._routes.clear()
        route = self._routes[key] = (variant.function, variant.results, variant.bound)
        return route

    def _mapped(
        self, visit: Callable[[Any], Any], args: Arguments, keywords: Keywords
    ) -> tuple[Arguments, Keywords]:
        def mapped(slot: int | str, argument: Any) -> Any:
            return argument if slot in self._static else _native.map_leaves(visit, argument)

        return (
            tuple(mapped(*pair) for pair in enumerate(args)),
            {name: mapped(name, argument) for name, argument in keywords.items()},
        )

    def _converted(self, args: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
        return self._mapped(adopt, args, keywords)

    def _describe(self, args: Arguments, keywords: Keywords) -> _Call:
        call = _Call({}, [], [])
        for slot, argument in _by_slot(args, keywords):
            if slot in self._static:
                call.arguments[slot] = argument
                continue
            leaves, call.arguments[slot] = flatten(argument)
            name = slot if isinstance(slot, str) else f"arg{slot}"
            if isinstance(slot, int) and slot < len(self._parameters):
                name = self._parameters[slot]
            for position, leaf in enumerate(leaves):
                is_weak = type(leaf) in (bool, int, float)
                array = leaf if isinstance(leaf, _native.Array) else np.asarray(leaf)
                call.arrays.append(array)
                call.leaves.append(
                    _Leaf(
                        _identifier(name if leaf is argument else f"{name}_{position}"),
                        np.dtype(type(leaf)) if is_weak else array.dtype.newbyteorder("="),
                        array.shape,
                        array.device,
                        is_weak,
                        slot in self._donated,
                        slot in self._dynamic,
                    )
                )
        return call

    def _variant(self, call: _Call) -> _Variant:
        arguments = call.arguments.items()
        key = _native.static_key(
            (
                tuple((s, a if s in self._static else frozen(a)) for s, a in arguments),
                tuple(leaf._replace(shape=leaf.shape[1:]) for leaf in call.leaves),
                tuple(count is None for count in call.rows),
            )
        )
        try:
            hash(key)
        except TypeError as error:
            raise TypeError(f"a static argument must be hashable: {error}") from None
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if len(self._families) >= _MOST_REMEMBERED:
                self._families.clear()
            family = self._families.setdefault(key, _Family())
            for variant in family.variants:
                fits = _rows.fits(variant.pattern, call.rows, 0 if self._dynamic else 2)
                if fits and variant.bound_types == _types_of(variant.bound):
                    return variant
            variant = self._compile_for(family, call)
            del family.variants[:-_MOST_REMEMBERED], family.history[:-_MOST_REMEMBERED]
            family.variants.append(variant)
            family.history.append(call.rows)
            return variant

    def _pattern(self, call: _Call, history: list[_rows.Rows]) -> _rows.Pattern:
        if not self._dynamic:
            return _rows.generalize(history, call.rows)
        groups = (leaf.shape[:1] if leaf.is_dynamic else None for leaf in call.leaves)
        return _rows.pattern_of(call.rows, groups)

    def _compile_for(self, family: _Family, call: _Call) -> _Variant:
        pattern = self._pattern(call, family.history)
        if pattern == call.rows or family.needs_numbers:
            return self._compile(call, *self._trace(call, call.rows))
        try:
            return self._compile(call, *self._trace(call, pattern))
        except _native.InternalError:
            raise
        except Exception as error:
            # If the fault is not the dim's, the trace with numbers raises it again.
            _native.log(f"{self!r} keeps its row counts fixed: {error}")
        variant = self._compile(call, *self._trace(call, call.rows))
        family.needs_numbers = True
        return variant

    def _trace_alone(
        self, args: Arguments, keywords: Keywords, embed: bool
    ) -> tuple[Trace, _rows.Pattern, Tree]:
        call = self._describe(*self._converted(args, keywords))
        return self._trace(call, self._pattern(call, []), embed)

    def _save(self, where: str, is_name: bool, args: Arguments, keywords: Keywords) -> None:
        trace, _, _ = self._trace_alone(args, keywords, embed=True)
        if trace.has_callbacks:
            raise ValueError("a function with a Python callback cannot be saved; it can be pickled")
        _native.save(trace.graph, self._options(trace.device), trace.annotate, where, is_name)

    def _trace(
        self, call: _Call, pattern: _rows.Pattern, embed: bool = False
    ) -> tuple[Trace, _rows.Pattern, Tree]:
        name = _identifier(getattr(self._function, "__name__", "function"))
        devices = {leaf.device for leaf in call.leaves} - {"cpu"}
        trace = Trace(name, Tracer, self._home(devices), embed)
        tracers = iter(
            [self._input(trace, *pair) for pair in zip(call.leaves, pattern, strict=True)]
        )
        given: dict[Any, Any] = {
            slot: argument if slot in self._static else unflatten(argument, tracers)
            for slot, argument in call.arguments.items()
        }
        args = [given.pop(slot) for slot in list(given) if isinstance(slot, int)]
        with trace.activate():
            results, skeleton = flatten(self._function(*args, **given))
            for position, result in enumerate(results):
                trace.graph.output(f"out{position}", trace.lower(result))
        if trace.needs_numbers and pattern != call.rows:
            raise TracingError("the function uses a dynamic row count as a Python number")
        for state, update in trace.state_updates.items():
            trace.graph.update(trace.state_inputs[state], update)
        for item in trace.bound:
            if not isinstance(item, np.ndarray):
                devices.add((item.get() if isinstance(item, _native.Cell) else item).device)
        trace.device = self._home(devices)
        return trace, pattern, _native.map_leaves(trace.lower, skeleton)  # Refuses a State.

    @staticmethod
    def _input(trace: Trace, leaf: _Leaf, rows: int | str | None) -> Any:
        first = trace.graph.dim(rows) if isinstance(rows, str) else rows
        shape = (first, *leaf.shape[1:]) if leaf.shape else ()
        role = "donated" if leaf.is_donated else "argument"
        return trace.wrap(trace.input(leaf.name, leaf.dtype, shape, role=role, weak=leaf.is_weak))

    def _home(self, devices: set[str]) -> str:
        """Where the function runs, given where its device arrays and states are."""
        chosen = devices | ({self._device} if self._device else set())
        if len(chosen) > 1:
            raise ValueError(
                f"{getattr(self._function, '__name__', 'the function')} and its arrays and states "
                f"are on {' and '.join(sorted(chosen))}; put them on one device, with "
                "kiln.asarray(x, device=...) or kiln.State(x, device=...)"
            )
        return chosen.pop() if chosen else _native.device_name(None)

    def _options(self, device: str, **more: Any) -> _native.Options:
        return _native.Options(
            device,
            relaxed=bool(self._settings["relaxed"]),
            arch=self._settings["arch"],
            **more,
        )

    def _compile(
        self, call: _Call, trace: Trace, pattern: _rows.Pattern, results: Tree
    ) -> _Variant:
        key = None if trace.has_callbacks else f"{trace.graph.fingerprint()} {trace.device}"
        function = None
        if key in self._modules:
            try:
                function = _native.load_bytes(self._modules[key])
            except (_native.DeviceError, OSError):
                del self._modules[key]  # It is for another processor, or another version of Kiln.
        if function is None:
            examples = None
            if self._settings["tune"]:
                held = (x.get() if isinstance(x, _native.Cell) else x for x in trace.bound)
                examples = [_native.copy_to(x, trace.device) for x in (*call.arrays, *held)]
            options = self._options(trace.device, tune_on=examples)
            function = _native.compile(trace.graph, options, trace.annotate)
        bound = tuple(
            _native.copy_to(item, trace.device) if isinstance(item, np.ndarray) else item
            for item in trace.bound
        )
        self._latest = trace.graph
        return _Variant(pattern, function, trace.device, results, bound, _types_of(bound), key)


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> Jit: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    dynamic_argnums: int | Iterable[int] = (),
    relaxed: bool = False,
    arch: str = "",
    tune: bool = False,
    **unknown: Any,
) -> Any:
    """Compiles a NumPy function, when it is first called with each kind of arguments.

    device: where it runs; by default where its device arrays and states are, or KILN_DEVICE.
    static_argnums, static_argnames: arguments that stay Python values, and must be hashable.
    donate_argnums: arguments whose memory the results may take.
    dynamic_argnums: arguments whose row counts are dynamic from the first call.
    relaxed: allows fused multiply-adds and hoisted reciprocals.
    arch: what to compile for in place of this machine, such as "x86-64-v2" or "sm_90".
    tune: times several schedules on the first call's arguments, and caches the fastest.
    """
    if unknown:
        raise TypeError(f"kiln.jit has no option {next(iter(unknown))!r}")
    if function is not None and not callable(function):
        raise TypeError(f"kiln.jit takes a function, not {function!r}")
    decorate = functools.partial(
        Jit,
        device=device and str(device),
        static_argnums=_listed(static_argnums),
        static_argnames=_listed(static_argnames),
        donate_argnums=_listed(donate_argnums),
        dynamic_argnums=_listed(dynamic_argnums),
        relaxed=relaxed,
        arch=arch,
        tune=tune,
    )
    return decorate if function is None else decorate(function)


def traced(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function that adds to the trace, and if there is none, compiles it for this call."""
    return function(*args) if active() else jit(function)(*args)
