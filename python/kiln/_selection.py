"""The greatest elements of each row, which NumPy has no name for."""

import operator
from typing import Any

from kiln._jit.eager import eager
from kiln._tracing.trace import call


def _top_k(k: int, x: Any) -> tuple[Any, Any]:
    values, positions = call("top_k", x, k)
    return values, positions


def top_k(x: Any, k: int) -> tuple[Any, Any]:
    """The `k` greatest elements along the last axis, in descending order, and their indices.

    Of equal elements the first comes first. NaN counts as the greatest."""
    values, positions = eager(_top_k, (operator.index(k),), x)
    return values, positions
