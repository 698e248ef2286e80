"""PyMC on Kiln: the benchmark's models, and each way of fitting one."""

import multiprocessing
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import kiln
import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from failing_terms import Raising, bounded, in_a_scan, invertible, with_a_users_op
from kiln.pytensor import patches
from pytensor.raise_op import Assert

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "bench/pymc"))
from density import GROUPS, MODELS, compile_density, disagreement, flattened, point_of  # noqa: E402

QUICK = ["eight_schools", "radon", "correlated_effects", "ordered_logistic", "hidden_markov"]
QUICK += ["car_sparse", "interpolated_prior", "named_dims"]
PLAIN = [*GROUPS["core"], *GROUPS["further"]]
Y = np.random.default_rng(0).normal(3, 1, 24)
# The posterior of the mean of Y, under a standard normal prior.
MEAN, SD = Y.sum() / 25, 0.2
SHORT = {"draws": 300, "tune": 200, "chains": 2, "cores": 2, "random_seed": 1, "quiet": True}


@pytest.fixture
def model():
    with pytensor.config.change_flags(mode=pytensor.config.mode):
        kiln.pytensor.set_default("cpu", strict=True)
        with pm.Model(coords={"side": ["left", "right"]}) as model:
            mu, y = pm.Normal("mu"), pm.Data("data", Y)
            pm.Deterministic("bounds", mu + np.array([-1, 1]), dims="side")
            pm.HalfNormal("unrelated")
            pm.Normal("y", mu, 1, observed=y, shape=y.shape)
            yield model


def assert_is_posterior(draws):
    assert abs(np.mean(draws) - MEAN) < 0.3 * SD and abs(np.std(draws) - SD) < 0.2 * SD


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.large) for n in MODELS]
)
def test_density_agrees_with_the_python_mode(name, device="cpu"):
    model = MODELS[name]()
    point = point_of(model)
    found, expected = (
        compile_density(model, point, mode)(flattened(point))
        for mode in (kiln.pytensor.mode(device, strict=True), "FAST_COMPILE")
    )
    assert disagreement(found, expected) < 1e-8


@pytest.mark.large
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("name", MODELS)
def test_density_agrees_on_a_gpu(name, device):
    test_density_agrees_with_the_python_mode(name, device)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == QUICK[3] else pytest.mark.large) for n in PLAIN]
)
def test_lean_rewrites_lose_nothing_in_the_tails(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    point = point_of(model)
    modes = [kiln.pytensor.mode("cpu")]
    modes.append(modes[0].including("specialize", "uncanonicalize", "add_mul_fusion"))
    lean, full = (compile_density(model, point, mode) for mode in modes)
    finite = compared = 0
    for scale in [3, 30, 300] * 5:
        far = flattened(point) + scale * rng.normal(size=flattened(point).size)
        found, expected = np.append(*lean(far)), np.append(*full(far))
        # An element that moves with the last bit of the point is rounding noise in both.
        nearby = (np.append(*full(np.nextafter(far, side))) for side in (-np.inf, np.inf))
        is_steady = np.all([np.isclose(y, expected, 1e-9, 1e-9) for y in nearby], axis=0)
        is_known = np.isfinite(expected) & is_steady
        np.testing.assert_allclose(found[is_known], expected[is_known], rtol=1e-8, atol=1e-8)
        finite, compared = finite + np.isfinite(expected).sum(), compared + is_known.sum()
    assert compared > 2 / 3 * finite


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK[:2] else pytest.mark.large) for n in PLAIN]
)
def test_new_data_are_a_cache_hit(name):
    compiles = []
    for model in MODELS[name](), MODELS[name](seed=99):
        point = point_of(model)
        compile_density(model, point, "KILN")(flattened(point))
        compiles.append(kiln.stats()["compiles"])
    assert compiles[0] == compiles[1]


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.large)])
def test_sampling_and_prediction(model, start):
    trace = pm.sample(**SHORT, nuts_sampler="pymc", mp_ctx=start)
    assert_is_posterior(trace.posterior["mu"].values)
    pm.set_data({"data": np.zeros(40)})
    predicted = pm.sample_posterior_predictive(trace, progressbar=False, random_seed=1)
    assert predicted.posterior_predictive["y"].shape == (2, 300, 40)
    assert abs(predicted.posterior_predictive["y"].mean() - MEAN) < 0.1
    assert abs(pm.sample_prior_predictive(random_seed=1).prior["mu"].std() - 1) < 0.15


def test_optimisers(model):
    assert pm.find_MAP(progressbar=False)["mu"] == pytest.approx(MEAN, abs=1e-4)
    optimiser = pm.adam(learning_rate=0.01)
    fit = pm.fit(3000, obj_optimizer=optimiser, obj_n_mc=8, progressbar=False, random_seed=1)
    assert_is_posterior(fit.sample(2000, random_seed=1).posterior["mu"].values)


@pytest.mark.parametrize("route", ["native", "public"])
def test_nutpie(model, route, monkeypatch):
    from kiln.pytensor.posterior import OfPoint

    calls, call = [], OfPoint.__call__
    monkeypatch.setattr(OfPoint, "__call__", lambda *a: calls.append(1) or call(*a))
    if route == "public":
        monkeypatch.delattr("nutpie._lib.LogpFunc")
    trace = kiln.pytensor.sample(**SHORT)
    assert (len(calls) > 1000) == (route == "public")
    posterior = trace.posterior
    assert set(posterior) == {"mu", "bounds", "unrelated"} and "y" in trace.observed_data
    assert_is_posterior(posterior["mu"].values)
    np.testing.assert_array_equal(posterior["bounds"].sel(side="right"), posterior["mu"] + 1)


@pytest.fixture
def linkers(monkeypatch):
    """The linkers of the functions that are compiled from now on, but for Python's own."""
    seen, create = [], pytensor.compile.maker.FunctionMaker.create

    def noting(maker, *args, **options):
        name = type(maker.linker).__name__
        assert name != "NumbaLinker"
        if name == "KilnLinker":
            seen.append((maker.linker.device, maker.linker.strict))
        return create(maker, *args, **options)

    monkeypatch.setattr(pytensor.compile.maker.FunctionMaker, "create", noting)
    return seen


@pytest.mark.parametrize(
    ("is_default", "sample", "options"),
    [
        (True, pm.sample, {}),
        (True, pm.sample, {"nuts_sampler": "nutpie"}),
        (True, pm.sample.__wrapped__, {}),  # As imported before Kiln was.
        (True, kiln.pytensor.sample, {}),
        (False, pm.sample, {"backend": "kiln"}),
        (False, pm.sample, {"compile_kwargs": {"mode": "KILN"}}),
    ],
)
def test_each_way_in_reaches_nutpie_on_kiln(model, linkers, is_default, sample, options):
    with pytensor.config.change_flags(mode=pytensor.config.mode if is_default else "NUMBA"):
        trace = sample(**SHORT, **options)
    assert trace.posterior.attrs["inference_library"] == "nutpie"
    assert set(linkers) == {("cpu", True) if is_default else (None, False)}
    assert_is_posterior(trace.posterior["mu"].values)


def test_a_discrete_model_compiles_nothing_with_numba(model, linkers):
    pm.Bernoulli("coin", 0.3)
    with pytensor.config.change_flags(mode="NUMBA"):
        trace = pm.sample(**SHORT | {"cores": 1}, backend="kiln")
        assert pytensor.config.mode == "NUMBA"
    assert linkers and abs(trace.posterior["coin"].mean() - 0.3) < 0.1


def test_another_back_end_is_left_alone(model, linkers):
    for options in {"backend": "numba"}, {"compile_kwargs": {"backend": "numba"}}:
        with pytest.raises(AssertionError, match="NumbaLinker"):
            pm.sample(**SHORT, **options)


def test_a_model_with_named_dims(linkers):
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(24), "side": ["left", "right"]}):
        mu, y = pmd.Normal("mu", dims="side"), pmd.Data("data", Y, dims=("row",))
        pmd.Deterministic("scaled", mu * pmd.HalfNormal("scale"))
        pmd.Normal("y", mu.isel(side=0), 1, observed=y)
        trace = kiln.pytensor.sample(**SHORT, strict=True)
    assert trace.posterior["scaled"].dims == ("chain", "draw", "side")
    assert_is_posterior(trace.posterior["mu"].sel(side="left").values)


@pytest.mark.large
def test_bambi(linkers):
    import bambi
    import pandas

    data = pandas.DataFrame({"x": np.arange(24.0) + 50, "y": Y})
    with pytensor.config.change_flags(mode=kiln.pytensor.mode("cpu", strict=True)):
        posterior = bambi.Model("y ~ x", data).fit(inference_method="nutpie", **SHORT).posterior
    slope, intercept = np.polyfit(data["x"], Y, 1)
    assert posterior.attrs["inference_library"] == "nutpie" and linkers
    assert abs(posterior["Intercept"].mean() - intercept) < 0.3 * posterior["Intercept"].std()


def test_pymc_is_patched_if_imported_later_and_an_unknown_one_is_named():
    program = """if True:
        import importlib.util, sys, warnings, kiln.pytensor
        assert "pymc" not in sys.modules and importlib.util.find_spec("pymc")
        from pymc import sample
        assert sample.__wrapped__
        kiln.pytensor.patches.patch_pymc.cache_clear()
        del sys.modules["pymc"].sampling.mcmc._sample_external_nuts
        kiln.pytensor.routing.install()
    """
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0 and f"not know how PyMC {pm.__version__} picks" in ended.stderr


def test_sample_explains_what_it_cannot_do(model):
    for name in "backend", "compile_kwargs":
        with pytest.raises(TypeError, match=f"does not take `{name}`"):
            kiln.pytensor.sample(**{name: None})
    pm.set_data({"data": [1.0, np.inf]})
    with pytest.raises(RuntimeError, match="not finite .* log-density of y is -inf"):
        kiln.pytensor.sample(**SHORT)
    pm.Poisson("count", 1)
    with pytest.raises(ValueError, match=r"continuous.* pm\.sample\(\)"):
        kiln.pytensor.sample(**SHORT)


@pytest.mark.filterwarnings("ignore::kiln.pytensor.FallbackWarning")
@pytest.mark.parametrize("term", [bounded, in_a_scan, invertible, with_a_users_op])
def test_a_failed_check_of_a_value_is_a_divergence(term):
    with pm.Model():
        pm.Potential("term", term(pm.Normal("x", initval=1.0)))
        trace = kiln.pytensor.sample(**SHORT, initvals={"x": 1.2}, compute_convergence_checks=False)
    assert 0.3 < trace.posterior["x"].max() < 0.5 and trace.sample_stats["diverging"].any()


@pytest.mark.filterwarnings("ignore::kiln.pytensor.FallbackWarning")
@pytest.mark.parametrize(
    ("kind", "build", "error", "text"),
    [
        (pm.Potential, lambda far: pt.arange(3.0)[5 * far], IndexError, "5"),
        (pm.Potential, lambda far: pt.dot(pt.arange(2.0 + far), [1.0, 2.0]), ValueError, "."),
        (pm.Potential, Raising(), KeyError, "too far"),
        (pm.Deterministic, lambda far: Assert("far")(far + 1.0, far < 1), AssertionError, "far"),
    ],
)
def test_any_other_failure_ends_the_run_with_its_own_error(kind, build, error, text, capfd):
    with pm.Model():
        kind("term", build((pm.Normal("x") > 2).astype("int64")))
        with pytest.raises(error, match=text):
            kiln.pytensor.sample(**SHORT | {"draws": 10**7})
    assert "panic" not in capfd.readouterr().err


def test_a_check_that_no_start_passes_is_reported():
    with pm.Model():
        pm.Potential("term", bounded(5 + pm.HalfNormal("x")))
        with pytest.raises(AssertionError, match=r"(?s)x is too large.*every starting point"):
            kiln.pytensor.sample(**SHORT)


def test_only_the_declared_versions_are_patched(monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = {f"{name}>={least},<{beyond}" for name, (least, beyond) in patches.VERSIONS.items()}
    assert allowed == set(project["optional-dependencies"]["pymc"])
    for version in "3.3.4", "4.0.0rc1":
        monkeypatch.setattr(pytensor, "__version__", version)
        with pytest.raises(ImportError, match=r"pytensor>=3\.3\.5"):
            patches.require("pytensor")


def test_chains_leave_workers_only_the_spare_cores(model, monkeypatch):
    monkeypatch.delenv("KILN_THREADS", raising=False)

    class Counted(Exception):
        pass

    def count(*args, **options):
        raise Counted(kiln._native.thread_count())

    monkeypatch.setattr("kiln.pytensor.with_nutpie.compile_model", count)
    kiln._native.set_thread_count(6)
    try:
        for chains, threads in (1, 6), (4, 3), (8, 1):
            with pytest.raises(Counted, match=str(threads)):
                pm.sample(chains=chains, cores=chains)
        assert kiln._native.thread_count() == 6
    finally:
        kiln._native.set_thread_count(0)


@pytest.mark.parametrize(
    ("options", "each"),
    [
        ({}, 1),
        ({"blas_cores": 1, "chains": 1}, 1),
        ({"blas_cores": 6}, 3),
        ({"blas_cores": None}, 2),
    ],
)
def test_chains_divide_the_blas_threads(model, monkeypatch, options, each):
    import nutpie
    import threadpoolctl

    def counts():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    seen, sample = [], nutpie.sample
    monkeypatch.setattr(nutpie, "sample", lambda *a, **k: seen.append(counts()) or sample(*a, **k))
    with threadpoolctl.threadpool_limits(2, "blas"):
        kiln.pytensor.sample(**SHORT | options)
        assert (seen, counts()) == ([{each}], {2})


def test_a_child_process_starts_no_threads(monkeypatch):
    monkeypatch.delenv("KILN_THREADS", raising=False)
    x = pytensor.tensor.vector()
    f = pytensor.function([x], pytensor.tensor.exp(x).sum(), "KILN")
    values = np.zeros(2_000_000)
    f(values)

    def child():
        os._exit(len(os.listdir("/proc/self/task")) if f(values) == values.size else 99)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 1


@pytest.mark.large
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_chains_share_a_gpu_through_spawn(model, device):
    kiln.pytensor.set_default(device, strict=True)
    assert_is_posterior(
        pm.sample(**SHORT, nuts_sampler="pymc", mp_ctx="spawn").posterior["mu"].values
    )


@pytest.mark.parametrize("page", ["pymc.md", "migrating.md"])
def test_the_examples_in_the_docs_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True)


@pytest.mark.large
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_nutpie_on_a_gpu(model, device):
    pytest.importorskip("nutpie")
    trace = kiln.pytensor.sample(**SHORT, device=device, strict=True)
    assert_is_posterior(trace.posterior["mu"].values)
