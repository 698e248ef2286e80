"""Sixteen whole programs: the seven of loops.py, and nine of large products and sorts."""

from typing import Any

import numpy as np
from loops import LOOPS
from workload import Made, Size, f32, program


def softmax(xp: Any, s: Any) -> Any:
    e = xp.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@program
def attention(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, q: Any, k: Any, v: Any) -> Any:
        return softmax(xp, q @ xp.swapaxes(k, -1, -2) / 8) @ v

    return run, [f32(rng, size(64, 4), size(2048, 512), 64) for _ in range(3)]


@program
def transformer_block_gradient(size: Size, rng: np.random.Generator) -> Made:
    batch, length, width, heads = size(16, 2), size(512, 128), size(512, 128), 8

    def run(xp: Any, weights: Any, x: Any) -> Any:
        def norm(h: Any) -> Any:
            h = h - h.mean(-1, keepdims=True)
            return h / xp.sqrt((h * h).mean(-1, keepdims=True) + 1e-5)

        def loss(weights: Any) -> Any:
            qkv, out, up, down = weights
            q, k, v = (norm(x) @ qkv).reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
            seen = xp.arange(length)[:, None] >= xp.arange(length)
            mixed = softmax(xp, xp.where(seen, q @ xp.swapaxes(k, -1, -2) / 8, -1e9)) @ v
            h = x + mixed.transpose(0, 2, 1, 3).reshape(x.shape) @ out
            u = norm(h) @ up
            return ((h + (0.5 * u * (1 + xp.tanh(0.8 * (u + 0.045 * u**3)))) @ down) ** 2).mean()

        return xp.grad(loss)(weights)

    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return run, [tuple(f32(rng, *s, scale=0.03) for s in shapes), f32(rng, batch, length, width)]


@program
def nearest_neighbours(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, queries: Any, points: Any) -> Any:
        distance = (points**2).sum(1) - 2 * queries @ points.T
        return xp.sort(distance, axis=1)[:, :10]

    return run, [f32(rng, size(2048, 128), 32), f32(rng, size(16384, 4096), 32)]


@program
def gaussian_process_gradient(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, theta: Any, x: Any, y: Any) -> Any:
        def loss(theta: Any) -> Any:
            z = x / xp.exp(theta[:4])
            cov = xp.exp(theta[4] - 0.5 * ((z[:, None] - z) ** 2).sum(-1)) + xp.exp(
                theta[5]
            ) * xp.eye(len(y))
            factor = xp.linalg.cholesky(cov)
            return (
                xp.log(xp.diagonal(factor)).sum()
                + 0.5 * (xp.solve_triangular(factor, y, lower=True) ** 2).sum()
            )

        return xp.grad(loss)(theta)

    n = size(4096, 512)
    return run, [np.zeros(6), rng.normal(size=(n, 4)), rng.normal(size=n)]


@program
def batched_solves(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, a: Any, b: Any) -> Any:
        return xp.linalg.solve(a @ xp.swapaxes(a, 1, 2) + xp.eye(16), b)

    n = size(100_000, 2000)
    return run, [rng.normal(size=(n, 16, 16)), rng.normal(size=(n, 16, 1))]


@program
def nbody_forces(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, p: Any, mass: Any) -> Any:
        d = p[None] - p[:, None]
        r2 = (d * d).sum(-1) + 0.01
        return (d * (mass / (r2 * xp.sqrt(r2)))[..., None]).sum(1)

    n = size(16384, 2048)
    return run, [f32(rng, n, 3), np.abs(f32(rng, n))]


@program
def graph_attention_gradient(size: Size, rng: np.random.Generator) -> Made:
    nodes, edges = size(200_000, 10_000), size(4_000_000, 100_000)

    def run(xp: Any, h: Any, source: Any, target: Any) -> Any:
        def loss(h: Any) -> Any:
            weight = xp.exp((h[source] * h[target]).sum(1) / 8)
            total = xp.asarray(xp.zeros(nodes, np.float32)).at[target].add(weight)
            mixed = (
                xp.asarray(xp.zeros(h.shape, np.float32))
                .at[target]
                .add((weight / total[target])[:, None] * h[source])
            )
            return (mixed**2).sum()

        return xp.grad(loss)(h)

    return run, [
        f32(rng, nodes, 32),
        rng.integers(nodes, size=edges),
        rng.integers(nodes, size=edges),
    ]


@program
def long_sort(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x: xp.sort(x), [f32(rng, size(16_000_000, 1_000_000))]


@program
def drawdown(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, returns: Any) -> Any:
        level = xp.cumsum(returns)
        return (xp.running_max(level) - level).max()

    return run, [rng.normal(size=size(64_000_000, 4_000_000))]


PROGRAMS = LOOPS | {
    "attention": attention,
    "transformer_block_gradient": transformer_block_gradient,
    "nearest_neighbours": nearest_neighbours,
    "gaussian_process_gradient": gaussian_process_gradient,
    "batched_solves": batched_solves,
    "nbody_forces": nbody_forces,
    "graph_attention_gradient": graph_attention_gradient,
    "long_sort": long_sort,
    "drawdown": drawdown,
}
