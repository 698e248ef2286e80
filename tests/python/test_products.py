"""Large products with what surrounds them, and many small matrices, as the cost model runs them."""

import re

import kiln
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg


def attention(q, k, v):
    scores = q @ np.swapaxes(k, -1, -2) / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def causal_attention(q, k, v):
    seen = np.tri(q.shape[-2], k.shape[-2], -1, dtype=bool)[::-1, ::-1]
    scores = np.where(seen, q @ np.swapaxes(k, -1, -2) / 8, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def smoother(x, y, values):
    weights = np.exp(-0.1 * ((x[..., None, :] - y[..., None, :, :]) ** 2).sum(-1))
    return weights @ values / weights.sum(-1, keepdims=True)


def nearest(x, y, values):
    distances = np.abs(x[..., None, :] - y[..., None, :, :]).sum(-1)
    return distances.min(-1), distances.argmin(-1), np.sort(distances)[..., :5]


def temporary_bytes(function, *arguments):
    plan = function.dump(*arguments, emit="plan")
    return sum(map(int, re.findall(r"temporary\D*(\d+) bytes", plan)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("program", [attention, causal_attention, smoother, nearest])
def test_pairs_are_never_stored(device, program, dtype):
    rng = np.random.default_rng(0)
    rows, columns = (300, 700) if device == "cpu" else (1030, 1500)
    q, k, v = (rng.integers(-8, 9, (2, n, 20)).astype(dtype) / 4 for n in (rows, columns, columns))
    function = kiln.jit(program, device=device)
    assert 0 < temporary_bytes(function, q, k, v) < 2 * rows * columns * q.itemsize * 0.7
    with np.errstate(invalid="ignore"):
        expected = program(*(x.astype(float) for x in (q, k, v)))
    actual = function(q, k, v)
    for own, other in zip(
        *(x if program is nearest else [x] for x in (actual, expected)), strict=True
    ):
        np.testing.assert_allclose(own, other, rtol=0, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "depth", [20, 64, *(pytest.param(n, marks=pytest.mark.large) for n in (48, 128))]
)
def test_halves_go_from_one_product_into_the_next(device, dtype, depth):
    """Entries of 0 and 1 make every sum a whole number, which each side rounds alike."""
    rng = np.random.default_rng(depth)
    rows, columns = (300, 700) if device == "cpu" else (1030, 1500)
    q, k, v = (
        rng.integers(0, 2, (3, n, depth)).astype(np.float32) for n in (rows, columns, columns)
    )
    halves = [x.astype(dtype) for x in (q, k, v)]
    rectified = kiln.jit(lambda q, k, v: np.maximum(q @ k.mT - 3, 0) @ v, device=device)
    exact = np.maximum(q @ k.mT - 3, 0) @ v
    assert np.array_equal(np.asarray(rectified(*halves)), exact.astype(dtype))
    assert ("mma" in rectified.dump(*halves, emit="source")) == (device == "cuda")
    lying = kiln.jit(lambda q, k, v: np.maximum(q.mT @ k - 3, 0) @ v.mT, device=device)
    assert np.array_equal(lying(*(x.mT.copy() for x in halves)), exact.astype(dtype))
    for program in (attention, causal_attention):
        with np.errstate(invalid="ignore"):
            expected = program(q, k, v)
        actual = np.asarray(kiln.jit(program, device=device)(*halves)).astype(np.float32)
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=2 * float(ml_dtypes.finfo(dtype).eps)
        )


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_product_of_halves_beside_a_selection(device, order):
    rng = np.random.default_rng(3)
    n = 600 if device == "cpu" else 4100
    q, k, v = rng.integers(-1, 2, (3, n, 32)).astype(np.float32)
    uses = [lambda s, v: np.maximum(s, 0) @ v, lambda s, v: np.argsort(s, stable=True)[:, :4]]

    def program(q, k, v):
        scores = q @ k.T
        return [use(scores, v) for use in uses[order]]

    actual = kiln.jit(program, device=device)(*(x.astype(np.float16) for x in (q, k, v)))
    for own, other in zip(map(np.asarray, actual), program(q, k, v), strict=True):
        assert np.array_equal(own, other.astype(own.dtype))


def test_a_product_whose_inner_length_comes_from_data(every_device):
    a, b = np.random.default_rng(4).integers(-2, 3, (2, 200, 16, 128)).astype(np.float32)

    def program(a, b, mask):
        return a[mask].reshape(-1, 128).T @ b[mask].reshape(-1, 128)

    function = kiln.jit(program, device=every_device)
    for mask in (np.arange(200) % 3 == 0, np.zeros(200, bool)):
        assert np.array_equal(np.asarray(function(a, b, mask)), program(a, b, mask))


def test_a_second_matrix_made_from_the_maximum_of_the_first():
    def program(a, b):
        scores = a @ b.T
        top = scores.max(1)[:, None]
        return (np.exp(scores - top) * np.abs(a[:, None] * b - top[..., None]).sum(-1)).sum(1)

    a, b = np.random.default_rng(5).normal(size=(2, 700, 16))
    np.testing.assert_allclose(kiln.jit(program)(a, b), program(a, b), rtol=1e-12)


def test_halves_and_doubles_use_tensor_cores():
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float64):
        arguments = [np.zeros((8, 2048, 64), dtype)] * 3
        for arch, uses in (("sm_90", True), ("sm_80", True), ("sm_75", False)):
            source = kiln.jit(attention, device="cuda", arch=arch).dump(*arguments, emit="source")
            in_groups = arch == "sm_90" and dtype != np.float64
            assert ("wgmma" in source, "mma.sync" in source) == (in_groups, uses and not in_groups)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"device": "cuda", "arch": "sm_90"}])
@pytest.mark.parametrize("program", [attention, smoother])
def test_memory_is_linear_in_the_length(options, program):
    gradient = kiln.grad(lambda *arguments: (program(*arguments) ** 2).sum(), (0, 1, 2))
    for function in (program, gradient):
        short, long = (
            temporary_bytes(kiln.jit(function, **options), *[np.zeros((n, 64), np.float32)] * 3)
            for n in (32_768, 131_072)
        )
        assert 0 < short < 32_768 * 64 * 4 * 32
        assert long <= 4 * short


@pytest.mark.large
def test_the_gradient_of_long_attention(every_device):
    """Most keys are one that no query attends to, so a short attention gives the answer."""
    if every_device == "opencl":
        pytest.skip("PoCL would take minutes")
    rng = np.random.default_rng(1)
    q, k, v = rng.normal(size=(3, 32_768, 16)).astype(np.float32)
    q[:, 0], k[:, 0] = 8, np.where(np.arange(32_768) % 128 == 5, 0, -200)
    gradient = kiln.grad(lambda *arguments: (attention(*arguments) ** 2).sum(), (0, 1, 2))
    slopes = [np.asarray(x) for x in kiln.jit(gradient, device=every_device)(q, k, v)]
    q, k, v = q.astype(float), k[5::128].astype(float), v[5::128].astype(float)
    weights = scipy.special.softmax(q @ k.T / 8, 1)
    of_result = 2 * weights @ v
    of_weights = of_result @ v.T
    of_scores = weights * (of_weights - (of_weights * weights).sum(1, keepdims=True)) / 8
    expected = of_scores @ k, of_scores.T @ q, weights.T @ of_result
    for own, other in zip((slopes[0], slopes[1][5::128], slopes[2][5::128]), expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4 * np.abs(other).max())


@pytest.mark.parametrize(
    "batch, terms, dtype",
    [(1, 64, np.float32), (1, 1001, np.float64), (3, 300, np.float16), (1, 4096, np.int32)],
)
def test_sums_down_short_columns(device, batch, terms, dtype):
    """A GPU takes them in strips. Small whole numbers make every order of summing exact."""

    def function(x, w, bias):
        y = (x[:, None, :] @ w)[:, 0] + bias
        return y, y.max(), w.argmax(1), (w * w).sum(1) - y

    rng, width = np.random.default_rng(0), 19 * kiln._native.multiprocessors(device) + 3
    shapes = (batch, terms), (batch, terms, width), (width,)
    inputs = [rng.integers(-1, 2, shape).astype(dtype) for shape in shapes]
    actual = kiln.jit(function, device=device)(*inputs)
    for own, other in zip(actual, function(*inputs), strict=True):
        np.testing.assert_array_equal(own, other)


def test_a_bare_product_stays_with_the_library():
    a = np.zeros((1024, 1024), np.float32)
    for options in ({"device": "cpu"}, {"device": "cuda", "arch": "sm_90"}):
        kernels = kiln.jit(lambda a, b: np.tanh(a @ b), **options).dump(a, a, emit="kernels")
        assert "matmul on" in kernels
        assert "sweep" not in kernels


@pytest.mark.parametrize(("n", "dtype"), [(6, np.float32), (12, np.float64), (16, np.float64)])
def test_many_small_factorisations(device, n, dtype):
    rng = np.random.default_rng(n)
    a = rng.integers(-3, 4, (1031, n, n)).astype(dtype)  # Whole numbers tie for the pivot.
    b = rng.normal(size=(1031, n, 1)).astype(dtype)
    a[1, :, 2], a[2, 3, 3] = 0, np.nan

    def factor(a, b):
        spread = a @ np.swapaxes(a, 1, 2) + np.eye(n, dtype=dtype)
        lower = np.linalg.cholesky(spread)
        return lower, scipy.linalg.solve_triangular(lower, b, lower=True, check_finite=False)

    def solve(a, b):
        steady = a + 20 * np.eye(n, dtype=dtype)[::-1]
        return np.linalg.det(a / n), np.linalg.slogdet(steady)[0], np.linalg.solve(steady, b)

    for program in (factor, solve):
        function = kiln.jit(program, device=device)
        assert not re.search(
            r"^(lu|cholesky|triangular_solve) ", function.dump(a, b, emit="kernels"), re.M
        )
        for own, other in zip(
            function(a, b), program(np.delete(a, 2, 0), np.delete(b, 2, 0)), strict=True
        ):
            own = np.asarray(own)
            assert np.isnan(own[2]).all()
            np.testing.assert_allclose(np.delete(own, 2, 0), other, atol=1000 * np.finfo(dtype).eps)


def test_regular_constants_are_not_stored():
    band = np.tri(400, 300, 2) - np.tri(400, 300, -3)
    weights = np.abs(np.arange(400)[:, None] - np.arange(300)) * np.array([0.5, 2])[:, None, None]
    spoilt = np.eye(400, 300)
    spoilt[399, 298] = -0.0
    x = np.random.default_rng(2).normal(size=(400, 300))
    cases = [(np.eye(400, 300, 7), 1), (band, 1), (band * 1j, 1), (weights, 1), (spoilt, 0)]
    for constant, is_regular in cases:
        function = kiln.jit(lambda x, constant=constant: x * constant)
        sizes = re.findall(r"(?:constant|input)\D*(\d+) bytes", function.dump(x, emit="plan"))
        assert (sum(map(int, sizes)) < 1.1 * x.nbytes) == is_regular
        assert np.array_equal(np.asarray(function(x)).view("u8"), (x * constant).view("u8"))


def test_a_regular_mask_still_picks_beforehand():
    mask, x = np.tri(200, dtype=bool), np.arange(40_000.0).reshape(200, 200)
    function = kiln.jit(lambda x: x[mask])
    assert np.array_equal(function(x), x[mask])
    assert len(re.findall(r"^kernel", function.dump(x, emit="kernels"), re.M)) == 1
