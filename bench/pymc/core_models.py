"""The twelve models that Kiln's PyMC back end is tuned on. Each simulates its own data."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from catalogue import Catalogue
from pymc.distributions.transforms import ordered
from scipy.interpolate import BSpline
from scipy.special import expit

MODELS = Catalogue()


@MODELS.add(seed=1)
def eight_schools(rng: np.random.Generator) -> None:
    """Ten parameters, so the time is that of making a call."""
    errors = rng.uniform(9, 18, 8)
    estimates = rng.normal(rng.normal(5, 4, 8), errors)

    mu, tau = pm.Normal("mu", 0.0, 5.0), pm.HalfCauchy("tau", 5.0)
    pm.Normal("effect", mu + tau * pm.Normal("offset", shape=8), errors, observed=estimates)


@MODELS.add(seed=2)
def radon(rng: np.random.Generator, rows: int = 919) -> None:
    """Two gathers from small tables. The data are shared variables."""
    groups = 85
    group = rng.choice(groups, rows, p=rng.dirichlet(np.ones(groups)))
    upstairs = rng.binomial(1, 0.17, rows).astype(float)
    soil = rng.normal(0, 0.4, groups)
    true_intercept = rng.normal(1.5 + 0.7 * soil, 0.15)
    true_slope = rng.normal(-0.65, 0.25, groups)
    readings = rng.normal(true_intercept[group] + true_slope[group] * upstairs, 0.72)

    pm.modelcontext(None).add_coord("county", range(groups))
    county, floor = pm.Data("county_of", group), pm.Data("floor_of", upstairs)
    y = pm.Data("measured", readings)
    gamma, mean_slope = pm.Normal("gamma", 0.0, 5.0, shape=2), pm.Normal("mean_slope", 0.0, 5.0)
    sd_a, sd_b = (pm.Exponential(name, 1.0) for name in ("sd_intercept", "sd_slope"))
    z_a, z_b = (pm.Normal(name, dims="county") for name in ("z_intercept", "z_slope"))
    a = pm.Deterministic("intercept", gamma[0] + gamma[1] * soil + sd_a * z_a)
    b = pm.Deterministic("slope", mean_slope + sd_b * z_b)
    sigma = pm.Exponential("sigma", 1.0)
    pm.Normal("log_radon", a[county] + b[county] * floor, sigma, observed=y, shape=county.shape)


@MODELS.add(seed=3)
def logistic_large(rng: np.random.Generator, rows: int = 100_000) -> None:
    """Bound by reading the design matrix."""
    design = rng.normal(size=(rows, 50))
    outcomes = rng.binomial(1, expit(design @ rng.normal(0, 0.25, 50) - 0.5))

    intercept, beta = pm.Normal("intercept", 0.0, 2.5), pm.Normal("beta", 0.0, 1.0, shape=50)
    pm.Bernoulli("y", logit_p=intercept + pt.dot(pm.Data("x", design), beta), observed=outcomes)


@MODELS.add(seed=4)
def negbin_splines(rng: np.random.Generator) -> None:
    """Bound by gammaln and digamma."""
    rows, splines = 3650, 30
    t = np.linspace(0, 1, rows)
    knots = np.pad(np.linspace(0, 1, splines - 2), 3, mode="edge")
    basis = BSpline.design_matrix(t, knots, 3).toarray()
    day = np.arange(rows) % 7
    exposure = rng.uniform(0.8, 1.2, rows)
    expected = exposure * np.exp(2.5 + 0.6 * np.sin(9 * t) + rng.normal(0, 0.2, 7)[day])
    counts = rng.negative_binomial(6.0, 6 / (6 + expected))

    intercept = pm.Normal("intercept", 2.0, 1.0)
    walk = pm.HalfNormal("roughness", 0.3) * pt.cumsum(pm.Normal("steps", shape=splines))
    weekly = pm.Normal("by_weekday", 0.0, 0.3, shape=7)
    mu = exposure * pt.exp(intercept + pt.dot(basis, walk) + weekly[day])
    pm.NegativeBinomial("counts", mu=mu, alpha=pm.Gamma("alpha", 2.0, 0.3), observed=counts)


@MODELS.add(seed=5)
def gaussian_mixture(rng: np.random.Generator, rows: int = 5000) -> None:
    """A log-sum-exp over four columns."""
    component = rng.choice(4, rows, p=[0.15, 0.35, 0.3, 0.2])
    points = rng.normal(np.take([-5, -1, 2, 6], component), np.take([1, 0.6, 0.8, 1.3], component))

    w = pm.Dirichlet("weights", np.full(4, 2.0))
    mu = pm.Normal("means", 0.0, 5.0, shape=4, transform=ordered, initval=np.linspace(-4, 4, 4))
    sigma = pm.LogNormal("scales", 0.0, 0.5, shape=4)
    pm.NormalMixture("y", w=w, mu=mu, sigma=sigma, observed=points)


@MODELS.add(seed=6)
def stochastic_volatility(rng: np.random.Generator) -> None:
    """A parameter for each observation, coupled to its neighbours."""
    rows = 3000
    returns = np.exp(rng.normal(0, 0.03, rows).cumsum()) * rng.standard_t(8, rows)

    step, first = pm.Exponential("step", 10.0), pm.Normal.dist(0.0, 2.0)
    walk = pm.GaussianRandomWalk("log_vol", sigma=step, init_dist=first, shape=rows)
    pm.StudentT("returns", nu=pm.Gamma("nu", 2.0, 0.1), sigma=pt.exp(walk), observed=returns)


@MODELS.add(seed=7)
def irt_2pl(rng: np.random.Generator, rows: int = 30_000) -> None:
    """Three gathers, and so three scatter-adds, over unsorted indices."""
    people, items = rows // 30, 60
    who, what = np.divmod(rng.choice(people * items, rows, replace=False), items)
    margin = rng.normal(size=people)[who] - rng.normal(size=items)[what]
    answers = rng.binomial(1, expit(rng.lognormal(0, 0.3, items)[what] * margin))

    theta, centre = pm.Normal("ability", shape=people), pm.Normal("centre", 0.0, 2.0)
    b = pm.Normal("difficulty", centre, pm.HalfNormal("sd_difficulty", 2.0), shape=items)
    a = pm.LogNormal("sharpness", 0.0, pm.HalfNormal("sd_sharpness", 0.5), shape=items)
    pm.Bernoulli("correct", logit_p=a[what] * (theta[who] - b[what]), observed=answers)


@MODELS.add(seed=8)
def correlated_effects(rng: np.random.Generator) -> None:
    """Many tiny ops for the LKJ prior, then a gather of rows."""
    rows, groups, width = 3000, 120, 4
    group = rng.integers(groups, size=rows)
    design = np.hstack([np.ones((rows, 1)), rng.normal(size=(rows, width - 1))])
    # The eigenvalues repeat, so with NumPy's default, an SVD, the draws would depend on rounding.
    covariance = 0.15 * np.eye(width) + 0.1
    true_effects = rng.multivariate_normal([1, 0.5, -0.3, 0], covariance, groups, method="cholesky")
    y = rng.normal(np.sum(design * true_effects[group], axis=1), 0.5)

    scales = pm.Exponential.dist(1.0, shape=width)
    factor = pm.LKJCholeskyCov("cov", n=width, eta=2.0, sd_dist=scales)[0]
    fixed = pm.Normal("fixed", 0.0, 2.0, shape=width)
    effects = fixed + pt.dot(pm.Normal("z", shape=(groups, width)), factor.T)
    pm.Normal("y", pt.sum(design * effects[group], axis=1), pm.HalfNormal("sigma", 1.0), observed=y)


@MODELS.add(seed=9)
def gp_marginal(rng: np.random.Generator) -> None:
    """Bound by a 300 x 300 Cholesky factor and triangular solves."""
    sites = rng.uniform(0, 10, (300, 2))
    heights = rng.normal(np.sin(sites[:, 0]) * np.cos(0.5 * sites[:, 1]), 0.3)

    length, amplitude = pm.Gamma("length", 4.0, 2.0, shape=2), pm.HalfNormal("amplitude", 1.0)
    process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.Matern52(2, ls=length))
    process.marginal_likelihood("y", X=sites, y=heights, sigma=pm.HalfNormal("sigma", 0.5))


@MODELS.add(seed=10)
def holt_smoothing(rng: np.random.Generator) -> None:
    """A scan of scalars, and the reverse scan of its gradient."""
    series = rng.normal(0.02, 0.3, 1000).cumsum() + rng.normal(0, 0.4, 1000)

    def advance(*values: pt.TensorVariable) -> list[pt.TensorVariable]:
        y, level, trend, alpha, beta, phi = values
        predicted = level + phi * trend
        error = y - predicted
        return [predicted + alpha * error, phi * trend + alpha * beta * error, predicted]

    start = [pm.Normal("level", 0.0, 2.0), pm.Normal("trend", 0.0, 0.5), None]
    rates = [pm.Beta("alpha", 2.0, 2.0), pm.Beta("beta", 2.0, 5.0), pm.Beta("damping", 8.0, 2.0)]
    traces = pytensor.scan(
        advance, [pt.as_tensor(series)], start, rates, strict=True, return_updates=False
    )
    pm.Normal("y", traces[2], pm.HalfNormal("sigma", 1.0), observed=series)


@MODELS.add(seed=11)
def ordered_logistic(rng: np.random.Generator) -> None:
    """Seven probabilities a row, of which one is picked."""
    rows, groups = 5000, 40
    design, group = rng.normal(size=(rows, 8)), rng.integers(groups, size=rows)
    latent = design @ rng.normal(0, 0.4, 8) + rng.normal(0, 0.4, groups)[group]
    grid = np.linspace(-2.5, 2.5, 6)
    answers = np.digitize(latent + rng.logistic(size=rows), grid)

    cuts = pm.Normal("cuts", grid, 1.5, transform=ordered, initval=grid)
    beta = pm.Normal("beta", shape=8)
    shifts = pm.HalfNormal("sd_region", 0.5) * pm.Normal("z_region", shape=groups)
    eta = pt.dot(design, beta) + shifts[group]
    pm.OrderedLogistic("answer", eta=eta, cutpoints=cuts, compute_p=False, observed=answers)


@MODELS.add(seed=12)
def censored_survival(rng: np.random.Generator) -> None:
    """Powers and logarithms, selected by whether a row is censored."""
    rows, groups = 4000, 30
    design, group = rng.normal(size=(rows, 6)), rng.integers(groups, size=rows)
    true_scale = np.exp(1 + design @ rng.normal(0, 0.2, 6) + rng.normal(0, 0.2, groups)[group])
    horizon = rng.uniform(1, 6, rows)
    times = np.minimum(true_scale * rng.weibull(1.4, rows), horizon)

    intercept, beta = pm.Normal("intercept", 1.0, 1.0), pm.Normal("beta", 0.0, 0.5, shape=6)
    shifts = pm.HalfNormal("sd_clinic", 0.5) * pm.Normal("z_clinic", shape=groups)
    scale = pt.exp(intercept + pt.dot(design, beta) + shifts[group])
    uncensored = pm.Weibull.dist(alpha=pm.LogNormal("shape", 0.0, 0.5), beta=scale)
    pm.Censored("time", uncensored, lower=None, upper=horizon, observed=times)
