"""Costs other than the kernels': compiling, loading, calling, and keeping a dim dynamic."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kiln
import numpy as np
from workload import normal

ROOT = Path(__file__).parents[1]


def compile_file(path: Path, flags: list[str]) -> tuple[float, int]:
    """The milliseconds that ir-compile reports, and its peak kibibytes."""
    command = [str(ROOT / "bazel-bin/tools/ir-compile"), str(path), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        found = re.search(r"([\d.]+) ms", process.stdout.read())
        if found is None:
            raise SystemExit(f"{' '.join(command)} failed")
        return float(found[1]), os.wait4(process.pid, 0)[2].ru_maxrss


def microseconds(function: Callable[..., Any], *arguments: Any, calls: int) -> float:
    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = function(*arguments)
        if isinstance(result, kiln.Array):
            result.block_until_ready()
        return (time.perf_counter() - start) / calls * 1e6

    return statistics.median(sample() for _ in range(21))


def report_compiles(flags: list[str], scratch: Path) -> None:
    def intercepts(cache: str) -> float:
        more = ["--dim=groups=85", "--dim=n=919", f"--cache={cache}"]
        path = ROOT / "examples/intercepts.kiln"
        return statistics.median(compile_file(path, flags + more)[0] for _ in range(7))

    cold, warm = intercepts("off"), intercepts(str(scratch / "cache"))
    print(f"intercepts: cold {cold:.0f} ms, warm {warm:.1f} ms")
    for length in (1_000, 10_000):
        path = scratch / "chain.kiln"
        steps = "  y = y * x + 1\n" * (length // 2)
        path.write_text(
            f"graph chain(x: f64[1000]) {{\n  y = x\n{steps}  return y, grad(sum(y), x)\n}}"
        )
        milliseconds, kibibytes = compile_file(path, [*flags, "--cache=off"])
        seconds, mebibytes = milliseconds / 1000, kibibytes / 1024
        print(f"{length:,} ops and their gradient: {seconds:.2f} s, {mebibytes:.0f} MiB")


def report_calls(device: str) -> None:
    def put(x: np.ndarray) -> Any:
        return x if device == "cpu" else kiln.asarray(x, device=device)

    small = microseconds(kiln.jit(lambda x: x + 1, device=device), put(normal(0, 8)), calls=2000)
    print(f"a call on 8 numbers: {small:.2f} µs")
    programs: dict[str, Callable[[Any, Any], Any]] = {
        "pointwise": lambda x, w: np.tanh(x * w),
        "softmax": lambda x, w: kiln.special.softmax(x * w, 1),
        "gradient": lambda x, w: kiln.grad(lambda w: np.mean(np.tanh(x @ w) ** 2))(w),
    }
    calls = 10 if device == "cpu" else 300
    x, w = put(normal(0, 100_003, 64)), put(normal(1, 64))
    for name, program in programs.items():
        fixed = microseconds(kiln.jit(program, device=device), x, w, calls=calls)
        dynamic = microseconds(
            kiln.jit(program, device=device, dynamic_argnums=0), x, w, calls=calls
        )
        print(f"{name} of 100,003 rows: {fixed:.0f} µs, times {dynamic / fixed:.2f} if dynamic")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--arch", help="such as sm_90, which keeps the driver's start out of compiles"
    )
    arguments = parser.parse_args()
    os.environ["KILN_CACHE"] = "off"
    flags = [
        f"--device={arguments.device}",
        *([f"--arch={arguments.arch}"] if arguments.arch else []),
    ]
    # First, since a child's peak memory counts this process's at the time of the fork.
    with tempfile.TemporaryDirectory() as scratch:
        report_compiles(flags, Path(scratch))
    report_calls(arguments.device)


if __name__ == "__main__":
    main()
