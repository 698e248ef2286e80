"""Checks each model's log-density and gradient on Kiln against PyTensor's C back end.

The C back end takes up to a minute to compile a model, so its answers are kept in a folder.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from density import (
    MODELS,
    add_models_option,
    chosen_models,
    compile_density,
    disagreement,
    flattened,
    point_of,
)

TOLERANCE = 1e-8


def reference(name: str, folder: Path) -> tuple[dict[str, Any], list[Any]]:
    """A point, and the C back end's answers there."""
    path = folder / f"{name}.npz"
    if not path.exists():
        model = MODELS[name]()
        point = point_of(model)
        value, gradient = compile_density(model, point, "CVM")(flattened(point))
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, **point, _value=value, _gradient=gradient)
    point = dict(np.load(path))
    return point, [point.pop("_value"), point.pop("_gradient")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", type=Path, default=Path("build/pymc"), metavar="FOLDER")
    parser.add_argument("--devices", nargs="*", default=["cpu"], metavar="DEVICE")
    add_models_option(parser, default="all")
    arguments = parser.parse_args()
    failures = 0
    for name in chosen_models(arguments):
        point, expected = reference(name, arguments.references)
        for device in arguments.devices:
            import kiln.pytensor

            try:
                mode = kiln.pytensor.mode(device, strict=True)
                found = compile_density(MODELS[name](), point, mode)(flattened(point))
                error = disagreement(found, expected)
                agrees, detail = error <= TOLERANCE, f"{error:.1e}"
            except Exception as failure:  # The other models are still worth knowing about.
                agrees, detail = False, repr(failure)
            failures += not agrees
            print(f"{name:24}{device:8}{'agrees' if agrees else 'FAILS':8}{detail}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
