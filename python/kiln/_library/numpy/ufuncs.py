"""NumPy's ufuncs that the builder lacks."""

import operator
from typing import Any

import numpy as np

from kiln._library.table import numpy
from kiln._tracing.trace import call, current


@numpy
def _vecdot(x: Any, y: Any, axis: int = -1) -> Any:
    x, y = (np.moveaxis(current().array(side), operator.index(axis), -1) for side in (x, y))
    return call("matmul", x[..., None, :], y[..., None])[..., 0, 0][()]


numpy.add(
    conjugate=lambda x: x,
    divmod=lambda x, y: (call("floor_divide", x, y), call("remainder", x, y)),
    float_power=lambda x, y: call("real_power", x, y),
    matvec=lambda a, x: call("matmul", a[..., :, :], x[..., :, None])[..., 0],
    vecmat=lambda x, a: call("matmul", x[..., None, :], a[..., :, :])[..., 0, :],
)
