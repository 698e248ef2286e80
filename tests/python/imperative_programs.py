"""Small programs with Python's own loops and branches, each with its arguments."""

import itertools
import math

import numpy as np
import pytest

RNG = np.random.default_rng(0)
X, Y, SQUARE = RNG.normal(size=40), RNG.normal(size=40), RNG.normal(size=(20, 20))
K = RNG.integers(0, 40, 40)
TABLE = np.arange(40.0) ** 2
CASES = []


def case(*arguments):
    def add(function):
        CASES.append(pytest.param(function, arguments, id=function.__name__))
        return function

    return add


@case(X)
def recurrence(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * x[i - 1]


@case(X, Y)
def swapped_buffers(old, new):
    for _ in range(11):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    old[0] = 7
    return new[3]


@case(SQUARE @ SQUARE.T + np.eye(20))
def triangular_slices(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@case(X, np.sort(K))
def slices_from_data(x, starts):
    sums = np.empty(len(starts) - 1)
    for i in range(len(sums)):
        sums[i] = x[starts[i] : starts[i + 1]] @ TABLE[starts[i] : starts[i + 1]]
    return sums


@case(X, Y)
def lengths_from_masks(x, y):
    y[x > 0] = x[x > 0] * 2
    return np.concatenate([x[x > 0], x[x <= 0]]) + y, np.log(x[x > 0]).mean(), y[x > 1].max()


@case(SQUARE, X[:20])
def rows_from_a_mask(a, x):
    return (a[x > 0] * x).sum(axis=0), np.min(a[a > 0]), (a[x > 0] - a[x > 0].mean(0)).sum(1)


@case(X)
def early_exits(x):
    total = 0
    for i, item in enumerate(x):
        if item < 0:
            continue
        for j in range(i):
            if x[j] > 2 * item:
                break
            total += j
        else:
            total -= 1
        if total > 150:
            return i, total
    return -1, total


@case(27)
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case(X)
def short_circuits(x):
    i = 0
    while i < len(x) and not x[i] > 9:
        i += 1
    return i, i == len(x) or x[i] > 0, -1 < x[0] <= x[1], max(x[0], x[1], 0) or 5.0


@case(X, Y)
def iterables(x, y):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(y[:30]), strict=False), 1):
        total = total / 2 + i * a * b
    for i, j in itertools.product(range(12), range(30, 0, -3)):
        y[i] += x[j]
    return total


@case(X, K)
def made_arrays(x, k):
    counts = np.zeros(40, int)
    pairs = np.empty((40, 2))
    for i in np.arange(len(x)):
        counts[k[i]] += 1
        pairs[i] = np.array([TABLE[k[i]], np.asarray(x)[i]])
    return counts, pairs


@case(X)
def python_numbers(x):
    total = 0.0
    for item in x:
        total += int(3 * item) + round(item) + math.floor(item) + abs(float(item))
        total += min(math.exp(item), 2) + math.sqrt(item * item) + math.atan2(item, total)
    return total


@case(X)
def not_yet_found(x):
    best = None
    for item in x:
        if item > 0 and (best is None or item < best):
            best = item
    return 0.0 if best is None else best


@case(X)
def containers(x):
    state = {"low": 0.0, "pair": [1.0, 0.0]}
    for item in x:
        if item < state["low"]:
            state["low"] = item
        state["pair"][0], state["pair"][1] = state["pair"][1] + item, state["pair"][0]
    return state["low"], *state["pair"]


@case(X[:12])
def appended(x):
    parts = []
    for i in range(len(x)):
        parts.append(x[: i + 1].sum())
    return np.array(parts)


@case(RNG.normal(size=5000), RNG.integers(0, 8, 5000))
def several_sums_into_one_array(x, k):
    cells = np.ones(9)
    for i in range(len(x)):
        cells[k[i]] += x[i]
        cells[k[i] + 1] -= 2 * x[i]
        cells[k[i] - 1] += 1
    return cells


@case(np.arange(20.0))
def a_while_in_a_triangle(x):
    doublings = 0
    for i in range(len(x)):
        for j in range(i):
            gap = x[i] - x[j]
            while gap < 100:
                gap *= 2
                doublings += 1
    return doublings


@case(np.array([1e30, 1e-30] * 200))
def a_product_keeps_its_order(x):
    product = 1.0
    for item in x:
        product *= item
    return product


@case(X, Y)
def identities(x, y):
    found, chosen = False, x if x[0] > 9 else y
    for item in x:
        if item > 1:
            found = True
    return found is True, found is False, chosen is x, chosen is y, chosen is not None


@case(X, np.array([int(X.argmax()), 99]))
def any_stops_at_the_first(x, k):
    return any(x[k[i]] > 0 for i in range(2)), all(x[k[i]] < 0 for i in range(2))


class Counter:
    __slots__ = ("count", "totals")

    def __init__(self):
        self.count, self.totals = 0, np.zeros(2)

    @property
    def next(self):
        self.count += 1
        return self.count

    def __getitem__(self, item):
        return self.next if item > 0 else 0


@case(X)
def properties_and_items(x):
    counter, total = Counter(), 0.0
    for item in x:
        total += item * counter.next + counter[item]
        counter.totals += 1
    return total, counter.count, counter.totals


@case(np.array([5.0, 20.0, 2.5, -1.5]))
def factorials(x):
    return int(math.gamma(x[0])), int(math.gamma(x[1])), math.gamma(x[2]), math.gamma(x[3])


@case(X, 12321)
def numbers_as_text(x, n):
    weights, total = {"w3": 2.0, "w11": 1.0}, 0.0
    for i in range(len(x)):
        total += weights.get(f"w{i}", 0.0) * x[i]
    return total, str(n) == str(n)[::-1]


@case(K + 2**60)
def an_integer_beats_infinity(k):
    low, high = math.inf, -math.inf
    for item in k:
        low, high = min(low, item), max(item, high)
    return high - low


@case(RNG.normal(size=(301, 30)))
def long_columns(a):
    products = np.zeros((30, 30))
    for i in range(30):
        products[i, i:] = a[:, i] @ a[:, i:]
    return products


@case(X, SQUARE)
def comprehensions(x, a):
    lags = np.array([x[: len(x) - k] @ x[k:] for k in range(30)])
    pairs = np.stack([[row.max(), i] for i, row in enumerate(a)])
    widening = np.array([K[i] + (x[0] > 0) if i < 15 else x[i] for i in range(20)])
    doubled = np.array([np.multiply(x, 2, out=x)[:2] for _ in range(12)])
    return doubled, lags, pairs, widening, np.asarray([a[i] for i in range(12)])
