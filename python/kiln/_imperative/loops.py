"""`for` and `while`: which run in Python, trip by trip, and which become loops of the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sized
from types import CellType, FunctionType
from typing import Any

from kiln import _native
from kiln._imperative import branches, effects, iterables
from kiln._imperative.attempt import Attempt, Site, Variables, current_attempt, places_of
from kiln._imperative.branches import UnusableError, load, negation, truth
from kiln._imperative.forms import Maybe
from kiln._imperative.iterables import Nest, Trips
from kiln._imperative.journal import Place
from kiln._imperative.rolling import MayStop, RolledLoop
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, current

# Trips, copies of one statement, and operations. Unrolled, so short a loop fuses from trip to trip.
_MOST_UNROLLED, _MOST_COPIES, _MOST_UNROLLED_OPERATIONS = 8, 32, 400
# Trips that meet nothing traced. They stay in Python, so that their results stay Python's.
_MOST_PLAIN_TRIPS = 10_000
# Trips, without and with traced values, that are unrolled if the function needs that.
_MOST_NEEDED_TRIPS = 1_000_000, 10_000
# Trips that may go ahead of a loop, to give its variables the types that they then keep.
_MOST_PEELED = 2


def _can_see_tracer(item: Any, depth: int = 3) -> bool:
    if isinstance(item, Traced | Maybe | _native.Array | _native.StateCell):
        return True
    if depth == 0 or isinstance(item, type | str):
        return False
    if isinstance(item, FunctionType):
        parts: Any = [place.get() for place in places_of(item)]
    elif isinstance(item, tuple | list):
        parts = item[:16]
    else:
        parts = (item if isinstance(item, dict) else getattr(item, "__dict__", {})).values()
    return any(_can_see_tracer(part, depth - 1) for part in parts if type(part) is not type(math))


class _Loop:
    """Before each trip in Python, it considers rolling all that are left."""

    def __init__(
        self, attempt: Attempt, body: Any, variables: Variables, site: Site, catches: bool
    ):
        self._trace, self._attempt = current(), attempt
        self._body, self._variables, self._site = body, variables, site
        self._stop = variables.stop
        self._reason = "it catches exceptions" if catches else attempt.must_unroll.get(site, "")
        self._is_traced = False  # Whether its trips are known to use traced values.
        self._peeled = self._operations = self._done = 0

    def _goes_on(self) -> Any:
        return True if self._stop is None else negation(truth(load(self._stop.get())))

    def _step(self, verdict: Any, trip: Callable[[], Any], copies: Any) -> None:
        attempt, before, outer = self._attempt, self._trace.operations, self._attempt.copies
        attempt.copies *= min(copies, _MOST_COPIES)
        try:
            branches.branch(verdict, trip, lambda: None, self._variables)
        finally:
            attempt.copies = outer
        self._operations = self._trace.operations - before
        self._is_traced |= self._operations > 0
        attempt.plain_trips += self._operations == 0
        self._done += 1

    def _should_roll(self, left: Any, sources: Any) -> bool:
        """`left` is the number of trips, or None if that is not known."""
        attempt = self._attempt
        if self._reason:
            return False
        is_short = (
            left is not None and left <= _MOST_UNROLLED and left * attempt.copies <= _MOST_COPIES
        )
        if (left is not None and left <= 1) or (
            is_short and left * self._operations <= _MOST_UNROLLED_OPERATIONS
        ):
            return False
        if self._done == 0:
            self._is_traced = _can_see_tracer(sources, 4)
        expected = self._done if left is None or left is math.inf else left
        if (
            not self._is_traced
            and attempt.plain_trips + (left is not None and expected) <= _MOST_PLAIN_TRIPS
        ):
            return False
        if expected <= _MOST_NEEDED_TRIPS[self._is_traced]:
            attempt.could_unroll = True
            if attempt.plan.unrolls:
                self._reason = "Python needs a value that it computes" if left is not None else ""
                return False
        return True

    def _try_rolling(self, roll: Callable[[], str], is_needed: bool) -> bool:
        """False if the next trip must run in Python. A loop that `is_needed` has no other way."""
        refused, draws = len(self._trace.refusals), self._trace.surroundings.draws()
        try:
            reason = roll()
        except _native.InternalError:
            raise
        except Exception as error:
            written = error.array if isinstance(error, refusals.NumPyWritten) else None
            is_local = written is not None and self._attempt.journal.site_of(written)
            can_peel = isinstance(error, UnusableError) and self._peeled < _MOST_PEELED
            is_spent = self._attempt.journal.is_spent or self._trace.surroundings.draws() != draws
            if is_local or is_spent or (is_needed and not can_peel):
                raise
            del self._trace.refusals[refused:]
            self._peeled += 1
            self._reason = "" if can_peel else str(error).partition("\n")[0]
            return False
        self._attempt.loops[self._site] = f"serial: {reason}" if reason else "parallel"
        return True

    def _require_trip(self, verdict: Any) -> None:
        fault = "a variable has another type before this loop than after a trip, and it made none"
        effects.fail_unless(verdict, refusals.TracingError(refusals.PATHS.format(fault)))

    def _finish(self) -> None:
        if self._reason:
            self._attempt.must_unroll[self._site] = self._reason
        if self._is_traced or self._site not in self._attempt.loops:
            how = f"unrolled: {self._reason or 'it is short'}"
            self._attempt.loops[self._site] = how if self._is_traced else "run while tracing"
        if self._reason and self._is_traced and self._done > _MOST_UNROLLED:
            _native.log(f"line {self._site[1]} of {self._site[0]} is unrolled: {self._reason}")

    def _roll_while(self, verdict: Any, trip: Callable[[], Any], *extra: Place) -> str:
        RolledLoop(self._variables, extra, verdict is True, self._body).repeat(verdict, trip)
        return "its trips decide when it ends"


class _While(_Loop):
    def run(self, test: Callable[[], Any]) -> None:
        def verdict() -> Any:
            return branches.choose(self._goes_on(), test, lambda: False, self._variables)

        def trip() -> Any:
            self._body()
            return verdict()

        while (goes_on := verdict()) is not False:
            is_needed = goes_on is not True
            if is_needed or self._should_roll(None, (self._body, test)):
                if self._try_rolling(lambda: self._roll_while(goes_on, trip), is_needed):  # noqa: B023
                    return
            if is_needed:
                self._require_trip(goes_on)
            self._step(True, self._body, 1)
        self._finish()


class _For(_Loop):
    def run(self, iterable: Any) -> None:
        trips = iterables.trips_of(iterable)
        if trips is not None and isinstance(trips.count, Traced):
            return self._run_traced(trips)
        if trips is None:
            self._reason = f"it goes over a {type(iterable).__name__}"
        items = iter(iterables.consumed(iterable))
        left: Any = trips.count if trips else 1
        while (goes_on := self._goes_on()) is not False:
            is_needed = goes_on is not True and (
                left is math.inf or not (trips or isinstance(iterable, Sized))
            )
            if is_needed and trips is None:
                raise refusals.TracingError(refusals.LAZY_BREAK)
            if trips and (is_needed or self._should_roll(left, (self._body, iterable))):
                if self._try_rolling(lambda: self._roll(trips, goes_on), is_needed):  # noqa: B023
                    return
            item = next(items, items)
            if item is items:
                break
            self._step(goes_on, lambda: self._body(item), trips.count if trips else 1)  # noqa: B023
            left = left if left is math.inf else left - 1
        self._finish()

    def _run_traced(self, trips: Trips) -> None:
        while not self._try_rolling(lambda: self._roll(trips, self._goes_on()), True):
            self._require_trip(trips.count > self._done)
            self._step(self._goes_on(), lambda: self._body(trips.item(self._done)), 1)

    def _roll(self, trips: Trips, goes_on: Any) -> str:
        first = self._done
        if goes_on is True and trips.count is not math.inf:
            count = trips.count - first if first else trips.count
            loop = RolledLoop(self._variables, (), truth(count > 0) is True, self._body)
            try:
                return loop.count(
                    count, lambda i: self._body(trips.item(i + first if first else i))
                )
            except MayStop:
                pass
        position = Place(CellType(first), name="the counter")
        self._attempt.journal.note_birth(position.holder)

        def has_more() -> Any:
            return trips.count is math.inf or truth(position.get() < trips.count)

        def trip() -> Any:
            self._body(trips.item(position.get()))
            position.set(position.get() + 1)
            return branches.both(self._goes_on(), has_more)

        self._roll_while(branches.both(goes_on, has_more), trip, position)
        return "it may end early"


def _site(body: Any, position: tuple[int, int, int]) -> Site:
    return body.__code__.co_filename, *position


def loop_while(
    test: Callable[[], Any], body: Any, variables: Variables, position: Any, catches: bool
) -> None:
    attempt = current_attempt()
    assert attempt is not None
    _While(attempt, body, variables, _site(body, position), catches).run(test)


def loop_over(
    iterable: Any, body: Any, variables: Variables, position: Any, catches: bool, users: Any = None
) -> None:
    """`users` is the function of the user's that a body of Kiln's own calls."""
    attempt = current_attempt()
    assert attempt is not None
    site = _site(users or body, position)

    def over(parts: Any, outer: tuple[Any, ...]) -> None:
        def trip(item: Any) -> None:
            over(parts[1:], (*outer, item)) if len(parts) > 1 else body((*outer, item))

        _For(attempt, trip, variables, (*site[:3], site[3] + len(outer)), catches).run(parts[0])

    if type(iterable) is Nest and iterable.parts:
        over(iterable.parts, ())
    else:
        _For(attempt, body, variables, site, catches).run(iterable)
