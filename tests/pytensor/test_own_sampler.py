"""`nuts_sampler="kiln"`: what it returns and tells, and the models that it must take."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz
import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from failing_terms import Raising, before_an_index, bounded, in_a_scan, invertible, with_a_users_op
from kiln.pytensor import results, with_kiln
from kiln.pytensor.posterior import Posterior
from kiln.sampler import metric, run
from kiln.sampler.nuts import Point
from kiln.sampler.program import Chains, Program, Rules
from pymc.exceptions import SamplingError
from pytensor.raise_op import Assert

sys.path.insert(0, str(Path(__file__).parents[2] / "bench/pymc"))
from density import MODELS, compile_density, disagreement, flattened, point_of

Y = np.random.default_rng(0).normal(3, 1, 24)
MEAN, SD = Y.sum() / 25, 0.2
SHORT = {"draws": 400, "tune": 100, "chains": 4, "random_seed": 1, "progressbar": False}


def sample(**options):
    return kiln.pytensor.sample(**SHORT | {"nuts_sampler": "kiln"} | options)


@pytest.fixture
def model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mu, y = pm.Normal("mu"), pm.Data("data", Y)
        pm.Deterministic("bounds", mu + pm.Data("signs", np.array([-1.0, 1])), dims="side")
        pm.HalfNormal("unrelated", dims="side")
        pm.Normal("y", mu, 1, observed=y, shape=y.shape)
        yield model


def assert_is_posterior(trace):
    draws = trace.posterior["mu"].values
    assert abs(np.mean(draws) - MEAN) < 0.2 * SD and abs(np.std(draws) - SD) < 0.15 * SD
    np.testing.assert_allclose(trace.posterior["bounds"].sel(side="right"), draws + 1)


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_each_chain_has_the_density_of_the_python_mode(name, device):
    model = MODELS[name]()
    point, posterior = point_of(model), Posterior(model, kiln.pytensor.mode(device), None, None)
    density = with_kiln._density(posterior, posterior.density.translation())
    x = flattened(point) + 0.01 * np.random.default_rng(0).normal(size=(3, posterior.size))
    # With a step size of 0, a draw only replaces the unknown density.
    chains = Chains(Point(x, np.full(3, -1e300), 0 * x), np.zeros(3), np.zeros(3, np.uint64))
    rules = Rules(metric.diagonal(np.ones(posterior.size), 0), 1)
    with ThreadPoolExecutor(1) as thread:
        found = Program(density, 3, 0, 10)(range(1), chains, rules, thread)[0].point
    expected = compile_density(model, point, "FAST_COMPILE")
    for position, *answers in zip(*found, strict=True):
        assert disagreement(answers, expected(position)) < 1e-8


def test_the_result_is_laid_out_as_nutpies(model):
    options = {"discard_tuned_samples": False, "idata_kwargs": {"include_transformed": True}}
    own, theirs = sample(**options), sample(**options, nuts_sampler="nutpie")
    assert_is_posterior(own)
    assert set(own.groups) == set(theirs.groups)
    for group in (name for name in own.children if "sample_stats" not in name):
        assert own[group].coords.to_dataset().equals(theirs[group].coords.to_dataset())
        assert {*own[group]} == {*theirs[group]}
        for name, expected in theirs[group].items():
            assert (own[group][name].sizes, own[group][name].dtype) == (
                expected.sizes,
                expected.dtype,
            )
    for name in "logp", "energy", "depth", "n_steps", "diverging", "step_size", "mean_tree_accept":
        assert own.sample_stats[name].shape == theirs.sample_stats[name].shape
    assert arviz.summary(own, round_to=3)["r_hat"].max() < 1.02
    point = {"mu": own.posterior["mu"][2, 7].values}
    point["unrelated_log__"] = own.unconstrained_posterior["unrelated_log__"][2, 7].values
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    np.testing.assert_allclose(own.sample_stats["lp"][2, 7], expected)


def test_by_name_it_fills_a_device_and_says_how_to_judge(model, device, caplog, monkeypatch):
    monkeypatch.setattr(kiln._native, "multiprocessors", lambda device: 6)
    with caplog.at_level("INFO", "pymc"):
        trace = kiln.pytensor.sample(nuts_sampler="kiln", device=device, cores=2, random_seed=1)
    assert_is_posterior(trace)
    assert trace.posterior["mu"].shape == ((2, 1000) if device == "cpu" else (48, 300))
    assert ("rhat_nested" in caplog.text) == (device != "cpu") and "disagree" not in caplog.text
    if device != "cpu":
        ids = trace.posterior.superchain_ids
        assert arviz.rhat_nested(trace, superchain_ids=ids)["mu"] < 1.01


def test_pm_sample_takes_it_with_any_default_and_a_seed_repeats(model):
    first = pm.sample(
        **SHORT,
        nuts_sampler="kiln",
        var_names=["mu", "unrelated"],
        idata_kwargs={"log_likelihood": True},
    )
    assert "bounds" not in first.posterior and first.log_likelihood["y"].shape == (4, 400, 24)
    np.testing.assert_array_equal(sample(cores=1).posterior["mu"], first.posterior["mu"])
    bolder = sample(target_accept=0.6, nuts={"max_treedepth": 2}).sample_stats
    assert bolder["step_size"].mean() > 1.1 * first.sample_stats["step_size"].mean()
    assert bolder["tree_depth"].max() == 2


def test_chains_start_where_they_are_told_and_their_quarrel_is_reported(caplog):
    with pm.Model():
        x = pm.Uniform("x", -100, 100)
        pm.Potential("modes", -((abs(x) - 50) ** 2))
        pm.Deterministic("half", x / 2)
        starts = [{"x": -70.0}, {"x": 70.0}, {"x": 70.0}]
        trace = sample(chains=None, initvals=starts, var_names=["half"])
    np.testing.assert_allclose(trace.posterior["half"].mean("draw"), [-25, 25, 25], atol=0.5)
    assert "The chains disagree: the R-hat of x" in caplog.text
    assert {*trace.posterior} == {"half"} and "unconstrained_posterior" not in trace


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_the_chains_that_it_picks_keep_the_trace_within_its_bound(model, device, monkeypatch):
    monkeypatch.setattr(kiln._native, "multiprocessors", lambda device: 132)
    monkeypatch.setattr(with_kiln.Job, "run", lambda job, compiled: job.chains)
    wishes = {"log_likelihood": True}
    chains = sample(chains=None, draws=20_000, device=device, idata_kwargs=wishes)
    assert 0.8 < chains * 20_000 * 8 * (5 + len(Y) + 14) / 2**30 <= 1


def test_an_interrupt_returns_the_draws_so_far(model, monkeypatch):
    add = results.Record.add

    def interrupted(record, *arguments):
        add(record, *arguments)
        if record.count >= 300:
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "BYTES_OF_A_CALL", 100 * 4 * 3 * 8)
    monkeypatch.setattr(results.Record, "add", interrupted)
    trace = sample(draws=10**6)
    assert 300 <= trace.posterior.sizes["draw"] == trace.sample_stats.sizes["draw"] < 400
    assert_is_posterior(trace)


@pytest.mark.filterwarnings("ignore::kiln.pytensor.FallbackWarning")
@pytest.mark.parametrize(
    ("term", "device"),
    [
        *(
            (term, device)
            for term in (bounded, in_a_scan, invertible, before_an_index, with_a_users_op)
            for device in ("cpu", "cuda")
        ),
        pytest.param(in_a_scan, "opencl", marks=pytest.mark.large),
    ],
    indirect=["device"],
)
def test_a_failed_check_of_a_value_is_a_divergence(term, device, caplog):
    with pm.Model():
        pm.Potential("term", term(pm.Normal("x", initval=1.0)))
        trace = sample(initvals={"x": 1.2}, device=device)
    assert 0.3 < trace.posterior["x"].max() < 0.5 and "divergences" in caplog.text
    assert 0 < trace.sample_stats["diverging"].mean() < 0.8


@pytest.mark.filterwarnings("ignore::kiln.pytensor.FallbackWarning")
@pytest.mark.parametrize(
    ("kind", "build", "error", "text"),
    [
        (pm.Potential, lambda far: pt.arange(3.0)[5 * far], IndexError, "5"),
        (
            pm.Potential,
            lambda far: pt.dot(pt.arange(2.0 + far), [1.0, 2.0]),
            ValueError,
            "(?i)shape|length|match",
        ),
        (pm.Potential, Raising(), KeyError, "too far"),
        (pm.Deterministic, lambda far: Assert("far")(far + 1.0, far < 1), AssertionError, "far"),
        (pm.Deterministic, lambda far: pt.arange(far + 1.0), ValueError, "changed its shape"),
        (pm.Potential, lambda far: bounded(5.0 + far), AssertionError, "every starting point"),
        (pm.Potential, lambda far: pt.log(far - 2.0), SamplingError, "of term is nan"),
    ],
)
def test_any_other_failure_ends_the_run_with_its_own_error(kind, build, error, text):
    with pm.Model():
        kind("term", build((pm.Normal("x") > 2).astype("int64")))
        with pytest.raises(error, match=text):
            sample()


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"nuts": {"step_scale": 1}}, TypeError, "does not take step_scale"),
        ({"idata_kwargs": {"prior": 1}}, TypeError, "prior. In `idata_kwargs`"),
        ({"var_names": ["z"]}, ValueError, "var_names has z"),
        ({"target_acept": 0.9}, TypeError, "target_acept"),
        ({"target_accept": 1.5}, ValueError, "between 0 and 1"),
        ({"nuts": {"adaptation": "flow"}}, ValueError, "low_rank"),
        ({"initvals": [{}, {}]}, ValueError, "2 initvals for 4 chains"),
        ({"var_names": [], "idata_kwargs": {"log_prior": True}}, ValueError, "must include x"),
        ({"nuts_sampler": "numpyro"}, ValueError, "one of"),
    ],
)
def test_bad_options_are_named(options, error, text):
    with pm.Model(), pytest.raises(error, match=text):
        pm.Normal("x")
        sample(**options)


@pytest.mark.filterwarnings("error:Degrees of freedom")
def test_one_chain_may_be_counted_by_numpy(model):
    trace = kiln.pytensor.sample(nuts_sampler="kiln", chains=np.int64(1), progressbar=False)
    assert trace.posterior["mu"].shape == (1, 1000)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_with_no_name_a_gpu_takes_the_sampler_that_is_sooner(model, device):
    assert sample(nuts_sampler=None, device=device).posterior.attrs["inference_library"] == "nutpie"
    trace = sample(nuts_sampler=None, device=device, chains=48)
    assert trace.posterior.attrs["inference_library"] == "kiln"
    assert trace.posterior["mu"].shape == (48, 400)
    assert_is_posterior(trace)
