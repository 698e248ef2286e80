"""Seven whole programs whose time goes into a loop."""

from typing import Any

import numpy as np
from workload import Made, Size, f32, program


@program
def escape_times(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, a: Any, b: Any) -> Any:
        def one(a: Any, b: Any) -> Any:
            def step(state: Any) -> Any:
                x, y, count = state
                return x * x - y * y + a, 2 * x * y + b, count + 1

            def goes_on(state: Any) -> Any:
                return (state[2] < 200) & (state[0] ** 2 + state[1] ** 2 < 4)

            return xp.while_loop(goes_on, step, (0 * a, 0 * a, np.int32(0)))[2]

        return xp.vmap(xp.vmap(one))(a, b).mean(dtype=np.float64)

    n = size(2048, 256)
    return run, [
        np.ascontiguousarray(g)
        for g in np.meshgrid(np.linspace(-2, 1, n), np.linspace(-1.3, 1.3, n))
    ]


@program
def ode_ensemble_gradient(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, rates: Any, start: Any) -> Any:
        def loss(rates: Any) -> Any:
            def slope(y: Any) -> Any:
                prey, hunter = y[:, 0], y[:, 1]
                parts = [
                    prey * (rates[:, 0] - rates[:, 1] * hunter),
                    hunter * (rates[:, 2] * prey - rates[:, 3]),
                ]
                return xp.stack(parts, axis=1)

            def step(y: Any, _: Any) -> Any:
                a = slope(y)
                b = slope(y + 0.005 * a)
                c = slope(y + 0.005 * b)
                return y + (a + 2 * b + 2 * c + slope(y + 0.01 * c)) / 600, None

            return (xp.scan(step, start, None, length=500)[0] ** 2).sum()

        return xp.grad(loss)(rates)

    n = size(65536, 512)
    return run, [rng.uniform(0.5, 1.5, (n, 4)), rng.uniform(0.5, 1.5, (n, 2))]


@program
def kalman_gradient(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, move: Any, look: Any, ys: Any) -> Any:
        def loss(move: Any) -> Any:
            def step(state: Any, y: Any) -> Any:
                mean, cov = move @ state[0], move @ state[1] @ move.T + 0.1 * xp.eye(12)
                miss, spread = y - look @ mean, look @ cov @ look.T + xp.eye(6)
                gain = xp.linalg.solve(spread, look @ cov).T
                term = miss @ xp.linalg.solve(spread, miss) + xp.linalg.slogdet(spread)[1]
                return (mean + gain @ miss, cov - gain @ spread @ gain.T), term

            return xp.scan(step, (xp.zeros(12), xp.eye(12)), ys)[1].sum()

        return xp.grad(loss)(move)

    return run, [
        0.2 * rng.normal(size=(12, 12)),
        rng.normal(size=(6, 12)),
        rng.normal(size=(500, 6)),
    ]


@program
def wave_steps(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, u: Any, speed: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            old, now = state
            curve = (
                now[:-2, 1:-1]
                + now[2:, 1:-1]
                + now[1:-1, :-2]
                + now[1:-1, 2:]
                - 4 * now[1:-1, 1:-1]
            )
            return (now, (2 * now - old).at[1:-1, 1:-1].add(speed * curve)), None

        return xp.scan(step, (u, u), None, length=size(1000, 100))[0][1]

    n = 512
    return run, [np.pad(f32(rng, n - 2, n - 2), 1), np.full((n - 2, n - 2), 0.2, np.float32)]


@program
def lstm_gradient(size: Size, rng: np.random.Generator) -> Made:
    steps, batch, hidden = size(200, 50), 32, size(256, 128)

    def run(xp: Any, weights: Any, xs: Any) -> Any:
        def loss(weights: Any) -> Any:
            def step(state: Any, x: Any) -> Any:
                h, c = state
                z = x @ weights[0] + h @ weights[1]
                i, f, o = (1 / (1 + xp.exp(-z[:, n * hidden : (n + 1) * hidden])) for n in range(3))
                c = f * c + i * xp.tanh(z[:, 3 * hidden :])
                h = o * xp.tanh(c)
                return (h, c), h

            start = xp.zeros((batch, hidden), np.float32)
            return (xp.scan(step, (start, start), xs)[1] ** 2).mean()

        return xp.grad(loss)(weights)

    return run, [
        (f32(rng, 64, 4 * hidden, scale=0.1), f32(rng, hidden, 4 * hidden, scale=0.05)),
        f32(rng, steps, batch, 64),
    ]


@program
def conjugate_gradients(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, b: Any) -> Any:
        def apply(u: Any) -> Any:
            p = xp.pad(u, 1)
            return 4.01 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

        def step(state: Any) -> Any:
            x, r, d, rr = state
            q = apply(d)
            length = rr / (d * q).sum()
            r = r - length * q
            new = (r * r).sum()
            return x + length * d, r, r + new / rr * d, new

        return xp.while_loop(lambda state: state[3] > 1e-12, step, (0 * b, b, b, (b * b).sum()))[0]

    return run, [rng.normal(size=(size(1024, 256),) * 2)]


@program
def sinkhorn(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, x: Any, y: Any) -> Any:
        cost = ((x[:, None] - y) ** 2).sum(-1)

        def soft_min(c: Any, axis: Any) -> Any:
            least = c.min(axis, keepdims=True)
            return least - xp.log(xp.exp(least - c).mean(axis, keepdims=True))

        def step(g: Any, _: Any) -> Any:
            return soft_min(cost - soft_min(cost - g, 1), 0), None

        return xp.scan(step, xp.zeros((1, len(y)), np.float32), None, length=20)[0]

    n = size(8192, 1024)
    return run, [f32(rng, n, 3), f32(rng, n, 3)]


LOOPS = {
    "escape_times": escape_times,
    "ode_ensemble_gradient": ode_ensemble_gradient,
    "kalman_gradient": kalman_gradient,
    "wave_steps": wave_steps,
    "lstm_gradient": lstm_gradient,
    "conjugate_gradients": conjugate_gradients,
    "sinkhorn": sinkhorn,
}
