"""Checks that two commits make the same graphs, kernels, source and plans, byte for byte."""

import argparse
import difflib
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path("build/compare")
PRINTER = "tests/compare"
MOST_LINES = 60

type Case = tuple[str, ...]  # A graph, a target, a variation and a stage.


def output(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed with status {done.returncode}")
    return done.stdout


def check_out(commit: str) -> Path:
    """Always into one folder, so that Bazel builds only what differs from the last time."""
    tree = FOLDER / "tree"
    tree.mkdir(parents=True, exist_ok=True)
    variables = {"GIT_INDEX_FILE": str(FOLDER.absolute() / "index"), "GIT_WORK_TREE": str(tree)}
    output("git", "read-tree", "--reset", "-u", commit, **variables)
    if not output("git", "ls-tree", commit, PRINTER):
        shutil.copytree(PRINTER, tree / PRINTER, dirs_exist_ok=True)
    if Path("user.bazelrc").exists():
        shutil.copy("user.bazelrc", tree)
    return tree


def build_printer(commit: str | None, name: str) -> Path:
    print(f"Building {commit or 'the working tree'}...", flush=True)
    tree = Path() if commit is None else check_out(commit)
    quietly = ["--noshow_progress", "--ui_event_filters=-info", "--show_result=0"]
    output("env", "-C", tree, "bazel", "build", *quietly, f"//{PRINTER}:print_stages")
    printer = FOLDER / name
    printer.unlink(missing_ok=True)
    shutil.copy(tree / "bazel-bin" / PRINTER / "print_stages", printer)
    return printer


def traced_graphs() -> list[str]:
    """Those of the benchmarks. They are traced once, so both sides get the same text."""
    print("Tracing the benchmarks...", flush=True)
    output("bazel", "build", "--noshow_progress", "--ui_event_filters=-info", "//python")
    folder = FOLDER / "graphs"
    shutil.rmtree(folder, ignore_errors=True)
    output(sys.executable, "bench/write_graphs.py", folder, PYTENSOR_FLAGS="cxx=")
    return sorted(map(str, folder.glob("*.kiln")))


def digests(printer: Path, graphs: list[str]) -> dict[Case, str]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        lines = "".join(pool.map(lambda graph: output(printer, graph), graphs)).splitlines()
    return {tuple(fields[:-1]): fields[-1] for fields in (line.split("\t") for line in lines)}


def report(printers: list[Path], cases: list[Case]) -> None:
    """The counts, and the first difference, which is in the earliest stage of its graph."""
    for position, title in enumerate(["graph", "target", "variation", "stage"]):
        counts = Counter(case[position] for case in cases).most_common(8)
        print(f"  by {title}: {', '.join(f'{name} ({count})' for name, count in counts)}")
    old, new = (output(printer, "--show", *cases[0]).splitlines() for printer in printers)
    print(f"\n{printers[1]} --show {' '.join(cases[0])}")
    print(*list(difflib.unified_diff(old, new, "old", "new", lineterm=""))[:MOST_LINES], sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev compare", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument("--seeds", type=int, default=500, help="how many random graphs")
    parser.add_argument("--no-benchmarks", action="store_true", help="leave their graphs out")
    arguments = parser.parse_args()
    printers = [build_printer(arguments.old, "old"), build_printer(arguments.new, "new")]
    graphs = [
        *sorted(map(str, Path("examples").rglob("*.kiln"))),
        *map(str, range(arguments.seeds)),
    ]
    graphs += [] if arguments.no_benchmarks else traced_graphs()
    old, new = (digests(printer, graphs) for printer in printers)
    differing = [case for case in old | new if old.get(case) != new.get(case)]
    print(f"{len(differing):,} of {len(old | new):,} texts differ, over {len(graphs)} graphs.")
    if differing:
        report(printers, differing)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
