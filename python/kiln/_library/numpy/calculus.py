"""Differences, integrals and interpolation."""

from typing import Any

from kiln._library.table import numpy
from kiln._tracing.trace import call


@numpy
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    return a if n == 0 else call("diff", a, n, axis)
