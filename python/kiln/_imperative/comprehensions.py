"""Comprehensions that are summed or made an array, and so can be loops with no list."""

from typing import Any

import numpy as np

from kiln._imperative import iterables
from kiln._imperative.attempt import Variables, current_attempt
from kiln._imperative.branches import load
from kiln._imperative.calls import callee
from kiln._imperative.loops import loop_over
from kiln._imperative.subscripts import has_tracer
from kiln._tracing.refusals import TracingError
from kiln._tracing.trace import Traced, call, current


def total(iterable: Any, term: Any, position: Any) -> Any:
    """`sum` of a comprehension."""
    attempt = current_attempt()
    is_counted = attempt and iterables.trips_of(iterable) is not None
    if attempt is None or not is_counted:
        return sum(map(term, iterables.consumed(iterable)))
    # Python adds floats with more care than `+` does, so those stay its own while they can.
    plain: list[Any] = []
    result: Any = 0

    def add(item: Any) -> None:
        nonlocal result
        value = term(item)
        if len(attempt.journal.frames) == depth and not isinstance(value, Traced):
            plain.append(value)
        else:
            result = result + value

    depth = len(attempt.journal.frames)
    variables = Variables(lambda: result, lambda: result, lambda: ())
    loop_over(iterable, add, variables, position, False, term)
    result = load(result)
    return sum(plain) if type(result) is int and result == 0 else sum(plain, result)


def stacked(function: Any, iterable: Any, term: Any, position: Any) -> Any:
    """`function` of a list of terms. The first term says what the others of a loop must be like."""
    attempt = current_attempt()
    trips = attempt and iterables.trips_of(iterable)
    is_stack = any(function is other for other in (np.array, np.asarray, np.stack))
    if not (attempt and trips and is_stack and type(trips.count) is int and trips.count):
        return callee(function)([term(item) for item in iterables.consumed(iterable)])
    items = iter(trips)
    rows = [term(next(items))]
    like = call("asarray", rows[0]) if has_tracer(rows) else None
    if like is None or not all(type(length) is int for length in like.shape):
        return callee(function)(rows + [term(item) for item in items])
    depth = len(attempt.journal.frames)
    rest = current().allocate(call("zeros", (trips.count, *like.shape), like.dtype).value)

    def add(i: Any) -> None:
        value = term(trips.item(i))
        if len(attempt.journal.frames) == depth:
            return rows.append(value)
        # A list would show each array as it is at the end.
        view = value.storage if isinstance(value, Traced) else None
        is_written = view is not None and view.allocation in current().memory.regions[-1].written
        row = call("asarray", value)
        if is_written or row.value.dtype != like.dtype or repr(row.shape) != repr(like.shape):
            raise TracingError("its items change, or differ in shape or type")
        rest[i] = row

    loop_over(range(1, trips.count), add, Variables(), position, False, term)
    first = callee(function)(rows)
    return first if len(rows) == trips.count else np.concatenate([first, rest[len(rows) :]])
