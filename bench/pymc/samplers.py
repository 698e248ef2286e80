"""Compares Kiln's own sampler on a GPU with nutpie on Kiln on four cores, and with NumPyro.

Each run has its sampler's defaults but for more draws, a process of its own and empty caches.
"Enough" is a least bulk ESS of 1,000 with R-hat under 1.01. The time to it is that of the whole
call, compiling included, less the draws that were not needed, by their share of the gradients.
"""

import argparse
import fcntl
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from density import MODELS, add_models_option, chosen_models
from workers import Session, Task, add_options, ratio, table

EIGHT = ["irt_2pl", "negbin_splines", "gaussian_mixture", "ordered_logistic", "censored_survival"]
EIGHT += ["zero_inflated_poisson", "softmax_regression", "hidden_markov"]
WITH_NUMPYRO = ["negbin_splines", "ordered_logistic", "zero_inflated_poisson"]
SLOW_TO_MIX = {"negbin_splines": 4000}  # Draws of Kiln's sampler.
CORES, LEAST_ESS, MOST_RHAT = 4, 1000, 1.01
MODES: dict[str, dict[str, Any]] = {
    "nutpie": {"nuts_sampler": "nutpie", "draws": 2500},
    "kiln": {"nuts_sampler": "kiln", "draws": 600},
    "numpyro": {"nuts_sampler": "numpyro", "chains": 132, "tune": 200, "draws": 300},
    "default": {},
    "nutpie-on-device": {"nuts_sampler": "nutpie"},
}


def _slowest(draws: Any, count: int = 16) -> Any:
    """The elements of [chain, draw, element] whose means over 25 draws vary the most. ArviZ would
    take minutes over all."""
    batches = draws[:, : draws.shape[1] // 25 * 25].reshape(-1, 25, draws.shape[2])
    shares = np.nan_to_num(batches.mean(axis=1).var(axis=0) / draws.var(axis=(0, 1)))
    return np.moveaxis(draws[..., np.argsort(-shares)[:count]], -1, 0)


def _diagnostics(elements: Any) -> tuple[float, float]:
    import arviz

    least = min(float(arviz.ess(each, method="bulk")) for each in elements)
    return least, max(float(arviz.rhat(each)) for each in elements)


def measure(folder: Path, name: str, mode: str, limit: int, **options: Any) -> dict[str, Any]:
    import arviz
    import kiln.pytensor
    import nutpie  # noqa: F401 (No clock runs during an import.)
    import pymc as pm

    options = (
        MODES[mode] | options | {"cores": CORES, "quiet": True, "compute_convergence_checks": False}
    )
    if mode == "numpyro":
        import pymc.sampling.jax  # noqa: F401

        del options["device"]
        options["nuts"] = {"chain_method": "vectorized"}
    sample = pm.sample if mode == "numpyro" else kiln.pytensor.sample
    arviz.from_dict({"posterior": {"x": np.zeros((1, 1))}})  # This imports more.
    with MODELS[name]() as model, (folder.parent / "gpu.lock").open("w") as lock:
        if options.get("device") != "cpu":
            fcntl.flock(lock, fcntl.LOCK_EX)  # Other jobs may start meanwhile, but do not sample.
        signal.alarm(limit)
        start = time.perf_counter()
        trace = sample(**options, discard_tuned_samples=False)
        seconds = time.perf_counter() - start
        signal.alarm(0)
    free = (trace.posterior[variable.name].values for variable in model.free_RVs)
    draws = _slowest(np.concatenate([x.reshape(*x.shape[:2], -1) for x in free], axis=2))
    steps = trace.sample_stats["n_steps"].values.sum(axis=0)
    # NumPyro keeps no tuning steps. Counting none makes its draws seem dearer, so it gets more off.
    tuning = trace.warmup_sample_stats["n_steps"].sum() if "warmup_sample_stats" in trace else 0
    of_each = trace.posterior.attrs["sampling_time"] * steps / float(steps.sum() + tuning)
    ess, rhat = _diagnostics(draws)
    found = {"seconds": seconds, "ess": ess, "rhat": rhat, "ess_a_second": ess / of_each.sum()}
    found |= {"chains": draws.shape[1], "sampler": trace.posterior.attrs["inference_library"]}
    count = len(steps)
    while ess >= LEAST_ESS and rhat < MOST_RHAT:
        found["enough_seconds"] = seconds - of_each[count:].sum()
        count = count * 4 // 5
        ess, rhat = _diagnostics(draws[..., :count])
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
    parser.add_argument("--long-limit", type=int, default=150, help="that of Kiln on the eight")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=[*MODES])
    parser.add_argument("--chains", type=int, default=4, help="on the other models")
    parser.add_argument("--draws", type=int, default=1000, help="on the other models")
    add_options(parser)
    arguments = parser.parse_args()
    tasks = []
    for name in chosen_models(arguments):
        modes = ["kiln", "nutpie"] if name in EIGHT else ["default", "nutpie-on-device"]
        for mode in filter(
            arguments.modes.__contains__, modes + ["numpyro"] * (name in WITH_NUMPYRO)
        ):
            device = "cpu" if mode == "nutpie" else arguments.device
            options = {"device": device, "random_seed": arguments.seed}
            if mode == "kiln" and name in SLOW_TO_MIX:
                options["draws"] = SLOW_TO_MIX[name]
            if name not in EIGHT:
                options |= {"chains": arguments.chains, "draws": arguments.draws}
            options["limit"] = (
                arguments.long_limit if mode in ("kiln", "nutpie") else arguments.limit
            )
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
