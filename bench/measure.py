"""Times one prepared workload, and compares answers."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from libraries import Prepared, prepare_kiln
from workload import Workload

_SAMPLE_SECONDS = 0.03
_SAMPLES = 9
_LONGEST_REPEATED_SECONDS = 0.5


@dataclass(frozen=True)
class Figures:
    microseconds: float  # The median, for one call.
    first_seconds: float  # Tracing, compiling and one call.
    peak_bytes: int | None


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _sample(output: Any) -> Any:
    """Evenly spaced rows, taken on the device."""
    step = int(np.prod(output.shape)) // 1_000_003
    return output[:: step | 1] if step > 1 else output


def measure(
    work: Workload, prepared: Prepared, alone: Callable[[], Any] = contextlib.nullcontext
) -> tuple[Figures, list[np.ndarray]]:
    """Also returns a sample of each output. All calls but the first are made within `alone`."""
    call, read = prepared.call, prepared.read

    latest: list[Any] = []

    def seconds_for_each(calls: int) -> float:
        latest.clear()
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
            if work.host_result:
                read(result[0] if isinstance(result, tuple) else result)
        prepared.wait(result)
        latest.append(result)
        return (time.perf_counter() - start) / calls

    first = seconds_for_each(1)
    with alone():
        median = seconds_for_each(1)
        if median < _LONGEST_REPEATED_SECONDS:
            seconds_for_each(2)
            calls = int(np.clip(_SAMPLE_SECONDS / seconds_for_each(2), 2, 500))
            median = statistics.median(seconds_for_each(calls) for _ in range(_SAMPLES))
    answers = [np.array(read(_sample(output))) for output in _as_tuple(latest.pop())]
    answers = [x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in answers]
    return Figures(median * 1e6, first, prepared.peak_bytes()), answers


def disagreement(work: Workload, ours: list[np.ndarray], theirs: list[np.ndarray]) -> str | None:
    """Errors are relative to each output's largest element, since many outputs are long sums. A
    whole program feeds its rounding errors back for many trips, and is compared by norm."""
    for number, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        if own.shape != other.shape:
            return f"output {number} has {own.size} elements in its sample, not {other.size}"
        if own.dtype.kind != "f":
            # An argmin may fall either way between distances that agree to rounding.
            error, allowed = float(np.mean(own != other)), 1e-4
        elif work.is_program:
            error, allowed = float(np.linalg.norm(own - other) / np.linalg.norm(other)), 1e-3
        else:
            error = float(np.max(np.abs(own - other)) / np.max(np.abs(other)))
            allowed = 1e-4 if own.dtype == np.float32 else 1e-10
        if not error <= (work.tolerance or allowed):
            return f"output {number} differs by {error:.2g}"
    return None


def copy_bandwidth(device: str) -> float:
    """Bytes read and written a second, by a copy far larger than any cache."""
    x = np.ones(2**28 if device != "cpu" else 2**26, np.float32)
    work = Workload([x], lambda xp, x: x)
    if device == "cuda":
        import torch

        source = torch.from_numpy(x).cuda()
        target = torch.empty_like(source)
        prepared = Prepared(
            lambda: target.copy_(source),
            lambda _: torch.cuda.synchronize(),
            lambda t: t.cpu().numpy(),
            lambda: None,
        )
    else:
        prepared = prepare_kiln(work, device)
    return 2 * x.nbytes / (measure(work, prepared)[0].microseconds * 1e-6)
