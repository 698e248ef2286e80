"""The constructors of scipy.sparse, for traced values."""

import operator
from typing import Any

import numpy as np

from kiln._library.common import as_array, check, is_known
from kiln._library.sparse import Sparse, Structure
from kiln._library.table import Function, Kind, Namespace, named
from kiln._tracing import refusals

constructors = Namespace("scipy.sparse", Kind.LAID_OUT)


def _positions(given: Any) -> Any:
    """Sums of positions would wrap round in a narrow or unsigned dtype."""
    array = np.asarray(given) if is_known(given) else as_array(given)
    return array if array.dtype == np.int32 else array.astype(np.int64)


def _constructor(format: str, family: str) -> Function:
    def construct(arg1: Any, shape: Any = None, dtype: Any = None) -> Any:
        if type(arg1) is not tuple or shape is None or len(arg1) != (2 if format == "coo" else 3):
            wanted = "(data, (row, col))" if format == "coo" else "(data, indices, indptr)"
            raise refusals.unsupported(f"{format}_{family} but from {wanted} and shape=")
        data, shape = (
            np.asarray(arg1[0], dtype, like=as_array(0)),
            tuple(map(operator.index, shape)),
        )
        given = arg1[1] if format == "coo" else arg1[1:]
        first, second = map(_positions, given)
        if is_known((first, second)):  # SciPy's own checks.
            stand_in = (
                np.zeros(data.shape),
                *(((first, second),) if format == "coo" else (first, second)),
            )
            named(f"scipy.sparse.{format}_{family}")(stand_in, shape=shape)
        if format == "coo":
            is_valid = (first >= 0) & (first < shape[0]) & (second >= 0) & (second < shape[1])
            names = "row", "col"
        else:
            is_whole = (second[-1] == data.size) & (second.size == shape[format == "csc"] + 1)
            is_inside = np.all((first >= 0) & (first < shape[format == "csr"]))
            is_valid, names = is_inside & (second[0] == 0) & is_whole, ("indices", "indptr")
        first = check(first, is_valid, "the positions do not fit the shape and the data")
        arrays = dict(zip(("data", *names), (data, first, second), strict=True))
        return Sparse(Structure(format, family, shape), arrays)

    return construct


constructors.add(
    **{
        f"{format}_{family}": _constructor(format, family)
        for format in ("csr", "csc", "coo")
        for family in ("array", "matrix")
    }
)
