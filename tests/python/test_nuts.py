"""The sampler, on posteriors whose answers are known."""

import arviz
import kiln
import numpy as np
import pytest
from kiln.sampler import diagnostics, nuts, run
from kiln.sampler.program import Model, Program, statistics_of
from scipy import stats


def program_of(log_density, size, device="cpu", data=(), chains=4, rank=0):
    placed = [x if device == "cpu" else kiln.asarray(x, device=device) for x in data]
    return Program(Model(kiln.value_and_grad(log_density), size, device, placed), chains, rank, 10)


def sample(program, tune=300, draws=1000, seed=0, **options):
    def start(group, seed):
        return np.random.default_rng(seed).uniform(-1, 1, program.model.size)

    groups = run.group_count(program.chains)
    windows = [
        *run.sample(program, start, tune=tune, draws=draws, seed=seed, groups=groups, **options)
    ]
    positions = np.hstack([window.positions for window in windows])
    joined = np.hstack([window.statistics for window in windows])
    assert positions.shape[:2] == (program.chains, tune + draws)
    return positions[:, tune:], statistics_of(windows[0]._replace(statistics=joined[:, tune:]))


def assert_has_quantiles(draws, law):
    """The chains are independent, so their own spread is the Monte Carlo error."""
    for share in 0.05, 0.5, 0.95:
        below = (draws < law.ppf(share)).mean(axis=1)
        error = below.std(ddof=1) / np.sqrt(len(below))
        assert abs(below.mean() - share) < 4 * error < 0.035


COUNTS, FLIPS, HEIGHTS = np.array([0.0, 2, 1]), np.array([1.0, 1, 1, 1, 0]), np.array([98.0, 103])


def conjugate(x, counts, flips, heights):
    """A log-rate, the log-odds of a coin and a mean, with gamma, beta and normal priors."""
    rate = 2 * x[0] - np.exp(x[0]) + np.sum(counts * x[0] - np.exp(x[0]))
    coin = x[1] - 2 * np.logaddexp(0, x[1]) + np.sum(flips * x[1] - np.logaddexp(0, x[1]))
    return rate + coin - x[2] ** 2 / 2e4 - np.sum((heights - x[2]) ** 2) / 2


def test_conjugate_posteriors_have_their_quantiles(device):
    program = program_of(conjugate, 3, device, (COUNTS, FLIPS, HEIGHTS), chains=32)
    assert program.is_one_call == (device != "cpu")
    x, statistics = sample(program, tune=100, draws=400)
    precision = 2 + 1e-4
    assert_has_quantiles(np.exp(x[..., 0]), stats.gamma(5, scale=1 / 4))
    assert_has_quantiles(1 / (1 + np.exp(-x[..., 1])), stats.beta(5, 2))
    assert_has_quantiles(x[..., 2], stats.norm(HEIGHTS.sum() / precision, precision**-0.5))
    expected = [conjugate(point, COUNTS, FLIPS, HEIGHTS) for point in x[0]]
    np.testing.assert_allclose(statistics.lp[0], expected, rtol=1e-9)
    assert abs(statistics.acceptance_rate.mean() - 0.8) < 0.05
    assert (statistics.n_steps < 2**statistics.tree_depth).all()
    assert (statistics.n_steps >= 2 ** (statistics.tree_depth - 1)).all()
    assert diagnostics.rhats(x, 8)[0].max() < 1.01


def location_and_scale(x, y):
    return -np.sum(x * x, axis=0) / 2 - np.sum((y - x[0]) ** 2 * np.exp(-x[1]) + x[1], axis=0) / 2


def calibration(device, runs):
    """The least p-value, of the ranks among the draws of the true parameters and log-density."""
    rng, ranks = np.random.default_rng(0), []
    program = program_of(location_and_scale, 2, device, [np.zeros(4)], chains=3)
    for seed in range(runs):
        truth = rng.normal(size=2)
        y = rng.normal(truth[0], np.exp(truth[1] / 2), 4)
        program.model.data[0] = y if device == "cpu" else kiln.asarray(y, device=device)
        x, statistics = sample(program, tune=30, draws=50, seed=seed, target_accept=0.6)
        draws = np.dstack([x, statistics.lp])[:, 9::10].reshape(-1, 3)
        ranks.append((draws < [*truth, location_and_scale(truth, y)]).sum(axis=0))
    counts = [np.bincount(each // 2, minlength=8) for each in np.transpose(ranks)]
    return stats.chisquare(counts, axis=1).pvalue.min()


@pytest.mark.parametrize(
    "device",
    ["cpu", *(pytest.param(d, marks=pytest.mark.large) for d in ("opencl", "cuda"))],
    indirect=True,
)
def test_simulation_based_calibration(device):
    assert calibration(device, 400) > 0.003


def test_calibration_sees_a_tree_that_ignores_its_weights(monkeypatch):
    for choice in "_takes_leaf", "_takes_subtree":
        monkeypatch.setattr(nuts, choice, lambda uniform, weight, others: weight > 0)
    assert calibration("cpu", 400) < 1e-6


def funnel(x):
    return -(x[0] ** 2) / 18 - np.sum(x[1:] ** 2 * np.exp(-x[0]) + x[0]) / 2


def test_a_funnel_diverges_in_its_neck():
    x, statistics = sample(program_of(funnel, 4, chains=8))
    diverging = statistics.diverging > 0
    assert diverging.sum() > 10 and np.median(x[diverging][:, 0]) < -1


def test_a_low_rank_metric_crosses_a_correlated_normal_in_fewer_steps():
    size = 40
    wide = np.random.default_rng(0).normal(size=size)
    covariance = np.eye(size) + 30 * np.outer(wide, wide)
    data, steps = [np.linalg.inv(covariance)], []
    for rank in 0, 4:
        program = program_of(lambda x, p: -x @ p @ x / 2, size, data=data, chains=32, rank=rank)
        x, statistics = sample(program, tune=150, draws=600)
        steps.append(statistics.n_steps.mean() / np.mean(np.diff(x @ wide) ** 2))
    assert_has_quantiles(x @ wide, stats.norm(0, np.sqrt(wide @ covariance @ wide)))
    assert steps[1] < steps[0] / 4


def two_modes(x, log_weight, width):
    wide = log_weight - np.sum((x + 1) ** 2) / (2 * width**2) - len(x) * np.log(width)
    return np.logaddexp(wide, -np.sum((x - 1) ** 2) / 2e-6 - len(x) * np.log(1e-3))


@pytest.mark.parametrize(("log_weight", "width", "kept"), [(-200.0, 1e-3, 0), (0.0, 0.2, 16)])
def test_chains_leave_a_mode_of_no_mass_but_not_a_wide_one(log_weight, width, kept):
    program = program_of(two_modes, 12, data=[np.array(log_weight), np.array(width)], chains=32)
    options = {"tune": 200, "draws": 1, "seed": 0, "groups": 8}
    *_, last = run.sample(program, lambda group, seed: np.full(12, (-1.0) ** group), **options)
    assert np.sum(last.positions.mean(axis=(1, 2)) < 0) == kept


def test_draws_depend_on_the_seed_alone(monkeypatch):
    program = program_of(funnel, 4)
    first, other = (sample(program, tune=40, draws=40, seed=seed)[0] for seed in (1, 2))
    monkeypatch.setattr(run, "BYTES_OF_A_CALL", 1)
    np.testing.assert_array_equal(sample(program, tune=40, draws=40, seed=1, cores=3)[0], first)
    assert not np.isin(first, other).any()


def test_a_start_that_fails_is_drawn_again():
    program = program_of(lambda x, edge: np.sum(np.log(x - edge) - x), 1, data=[np.array(0.8)])
    assert sample(program, tune=20, draws=20)[0].min() > 0.8
    program.model.data[0] = np.array(2.0)
    with pytest.raises(run.NoStart):
        sample(program)


def test_nested_rhat_passes_short_chains_and_fails_those_that_recall_their_starts():
    rng = np.random.default_rng(0)
    sluggish = rng.normal(size=(1024, 1)) + 0.3 * rng.normal(size=(1024, 5))
    nested, plain = diagnostics.rhats(sluggish, 8)
    assert nested < 1.01 and plain == pytest.approx(arviz.rhat(sluggish, method="identity"))
    assert plain > 3
    assert diagnostics.rhats(sluggish + 0.2 * (np.arange(1024) % 8)[:, None], 8)[0] > 1.05
