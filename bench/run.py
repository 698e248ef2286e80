"""Times Kiln beside JAX and Inductor, checks its answers, and writes a table and a chart."""

import argparse
import gc
import sys
import time
from pathlib import Path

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
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    if arguments.shrink is None:
        arguments.shrink = 32 if arguments.device == "cpu" else 1
    if arguments.peers is None:
        arguments.peers = list(LIBRARIES)[1:] if arguments.device in ("cpu", "cuda") else []
    return arguments


def run_workload(
    name: str, work: Workload, arguments: argparse.Namespace, bandwidth: float
) -> tuple[Row, bool]:
    """Also returns whether Kiln's answers agree with each peer that is not the odd one out."""
    row = Row(name, work.floor_bytes / bandwidth * 1e6, {})
    answers = {}
    print(f"{name:<28}", end="", flush=True)
    for library in ["kiln", *arguments.peers]:
        if work.is_program and library.startswith("inductor"):
            continue
        # CUDA graphs help only where launches are the cost.
        if library == "inductor-graphs" and not (arguments.device == "cuda" and work.host_result):
            continue
        gc.collect()
        time.sleep(
            0.2 if arguments.device == "cpu" else 0
        )  # The last library's threads stop spinning.
        row.figures[library], answers[library] = measure(
            work, LIBRARIES[library](work, arguments.device)
        )
        print(f"  {library} {row.figures[library].microseconds:,.1f} µs", end="", flush=True)
    print()
    ours = answers.pop("kiln")
    faults = {peer: disagreement(work, ours, theirs) for peer, theirs in answers.items()}
    agreeing = [peer for peer, fault in faults.items() if not fault]
    is_right = True
    for peer, fault in faults.items():
        if fault and agreeing and disagreement(work, answers[agreeing[0]], answers[peer]):
            print(f"  {peer} differs from both Kiln and {agreeing[0]}: {fault}")
        elif fault:
            print(f"  DISAGREES with {peer}: {fault}")
            is_right = False
    return row, is_right


def main() -> int:
    arguments = parse_arguments()
    sets = {name: SETS[name] for name in arguments.sets}
    if arguments.only:
        sets = {"chosen": {name: WORKLOADS[name] for name in arguments.only}}
    arguments.output.mkdir(parents=True, exist_ok=True)
    bandwidth = copy_bandwidth(arguments.device)
    text = f"Device {arguments.device}; copy rate {bandwidth / 1e9:,.0f} GB/s.\n"
    all_agree = True
    for title, makers in sets.items():
        rows = []
        for name, make in makers.items():
            row, agrees = run_workload(name, make(arguments.shrink), arguments, bandwidth)
            rows.append(row)
            all_agree &= agrees
        text += f"\n## {title}\n\n{table(rows)}"
        stem = arguments.device.replace(":", "-")
        (arguments.output / f"{stem}.md").write_text(text)
        if arguments.peers:
            draw_chart(
                rows, f"{title} on {arguments.device}", arguments.output / f"{stem}-{title}.png"
            )
    print(f"\n{text}\nThe tables and charts are in {arguments.output}.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
