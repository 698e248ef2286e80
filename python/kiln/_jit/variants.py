"""The compiled forms of one function, and the choice among them."""

import os
import threading
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kiln import _native
from kiln._jit import rows
from kiln._jit.attempts import Attempts, Lessons, numbers_in
from kiln._jit.compiling import Compiler
from kiln._jit.guards import Guard
from kiln._jit.known_objects import ATOMS
from kiln._jit.reads import Reads
from kiln._jit.recording import Recording, Subject
from kiln._jit.signature import Call
from kiln._tracing.constants import Snapshot
from kiln._trees import Tree

# A function that has met more kinds of arguments than this forgets them, and starts again.
MOST_REMEMBERED = 1024
# For the same arguments, this many variants stay for other values of what the function reads.
_MOST_STALE = 3


def _types_of(bound: Iterable[Any]) -> list[Hashable]:
    arrays = (item.get() for item in bound if isinstance(item, _native.StateCell))
    return [(array.dtype, array.shape, array.device) for array in arrays]


def _is_same(first: Any, second: Any) -> bool:
    is_atom = type(first) is type(second) and type(first) in ATOMS - {object}
    return first is second or (is_atom and repr(first) == repr(second))


class Variant:
    def __init__(
        self, recording: Recording, function: _native.Function, call: Call, reads: Reads
    ) -> None:
        trace = recording.trace
        self.function = function
        self.input_names = [port.name for port in function.inputs] if recording.written else []
        self.device = trace.device
        self.pattern = recording.pattern
        self.results: Tree = recording.results
        self.edits = recording.edits
        self.written = recording.written
        self.assumed = tuple(trace.assumed)
        self.failures = trace.failures
        self.pinned = {i: trace.numbers.given[i] for i in sorted(trace.numbers.pinned)}
        self.held = list(call.held.values())
        self.sources = [source for source, _ in trace.bound]
        self.bound = tuple(x.on(self.device) if type(x) is Snapshot else x for x in self.sources)
        self.bound_types = _types_of(self.bound)
        self.read_arrays = [*reads.guards.arrays, *trace.read_at_once]
        self.has_costly_guards = reads.guards.are_costly
        for array in trace.read_at_once:
            reads.guards.attribute(array, "_version", array._version)
        self.guards: tuple[Guard, ...] = reads.guards.packed()
        self.is_reusable = True

    @property
    def has_effects(self) -> bool:
        return bool(self.written or self.edits or self.assumed or self.failures or self.pinned)

    def is_for(self, given: Sequence[Any]) -> bool:
        """Whether the arguments that it has compiled in are the same."""
        return all(
            type(given[i]) is type(value) and repr(given[i]) == repr(value)
            for i, value in self.pinned.items()
        )

    def suits(self, call: Call, smallest: int) -> bool:
        """But for its guards."""
        return (
            rows.fits(self.pattern, call.rows, smallest)
            and self.is_for(call.given)
            and self.assumed[: len(call.assumed)] == call.assumed
            and all(map(_is_same, self.held, call.held.values()))
            and self.bound_types == _types_of(self.bound)
        )


@dataclass
class Family:
    """The variants for calls that differ only in their row counts, the latest last."""

    variants: list[Variant] = field(default_factory=list)
    met: list[rows.Rows] = field(default_factory=list)
    lessons: Lessons = field(default_factory=Lessons)
    values: dict[int, set[str]] = field(default_factory=dict)  # Of each pinned argument.
    needs_values: bool = False
    needs_numbers: bool = False
    has_side_effects: bool = False  # Then a trace is not repeated just to try something.

    def add(self, variant: Variant) -> None:
        for position, value in variant.pinned.items():
            seen = self.values.setdefault(position, set())
            seen |= {repr(value)} if len(seen) < rows.SIZES_BEFORE_DYNAMIC else set()
        key = variant.pattern, variant.pinned
        alike = [old for old in self.variants if (old.pattern, old.pinned) == key]
        kept = [old for old in alike if old.is_reusable and not old.has_costly_guards]
        dropped = set(alike) - set(kept[-_MOST_STALE:])
        self.variants = [old for old in self.variants[-MOST_REMEMBERED:] if old not in dropped]
        self.variants.append(variant)

    def changing(self, call: Call) -> set[int]:
        """The pinned arguments that keep changing, as row counts do before they become dynamic."""
        return {
            position
            for position, value in numbers_in(call).items()
            if len(seen := self.values.get(position, ())) >= rows.SIZES_BEFORE_DYNAMIC
            and repr(value) not in seen
            and not self.needs_values
        }


class Variants:
    def __init__(self, subject: Subject, compiler: Compiler) -> None:
        self._subject = subject
        self._compiler = compiler
        self._families: dict[Hashable, Family] = {}
        self._locks: dict[int, threading.RLock] = {}  # By process: a child must not inherit one.

    def _family(self, call: Call) -> Family:
        if len(self._families) >= MOST_REMEMBERED:
            self._families.clear()
        return self._families.setdefault(self._subject.parameters.key(call), Family())

    def find(self, call: Call, stale: Variant | None) -> Variant | None:
        smallest = 0 if self._subject.parameters.dynamic else 2
        for variant in reversed(self._family(call).variants):
            is_usable = variant is not stale and variant.is_reusable
            if is_usable and variant.suits(call, smallest) and _native.unchanged(variant.guards):
                return variant
        return None

    def lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def pattern(self, call: Call) -> rows.Pattern:
        """Which row counts a module for this call would leave dynamic."""
        family = self._family(call)
        if self._subject.parameters.dynamic:
            groups = (leaf.shape[:1] if leaf.is_dynamic else None for leaf in call.leaves)
            return rows.pattern_of(call.rows, groups)
        fitting = (
            v.pattern for v in reversed(family.variants) if rows.fits(v.pattern, call.rows, 2)
        )
        return next(fitting, None) or rows.generalize(family.met, call.rows)

    def dynamic_pattern(self, call: Call) -> rows.Pattern:
        """The same for a saved module, which is dynamic if any variant for such calls is."""
        if self._subject.parameters.dynamic:
            return self.pattern(call)
        patterns = (variant.pattern for variant in reversed(self._family(call).variants))
        dynamic = (p for p in patterns if p != call.rows and rows.fits(p, call.rows, 0))
        return next(dynamic, call.rows)

    def add(self, call: Call, reads: Reads) -> Variant:
        family = self._family(call)
        pattern = self.pattern(call)
        is_fixed = family.needs_numbers or family.has_side_effects or reads.inspects_numbers
        variant, loose = None, set() if family.has_side_effects else family.changing(call)
        if is_fixed:
            pattern = call.rows
        if pattern != call.rows or loose:
            try:
                variant = self._build(call, pattern, reads, family, loose)
            except _native.InternalError:
                raise
            except Exception as error:
                # If the fault is not the dim's, the trace with numbers raises it again.
                _native.log(f"{self._subject.name} keeps its sizes fixed: {error}")
        if variant is None:
            variant = self._build(call, call.rows, reads, family, ())
            family.needs_numbers |= pattern != call.rows
            family.needs_values |= bool(loose)
        family.add(variant)
        if call.rows not in family.met:
            family.met = [*family.met[-MOST_REMEMBERED:], call.rows]
        return variant

    def _build(
        self,
        call: Call,
        pattern: rows.Pattern,
        reads: Reads,
        family: Family,
        loose: Collection[int],
    ) -> Variant:
        recording = Attempts(self._subject, call, pattern, reads, loose).record(family.lessons)
        is_changed = reads.has_drawn() or not reads.guards.cheap_ones_hold()
        if callbacks := recording.trace.callbacks:
            reads = self._subject.reads(call, {getattr(f, "__code__", f) for f in callbacks})
        variant = Variant(recording, self._compiler.compile(recording.trace, call), call, reads)
        family.has_side_effects = is_changed
        for array in reads.guards.arrays if reads.guards.are_costly else ():
            name = reads.name_of(array, "an array")
            _native.log(
                f"{self._subject.name} checks {name}, of {array.nbytes} bytes, at each call"
            )
        if is_changed or reads.unchecked:
            variant.is_reusable = False
            reason = "changed what it reads" if is_changed else f"reads {reads.unchecked}"
            _native.log(f"{self._subject.name} will be traced again, as it {reason}")
        return variant
