"""Checks examples/regression.kiln against NumPy on posteriordb's kidiq data.

It goes through ir-run, and through the example app that links only the loader.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from kiln_tools import EXAMPLES, Runner, program, tool

BOUND = 1e-11
GRAPH = EXAMPLES / "regression.kiln"
# Away from the mode, where the gradient is zero and a relative error would mean nothing.
BETA, SIGMA = np.array([20.0, 0.5]), 15.0


def with_numpy(x, y):
    r = (y - BETA[0] - BETA[1] * x) / SIGMA
    prior = np.log(2 / (np.pi * 2.5 * (1 + (SIGMA / 2.5) ** 2)))
    logp = np.sum(-0.5 * r**2 - np.log(SIGMA * np.sqrt(2 * np.pi))) + prior
    d_sigma = np.sum(r**2 - 1) / SIGMA - 2 * SIGMA / (2.5**2 + SIGMA**2)
    return np.array([logp, np.sum(r) / SIGMA, np.sum(r * x) / SIGMA, d_sigma])


def with_ir_run(x, y, device, folder):
    outputs = Runner(device, folder).run(GRAPH, {"beta": BETA, "sigma": SIGMA, "x": x, "y": y})
    return np.hstack([outputs["logp"], outputs["d_beta"], outputs["d_sigma"]])


def with_the_loader(x, y, device, folder):
    module = folder / "regression.kmod"
    tool("ir-compile", GRAPH, "--device", device, "-o", module)
    pairs = "".join(f"{a} {b}\n" for a, b in zip(x, y, strict=True))
    report = program("examples/load_regression", module, *BETA, SIGMA, input=pairs).stdout
    used, *lines = report.splitlines()
    assert used.startswith(f"device {device}"), used
    return np.array([float(word) for line in lines for word in line.split()[1:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds kidiq-kidscore_momiq.json")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    data = json.loads((arguments.folder / "kidiq-kidscore_momiq.json").read_text())["data"]
    x, y = (np.array(data[name], float) for name in ("mom_iq", "kid_score"))
    errors = []
    for name, route in [("ir-run", with_ir_run), ("the loader", with_the_loader)]:
        with tempfile.TemporaryDirectory() as folder:
            actual = route(x, y, arguments.device, Path(folder))
        errors.append(np.max(np.abs(actual / with_numpy(x, y) - 1)))
        print(f"{arguments.device}, {len(x)} rows, through {name}: relative error {errors[-1]:.1e}")
    return 0 if all(error <= BOUND for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
