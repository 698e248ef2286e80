"""Times a log-density and gradient on Kiln and in PyTensor's other modes, and checks the answers.

On the CPU, a process with empty caches and one core gives the cold first result and the call on one
thread. Another, with those caches and --threads cores, gives the warm first result and the call on
all threads. With a GPU as --device, four models are grown, and timed there and on the CPU.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor
from density import CATALOGUES, GROUPS, add_models_option, chosen_models, disagreement
from workers import CORES, THREAD_VARIABLES, Session, Task, add_options, figure, ratio, table

PEERS = ["CVM", "NUMBA", "JAX"]  # The slowest to compile come first.
GROWN = ["radon", "logistic_large", "irt_2pl", "gaussian_mixture"]
TOLERANCE = 1e-8
CALL = "call_microseconds"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench pymc", description=__doc__)
    add_models_option(parser, default="all")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=len(CORES), help="default: every core")
    parser.add_argument("--device", choices=["cpu", "cuda", "opencl"], default="cpu")
    sizes = [1000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
    parser.add_argument("--rows", nargs="+", type=int, default=sizes, help="for a GPU")
    add_options(parser)
    return parser.parse_args()


def threads(count: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(min(count, len(CORES))))


def cpu_tables(results: dict[str, Any], peers: list[str]) -> Iterator[str]:
    modes = ["KILN", *peers]

    def figures(stage: str, group: str, key: str) -> dict[str, list[Any]]:
        rows = results.get(stage, {})
        names = [name for name in GROUPS[group] if name in rows]
        return {name: [rows[name].get(mode, {}).get(key) for mode in modes] for name in names}

    for group in CATALOGUES:
        for stage, text in ("warm", "all threads"), ("cold", "one thread"):
            rows = figures(stage, group, CALL)
            for row in rows.values():
                row.append(ratio(min(filter(None, row[1:]), default=None), row[0]))
            title = f"Microseconds a call, {group} models, {text}"
            yield table(title, [*modes, "Speed-up"], rows, 1)
        rows = figures("cold", group, "first_seconds")
        for row in rows.values():
            row += [ratio(seconds, row[0]) for seconds in row[1:]]
        title = f"Seconds from the model to the first result, {group} models, cold"
        yield table(title, [*modes, *(f"{peer} / KILN" for peer in peers)], rows, len(peers))
        rows, shares = (figures("warm", group, k) for k in ("first_seconds", "back_end_seconds"))
        known = {name: row[0] * 1e3 for name, row in shares.items() if row[0]}
        rows = {name: [*row, known.get(name)] for name, row in rows.items()}
        title = f"Seconds from the model to the first result, {group} models, warm"
        yield table(title, [*modes, "Kiln's share, ms"], rows)
        if known:
            yield f"Kiln's share of the median model is {statistics.median(known.values()):.0f} ms."


def gpu_tables(results: dict[str, Any], gpu: str, sizes: list[int]) -> Iterator[str]:
    def call(name: str, mode: str, rows: int) -> Any:
        return results[name].get(mode, {}).get(str(rows), {}).get(CALL)

    calls = {name: [call(name, mode, sizes[-1]) for mode in (gpu, "JAX")] for name in results}
    rows = {name: [ours, theirs, ratio(theirs, ours)] for name, (ours, theirs) in calls.items()}
    yield table(
        f"Microseconds a call on the GPU, {sizes[-1]:,} rows", [gpu, "JAX", "Speed-up"], rows, 1
    )
    for name in results:
        pairs = [(call(name, gpu, n), call(name, "KILN", n)) for n in sizes]
        wins = [(ratio(host, device) or 0) > 1 for device, host in pairs]
        first = next((f"{n:,}" for i, n in enumerate(sizes) if all(wins[i:])), "none of these")
        rows[name] = [*(" / ".join(map(figure, pair)) for pair in pairs), first]
    title = "Microseconds a call on Kiln, GPU / CPU, by the number of rows"
    yield table(title, [*(f"{n:,}" for n in sizes), "The GPU pays from"], rows)


def faults(session: Session) -> Iterator[str]:
    """The measurements that failed, and the answers that are not those of Kiln on the CPU."""
    for stage, models in session.results.items():
        for name, modes in models.items():
            for mode, result in modes.items():
                if "error" in result:
                    yield f"{name} failed in {mode} ({stage}): {result['error']}"
                    continue
                for label in filter(str.isdigit, result) if stage == "grown" else [stage]:
                    paths = [session.folder(name, m) / f"{label}.npz" for m in ("KILN", mode)]
                    if paths[0].exists():
                        error = disagreement(*([*np.load(path).values()] for path in paths))
                        if not error <= TOLERANCE:
                            yield f"{name} differs by {error:.1e} in {mode} ({label})"


def run_on_cpu(arguments: argparse.Namespace) -> tuple[Session, list[str]]:
    session = Session("speed", arguments)
    pairs = [(name, m) for m in (*arguments.peers, "KILN") for name in chosen_models(arguments)]
    for stage, width in ("cold", 1), ("warm", arguments.threads):
        settings: Any = {"label": stage}, threads(width), stage == "cold"
        session.run([Task(stage, *pair, "timing.density", *settings) for pair in pairs], width)
    heading = f"All threads: {min(arguments.threads, len(CORES))}."
    if "CVM" in arguments.peers and not pytensor.config.blas__ldflags:
        heading += " PyTensor finds no BLAS to link with, which slows CVM."
    return session, [heading, *cpu_tables(session.results, arguments.peers)]


def run_on_gpu(arguments: argparse.Namespace) -> tuple[Session, list[str]]:
    session, gpu = (
        Session(f"speed-{arguments.device}", arguments),
        f"KILN_{arguments.device.upper()}",
    )
    names, sizes = [n for n in chosen_models(arguments) if n in GROWN], sorted(arguments.rows)
    environment = threads(arguments.threads) | {"JAX_PLATFORMS": ""}

    def tasks(mode: str, sizes: list[int]) -> list[Task]:
        settings: Any = {"sizes": sizes}, environment, True
        return [Task("grown", name, mode, "timing.grown_density", *settings) for name in names]

    session.run(tasks("KILN", sizes), arguments.threads)
    session.jobs = 1  # There is one GPU.
    peers = tasks("JAX", sizes[-1:]) if "JAX" in arguments.peers else []
    session.run(tasks(gpu, sizes) + peers, arguments.threads)
    heading = f"Threads on the CPU: {min(arguments.threads, len(CORES))}."
    return session, [heading, *gpu_tables(session.results.get("grown", {}), gpu, sizes)]


def main() -> int:
    arguments = parse_arguments()
    session, sections = (run_on_cpu if arguments.device == "cpu" else run_on_gpu)(arguments)
    found = [*faults(session)]
    session.publish([*sections, *(found or [f"All the answers agree to {TOLERANCE}."])])
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
