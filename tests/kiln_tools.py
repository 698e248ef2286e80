"""Runs Kiln's programs for the Python tests. KILN_BIN is a folder laid out like bazel-bin."""

import functools
import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("KILN_BIN", ROOT / "bazel-bin")).absolute()
EXAMPLES = ROOT / "examples"


def run(*command, status=0, **options):
    """Runs a command and checks its exit status."""
    command = list(map(str, command))
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == status, f"{command}\n{result.stdout}{result.stderr}"
    return result


def program(path, *arguments, **options):
    return run(BIN / path, *arguments, **options)


def tool(name, *arguments, **options):
    return program(f"tools/{name}", *arguments, **options)


def sdk_variables(sdk):
    """What builds an app against an installed SDK, with the toolchain's compilers."""
    return {
        "CC": f"{platform.machine()}-conda-linux-gnu-gcc",
        "CXX": f"{platform.machine()}-conda-linux-gnu-g++",
        "PKG_CONFIG_PATH": str(sdk / "lib/pkgconfig"),
    }


@functools.cache
def device_lines():
    return tool("ir-run", "--list-devices").stdout.splitlines()


def type_of(array):
    name = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return f"{name}{list(array.shape)}"


@dataclass
class Runner:
    """Runs graphs on a device, or on the reference interpreter if that is "reference"."""

    device: str
    folder: Path

    def run(self, graph, inputs, *flags):
        """`graph` is a path or text. Gives the outputs by name."""
        if isinstance(graph, str):
            text, graph = graph, self.folder / "graph.kiln"
            graph.write_text(text)
        for name, value in inputs.items():
            np.save(self.folder / name, value)
            flags += ("--input", f"{name}={self.folder / name}.npy")
        flags += ("--output-dir", self.folder / "out")
        if self.device == "reference":
            program("tests/reference/interpret", graph, *flags)
        else:
            tool("ir-run", graph, "--device", self.device, *flags)
        outputs = {path.stem: np.load(path) for path in self.folder.glob("out/*.npy")}
        for path in self.folder.glob("out/*.npy"):
            path.unlink()
        return outputs

    def evaluate(self, expressions, inputs):
        """The value of each expression, from one compile."""
        signature = ", ".join(f"{name}: {type_of(value)}" for name, value in inputs.items())
        lines = "".join(f"  y{i} = {text}\n" for i, text in enumerate(expressions))
        names = [f"y{i}" for i in range(len(expressions))]
        graph = f"graph test({signature}) {{\n{lines}  return {', '.join(names)}\n}}\n"
        outputs = self.run(graph, inputs)
        return [outputs[name] for name in names]


def seeds(count):
    first, _, chosen = os.environ.get("KILN_TEST_SEEDS", f"0:{count}").partition(":")
    return range(int(first), int(first) + int(chosen or 1))
