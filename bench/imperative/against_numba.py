"""Times the imperative programs beside NumPy and Numba, and checks their results and gradients."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import kiln
import numpy as np
from programs import PROGRAMS, Program

_LEAST_SECONDS, _MOST_CALLS = 0.3, 9


def _copies(arguments: list[Any], device: str = "cpu") -> list[Any]:
    def copy(x: np.ndarray) -> Any:
        return x.copy() if device == "cpu" else kiln.asarray(x, device=device).block_until_ready()

    return [copy(x) if isinstance(x, np.ndarray) else x for x in arguments]


def _call(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    getattr(result, "block_until_ready", int)()
    return time.perf_counter() - start, np.asarray(result)


def _timed(function: Callable[..., Any], make: Callable[[], list[Any]]) -> tuple[float, float, Any]:
    """The seconds of the first call, the least of the later ones, and the result."""
    first, result = _call(function, make())
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS and len(times) < _MOST_CALLS:
        times.append(_call(function, make())[0])
    return first, min(times), result


def _gradient(program: Program, arguments: list[Any], device: str) -> tuple[float, bool]:
    """Its seconds, and whether it matches a central difference in a random direction."""

    def total(*given: Any) -> Any:
        return np.sum(program.function(*given))

    gradient = kiln.jit(kiln.grad(total), device=device)
    _, seconds, slopes = _timed(gradient, lambda: _copies(arguments, device))
    x, *others = arguments
    direction, step = np.random.default_rng(1).normal(size=x.shape), 1e-8
    value = kiln.jit(total, device=device)
    ends = [float(value(x + sign * step * direction, *others)) for sign in (1, -1)]
    expected = (ends[0] - ends[1]) / (2 * step)
    return seconds, bool(np.isclose(np.sum(slopes * direction), expected, rtol=1e-3))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench imperative", description=__doc__)
    parser.add_argument("only", nargs="*", help="the programs to run; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--peers", nargs="+", choices=["numpy", "numba"], default=["numpy", "numba"]
    )
    options = parser.parse_args()
    ratios, costs, wrong = [], [], []
    print("| Program | First call, s | Kiln, ms | Faster peer, ms | Speed-up | Gradient's cost |")
    print("|---|--:|--:|--:|--:|--:|")
    for program in PROGRAMS:
        name, arguments = program.function.__name__, program.make(np.random.default_rng(0))
        if options.only and name not in options.only:
            continue
        jitted = kiln.jit(program.function, device=options.device)
        first, seconds, result = _timed(jitted, lambda: _copies(arguments, options.device))  # noqa: B023
        peers = []
        if "numpy" in options.peers:
            peers.append(_call(program.function, _copies(arguments)))
        if "numba" in options.peers:
            import numba

            peers.append(_timed(numba.njit(program.function), lambda: _copies(arguments))[1:])  # noqa: B023
        if not all(np.allclose(result, expected, 1e-9, 1e-9) for _, expected in peers):
            wrong.append(name)
        best, cost = min(peer[0] for peer in peers), ""
        ratios.append(best / seconds)
        if program.has_gradient:
            gradient_seconds, is_right = _gradient(program, arguments, options.device)
            costs.append(gradient_seconds / seconds)
            cost = f"{costs[-1]:.1f}"
            wrong += [] if is_right else [f"the gradient of {name}"]
        figures = (
            f"{first:.2f} | {seconds * 1e3:.2f} | {best * 1e3:.2f} | {ratios[-1]:.2f} | {cost}"
        )
        print(f"| `{name}` | {figures} |", flush=True)
    mean_cost = f"{statistics.geometric_mean(costs):.1f}" if costs else ""
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | {mean_cost} |")
    if wrong:
        print("WRONG:", ", ".join(wrong))
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
