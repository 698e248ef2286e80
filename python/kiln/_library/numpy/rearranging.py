"""The elements of one array, moved, repeated or padded."""

from typing import Any

import numpy as np

from kiln._library.common import never_scalar
from kiln._library.table import numpy
from kiln._tracing.trace import call


@numpy
def _diag(v: Any, k: int = 0) -> Any:
    return np.diagonal(v, k) if v.ndim == 2 else call("diag", v, k)


@numpy
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(a) == 0 and axis is not None:
        raise ValueError("a scalar has no axis to roll along")
    return never_scalar(call("roll", a, shift, axis))


@numpy
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if constant_values is not None and mode != "constant":
        raise ValueError(f"the mode {mode!r} takes no constant_values")
    fill = 0 if constant_values is None else constant_values
    return never_scalar(call("pad", array, pad_width, mode, constant_values=fill))
