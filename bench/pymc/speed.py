"""Times a log-density and gradient in several of PyTensor's modes, and checks that they agree.

Each figure comes from a process of its own with empty caches. The first mode is compared with the
best of the others.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

_THREAD_VARIABLES = ("KILN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass
class Timing:
    first_seconds: float  # From the model to the first result.
    call_seconds: float
    answers: list[Any]


def measure(name: str, mode: str, sizes: dict[str, int], cores: Any) -> Timing:
    """With `cores`, a queue of their numbers, the process keeps to one of them."""
    core = None if cores is None else cores.get()
    if core is not None:
        os.sched_setaffinity(0, {core})
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    os.environ.setdefault("KILN_THREADS", str(len(os.sched_getaffinity(0))))
    try:
        with tempfile.TemporaryDirectory() as folder:
            flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={folder}"]
            os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
            os.environ["KILN_CACHE"] = f"{folder}/cache.sqlite"
            return measure_here(name, mode, sizes)
    finally:
        if core is not None:
            cores.put(core)


def measure_here(name: str, mode: str, sizes: dict[str, int]) -> Timing:
    from density import MODELS, compile_density, flattened, point_of

    if mode.startswith("KILN"):
        import kiln.pytensor  # noqa: F401
    model = MODELS[name](**sizes)
    point = point_of(model)
    x, start = flattened(point), time.perf_counter()
    function = compile_density(model, point, mode)
    answers = [np.asarray(result) for result in function(x)]
    first_seconds = time.perf_counter() - start

    def call() -> None:
        value, gradient = function(x)
        np.asarray(value), np.asarray(gradient)  # JAX computes in the background.

    batch = max(1, int(0.02 / min(timeit.repeat(call, number=1, repeat=5))))
    batches = timeit.repeat(call, number=batch, repeat=21)
    return Timing(first_seconds, statistics.median(batches) / batch, answers)


def parse_arguments() -> argparse.Namespace:
    from density import add_models_option

    parser = argparse.ArgumentParser(description=__doc__)
    add_models_option(parser, default="core")
    parser.add_argument("--modes", nargs="+", default=["KILN", "CVM", "NUMBA", "JAX"])
    parser.add_argument("--rows", type=int, help="grows the data of the models that allow it")
    parser.add_argument("--single", action="store_true", help="one core for each process")
    parser.add_argument("--jobs", type=int, default=1, help="processes at a time")
    return parser.parse_args()


def main() -> int:
    from density import chosen_models, disagreement

    arguments = parse_arguments()
    sizes = {"rows": arguments.rows} if arguments.rows else {}
    context = multiprocessing.get_context("spawn")
    cores = context.Manager().Queue() if arguments.single else None
    for core in sorted(os.sched_getaffinity(0)) if cores else ():
        cores.put(core)  # type: ignore[union-attr]
    print("Microseconds a call (seconds to the first result)\n")
    print(f"| Model | {' | '.join(arguments.modes)} | Speed-up |")
    print("|---|" + "--:|" * (len(arguments.modes) + 1))
    ratios, status = [], 0
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as pool:
        jobs = {
            name: [pool.submit(measure, name, mode, sizes, cores) for mode in arguments.modes]
            for name in chosen_models(arguments)
        }
        for name, futures in jobs.items():
            if errors := [error for future in futures if (error := future.exception())]:
                status = 1
                print(f"| {name} | {errors[0]!r} |", flush=True)
                continue
            ours, *peers = timings = [future.result() for future in futures]
            ratios.append(min(t.call_seconds for t in peers or timings) / ours.call_seconds)
            cells = [f"{t.call_seconds * 1e6:,.1f} ({t.first_seconds:.1f})" for t in timings]
            agrees = all(disagreement(ours.answers, peer.answers) < 1e-8 for peer in peers)
            status |= not agrees
            verdict = f"{ratios[-1]:.2f}" if agrees else "the answers differ"
            print(f"| {name} | {' | '.join(cells)} | {verdict} |", flush=True)
    if ratios:
        print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.2f}")
    return status


if __name__ == "__main__":
    sys.exit(main())
