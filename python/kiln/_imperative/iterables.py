"""What a `for` goes over, as a number of trips and the item of each, so that it can be rolled."""

import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiln import _native
from kiln._imperative import branches, builtin_functions, effects, subscripts
from kiln._imperative.attempt import current_attempt
from kiln._tracing.trace import Traced, current


@dataclass
class Trips:
    count: Any  # An int, a traced one that may be negative, or infinity.
    item: Callable[[Any], Any]
    items: Callable[[], Iterable[Any]]  # Python's own way, for a count that is not traced.
    is_range: bool = False

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items())


def _counted(count: Any, item: Callable[[Any], Any], is_range: bool = False) -> Trips:
    return Trips(count, item, lambda: map(item, range(count)), is_range)


def trips_of(iterable: Any) -> Trips | None:
    if type(iterable) is Trips:
        return iterable
    if type(iterable) is range:
        if max(map(abs, (iterable.start, iterable.stop, iterable.step))) >= 2**62:
            return None
        item = functools.partial(_position, iterable.start, iterable.step)
        return Trips(len(iterable), item, lambda: iterable)
    if isinstance(iterable, _native.Array):
        iterable = current().array(iterable)
    is_array = isinstance(iterable, Traced) or type(iterable) is np.ndarray
    if (is_array and iterable.ndim > 0) or subscripts.is_list_of_numbers(iterable):
        count = iterable.shape[0] if is_array else len(iterable)
        return Trips(count, lambda i: subscripts.indexed(iterable)[i], lambda: iterable)
    return None


def _position(start: Any, step: Any, trip: Any) -> Any:
    """It lies within the range, and so needs no check for overflow."""
    if not any(isinstance(x, Traced) and not x.value.is_size for x in (start, step, trip)):
        return start + trip * step
    trace = current()
    offset = trip if type(step) is int and step == 1 else trace.call("multiply", trip, step)
    return trace.wrap(trace.call("add", start, offset).value.weakened())


def _bound(item: Any) -> Any:
    if not isinstance(item, Traced):
        return operator.index(item)
    if item.value.ndim > 0 or item.value.dtype.kind not in "biu":
        raise TypeError(f"range takes integers, not {item!r}")
    number = current().numbers.prefer(item)
    return builtin_functions.integer(number) if isinstance(number, Traced) else int(number)


def _count_of(start: Any, stop: Any, step: Any) -> Any:
    if type(step) is not int or abs(step) != 1:
        return -((start - stop) // step)
    low, high = (start, stop)[::step]
    return high if type(low) is int and low == 0 else high - low


def _range(*given: Any) -> Any:
    bounds = [_bound(item) for item in given]
    if not any(isinstance(bound, Traced) for bound in bounds) or not 1 <= len(bounds) <= 3:
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, Traced):
        moves = branches.truth(step)
        effects.fail_unless(moves, ValueError("range() arg 3 must not be zero"))
        step = builtin_functions.select(moves, step, 1)
    elif step == 0:
        raise ValueError("range() arg 3 must not be zero")
    count = _count_of(start, stop, step)
    if isinstance(count, Traced) and count.value.constant is not None:
        count = count.value.constant
    return _counted(count, functools.partial(_position, start, step), is_range=True)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    trips = trips_of(iterable)
    if trips is None:
        return enumerate(consumed(iterable), start)
    return Trips(trips.count, lambda i: (start + i, trips.item(i)), lambda: enumerate(trips, start))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [trips for iterable in iterables if (trips := trips_of(iterable)) is not None]
    counts = [trips.count for trips in found if trips.count is not math.inf]
    is_uneven = strict and not all((count == counts[0]) is True for count in counts)
    if len(found) < len(iterables) or not counts or is_uneven:
        return zip(*map(consumed, iterables), strict=strict)
    return Trips(
        functools.reduce(builtin_functions.least, counts),
        lambda i: tuple(trips.item(i) for trips in found),
        lambda: zip(*found, strict=strict),
    )


def _reversed(iterable: Any) -> Any:
    trips = trips_of(iterable)
    if trips is None or trips.count is math.inf:
        return reversed(iterable)
    return _counted(trips.count, lambda i: trips.item(trips.count - 1 - i))


def _count(start: Any = 0, step: Any = 1) -> Any:
    if not all(isinstance(number, int) for number in (start, step)):
        return itertools.count(start, step)
    return Trips(math.inf, lambda i: start + i * step, lambda: itertools.count(start, step))


@dataclass
class Nest:
    """A loop over each combination of items, which runs as loops inside one another."""

    parts: Sequence[Trips]

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*self.parts)


def _product(*iterables: Any, repeat: int = 1) -> Any:
    # itertools reads each iterable before the first trip, so only a range can be read later.
    if not iterables or not all(
        type(x) is range or getattr(x, "is_range", False) for x in iterables
    ):
        return itertools.product(*map(consumed, iterables), repeat=repeat)
    return Nest([trips for x in iterables * repeat if (trips := trips_of(x)) is not None])


def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return Nest([trips for size in sizes if (trips := trips_of(_range(size))) is not None])


def consumed(iterable: Any) -> Any:
    if (attempt := current_attempt()) and isinstance(iterable, Iterator):
        attempt.journal.will_use_up("takes items from an iterator", iterable)
    return iterable


_FORMS: list[tuple[Any, Callable[..., Any]]] = [
    (builtins.range, _range),
    (builtins.enumerate, _enumerate),
    (builtins.zip, _zip),
    (builtins.reversed, _reversed),
    (itertools.count, _count),
    (itertools.product, _product),
    (np.ndindex, _ndindex),
]


def form_of(function: Any) -> Callable[..., Any] | None:
    return next((form for original, form in _FORMS if original is function), None)
