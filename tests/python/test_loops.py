"""Loops at the sizes where they run inside a kernel, update in place, or take two trips at once."""

import kiln
import numpy as np
import pytest

RNG = np.random.default_rng(5)


def close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance)


def plainly(function, *arguments):
    with kiln.disable_jit():
        return kiln.jit(function)(*arguments)


def repeat(n, body, x):
    return kiln.scan(lambda c, _: (body(c), None), x, length=n)[0]


def wave(u, trips):
    def step(state):
        old, now = state
        curve = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        return now, (0.5 * now - 0.3 * old).at[1:-1, 1:-1].add(0.1 * curve)

    return np.stack(repeat(trips, step, (u, 2 * u)))


def heat(u, trips):
    def step(u, weight):
        u = u + weight * (np.roll(u, 1, 0) - 2 * u + np.roll(u, -1, 1))
        return u, u[0].sum()

    last, sums = kiln.scan(step, u, np.arange(trips, like=u) / 50, reverse=True)
    return np.concatenate([last.ravel(), sums])


@pytest.mark.parametrize("stencil", [wave, heat])
def test_a_stencil_makes_odd_and_even_numbers_of_trips(device, stencil):
    u = RNG.normal(size=(150, 140))
    dynamic = kiln.jit(stencil, device=device)
    for trips in 0, 1, 6, 7:
        expected = plainly(lambda u, trips=trips: stencil(u, trips), u)
        close(dynamic(u, np.int64(trips)), expected)
    close(kiln.jit(stencil, device=device, static_argnums=1)(u, 7), expected)


def steps(x):
    return np.arange(1, len(x), like=x)


def recurrence(x):
    return kiln.scan(lambda c, i: (c.at[i].set(np.sin(c[i - 1]) * c[i]), c[i]), x, steps(x))[0]


def read_after_write(x):
    def step(c, i):
        c = c.at[i].add(np.sin(c[i - 1])).at[i // 2].multiply(0.5 + 0.1 * np.cos(c[0]))
        return c, c[i] * c[i // 3]

    return kiln.scan(step, x, steps(x))[1]


def only_reads(x):
    return kiln.scan(lambda s, i: (0.9 * s + np.sin(x[i]) * x[i - 1], s), x[0], steps(x))[1]


def nested(x):
    def outer(c, i):
        def inner(c, j):
            return kiln.cond(c[i] > 1, lambda: c.at[i - j].set(np.cos(c[i])), lambda: c), c[j]

        return kiln.scan(inner, c, np.arange(2))

    return kiln.scan(outer, x, steps(x))[0]


def repeated_indices(x):
    def step(c, i):
        return c.at[np.stack([i, i, i - 1])].add(0.1 * np.sin(c[i])), None

    return kiln.scan(step, x, steps(x))[0]


@pytest.mark.parametrize("f", [recurrence, read_after_write, only_reads, nested, repeated_indices])
def test_small_updates_of_a_large_carry_and_their_derivatives(device, f):
    x, v = RNG.uniform(0.5, 1.5, (2, 300))

    def total(x):
        return np.sum(np.sin(f(x)))

    def every_way(x):
        return f(x), *kiln.jvp(kiln.grad(total), (x,), (v,)), kiln.grad(total)(x + 1e-6 * v)

    y, gradient, curvature, nearby = map(np.asarray, kiln.jit(every_way, device=device)(x))
    close(y, plainly(f, x))
    close(gradient @ v, (plainly(total, x + 1e-6 * v) - plainly(total, x - 1e-6 * v)) / 2e-6, 1e-6)
    close(curvature, (nearby - gradient) / 1e-6, 1e-3)


@pytest.mark.parametrize("batch", [1, 40])
def test_the_gradient_of_a_recurrent_network(device, batch):
    weights = RNG.normal(size=(2, 96, 96)) / 10
    xs, direction = RNG.normal(size=(130, batch, 96)), RNG.normal(size=weights.shape)

    def loss(weights):
        into, across = weights[0], weights[1]

        def step(h, x):
            h = np.tanh(x @ into + h @ across) + 0.1 * (h @ across.T)
            return h, h.mean()

        return kiln.scan(step, xs[0], xs)[1].sum()

    ends = [plainly(loss, weights + side * 1e-6 * direction) for side in (1, -1)]
    gradient = np.asarray(kiln.jit(kiln.grad(loss), device=device)(weights))
    close(np.sum(gradient * direction), (ends[0] - ends[1]) / 2e-6, 1e-6)


def test_the_gradient_of_parameters_that_all_rows_share(device):
    parameters, direction = RNG.normal(size=(2, 9, 5))
    start, picks = RNG.normal(size=(40, 5)), RNG.integers(-9, 9, size=(30, 40))

    def loss(p):
        def step(h, pick):
            return np.tanh(h * p[0] - p[1, 2] + p[pick] + p.T[:, pick].T ** 2), None

        return kiln.scan(step, start, picks)[0].sum()

    ends = [plainly(loss, parameters + side * 1e-6 * direction) for side in (1, -1)]
    gradient = np.asarray(kiln.jit(kiln.grad(loss), device=device, relaxed=True)(parameters))
    close(np.sum(gradient * direction), (ends[0] - ends[1]) / 2e-6, 1e-6)


def test_a_carry_that_every_trip_sets_alike(device):
    f = kiln.jit(lambda x, n: repeat(n, lambda c: (c[0] + c[1], 2 * x), (x, x)), device=device)
    x = RNG.normal(size=4)
    close(f(x, np.int64(0)), [x, x])
    close(f(x, np.int64(3)), [6 * x, 2 * x])


def test_carries_that_sum_across_rows(device):
    def f(start, picks):
        def step(state, pick):
            h, total, counts, seen, flipped, read = state
            total = np.concatenate([h.sum(0), -(h * h).sum()[None]]) + total + h[0, 0]
            np.add.at(counts, (slice(None), pick), h.T)
            seen = seen | (h > 0.99).any(0)
            # These two do more than accumulate.
            flipped, read = -flipped + np.cos(h).sum(0), read + (h**3).sum(0)
            return (np.sin(3 * h + state[5]), total, counts, seen, flipped, read), h[1]

        first = (start, np.ones(4), np.ones((3, 6)), np.zeros(3, bool), np.ones(3), np.zeros(3))
        last, rows = kiln.scan(step, first, picks, reverse=True)
        return np.concatenate([x.ravel() for x in (*last, rows)])

    arguments = RNG.normal(size=(20, 3)), RNG.integers(6, size=(7, 20))
    close(kiln.jit(f, device=device, relaxed=True)(*arguments), plainly(f, *arguments), 1e-6)


@pytest.mark.parametrize("shape", [(5075,), (25, 203)])
def test_a_stencil_has_its_ends_as_well_as_its_interior(device, shape):
    def f(x):
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 3)])
        return padded[..., :-5] - 2 * padded[..., 5:] + np.roll(x, 1, -1) * np.roll(x, -30, -1)

    x = RNG.normal(size=shape)
    close(kiln.jit(f, device=device)(x), f(x))


def test_a_long_while_loop_with_large_products(device, counted):
    """A GPU is handed the rest of it after a few trips, and still stops at a failed check."""
    turn = np.linalg.qr(RNG.normal(size=(210, 210)))[0]
    steps = np.ones(60, np.int64)

    def f(x, steps, end):
        def step(state):
            return state[0] + steps[state[0]], state[1] @ turn

        return kiln.while_loop(lambda state: state[0] < end, step, (np.int64(0), x))[1]

    jitted = kiln.jit(f, device=device)
    for trips in 0, 16, 17, 18, 60:
        before = counted("launches")
        close(jitted(turn, steps, np.int64(trips)), np.linalg.matrix_power(turn, trips + 1))
    assert device != "cuda" or counted("launches") - before < 2 * 60
    with pytest.raises(IndexError):
        np.asarray(jitted(turn, steps, np.int64(1 << 60)))


@pytest.mark.parametrize("n", [6, 20])
def test_factorisations_in_a_loop(device, n):
    def f(a):
        def step(c):
            factor = np.linalg.cholesky(c @ c.T + np.eye(n))
            return np.linalg.solve(factor[::-1], a) + np.linalg.slogdet(factor)[1] / 99

        return repeat(5, step, a)

    a = RNG.normal(size=(n, n))
    close(kiln.jit(f, device=device)(a), plainly(f, a), 1e-9)


def test_a_large_state_takes_small_updates_only_from_calls_that_succeed(device):
    state = kiln.State(np.zeros(1 << 20), device=device)

    @kiln.jit
    def update(i, j):
        state.value[i] += 1
        state.value[3] = state.value[i] + 1
        return state.value[j] if j is not None else None

    expected = np.zeros(1 << 20)
    for j in None, np.int64(3):
        update(np.int64(7), j)
        expected[7] += 1
        expected[3] = expected[7] + 1
        with pytest.raises(IndexError):
            np.asarray(update(np.int64(1 << 21), j))
        np.testing.assert_array_equal(np.asarray(state.value), expected)
    with pytest.raises(IndexError):
        np.asarray(update(np.int64(7), np.int64(1 << 21)))
    np.testing.assert_array_equal(np.asarray(state.value), expected)
