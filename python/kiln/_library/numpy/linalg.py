"""numpy.linalg."""

from typing import Any, NamedTuple

import numpy as np

from kiln._library.common import as_array, sizes
from kiln._library.table import numpy_linalg
from kiln._tracing import refusals
from kiln._tracing.trace import call


class _SignAndLogarithm(NamedTuple):
    sign: Any
    logabsdet: Any


@numpy_linalg
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_array(x, None if x.dtype.kind == "f" else np.float64)
    rank = x.ndim if axis is None else len(sizes(axis))
    if rank not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(f"a norm is taken over one axis or two, not {rank}")
    if ord is None or ord == (2 if rank == 1 else "fro"):
        return call("norm", x, axis, keepdims=keepdims)
    if rank == 2:
        raise refusals.unsupported(f"the matrix norm of order {ord}")
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.dtype, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    is_zero = (total == 0) & (ord > 0)  # There the root's slope is infinite: take 0.
    return as_array((total + is_zero) ** (1 / ord) * ~is_zero, x.dtype)


numpy_linalg.add(
    slogdet=lambda a: _SignAndLogarithm(*call("slogdet", a)),
)
