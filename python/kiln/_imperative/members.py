"""Reading attributes and items of the user's own objects, which may run the user's code."""

from collections.abc import Callable
from typing import Any

from kiln._imperative import subscripts
from kiln._imperative.attempt import current_attempt
from kiln._imperative.calls import callee, is_users


class _Computed:
    """Every attribute of it is one value."""

    def __init__(self, value: Any) -> None:
        object.__setattr__(self, "value", value)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "value")


def with_property(holder: Any, name: str) -> Any:
    """What to read an attribute from, so that a property is rewritten as a method would be."""
    found: Any = getattr(type(holder), name, None)
    is_rewritten = type(found) is property and is_users(found.fget)
    return _Computed(callee(found.fget)(holder)) if is_rewritten else holder


class _Indexed:
    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get

    def __getitem__(self, index: Any) -> Any:
        return self._get(index)


def indexed(holder: Any) -> Any:
    """The same for an item."""
    kind = type(holder)
    if isinstance(holder, dict) and hasattr(kind, "__missing__") and (attempt := current_attempt()):
        attempt.journal.will_change(holder)
    if is_users(getattr(kind, "__getitem__", None)):
        return _Indexed(callee(holder.__getitem__))
    return subscripts.indexed(holder)
