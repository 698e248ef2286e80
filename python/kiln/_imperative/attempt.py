"""One run of a function on tracers, and what earlier runs have shown it to need."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType

from kiln._imperative.journal import Journal, Place
from kiln._tracing.trace import active

Site = tuple[str, int, int, int]  # A file, a line and two columns.


@dataclass
class Plan:
    traced_arrays: set[Hashable] = field(default_factory=set)  # Where NumPy's become traced ones.
    pinned: set[int] = field(default_factory=set)  # The arguments that are compiled in.
    pins_conditions: bool = False  # Whether an `if` on a number argument compiles that in.
    unrolls: bool = False  # Whether each loop that is not very long runs in Python.
    assumes_lengths: bool = False  # Whether an `if` on a length from data assumes its answer.
    printed: int = 0  # The most calls of `print` that one attempt at this call has made.

    def copy(self) -> Plan:
        flags = self.pins_conditions, self.unrolls, self.assumes_lengths
        return Plan(set(self.traced_arrays), set(self.pinned), *flags)


class Attempt:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.journal = Journal()
        self.loops: dict[Site, str] = {}  # How each runs, and why.
        self.must_unroll: dict[Site, str] = {}
        self.could_unroll = False  # Whether Plan.unrolls would change anything.
        self.could_pin = False  # The same for Plan.pins_conditions.
        self.could_assume = False  # And for Plan.assumes_lengths.
        self.plain_trips = 0  # How many have met nothing traced.
        self.copies = 1  # Of the code in hand, by the loops around it that are unrolled.
        self.shown: set[int] = set()  # The placeholders for traced values that were printed.
        self._prints = 0

    def is_new_print(self) -> bool:
        self._prints += 1
        is_new = self._prints > self.plan.printed
        self.plan.printed += is_new
        return is_new

    def describe_loops(self) -> str:
        lines = (
            f"{os.path.basename(file)}:{line}: {linecache.getline(file, line).strip()}\n    {how}\n"
            for (file, line, *_), how in sorted(self.loops.items())
        )
        return "".join(lines)


def current_attempt() -> Attempt | None:
    """None if rewritten code has outlived its trace, as a block of a lazy generator can."""
    trace = active()
    attempt: Attempt | None = trace and trace.attempt  # type: ignore[assignment]
    return attempt


def places_of(closure: Callable[[], object]) -> list[Place]:
    """The variables that a function can see."""
    assert isinstance(closure, FunctionType)
    pairs = zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)
    return [Place(cell, name=_shown(name)) for name, cell in pairs]


def _shown(name: str) -> str:
    return "the result" if name.startswith("<") else f"`{name}`"


class Variables:
    """Those that a construct assigns, those of them that are needed, and a loop's flag to stop."""

    __slots__ = ("_closures",)

    def __init__(self, *closures: Callable[[], object]) -> None:
        self._closures = closures or (lambda: (),) * 3

    @property
    def assigned(self) -> list[Place]:
        return places_of(self._closures[0])

    @property
    def needed(self) -> list[Place]:
        return places_of(self._closures[1])

    @property
    def stop(self) -> Place | None:
        return next(iter(places_of(self._closures[2])), None)
