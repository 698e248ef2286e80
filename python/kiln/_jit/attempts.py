"""Tracing a function again, until what it needs is known.

A first trace keeps all that it can out of Python's hands. If that fails, the function's changes to
Python's objects are undone, and the next leaves it more: the values of arguments, or its loops.
"""

import copy
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from kiln import _native
from kiln._dtypes import NUMBERS
from kiln._imperative.attempt import Attempt, Plan
from kiln._jit.reads import Reads
from kiln._jit.recording import Recording, Subject
from kiln._jit.rows import Pattern
from kiln._jit.signature import Call
from kiln._tracing.constants import History
from kiln._tracing.numbers import Numbers
from kiln._tracing.refusals import NO_RETRY, NumPyWritten


def numbers_in(call: Call) -> dict[int, Any]:
    """The arguments that Python could be given as they are, by their positions."""
    pairs = enumerate(call.given)
    return {i: x for i, x in pairs if type(x) in NUMBERS or issubclass(type(x), np.integer)}


class Lessons:
    """What the traces for one kind of arguments have shown."""

    def __init__(self) -> None:
        self.plan = Plan()
        self.constants: dict[Hashable, History] = defaultdict(History)


class Attempts:
    def __init__(
        self,
        subject: Subject,
        call: Call,
        pattern: Pattern,
        reads: Reads,
        loose: Collection[int] = (),
        embeds: bool = False,
    ) -> None:
        """The arguments that are `loose` are compiled in only where nothing else will do."""
        self._subject, self._call, self._pattern, self._reads = subject, call, pattern, reads
        self._given = numbers_in(call)
        self._loose = loose
        self._embeds = embeds

    def record(self, lessons: Lessons) -> Recording:
        plan = lessons.plan.copy()
        plan.pinned -= set(self._loose)
        kinds = None
        while True:
            attempt = Attempt(plan)
            numbers = Numbers(self._given, plan.pinned, self._loose)
            key = self._pattern, tuple((i, repr(self._given[i])) for i in sorted(plan.pinned))
            history = copy.deepcopy(lessons.constants[key])
            history.kinds = history.kinds if kinds is None else kinds
            try:
                recording = self._subject.record(
                    self._call, self._pattern, self._reads, history, self._embeds, attempt, numbers
                )
            except _native.InternalError:
                raise
            except Exception as error:
                if not self._learn(error, attempt, numbers, history):
                    raise
                if not self._undo(attempt):
                    error.add_note(NO_RETRY)
                    raise
                kinds = history.kinds
                continue
            # Code that used an argument before it was pinned is better made again.
            is_mixed = bool(numbers.used & numbers.pinned)
            plan.pinned = numbers.pinned
            if not (is_mixed and self._can_repeat(attempt) and self._undo(attempt)):
                lessons.plan, lessons.constants[key] = plan, history
                return recording

    def _learn(
        self, error: Exception, attempt: Attempt, numbers: Numbers, history: History
    ) -> bool:
        """Changes the plan, or the history, if there is anything else to try."""
        plan = attempt.plan
        if isinstance(error, NumPyWritten) and error.array is not None:
            site = attempt.journal.site_of(error.array)
            if site is not None and site not in plan.traced_arrays:
                plan.traced_arrays.add(site)
                return True
        if not isinstance(error, TypeError | ValueError | LookupError):
            return False
        # A constant that became an input may be one that a size depends on.
        if history.compile_more_in():
            return True
        if self._loose or self._pattern != self._call.rows:  # Fixed sizes come next.
            return False
        integers = {i for i, number in self._given.items() if type(number) is not float}
        if not integers | numbers.pinned <= plan.pinned:
            plan.pinned |= integers | numbers.pinned
        elif attempt.could_pin and not plan.pins_conditions:
            plan.pins_conditions = True
        elif attempt.could_unroll and not plan.unrolls:
            plan.unrolls, plan.traced_arrays = True, set()
        elif attempt.could_assume and not plan.assumes_lengths:
            plan.assumes_lengths = True
        else:
            return False
        return True

    def _can_repeat(self, attempt: Attempt) -> bool:
        """Without undoing anything that the first trace would have to keep."""
        reads = self._reads
        is_changed = attempt.journal.is_spent or reads.has_drawn() or reads.unchecked
        return not is_changed and reads.guards.all_hold()

    def _undo(self, attempt: Attempt) -> bool:
        """False if the function would not find all as it did."""
        if attempt.journal.is_spent:
            return False
        attempt.journal.undo_all()
        return self._reads.undraw() and self._reads.guards.all_hold()
