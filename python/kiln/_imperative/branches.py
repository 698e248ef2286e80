"""`if`, the conditional expression, `and`, `or`, `not` and chains of comparisons."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from kiln._imperative import effects, forms
from kiln._imperative.attempt import Variables, current_attempt
from kiln._imperative.forms import ANYTHING, Maybe, Unusable
from kiln._imperative.joins import Join, State, relation
from kiln._imperative.journal import UNBOUND, Place
from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, current
from kiln._tracing.views import Region

Block = Callable[[], Any]

_CONSTRUCT = "a branch on a traced value"


class UnusableError(refusals.TracingError):
    """A variable is read whose paths have nothing in common."""


def load(value: Any) -> Any:
    """What a variable holds, which a branch or loop may have left in doubt."""
    if type(value) is Unusable:
        raise UnusableError(refusals.PATHS.format(value.reason))
    if type(value) is not Maybe:
        return value
    if value.otherwise is UNBOUND:
        error: Exception = UnboundLocalError(f"{value.name} is read before it has been assigned")
    else:
        what = "is None" if value.otherwise is None else value.otherwise.meaning
        error = refusals.TracingError(refusals.PATHS.format(f"{value.name} {what} in this call"))
    effects.fail_unless(value.is_there, error)
    return value.value


def is_none(value: Any) -> Any:
    if type(value) is Maybe and value.otherwise is None:
        return negation(value.is_there)
    return load(value) is None


def truth(value: Any) -> Any:
    """A bool, or else a traced one."""
    if not isinstance(value, Traced):
        return bool(value)
    trace = current()
    item: Any = trace.array(value)
    if item.known is not None:
        # A flag has just two values, and each may as well have code of its own.
        if trace.attempt.plan.pins_conditions or trace.numbers.is_settled_by_flags(item.known):
            return bool(trace.numbers.pin(item.known))
        trace.attempt.could_pin = True
    if item.storage is not None:
        if item.storage.allocation.is_list:
            return truth(item.shape[0] > 0)
        if type(item.size) is int and item.size != 1:
            raise ValueError(refusals.AMBIGUOUS)
        item = item.reshape(())[()]
    if (constant := item.value.constant) is not None:
        return bool(constant)
    if item.known is None and item.value.is_size and trace.can_assume:
        if trace.attempt.plan.assumes_lengths:
            return not trace.is_one(item == 0)
        trace.attempt.could_assume = True
    return trace.wrap(trace.call("asarray", item, bool).value.weakened())


def negation(verdict: Any) -> Any:
    if type(verdict) is bool:
        return not verdict
    trace = current()
    return trace.wrap(trace.call("logical_not", verdict).value.weakened())


class _Side(NamedTuple):
    region: Region
    changes: State | None  # None if it raises.


class _Branch:
    """Both sides are traced, and then each is returned to, to give what both have turned out to."""

    def __init__(self, variables: Variables, extra: Sequence[Place]) -> None:
        self._trace = current()
        self._join = Join(self._trace.attempt, variables, extra)
        self._sides: list[_Side] = []

    def build(self, verdict: Any, blocks: Sequence[Block]) -> None:
        trace, join = self._trace, self._join
        turns = [functools.partial(self._run, block) for block in blocks]
        turns += [functools.partial(self._finish, side) for side in range(2)]
        trace.locate()
        origin = trace.graph.origin
        results = trace.graph.choose(trace.lower(verdict), turns)
        trace.graph.origin = origin
        join.store(join.unpack(results)[0])
        join.forget_unneeded()

    def _run(self, block: Block, _: Any) -> list[Value]:
        trace, failures = self._trace, list[Exception]()
        with trace.memory.region(_CONSTRUCT) as region:
            with trace.attempt.journal.frame(_CONSTRUCT, self._join.assigned) as frame:
                with effects.deferring_errors(failures):
                    block()
        self._join.learn_writes(region)
        self._sides.append(_Side(region, None if failures else self._join.needed(frame.changes)))
        return []

    def _state(self, side: _Side) -> State:
        if side.changes is None:
            return dict.fromkeys(self._join.forms, ANYTHING)
        return {place: side.changes.get(place, place.get()) for place in self._join.forms}

    def _finish(self, number: int, _: Any) -> list[Value]:
        join = self._join
        if number == 0:
            for place in [place for side in self._sides for place in side.changes or ()]:
                values = [
                    ANYTHING if side.changes is None else side.changes.get(place, place.get())
                    for side in self._sides
                ]
                join.set_form(place, forms.form_for(values, join.first_symbol))
            for side in self._sides:
                join.learn_links(self._state(side))
        with self._trace.memory.reopened(self._sides[number].region):
            return join.pack(self._state(self._sides[number]))


def branch(verdict: Any, first: Block, second: Block, variables: Variables) -> None:
    if type(verdict) is bool:
        (first if verdict else second)()
    else:
        _Branch(variables, ()).build(verdict, (first, second))


def choose(verdict: Any, first: Block, second: Block, variables: Variables | None = None) -> Any:
    if type(verdict) is bool:
        return first() if verdict else second()
    cell = CellType(ANYTHING)
    current().attempt.journal.note_birth(cell)
    result = Place(cell, name="this expression")
    blocks = (lambda: result.set(first())), (lambda: result.set(second()))
    _Branch(variables or Variables(), [result]).build(verdict, blocks)
    return load(result.get())


def both(first: Any, rest: Block) -> Any:
    return choose(truth(first), rest, lambda: first)


def either(first: Any, rest: Block) -> Any:
    return choose(truth(first), lambda: first, rest)


def _is(first: Any, second: Any) -> Any:
    """A variable that a branch or loop has assigned holds a stand-in for one of several objects."""
    attempt = current_attempt()
    if first is second or attempt is None:
        return first is second
    if all(map(_is_pythons_bool, (first, second))):
        return first == second
    views = [x.storage for x in (first, second) if isinstance(x, Traced) and x.storage]
    verdict: Any = False
    if len(views) == 2 and views[0].allocation is not views[1].allocation:
        verdict = relation(*views)
    elif type(first) is type(second) and all(map(attempt.journal.is_fixed, (first, second))):
        verdict = None
    if verdict is None:
        raise refusals.TracingError(refusals.IDENTITY)
    return truth(current().wrap(verdict)) if type(verdict) is Value else verdict


def _is_pythons_bool(item: Any) -> bool:
    if isinstance(item, Traced):
        return item.value.is_weak and item.value.dtype == bool
    return type(item) is bool


def _contains(item: Any, collection: Any) -> Any:
    if isinstance(collection, Iterator) and (attempt := current_attempt()):
        attempt.journal.will_use_up("takes items from an iterator", collection)
    if isinstance(collection, Traced) or (
        isinstance(item, Traced) and type(collection) is np.ndarray
    ):
        return truth((collection == item).any())
    if not isinstance(item, Traced) or type(collection) not in (tuple, list, set, frozenset):
        return item in collection
    tests = [truth(item == member) for member in collection]
    return truth(functools.reduce(operator.or_, tests, False))


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": _is,
    "IsNot": lambda first, second: negation(_is(first, second)),
    "In": _contains,
    "NotIn": lambda item, collection: negation(_contains(item, collection)),
}


def compare(left: Any, step: tuple[str, Block], *rest: tuple[str, Block]) -> Any:
    right = step[1]()
    result = _COMPARISONS[step[0]](left, right)
    return both(result, lambda: compare(right, *rest)) if rest else result
