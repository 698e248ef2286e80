"""Writes the graph of each benchmark workload and PyMC model to a folder, for `./dev compare`."""

import sys
from pathlib import Path

import kiln.pytensor
from libraries import kiln_function
from run import SETS

sys.path.insert(0, str(Path(__file__).parent / "pymc"))
from density import GROUPS, compile_density, flattened, point_of  # noqa: E402


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for workloads in SETS.values():
        for name, make in workloads.items():
            work = make(1)
            text = kiln_function(work, "cpu").dump(*work.inputs, after="trace")
            (folder / f"{name}.kiln").write_text(text)
    for name, build in (GROUPS["core"] | GROUPS["further"]).items():
        model = build()
        point = point_of(model)
        function = compile_density(model, point, kiln.pytensor.mode("cpu", strict=True))
        function(flattened(point))
        text = function.vm.runner.segments()[0].latest.dump("ir", after="trace")
        (folder / f"pymc_{name}.kiln").write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
