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
    inputs: list[np.ndarray]
    function: Callable[..., Any]  # Of (xp, *inputs); returns a tensor or a tuple of them.
    floor_bytes: int = 0  # The least that any program must move, or 0 if memory is not the limit.
    host_result: bool = False  # Whether each call also reads its first output on the host.


# The argument divides the long axis, so that a CPU gets less to do than a GPU.
Maker = Callable[[int], Workload]


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def normal64(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


def indices(seed: int, limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, limit, shape, dtype=np.int32)
