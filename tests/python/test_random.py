"""The distributions of kiln.random that Python composes, beside SciPy's."""

import kiln
import numpy as np
import pytest
from kiln import random
from scipy import stats

COUNT = 20_000
LEAST_P = 1e-4  # The keys are fixed, so a test that passes always will.


def drawn(device, draw, *parameters):
    function = kiln.jit(lambda key, *given: draw(key, *given, shape=COUNT), device=device)
    return np.asarray(function(random.key(1), *parameters))


@pytest.mark.parametrize(
    ("draw", "law", "settings"),
    [
        (random.cauchy, stats.cauchy, [()]),
        (random.exponential, stats.expon, [()]),
        (random.gumbel, stats.gumbel_r, [()]),
        (random.laplace, stats.laplace, [()]),
        (random.logistic, stats.logistic, [()]),
        (random.gamma, stats.gamma, [(0.05,), (1.0,), (7.5,), (1e9,)]),
        (random.chisquare, stats.chi2, [(3.0,)]),
        (random.beta, stats.beta, [(0.3, 0.5), (40.0, 2.0)]),
        (random.t, stats.t, [(0.7,), (30.0,)]),
        (random.lognormal, stats.lognorm, [(0.5,)]),
        (random.truncated_normal, stats.truncnorm, [(-1.0, 2.0), (20.0, np.inf), (-9.0, -8.9)]),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_continuous_laws(device, draw, law, settings):
    for parameters in settings:
        assert stats.kstest(drawn(device, draw, *parameters), law(*parameters).cdf).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("draw", "law", "settings"),
    [
        (random.poisson, stats.poisson, [(0.0,), (0.3,), (9.9,), (10.0,), (400.0,), (1e7,)]),
        (
            random.binomial,
            stats.binom,
            [(5, 1.0), (7, 0.8), (20, 0.5), (1000, 0.99), (10**6, 0.3)],
        ),
        (random.geometric, stats.geom, [(1.0,), (0.01,)]),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_discrete_laws(device, draw, law, settings):
    for parameters in settings:
        k, cdf = drawn(device, draw, *parameters), law(*parameters).cdf
        assert k.dtype == np.int64
        # Spread evenly over its step of the distribution function, each draw is uniform.
        within = np.random.default_rng(0).random(COUNT)
        assert stats.kstest(cdf(k) * within + cdf(k - 1) * (1 - within), "uniform").pvalue > LEAST_P


def assert_frequencies(positions, chances):
    counts, chances = np.bincount(positions, minlength=len(chances)), np.array(chances)
    assert not counts[chances == 0].any()
    assert (
        stats.chisquare(counts[chances > 0], chances[chances > 0] * len(positions)).pvalue > LEAST_P
    )


def test_choices_and_permutations(device):
    p = np.array([0, 0.5, 0.3, 0, 0.2])

    def draw(key):
        ordered = random.choice(key, 5, 2, replace=False, p=2 * p), random.permutation(key, 3)
        return random.choice(key, 5, p=p), random.categorical(key, logits), *ordered

    logits = np.log(p, where=p > 0, out=np.full(5, -np.inf))
    keys = np.asarray(random.split(random.key(2), COUNT))
    chosen, classes, pairs, orders = map(np.asarray, kiln.jit(kiln.vmap(draw), device=device)(keys))
    assert_frequencies(chosen, p)
    assert_frequencies(classes, p)
    assert_frequencies(pairs @ [5, 1], (np.outer(p / (1 - p), p) * (1 - np.eye(5))).ravel())
    assert np.all(np.sort(orders) == [0, 1, 2])
    assert_frequencies(np.unique(orders @ [9, 3, 1], return_inverse=True)[1], [1 / 6] * 6)


def test_rows_are_chosen_whole():
    x, key = np.arange(12).reshape(3, 4), random.key(3)
    assert np.array_equal(np.sort(random.permutation(key, x, 1)), x)
    assert np.array_equal(np.sort(random.choice(key, x, 3, replace=False), 0), x)
    assert random.choice(key, x, (5, 2), axis=1).shape == (3, 5, 2)


def test_vectors(device):
    cov, alpha = np.array([[2, 0.6], [0.6, 0.5]]), np.array([0.01, 1, 3])
    x = drawn(device, random.multivariate_normal, np.array([1.0, -2]), cov)
    assert stats.kstest((x - [1, -2]) @ [1, -2], stats.norm(0, np.sqrt(1.6)).cdf).pvalue > LEAST_P
    shares = drawn(device, random.dirichlet, alpha)
    np.testing.assert_allclose(shares.sum(1), 1)
    assert stats.kstest(shares[:, 1], stats.beta(1, 3.01).cdf).pvalue > LEAST_P


@pytest.mark.large
def test_the_gradient_of_a_mean_is_that_of_the_expectation(device):
    def means(a, key):
        return random.gamma(key, a, (COUNT, 2), np.float32).mean(0), random.beta(
            key, a, 2, (COUNT, 2)
        ).mean(0)

    a = np.array([0.4, 3.0])
    gammas, betas = kiln.jit(kiln.jacrev(means), device=device)(a, random.key(4))
    np.testing.assert_allclose(gammas, np.eye(2), 0.02)
    np.testing.assert_allclose(betas, np.diag(2 / (a + 2) ** 2), 0.02)


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: random.gamma(key, -1.0),
        lambda key: random.gamma(key, np.ones(3), (2,)),
        lambda key: random.poisson(key, np.nan),
        lambda key: random.binomial(key, 2.5, 0.5),
        lambda key: random.choice(key, 3, 4, replace=False),
        lambda key: random.choice(key, 3, 2, replace=False, p=[1, 0, 0]),
        lambda key: random.truncated_normal(key, 1.0, 0.0),
    ],
)
def test_bad_parameters(draw):
    with pytest.raises(ValueError):
        draw(random.key(0))
