"""What a benchmark workload is, and the seeded data that workloads are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# A namespace with the few functions whose names differ between libraries; see libraries.py.
Ops = Any
Tensor = Any


@dataclass(frozen=True)
class Workload:
    inputs: list[Any]  # Arrays, or tuples of them.
    function: Callable[..., Any]  # Of (xp, *inputs); returns a tensor or a tuple of them.
    floor_bytes: int = 0  # The least that any program must move, or 0 if memory is not the limit.
    host_result: bool = False  # Whether each call also reads its first output on the host.
    is_program: bool = False  # Whether it is a whole program, which PyTorch cannot run as written.
    updates_last: bool = False  # Whether its last result is its last input, changed by xp.store.
    tolerance: float | None = None  # In place of the usual one for its dtype.


# The argument divides the long axis, so that a CPU gets less to do than a GPU.
Maker = Callable[[int], Workload]
Size = Callable[[int, int], int]
Made = tuple[Callable[..., Any], list[Any]]


def program(make: Callable[[Size, np.random.Generator], Made]) -> Maker:
    """`make` takes size(on_gpu, on_cpu) and a generator, and returns a function and its inputs."""

    def maker(shrink: int) -> Workload:
        function, inputs = make(
            lambda full, shrunk: full if shrink == 1 else shrunk, np.random.default_rng(11)
        )
        return Workload(inputs, function, is_program=True)

    return maker


def f32(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return np.float32(scale) * rng.standard_normal(shape, np.float32)


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def normal64(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


def indices(seed: int, limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, limit, shape, dtype=np.int32)
