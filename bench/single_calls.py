"""Single calls of NumPy's and SciPy's functions, and filters written with slices."""

from typing import Any

import numpy as np
from workload import Made, Size, f32, program


@program
def short_convolution(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x, taps: xp.convolve(x, taps), [rng.normal(size=n) for n in (10**6, 101)]


@program
def long_convolution(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x, taps: xp.convolve(x, taps), [rng.normal(size=n) for n in (10**5, 4001)]


@program
def one_sort(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x: xp.sort(x), [f32(rng, size(2_000_000, 1_000_000))]


@program
def sorted_rows(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x: xp.sort(x), [rng.normal(size=(10_000, 100))]


@program
def median_filter(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, image: Any) -> Any:
        n = len(image) - 2
        windows = [image[i : i + n, j : j + n] for i in range(3) for j in range(3)]
        return xp.sort(xp.stack(windows, -1))[..., 4]

    return run, [rng.random((1024, 1024))]


@program
def whole_argmax(size: Size, rng: np.random.Generator) -> Made:
    return lambda xp, x: xp.argmax(x), [f32(rng, size(8192, 1024), 8192)]


@program
def narrow_covariance(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, x: Any) -> Any:
        centred = x - x.mean(0)
        return centred.T @ centred / (len(x) - 1)

    return run, [f32(rng, size(2_000_000, 100_000), 32)]


@program
def blur_and_edges(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, image: Any) -> Any:
        weights, n = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), len(image) - 4
        rows = sum(w * image[:, k : k + n] for k, w in enumerate(weights))
        b = sum(w * rows[k : k + n] for k, w in enumerate(weights))
        across, down = b[:, 2:] - b[:, :-2], b[2:] - b[:-2]
        across = across[:-2] + 2 * across[1:-1] + across[2:]
        down = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
        return xp.sqrt(across**2 + down**2)

    return run, [rng.random((1024, 1024))]


@program
def heat_steps(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, u: Any) -> Any:
        def step(u: Any, _: Any) -> Any:
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            return u.at[1:-1, 1:-1].set(0.2 * (u[1:-1, 1:-1] + around)), None

        return xp.scan(step, u, None, length=100)[0]

    return run, [rng.random((512, 512))]


@program
def gray_scott(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, u: Any, v: Any) -> Any:
        def curve(z: Any) -> Any:
            return sum(xp.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

        def step(state: Any, _: Any) -> Any:
            u, v = state
            made = u * v * v
            du, dv = 0.16 * curve(u) - made + 0.035 * (1 - u), 0.08 * curve(v) + made - 0.1 * v
            return (u + du, v + dv), None

        return xp.scan(step, (u, v), None, length=100)[0]

    return run, [rng.uniform(0.5, 1, (256, 256)), rng.uniform(0.1, 0.3, (256, 256))]


@program
def small_eighs(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, a: Any) -> Any:
        values, vectors = xp.linalg.eigh(a + a.mT)
        return values, vectors**2

    return run, [rng.normal(size=(100_000, 3, 3))]


@program
def thin_svd_gradient(size: Size, rng: np.random.Generator) -> Made:
    def run(xp: Any, a: Any, weights: Any) -> Any:
        def loss(a: Any) -> Any:
            u, values, vh = xp.linalg.svd(a, full_matrices=False)
            return ((u[:, :8] * values[:8] @ vh[:8]) * weights).sum()

        return xp.grad(loss)(a)

    shape = size(100_000, 10_000), 50
    return run, [rng.normal(size=shape) * np.linspace(1, 3, 50), rng.normal(size=shape)]


@program
def sparse_conjugate_gradients(size: Size, rng: np.random.Generator) -> Made:
    import scipy.sparse

    n = size(1024, 256)
    line = scipy.sparse.diags_array([-1, 2.005, -1], offsets=[-1, 0, 1], shape=(n, n))
    matrix = scipy.sparse.kronsum(line, line, "csr")

    def run(xp: Any, b: Any) -> Any:
        a = xp.sparse(matrix)

        def step(state: Any) -> Any:
            x, r, d, rr = state
            q = a @ d
            length = rr / (d @ q)
            r = r - length * q
            new = r @ r
            return x + length * d, r, r + new / rr * d, new

        return xp.while_loop(lambda state: state[3] > 1e-12, step, (0 * b, b, b, b @ b))[0]

    return run, [rng.normal(size=n * n)]


SINGLE_CALLS = {
    "short_convolution": short_convolution,
    "long_convolution": long_convolution,
    "one_sort": one_sort,
    "sorted_rows": sorted_rows,
    "median_filter": median_filter,
    "whole_argmax": whole_argmax,
    "narrow_covariance": narrow_covariance,
    "blur_and_edges": blur_and_edges,
    "heat_steps": heat_steps,
    "gray_scott": gray_scott,
    "small_eighs": small_eighs,
    "thin_svd_gradient": thin_svd_gradient,
    "sparse_conjugate_gradients": sparse_conjugate_gradients,
}
