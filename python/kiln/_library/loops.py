"""Loops and maps, for the forms of functions."""

import functools
from typing import Any

from kiln import _native
from kiln._library.common import (
    arange,
    as_array,
)
from kiln._library.table import (
    Function,
)
from kiln._tracing import control, mapping
from kiln._tracing.trace import call


def over_rows(function: Function, count: int, *arrays: Any) -> Any:
    """Maps over so many leading axes."""
    if count == 0:
        return function(*arrays)
    return mapping.vmap(functools.partial(over_rows, function, count - 1), 0, 0, arrays, {})


def count_up(count: Any, body: Function, carry: Any, reverse: bool = False) -> Any:
    """Runs `carry = body(k, carry)` for each k below `count`."""
    return control.scan(lambda now, k: (body(k, now), None), carry, arange(count), None, reverse)[0]


def repeat_while(is_unfinished: Function, body: Function, carry: Any, most: Any) -> Any:
    """Runs `carry = body(k, carry)` for k from 0, as long as it is unfinished and k < `most`."""
    return control.while_loop(
        lambda now: (now[0] < most) & is_unfinished(now[1]),
        lambda now: (now[0] + 1, body(*now)),
        (as_array(0), carry),
    )[1]


def repeat(count: Any, body: Function, carry: Any) -> Any:
    """As count_up, for a count that may differ between the rows of a map."""
    return repeat_while(lambda _: True, body, carry, count)


def for_each_element(function: Function) -> Function:
    """So that each element makes only as many trips of a loop as it needs."""

    @functools.wraps(function)
    def mapped(*operands: Any) -> Any:
        spread = call("broadcast_arrays", *map(as_array, operands))
        results = over_rows(function, 1, *(call("ravel", x) for x in spread))
        return _native.map_leaves(lambda x: call("reshape", x, spread[0].shape), results)

    return mapped
