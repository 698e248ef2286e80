"""Seventeen models of the kinds in PyMC's gallery, most of which need an unusual op."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy.sparse
from catalogue import Catalogue

MODELS = Catalogue()


def lattice(side: int) -> Any:
    path = np.eye(side, k=1, dtype=int) + np.eye(side, k=-1, dtype=int)
    return np.kron(path, np.eye(side, dtype=int)) + np.kron(np.eye(side, dtype=int), path)


@MODELS.add(seed=0)
def lkj_varying_slopes(rng: np.random.Generator) -> None:
    n, groups, k = 600, 30, 3
    g, x = rng.integers(groups, size=n), rng.normal(size=(n, k))
    y = (x * rng.normal(size=(groups, k))[g]).sum(1) + rng.normal(size=n)
    chol, _, _ = pm.LKJCholeskyCov("chol", n=k, eta=2, sd_dist=pm.Exponential.dist(1))
    b = pm.MvNormal("b", pm.Normal("mu", shape=k), chol=chol, shape=(groups, k))
    pm.Normal("y", (x * b[g]).sum(1), pm.HalfNormal("sigma"), observed=y)


@MODELS.add(seed=0)
def hsgp_2d(rng: np.random.Generator) -> None:
    x = rng.uniform(-1, 1, (500, 2))
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(2, pm.LogNormal("ls", shape=2))
    f = pm.gp.HSGP(m=[10, 10], c=1.5, cov_func=cov).prior("f", x)
    pm.Normal("y", f, pm.HalfNormal("s"), observed=rng.normal(size=500))


@MODELS.add(seed=0)
def hsgp_periodic(rng: np.random.Generator) -> None:
    x = np.arange(730.0)[:, None]
    cov = pm.gp.cov.Periodic(1, period=365.25, ls=pm.LogNormal("ls", 0, 0.5))
    f = pm.gp.HSGPPeriodic(m=15, scale=pm.HalfNormal("eta"), cov_func=cov).prior("f", x)
    pm.Normal("y", f, pm.HalfNormal("s"), observed=rng.normal(size=730))


@MODELS.add(seed=0)
def gp_kronecker(rng: np.random.Generator) -> None:
    xs = [np.linspace(0, 5, 20)[:, None], np.linspace(0, 3, 12)[:, None]]
    covs = [pm.gp.cov.Matern32(1, pm.Gamma(name, 2, 2)) for name in ("l1", "l2")]
    gp = pm.gp.MarginalKron(cov_funcs=covs)
    gp.marginal_likelihood("y", xs, rng.normal(size=240), sigma=pm.HalfNormal("s"))


@MODELS.add(seed=0)
def gp_coregion(rng: np.random.Generator) -> None:
    x = np.c_[rng.uniform(0, 5, 90), np.repeat(np.arange(3), 30)]
    w, kappa = pm.Normal("w", shape=(3, 2)), pm.Gamma("kappa", 2, 1, shape=3)
    cov = pm.gp.cov.ExpQuad(2, pm.Gamma("ls", 2, 1), active_dims=[0])
    cov *= pm.gp.cov.Coregion(2, W=w, kappa=kappa, active_dims=[1])
    pm.gp.Marginal(cov_func=cov).marginal_likelihood("y", x, rng.normal(size=90), sigma=0.5)


@MODELS.add(seed=0)
def pareto_nbd_hyp2f1(rng: np.random.Generator) -> None:
    age, x = rng.uniform(20, 40, 200), rng.poisson(1.5, 200)
    last = age * rng.uniform(size=200) * (x > 0)
    r, s, beta, gap = (pm.HalfNormal(name, 2) for name in ("r", "s", "beta", "gap"))
    alpha, total = beta + gap, r + s + x

    def tail(t: Any) -> Any:
        return pt.hyp2f1(total, s + 1, total + 1, gap / (alpha + t)) / (alpha + t) ** total

    alive = (alpha + age) ** -(r + x) * (beta + age) ** -s
    base = pt.gammaln(r + x) - pt.gammaln(r) + r * pt.log(alpha) + s * pt.log(beta)
    pm.Potential("y", base + pt.log(alive + s / total * (tail(last) - tail(age))))


@MODELS.add(seed=0)
def censored_gamma(rng: np.random.Generator) -> None:
    x, y = rng.normal(size=(400, 2)), np.minimum(rng.gamma(2, 1, 400), 3)
    latent = pm.Gamma.dist(pm.LogNormal("k"), pt.exp(x @ pm.Normal("b", shape=2)))
    pm.Censored("y", latent, lower=None, upper=3, observed=y)


@MODELS.add(seed=0)
def truncated_negbin(rng: np.random.Generator) -> None:
    x, y = rng.normal(size=(300, 2)), 1 + rng.poisson(2, 300)
    latent = pm.NegativeBinomial.dist(pt.exp(x @ pm.Normal("b", shape=2)), pm.Exponential("a", 1))
    pm.Truncated("y", latent, lower=1, observed=y)


@MODELS.add(seed=0)
def ar2_latent(rng: np.random.Generator) -> None:
    rho, start = pm.Normal("rho", 0, 0.4, shape=3), pm.Normal.dist(0, 1, shape=2)
    z = pm.AR("z", rho, pm.HalfNormal("q"), constant=True, init_dist=start, shape=300)
    pm.Normal("y", z, pm.HalfNormal("s"), observed=rng.normal(size=300))


@MODELS.add(seed=0)
def garch11(rng: np.random.Generator) -> None:
    omega, a = pm.HalfNormal("omega"), pm.Uniform("a", 0, 1)
    b = pm.Uniform("b", 0, 1 - a)
    pm.GARCH11(
        "y", omega=omega, alpha_1=a, beta_1=b, initial_vol=1.0, observed=rng.normal(size=500)
    )


def kalman(y: Any, transition: Any, design: Any, q: Any, r: Any, start_cov: Any) -> None:
    def step(y_t: Any, mean: Any, cov: Any, transition: Any, q: Any, r: Any) -> Any:
        error, s = y_t - design @ mean, design @ cov @ design.T + r
        gain = pt.linalg.solve(s, design @ cov, assume_a="pos").T
        logp = -0.5 * (pt.log(pt.linalg.det(s)) + error @ pt.linalg.solve(s, error, assume_a="pos"))
        cov = transition @ (cov - gain @ design @ cov) @ transition.T + q
        return transition @ (mean + gain @ error), 0.5 * (cov + cov.T), logp

    k = design.shape[1]
    *_, logp = pytensor.scan(
        step,
        sequences=[pt.as_tensor(y)],
        outputs_info=[pt.zeros(k), pt.specify_shape(start_cov, (k, k)), None],
        non_sequences=[transition, q, r],
        return_updates=False,
    )
    pm.Potential("y", logp.sum())


@MODELS.add(seed=0)
def kalman_stationary(rng: np.random.Generator) -> None:
    """A VAR(1) seen with noise, started from its stationary covariance."""
    transition = 0.45 * pt.tanh(pm.Normal("a", shape=(2, 2)))
    q, r = pt.diag(pm.HalfNormal("q", shape=2) ** 2), pt.diag(pm.HalfNormal("r", shape=2) ** 2)
    start = pt.linalg.solve_discrete_lyapunov(transition, q, method="bilinear")
    kalman(rng.normal(size=(100, 2)), transition, np.eye(2), q, r, start)


@MODELS.add(seed=0)
def multistate_expm(rng: np.random.Generator) -> None:
    """A continuous-time Markov chain, seen at visits."""
    rates = pt.zeros((3, 3))[np.nonzero(1 - np.eye(3))].set(pm.HalfNormal("rates", shape=6))
    p = pt.linalg.expm(rates - pt.diag(rates.sum(1)))
    pm.Potential("y", pt.log(p[rng.integers(3, size=300), rng.integers(3, size=300)]))


@MODELS.add(seed=0)
def bym2_icar(rng: np.random.Generator) -> None:
    phi, theta = pm.ICAR("phi", W=lattice(10)), pm.Normal("theta", shape=100)
    rho = pm.Beta("rho", 1, 1)
    mix = pt.sqrt(1 - rho) * theta + pt.sqrt(rho / 0.7) * phi
    pm.Poisson("y", pt.exp(pm.Normal("c") + pm.HalfNormal("s") * mix), observed=rng.poisson(3, 100))


@MODELS.add(seed=0)
def car_sparse(rng: np.random.Generator) -> None:
    neighbours = scipy.sparse.csr_matrix(lattice(10).astype(float))
    alpha, tau = pm.Beta("alpha", 2, 2), pm.Gamma("tau", 2, 1)
    phi = pm.CAR("phi", mu=np.zeros(100), W=neighbours, alpha=alpha, tau=tau)
    pm.Poisson("y", pt.exp(pm.Normal("c") + phi), observed=rng.poisson(3, 100))


@MODELS.add(seed=0)
def interpolated_prior(rng: np.random.Generator) -> None:
    grid = np.linspace(-4, 4, 100)
    mu = pm.Interpolated("mu", grid, np.exp(-(grid**2) / 2))
    pm.Normal("y", mu, pm.HalfNormal("s"), observed=rng.normal(size=100))


@MODELS.add(seed=0)
def matrix_normal(rng: np.random.Generator) -> None:
    chol, _, _ = pm.LKJCholeskyCov("c", n=4, eta=2, sd_dist=pm.HalfNormal.dist(1))
    rows = pm.Beta("rho", 2, 2) ** abs(np.arange(25) - np.arange(25)[:, None])
    y = rng.normal(size=(25, 4))
    pm.MatrixNormal("y", mu=np.zeros((25, 4)), rowcov=rows, colchol=chol, observed=y)


@MODELS.add(seed=0)
def named_dims(rng: np.random.Generator) -> None:
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"obs": range(200), "feature": range(3)})
    x = pmd.Data("x", rng.normal(size=(200, 3)), dims=("obs", "feature"))
    mu = (x * pmd.Normal("b", dims="feature")).sum("feature")
    y = pmd.as_xtensor(rng.normal(size=200), dims=("obs",))
    pmd.Normal("y", mu, pmd.HalfNormal("s"), observed=y)
