"""Compares Kiln's own sampler on a GPU with nutpie on Kiln on four cores, and with NumPyro.

Each run has its sampler's defaults, a process of its own and empty caches. "Enough" is a least bulk
ESS of 1,000 with R-hat under 1.01, over the free variables. The time to it is that of the whole
call, compiling included, less the draws that were not needed, by their share of the gradients.
"""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from density import MODELS, add_models_option, chosen_models
from workers import Session, Task, add_options, ratio, table

EIGHT = ["irt_2pl", "negbin_splines", "gaussian_mixture", "ordered_logistic", "censored_survival"]
EIGHT += ["zero_inflated_poisson", "softmax_regression", "hidden_markov"]
WITH_NUMPYRO = ["negbin_splines", "ordered_logistic", "zero_inflated_poisson"]
CORES, LEAST_ESS, MOST_RHAT = 4, 1000, 1.01
MODES: dict[str, dict[str, Any]] = {
    "nutpie": {"nuts_sampler": "nutpie", "device": "cpu"},
    "kiln": {"nuts_sampler": "kiln"},
    "numpyro": {"nuts_sampler": "numpyro", "chains": 132, "tune": 200, "draws": 300},
    "default": {},
    "nutpie-on-device": {"nuts_sampler": "nutpie"},
}


def _diagnostics(draws: Any) -> tuple[float, float]:
    import arviz

    least = min(float(each.min()) for each in arviz.ess(draws, method="bulk").values())
    return least, max(float(each.max()) for each in arviz.rhat(draws).values())


def measure(folder: Path, name: str, mode: str, limit: int, **options: Any) -> dict[str, Any]:
    import kiln.pytensor
    import nutpie  # noqa: F401 (No clock runs during an import.)
    import pymc as pm

    options |= MODES[mode] | {"cores": CORES, "quiet": True, "compute_convergence_checks": False}
    if mode == "numpyro":
        import pymc.sampling.jax  # noqa: F401

        del options["device"]
        options["nuts"] = {"chain_method": "vectorized"}
    sample = pm.sample if mode == "numpyro" else kiln.pytensor.sample
    with MODELS[name]() as model:
        signal.alarm(limit)
        start = time.perf_counter()
        trace = sample(**options, discard_tuned_samples=False)
        seconds = time.perf_counter() - start
        signal.alarm(0)
    draws = trace.posterior.to_dataset()[[variable.name for variable in model.free_RVs]]
    steps = trace.sample_stats["n_steps"].values.sum(axis=0)
    # NumPyro keeps no tuning steps. Counting none makes its draws seem dearer, so it gets more off.
    tuning = trace.warmup_sample_stats["n_steps"].sum() if "warmup_sample_stats" in trace else 0
    of_each = trace.posterior.attrs["sampling_time"] * steps / float(steps.sum() + tuning)
    ess, rhat = _diagnostics(draws)
    found = {"seconds": seconds, "ess": ess, "rhat": rhat, "ess_a_second": ess / of_each.sum()}
    found |= {"chains": draws.sizes["chain"], "sampler": trace.posterior.attrs["inference_library"]}
    count = len(steps)
    while ess >= LEAST_ESS and rhat < MOST_RHAT:
        found["enough_seconds"] = seconds - of_each[count:].sum()
        count = count * 4 // 5
        ess, rhat = _diagnostics(draws.isel(draw=slice(count)))
    return found


def tables(results: dict[str, Any]) -> Iterator[str]:
    def row(name: str, key: str, *modes: str) -> list[Any]:
        return [results[name].get(mode, {}).get(key) for mode in modes]

    rows = {}
    for name in filter(EIGHT.__contains__, results):
        enough = row(name, "enough_seconds", "kiln", "nutpie", "numpyro")
        rates = row(name, "ess_a_second", "kiln", "nutpie")
        rows[name] = [*enough, *rates, ratio(enough[1], enough[0]), ratio(*rates)]
    columns = [f"{mode}, s to enough" for mode in ("Kiln", "nutpie", "NumPyro")]
    columns += ["Kiln, ESS/s", "nutpie, ESS/s", "Gain in time", "In ESS/s"]
    yield table("By name", columns, rows, 2)
    rows = {}
    for name in (each for each in results if each not in EIGHT):
        seconds = row(name, "seconds", "default", "nutpie-on-device")
        rows[name] = [*row(name, "sampler", "default"), *seconds, ratio(*seconds[::-1])]
    yield table("With no name", ["Sampler", "Default, s", "nutpie, s", "Gain"], rows, 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench pymc samplers", description=__doc__)
    add_models_option(parser, default="all")
    parser.add_argument("--device", choices=["cuda", "opencl", "cpu"], default="cuda")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=int, default=20, help="seconds for each run")
    parser.add_argument("--long-limit", type=int, default=100, help="that for the eight models")
    parser.add_argument("--draws", type=int, default=3000, help="of nutpie, on the eight")
    add_options(parser)
    arguments = parser.parse_args()
    tasks = []
    for name in chosen_models(arguments):
        modes = ["kiln", "nutpie"] if name in EIGHT else ["default", "nutpie-on-device"]
        for mode in modes + ["numpyro"] * (name in WITH_NUMPYRO):
            options = {"device": arguments.device, "random_seed": arguments.seed}
            options["limit"] = arguments.long_limit if name in EIGHT else arguments.limit
            options |= {"draws": arguments.draws} if mode == "nutpie" else {}
            jax = {"JAX_PLATFORMS": arguments.device}
            tasks.append(Task("samplers", name, mode, "samplers.measure", options, jax, True))
    session = Session(f"samplers-{arguments.device}", arguments)
    session.run(tasks, CORES)
    results = session.results["samplers"]
    runs = {(name, mode): run for name in results for mode, run in results[name].items()}
    notes = [f"{n} in {m}: {run['error']}" for (n, m), run in runs.items() if "error" in run]
    session.publish([*tables(results), *notes])
    return int(any("error" in run for (_, mode), run in runs.items() if mode == "kiln"))


if __name__ == "__main__":
    sys.exit(main())
