"""The map from the space in which a chain moves, where the posterior is close to a standard normal,
to that of the parameters.

It is fitted to draws and to their gradients, as in nutpie. For a normal posterior the draws vary as
the covariance does and the gradients as its inverse, so the geometric mean of the first and the
inverse of the second is right even for draws that are few, or still far from it.
"""

from typing import Any, NamedTuple

import numpy as np

# A direction whose variance is within this factor of the diagonal's is left alone.
_LEAST_EIGENVALUE_RATIO = 2
_RIDGE = 1e-5  # Added to covariances, in the units of the diagonal.
_LARGEST_SCALE = 1e10


class Metric(NamedTuple):
    """diag(scales) @ (I + directions @ stretches). With no directions it is diagonal."""

    scales: Any  # [size]
    directions: Any  # [size, rank], each of length 1 or 0, and orthogonal.
    stretches: Any  # [rank, size]: each direction, times its standard deviation less 1.

    def _stretched(self, vector: Any) -> Any:
        return vector + vector @ self.directions @ self.stretches if len(self.stretches) else vector

    def velocity(self, momentum: Any) -> Any:
        return self.scales * self._stretched(momentum)

    def force(self, gradient: Any) -> Any:
        return self._stretched(self.scales * gradient)


def diagonal(scales: Any, rank: int) -> Metric:
    bounded = np.clip(scales, 1 / _LARGEST_SCALE, _LARGEST_SCALE)
    return Metric(bounded, np.zeros((len(scales), rank)), np.zeros((rank, len(scales))))


def guessed(gradients: Any, rank: int) -> Metric:
    """From a gradient for each chain."""
    slopes = np.median(np.abs(gradients), axis=0)
    return diagonal(np.where(slopes > 0, slopes, 1) ** -0.5, rank)


def fitted(positions: Any, gradients: Any, earlier: Metric) -> Metric:
    """From arrays of [chains, draws, size]. Each chain counts by its own mean and spread, so those
    that lie in another mode, or have yet to arrive, mislead no other."""
    x, g = (each - each.mean(axis=1, keepdims=True) for each in (positions, gradients))
    spreads = [np.einsum("cds,cds->cs", each, each) for each in (x, g)]
    has_moved = (positions[:, 1:] != positions[:, :1]).any(axis=(1, 2))
    if not has_moved.any():
        return earlier
    of_x, of_g = (np.median(each[has_moved], axis=0) for each in spreads)
    # A gradient that does not vary, as that of an exponential density, says nothing.
    is_flat = ~(of_g > 1e-20 * len(x[0]) * np.mean(gradients[:, 0] ** 2, axis=0))
    with np.errstate(all="ignore"):
        variances = np.where(is_flat, of_x / len(x[0]), np.sqrt(of_x / of_g))
    is_sound = np.isfinite(variances) & (variances > 0)
    metric = diagonal(np.where(is_sound, variances**0.5, earlier.scales), len(earlier.stretches))
    if len(metric.stretches):
        x, g = x[has_moved] / metric.scales, g[has_moved] * metric.scales
        sizes = np.sqrt(np.mean(g**2, axis=(1, 2), keepdims=True))
        weights = 1 / np.maximum(sizes / np.median(sizes), 1)
        _add_directions(metric, *((each * weights).reshape(-1, x.shape[2]) for each in (x, g)))
    return metric


def _add_directions(metric: Metric, x: Any, g: Any) -> None:
    """The rows of `x` and `g` are centred, and in the units of the diagonal."""
    rank, size = metric.stretches.shape
    if not (np.isfinite(x).all() and np.isfinite(g).all()):
        return
    # Wide directions stand out among the draws, and narrow ones among the gradients.
    basis = np.eye(size)
    if size > 4 * rank:
        basis = np.linalg.qr(np.hstack([_widest(x, 2 * rank), _widest(g, 2 * rank)])).Q
    of_x, of_g = (y.T @ y / len(y) + _RIDGE * np.eye(y.shape[1]) for y in (x @ basis, g @ basis))
    root, inverse_root = _power(of_g, 0.5), _power(of_g, -0.5)
    variances, vectors = np.linalg.eigh(
        inverse_root @ _power(root @ of_x @ root, 0.5) @ inverse_root
    )
    logs = np.log(np.maximum(variances, _RIDGE**2))
    kept = np.argsort(-np.abs(logs))[:rank]
    kept = kept[np.abs(logs[kept]) > np.log(_LEAST_EIGENVALUE_RATIO)]
    directions = basis @ vectors[:, kept]
    metric.directions[:, : len(kept)] = directions
    metric.stretches[: len(kept)] = (directions * np.expm1(logs[kept] / 2)).T


def _widest(rows: Any, count: int) -> Any:
    """About the first principal axes, by subspace iteration."""
    axes = rows[:: max(1, len(rows) // count)][:count].T
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    return axes


def _power(matrix: Any, exponent: float) -> Any:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, _RIDGE**2) ** exponent) @ vectors.T
