"""ResNet-18 with published weights: the logits of a batch of images, and steps of training.

python resnet.py [DEVICE] [MODEL]

MODEL is a name on Hugging Face such as timm/resnet18.a1_in1k, or a folder that holds a
model.safetensors; those need `pip install huggingface_hub safetensors`. With none, the network is
narrow and its weights are random.
"""

import sys
from pathlib import Path
from typing import Any

import kiln
import numpy as np

Weights = dict[str, Any]


def load(model: str) -> Weights:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    local = Path(model, "model.safetensors")
    weights = load_file(local if local.exists() else hf_hub_download(model, local.name))
    return {name: array for name, array in weights.items() if array.ndim}


def random_weights(random: np.random.Generator, width: int, classes: int) -> Weights:
    weights = {"fc.weight": random.normal(0, 0.1, (classes, 8 * width))}
    weights["fc.bias"] = np.zeros(classes)

    def add(conv: str, norm: str, outputs: int, inputs: int, taps: int) -> None:
        scale = (inputs * taps * taps) ** -0.5
        weights[f"{conv}.weight"] = random.normal(0, scale, (outputs, inputs, taps, taps))
        for name, start in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{name}"] = start + random.uniform(0, 0.1, outputs)

    add("conv1", "bn1", width, 3, 7)
    for stage in range(4):
        outputs, name = width << stage, f"layer{stage + 1}"
        if stage:
            add(f"{name}.0.downsample.0", f"{name}.0.downsample.1", outputs, outputs // 2, 1)
        for block, part in np.ndindex(2, 2):
            inputs = outputs // 2 if stage and not block and not part else outputs
            add(
                f"{name}.{block}.conv{part + 1}", f"{name}.{block}.bn{part + 1}", outputs, inputs, 3
            )
    return {name: array.astype(np.float32) for name, array in weights.items()}


def logits(weights: Weights, x: Any, is_training: bool = False) -> Any:
    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        filters = weights[f"{conv}.weight"]
        x = kiln.nn.conv(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        if is_training:
            mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
        else:
            mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        scale = weights[f"{norm}.weight"] / np.sqrt(variance + 1e-5)
        mean, scale, bias = (v[:, None, None] for v in (mean, scale, weights[f"{norm}.bias"]))
        return (x - mean) * scale + bias

    x = kiln.nn.max_pool(np.maximum(layer(x, "conv1", "bn1", 2), 0), 3, stride=2, padding=1)
    for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        shrinks = f"{name}.downsample.0.weight" in weights
        y = np.maximum(layer(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1), 0)
        if shrinks:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = np.maximum(x + layer(y, f"{name}.conv2", f"{name}.bn2"), 0)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def loss_of(weights: Weights, images: Any, labels: Any) -> Any:
    scores = logits(weights, images, is_training=True)
    scores = scores - scores.max(1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(labels)), labels])


def train(weights: Weights, images: Any, labels: Any) -> Any:
    """One step of gradient descent, in place. Gives the loss before it."""
    loss, gradients = kiln.value_and_grad(loss_of)(weights, images, labels)
    for name, gradient in gradients.items():
        weights[name] -= 0.01 * gradient
    return loss


def main(device: str = "cpu", model: str = "") -> None:
    random = np.random.default_rng(0)
    given = load(model) if model else random_weights(random, 4, 10)
    weights = {name: kiln.asarray(array, device=device) for name, array in given.items()}
    images = random.standard_normal((4, 3, *(224 if model else 48,) * 2), np.float32)
    print("Classes:", np.asarray(kiln.jit(logits, device=device)(weights, images)).argmax(1))
    step = kiln.jit(train, device=device)
    losses = [float(step(weights, images, np.arange(4))) for _ in range(10)]
    print(f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}.")
    assert losses[-1] < losses[0] / 2


if __name__ == "__main__":
    main(*sys.argv[1:])
