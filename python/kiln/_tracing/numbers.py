"""The numbers among a call's arguments. Each is an input, until Python needs its value.

It is then *pinned*: the trace goes on with the value, and serves only calls that pass the same.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from kiln._dtypes import NUMBERS


class Known(NamedTuple):
    """What a traced number is in this call, and the positions of the arguments that it follows."""

    value: Any
    sources: frozenset[int]


def known_of(item: Any) -> Known | None:
    if type(item) in NUMBERS or issubclass(type(item), np.number):
        return Known(item, frozenset())
    return item.known if hasattr(type(item), "known") else None


class Numbers:
    def __init__(self, given: dict[int, Any], pinned: Collection[int], loose: Collection[int]):
        """Those that are `loose` keep changing, so they stay inputs wherever the graph can do."""
        self.given = given
        self.pinned = set(pinned)
        self.used: set[int] = set()  # Those that the graph has taken as inputs.
        self._loose = loose

    def pin(self, known: Known) -> Any:
        self.pinned |= known.sources
        return known.value

    def prefer(self, item: Any) -> Any:
        """Its value where code that is made for that would be better, or else the item."""
        known = known_of(item)
        return item if known is None or known.sources & set(self._loose) else self.pin(known)

    def is_settled_by_flags(self, known: Known) -> bool:
        return all(type(self.given[i]) is bool for i in known.sources - self.pinned)

    def follow(
        self, plain: Callable[..., Any], args: Sequence[Any], traced: Callable[[], Any]
    ) -> Any:
        """What `traced` gives, which is known as `plain` of the arguments if they all are."""
        found = [known for item in args if (known := known_of(item)) is not None]
        if len(found) < len(args):
            return traced()
        sources = frozenset[int]().union(*(known.sources for known in found))
        if sources <= self.pinned:
            return plain(*(known.value for known in found))
        result = traced()
        try:
            with np.errstate(all="ignore"):
                value = plain(*(known.value for known in found))
        except (ArithmeticError, ValueError):  # The call will raise it, if the result is used.
            return result
        if hasattr(type(result), "known") and known_of(value) is not None:
            result.known = Known(value, sources)
        return result
