"""Draws inside a Scan, against SciPy's laws or NumPy's own draws."""

import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from kiln.pytensor import FallbackWarning, laws
from pymc.distributions import continuous, discrete, multivariate
from pytensor.compile.builders import OpFromGraph
from pytensor.scan.utils import until
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

STEPS, WIDTH = 100, 100
COVARIANCE = np.array([[2.0, -0.9], [-0.9, 0.7]])
# The parameters of each law. An op is named by its class, less "RV".
PARAMETERS = {
    "Normal": (1, 2),
    "LogNormal": (0.3, 0.5),
    "HalfNormal": (1, 2),
    "HalfCauchy": (1, 2),
    "Cauchy": (-1, 2),
    "Gumbel": (1, 2),
    "Laplace": (1, 2),
    "Logistic": (1, 2),
    "StudentT": (3, 1, 2),
    "TruncExponential": (1.5, 1, 2),
    "Uniform": (-1, 3),
    "Triangular": (-1, 0, 3),
    "Exponential": (3,),
    "Weibull": (1.7,),
    "Pareto": (2.5, 3),
    "Gamma": (0.6, 2),
    "InvGamma": (3, 2),
    "GenGamma": (3, 1.5, 2),
    "Beta": (0.5, 3),
    "Wald": (2, 3),
    "VonMises": (2.5, 4),
    "Dirichlet": ([0.5, 2, 4],),
    "Bernoulli": (0.3,),
    "Binomial": (40, 0.6),
    "Poisson": (13,),
    "Geometric": (0.2,),
    "NegBinomial": (3.5, 0.3),
    "BetaBinomial": (20, 2, 3),
    "HyperGeometric": (12, 20, 9),
    "Multinomial": (30, [0.2, 0.5, 0, 0.3]),
    "Categorical": ([0.2, 0, 0.5, 0.3],),
    "Integers": (-3, 4),
    "continuous.BetaClipped": (2, 0.7),
    "continuous.TruncatedNormal": (1, 0.1, 7, 7.01),
    "continuous.Wald": (2, 3, 1),
    "continuous.SkewNormal": (1, 2, -3),
    "continuous.SkewStudentT": (2, 5, 1, 2),
    "continuous.Rice": (1.5, 2),
    "continuous.Moyal": (1, 2),
    "continuous.Interpolated": ([0.0, 1, 2, 4], [0, 0.4, 0.4, 0], [0, 0.2, 0.6, 1]),
    "multivariate.StickBreakingWeights": (1.5, 3),
    "discrete.DiscreteUniform": (-2, 3),
    "multivariate.MatrixNormal": (np.ones((2, 2)), np.tril(COVARIANCE), np.tril(COVARIANCE)[::-1]),
}


def choice(signature):
    return basic.ChoiceWithoutReplacement(signature=signature, dtype="int64")


OTHERS = {
    "cholesky": (basic.MvNormalRV(method="cholesky"), ([1, -1], COVARIANCE)),
    "svd": (basic.MvNormalRV(method="svd"), ([1, -1], np.ones((2, 2)))),
    "flat_circle": (basic.VonMisesRV(), (0, 1e-3)),
    "tight_circle": (basic.VonMisesRV(), (0, 900)),
    "permutation": (basic.PermutationRV(signature="(x)->(x)", dtype="int64"), ([3, 5, 9],)),
    "choice": (choice("(a),(1)->(s)"), ([3, 5, 9, 20], [2])),
    "weighted_choice": (choice("(a),(a),(1)->(s)"), ([3, 5, 9, 20], [0.1, 0, 0.6, 0.3], [2])),
}
QUICK = ["Normal", "Gamma", "VonMises", "Multinomial", "cholesky", "continuous.TruncatedNormal"]


def op_named(name):
    modules = {"": basic, "continuous": continuous, "discrete": discrete}
    module, _, name = name.rpartition(".")
    return getattr(modules.get(module, multivariate), f"{name}RV")()


def in_a_scan(draw, mode, steps=STEPS):
    """`draw` takes a generator, and gives the next one and a value."""
    rng = pytensor.shared(np.random.default_rng(0))
    values, last = pytensor.scan(
        lambda rng: draw(rng)[::-1], None, [None, rng], n_steps=steps, return_updates=False
    )
    return rng, pytensor.function([], values, mode, updates={rng: last})


def check(name, device):
    op, parameters = OTHERS.get(name) or (op_named(name), PARAMETERS[name])

    def draw(rng, size=WIDTH):
        return op.make_node(rng, (size,), *map(np.asarray, parameters)).outputs

    found = in_a_scan(draw, kiln.pytensor.mode(device, strict=True))[1]()
    count = STEPS * WIDTH
    expected = draw(pytensor.shared(np.random.default_rng(1)), count)[1].eval(mode="FAST_COMPILE")
    assert found.dtype == expected.dtype and found.shape[2:] == expected.shape[1:]
    # A sum over the support shows its correlations, and a difference those between steps.
    for view in lambda x: x.reshape(count, -1)[:, 0], lambda x: x.reshape(count, -1).sum(1):
        ours, theirs = (np.round(view(x), 9) for x in (found, expected))
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-4
        differences = (
            x[WIDTH:].reshape(-1, WIDTH)[::2] - x[:-WIDTH].reshape(-1, WIDTH)[::2]
            for x in (ours, theirs)
        )
        assert stats.ks_2samp(*map(np.ravel, differences)).pvalue > 1e-4


def test_every_law_is_tested():
    with_own_tests = "multivariate.CAR", "continuous.PolyaGamma"
    assert {*laws.OF_PYTENSOR, *laws.OF_PYMC} == {*PARAMETERS, *with_own_tests}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.large) for n in PARAMETERS | OTHERS],
)
def test_a_law_is_that_of_numpy(name):
    check(name, "cpu")


@pytest.mark.large
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("name", QUICK)
def test_a_law_on_a_gpu(name, device):
    check(name, device)


STRICT = kiln.pytensor.mode("cpu", strict=True)


def draws_of(name, *parameters):
    def draw(rng):
        return op_named(name).make_node(rng, (WIDTH,), *map(np.asarray, parameters)).outputs

    return np.concatenate(in_a_scan(draw, STRICT)[1]())


def test_an_autoregressive_field_has_the_precision_of_its_density():
    """PyMC's own draws have the square of that precision, so they are no oracle."""
    neighbours, mean = np.eye(4, k=1) + np.eye(4, k=-1), np.arange(4.0)
    root = np.linalg.cholesky(3 * (np.diag(neighbours.sum(0)) - 0.8 * neighbours))
    white = (draws_of("multivariate.CAR", mean, neighbours, 0.8, 3.0, True) - mean) @ root
    assert stats.ks_1samp(white.ravel(), stats.norm.cdf).pvalue > 1e-4
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=0.05)


@pytest.mark.large
@pytest.mark.parametrize(("h", "z"), [(1, 0), (0.01, 1), (3.5, -4), (1, 900)])
def test_polya_gamma_draws_have_their_laplace_transform(h, z):
    draws = draws_of("continuous.PolyaGamma", float(h), float(z))
    for t in np.array([0.1, 1, 3]) / np.median(draws):
        exact = (np.cosh(z / 2) / np.cosh(np.sqrt(z * z / 4 + t / 2))) ** h
        assert stats.ttest_1samp(np.exp(-t * draws), exact).pvalue > 1e-4


def normal(rng, scale=1.0):
    return pt.random.normal(0, scale, rng=rng, return_next_rng=True)


def test_a_seed_repeats_its_draws_and_each_call_has_new_ones():
    rng, draw = in_a_scan(normal, STRICT)
    first, second = draw(), draw()
    rng.set_value(np.random.default_rng(0))
    np.testing.assert_array_equal([draw(), draw()], [first, second])
    assert len({*first, *second}) == 2 * STEPS


def test_only_a_generator_that_nothing_else_sees_is_advanced_in_place():
    rng = pytensor.shared(np.random.default_rng(0))
    later, first = normal(rng)
    last, second = normal(later)
    outputs = [first, second, normal(later, 2.0)[1] / 2, normal(rng, 4.0)[1] / 4]
    expected = np.random.default_rng(0).normal(size=2)[[0, 1, 1, 0]].tolist()
    assert pytensor.function([], outputs[:2], STRICT)() == expected[:2]
    assert pytensor.function([], outputs, STRICT, updates={rng: last})() == expected


def test_an_inner_graph_draws_as_numpy_does():
    rng = pytensor.shared(np.random.default_rng(0))
    inner = rng.type()
    later, value = OpFromGraph([inner], [*normal(inner)], inline=False)(rng)
    draw = pytensor.function([], value, STRICT, updates={rng: later})
    assert [draw(), draw()] == np.random.default_rng(0).normal(size=2).tolist()


def test_a_bad_parameter_raises():
    with pytest.raises(ValueError, match="normal: a parameter is out of range"):
        in_a_scan(lambda rng: normal(rng, -1.0), STRICT)[1]()


def test_a_loop_ends_on_a_draw():
    def step(rng):
        rng, value = pt.random.uniform(rng=rng, return_next_rng=True)
        return (value, rng), until(value > 0.9)

    rng = pytensor.shared(np.random.default_rng(0))
    values, last = pytensor.scan(step, None, [None, rng], n_steps=500, return_updates=False)
    draw = pytensor.function([], values, STRICT, updates={rng: last})
    runs = [draw() for _ in range(400)]
    assert all(run[-1] > 0.9 >= run[:-1].max(initial=0) for run in runs)
    assert 8.5 < np.mean([*map(len, runs)]) < 11.5


class Dice(RandomVariable):
    name, signature, dtype = "dice", "()->()", "int64"

    @classmethod
    def rng_fn(cls, rng, sides, size):
        return rng.integers(1, sides + 1, size)


def test_a_law_of_the_users_is_called_from_the_loop():
    with pytest.warns(FallbackWarning, match="dice.* inside Scan"):
        rng, draw = in_a_scan(lambda rng: Dice().make_node(rng, None, 6).outputs, "KILN", 600)
    first = draw()
    rng.set_value(np.random.default_rng(0))
    assert (draw() == first).all() and stats.chisquare(np.bincount(first)[1:]).pvalue > 1e-4


def autoregression():
    x = pm.AR("x", [0.8], 0.6, init_dist=pm.Normal.dist(), shape=30)
    return x, lambda draws: (draws[:, -1], stats.norm())


def correlations():
    x = pm.LKJCholeskyCov("x", n=4, eta=2, sd_dist=pm.Exponential.dist(1))[1]
    return x, lambda draws: (draws[:, 3, 2], stats.beta(3, 3, -1, 2))


def truncated():
    x = pm.Truncated("x", pm.StudentT.dist(4), lower=0.5)
    law = stats.t(4)
    return x, lambda draws: (law.sf(draws) / law.sf(0.5), stats.uniform())


@pytest.mark.parametrize("build", [autoregression, correlations, truncated])
def test_pymcs_loops_draw_from_their_laws(build):
    with pm.Model():
        x, marginal = build()
    values, law = marginal(pm.draw(x, 1000, random_seed=1, mode=STRICT))
    assert stats.ks_1samp(values, law.cdf).pvalue > 1e-4
