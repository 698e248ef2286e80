"""Sums, means and extremes over axes, with and without the elements that are NaN."""

from typing import Any

import numpy as np

from kiln._dtypes import is_inexact, real_dtype
from kiln._library.common import (
    ABSENT,
    as_array,
    as_float,
    as_mask,
    axes_of,
    check,
    is_known,
    same_shape,
    squared_size,
    widened,
)
from kiln._library.table import Function, laid_out, numpy
from kiln._tracing import folds, refusals
from kiln._tracing.trace import call


def _fold(ufunc: np.ufunc) -> Function:
    def fold(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
        return folds.reduce(ufunc, a, axis, dtype, **options)

    return fold


def _without_nan(a: Any, fill: Any) -> Any:
    a = as_array(a)
    return call("where", np.isnan(a), fill, a) if is_inexact(a.dtype) else a


def _ignoring_nan(function: Function, fill: Any) -> Function:
    return lambda a, **options: function(_without_nan(a, fill), **options)


def _extreme_ignoring_nan(ufunc: np.ufunc, worst: float) -> Function:
    def extreme(
        a: Any,
        axis: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        a = as_array(a)
        if not is_inexact(a.dtype):
            return folds.reduce(ufunc, a, axis, None, keepdims, initial, where)
        start = initial if initial is ABSENT else _without_nan(as_array(initial, a.dtype), worst)
        result = folds.reduce(ufunc, _without_nan(a, worst), axis, None, keepdims, start, where)
        has_none = np.all(np.isnan(a), axis, keepdims=keepdims, where=where)
        return call("where", has_none & (initial is ABSENT or np.isnan(initial)), np.nan, result)

    return extreme


def _position_ignoring_nan(name: str, worst: float) -> Function:
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        a = as_array(a)
        found = call(name, _without_nan(a, worst), axis, keepdims=keepdims)
        return check(found, np.any(a == a, axis), f"nan{name} meets a slice that is all NaN")

    return position


def _inexact(a: Any, dtype: Any) -> Any:
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise refusals.unsupported(f"a mean or variance in {np.dtype(dtype)}")
    return as_float(a) if dtype is None else as_array(a, dtype)


@laid_out
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    a = _inexact(a, dtype)
    if where is True:
        return call("mean", a, axis, keepdims=keepdims)
    count = np.sum(as_mask(where, a.shape), axes_of(a, axis), keepdims=keepdims)
    total = np.sum(widened(a), axis, keepdims=keepdims, where=where)
    return as_array(total / count.astype(total.dtype), a.dtype)


def _numbers_in(a: Any, where: Any) -> Any:
    return (a == a) & as_mask(where, a.shape)


@numpy
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    return _mean(a, axis, dtype, keepdims=keepdims, where=_numbers_in(as_array(a), where))


def _spread(name: str, ignores_nan: bool) -> Function:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: Any = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise ValueError("ddof and correction are two names for one thing: give one")
        ddof = ddof if correction is None else correction
        skips = ignores_nan and is_inexact(as_array(a).dtype)
        x = _inexact(a, dtype)
        if dtype is not None and x.dtype.kind == "c":
            raise refusals.unsupported(f"{name} with a complex dtype=")
        if where is True and mean is None and not skips and is_known(ddof):
            return call(name, x, axis, ddof=ddof, keepdims=keepdims)
        mask = _numbers_in(x, where) if skips else as_mask(where, x.shape)
        centre = _mean(x, axis, keepdims=True, where=mask) if mean is None else mean
        centred = call("where", mask, (x if mean is None else as_array(a)) - centre, False)
        is_whole = not is_inexact(as_array(a).dtype)
        wanted = dtype or real_dtype(x.dtype if skips or is_whole else centred.dtype)
        if not is_inexact(centred.dtype) or not same_shape(centred.shape, x.shape):
            raise refusals.unsupported(
                f"{name} with a mean= that is whole, or larger than the array"
            )
        freedom = np.sum(mask, axes_of(x, axis), keepdims=keepdims) - ddof
        wide, centred = np.promote_types(wanted, np.float32), widened(centred)
        freedom = call("where", freedom > 0, freedom.astype(wide), np.nan if skips else 0.0)
        if name == "std":
            sizes = as_array(abs(centred) if centred.dtype.kind == "c" else centred, wide)
            return as_array(call("norm", sizes, axis, keepdims) / np.sqrt(freedom), wanted)
        total = np.sum(squared_size(centred), axis, wide, keepdims=keepdims)
        return as_array(total / freedom, wanted)

    return spread


@numpy
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    a = as_array(a)
    axes = axes_of(a, axis)
    if weights is None:
        mean = call("mean", a, axes, keepdims=keepdims)
        count = check(a.size, returned <= (mean.size > 0), "division by zero: there are no means")
        return (mean, np.zeros_like(mean)[()] + count / mean.size) if returned else mean
    weights = as_array(weights)
    weights = as_array(weights, np.result_type(as_float(a).dtype, weights.dtype))
    if not same_shape(weights.shape, a.shape):
        if axis is None or not same_shape(weights.shape, [a.shape[i] for i in axes]):
            raise TypeError("the weights must have the shape of the array, or of the axes taken")
        others = tuple(i for i in range(a.ndim) if i not in axes)
        weights = np.expand_dims(weights.transpose(np.argsort(axes)), others)
    total = call("sum", call("broadcast_to", weights, a.shape), axes, keepdims=keepdims)
    total = call("check", total, total != 0, "division by zero: the weights sum to zero")
    mean = call("sum", a * weights, axes, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@laid_out
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return call("sum", np.not_equal(a, 0), axis, keepdims=keepdims)


@laid_out
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def _cumulative(ufunc: np.ufunc) -> Function:
    def cumulative(
        x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        x = np.atleast_1d(as_array(x))
        result = folds.accumulate(ufunc, x, axis, dtype)
        widths = [(int(include_initial and i in axes_of(x, axis)), 0) for i in range(x.ndim)]
        return call("pad", result, widths, constant_values=as_array(ufunc.identity, result.dtype))

    return cumulative


_FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_FOLDS |= {"amin": np.minimum, "amax": np.maximum, "all": np.logical_and, "any": np.logical_or}
laid_out.add(**{name: _fold(ufunc) for name, ufunc in _FOLDS.items()})
laid_out.add(var=_spread("var", False), std=_spread("std", False))
numpy.add(
    nansum=_ignoring_nan(np.sum, 0),
    nanprod=_ignoring_nan(np.prod, 1),
    nancumsum=_ignoring_nan(np.cumsum, 0),
    nancumprod=_ignoring_nan(np.cumprod, 1),
    nanmin=_extreme_ignoring_nan(np.minimum, np.inf),
    nanmax=_extreme_ignoring_nan(np.maximum, -np.inf),
    nanargmin=_position_ignoring_nan("argmin", np.inf),
    nanargmax=_position_ignoring_nan("argmax", -np.inf),
    nanvar=_spread("var", True),
    nanstd=_spread("std", True),
    cumulative_sum=_cumulative(np.add),
    cumulative_prod=_cumulative(np.multiply),
)
