"""Runs each measurement in a process of its own, on cores of its own, and keeps the results."""

import argparse
import importlib
import json
import os
import queue
import shutil
import signal
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

THREAD_VARIABLES = ("KILN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Task:
    """Calls `function`, named as module.function, with a folder, `model`, `mode` and `options`."""

    stage: str
    model: str
    mode: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    is_cold: bool = False  # Whether to empty the caches first.


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=1, help="the most processes at a time")
    parser.add_argument("--output", type=Path, default=Path("build/bench/pymc"), metavar="FOLDER")
    parser.add_argument(
        "--resume", action="store_true", help="add to the figures that are in the output folder"
    )


class Session:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.jobs: int = arguments.jobs
        self.path: Path = arguments.output.resolve() / f"{name}.json"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        is_resumed = arguments.resume and self.path.exists()
        # By stage, model and mode. A measurement that failed has only an "error".
        self.results: dict[str, Any] = json.loads(self.path.read_text()) if is_resumed else {}
        self._lock = threading.Lock()

    def folder(self, model: str, mode: str) -> Path:
        return self.path.with_suffix("") / f"{model}-{mode}"

    def run(self, tasks: Iterable[Task], width: int) -> None:
        """Each task has `width` cores to itself."""
        width = min(width, len(CORES))
        count = max(1, min(self.jobs, len(CORES) // width))
        free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        for start in range(0, count * (stride := len(CORES) // count), stride):
            free.put(CORES[start : start + width])

        def run_one(task: Task) -> None:
            cores = free.get()
            try:
                self._record(task, self._measure(task, cores) | {"cores": width})
            finally:
                free.put(cores)

        done = {(s, m, k) for s, rows in self.results.items() for m in rows for k in rows[m]}
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(run_one, [t for t in tasks if (t.stage, t.model, t.mode) not in done]))

    def _measure(self, task: Task, cores: list[int]) -> dict[str, Any]:
        folder = self.folder(task.model, task.mode)
        if task.is_cold and folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={folder}"]
        environment = {k: v for k, v in os.environ.items() if k not in THREAD_VARIABLES} | {
            "PYTENSOR_FLAGS": ",".join(filter(None, flags)),
            "KILN_CACHE": str(folder / "kiln.sqlite"),
            "CUDA_CACHE_PATH": str(folder / "cuda"),
            "JAX_PLATFORMS": "cpu",
            **task.environment,
        }
        request = [cores, task.function, str(folder), task.model, task.mode, task.options]
        ended = subprocess.run(
            [sys.executable, __file__, json.dumps(request)],
            env=environment,
            capture_output=True,
            text=True,
        )
        if ended.returncode == 0:
            return dict(json.loads((folder / "result.json").read_text()))
        if ended.returncode == -signal.SIGALRM:
            return {"error": "out of time"}
        print(ended.stderr[-2000:], file=sys.stderr)
        return {"error": ended.stderr.strip().rpartition("\n")[2] or f"status {ended.returncode}"}

    def _record(self, task: Task, result: dict[str, Any]) -> None:
        with self._lock:
            self.results.setdefault(task.stage, {}).setdefault(task.model, {})[task.mode] = result
            draft = self.path.with_suffix(".draft")
            draft.write_text(json.dumps(self.results, indent=1))
            draft.replace(self.path)
            print(task.stage, task.model, task.mode, result.get("error", "done"), file=sys.stderr)

    def publish(self, sections: Iterable[str]) -> None:
        text = "\n\n".join(filter(None, sections))
        self.path.with_suffix(".md").write_text(f"{text}\n")
        print(text)


def figure(number: float | None) -> str:
    if number is None:
        return "-"
    return (
        f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
    )


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def table(title: str, columns: Sequence[str], rows: dict[str, list[Any]], ratios: int = 0) -> str:
    """In Markdown. The last `ratios` columns get a geometric mean."""
    if not rows:
        return ""
    if ratios:
        known = [[*filter(None, column)] for column in zip(*rows.values(), strict=True)]
        means = [statistics.geometric_mean(c) if c else None for c in known[-ratios:]]
        rows = rows | {"Geometric mean": [""] * (len(columns) - ratios) + means}
    lines = [f"{title}\n", f"| Model | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    for name, cells in rows.items():
        texts = [cell if isinstance(cell, str) else figure(cell) for cell in cells]
        lines.append(f"| {name} | {' | '.join(texts)} |")
    return "\n".join(lines)


def _work(
    cores: list[int], function: str, folder: str, model: str, mode: str, options: Any
) -> None:
    os.sched_setaffinity(0, cores)  # Before any library counts them.
    module, name = function.split(".")
    result = getattr(importlib.import_module(module), name)(Path(folder), model, mode, **options)
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _work(*json.loads(sys.argv[1]))
