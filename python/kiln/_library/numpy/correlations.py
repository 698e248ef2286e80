"""Covariances and correlations."""

from typing import Any

import numpy as np

from kiln._dtypes import is_inexact
from kiln._library.common import as_array, check, conj, never_scalar, result_type, same_shape, zeros
from kiln._library.table import numpy
from kiln._tracing.trace import call


def _variables(x: Any, rowvar: bool, dtype: np.dtype, is_first: bool) -> Any:
    """A row for each."""
    if x.ndim > 2:
        raise ValueError("a covariance takes vectors or matrices")
    rows = np.atleast_2d(as_array(x, dtype))
    return rows.T if not rowvar and (x.ndim != 1 if is_first else rows.shape[0] != 1) else rows


def _weights(given: Any, rows: Any, are_counts: bool) -> Any:
    weights = as_array(given, np.float64)
    if not same_shape(weights.shape, rows.shape[1:]):
        raise ValueError("a covariance takes one weight for each observation")
    is_valid = ~(weights < 0) & ((weights == np.rint(weights)) | (not are_counts))
    return check(weights, is_valid, "weights must not be negative, and fweights must be whole")


@numpy
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(x) for x in ((m,) if y is None else (m, y))]
    dtype = np.dtype(dtype or result_type(*given, np.float64))
    if not is_inexact(dtype) or (ddof is not None and ddof != int(ddof)):
        raise TypeError("a covariance takes a float dtype, and an integer ddof")
    parts = [_variables(x, rowvar, dtype, i == 0) for i, x in enumerate(given)]
    if type(parts[0].shape[0]) is int and parts[0].shape[0] == 0:
        return zeros((0, 0), np.float64)
    rows, ddof = np.concatenate(parts), int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - rows.mean(1, keepdims=True)
        freedom = rows.shape[1] - ddof
    else:
        trust = 1.0 if aweights is None else _weights(aweights, rows, False)
        weights: Any = trust * (1.0 if fweights is None else _weights(fweights, rows, True))
        centred = (rows - np.average(rows, 1, weights, keepdims=True)).astype(dtype)
        weighted = centred * weights
        freedom = weights.sum() - ddof * np.sum(weights * trust) / weights.sum()
    product = centred @ conj(weighted.T)
    scale = 1 / as_array(np.maximum(freedom, 0), product.dtype)
    return never_scalar(np.squeeze(product * scale))


@numpy
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    result = covariance / deviations[:, None] / deviations
    # Only rounding leads beyond 1, so the derivative is that of the unclipped value.
    clipped = np.clip(result.real, -1, 1)
    if result.dtype.kind == "c":
        clipped = call("complex", clipped, np.clip(result.imag, -1, 1))
    return result + call("stop_gradient", clipped - result)


@numpy
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_array(a), conj(as_array(v))
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("correlate takes two vectors")
    if mode == "same" and a.shape[0] < v.shape[0]:
        return call("convolve", v, a[::-1], mode)[::-1]
    return call("convolve", a, v[::-1], mode)
