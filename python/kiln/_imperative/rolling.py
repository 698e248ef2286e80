"""A Python loop as a loop of the graph. Its body is traced until what it carries has settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kiln._imperative import effects, forms
from kiln._imperative.attempt import Variables, places_of
from kiln._imperative.forms import ANYTHING, Array, Form, Impossible, Maybe, Optional, Same, Scalar
from kiln._imperative.joins import Join, State
from kiln._imperative.journal import Mark, Place
from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, current
from kiln._tracing.views import Allocation

CONSTRUCT = "a compiled loop"
_MOST_TRACES = 50
_AS_BEFORE = Mark("has another type, as its loop made no trip,")


class _TraceAgain(BaseException):
    """It is no Exception, so that the user's code does not catch it."""


class MayStop(BaseException):
    """A loop that was taken to make all its trips has turned out to have a way out."""


class RolledLoop:
    def __init__(
        self,
        variables: Variables,
        extra: Sequence[Place],
        always_runs: bool,
        body: Callable[..., Any],
    ) -> None:
        """`body` is only looked at, for the names of the arrays that it can see."""
        self._trace = current()
        self._join = Join(self._trace.attempt, variables, extra)
        self._stop = variables.stop
        self._always_runs = always_runs
        self._body = body
        self._first: State = {}
        self._later: dict[Place, list[Any]] = {}  # What the traces so far have left in each.
        self._passed_on: set[Any] = set()  # The links that a trip leaves.
        self._dirty: set[Any] = set()  # The carried arrays with writes that others have not seen.
        self._last: State = {}
        self._makes_own = False  # Whether the containers that a trip leaves are its own.

    def count(self, count: Any, trip: Callable[[Any], Any]) -> str:
        """Gives the reason why the trips do not run in parallel, if there is one."""
        trace = self._trace
        is_inner = any(frame.construct == CONSTRUCT for frame in trace.attempt.journal.frames)

        def body(counter: Value, values: list[Value]) -> list[Value]:
            return self._trip(values, lambda: trip(trace.wrap(counter)))[1:]

        def build(first: list[Value]) -> list[Value]:
            if self._stop and type(self._join.forms.get(self._stop, Same(False))) is not Same:
                raise MayStop
            last, self._reason, self._culprit = trace.graph.for_loop(
                trace.lower(count), body, first, is_inner
            )
            return last

        self._settle(build)
        culprit = self._join.names()[self._culprit] if self._culprit >= 0 else ""
        return self._reason.replace("{}", self._name_of(culprit))

    def repeat(self, verdict: Any, trip: Callable[[], Any]) -> None:
        """`trip` gives whether there is another."""
        graph = self._trace.graph

        def body(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(self._trip(values[1:], trip))

        def build(first: list[Value]) -> list[Value]:
            start = (self._flag(verdict), *first)
            return list(graph.call("while_loop", lambda values: values[0], body, start)[1:])

        self._settle(build)

    def _flag(self, verdict: Any) -> Value:
        return forms.graph_value(forms.scalar_form([True]), verdict)

    def _settle(self, build: Callable[[list[Value]], list[Value]]) -> None:
        trace, join = self._trace, self._join
        for _ in range(_MOST_TRACES):
            trace.locate()
            first = {place: self._starting(place) for place in self._first}
            join.learn_links(first)
            try:
                last = build(join.pack(first))
            except _TraceAgain:
                continue
            links = self._passed_on if self._always_runs else None
            state, made = join.unpack(last, links, not (self._always_runs and self._makes_own))
            self._mark_dirty(made)
            for place, value in state.items():
                left = self._last[place]
                is_sure = left is not None and type(left) not in (Maybe, Mark, forms.Unusable)
                if type(value) is Maybe and self._always_runs and is_sure:
                    state[place] = value.value
            join.store(state)
            return join.forget_unneeded()
        raise refusals.TracingError(refusals.PATHS.format("what this loop carries keeps changing"))

    def _mark_dirty(self, made: dict[Any, Allocation]) -> None:
        for path in self._dirty & made.keys():
            self._trace.memory.assign(made[path], made[path].value)

    def _trip(self, values: Sequence[Value], run: Callable[[], Any]) -> list[Value]:
        """Gives what `run` does, as a flag, and then the next carries."""
        trace, join, failures = self._trace, self._join, list[Exception]()
        verdict, unknown = False, trace.memory.unknown
        with trace.memory.region(CONSTRUCT) as region:
            with trace.attempt.journal.frame(CONSTRUCT, join.assigned) as frame:
                state, made = join.unpack(values)
                self._mark_dirty(made)
                join.store({place: self._at_start(place, x) for place, x in state.items()})
                if self._always_runs:
                    verdict = run()
                else:
                    with effects.deferring_errors(failures):
                        verdict = run()
            changes = {} if failures else join.needed(frame.changes)
            self._last = {
                p: changes.get(p, state[p] if failures else p.get()) for p in state
            } | changes
            has_grown = self._learn(made)
            self._makes_own = has_grown or join.has_own_containers(self._last, frame)
            kept = {view.allocation for view in join.views(self._last).values() if not view.parent}
            results = [] if has_grown else join.pack(self._last)
            trace.memory.settle(kept & set(made.values()))
            if join.learn_writes(region) or has_grown or trace.memory.unknown != unknown:
                raise _TraceAgain
            results[len(results) - len(join.written) :] = [x.current() for x in join.written]
            return [self._flag(False if verdict is None else verdict), *results]

    def _at_start(self, place: Place, value: Any) -> Any:
        if type(value) is not Maybe or value.otherwise is not _AS_BEFORE:
            return value
        first, later = forms.describe(self._first[place]), forms.describe(value.value)
        return forms.Unusable(f"{place.name} is {first} before the loop and {later} after a trip")

    def _learn(self, made: dict[Any, Allocation]) -> bool:
        """Whether the trip has left something that the loop does not carry yet."""
        join, has_grown = self._join, False
        for place, value in self._last.items():
            self._first.setdefault(place, place.get())
            self._later.setdefault(place, []).append(value)
            has_grown |= join.set_form(place, self._form_of(place))
        has_grown |= join.learn_links(self._last)
        self._passed_on |= join.links_in(self._last).keys()
        carried = set(made.values())
        dirty = {
            path
            for path, view in join.views(self._last).items()
            if view.allocation in carried
            and view.allocation.written_at
            and view.allocation.suspects
        }
        has_grown |= not dirty <= self._dirty
        self._dirty |= dirty
        return has_grown

    def _form_of(self, place: Place) -> Form:
        """If the first value does not fit the later ones, no trip may read it."""
        first, later, symbol = self._first[place], self._later[place], self._join.first_symbol
        form, own = (
            forms.form_for([first, *later], symbol),
            forms.form_for([*later, ANYTHING], symbol),
        )
        # A wider first value would make the later trips compute in a wider type than they do.
        is_narrowed = (
            isinstance(own, Scalar) and not own.is_weak and isinstance(form, Scalar) and form != own
        )
        if not (is_narrowed or isinstance(form, Impossible)) or isinstance(
            own, Impossible | Optional
        ):
            return form
        # A sum of arrays that starts from 0 is an array even if it has no terms.
        is_sum = isinstance(own, Array) and type(first) in (int, float) and first == 0
        return own if is_sum and not self._always_runs else Optional(own, _AS_BEFORE)

    def _starting(self, place: Place) -> Any:
        form, first = self._join.forms[place], self._first[place]
        if isinstance(form, Optional) and form.otherwise is _AS_BEFORE:
            return _AS_BEFORE
        return ANYTHING if isinstance(form, Array) and type(first) in (int, float) else first

    def _name_of(self, culprit: str | Allocation) -> str:
        if isinstance(culprit, str):
            return culprit
        for place in places_of(self._body):
            value = place.get()
            if isinstance(value, Traced) and value.storage and value.storage.allocation is culprit:
                return place.name
        return "an array"
