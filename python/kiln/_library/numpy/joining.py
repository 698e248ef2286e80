"""Arrays put together from others."""

from typing import Any

import numpy as np

from kiln._library.common import as_array, pieces_of, result_type
from kiln._library.table import Function, numpy
from kiln._tracing.trace import call


def _joined(name: str) -> Function:
    def join(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        # Only when it flattens them does NumPy keep Python's numbers weak.
        pieces = [x if axis is None else as_array(x) for x in pieces_of(arrays)]
        wanted = result_type(*pieces) if dtype is None else np.dtype(dtype)
        for piece in pieces:
            if not piece.value.is_weak and not np.can_cast(piece.dtype, wanted, casting):
                raise TypeError(f"cannot cast {piece.dtype} to {wanted} by the rule {casting!r}")
        return call(name, [as_array(piece, wanted) for piece in pieces], axis)

    return join


_concatenate = _joined("concatenate")


def _hstack(tup: Any, **casts: Any) -> Any:
    pieces = [np.atleast_1d(x) for x in pieces_of(tup)]
    return _concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, **casts)


@numpy
def _column_stack(tup: Any) -> Any:
    return _hstack([x if x.ndim > 1 else np.atleast_2d(x).T for x in pieces_of(tup)])


numpy.add(
    concatenate=_concatenate,
    stack=_joined("stack"),
    vstack=lambda tup: _concatenate([np.atleast_2d(x) for x in pieces_of(tup)]),
    hstack=lambda tup: _hstack(tup),
    append=lambda arr, values, axis=None: _concatenate((as_array(arr), as_array(values)), axis),
)
