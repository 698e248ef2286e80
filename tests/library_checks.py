"""Checks that the tests of NumPy's and SciPy's functions share."""

import kiln
import numpy as np
import pytest


def sliced(names, step):
    """The default run takes one name in each `step`, and the large one takes all."""
    return [
        x if i % step == 0 else pytest.param(x, marks=pytest.mark.large)
        for i, x in enumerate(names)
    ]


def on_host(result):
    return tuple(map(on_host, result)) if isinstance(result, tuple | list) else np.asarray(result)


def check_derivatives(function, *arguments, device="cpu", order=1, tolerance=1e-6):
    """Both directions, beside central differences of the plain function. It gives one array."""
    random = np.random.default_rng(0)
    directions = tuple(random.normal(size=np.shape(x)) for x in arguments)
    weights = random.normal(size=np.shape(function(*arguments)))

    def total(*xs):
        return np.sum(function(*xs) * weights)

    def backward(*xs):
        gradients = kiln.grad(total, range(len(xs)))(*xs)
        return sum(np.sum(g * d) for g, d in zip(gradients, directions, strict=True))

    def slopes(*xs):
        forward = kiln.jvp(total, xs, directions)[1]
        return (
            forward,
            backward(*xs),
            *(kiln.jvp(backward, xs, directions)[1:] if order == 2 else ()),
        )

    def moved(step):
        return total(*(x + step * d for x, d in zip(arguments, directions, strict=True)))

    found = on_host(kiln.jit(slopes, device=device)(*arguments))
    slope = (moved(1e-6) - moved(-1e-6)) / 2e-6
    np.testing.assert_allclose(found[:2], slope, tolerance, tolerance)
    if order == 2:
        curvature = (moved(1e-4) - 2 * moved(0) + moved(-1e-4)) / 1e-8
        np.testing.assert_allclose(found[2], curvature, 1e-4, 1e-4)
