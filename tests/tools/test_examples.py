"""The examples give NumPy's answers on every device."""

import itertools
import json
import re
import subprocess
import sys

import numpy as np
from kiln_tools import BIN, EXAMPLES, ROOT, program


def test_intercepts(runner):
    random = np.random.default_rng(0)
    a, sigma, y = random.normal(size=85), 0.7, random.normal(size=919)
    group = random.integers(0, 85, 919, np.int32)
    inputs = {"a": a, "group": group, "y": y}
    outputs = runner.run(EXAMPLES / "intercepts.kiln", inputs, "--input", f"sigma={sigma}")
    r = (y - a[group]) / sigma
    np.testing.assert_allclose(outputs["logp"], np.sum(-0.5 * r * r - np.log(sigma)), rtol=1e-12)
    np.testing.assert_allclose(outputs["d_a"], np.bincount(group, r / sigma), atol=1e-12)
    np.testing.assert_allclose(outputs["d_sigma"], np.sum(r * r - 1) / sigma, rtol=1e-12)


def test_permute(runner):
    random = np.random.default_rng(0)
    x, table = random.random((33, 10), np.float32), random.integers(-10, 10, (5, 10), np.int32)
    device = "cpu" if runner.device == "reference" else runner.device
    graph = (EXAMPLES / "permute.kiln").read_text().replace("cuda", device)
    for flags in [[], ["--dynamic"]]:
        outputs = runner.run(graph, {"x": x, "table": table}, *flags)
        np.testing.assert_array_equal(outputs["y"], x[:, table], strict=True)


def test_garch(runner):
    y = np.random.default_rng(0).normal(size=200)

    def log_likelihood(mu, alpha0, alpha1, beta):
        total, variance = 0, 0.25
        for error in y - mu:
            total -= 0.5 * (error**2 / variance + np.log(2 * np.pi * variance))
            variance = alpha0 + alpha1 * error**2 + beta * variance
        return total

    point = np.array([0.1, 0.4, 0.3, 0.5])
    inputs = {"mu": point[0], "alpha": point[1:3], "beta": point[3], "first_variance": 0.25, "y": y}
    outputs = runner.run(EXAMPLES / "garch.kiln", inputs)
    # A complex step gives derivatives with no cancellation.
    gradient = [log_likelihood(*(point + 1e-30j * step)).imag / 1e-30 for step in np.eye(4)]
    np.testing.assert_allclose(outputs["logp"], log_likelihood(*point), rtol=1e-12)
    actual = np.hstack([outputs["d_mu"], outputs["d_alpha"], outputs["d_beta"]])
    np.testing.assert_allclose(actual, gradient, rtol=1e-11)


def test_regression_through_ir_run_and_the_loader(device, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(100, 15, 434)
    data = {"mom_iq": list(x), "kid_score": list(26 + 0.6 * x + random.normal(0, 18, 434))}
    (tmp_path / "kidiq-kidscore_momiq.json").write_text(json.dumps({"data": data}))
    script = ROOT / "tests/check_kidiq.py"
    subprocess.run([sys.executable, script, tmp_path, "--device", device], check=True)


def test_the_loader_holds_no_compiler():
    def mentions(path, text):
        return text in (BIN / path).read_bytes()

    for compiler in [b"libkiln_clang", b"NVRTC could not build"]:
        assert mentions("examples/device_check", compiler)
        assert not mentions("examples/load_regression", compiler)


def test_device_check(device):
    assert f"\nUsed {device}" in program("examples/device_check", device).stdout


def numpy_losses(steps):
    """train_network.cc in float64, on the numbers of std::minstd_rand."""
    modulus = 2**31 - 1
    engine = itertools.accumulate(itertools.repeat(48271), lambda a, b: a * b % modulus)

    def uniform(shape, limit):
        draws = np.fromiter(engine, float, np.prod(shape)).reshape(shape)
        return (limit * (2 * draws / modulus - 1)).astype(np.float32).astype(float)

    parameters = [
        uniform(shape, rows**-0.5)
        for rows, columns in itertools.pairwise([1, 100, 100, 1])
        for shape in [(rows, columns), (columns,)]
    ]
    moments = [np.zeros((2, *parameter.shape)) for parameter in parameters]
    for t in range(1, steps + 1):
        layers = [uniform((256, 1), 1)]
        for i in (0, 2, 4):
            output = layers[-1] @ parameters[i] + parameters[i + 1]
            layers.append(np.maximum(output, 0))
        error = output - layers[0] ** 2
        yield np.mean(error**2)
        slope, gradients = 2 * error / 256, []
        for i in (2, 1, 0):
            gradients = [layers[i].T @ slope, slope.sum(0), *gradients]
            slope = slope @ parameters[2 * i].T * (layers[i] > 0)
        for parameter, (m, v), gradient in zip(parameters, moments, gradients, strict=True):
            m += 0.1 * (gradient - m)
            v += 0.001 * (gradient**2 - v)
            parameter -= 0.001 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def test_train_network(device):
    report = program("examples/train_network", device).stdout
    losses = {int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", report)}
    expected = dict(enumerate(numpy_losses(1000), 1))
    # Rounding grows as training goes on, so late losses agree only in their order of magnitude.
    for step in (1, 2, 3, 10, 30):
        np.testing.assert_allclose(losses[step], expected[step], rtol=1e-2)
    assert losses[1000] < 10 * expected[1000] < 1e-2 * losses[1]
    crossings = 0 if device == "cpu" else 1000
    assert report.endswith(f"transfers {2 * crossings} bytes {crossings * (256 + 1) * 4}\n")
