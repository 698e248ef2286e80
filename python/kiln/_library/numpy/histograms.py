"""Counts of values in bins."""

from typing import Any

import numpy as np

from kiln._library.common import as_array
from kiln._library.table import numpy
from kiln._tracing.trace import call


@numpy
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = as_array(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.int64, "same_kind"):
        raise TypeError(f"bincount takes a vector of integers, not {x!r}")
    if weights is not None and (weights := as_array(weights)).shape != x.shape:
        raise ValueError("bincount needs one weight for each number")
    x = as_array(x, np.int64)
    x = call("check", x, np.greater_equal(x, 0), "bincount takes no negative numbers")
    length = np.max(np.append(x + 1, minlength))
    is_whole = weights is None or x.value.shape == (0,)
    counts = call("zeros", (length,), np.int64 if is_whole else np.float64)
    return counts.at[x].add(1 if weights is None else weights)
