"""Twenty programs as people write them, with Python's loops and branches. Numba takes them too.

A maker gives a program's arguments from a random generator. Where a program has a gradient, that is
of the sum of its first result, for its first argument.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any


class Program(NamedTuple):
    function: Callable[..., Any]
    make: Callable[[np.random.Generator], list[Any]]
    has_gradient: bool = False


def edit_distance(a: Array, b: Array) -> Any:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a) + 1):
        table[i, 0] = i
    for j in range(len(b) + 1):
        table[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def soft_time_warp(x: Array, y: Array) -> Any:
    cost = np.full((len(x) + 1, len(y) + 1), 1e6)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            up, left, both = cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1]
            least = min(up, left, both)
            spread = math.exp(least - up) + math.exp(least - left) + math.exp(least - both)
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + least - math.log(spread)
    return cost[-1, -1]


def knapsack(values: Array, weights: Array, capacity: int) -> Any:
    best = np.zeros(capacity + 1)
    for value, weight in zip(values, weights):  # noqa: B905
        for room in range(capacity, weight - 1, -1):
            if best[room - weight] + value > best[room]:
                best[room] = best[room - weight] + value
    return best[capacity]


def viterbi(emissions: Array, moves: Array) -> Any:
    steps, states = emissions.shape
    score = np.zeros((steps, states))
    came_from = np.zeros((steps, states), np.int64)
    score[0] = emissions[0]
    for t in range(1, steps):
        for s in range(states):
            options = score[t - 1] + moves[:, s]
            came_from[t, s] = np.argmax(options)
            score[t, s] = options.max() + emissions[t, s]
    path = np.zeros(steps, np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


def lennard_jones(positions: Array, box: float) -> Any:
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i + 1, len(positions)):
            squared = 0.0
            for axis in range(3):
                gap = positions[i, axis] - positions[j, axis]
                gap -= box * np.rint(gap / box)
                squared += gap * gap
            if squared < 9.0:
                inverse = 1.0 / (squared + 0.5) ** 3
                energy += 4.0 * inverse * (inverse - 1.0)
    return energy


def k_means(points: Array, first: Array, rounds: int) -> Any:
    centres = first.copy()
    for _ in range(rounds):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for point in points:
            nearest, least = 0, np.inf
            for c in range(len(centres)):
                distance = 0.0
                for axis in range(len(point)):
                    distance += (point[axis] - centres[c, axis]) ** 2
                if distance < least:
                    nearest, least = c, distance
            sums[nearest] += point
            counts[nearest] += 1
        for c in range(len(centres)):
            if counts[c] > 0:
                centres[c] = sums[c] / counts[c]
    return centres


def garch_likelihood(parameters: Array, returns: Array) -> Any:
    variance, total = 1.0, 0.0
    for r in returns:
        total -= 0.5 * (math.log(variance) + r * r / variance)
        variance = parameters[0] + parameters[1] * r * r + parameters[2] * variance
    return total


def american_put(market: Array, steps: int) -> Any:
    spot, strike, rate, volatility = market[0], market[1], market[2], market[3]
    up = math.exp(volatility * math.sqrt(1 / steps))
    growth = math.exp(rate / steps)
    chance = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** (2.0 * np.arange(steps + 1) - steps)
    values = np.maximum(strike - prices, 0.0)
    for level in range(steps, 0, -1):
        prices[:level] *= up
        held = (chance * values[1 : level + 1] + (1 - chance) * values[:level]) / growth
        values[:level] = np.maximum(held, strike - prices[:level])
    return values[0]


def kepler_orbits(anomalies: Array, eccentricity: Array) -> Any:
    radii = np.empty_like(anomalies)
    for i in range(len(anomalies)):
        angle = anomalies[i]
        for _ in range(50):
            miss = angle - eccentricity[i] * math.sin(angle) - anomalies[i]
            if abs(miss) < 1e-12:
                break
            angle -= miss / (1 - eccentricity[i] * math.cos(angle))
        radii[i] = 1 - eccentricity[i] * math.cos(angle)
    return radii


def epidemic(rates: Array, days: int) -> Any:
    healthy, ill = 0.99, 0.01
    curve = np.zeros(days)
    for day in range(days):
        for _ in range(24):
            contact = rates[0] * (0.5 if ill > 0.1 else 1.0)
            caught = contact * healthy * ill / 24
            healthy += rates[2] * (1 - healthy - ill) / 24 - caught
            ill += caught - rates[1] * ill / 24
        curve[day] = ill
    return curve


def particles_to_grid(positions: Array, charges: Array, cells: int) -> Any:
    density = np.zeros((cells, cells))
    for p in range(len(charges)):
        x, y = positions[p, 0] * cells, positions[p, 1] * cells
        i, j = int(x), int(y)
        dx, dy = x - i, y - j
        density[i, j] += charges[p] * (1 - dx) * (1 - dy)
        density[(i + 1) % cells, j] += charges[p] * dx * (1 - dy)
        density[i, (j + 1) % cells] += charges[p] * (1 - dx) * dy
        density[(i + 1) % cells, (j + 1) % cells] += charges[p] * dx * dy
    return density * density


def bilateral_filter(image: Array) -> Any:
    result = np.zeros_like(image)
    for i in range(2, image.shape[0] - 2):
        for j in range(2, image.shape[1] - 2):
            total, weights = 0.0, 0.0
            for di in range(-2, 3):
                for dj in range(-2, 3):
                    near = image[i + di, j + dj]
                    weight = np.exp(-0.1 * (di * di + dj * dj) - (near - image[i, j]) ** 2)
                    total += weight * near
                    weights += weight
            result[i, j] = total / weights
    return result


def page_rank(starts: Array, sources: Array, degrees: Array) -> Any:
    count = len(degrees)
    rank, following = np.full(count, 1 / count), np.zeros(count)
    for _ in range(20):
        for node in range(count):
            total = 0.0
            for edge in range(starts[node], starts[node + 1]):
                total += rank[sources[edge]] / degrees[sources[edge]]
            following[node] = 0.15 / count + 0.85 * total
        rank, following = following, rank
    return rank


def breadth_first(starts: Array, targets: Array) -> Any:
    depth = np.full(len(starts) - 1, -1)
    queue = np.zeros(len(depth), np.int64)
    depth[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(starts[node], starts[node + 1]):
            if depth[targets[edge]] < 0:
                depth[targets[edge]] = depth[node] + 1
                queue[tail] = targets[edge]
                tail += 1
    return depth


def shell_sort(x: Array) -> Any:
    gap = len(x) // 2
    while gap > 0:
        for i in range(gap, len(x)):
            item, j = x[i], i
            while j >= gap and x[j - gap] > item:
                x[j] = x[j - gap]
                j -= gap
            x[j] = item
        gap = gap // 3 if gap > 2 or gap == 1 else 1
    return x


def count_primes(limit: int) -> Any:
    is_prime = np.ones(limit, np.bool_)
    is_prime[:2] = False
    for p in range(2, int(math.sqrt(limit)) + 1):
        if is_prime[p]:
            for multiple in range(p * p, limit, p):
                is_prime[multiple] = False
    return is_prime.sum()


def ising_sweeps(spins: Array, draws: Array, beta: float) -> Any:
    size = len(spins)
    for sweep in range(len(draws)):
        for i in range(size):
            for j in range(size):
                around = spins[i - 1, j] + spins[(i + 1) % size, j]
                around += spins[i, j - 1] + spins[i, (j + 1) % size]
                change = 2 * spins[i, j] * around
                if change <= 0 or draws[sweep, i, j] < math.exp(-beta * change):
                    spins[i, j] = -spins[i, j]
    return spins


def lomb_scargle(signal: Array, times: Array, frequencies: Array) -> Any:
    power = np.empty(len(frequencies))
    for k, frequency in enumerate(frequencies):
        along, across, cosines, sines = 0.0, 0.0, 0.0, 0.0
        for i in range(len(times)):
            c, s = math.cos(frequency * times[i]), math.sin(frequency * times[i])
            along += signal[i] * c
            across += signal[i] * s
            cosines += c * c
            sines += s * s
        power[k] = 0.5 * (along**2 / cosines + across**2 / sines)
    return power


def savings_policy(income: Array, wealth: Array) -> Any:
    value = np.zeros(len(wealth))
    for _ in range(30):
        better = np.empty_like(value)
        for i in range(len(wealth)):
            best = -1e9
            for j in range(len(wealth)):
                spent = income[0] + income[1] * wealth[i] - wealth[j]
                if spent > 0:
                    best = max(best, -1 / spent + 0.95 * value[j])
            better[i] = best
        value = better
    return value


def adaptive_filter(signal: Array, wanted: Array) -> Any:
    taps, errors = np.zeros(32), np.zeros(len(signal))
    for t in range(32, len(signal)):
        window = signal[t - 32 : t]
        errors[t] = wanted[t] - (taps * window).sum()
        taps += 0.01 * errors[t] * window
    return errors**2


def _graph(rng: np.random.Generator, nodes: int) -> list[Array]:
    """Where each node's edges start, and their other ends. A few nodes have very many."""
    starts = np.concatenate([[0], np.cumsum(np.minimum(3 + rng.zipf(2.0, nodes), 2000))])
    return [starts, rng.integers(0, nodes, starts[-1])]


def _ranked_graph(rng: np.random.Generator) -> list[Array]:
    starts, sources = _graph(rng, 50_000)
    return [starts, sources, np.bincount(sources, minlength=50_000) + 1.0]


PROGRAMS = [
    Program(edit_distance, lambda r: [r.integers(0, 4, 1500), r.integers(0, 4, 1400)]),
    Program(soft_time_warp, lambda r: [r.normal(size=600), r.normal(size=500)], True),
    Program(knapsack, lambda r: [r.uniform(1, 9, 400), r.integers(1, 200, 400), 20_000]),
    Program(viterbi, lambda r: [r.normal(size=(2000, 48)), r.normal(size=(48, 48))]),
    Program(lennard_jones, lambda r: [r.uniform(0, 14, (2000, 3)), 14.0], True),
    Program(k_means, lambda r: [r.normal(size=(30_000, 4)), r.normal(size=(16, 4)), 10]),
    Program(garch_likelihood, lambda r: [np.array([0.1, 0.1, 0.8]), r.normal(size=10**6)], True),
    Program(american_put, lambda r: [np.array([100.0, 105.0, 0.05, 0.3]), 2500], True),
    Program(kepler_orbits, lambda r: [r.uniform(0, 6, 10**5), r.uniform(0, 0.8, 10**5)], True),
    Program(epidemic, lambda r: [np.array([0.3, 0.1, 0.01]), 30_000], True),
    Program(particles_to_grid, lambda r: [r.random((10**6, 2)), r.normal(size=10**6), 128], True),
    Program(bilateral_filter, lambda r: [r.normal(size=(400, 400))], True),
    Program(page_rank, _ranked_graph),
    Program(breadth_first, lambda r: _graph(r, 300_000)),
    Program(shell_sort, lambda r: [r.normal(size=100_000)]),
    Program(count_primes, lambda r: [5_000_000]),
    Program(ising_sweeps, lambda r: [r.choice([-1, 1], (128, 128)), r.random((50, 128, 128)), 0.4]),
    Program(
        lomb_scargle,
        lambda r: [r.normal(size=1000), r.uniform(0, 50, 1000), 1 + r.random(900)],
        True,
    ),
    Program(savings_policy, lambda r: [np.array([1.0, 1.03]), np.linspace(0, 20, 500)], True),
    Program(adaptive_filter, lambda r: [r.normal(size=100_000), r.normal(size=100_000)], True),
]
