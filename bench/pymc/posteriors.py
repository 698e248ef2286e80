"""Samples five of posteriordb's posteriors on Kiln, and compares the means with the published ones.

FOLDER holds NAME.json for each: {"data": {...}, "reference": {"beta[1]": {"mean", "mcse_mean"}}}.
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


def standard_errors_off(posterior: Any, name: str, reference: dict[str, float]) -> float:
    variable, _, position = name.rstrip("]").partition("[")
    draws = posterior[variable].values
    draws = draws[..., int(position) - 1] if position else draws
    error = np.hypot(float(arviz.mcse(draws)), reference["mcse_mean"])
    return float(abs(draws.mean() - reference["mean"]) / error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--sampler", choices=["nutpie", "pymc"], default="nutpie")
    arguments = parser.parse_args()
    kiln.pytensor.set_default(strict=True)
    sample = functools.partial(pm.sample, nuts_sampler=arguments.sampler)
    failures = 0
    for name, declare in POSTERIORS.items():
        entry = json.loads((arguments.folder / f"{name}.json").read_text())
        with pm.Model():
            declare(**{key: np.asarray(value) for key, value in entry["data"].items()})
            posterior = sample(chains=2, cores=2, random_seed=1, quiet=True).posterior
        worst = np.max(
            [standard_errors_off(posterior, *pair) for pair in entry["reference"].items()]
        )
        failures += not worst <= MOST_STANDARD_ERRORS
        print(f"{name:42}the worst mean is {worst:.1f} standard errors off", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
