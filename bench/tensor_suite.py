"""The twelve workloads of the tensor suite, and the same programs at awkward sizes."""

from functools import partial

import numpy as np
from workload import Maker, Ops, Tensor, Workload, indices, normal, normal64


def exp_vector(shrink: int) -> Workload:
    return Workload([normal(0, 230_400)], lambda xp, x: xp.exp(x), host_result=True)


def permute(xp: Ops, x: Tensor, table: Tensor) -> Tensor:
    rows = xp.arange(x.shape[0])
    return x[rows[:, None, None], table[None]]


def gather(shrink: int, width: int = 1024) -> Workload:
    x = normal(0, 2**25 // width // shrink, width)
    return Workload([x, indices(1, width, 5, width)], permute, 6 * x.nbytes)


def gather_gradient(shrink: int, width: int = 1024) -> Workload:
    def gradient(xp: Ops, x: Tensor, table: Tensor, weight: Tensor) -> Tensor:
        return xp.grad(lambda x: (permute(xp, x, table) * weight).sum())(x)

    x, table = gather(shrink, width).inputs
    return Workload([x, table, normal(2, len(x), 5, width)], gradient, 6 * x.nbytes)


def adam(xp: Ops, rate: Tensor, p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    momentum = 0.9 * m + 0.1 * g
    variance = 0.999 * v + 0.001 * g * g
    return p - rate * momentum / (xp.sqrt(variance) + 1e-8), momentum, variance


def adam_update(shrink: int) -> Workload:
    arrays = [normal(seed, 2**26 // shrink) for seed in range(4)]
    arrays[3] *= arrays[3]
    return Workload(arrays, lambda xp, *a: adam(xp, 1e-4, *a), 7 * arrays[0].nbytes)


def softmax(shrink: int, width: int = 4096) -> Workload:
    def rows(xp: Ops, x: Tensor) -> Tensor:
        weights = xp.exp(x - xp.max(x, 1)[:, None])
        return weights / weights.sum(1)[:, None]

    x = normal(0, 2**27 // width // shrink, width)
    return Workload([x], rows, 2 * x.nbytes)


def layernorm_gradient(shrink: int, width: int = 1024) -> Workload:
    def gradient(xp: Ops, x: Tensor, gain: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
        def loss(parameters: tuple[Tensor, ...]) -> Tensor:
            x, gain, bias = parameters
            centred = x - x.mean(1)[:, None]
            spread = xp.sqrt((centred * centred).mean(1) + 1e-5)[:, None]
            return ((centred / spread * gain + bias) * weight).sum()

        return xp.grad(loss)((x, gain, bias))

    x = normal(0, 2**26 // width // shrink, width)
    inputs = [x, normal(1, width), normal(2, width), normal(3, *x.shape)]
    return Workload(inputs, gradient, 3 * x.nbytes)


def transpose_add(shrink: int, side: int = 8192) -> Workload:
    x, y = normal(0, side // shrink, side), normal(1, side, side // shrink)
    return Workload([x, y], lambda xp, x, y: x + y.T, 3 * x.nbytes)


def hierarchical(rows: int, groups: int, order: str = "random") -> Workload:
    """The gradient and log-density of a model with an intercept and a slope for each group."""

    def gradient(xp: Ops, theta: Tensor, group: Tensor, x: Tensor, y: Tensor) -> Tensor:
        def logp(theta: Tensor) -> Tensor:
            intercept = theta[0] + xp.exp(theta[1]) * theta[5 : 5 + groups]
            slope = theta[2] + xp.exp(theta[3]) * theta[5 + groups :]
            residual = (y - intercept[group] - slope[group] * x) / xp.exp(theta[4])
            return (-0.5 * residual**2 - theta[4]).sum() - 0.5 * (theta**2).sum()

        return xp.grad_and_value(logp)(theta)

    group = indices(1, groups, rows)
    if order == "sorted":
        group.sort()
    if order == "skewed":
        group = (np.random.default_rng(1).zipf(1.5, rows) % groups).astype(np.int32)
    inputs = [0.1 * normal64(0, 5 + 2 * groups), group, normal64(2, rows), normal64(3, rows)]
    is_small = rows < 10_000
    return Workload(inputs, gradient, 0 if is_small else 20 * rows, host_result=is_small)


def hierarchical_large(shrink: int, groups: int = 1000, order: str = "random") -> Workload:
    return hierarchical(2**24 // shrink, groups, order)


def hierarchical_small(shrink: int) -> Workload:
    return hierarchical(919, 85)


def logistic_regression(shrink: int, width: int = 64) -> Workload:
    def gradient(xp: Ops, beta: Tensor, design: Tensor, y: Tensor) -> Tensor:
        def logp(beta: Tensor) -> Tensor:
            logit = design @ beta
            return (y * logit - xp.softplus(logit)).sum() - 0.5 * (beta**2).sum()

        return xp.grad_and_value(logp)(beta)

    rows = 2**27 // width // shrink
    design, y = normal64(0, rows, width), indices(1, 2, rows).astype(np.float64)
    return Workload([0.1 * normal64(2, width), design, y], gradient, design.nbytes + y.nbytes)


def mixture(shrink: int) -> Workload:
    def gradient(xp: Ops, theta: Tensor, y: Tensor) -> Tensor:
        def logp(theta: Tensor) -> Tensor:
            z = (y[:, None] - theta[0]) / xp.exp(theta[1])
            return xp.logsumexp(theta[2] - theta[1] - 0.5 * z * z, 1).sum()

        return xp.grad_and_value(logp)(theta)

    return Workload([normal64(0, 3, 4), normal64(1, 2**24 // shrink)], gradient)


def mlp_adam_step(shrink: int) -> Workload:
    """A 1-100-100-1 network on 256 rows. Its state is six parameters, then their two moments."""

    def train(xp: Ops, x: Tensor, y: Tensor, step: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        def loss(parameters: tuple[Tensor, ...]) -> Tensor:
            w1, w2, w3, b1, b2, b3 = parameters
            hidden = xp.relu(xp.relu(x @ w1 + b1) @ w2 + b2)
            return ((hidden @ w3 + b3 - y) ** 2).mean()

        gradients, value = xp.grad_and_value(loss)(tuple(state[:6]))
        step = step + 1
        rate = 1e-4 * xp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        updated = [
            adam(xp, rate, state[i], gradients[i], state[6 + i], state[12 + i]) for i in range(6)
        ]
        return (value, step, *(one[part] for part in range(3) for one in updated))

    shapes = [(1, 100), (100, 100), (100, 1), (100,), (100,), (1,)]
    parameters = [0.1 * normal(seed, *shape) for seed, shape in enumerate(shapes)]
    moments = [0.1 * p for p in parameters] + [p * p for p in parameters]
    x = np.abs(normal(9, 256, 1))
    inputs = [x, x * x, np.array(1, np.float32), *parameters, *moments]
    return Workload(inputs, train, host_result=True)


SUITE: dict[str, Maker] = {
    "exp_vector": exp_vector,
    "gather": gather,
    "gather_gradient": gather_gradient,
    "adam_update": adam_update,
    "softmax": softmax,
    "layernorm_gradient": layernorm_gradient,
    "transpose_add": transpose_add,
    "hierarchical_large": hierarchical_large,
    "hierarchical_small": hierarchical_small,
    "logistic_regression": logistic_regression,
    "mixture": mixture,
    "mlp_adam_step": mlp_adam_step,
}

ODD_SIZES: dict[str, Maker] = {
    **{
        f"{make.__name__}_{width}": partial(make, width=width)
        for make in (gather, gather_gradient, softmax, layernorm_gradient, logistic_regression)
        for width in (1000, 4099)
    },
    "transpose_add_4099": partial(transpose_add, side=4099),
    "hierarchical_10": partial(hierarchical_large, groups=10),
    "hierarchical_100000": partial(hierarchical_large, groups=100_000),
    "hierarchical_sorted": partial(hierarchical_large, order="sorted"),
    "hierarchical_skewed": partial(hierarchical_large, order="skewed"),
}
