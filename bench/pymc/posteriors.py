"""Samples five of posteriordb's posteriors on Kiln, and compares them with the published ones.

FOLDER holds NAME.json for each:
{"data": {...}, "draws": 10000, "reference": {"beta[1]": {"mean", "mcse_mean", "sd"}}}.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz
import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

MOST_STANDARD_ERRORS = 4


def eight_schools(y: Any, sigma: Any, **sizes: Any) -> None:
    spread = pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=len(y))
    pm.Normal("y", pm.Deterministic("theta", pm.Normal("mu", 0, 5) + spread), sigma, observed=y)


def kidiq(kid_score: Any, mom_iq: Any, **sizes: Any) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * mom_iq, pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def autoregression(y: Any, K: Any, **sizes: Any) -> None:
    lagged = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    mu = pm.Normal("alpha", 0, 10) + lagged @ pm.Normal("beta", 0, 10, shape=int(K))
    pm.Normal("y", mu, pm.HalfCauchy("sigma", 2.5), observed=y[K:])


def garch(y: Any, sigma1: Any, **sizes: Any) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("evenly_over_the_triangle", pt.log1p(-alpha1))
    first = pt.constant(sigma1**2, dtype="float64")
    later = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        sequences=[alpha0 + alpha1 * (y[:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def regression(y: Any, X: Any, **sizes: Any) -> None:
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 10), observed=y)


POSTERIORS: dict[str, Callable[..., None]] = {
    "eight_schools-eight_schools_noncentered": eight_schools,
    "kidiq-kidscore_momiq": kidiq,
    "arK-arK": autoregression,
    "garch-garch11": garch,
    "sblrc-blr": regression,
}


def standard_errors_off(posterior: Any, name: str, entry: dict[str, Any]) -> tuple[float, float]:
    """Of the mean and of the standard deviation. The reference draws are close to independent."""
    variable, _, position = name.rstrip("]").partition("[")
    draws, reference = posterior[variable].values, entry["reference"][name]
    draws = draws[..., int(position) - 1] if position else draws
    of_mean = np.hypot(float(arviz.mcse(draws)), reference["mcse_mean"])
    of_reference_sd = np.std((draws - draws.mean()) ** 2) / (
        2 * draws.std() * entry["draws"] ** 0.5
    )
    of_sd = np.hypot(float(arviz.mcse(draws, method="sd")), of_reference_sd)
    mean_off, sd_off = draws.mean() - reference["mean"], draws.std() - reference["sd"]
    return float(abs(mean_off) / of_mean), float(abs(sd_off) / of_sd)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--sampler", choices=["nutpie", "kiln", "pymc"], default="nutpie")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--chains", type=int, default=4)
    arguments = parser.parse_args()
    kiln.pytensor.set_default(arguments.device, strict=True)
    sample = functools.partial(pm.sample, nuts_sampler=arguments.sampler)
    failures = 0
    for name, declare in POSTERIORS.items():
        entry = json.loads((arguments.folder / f"{name}.json").read_text())
        with pm.Model():
            declare(**{key: np.asarray(value) for key, value in entry["data"].items()})
            posterior = sample(chains=arguments.chains, random_seed=1, quiet=True).posterior
        offs = [standard_errors_off(posterior, each, entry) for each in entry["reference"]]
        mean, sd = np.max(offs, axis=0)
        failures += not (mean <= MOST_STANDARD_ERRORS and sd <= MOST_STANDARD_ERRORS)
        print(f"{name:42}standard errors off at worst: mean {mean:.1f}, sd {sd:.1f}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
