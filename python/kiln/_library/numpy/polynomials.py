"""Polynomials, as their coefficients from the highest power down."""

import functools
from typing import Any

import numpy as np

from kiln._library.common import as_array
from kiln._library.table import numpy


@numpy
def _polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    return functools.reduce(lambda y, term: y * x + term, as_array(p), np.zeros_like(x))
