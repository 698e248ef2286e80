"""Eight more whole programs of products, factorisations, sorts and running totals."""

from typing import Any

import numpy as np
from workload import Made, Size, f32, program


@program
def kernel_regression_gradient(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, scales: Any, queries: Any, x: Any, y: Any, wanted: Any) -> Any:
        def loss(scales: Any) -> Any:
            a, b = queries * scales, x * scales
            weights = xp.exp(a @ b.T - 0.5 * (a * a).sum(1)[:, None] - 0.5 * (b * b).sum(1))
            fitted = weights @ y / weights.sum(1, keepdims=True)
            return ((fitted - wanted) ** 2).mean()

        return xp.grad(loss)(scales)

    m, n = size(8192, 1024), size(20_000, 3000)
    data = [f32(rng, m, 16), f32(rng, n, 16), f32(rng, n, 8), f32(rng, m, 8)]
    return run, [np.full(16, 0.5, np.float32), *data]


@program
def contrastive_loss(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, images: Any, texts: Any) -> Any:
        a = images / xp.sqrt((images**2).sum(1, keepdims=True))
        b = texts / xp.sqrt((texts**2).sum(1, keepdims=True))
        logits = 20 * (a @ b.T)
        matched = 20 * (a * b).sum(1)
        return (xp.logsumexp(logits, 1) + xp.logsumexp(logits, 0) - 2 * matched).mean()

    return run, [f32(rng, size(16384, 2048), 32) for _ in range(2)]


@program
def chamfer_distance(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, first: Any, second: Any) -> Any:
        squared = ((first[:, :, None] - second[:, None]) ** 2).sum(-1)
        return squared.min(2).mean(1) + squared.min(1).mean(1)

    return run, [f32(rng, size(32, 2), size(4096, 1500), 3) for _ in range(2)]


@program
def manhattan_labels(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, queries: Any, points: Any, labels: Any) -> Any:
        return labels[xp.argmin(xp.abs(queries[:, None] - points).sum(-1), 1)]

    n = size(20_000, 2000)
    return run, [f32(rng, size(5000, 500), 48), f32(rng, n, 48), f32(rng, n)]


@program
def recommendations(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, users: Any, items: Any, popularity: Any) -> Any:
        scores = users @ items.T + popularity
        return popularity[xp.argsort(-scores, axis=1)[:, :20]].mean(1)

    n = size(30_000, 5000)
    return run, [f32(rng, size(4000, 100), 64), f32(rng, n, 64), f32(rng, n)]


@program
def bootstrap_medians(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, sample: Any, picks: Any) -> Any:
        return xp.median(sample[picks], axis=1)

    return run, [f32(rng, 501), rng.integers(501, size=(size(40_000, 2000), 501), dtype=np.int32)]


@program
def area_under_curve(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, scores: Any, labels: Any) -> Any:
        ranked = labels[xp.argsort(-scores)]
        hits, misses = xp.cumsum(ranked), xp.cumsum(1 - ranked)
        return (hits * (1 - ranked)).sum() / (hits[-1] * misses[-1])

    labels = rng.integers(2, size=size(10_000_000, 500_000)).astype(np.float64)
    return run, [f32(rng, len(labels)) + labels.astype(np.float32), labels]


@program
def normal_log_densities(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, loadings: Any, noise: Any, x: Any) -> Any:
        covariance = loadings @ xp.swapaxes(loadings, 1, 2) + noise[:, :, None] * xp.eye(12)
        factor = xp.linalg.cholesky(covariance)
        z = xp.solve_triangular(factor, x, lower=True)
        return -0.5 * (z**2).sum((1, 2)) - xp.log(xp.diagonal(factor, 0, 1, 2)).sum(1)

    n = size(200_000, 4000)
    return run, [rng.normal(size=(n, 12, 3)), 1 + rng.random((n, 12)), rng.normal(size=(n, 12, 1))]


FURTHER_PROGRAMS = {
    "kernel_regression_gradient": kernel_regression_gradient,
    "contrastive_loss": contrastive_loss,
    "chamfer_distance": chamfer_distance,
    "manhattan_labels": manhattan_labels,
    "recommendations": recommendations,
    "bootstrap_medians": bootstrap_medians,
    "area_under_curve": area_under_curve,
    "normal_log_densities": normal_log_densities,
}
