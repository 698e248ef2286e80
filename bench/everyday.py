"""Eight ordinary programs outside the suite, to show whether its schedules carry over."""

import numpy as np
from workload import Maker, Ops, Tensor, Workload, indices, normal


def rms_norm(shrink: int) -> Workload:
    def normalise(xp: Ops, x: Tensor, residual: Tensor, gain: Tensor) -> Tensor:
        total = x + residual
        return total, total / xp.sqrt((total * total).mean(1) + 1e-6)[:, None] * gain

    x = normal(0, 16_384 // shrink, 2560)
    return Workload([x, normal(1, *x.shape), normal(2, 2560)], normalise, 4 * x.nbytes)


def cross_entropy(shrink: int) -> Workload:
    def gradient(xp: Ops, logits: Tensor, labels: Tensor) -> Tensor:
        def loss(logits: Tensor) -> Tensor:
            return (xp.logsumexp(logits, 1) - logits[xp.arange(logits.shape[0]), labels]).mean()

        return xp.grad_and_value(loss)(logits)

    logits = normal(0, 65_536 // shrink, 1000)
    return Workload([logits, indices(1, 1000, len(logits))], gradient, 2 * logits.nbytes)


def batch_norm(shrink: int) -> Workload:
    def normalise(xp: Ops, x: Tensor) -> Tensor:
        centred = x - x.mean((0, 2))[:, None]
        return xp.relu(centred / xp.sqrt((centred * centred).mean((0, 2)) + 1e-5)[:, None])

    x = normal(0, 256 // shrink, 64, 56 * 56)
    return Workload([x], normalise, 3 * x.nbytes)


def nearest_centre(shrink: int) -> Workload:
    def assign(xp: Ops, points: Tensor, centres: Tensor) -> Tensor:
        return ((points[:, None, :] - centres) ** 2).sum(2).argmin(1)

    return Workload([normal(0, 2**22 // shrink, 6), normal(1, 20, 6)], assign)


def heat_step(shrink: int) -> Workload:
    def step(xp: Ops, u: Tensor) -> Tensor:
        centre = u[1:-1, 1:-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return centre + 0.2 * (around - 4 * centre)

    u = normal(0, 8192 // shrink, 8192)
    return Workload([u], step, 2 * u.nbytes)


def gelu_gradient(shrink: int) -> Workload:
    def gradient(xp: Ops, x: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
        def loss(parameters: tuple[Tensor, Tensor]) -> Tensor:
            z = parameters[0] + parameters[1]
            return (0.5 * z * (1 + xp.tanh(0.7978845608 * (z + 0.044715 * z**3))) * weight).sum()

        return xp.grad(loss)((x, bias))

    x = normal(0, 16_384 // shrink, 3072)
    return Workload([x, normal(1, 3072), normal(2, *x.shape)], gradient, 3 * x.nbytes)


def embedding_mean(shrink: int) -> Workload:
    words = indices(1, 50_000, 2**17 // shrink, 20)
    return Workload([normal(0, 50_000, 128), words], lambda xp, table, words: table[words].mean(1))


def black_scholes(shrink: int) -> Workload:
    def price(xp: Ops, spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
        def cdf(z: Tensor) -> Tensor:
            return 0.5 + 0.5 * xp.erf(z * 0.7071067811865476)

        spread = 0.3 * xp.sqrt(years)
        d = (xp.log(spot / strike) + 0.065 * years) / spread
        discounted = strike * xp.exp(-0.02 * years)
        call = spot * cdf(d) - discounted * cdf(d - spread)
        return call, call - spot + discounted

    inputs = [np.exp(0.3 * normal(seed, 2**25 // shrink)) for seed in range(3)]
    return Workload(inputs, price, 5 * inputs[0].nbytes)


EVERYDAY: dict[str, Maker] = {
    "rms_norm": rms_norm,
    "cross_entropy": cross_entropy,
    "batch_norm": batch_norm,
    "nearest_centre": nearest_centre,
    "heat_step": heat_step,
    "gelu_gradient": gelu_gradient,
    "embedding_mean": embedding_mean,
    "black_scholes": black_scholes,
}
