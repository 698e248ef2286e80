"""GPT-2 with published weights. It continues a text greedily, and updates its cache in place.

python gpt2.py [DEVICE] [MODEL] [TEXT]

MODEL is a name on Hugging Face such as distilbert/distilgpt2, or a folder that holds that model's
files; those need `pip install huggingface_hub safetensors "tokenizers>=1"`. With none, the
network is small and its weights are random.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kiln
import numpy as np

Weights = dict[str, Any]


def load(model: str) -> tuple[Weights, int, Any]:
    """The weights, the number of heads, and the tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def file(name: str) -> Path:
        return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

    stored = load_file(file("model.safetensors"))
    weights = {name.removeprefix("transformer."): x for name, x in stored.items() if x.ndim < 3}
    heads = json.loads(file("config.json").read_text())["n_head"]
    return weights, heads, Tokenizer.from_file(str(file("tokenizer.json"))).compile()


def random_weights(random: np.random.Generator, layers: int, width: int, words: int) -> Weights:
    shapes: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for i in range(layers):
        shapes |= {f"h.{i}.ln_1": (width,), f"h.{i}.ln_2": (width,)}
        shapes |= {f"h.{i}.attn.c_attn": (width, 3 * width), f"h.{i}.attn.c_proj": (width, width)}
        shapes |= {f"h.{i}.mlp.c_fc": (width, 4 * width), f"h.{i}.mlp.c_proj": (4 * width, width)}
    sizes = {f"{name}.weight": shape for name, shape in shapes.items()}
    sizes |= {f"{name}.bias": shape[-1:] for name, shape in shapes.items()}
    sizes |= {"wte.weight": (words, width), "wpe.weight": (64, width)}
    return {name: 0.3 * random.standard_normal(size, np.float32) for name, size in sizes.items()}


def next_token(weights: Weights, cache: Any, tokens: Any, start: Any) -> Any:
    """`tokens` stand from `start` on. The cache is (layers, 2, heads, positions, width)."""

    def normed(x: Any, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    layers, _, heads, length, width = cache.shape
    positions = start + np.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for i in range(layers):
        parts = linear(normed(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        parts = parts.reshape(len(tokens), 3, heads, width).transpose(1, 2, 0, 3)
        cache[i][:, :, positions] = parts[1:]
        scores = parts[0] @ cache[i, 0].mT / width**0.5
        scores = np.where(np.arange(length) <= positions[:, None], scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ cache[i, 1]
        x = x + linear(mixed.transpose(1, 0, 2).reshape(x.shape), f"h.{i}.attn.c_proj")
        h = linear(normed(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        h = 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + linear(h, f"h.{i}.mlp.c_proj")
    return np.argmax(weights["wte.weight"] @ normed(x[-1], "ln_f"), keepdims=True)


def generate(
    step: Callable[..., Any], weights: Weights, cache: Any, prompt: list[int]
) -> list[int]:
    """Until the cache is full."""
    text, latest = list(prompt), np.array(prompt)
    while len(text) < cache.shape[3]:
        latest = step(weights, cache, latest, len(text) - len(latest))
        text.append(latest.item())
    return text


def empty_cache(weights: Weights, heads: int, length: int) -> np.ndarray:
    layers = sum(name.endswith("ln_1.weight") for name in weights)
    return np.zeros((layers, 2, heads, length, len(weights["ln_f.bias"]) // heads), np.float32)


def main(device: str = "cpu", model: str = "", text: str = "A kiln is an oven that") -> None:
    if model:
        weights, heads, tokenizer = load(model)
        prompt, decode = tokenizer.encode(text).ids, tokenizer.decode
    else:
        weights, heads = random_weights(np.random.default_rng(0), 2, 32, 100), 4
        prompt, decode = [1, 2, 3], str
    cache = empty_cache(weights, heads, len(prompt) + 30)
    placed = {name: kiln.asarray(array, device=device) for name, array in weights.items()}
    step = kiln.jit(next_token, device=device)
    tokens = generate(step, placed, kiln.asarray(cache, device=device), prompt)
    print(decode(tokens))
    assert tokens == generate(next_token, weights, cache, prompt)
    print("NumPy gives the same tokens.")


if __name__ == "__main__":
    main(*sys.argv[1:])
