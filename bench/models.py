"""Programs of convolutions, half precision and Fourier transforms. PyTorch runs them too."""

import itertools
from typing import Any

import numpy as np
from workload import Maker, Ops, Tensor, Workload, f32, indices, normal


def _resnet_filters() -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = [(64, 3, 7, 7)]
    for before, width in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        shapes += [(width, before, 3, 3), (width, width, 3, 3)]
        shapes += [(width, before, 1, 1)] * (width > before)
    return shapes


def resnet_step(shrink: int) -> Workload:
    """The loss, and the weights of ResNet-18 after a step of gradient descent."""

    def step(xp: Ops, weights: Any, images: Tensor, labels: Tensor) -> Any:
        def loss(weights: Any) -> Tensor:
            remaining = iter(weights)

            def layer(x: Tensor, stride: int = 1) -> Tensor:
                filters = next(remaining)
                y = xp.conv(x, filters, stride=stride, padding=filters.shape[-1] // 2)
                return xp.batch_norm(y, next(remaining), next(remaining))

            x = xp.max_pool(xp.relu(layer(images, 2)), 3, 2, 1)
            for stride in (1, 1, 2, 1, 2, 1, 2, 1):
                y = layer(xp.relu(layer(x, stride)))
                x = xp.relu(y + (x if stride == 1 else layer(x, 2)))
            scores = x.mean((2, 3)) @ next(remaining)
            return (xp.logsumexp(scores, 1) - scores[xp.arange(len(labels)), labels]).mean()

        gradients, value = xp.grad_and_value(loss)(weights)
        return value, *(w - 0.01 * g for w, g in zip(weights, gradients, strict=True))

    rng, weights = np.random.default_rng(0), []
    for shape in _resnet_filters():
        weights += [f32(rng, *shape, scale=float(np.prod(shape[1:])) ** -0.5)]
        weights += [1 + f32(rng, shape[0], scale=0.1), f32(rng, shape[0], scale=0.1)]
    batch = 64 if shrink == 1 else 8
    inputs = [(*weights, f32(rng, 512, 1000, scale=0.04)), f32(rng, batch, 3, 224, 224)]
    return Workload([*inputs, indices(1, 1000, batch)], step, tolerance=1e-3)


def half_attention(shrink: int) -> Workload:
    """In bfloat16 on a GPU, and in float32 on the CPU."""
    import ml_dtypes

    shape = (4, 16, 2048, 64) if shrink == 1 else (1, 4, 512, 64)
    dtype = ml_dtypes.bfloat16 if shrink == 1 else np.float32
    inputs = [normal(seed, *shape).astype(dtype) for seed in range(3)]
    return Workload(
        inputs, lambda xp, *qkv: xp.attention(*qkv), tolerance=2e-2 if shrink == 1 else 1e-4
    )


def gpt2_token(shrink: int) -> Workload:
    """One token from a model of distilgpt2's size, with 256 positions in its cache."""

    def norm(xp: Ops, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        x = x - x.mean()
        return x / xp.sqrt((x * x).mean() + 1e-5) * gain + bias

    def step(xp: Ops, layers: Any, words: Tensor, token: Tensor, place: Tensor, cache: Any) -> Any:
        x, updated = words[token][0], []
        for (qkv, out, up, down, vectors), held in zip(layers, cache, strict=True):
            parts = (norm(xp, x, *vectors[:2]) @ qkv + vectors[2:5].reshape(-1)).reshape(
                3, 12, 1, 64
            )
            updated.append(held := xp.store(held, (slice(None), slice(None), place), parts[1:]))
            scores = xp.where(xp.arange(256) <= place, parts[0] @ held[0].mT / 8, -1e9)
            shares = xp.exp(scores - xp.max(scores, -1)[..., None])
            x = x + (shares / shares.sum(-1)[..., None] @ held[1]).reshape(-1) @ out + vectors[5]
            h = norm(xp, x, *vectors[6:8]) @ up + vectors[8:12].reshape(-1)
            x = x + (0.5 * h * (1 + xp.tanh(0.8 * (h + 0.045 * h**3)))) @ down + vectors[12]
        return (words @ norm(xp, x, *layers[0][4][:2])).argmax(), x, tuple(updated)

    rng = np.random.default_rng(0)
    shapes = (768, 2304), (768, 768), (768, 3072), (3072, 768)
    layers = [(*(f32(rng, *s, scale=0.03) for s in shapes), f32(rng, 13, 768)) for _ in range(6)]
    inputs = [tuple(layers), f32(rng, 50257, 768), np.array([7]), np.array([200])]
    cache = tuple(f32(rng, 2, 12, 256, 64) for _ in range(6))
    return Workload([*inputs, cache], step, host_result=True, updates_last=True)


def spectral_flow(shrink: int) -> Workload:
    """Ten midpoint steps of the vorticity equation on a periodic square."""
    n = 1024 if shrink == 1 else 256

    def advance(xp: Ops, vorticity: Tensor, kx: Tensor, ky: Tensor) -> Tensor:
        squares = kx * kx + ky * ky
        inverse, is_kept = 1 / (squares + (squares == 0)), squares < (n / 3) ** 2

        def slope(w: Tensor) -> Tensor:
            stream = w * inverse
            spectra = 1j * ky * stream, -1j * kx * stream, 1j * kx * w, 1j * ky * w
            u, v, wx, wy = map(xp.fft.irfft2, spectra)
            return -xp.fft.rfft2(u * wx + v * wy) * is_kept - 1e-4 * squares * w

        w = xp.fft.rfft2(vorticity)
        for _ in range(10):
            w = w + 1e-3 * slope(w + 5e-4 * slope(w))
        return xp.fft.irfft2(w)

    kx, ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)
    return Workload([normal(0, n, n), kx.astype(np.float32), ky.astype(np.float32)], advance)


MODELS: dict[str, Maker] = {
    "resnet_step": resnet_step,
    "half_attention": half_attention,
    "gpt2_token": gpt2_token,
    "spectral_flow": spectral_flow,
}
