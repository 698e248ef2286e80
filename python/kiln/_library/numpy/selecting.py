"""Elements chosen by conditions or positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln._library.common import as_array, never_scalar, pieces_of, result_type
from kiln._library.table import numpy
from kiln._tracing.trace import call, current
from kiln._tracing.ufuncs import row_major


@numpy
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return _nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes either both of x and y, or neither")
    return never_scalar(call("where", condition, *map(current().operand, (x, y))))


@numpy
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    conditions, choices = pieces_of(condlist), pieces_of(choicelist)
    if not conditions or any(condition.dtype != bool for condition in conditions):
        raise TypeError("select takes one or more conditions, all Boolean")
    dtype = result_type(*choices, current().array(default))
    result = as_array(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = call("where", condition, as_array(choice, dtype), result)
    return never_scalar(row_major(result))


@numpy
def _nonzero(a: Any) -> Any:
    """NumPy gives the columns of one matrix."""
    positions = call("nonzero", a)
    for column in positions:
        column.storage.allocation.is_dense = len(positions) == 1
    return positions


@numpy
def _argwhere(a: Any) -> Any:
    if a.ndim == 0:
        return _argwhere(a[None])[:, :0]
    return np.stack(np.nonzero(a)).T


numpy.add(
    flatnonzero=lambda a: np.nonzero(a.ravel())[0],
)
