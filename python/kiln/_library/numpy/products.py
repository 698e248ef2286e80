"""Sums of products."""

from typing import Any

from kiln._library.common import as_array, never_scalar
from kiln._library.table import numpy
from kiln._tracing.trace import call, current
from kiln._tracing.ufuncs import row_major


@numpy
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return row_major(call("dot", a, b)) if a.ndim and b.ndim else a * b


@numpy
def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return call("tensordot", a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@numpy
def _einsum(*operands: Any) -> Any:
    result = call("einsum", *operands)
    if view := result.storage:
        view.allocation.is_dense = view.is_ordered = result.ndim == 1
        # With one operand and nothing summed, NumPy gives a view.
        indices, _, kept = operands[0].replace(" ", "").partition("->")
        is_summed = (
            set(indices) - set(kept) if _ else len(set(indices)) < len(indices.replace("...", "."))
        )
        if len(operands) == 2 and not is_summed:
            view.allocation.may_share_with(current().array(operands[1]).storage.allocation)
    return result


numpy.add(
    vdot=lambda a, b: call("dot", call("ravel", a), call("ravel", b)),
    tensordot=lambda a, b, axes=2: never_scalar(row_major(call("tensordot", a, b, axes))),
)
