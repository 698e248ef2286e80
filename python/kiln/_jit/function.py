"""kiln.jit: a function that is traced and compiled for each kind of arguments."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, overload

from kiln import _native
from kiln._jit import effects, plain
from kiln._jit.attempts import Attempts, Lessons
from kiln._jit.compiling import Compiler
from kiln._jit.guards import Watch
from kiln._jit.pickling import portable
from kiln._jit.recording import Recording, Subject
from kiln._jit.signature import Arguments, Call, Holding, Keywords, Parameters, adopt, listed
from kiln._jit.variants import MOST_REMEMBERED, Variant, Variants
from kiln._tracing.refusals import TracingError
from kiln._trees import flatten

# What the native call keeps for a signature: see python/native/dispatch.cc. The variant comes last.
Route = tuple[Any, ...]


class StepTime(NamedTuple):
    """One kernel, copy or library call, with its totals over one call of the function."""

    name: str
    runs: int
    seconds: float
    bytes: int


class Jit(_native.Dispatcher):
    """A function that kiln.jit compiles. Any number of threads may call it."""

    __module__ = "kiln"

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._settings = settings
        self._parameters = Parameters(function, settings)
        device = settings["device"] and _native.device_name(settings["device"])
        self._subject = Subject(function, self._parameters, device)
        self._compiler = Compiler(settings)
        self._variants = Variants(self._subject, self._compiler)
        self._routes: dict[Hashable, Route] = {}
        self._holding = Holding.NOTHING
        super().__init__(
            [slot for slot in self._parameters.static if isinstance(slot, int)],
            [slot for slot in self._parameters.static if isinstance(slot, str)],
            not settings.get("is_internal"),
        )

    def dump(self, *args: Any, emit: str = "ir", after: str = "", **keywords: Any) -> str:
        """What ir-dump shows: emit is "ir", "tree", "dot", "kernels", "source" or "plan".

        With "loops" it says how each `for` and `while` runs, and why.
        """
        trace = self._record_alone(args, keywords, embeds=False)[1].trace
        if emit == "loops":
            return trace.attempt.describe_loops()  # type: ignore[no-any-return]
        return _native.dump(trace.graph, self._compiler.options(trace.device), emit, after)

    def save(self, path: str | os.PathLike[str], /, *args: Any, **keywords: Any) -> list[str]:
        """Writes the module for such arguments to a .kmod file, for kiln.load or an app.

        Gives the names of the libraries, such as OpenBLAS, that the module needs to run.
        """
        return self._save(os.fspath(path), False, args, keywords)

    def save_named(self, name: str, /, *args: Any, **keywords: Any) -> list[str]:
        """The same, under a name in the cache."""
        return self._save(name, True, args, keywords)

    def profile(self, *args: Any, **keywords: Any) -> list[StepTime]:
        """Times each kernel of a call, as the best of ten. No argument or state changes."""
        call, variant = self._variant(args, keywords)
        if variant.device == "cpu" and not self._settings["tune"]:
            # The host would run all its kernels as one step.
            call, recording = self._record_alone(args, keywords, embeds=False)
            trace = recording.trace
            options = self._compiler.options(trace.device, overrides={"no_merging": 1})
            function = _native.compile(trace.graph, options, trace.annotate)
            variant = Variant(recording, function, call, self._subject.reads(call))
        inputs = [*call.arrays, *variant.bound]
        for position in variant.written:
            inputs[position] = _native.copy_to(inputs[position], variant.device)
        return [StepTime(*row) for row in variant.function.time_steps(inputs, 10)]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"kiln.jit({self._function!r})"

    def _repr_svg_(self) -> str | None:
        from kiln._jit.picture import picture  # It is slow to import.

        return picture(self._compiler.latest)

    def __reduce__(self) -> tuple[Any, ...]:
        state = portable(self._function, self), self._settings, self._compiler.portable()
        return Jit.__new__, (Jit,), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, settings, modules = state
        Jit.__init__(self, function, **settings)
        self._compiler.brought = modules

    def _watch(self, *args: Any) -> Watch:
        variant = self._variant(args, {})[1]
        return Watch(variant.guards if variant.is_reusable else None, variant.sources)

    # The native call comes to these five for whatever it cannot do itself.

    def _inline(self, args: Arguments, keywords: Keywords) -> Any:
        return plain.call_in_trace(self._subject, args, keywords)

    def _call_plainly(self, args: Arguments, keywords: Keywords) -> Any:
        return plain.call_untraced(self._subject, args, keywords)

    def _adopt(self, leaf: Any) -> Any:
        try:
            return adopt(leaf)
        except TypeError:
            return None  # `_call_slowly` holds it, or raises this again.

    def _call_slowly(
        self, args: Arguments, keywords: Keywords, key: Hashable = None, stale: Route | None = None
    ) -> Any:
        call, variant = self._variant(args, keywords, stale[-1] if stale else None)
        if len(self._routes) >= MOST_REMEMBERED:
            self._routes.clear()
        if key is not None and variant.is_reusable and not call.held:
            function = None if variant.has_effects else variant.function
            self._routes[key] = (
                variant.guards,
                function,
                variant.results,
                variant.bound,
                key,
                variant,
            )
        elif stale:
            self._routes.pop(key, None)
        return self._run(variant, args, keywords, call.given, call.arrays)

    def _call_with_effects(
        self, args: Arguments, keywords: Keywords, route: Route, leaves: list[Any] | None
    ) -> Any:
        """It gets the leaves if each is an array or a number as it stands."""
        given = flatten(self._parameters.tree(args, keywords))[0] if leaves is None else leaves
        if not route[-1].is_for(given):
            return self._call_slowly(args, keywords, route[-2])
        return self._run(route[-1], args, keywords, given, leaves or list(map(adopt, given)))

    def _run(
        self,
        variant: Variant,
        args: Arguments,
        keywords: Keywords,
        given: list[Any],
        arrays: list[Any],
    ) -> Any:
        """Calls a variant, or another if the arguments or their elements show that it is wrong."""
        merged: tuple[tuple[int, int], ...] = ()
        while variant.written and not self._settings.get("may_overlap"):
            merged, before = effects.shared_pairs(variant, given, arrays, merged), merged
            if merged == before:
                break
            variant = self._variant(args, keywords, merged=merged)[1]
        while True:
            try:
                tree = self._parameters.tree(args, keywords) if variant.edits else ()
                return effects.run(variant, tree, arrays)
            except ValueError as error:
                if variant.failures and (failed := re.match(r"failure (\d+)\.", str(error))):
                    raise effects.failure(variant.failures[int(failed[1])], error) from None
                if not (variant.assumed and (wrong := re.match(r"assumption (\d+)\.", str(error)))):
                    raise
            *kept, last = variant.assumed[: int(wrong[1]) + 1]
            variant = self._variant(args, keywords, merged=merged, assumed=(*kept, not last))[1]

    def _variant(
        self, args: Arguments, keywords: Keywords, stale: Variant | None = None, **known: Any
    ) -> tuple[Call, Variant]:
        with self._variants.lock():
            holding = self._holding
            while True:
                call = self._parameters.describe(args, keywords, holding)._replace(**known)
                if variant := self._variants.find(call, stale):
                    return call, variant
                reads = self._subject.reads(call)
                if reads.inspects_numbers and holding < Holding.NUMBERS:
                    holding = Holding.NUMBERS
                    continue
                try:
                    variant = self._variants.add(call, reads)
                except (TypeError, ValueError):
                    if (holding := self._holding_more(args, keywords, call, holding)) is None:
                        raise
                else:
                    self._holding = holding
                    return call, variant

    def _holding_more(
        self, args: Arguments, keywords: Keywords, call: Call, holding: Holding
    ) -> Any:
        """A gradient that is called by itself falls back on Python's values for the other ones."""
        levels = list(Holding)[holding + 1 :] if self._parameters.differentiated is not None else []
        describe = functools.partial(self._parameters.describe, args, keywords)
        return next((more for more in levels if len(describe(more).held) > len(call.held)), None)

    def _record_alone(
        self, args: Arguments, keywords: Keywords, embeds: bool
    ) -> tuple[Call, Recording]:
        call = self._parameters.describe(args, keywords, self._holding)
        reads = self._subject.reads(call)
        if reads.inspects_numbers:
            call = self._parameters.describe(args, keywords, max(self._holding, Holding.NUMBERS))
        pattern = self._variants.dynamic_pattern(call)
        recording = Attempts(self._subject, call, pattern, reads, (), embeds).record(Lessons())
        if embeds and reads.has_drawn():
            raise TracingError("a saved function would repeat NumPy's draws: use kiln.random")
        return call, recording

    def _save(self, where: str, is_name: bool, args: Arguments, keywords: Keywords) -> list[str]:
        recording = self._record_alone(args, keywords, embeds=True)[1]
        trace = recording.trace
        if trace.callbacks:
            raise ValueError("a function with a Python callback cannot be saved; it can be pickled")
        if recording.edits:
            raise ValueError("a saved function cannot change a list or dict: return a new one")
        targets = self._compiler.each_target(trace.device)
        libraries = _native.save(trace.graph, targets, trace.annotate, where, is_name)
        if libraries:
            _native.log(f"an app that loads {where} needs {' and '.join(libraries)}")
        return libraries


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
    arch: str | Iterable[str] = "",
    tune: bool = False,
    **unknown: Any,
) -> Any:
    """Compiles a NumPy function, when it is first called with each kind of arguments.

    device: where it runs; by default where its device arrays and states are, or KILN_DEVICE.
    static_argnums, static_argnames: arguments that stay Python values, and must be hashable.
    donate_argnums: arguments whose memory the results may take.
    dynamic_argnums: arguments whose row counts are dynamic from the first call.
    relaxed: allows fused multiply-adds and regrouped sums.
    arch: what to compile for in place of this machine, such as "x86-64-v2" or "sm_90". With a
        list, `save` writes code for each.
    tune: times several schedules on the first call's arguments, and caches the fastest.
    """
    if unknown:
        raise TypeError(f"kiln.jit has no option {next(iter(unknown))!r}")
    if function is not None and not callable(function):
        raise TypeError(f"kiln.jit takes a function, not {function!r}")
    architectures = listed(arch) or [""]
    if not all(isinstance(name, str) for name in architectures):
        raise TypeError(f"arch takes a name such as 'sm_90', or a list of names, not {arch!r}")
    decorate = functools.partial(
        Jit,
        device=device and str(device),
        static_argnums=listed(static_argnums),
        static_argnames=listed(static_argnames),
        donate_argnums=listed(donate_argnums),
        dynamic_argnums=listed(dynamic_argnums),
        relaxed=relaxed,
        arch=architectures,
        tune=tune,
    )
    return decorate if function is None else decorate(function)


def internal_jit(function: Callable[..., Any], **settings: Any) -> Jit:
    """For what has no plain form, and so is compiled under kiln.disable_jit too.

    differentiated: the positions of a gradient's variables; its other arguments may be anything.
    may_overlap: it reads all its arguments before it writes one, so they may share memory.
    """
    return Jit(function, **(jit().keywords | settings), is_internal=True)  # type: ignore[attr-defined]
