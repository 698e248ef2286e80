"""Runs the tests of PyTensor's back ends, scans and tensors on Kiln, and counts the outcomes.

No package of PyTensor has those tests. They come from the last release of Aesara, its ancestor,
which pip fetches. A test that also fails on PyTensor's Python back end is out of date, and is
counted apart.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from aesara_port import port

RELEASE = (
    "aesara==2.9.4 --hash=sha256:704eecf24a0165b2eefcf23539eb0f0c5973081ee3b9ecd8a97b80e1f301ad7a"
)
PARTS = [
    "tests/link/numba",
    "tests/link/jax",
    "tests/scan",
    *(f"tests/tensor/test_{name}.py" for name in ("subtensor", "math", "elemwise", "basic")),
]
# These are of random and sparse ops, or race Numba against NumPy.
LEFT_OUT = ("test_random.py", "test_sparse.py", "test_performance.py")
LEAST_PASSING, LEAST_COMPILED = 0.98, 0.85

type Results = dict[str, dict[str, Any]]


def prepare(folder: Path) -> None:
    if not (archives := [*folder.glob("*.tar.gz")]):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "requirements.txt").write_text(RELEASE)
        options = "--quiet --no-deps --no-binary aesara --requirement requirements.txt".split()
        if subprocess.run(
            [sys.executable, "-m", "pip", "download", *options], cwd=folder
        ).returncode:
            sys.exit("pip could not fetch Aesara's source")
        archives = [*folder.glob("*.tar.gz")]
    with tarfile.open(archives[0]) as archive:
        for member in archive:
            name = member.name.partition("/")[2]
            if re.fullmatch(r"conftest\.py|tests(/(link|numba|jax|scan|tensor))*/\w+\.py", name):
                source = archive.extractfile(member)
                assert source is not None
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(port(name, source.read().decode()))
    (folder / "tests/link/jax/__init__.py").touch()
    (folder / "pytest.ini").write_text("[pytest]\n")


def run(folder: Path, *options: str) -> Results:
    """What the plugin records of each test, by its name."""
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTENSOR_FLAGS": "cxx="}
    with tempfile.NamedTemporaryFile("r") as results:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "aesara_port",
            "-p",
            "kiln.pytensor.plugin",
        ]
        command += [f"--ignore-glob=*/{name}" for name in LEFT_OUT]
        command += ["-qq", "--tb=no", "-rN", "--disable-warnings", f"--kiln-results={results.name}"]
        ended = subprocess.run([*command, *options], cwd=folder, env=os.environ | environment)
        if ended.returncode not in (0, 1):
            sys.exit(f"pytest ended with status {ended.returncode}")
        found: Results = json.load(results)
    return found


def report(results: Results, controls: Results) -> bool:
    """Prints the counts, and tells whether they are high enough."""
    counts: dict[str, Counter[str]] = {part: Counter() for part in (*PARTS, "All")}
    failures, fallbacks = [], Counter[str]()
    for name, result in results.items():
        if result["error"] and result["error"] == controls[name]["error"]:
            kinds = ["Out of date"]
        elif result["has_other_types"]:
            kinds = ["Other types"]
        else:
            kinds = ["Counted", "Pass", "No fallback"]
            kinds = kinds[: 1 if result["error"] else 2 if result["fallbacks"] else 3]
            fallbacks.update(result["fallbacks"])
        if result["error"] and kinds != ["Out of date"]:
            failures.append(f"{name}: {result['error']}")
        for part in (*filter(name.startswith, PARTS), "All"):
            counts[part].update(["Reach Kiln", *kinds])
    columns = ["Reach Kiln", "Out of date", "Other types", "Counted", "Pass", "No fallback"]
    print(f"\n| Tests | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for part, count in counts.items():
        if count:
            print(f"| {part} | {' | '.join(f'{count[column]:,}' for column in columns)} |")
    passing, compiled = (counts["All"][k] / max(counts["All"]["Counted"], 1) for k in columns[-2:])
    print(f"\nOf those counted, {passing:.1%} pass, and {compiled:.1%} with no fallback.")
    print("Fallbacks:", ", ".join(f"{op} in {n}" for op, n in fallbacks.most_common()) or "none")
    print("Failures:", *failures or ["none"], sep="\n  ")
    return passing >= LEAST_PASSING and compiled >= LEAST_COMPILED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", default=PARTS, help="as pytest names them")
    parser.add_argument("--folder", type=Path, default=Path("build/pytensor_suite"))
    arguments = parser.parse_args()
    prepare(arguments.folder)
    results, controls = run(arguments.folder, *arguments.tests), {}
    if any(result["error"] for result in results.values()):
        controls = run(arguments.folder, "--kiln-control", "--last-failed", *arguments.tests)
    (arguments.folder / "results.json").write_text(json.dumps([results, controls], indent=1))
    return 0 if report(results, controls) else 1


if __name__ == "__main__":
    sys.exit(main())
