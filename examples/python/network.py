"""Trains a 1-100-100-1 ReLU network on y = x² with Adam. Its weights stay on the device.

python network.py [DEVICE]
"""

import sys
from collections.abc import Callable
from typing import Any

import kiln
import numpy as np


def loss_of(weights: list[Any], x: Any, y: Any) -> Any:
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = np.maximum(x @ matrix + bias, 0)
    return np.mean((x @ weights[-2] + weights[-1] - y) ** 2)


def make_trainer(device: str) -> Callable[[], float]:
    """Each call of the result takes one step on a fresh batch, and gives its loss."""
    random = np.random.default_rng(0)
    first = []
    for rows, columns in [(1, 100), (100, 100), (100, 1)]:
        first += [random.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns)]
    weights = [kiln.State(w.astype(np.float32), device) for w in first]
    means, squares = ([kiln.State(0 * w.value, device) for w in weights] for _ in range(2))
    count = kiln.State(np.float32(0), device)

    @kiln.jit
    def step(x: Any) -> Any:
        loss, gradients = kiln.value_and_grad(loss_of)([w.value for w in weights], x, x * x)
        count.value += 1
        rate = 1e-3 * np.sqrt(1 - 0.999**count.value) / (1 - 0.9**count.value)
        for weight, mean, square, gradient in zip(weights, means, squares, gradients, strict=True):
            mean.value = 0.9 * mean.value + 0.1 * gradient
            square.value = 0.999 * square.value + 0.001 * gradient * gradient
            weight.value -= rate * mean.value / (np.sqrt(square.value) + 1e-8)
        return loss

    return lambda: float(step(random.uniform(-1, 1, (256, 1)).astype(np.float32)))


if __name__ == "__main__":
    train = make_trainer(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    losses = [train() for _ in range(300)]
    print(f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}.")
    assert losses[-1] < losses[0] / 100
