"""kiln.nn, beside sums and maxima over windows in plain NumPy."""

import kiln
import numpy as np
import pytest
from kiln_tools import seeds
from library_checks import on_host, sliced
from numpy.lib.stride_tricks import sliding_window_view


def windows_of(x, taps, stride, padding, dilation, fill=0.0, extra=0):
    count = len(taps)
    padded = np.pad(x, [(0, 0)] * 2 + [(p, p + extra) for p in padding], constant_values=fill)
    spans = (np.array(taps) - 1) * dilation + 1
    windows = sliding_window_view(padded, spans, tuple(range(2, 2 + count)))
    return windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def plain_conv(x, w, stride, padding, dilation, groups):
    windows = windows_of(x, w.shape[2:], stride, padding, dilation)
    places, taps = "xyz"[: len(stride)], "uvw"[: len(stride)]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    formula = f"nc{places}{taps},oc{taps}->no{places}"
    return np.concatenate([np.einsum(formula, *pair, optimize=True) for pair in pairs], 1)


def drawn_layer(seed):
    random = np.random.default_rng(seed)
    count, groups = 1 + seed % 3, int(random.choice([1, 1, 2, 3]))
    inputs, outputs = random.choice([1, 2, 5, 19], 2)
    taps, stride, dilation, padding = (random.integers(1, n, count) for n in (5, 4, 3, 4))
    lengths = (taps - 1) * dilation + random.integers(1, 30 // count, count)
    x = random.normal(size=(random.integers(1, 4), inputs * groups, *lengths))
    settings = {"stride": stride, "padding": padding - 1, "dilation": dilation}
    settings = {name: sizes.tolist() for name, sizes in settings.items()} | {"groups": groups}
    return x, random.normal(size=(outputs * groups, inputs, *taps)), settings


@pytest.mark.parametrize("seed", sliced(seeds(30), 5))
def test_a_random_convolution_and_its_derivatives(device, seed):
    """It is bilinear, so each gradient is known by its product with any direction."""
    x, w, settings = drawn_layer(seed)
    dtype = (np.float64, np.float32)[seed // 3 % 2]
    expected, random = plain_conv(x, w, **settings), np.random.default_rng(0)
    dx, dw, g = (random.normal(size=a.shape) for a in (x, w, expected))
    reach = (np.array(w.shape[2:]) - 1) * settings["dilation"] + 1
    extra = (np.array(x.shape[2:]) + 2 * np.array(settings["padding"]) - reach) % settings["stride"]

    def run(x, w, g):
        y, pull = kiln.vjp(lambda x, w: kiln.nn.conv(x, w, **settings), x, w)
        return y, *pull(g), kiln.nn.conv_transpose(g, w, output_padding=extra.tolist(), **settings)

    y, gx, gw, turned = on_host(kiln.jit(run, device=device)(*(a.astype(dtype) for a in (x, w, g))))
    tolerance = 32 * np.finfo(dtype).eps
    np.testing.assert_allclose(y, expected.astype(dtype), 0, tolerance * abs(y).max(), strict=True)
    np.testing.assert_allclose(turned, gx, 0, tolerance * abs(gx).max(), strict=True)
    for found, moved in ((gx * dx, (dx, w)), (gw * dw, (x, dw))):
        gap = found.sum() - np.sum(g * plain_conv(*moved, **settings))
        assert abs(gap) <= tolerance * np.linalg.norm(found) * 4


def test_bias_named_paddings_and_rows(every_device):
    random = np.random.default_rng(0)
    x, w, bias = (random.normal(size=s) for s in ((2, 3, 6, 7), (5, 4, 3, 2, 3), (4,)))

    def run(x, w):
        rows = kiln.vmap(lambda w: kiln.nn.conv(x, w, bias, padding="same"))(w)
        return rows, kiln.nn.conv(x[0], w[0], padding="valid")

    rows, single = kiln.jit(run, device=every_device)(x, w)
    same = [plain_conv(x, one, [1, 1], [1, 1], [1, 1], 1)[:, :, 1:] for one in w]
    np.testing.assert_allclose(rows, same + bias[:, None, None], atol=1e-12)
    np.testing.assert_allclose(
        single, plain_conv(x, w[0], [1, 1], [0, 0], [1, 1], 1)[0], atol=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float16, "bfloat16", np.complex64])
def test_other_dtypes(device, dtype):
    pytest.importorskip("ml_dtypes")
    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, shape) for shape in ((2, 8, 9, 9), (16, 8, 3, 3)))
    x, w = (x + 1j, w * (1 - 2j)) if dtype is np.complex64 else (x, w)
    found = kiln.jit(kiln.nn.conv, device=device)(x.astype(dtype), w.astype(dtype))
    assert found.dtype == dtype
    expected = plain_conv(x, w, [1, 1], [0, 0], [1, 1], 1)
    np.testing.assert_allclose(np.asarray(found).astype(complex), expected, atol=1e-3)


POOLS = [
    ([3, 3], [2, 2], [1, 1], [1, 1]),
    ([4], [1], [2], [2]),
    ([2, 1, 3], [3, 1, 2], [0, 0, 1], [1] * 3),
]


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("pool", sliced(POOLS, 2), ids=str)
def test_pools(device, pool, ceil_mode):
    random = np.random.default_rng(0)
    x = random.integers(0, 4, (2, 3, *(8,) * len(pool[0]))) * 1.0  # It has many ties.

    def run(x):
        y, pull = kiln.vjp(lambda x: kiln.nn.max_pool(x, *pool, ceil_mode), x)
        means = (kiln.nn.avg_pool(x, *pool[:3], ceil_mode, flag) for flag in (True, False))
        return (
            y,
            pull(y + 1)[0],
            kiln.jvp(lambda x: kiln.nn.max_pool(x, *pool, ceil_mode), (x,), (x * x,))[1],
            *means,
        )

    def rows(x, shape, dilation=pool[3], fill=-np.inf):
        windows = windows_of(x, *pool[:3], dilation, fill, extra=2)[tuple(map(slice, shape))]
        return windows.reshape(*shape, -1)

    y, gradient, slope, whole, inside = on_host(kiln.jit(run, device=device)(x))
    room = (8 + 2 * np.array(pool[2]) - (np.array(pool[0]) - 1) * pool[3] - 1) / pool[1]
    assert y.shape[2:] == tuple((np.ceil if ceil_mode else np.floor)(room) + 1)
    np.testing.assert_array_equal((y, slope), (rows(x, y.shape).max(-1), y * y))
    places = rows(np.arange(x.size).reshape(x.shape), y.shape, fill=-1)
    winners = np.take_along_axis(places, rows(x, y.shape).argmax(-1, keepdims=True), -1)
    np.testing.assert_array_equal(
        gradient.ravel(), np.bincount(winners.ravel(), y.ravel() + 1, x.size)
    )
    ones = [1] * len(pool[0])
    np.testing.assert_allclose(inside, np.nanmean(rows(x, inside.shape, ones, np.nan), -1))
    padded = np.pad(x, [(0, 0)] * 2 + [(p, p) for p in pool[2]])
    windows = windows_of(padded, *pool[:2], [0] * len(ones), ones, np.nan, extra=2)
    windows = windows[tuple(map(slice, whole.shape))].reshape(*whole.shape, -1)
    np.testing.assert_allclose(whole, np.nanmean(windows, -1))


@pytest.mark.parametrize("pool", [(3, 2, 1), ((2, 4), 1, (1, 2), (1, 2))])
def test_padding_never_takes_the_gradient_of_a_pool(device, pool):
    slope = kiln.jit(kiln.grad(lambda x: kiln.nn.max_pool(x, *pool).sum()), device=device)
    ties = np.zeros((1, 1, 6, 7))
    np.testing.assert_array_equal(*on_host((slope(ties - np.inf), slope(ties))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kiln.nn.conv(x, np.ones((2, 4, 3))), "does not fit"),
        (lambda x: kiln.nn.conv(x, np.ones((2, 3, 9))), "larger than"),
        (lambda x: kiln.nn.conv(x, np.ones((2, 3, 1)), np.ones(3)), "bias"),
        (lambda x: kiln.nn.conv(x, np.ones((2, 3, 1)), stride=0), "stride"),
        (lambda x: kiln.nn.conv(x, np.ones((2, 3, 1)), stride=2, padding="same"), "padding"),
        (lambda x: kiln.nn.max_pool(x, (2, 2)), "kernel_size"),
        (lambda x: kiln.nn.max_pool(x, 2, padding=2), "half a window"),
        (lambda x: kiln.nn.avg_pool(x, 6), "larger than"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 3, 5)))


def test_no_channels_and_settings_in_an_array():
    for pool in (kiln.nn.max_pool, kiln.nn.avg_pool):
        assert pool(np.ones((2, 0, 4, 6)), np.array([2, 3])).shape == (2, 0, 2, 2)


def test_a_length_that_varies_may_be_too_short():
    def total(x):
        return kiln.nn.conv(x[x > 0][None, None], np.ones((1, 1, 4)), stride=2)

    assert kiln.jit(total)(np.ones(6)).tolist() == [[[4, 4]]]
    with pytest.raises(ValueError, match="larger than"):
        kiln.jit(total)(np.eye(6)[0])
