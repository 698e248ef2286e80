"""Functions of each element that are not ufuncs."""

from typing import Any

import numpy as np

from kiln._library.common import as_array, never_scalar
from kiln._library.table import numpy
from kiln._tracing.trace import call, current


@numpy
def _clip(a: Any, a_min: Any = ..., a_max: Any = ..., *, min: Any = None, max: Any = None) -> Any:
    if (a_min is ...) != (a_max is ...) or (a_min is not ... and not (min is max is None)):
        raise TypeError("clip takes both a_min and a_max, or else the keywords min and max")
    bounds = (min, max) if a_min is ... else (a_min, a_max)
    return call(
        "clip", as_array(a), *(x if type(x) is int else current().operand(x) for x in bounds)
    )


@numpy
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = current().array(a), current().array(b) * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@numpy
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return current().wrap(_isclose(a, b, rtol, atol, equal_nan).all().value.weakened())


@numpy
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = current().array(x)
    result = as_array(x)
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        fills = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        for is_met, fill in zip((np.isnan(x), x == np.inf, x == -np.inf), fills, strict=True):
            result = call("where", is_met, as_array(fill, x.dtype), result)
    if copy or x.storage is None:
        return result
    if x.dtype.kind == "f":
        x[...] = result
    return x if x.ndim else result


@numpy
def _i0(x: Any) -> Any:
    x = as_array(x, None if x.dtype.kind == "f" else np.float64)
    return never_scalar(call("where", np.isinf(x), np.nan, call("i0", x)))
