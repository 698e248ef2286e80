"""Times Kiln beside JAX and Inductor, checks its answers, and writes a table and a chart."""

import argparse
import dataclasses
import functools
import gc
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from everyday import EVERYDAY
from further_loops import FURTHER_LOOPS
from further_programs import FURTHER_PROGRAMS
from libraries import LIBRARIES
from loops import LOOPS
from measure import copy_bandwidth, disagreement, measure
from models import MODELS
from report import Row, draw_chart, table
from single_calls import SINGLE_CALLS
from tensor_suite import ODD_SIZES, SUITE
from turns import taking_turns
from whole_programs import PROGRAMS
from workload import Workload

SETS = {
    "suite": SUITE,
    "odd-sizes": ODD_SIZES,
    "everyday": EVERYDAY,
    "programs": PROGRAMS,
    "models": MODELS,
    "calls": SINGLE_CALLS,
    "loops": LOOPS,
    "further-loops": FURTHER_LOOPS,
    "further-programs": FURTHER_PROGRAMS,
}
WORKLOADS = {name: make for makers in SETS.values() for name, make in makers.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, cuda, or for Kiln alone opencl:P:D")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["suite"])
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=list(LIBRARIES)[1:])
    parser.add_argument("--shrink", type=int, help="divides the long axes; 32 on the CPU, else 1")
    text = "workloads that are made and compiled at once; each is still timed alone"
    parser.add_argument("--jobs", type=int, default=1, help=text)
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    if arguments.shrink is None:
        arguments.shrink = 32 if arguments.device == "cpu" else 1
    if arguments.peers is None:
        compilers = ["jax", "inductor", "inductor-graphs"]
        arguments.peers = compilers if arguments.device in ("cpu", "cuda") else []
    return arguments


def run_workload(name: str, arguments: argparse.Namespace, bandwidth: float) -> tuple[Row, bool]:
    """Also returns whether Kiln's answers agree with each peer that is not the odd one out."""
    with taking_turns(arguments.output) as turns:
        work = WORKLOADS[name](arguments.shrink)
        row, answers = Row(name, work.floor_bytes / bandwidth * 1e6, {}), {}
        for library in ["kiln", *arguments.peers]:
            if work.is_program and library.startswith("inductor"):
                continue
            # CUDA graphs help only where launches are the cost.
            is_launch_bound = arguments.device == "cuda" and work.host_result
            if library == "inductor-graphs" and not is_launch_bound:
                continue
            gc.collect()
            if arguments.device == "cpu":
                time.sleep(0.2)  # The last library's threads stop spinning.
            row.figures[library], answers[library] = measure(
                work, LIBRARIES[library](work, arguments.device), turns.alone
            )
        times = (f"{library} {f.microseconds:,.1f} µs" for library, f in row.figures.items())
        print(f"{name:<28}", *times, sep="  ", flush=True)
        (arguments.output / f"{name}.json").write_text(json.dumps(dataclasses.asdict(row)))
        return row, agrees(name, work, answers)


def agrees(name: str, work: Workload, answers: dict[str, Any]) -> bool:
    ours = answers.pop("kiln")
    faults = {peer: disagreement(work, ours, theirs) for peer, theirs in answers.items()}
    agreeing = [peer for peer, fault in faults.items() if not fault]
    is_right = True
    for peer, fault in faults.items():
        if fault and agreeing and disagreement(work, answers[agreeing[0]], answers[peer]):
            print(f"  In {name}, {peer} differs from both Kiln and {agreeing[0]}: {fault}")
        elif fault:
            print(f"  {name} DISAGREES with {peer}: {fault}")
            is_right = False
    return is_right


def main() -> int:
    arguments = parse_arguments()
    sets = {name: SETS[name] for name in arguments.sets}
    if arguments.only:
        sets = {"chosen": {name: WORKLOADS[name] for name in arguments.only}}
    arguments.output.mkdir(parents=True, exist_ok=True)
    bandwidth = copy_bandwidth(arguments.device)
    text = f"Device {arguments.device}; copy rate {bandwidth / 1e9:,.0f} GB/s.\n"
    names = [name for makers in sets.values() for name in makers]
    run = functools.partial(run_workload, arguments=arguments, bandwidth=bandwidth)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        results = dict(zip(names, pool.map(run, names), strict=True))
    for title, makers in sets.items():
        rows = [results[name][0] for name in makers]
        text += f"\n## {title}\n\n{table(rows)}"
        stem = arguments.device.replace(":", "-")
        (arguments.output / f"{stem}.md").write_text(text)
        if arguments.peers:
            draw_chart(
                rows, f"{title} on {arguments.device}", arguments.output / f"{stem}-{title}.png"
            )
    print(f"\n{text}\nThe tables and charts are in {arguments.output}.")
    return 0 if all(is_right for _, is_right in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
