"""Compares the effective samples a second of kiln.pytensor.sample with those of nutpie on Numba.

Each run has up to a core for each chain, and each chain one BLAS thread. Its time is that of tuning
and drawing, without compiling. The effective sizes are bulk ones, over all the elements of the free
variables.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from density import CATALOGUES, GROUPS, add_models_option, chosen_models
from workers import Session, Task, add_options, ratio, table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench pymc sampling", description=__doc__)
    add_models_option(parser, default="core")
    parser.add_argument("--device", choices=["cpu", "cuda", "opencl"], default="cpu")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, default=1000, help="after as many tuning steps")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=int, default=600, help="seconds for each run")
    add_options(parser)
    return parser.parse_args()


def tables(results: dict[str, Any], modes: list[str]) -> Iterator[str]:
    for group in CATALOGUES:
        rows = {}
        for name in filter(results.__contains__, GROUPS[group]):
            runs = [results[name].get(mode, {}) for mode in modes]
            seconds = [run.get("seconds") for run in runs]
            least, median = (
                [ratio(run.get(key), run.get("seconds")) for run in runs]
                for key in ("least_ess", "median_ess")
            )
            gains = [ratio(*seconds[::-1]), ratio(*median), ratio(*least)]
            rows[name] = [*seconds, *least, *gains]
        columns = [f"{mode}, {unit}" for unit in ("s", "least ESS/s") for mode in modes]
        columns += ["Gain in time", "In median ESS/s", "In least ESS/s"]
        yield table(f"Sampling, {group} models", columns, rows, 3)


def main() -> int:
    arguments = parse_arguments()
    is_on_cpu = arguments.device == "cpu"
    session = Session("sampling" if is_on_cpu else f"sampling-{arguments.device}", arguments)
    modes = ["KILN" if is_on_cpu else f"KILN_{arguments.device.upper()}", "NUMBA"]
    options = {"limit": arguments.limit, "chains": arguments.chains, "random_seed": arguments.seed}
    options |= {"draws": arguments.draws, "tune": arguments.draws}
    pairs = [(name, mode) for name in chosen_models(arguments) for mode in modes[::-1]]
    tasks = [Task("sampling", *pair, "timing.sampling", options) for pair in pairs]
    session.run(tasks, arguments.chains)
    results = session.results["sampling"]
    errors = {
        (n, m): run["error"] for n in results for m, run in results[n].items() if "error" in run
    }
    notes = [f"{name} in {mode}: {error}" for (name, mode), error in errors.items()]
    session.publish([*tables(results, modes), *notes])
    # Only the models that Numba finishes count, and Kiln must finish all of those.
    return int(any((name, "NUMBA") not in errors for name, _ in errors))


if __name__ == "__main__":
    sys.exit(main())
