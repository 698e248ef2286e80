"""scipy.stats, scipy.signal and scipy.ndimage, beside SciPy."""

import itertools

import kiln
import numpy as np
import pytest
from kiln._library.scipy.laws import CONTINUOUS, DISCRETE
from kiln._library.table import rows_of
from library_checks import check_derivatives, on_host, sliced
from scipy import ndimage, signal, stats

RANDOM = np.random.default_rng(0)
POINTS = [-30, -1, 0, 1e-4, 0.3, 0.5, 0.99, 1, 2, 3, 7.5, 25, np.nan]
SHAPES = {"n": [0, 3, 40], "p": [0, 0.3, 1]}


def assert_agrees(function, *arguments, device="cpu", tolerance=1e-12, floor=0):
    found, expected = kiln.jit(function, device=device)(*arguments), function(*arguments)
    for i, (actual, wanted) in enumerate(zip(on_host(found), expected, strict=True)):
        np.testing.assert_allclose(actual, wanted, tolerance, floor, err_msg=str(i), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sliced(CONTINUOUS | DISCRETE, 3))
def test_each_method_of_a_distribution(device, name):
    law, prefix = getattr(stats, name), f"scipy.stats.{name}."
    methods = [
        getattr(law, key.removeprefix(prefix)) for key in rows_of("scipy") if key.startswith(prefix)
    ]
    shapes = [
        SHAPES.get(x, [0, 0.5, 1, 12.5]) for x in (CONTINUOUS | DISCRETE)[name].shapes.split()
    ]
    places = [(0,), (-2,)] if name in DISCRETE else [(0, 1), (-2, 4), (0, -1)]
    grid = np.array(
        [(*row, *place) for *row, place in itertools.product(POINTS, *shapes, places)], float
    )
    assert_agrees(
        lambda grid: [f(*grid.T) for f in methods],
        grid,
        device=device,
        tolerance=1e-11,
        floor=1e-15,
    )


def test_frozen_distributions_and_keywords():
    gamma, normal = stats.gamma(2, scale=3), stats.multivariate_normal([0, 1], [[2, 1], [1, 3]])

    def densities(x, spread):
        many, cov = stats.multivariate_normal, spread * np.eye(2) + 0.1
        return (
            gamma.logpdf(x),
            normal.pdf(x),
            stats.t(df=spread, loc=x[0]).cdf(x),
            stats.poisson.logpmf(k=3, mu=spread),
            stats.binom.logpmf(1, [-1, 2.5, 3], [0.5, 0.5, spread]),
            stats.norm.cdf(x.astype(np.float32) // 1 * np.inf),
            many.logpdf(x[:, None], x[0], cov),
            many.logpdf(x[:, 0], cov=spread),
            many(x[0], x[1] ** 2).logpdf(x[2]),
        )

    assert_agrees(densities, RANDOM.uniform(1, 2, (3, 2)), 1.5)
    with pytest.raises(kiln.TracingError, match="scipy.stats.norm.rvs"):
        kiln.jit(lambda x: stats.norm(x).rvs())(1.0)


def test_gradients_of_densities(device):
    def densities(x, a):
        own = [law.logpdf(x, a[0], scale=a[1]) for law in (stats.t, stats.gamma, stats.lognorm)]
        own += [stats.beta.cdf(x, *a), stats.gamma.ppf(x, a[0])]
        own += [stats.nbinom.logpmf(4, a[0], x), stats.norm.logcdf(x, *a)]
        return sum(own) + stats.multivariate_normal.logpdf(x, a, np.diag(a) + 0.2)

    check_derivatives(densities, np.array([0.2, 0.7]), np.array([2.5, 1.5]), device=device)


def test_filters_and_trends(device):
    (b, a), sos = signal.butter(3, 0.3), signal.butter(4, 0.2, output="sos")
    lfilter, sosfilt, detrend = signal.lfilter, signal.sosfilt, signal.detrend

    def filtered(x, zi):
        return (
            lfilter(b, 2 * a, x),
            lfilter([1], [1, -0.5], x[0]),
            *lfilter(b, a, x, 0, zi),
            *lfilter(b, 2, x, axis=0, zi=zi[:, :1]),
            sosfilt(sos, x[0]),
            *sosfilt(sos, x, 0, np.stack([zi[:2], zi[1:]])),
            detrend(x),
            detrend(x, 0, "constant"),
            detrend(x, bp=[1, 20]),
        )

    x, zi = RANDOM.normal(size=(6, 50)), RANDOM.normal(size=(3, 50))
    assert_agrees(filtered, x, zi, device=device, floor=1e-14)
    check_derivatives(lambda x, a: lfilter(b, a, x), x, a, device=device)


MODES = "reflect mirror nearest wrap constant grid-wrap grid-constant".split()


@pytest.mark.parametrize("dtype", sliced(["f8", "f4", "u1"], 2))
def test_gaussian_filters(device, dtype):
    blur = ndimage.gaussian_filter

    def blurred(x):
        results = [
            blur(x, (1.3, 0.6), mode=mode, cval=3) for mode in MODES[: 5 if dtype == "f8" else 1]
        ]
        if dtype != "u1":
            results += [
                blur(x, 1, order=(1, 2), truncate=2),
                blur(x, [10], axes=[1]),
                blur(x, (0, 2), radius=1),
            ]
        return results

    x = np.repeat(RANDOM.uniform(0, 255, (7, 3)), 8, 1).astype(dtype)
    assert_agrees(
        blurred, x, device=device, tolerance=1e-6 if dtype == "f4" else 1e-12, floor=1e-12
    )


def test_a_blur_has_a_gradient_in_its_width():
    blur = ndimage.gaussian_filter
    check_derivatives(
        lambda x, sigma: blur(x, sigma[()], radius=3), RANDOM.random((5, 6)), np.array(1.2)
    )


@pytest.mark.parametrize("order", sliced(range(6), 3))
def test_map_coordinates(device, order):
    sample = ndimage.map_coordinates

    def sampled(line, image, points):
        own = [sample(line, points[:1], order=order, mode=mode, cval=-2) for mode in MODES]
        return (
            *own,
            sample(image, points, order=order),
            sample(image, points, np.int16, order, prefilter=False),
        )

    points = np.append(
        RANDOM.uniform(-70, 100, (2, 200)), np.tile(np.arange(-62, 64, 0.5), (2, 1)), 1
    )
    line, image = RANDOM.normal(size=30), RANDOM.uniform(-50, 50, (40, 50))
    assert_agrees(sampled, line, image, points, device=device, floor=1e-12)


def test_interpolation_has_gradients_in_the_image_and_the_points():
    sample = ndimage.map_coordinates
    check_derivatives(sample, RANDOM.normal(size=(5, 6)), RANDOM.uniform(0.1, 3.9, (2, 7)))
