"""Ten models of other kinds. They show whether the results carry over, so do not tune on them."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from catalogue import Catalogue
from scipy.special import expit, softmax

MODELS = Catalogue()


@MODELS.add(seed=21)
def zero_inflated_poisson(rng: np.random.Generator) -> None:
    """Counts with excess zeros, and a regression for each part."""
    design = rng.normal(size=(6000, 5))
    active = rng.random(6000) < expit(0.8 + design[:, 0])
    counts = active * rng.poisson(np.exp(1 + design @ rng.normal(0, 0.25, 5)))

    psi = pm.math.sigmoid(pm.Normal("gate") + pt.dot(design, pm.Normal("gate_beta", shape=5)))
    mu = pt.exp(pm.Normal("intercept") + pt.dot(design, pm.Normal("beta", 0, 0.5, shape=5)))
    pm.ZeroInflatedPoisson("counts", psi=psi, mu=mu, observed=counts)


@MODELS.add(seed=22)
def softmax_regression(rng: np.random.Generator) -> None:
    """Five unordered classes, with weights that sum to zero over the classes."""
    design = rng.normal(size=(4000, 12))
    classes = rng.multinomial(1, softmax(design @ rng.normal(0, 0.5, (12, 5)), axis=1)).argmax(1)

    logits = pm.ZeroSumNormal("bias", shape=5) + design @ pm.ZeroSumNormal("w", shape=(12, 5))
    pm.Categorical("class", p=pt.special.softmax(logits, axis=1), observed=classes)


@MODELS.add(seed=23)
def horseshoe(rng: np.random.Generator) -> None:
    """Sparse regression with more predictors than rows, under a regularised horseshoe."""
    design = rng.normal(size=(200, 400))
    y = rng.normal(design[:, :6] @ rng.normal(0, 2, 6), 1)

    overall, local = pm.HalfStudentT("tau", 2, 0.02), pm.HalfStudentT("local", 5, shape=400)
    slab = pm.InverseGamma("slab", 2, 8)
    shrunk = local * pt.sqrt(slab / (slab + (overall * local) ** 2))
    beta = pm.Normal("z", shape=400) * overall * shrunk
    pm.Normal("y", pt.dot(design, beta), pm.HalfNormal("sigma", 2), observed=y)


@MODELS.add(seed=24)
def hidden_markov(rng: np.random.Generator) -> None:
    """Three hidden states, summed out by the forward algorithm in a scan."""
    states = np.cumsum(rng.random(500) < 0.08) % 3
    y = rng.normal(3.0 * states - 3, 1)

    log_moves = pt.log(pm.Dirichlet("moves", 1 + 8 * np.eye(3)))
    means = pm.Normal("means", np.array([-3.0, 0.0, 3.0]), 1)
    emitted = pm.logp(pm.Normal.dist(means, pm.HalfNormal("sigma", 2)), y[:, None])
    forward = pytensor.scan(
        lambda row, past, moves: row + pt.logsumexp(past[:, None] + moves, axis=0),
        sequences=[emitted[1:]],
        outputs_info=[emitted[0] - np.log(3)],
        non_sequences=[log_moves],
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


@MODELS.add(seed=25)
def factor_analysis(rng: np.random.Generator) -> None:
    """A multivariate normal whose covariance has low rank plus a diagonal."""
    y = rng.normal(rng.normal(size=(800, 3)) @ rng.normal(size=(3, 15)), 0.6)

    loadings, noise = pm.Normal("loadings", shape=(15, 3)), pm.HalfNormal("noise", shape=15)
    covariance = loadings @ loadings.T + pt.diag(noise**2)
    pm.MvNormal("y", pm.Normal("mean", shape=15), cov=covariance, observed=y)


@MODELS.add(seed=26)
def disease_map(rng: np.random.Generator) -> None:
    """Poisson counts on a 25 x 25 lattice, with an intrinsic autoregressive field."""
    path = np.eye(25, k=1, dtype=int) + np.eye(25, k=-1, dtype=int)
    neighbours = np.kron(path, np.eye(25, dtype=int)) + np.kron(np.eye(25, dtype=int), path)
    expected = rng.uniform(5, 40, 625)
    cases = rng.poisson(expected * np.exp(0.4 * np.sin(np.arange(625) / 60)))

    share, sigma = pm.Beta("share", 1, 1), pm.HalfNormal("sigma")
    field = pt.sqrt(share) * pm.ICAR("spatial", W=neighbours)
    field += pt.sqrt(1 - share) * pm.Normal("local", shape=625)
    pm.Poisson("cases", expected * pt.exp(pm.Normal("intercept") + sigma * field), observed=cases)


@MODELS.add(seed=27)
def neural_network(rng: np.random.Generator) -> None:
    """A classifier with two hidden layers of 16 units."""
    inputs = rng.normal(size=(1500, 6))
    labels = rng.binomial(1, expit(3 * np.sin(2 * inputs[:, 0]) * inputs[:, 1]))

    first = pt.tanh(inputs @ pm.Normal("w1", shape=(6, 16)) + pm.Normal("b1", shape=16))
    second = pt.tanh(first @ pm.Normal("w2", 0, 0.5, shape=(16, 16)) + pm.Normal("b2", shape=16))
    pm.Bernoulli("label", logit_p=second @ pm.Normal("w3", shape=16), observed=labels)


@MODELS.add(seed=28)
def dirichlet_multinomial(rng: np.random.Generator) -> None:
    """Overdispersed counts of 20 species at 300 sites."""
    counts = rng.multinomial(150, rng.dirichlet(30 * rng.dirichlet(np.full(20, 3.0)), 300))

    concentration = pm.Dirichlet("shares", np.ones(20)) * pm.LogNormal("precision", 3, 1)
    pm.DirichletMultinomial("counts", n=150, a=concentration, observed=counts)


@MODELS.add(seed=29)
def truncated_hsgp(rng: np.random.Generator) -> None:
    """A basis approximation of a Gaussian process, seen through a truncated normal."""
    x = np.sort(rng.uniform(0, 10, 2000))
    y = np.abs(rng.normal(1.5 + np.sin(x), 0.5))

    length = pm.InverseGamma("length", 5, 5)
    covariance = pm.HalfNormal("amplitude") ** 2 * pm.gp.cov.ExpQuad(1, length)
    curve = pm.gp.HSGP(m=[40], c=1.5, cov_func=covariance).prior("curve", X=x[:, None])
    mu = pm.Normal("level", 1, 1) + curve
    pm.TruncatedNormal("y", mu, pm.HalfNormal("sigma"), lower=0, observed=y)


@MODELS.add(seed=30)
def bambi_beta(rng: np.random.Generator) -> pm.Model:
    """Proportions with varying intercepts and slopes, from a Bambi formula."""
    import bambi
    import pandas

    dose, site = rng.normal(size=2000), rng.integers(25, size=2000)
    arm = rng.integers(3, size=2000)
    mean = expit(0.5 * dose + 0.3 * arm + rng.normal(0, 0.4, 25)[site])
    columns = {"y": rng.beta(20 * mean, 20 * (1 - mean)), "dose": dose}
    table = pandas.DataFrame(columns | {"site": site.astype(str), "arm": arm.astype(str)})

    with pm.Model(model=None):
        model = bambi.Model("y ~ dose + arm + (dose | site)", table, family="beta")
        model.build()
    return model.backend.model
