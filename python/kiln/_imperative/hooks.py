"""All that rewritten code calls."""

import builtins
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kiln._imperative import iterables, subscripts
from kiln._imperative.attempt import Variables, current_attempt, places_of
from kiln._imperative.branches import (
    both,
    branch,
    choose,
    compare,
    either,
    is_none,
    load,
    negation,
    truth,
)
from kiln._imperative.calls import callee
from kiln._imperative.comprehensions import stacked, total
from kiln._imperative.effects import percent, probed
from kiln._imperative.forms import ANYTHING
from kiln._imperative.iterables import consumed
from kiln._imperative.journal import CONTAINERS, root_of
from kiln._imperative.loops import loop_over, loop_while
from kiln._imperative.members import indexed, with_property
from kiln._imperative.subscripts import owner, stored
from kiln._tracing.trace import Traced, current

__all__ = ["ANYTHING", "Variables", "both", "branch", "callee", "choose", "compare", "consumed"]
__all__ += ["either", "indexed", "is_none", "load", "loop_over", "loop_while", "negation", "owner"]
__all__ += ["percent", "probed", "stacked", "stored", "total", "truth", "with_property"]

SUM = builtins.sum
_IMMUTABLE = {bool, int, float, str, type(None), range}


def iterating(function: Any) -> Any:
    """As `callee`, for a call whose result a `for` goes over at once."""
    return (current_attempt() and iterables.form_of(function)) or callee(function)


def made(value: Any, position: tuple[int, ...] | None) -> Any:
    """Of the value of any expression. If nothing else refers to it, the function has just made it.

    A NumPy array that has turned out to need tracing becomes a traced one here, before any other
    name for it exists. With no position, this gives the count of references of such a value.
    """
    references = sys.getrefcount(value)
    if position is None:
        return references
    if references > _OF_NEW_VALUE or type(value) in _IMMUTABLE or isinstance(value, Traced):
        return value
    return _adopted(value, (sys._getframe(1).f_code.co_filename, *position))


def _adopted(value: Any, site: tuple[Any, ...]) -> Any:
    attempt = current_attempt()
    if attempt is None or isinstance(value, np.generic):
        return value
    if type(value) is np.ndarray:
        # A view is new only if it alone holds the array that it is a view of.
        if value.base is not None and (root_of(value) is value or sys.getrefcount(value.base) > 2):
            return value
        if site in attempt.plan.traced_arrays:
            array = current().array(value)
            array.storage.allocation.source = None
            return array
        attempt.journal.note_birth(root_of(value), site)
    elif type(value) is tuple:
        are_new = [sys.getrefcount(value[i]) <= 2 for i in range(len(value))]
        if any(is_new and type(x) is np.ndarray for x, is_new in zip(value, are_new, strict=True)):
            return tuple(_adopted(x, (*site, i)) if are_new[i] else x for i, x in enumerate(value))
    elif (
        isinstance(value, (*CONTAINERS, Iterator))
        or hasattr(value, "__dict__")
        or "random" in type(value).__module__
    ):
        attempt.journal.note_birth(value)
    return value


_OF_NEW_VALUE = 0
_OF_NEW_VALUE = made([], None)


def own(closure: Callable[[], object]) -> None:
    """Of variables that inner functions may assign, as the call that has them begins."""
    if attempt := current_attempt():
        for place in places_of(closure):
            attempt.journal.note_birth(place.holder)


def will_assign(closure: Callable[[], object]) -> None:
    if attempt := current_attempt():
        for place in places_of(closure):
            attempt.journal.will_change(place.holder)


def will_assign_globals(closure: Any) -> None:
    if attempt := current_attempt():
        attempt.journal.will_change(closure.__globals__)


def will_update(target: Any) -> Any:
    return subscripts.will_update(load(target))
