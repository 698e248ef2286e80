"""Subscripts and attributes of Python's and NumPy's own objects, which know nothing of tracers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kiln import _native
from kiln._dtypes import NUMBERS
from kiln._imperative.attempt import Attempt, current_attempt
from kiln._imperative.journal import CONTAINERS, Place
from kiln._tracing import refusals
from kiln._tracing.numbers import known_of
from kiln._tracing.replacements import replacement_for
from kiln._tracing.trace import Traced, current

_WATCHED = (np.ndarray, list, tuple, range, type(np.r_), type(np.c_))


def has_tracer(item: Any) -> bool:
    if type(item) is slice:
        return has_tracer((item.start, item.stop, item.step))
    if isinstance(item, tuple | list):
        return any(map(has_tracer, item))
    return isinstance(item, Traced)


def is_list_of_numbers(items: Any) -> bool:
    """Of one type, so that an array of them gives each as it was."""
    if type(items) not in (list, tuple) or not items:
        return False
    kinds = {item.__class__ for item in items}
    kind = kinds.pop()
    is_huge = kind is int and any(type(item) is int and abs(item) >= 2**63 for item in items)
    return not (kinds or is_huge) and (kind in NUMBERS or issubclass(kind, np.number))


def _item(holder: Any, index: Any) -> Any:
    if not has_tracer(index):
        return holder[index]
    trace = current()
    if type(holder) is np.ndarray:
        return trace.array(holder)[index]
    if form := replacement_for(holder.__getitem__):
        return form(index)
    holder = list(holder) if type(holder) is range else holder
    if isinstance(index, Traced) and index.storage is None and is_list_of_numbers(holder):
        item = trace.call("asarray", holder)[index]
        is_pythons = holder[0].__class__ in NUMBERS
        return trace.wrap(item.value.weakened()) if is_pythons else item
    return holder[index]


class _Subscripted:
    __slots__ = ("_attempt", "_holder")

    def __init__(self, holder: Any, attempt: Attempt | None = None) -> None:
        self._holder = holder
        self._attempt = attempt  # If the item is about to be updated.

    def __getitem__(self, index: Any) -> Any:
        item = _item(self._holder, index)
        return will_update(item) if self._attempt else item

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(self._holder) is np.ndarray and (has_tracer(index) or has_tracer(value)):
            raise refusals.NumPyWritten(self._holder)
        if type(self._holder) is list and known_of(index) is None and has_tracer(index):
            raise refusals.TracingError(refusals.LIST_ITEM)
        self._holder[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._holder[index]


def indexed(holder: Any) -> Any:
    return _Subscripted(holder) if type(holder) in _WATCHED else holder


def stored(holder: Any) -> Any:
    """Of the target of an assignment to an item."""
    attempt = current_attempt()
    if attempt is None or isinstance(holder, Traced | _native.Array):
        return holder
    if not isinstance(holder, (np.ndarray, *CONTAINERS)):
        attempt.journal.will_use_up(f"assigns an item of a {type(holder).__name__}", holder)
    return _Subscripted(will_update(holder), attempt)


def will_update(target: Any) -> Any:
    """Of the target of `+=` and its like, which may change it or make another."""
    attempt = current_attempt()
    if attempt is None or isinstance(target, Traced | _native.Array):
        return target
    if isinstance(target, np.ndarray):
        attempt.journal.will_write(target)
    elif isinstance(target, CONTAINERS):
        attempt.journal.will_change(target)
    elif any(map(_is_in_place_operator, _method_names(type(target)))):
        attempt.journal.will_use_up(f"updates a {type(target).__name__}", target)
    return target


def _method_names(kind: type) -> Iterator[str]:
    return (name for base in kind.__mro__[:-1] for name in vars(base))


def _is_in_place_operator(name: str) -> bool:
    return name.startswith("__i") and hasattr(np.ndarray, f"__r{name[3:]}")


def owner(holder: Any, name: str) -> Any:
    """Of the target of an assignment to an attribute."""
    attempt = current_attempt()
    if attempt is None or isinstance(holder, Traced | _native.StateCell):
        return holder
    if isinstance(holder, np.ndarray):
        return will_update(holder)
    attempt.journal.will_change(holder)
    # For all that can be told here, `holder.name += x` changes what it holds.
    held = Place(holder, name).get()
    if isinstance(held, CONTAINERS):
        attempt.journal.will_change(held)
    elif type(held) is np.ndarray:
        attempt.journal.may_write(held)
    return holder
