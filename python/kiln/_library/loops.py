"""Loops and maps, for the forms of functions."""

import functools
from typing import Any

from kiln._library.common import (
    arange,
    as_array,
)
from kiln._library.table import (
    Function,
)
from kiln._tracing import control, mapping


def over_rows(function: Function, count: int, *arrays: Any) -> Any:
    """Maps over so many leading axes."""
    if count == 0:
        return function(*arrays)
    return mapping.vmap(functools.partial(over_rows, function, count - 1), 0, 0, arrays, {})


def count_up(count: Any, body: Function, carry: Any, reverse: bool = False) -> Any:
    """Runs `carry = body(k, carry)` for each k below `count`."""
    return control.scan(lambda now, k: (body(k, now), None), carry, arange(count), None, reverse)[0]


def repeat_while(is_unfinished: Function, body: Function, carry: Any, most: int) -> Any:
    """Runs `carry = body(k, carry)` for k from 0, as long as it is unfinished and k < `most`."""
    return control.while_loop(
        lambda now: (now[0] < most) & is_unfinished(now[1]),
        lambda now: (now[0] + 1, body(*now)),
        (as_array(0), carry),
    )[1]
