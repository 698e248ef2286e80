"""Times whole PyMC programs with and without `set_default()`, and compares their draws.

Each runs in a new process with empty caches, and then in another with those caches filled. The time
is that of the program, less its imports. A program whose package is not installed is left out.
"""

import argparse
import functools
import importlib
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pymc as pm
import xarray
from density import MODELS
from pytensor.link.numba.linker import NumbaLinker
from workers import Session, Task, add_options, ratio, table

MODES = ["KILN", "NUMBA"]
SAMPLING = {"chains": 4, "cores": 4, "random_seed": 1, "progressbar": False}
MOST_STANDARD_ERRORS = 5
# Each gives a group of draws. With it stand the modules that it imports.
PROGRAMS: dict[str, tuple[Callable[[], Any], list[str]]] = {}


def sample() -> Any:
    return pm.sample(model=MODELS["bym2_icar"](), **SAMPLING).posterior


def autoregression(y: Any) -> None:
    rho, start = pm.Uniform("rho", -0.45, 0.45, shape=2), pm.Normal.dist(0, 1, shape=2)
    pm.AR("y", rho, pm.HalfNormal("sigma"), init_dist=start, observed=y)


def garch(y: Any) -> None:
    omega, alpha, beta = pm.HalfNormal("omega"), pm.Uniform("a", 0, 0.3), pm.Uniform("b", 0, 0.5)
    pm.GARCH11("y", omega=omega, alpha_1=alpha, beta_1=beta, initial_vol=1.0, observed=y)


def correlated(y: Any) -> None:
    chol, _, _ = pm.LKJCholeskyCov("chol", n=5, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("mu", shape=5), chol=chol, observed=y.reshape(-1, 5))


def predictive(declare: Callable[[Any], None], is_prior: bool) -> Any:
    """The posterior is a stand-in, so that only prediction is timed."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        declare(rng.normal(size=300))
        if is_prior:
            draws = pm.sample_prior_predictive(random_seed=1)
            return xarray.merge([draws.prior.to_dataset(), draws.prior_predictive.to_dataset()])
        lengths = {"rho": (2,), "chol": (15,), "mu": (5,)}
        posterior = {
            v.name: rng.uniform(0.1, 0.3, (4, 1000, *lengths.get(v.name, ())))
            for v in model.free_RVs
        }
        trace = importlib.import_module("arviz").from_dict({"posterior": posterior})
        draws = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)
        return draws.posterior_predictive


def bambi_fit(**options: Any) -> Any:
    """Unless it is told otherwise, Bambi asks for PyMC's own NUTS."""
    import bambi

    rng = np.random.default_rng(0)
    data = pandas.DataFrame(
        {"x": rng.normal(size=1000), "g": rng.integers(20, size=1000).astype(str)}
    )
    data["y"] = rng.poisson(
        np.exp(0.8 + 0.3 * data["x"] + rng.normal(0, 0.4, 20)[data["g"].astype(int)])
    )
    return bambi.Model("y ~ x + (1|g)", data, family="poisson").fit(**SAMPLING, **options).posterior


def marketing_fit() -> Any:
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    rng, weeks = (
        np.random.default_rng(0),
        pandas.date_range("2020-01-06", periods=150, freq="W-MON"),
    )
    data = pandas.DataFrame({"date": weeks, "tv": rng.random(150), "web": rng.random(150)})
    sales = 3 + 2 * np.tanh(2 * data["tv"]) + np.tanh(data["web"]) + rng.normal(0, 0.3, 150)
    model = MMM(
        date_column="date",
        channel_columns=["tv", "web"],
        adstock=GeometricAdstock(l_max=8),
        saturation=LogisticSaturation(),
        yearly_seasonality=2,
    )
    model.fit(data, sales.rename("y"), **SAMPLING)
    return model.idata.posterior


def state_space_fit() -> Any:
    """An ARMA(1, 1) model, whose Kalman filter starts from the stationary covariance."""
    from pymc_extras.statespace import BayesianSARIMAX

    noise = np.random.default_rng(0).normal(size=101)
    y = pandas.DataFrame(
        {"y": noise[1:] + 0.6 * noise[:-1]}, pandas.date_range("2020", periods=100)
    )
    arma = BayesianSARIMAX(order=(1, 0, 1), verbose=False)
    with pm.Model(coords=arma.coords):
        pm.Uniform("ar_params", -0.9, 0.9, dims="lag_ar")
        pm.Uniform("ma_params", -0.9, 0.9, dims="lag_ma")
        pm.HalfNormal("sigma_state")
        arma.build_statespace_graph(y)
        return pm.sample(**SAMPLING).posterior


PROGRAMS["sample"] = sample, []
for _declare in autoregression, garch, correlated:
    for _kind in "prior", "posterior":
        _program = functools.partial(predictive, _declare, _kind == "prior")
        PROGRAMS[f"{_declare.__name__}_{_kind}"] = _program, []
PROGRAMS["bambi"] = bambi_fit, ["bambi"]
PROGRAMS["bambi_nutpie"] = functools.partial(bambi_fit, inference_method="nutpie"), ["bambi"]
PROGRAMS["marketing"] = marketing_fit, ["pymc_marketing", "pymc_marketing.mmm"]
PROGRAMS["state_space"] = state_space_fit, ["pymc_extras", "pymc_extras.statespace"]


def run(folder: Path, name: str, mode: str) -> dict[str, Any]:
    """In a worker. With Kiln, a fallback or any use of Numba is an error."""
    program, modules = PROGRAMS[name]
    for module in "arviz", "nutpie", "kiln.pytensor" if mode == "KILN" else "numba", *modules:
        importlib.import_module(module)
    if mode == "KILN":
        sys.modules["kiln.pytensor"].set_default(strict=True)
        NumbaLinker.make_all = None
    start = time.perf_counter()
    draws = program()
    seconds = time.perf_counter() - start
    # The means of twenty stretches of the draws. A bounded function has them even for a wide prior.
    values = np.hstack(
        [
            draws[v].values.reshape(draws["chain"].size * draws["draw"].size, -1)
            for v in sorted(draws)
        ]
    )
    stretches = np.arctan(np.hstack([values, values**2])).reshape(20, -1, 2 * values.shape[1])
    np.save(folder / "means.npy", stretches.mean(1))
    return {"seconds": seconds}


def distance(session: Session, name: str) -> float:
    """The worst gap between the two back ends' means, in standard errors."""
    ours, theirs = (np.load(session.folder(name, mode) / "means.npy") for mode in MODES)
    error = np.sqrt((ours.var(0, ddof=1) + theirs.var(0, ddof=1)) / len(ours))
    return float(np.max(abs(ours.mean(0) - theirs.mean(0)) / (error + 1e-12)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench pymc workflows", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*PROGRAMS], choices=PROGRAMS, metavar="NAME")
    parser.add_argument("--cores", type=int, default=4, help="for each process")
    add_options(parser)
    arguments = parser.parse_args()
    session = Session("workflows", arguments)
    names = [n for n in arguments.only if all(map(importlib.util.find_spec, PROGRAMS[n][1][:1]))]
    for stage in "cold", "warm":
        pairs = [(name, mode) for mode in MODES[::-1] for name in names]
        tasks = [Task(stage, *pair, "workflows.run", is_cold=stage == "cold") for pair in pairs]
        session.run(tasks, arguments.cores)
    rows, faults = {}, []
    for name in names:
        runs = [session.results[stage][name][mode] for stage in ("cold", "warm") for mode in MODES]
        seconds = [each.get("seconds") for each in runs]
        faults += [f"{name}: {each['error']}" for each in runs if "error" in each]
        gap = distance(session, name) if all(seconds) else None
        faults += [f"{name}: the draws differ"] * (not (gap or 0) <= MOST_STANDARD_ERRORS)
        rows[name] = [*seconds, gap, ratio(seconds[3], seconds[0]), ratio(seconds[3], seconds[2])]
    columns = [f"{mode}, {stage}" for stage in ("cold", "warm") for mode in MODES]
    columns += ["Worst gap", "Cold Kiln's gain on warm Numba", "Warm Kiln's"]
    session.publish([table("Seconds for each program", columns, rows, 2), *faults])
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
