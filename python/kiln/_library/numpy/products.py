"""Sums of products."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln._library.common import as_array, conj, never_scalar
from kiln._library.table import laid_out, numpy
from kiln._tracing import refusals
from kiln._tracing.trace import call, current
from kiln._tracing.ufuncs import row_major

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@laid_out
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return row_major(call("dot", a, b)) if a.ndim and b.ndim else a * b


@laid_out
def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return call("tensordot", a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def _with_subscripts(operands: Sequence[Any]) -> tuple[Any, ...]:
    """From the form of einsum in which a list of numbers follows each operand."""

    def spelled(labels: Any) -> str:
        if not all(label is ... or 0 <= label < len(_LETTERS) for label in labels):
            raise ValueError(f"a label of einsum must be from 0 to {len(_LETTERS) - 1}")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    count = len(operands) // 2 * 2
    result = "".join(f"->{spelled(labels)}" for labels in operands[count:])
    return ",".join(map(spelled, operands[1::2])) + result, *operands[:count:2]


def _gives_view(operands: Sequence[Any]) -> bool:
    """NumPy's einsum does, for one operand with nothing summed."""
    indices, arrow, kept = operands[0].replace(" ", "").partition("->")
    has_repeats = len(set(indices)) < len(indices.replace("...", "."))
    return len(operands) == 2 and not (set(indices) - set(kept) if arrow else has_repeats)


@laid_out
def _einsum(*operands: Any, dtype: Any = None, casting: Any = "safe") -> Any:
    if not isinstance(operands[0], str):
        operands = _with_subscripts(operands)
    if dtype is not None and _gives_view(operands):
        raise refusals.unsupported("dtype= for an einsum that sums nothing")
    if dtype is not None:
        operands = (
            operands[0],
            *(as_array(x).astype(dtype, casting=casting) for x in operands[1:]),
        )
    elif casting != "safe":
        raise refusals.unsupported("numpy.einsum with casting= but no dtype=")
    result = call("einsum", *operands)
    if view := result.storage:
        view.allocation.is_dense = view.is_ordered = result.ndim == 1
        if _gives_view(operands):
            view.allocation.may_share_with(current().array(operands[1]).storage.allocation)
    return result


@laid_out
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return call("sum", call("diagonal", a, offset, axis1, axis2), -1, dtype)


@numpy
def _kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    first, second = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    product = a.reshape([n for size in first for n in (size, 1)])
    product = product * b.reshape([n for size in second for n in (1, size)])
    return as_array(product.reshape([m * n for m, n in zip(first, second, strict=True)]))


@numpy
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("cross takes vectors of three elements")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axisc)


laid_out.add(
    vdot=lambda a, b: call("dot", conj(call("ravel", a)), call("ravel", b)),
    tensordot=lambda a, b, axes=2: never_scalar(row_major(call("tensordot", a, b, axes))),
)
