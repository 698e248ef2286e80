"""Eight loop programs of other kinds than those of loops.py, to show if its rules carry over."""

from typing import Any

import numpy as np
from workload import Made, Size, f32, program


@program
def hidden_markov_gradient(size: Size, rng: np.random.Generator) -> Made:
    """The forward algorithm in logarithms, for many sequences of symbols."""
    states, symbols, steps, sequences = 16, 50, size(500, 100), size(512, 64)

    def run(xp: Any, moves: Any, emits: Any, seen: Any) -> Any:
        def normalised(logits: Any) -> Any:
            return logits - xp.logsumexp(logits, 1)[:, None]

        def loss(parameters: Any) -> Any:
            move, emit = normalised(parameters[0]), normalised(parameters[1]).T

            def step(belief: Any, symbol: Any) -> Any:
                return xp.logsumexp(belief[:, :, None] + move, 1) + emit[symbol], None

            last = xp.scan(step, xp.zeros((sequences, states)), seen)[0]
            return xp.logsumexp(last, 1).sum()

        return xp.grad(loss)((moves, emits))

    seen = rng.integers(symbols, size=(steps, sequences))
    return run, [rng.normal(size=(states, states)), rng.normal(size=(states, symbols)), seen]


@program
def hamiltonian_chains(size: Size, rng: np.random.Generator) -> Made:
    """Hamiltonian Monte Carlo on the eight schools, with the random numbers drawn beforehand."""
    chains, draws = size(4096, 64), 100

    def run(xp: Any, effects: Any, errors: Any, kicks: Any, chances: Any) -> Any:
        def energy(q: Any) -> Any:
            school = q[0] + xp.exp(q[1]) * q[2:]
            prior = (q[0] / 5) ** 2 + (q[1] - 1) ** 2 + (q[2:] ** 2).sum()
            return 0.5 * (prior + (((effects - school) / errors) ** 2).sum())

        def leap(state: Any, _: Any) -> Any:
            q, p = state
            p = p - 0.05 * xp.grad(energy)(q)
            q = q + 0.1 * p
            return (q, p - 0.05 * xp.grad(energy)(q)), None

        def draw(q: Any, noise: Any) -> Any:
            kick, chance = noise
            new, p = xp.scan(leap, (q, kick), None, length=10)[0]
            gain = energy(q) - energy(new) + 0.5 * ((kick**2).sum() - (p**2).sum())
            q = xp.where(xp.log(chance) < gain, new, q)
            return q, q[0]

        return xp.vmap(lambda *noise: xp.scan(draw, xp.zeros(10), noise)[1])(kicks, chances)

    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    noise = [rng.normal(size=(chains, draws, 10)), rng.uniform(size=(chains, draws))]
    return run, [effects, errors, *noise]


@program
def k_means(size: Size, rng: np.random.Generator) -> Made:
    """Fifty of Lloyd's iterations."""
    count, clusters, width = size(200_000, 10_000), 32, 8

    def run(xp: Any, points: Any) -> Any:
        def step(centres: Any, _: Any) -> Any:
            nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
            totals = xp.asarray(xp.zeros((clusters, width))).at[nearest].add(points)
            members = xp.asarray(xp.zeros(clusters)).at[nearest].add(1.0)
            return totals / xp.maximum(members, 1)[:, None], None

        return xp.scan(step, points[:clusters], None, length=50)[0]

    return run, [rng.normal(size=(count, width))]


@program
def page_rank(size: Size, rng: np.random.Generator) -> Made:
    """Power iteration over a list of edges, until the ranks settle."""
    nodes, edges = size(100_000, 10_000), size(1_000_000, 100_000)

    def run(xp: Any, source: Any, target: Any) -> Any:
        degree = xp.asarray(xp.zeros(nodes)).at[source].add(1.0)

        def step(state: Any) -> Any:
            share = (state[0] / xp.maximum(degree, 1))[source]
            rank = 0.15 / nodes + 0.85 * xp.asarray(xp.zeros(nodes)).at[target].add(share)
            return rank, xp.abs(rank - state[0]).sum()

        start = (xp.full(nodes, 1 / nodes), xp.ones(()))
        return xp.while_loop(lambda state: state[1] > 1e-12, step, start)[0]

    source = rng.integers(nodes, size=edges)
    return run, [source, (source + rng.geometric(0.001, edges)) % nodes]


@program
def edit_distances(size: Size, rng: np.random.Generator) -> Made:
    """Levenshtein's table for many pairs of strings, cell by cell."""
    pairs, length = size(8192, 256), 64

    def run(xp: Any, firsts: Any, seconds: Any) -> Any:
        def distance(first: Any, second: Any) -> Any:
            def row(above: Any, letter: Any) -> Any:
                def cell(left: Any, near: Any) -> Any:
                    diagonal, up, other = near
                    best = xp.minimum(xp.minimum(left, up) + 1, diagonal + (letter != other))
                    return best, best

                rest = xp.scan(cell, above[0] + 1, (above[:-1], above[1:], second))[1]
                return xp.concatenate([above[:1] + 1, rest]), None

            return xp.scan(row, xp.arange(length + 1, dtype=np.int32), first)[0][-1]

        return xp.vmap(distance)(firsts, seconds)

    return run, [rng.integers(4, size=(pairs, length), dtype=np.int32) for _ in range(2)]


@program
def shortest_paths(size: Size, rng: np.random.Generator) -> Made:
    """Floyd and Warshall's algorithm."""
    nodes = size(1024, 256)

    def run(xp: Any, lengths: Any) -> Any:
        def through(distance: Any, k: Any) -> Any:
            return xp.minimum(distance, distance[:, k][:, None] + distance[k]), None

        return xp.scan(through, lengths, xp.arange(nodes))[0]

    return run, [np.abs(f32(rng, nodes, nodes))]


@program
def minibatch_training(size: Size, rng: np.random.Generator) -> Made:
    """An epoch of gradient descent with momentum, on a network with one hidden layer."""
    steps, batch, features, hidden, classes = size(500, 100), 64, 64, 128, 10

    def run(xp: Any, weights: Any, xs: Any, labels: Any) -> Any:
        def loss(weights: Any, x: Any, label: Any) -> Any:
            logits = xp.relu(x @ weights[0] + weights[1]) @ weights[2]
            return (xp.logsumexp(logits, 1) - logits[xp.arange(batch), label]).mean()

        def step(state: Any, data: Any) -> Any:
            slopes = xp.grad(lambda weights: loss(weights, *data))(state[0])
            speeds = tuple(0.9 * v + g for v, g in zip(state[1], slopes, strict=True))
            return (
                tuple(w - 0.001 * v for w, v in zip(state[0], speeds, strict=True)),
                speeds,
            ), None

        return xp.scan(step, (weights, tuple(0 * w for w in weights)), (xs, labels))[0][0]

    shapes = [(features, hidden), (hidden,), (hidden, classes)]
    weights = tuple(f32(rng, *shape, scale=0.1) for shape in shapes)
    labels = rng.integers(classes, size=(steps, batch))
    return run, [weights, f32(rng, steps, batch, features), labels]


@program
def matrix_factorisation(size: Size, rng: np.random.Generator) -> Made:
    """Multiplicative updates of two non-negative factors, until they change little."""
    rows, columns, rank = size(2048, 256), size(512, 128), 32

    def run(xp: Any, data: Any, left: Any, right: Any) -> Any:
        def step(state: Any) -> Any:
            w, h, _ = state
            new = h * (w.T @ data) / (w.T @ w @ h)
            w = w * (data @ new.T) / (w @ (new @ new.T))
            return w, new, xp.abs(new - h).sum() / h.sum()

        start = (left, right, xp.ones(()))
        return xp.while_loop(lambda state: state[2] > 1e-3, step, start)[:2]

    shapes = [(rows, columns), (rows, rank), (rank, columns)]
    return run, [rng.uniform(0.1, 1, shape) for shape in shapes]


FURTHER_LOOPS = {
    "hidden_markov_gradient": hidden_markov_gradient,
    "hamiltonian_chains": hamiltonian_chains,
    "k_means": k_means,
    "page_rank": page_rank,
    "edit_distances": edit_distances,
    "shortest_paths": shortest_paths,
    "minibatch_training": minibatch_training,
    "matrix_factorisation": matrix_factorisation,
}
