"""Twenty survival, count, ordinal, spatial, Gaussian-process and mixture models.

They were fixed before they were first timed, so do not change them.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from catalogue import Catalogue
from pymc.distributions.transforms import ordered
from scipy.special import expit

MODELS = Catalogue()


def _linear(design: Any, name: str = "beta") -> Any:
    return pm.Normal(f"{name}_0") + design @ pm.Normal(name, 0, 0.5, shape=design.shape[1])


def _effects(name: str, count: int) -> Any:
    return pm.HalfNormal(f"{name}_sd") * pm.Normal(name, shape=count)


def _cuts(count: int) -> Any:
    centres = np.linspace(-1.5, 1.5, count)
    return pm.Normal("cuts", centres, 1, transform=ordered, initval=centres)


# Survival


@MODELS.add(seed=41)
def weibull_frailty(rng: np.random.Generator) -> None:
    """Right-censored failure times, with a random effect for each clinic."""
    design, clinic = rng.normal(size=(2000, 4)), rng.integers(40, size=2000)
    times = np.minimum(rng.weibull(1.5, 2000) * np.exp(0.3 * design[:, 0]), 1.8)
    scale = pt.exp(_linear(design) + _effects("clinic", 40)[clinic])
    latent = pm.Weibull.dist(pm.LogNormal("shape", 0, 0.5), scale)
    pm.Censored("time", latent, lower=None, upper=1.8, observed=times)


@MODELS.add(seed=42)
def piecewise_hazard(rng: np.random.Generator) -> None:
    """Proportional hazards, with a baseline that walks over twenty intervals."""
    design, times = rng.normal(size=(500, 3)), np.minimum(rng.exponential(8, 500), 19.99)
    exposure = np.clip(times[:, None] - np.arange(20), 0, 1)
    died = (np.arange(20) == times.astype(int)[:, None]) & (times < 19.99)[:, None]
    baseline = pm.Normal("level", -2) + pt.cumsum(0.2 * _effects("steps", 20))
    risk = design @ pm.Normal("beta", shape=3)
    pm.Poisson("died", (exposure + 1e-9) * pt.exp(risk[:, None] + baseline), observed=died * 1)


@MODELS.add(seed=43)
def lognormal_cure(rng: np.random.Generator) -> None:
    """Some never fail, and the others' times are log-normal."""
    design = rng.normal(size=(1500, 3))
    times = np.where(rng.random(1500) < 0.3, np.inf, rng.lognormal(0.2 * design[:, 0], 0.8))
    failed, times = times < 4, np.minimum(times, 4)
    cured = pm.math.sigmoid(_linear(design, "cure"))
    law = pm.LogNormal.dist(_linear(design), pm.HalfNormal("sigma"))
    event = pt.log1p(-cured) + pm.logp(law, times)
    survival = pt.log1p(-(1 - cured) * pt.exp(pm.logcdf(law, times)))
    pm.Potential("time", pt.where(failed, event, survival))


@MODELS.add(seed=44)
def interval_loglogistic(rng: np.random.Generator) -> None:
    """Each failure is only known to lie between two visits."""
    design = rng.normal(size=(1200, 5))
    visit = np.floor(4 * np.exp(rng.logistic(0.3 * design[:, 0], 0.4))) + 1
    law = pm.Logistic.dist(_linear(design), pm.HalfNormal("scale"))
    upper, lower = (pm.logcdf(law, np.log(v / 4)) for v in (visit + 1, visit))
    pm.Potential("interval", pm.math.logdiffexp(upper, lower))


# Counts


@MODELS.add(seed=45)
def hurdle_negbin(rng: np.random.Generator) -> None:
    design = rng.normal(size=(2000, 4))
    counts = (rng.random(2000) < 0.6) * (1 + rng.negative_binomial(3, 0.5, 2000))
    psi, mu = pm.math.sigmoid(_linear(design, "gate")), pt.exp(_linear(design))
    alpha = pm.Gamma("alpha", 2, 0.5)
    pm.HurdleNegativeBinomial("counts", psi=psi, mu=mu, alpha=alpha, observed=counts)


@MODELS.add(seed=46)
def crossed_beta_binomial(rng: np.random.Generator) -> None:
    """Overdispersed successes, by player and by season."""
    player, season = rng.integers(150, size=1500), rng.integers(12, size=1500)
    trials = rng.integers(20, 400, 1500)
    odds = pm.Normal("mean", -1) + _effects("player", 150)[player] + _effects("season", 12)[season]
    p, kappa = pm.math.sigmoid(odds), pm.LogNormal("kappa", 4)
    hits = rng.binomial(trials, rng.beta(26, 74, 1500))
    pm.BetaBinomial("hits", n=trials, alpha=p * kappa, beta=(1 - p) * kappa, observed=hits)


@MODELS.add(seed=47)
def n_mixture(rng: np.random.Generator) -> None:
    """Repeated counts of animals, with each site's abundance summed out."""
    design, abundances = rng.normal(size=(120, 2)), np.arange(40)[:, None]
    counts = rng.binomial(rng.poisson(6, 120)[:, None], 0.4, (120, 3))
    prior = pm.logp(pm.Poisson.dist(pt.exp(1.5 + _linear(design))), abundances)
    seen = pm.logp(pm.Binomial.dist(abundances[..., None], pm.Beta("p", 2, 2)), counts)
    pm.Potential("counts", pt.logsumexp(prior + seen.sum(-1), axis=0))


@MODELS.add(seed=48)
def poisson_autoregression(rng: np.random.Generator) -> None:
    """Each intensity follows from the last one and the last count, in a scan."""
    counts = rng.poisson(5 + 2 * np.sin(np.arange(600) / 20))
    weights, level = pm.Dirichlet("weights", np.ones(3)), pm.Gamma("level", 5, 1)
    rates = pytensor.scan(
        lambda count, rate, w, level: w[0] * level + w[1] * count + w[2] * rate,
        sequences=[pt.as_tensor(counts[:-1])],
        outputs_info=[level],
        non_sequences=[weights, level],
        return_updates=False,
    )
    pm.Poisson("counts", rates, observed=counts[1:])


# Ordinal


@MODELS.add(seed=49)
def ordered_probit_raters(rng: np.random.Generator) -> None:
    design, rater = rng.normal(size=(2500, 3)), rng.integers(60, size=2500)
    rating = np.digitize(rng.normal(0.5 * design[:, 0]), [-1.2, -0.4, 0.4, 1.2])
    eta = design @ pm.Normal("beta", 0, 0.5, shape=3) + 0.5 * _effects("rater", 60)[rater]
    pm.OrderedProbit("rating", eta=eta, cutpoints=_cuts(4), observed=rating, compute_p=False)


@MODELS.add(seed=50)
def partial_credit(rng: np.random.Generator) -> None:
    """Adjacent-category odds for 200 people on 15 items."""
    scores = rng.binomial(3, expit(rng.normal(size=(200, 1)) - rng.normal(size=15)))
    ability, steps = pm.Normal("ability", shape=(200, 1, 1)), pm.Normal("steps", shape=(15, 3))
    gains = pm.LogNormal("slope", 0, 0.3, shape=(15, 1)) * (ability - steps)
    logits = pt.concatenate([pt.zeros((200, 15, 1)), pt.cumsum(gains, axis=-1)], axis=-1)
    pm.Categorical("score", logit_p=logits, observed=scores)


@MODELS.add(seed=51)
def monotonic_effect(rng: np.random.Generator) -> None:
    """An ordinal answer, with an ordinal predictor whose steps form a simplex."""
    design, schooling = rng.normal(size=(3000, 3)), rng.integers(8, size=3000)
    answer = np.digitize(rng.logistic(0.2 * schooling - 0.7), np.linspace(-2, 2, 6))
    shares = pt.concatenate([[0.0], pt.cumsum(pm.Dirichlet("steps", np.full(7, 2.0)))])
    eta = pm.Normal("total") * shares[schooling] + design @ pm.Normal("beta", shape=3)
    pm.OrderedLogistic("answer", eta=eta, cutpoints=_cuts(6), observed=answer, compute_p=False)


# Spatial


def _neighbours(side: int) -> Any:
    path = scipy.sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return scipy.sparse.csr_matrix(scipy.sparse.kronsum(path, path))


@MODELS.add(seed=52)
def leroux_binomial(rng: np.random.Generator) -> None:
    """Prevalence in 400 areas, whose precision mixes a Laplacian with the identity."""
    laplacian = scipy.sparse.csgraph.laplacian(_neighbours(20)).tocsr()
    spectrum, tested = np.linalg.eigvalsh(laplacian.toarray()), rng.integers(30, 300, 400)
    rho, field = pm.Beta("rho", 2, 2), pm.Flat("field", shape=400)
    smoothed = pytensor.sparse.dot(pytensor.sparse.as_sparse(laplacian), field[:, None])[:, 0]
    energy = field @ (rho * smoothed + (1 - rho) * field)
    pm.Potential("prior", (pt.log(rho * spectrum + 1 - rho).sum() - energy) / 2)
    odds = _linear(rng.normal(size=(400, 2))) + pm.HalfNormal("sigma") * field
    pm.Binomial("cases", n=tested, logit_p=odds, observed=rng.binomial(tested, 0.2))


@MODELS.add(seed=53)
def space_time_icar(rng: np.random.Generator) -> None:
    """Counts in 144 areas over 15 years, with a trend for each area."""
    space = pm.ICAR("space", W=_neighbours(12).toarray().astype(int)) * pm.HalfNormal("sigma")
    years, expected = np.linspace(-1, 1, 15), rng.uniform(5, 50, (144, 1))
    trend = _effects("trend", 144)[:, None] * years + pt.cumsum(0.1 * _effects("year", 15))
    rate = expected * pt.exp(pm.Normal("level") + space[:, None] + trend)
    pm.Poisson("cases", rate, observed=rng.poisson(expected, (144, 15)))


@MODELS.add(seed=54)
def spatial_capture(rng: np.random.Generator) -> None:
    """Sixty animals, whose chance of meeting each of 64 traps falls with distance from home."""
    traps = np.stack(np.meshgrid(*[np.linspace(1, 9, 8)] * 2), -1).reshape(64, 2)
    true = ((rng.uniform(0, 10, (60, 1, 2)) - traps) ** 2).sum(-1)
    squares = ((pm.Uniform("home", 0, 10, shape=(60, 1, 2)) - traps) ** 2).sum(-1)
    p = pm.Beta("p", 2, 5) * pt.exp(-squares / (2 * pm.LogNormal("range", 0.5, 0.5) ** 2))
    pm.Binomial("caught", n=6, p=p, observed=rng.binomial(6, 0.3 * np.exp(-true / 4)))


# Gaussian processes


@MODELS.add(seed=55)
def latent_gp_classifier(rng: np.random.Generator) -> None:
    x = rng.uniform(0, 4, (80, 2))
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(2, pm.Gamma("ls", 2, 2))
    f = pm.gp.Latent(cov_func=cov).prior("f", x)
    pm.Bernoulli("y", logit_p=f, observed=rng.random(80) < expit(2 * np.sin(x[:, 0])))


@MODELS.add(seed=56)
def inducing_point_gp(rng: np.random.Generator) -> None:
    x = rng.uniform(0, 10, (600, 1))
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("ls", 2, 1))
    gp, inducing = pm.gp.MarginalApprox("FITC", cov_func=cov), np.linspace(0, 10, 20)[:, None]
    gp.marginal_likelihood("y", x, inducing, rng.normal(np.sin(x[:, 0])), pm.HalfNormal("sigma"))


@MODELS.add(seed=57)
def heteroscedastic_hsgp(rng: np.random.Generator) -> None:
    """One process for the mean, and one for the logarithm of the noise."""
    x = np.linspace(-1, 1, 1000)[:, None]

    def process(name: str, bases: int) -> Any:
        cov = pm.gp.cov.ExpQuad(1, pm.LogNormal(f"{name}_ls", -1, 0.5))
        cov = pm.HalfNormal(f"{name}_eta") ** 2 * cov
        return pm.gp.HSGP(m=[bases], c=1.5, cov_func=cov).prior(name, x)

    y = rng.normal(np.sin(5 * x[:, 0]), np.exp(x[:, 0] - 1))
    pm.StudentT("y", 5, mu=process("mean", 40), sigma=pt.exp(process("noise", 20)), observed=y)


# Mixtures


@MODELS.add(seed=58)
def stick_breaking_mixture(rng: np.random.Generator) -> None:
    """A Dirichlet process, cut off at fifteen components."""
    y = rng.normal(rng.choice([-2.0, 0.5, 3.0], 800), 0.7)
    weights = pm.StickBreakingWeights("w", alpha=pm.Gamma("alpha", 2, 1), K=14)
    mu, sigma = pm.Normal("mu", 0, 3, shape=15), pm.LogNormal("sigma", 0, 0.5, shape=15)
    pm.NormalMixture("y", w=weights, mu=mu, sigma=sigma, observed=y)


@MODELS.add(seed=59)
def latent_classes(rng: np.random.Generator) -> None:
    """Four classes of people, each with its own chances on twelve yes-or-no items."""
    answers = rng.random((800, 1, 12)) < rng.beta(1, 1, (4, 12))[rng.integers(4, size=(800, 1))]
    each = pm.logp(pm.Bernoulli.dist(pm.Beta("p", 2, 2, shape=(4, 12))), answers * 1).sum(-1)
    pm.Potential("answers", pt.logsumexp(pt.log(pm.Dirichlet("w", np.ones(4))) + each, axis=1))


@MODELS.add(seed=60)
def bivariate_mixture(rng: np.random.Generator) -> None:
    """Three clusters in the plane, each with a covariance of its own."""
    y, parts = rng.normal(size=(600, 2)) + 3 * rng.integers(-1, 2, (600, 1)), []
    for k in range(3):
        spread = pm.HalfNormal.dist(2)
        chol = pm.LKJCholeskyCov(f"chol{k}", n=2, eta=2, sd_dist=spread)[0]
        parts.append(pm.MvNormal.dist(pm.Normal(f"mu{k}", 3 * k - 3, 1, shape=2), chol=chol))
    pm.Mixture("y", pm.Dirichlet("w", np.ones(3)), parts, observed=y)
