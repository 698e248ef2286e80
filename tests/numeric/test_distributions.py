"""Each function of kiln.random over its domain, against SciPy's distributions."""

from typing import NamedTuple

import kiln
import numpy as np
import pytest
import scipy.stats
from kiln import random
from kiln_tools import seeds

COUNT = 20_000
# Some hundreds of statistics are taken, so a seed fails by chance about once in 10,000.
LEVEL = 1e-7
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


class Case(NamedTuple):
    """`draw(key, shape)`, and for each of its columns the bounds of the draws and their law."""

    draw: object
    dtype: object
    columns: list


def flat(low, high):
    """Exact for integers of any size, and for floats whose difference overflows."""
    if isinstance(low, int) and high - low <= 1 << 16:
        return (
            low,
            high,
            lambda x: (x.astype(object) - low).astype(int),
            scipy.stats.randint(0, high - low),
        )
    place = lambda x: (x.astype(float) / 2 - low / 2) / (high / 2 - low / 2)  # noqa: E731
    return low, high, place, scipy.stats.uniform()


def whole_range(dtype):
    return flat(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1)


def uniform_cases():
    for dtype in (np.float32, np.float64):
        yield Case(lambda k, shape, d=dtype: random.uniform(k, shape, d), dtype, [flat(0.0, 1.0)])
        largest, tiny = float(np.finfo(dtype).max), float(np.finfo(dtype).tiny)
        bounds = [
            (-3.0, 5.0),
            (-largest, largest),
            (0.0, 2**30 * tiny),
            (-8.0, -7.0),
            (0.0, largest),
        ]
        low, high = np.array(bounds, dtype).T
        yield Case(
            lambda k, shape, d=dtype, low=low, high=high: random.uniform(k, shape, d, low, high),
            dtype,
            [flat(*pair) for pair in bounds],
        )
    # Without a shape, the bounds give it.
    yield Case(
        lambda k, shape: random.uniform(k, minval=np.zeros((shape[0], 1)), maxval=np.ones(2)),
        np.float64,
        [flat(0.0, 1.0)] * 2,
    )


def randint_cases():
    for dtype in INTEGERS:
        low, high = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max) + 1, 2**64 - 1)
        yield Case(
            lambda k, shape, d=dtype, low=low, high=high: random.randint(k, shape, low, high, d),
            dtype,
            [flat(low, high)],
        )
    bounds = [
        (0, 1),
        (-3, 4),
        (2**63 - 6, 2**63 - 1),
        (0, 2**32 + 1),
        (-(2**63), 2**62),
        (5, 3 << 61),
    ]
    low, high = np.array(bounds).T
    yield Case(
        lambda k, shape: random.randint(k, shape, low, high), np.int64, [flat(*b) for b in bounds]
    )


def bernoulli_cases():
    p = np.array([0, 0.002, 0.3, 0.5, 0.999, 1])
    columns = [(0, 2, np.int64, scipy.stats.bernoulli(each)) for each in p]
    yield Case(lambda k, shape: random.bernoulli(k, p, shape), bool, columns)
    yield Case(lambda k, shape: random.bernoulli(k, np.broadcast_to(p, shape)), bool, columns)
    yield Case(lambda k, shape: random.bernoulli(k, shape=shape), bool, columns[3:4])


def from_keys(keys_of):
    """New keys are uniform, and so is the first number that each of two of them draws."""
    yield Case(lambda k, shape: keys_of(k, shape[0])[:, None], np.uint64, [whole_range(np.uint64)])
    yield Case(
        lambda k, shape: np.stack([random.uniform(x, shape[0]) for x in (k, *keys_of(k, 2))], 1),
        np.float64,
        [flat(0.0, 1.0)] * 3,
    )


CASES = {
    "uniform": list(uniform_cases()),
    "randint": list(randint_cases()),
    "bernoulli": list(bernoulli_cases()),
    "normal": [
        Case(
            lambda k, shape, d=dtype: random.normal(k, shape, d),
            dtype,
            [(-9, 9, np.float64, scipy.stats.norm())] * 2,
        )
        for dtype in (np.float32, np.float64)
    ],
    "bits": [
        Case(lambda k, shape, d=dtype: random.bits(k, shape, d), dtype, [whole_range(dtype)])
        for dtype in INTEGERS
    ],
    "split": list(from_keys(random.split)),
    "fold_in": list(from_keys(lambda k, count: random.fold_in(k, np.arange(count)))),
    # Neighbouring seeds give unrelated streams.
    "key": [
        Case(
            lambda k, shape: np.stack(
                [random.uniform(random.key(k + i), shape[0]) for i in (0, 1)], 1
            ),
            np.float64,
            [flat(0.0, 1.0)] * 2,
        )
    ],
}


def as_uniform(x, law, jitter):
    """Uniform if x follows the law. A discrete draw is spread over its share of the interval."""
    if not hasattr(law.dist, "pmf"):
        return law.cdf(x)
    assert (law.pmf(x) > 0).all()
    return law.cdf(x) - law.pmf(x) * jitter.random(x.shape)


def expect_independent_uniforms(u, label):
    limit = scipy.stats.norm.isf(LEVEL / 2) / len(u) ** 0.5
    for column in u.T:
        assert scipy.stats.kstest(column, "uniform").pvalue > LEVEL, label
        z = scipy.stats.norm.ppf(column.clip(1e-15, 1 - 1e-15))  # Its moments weigh the tails.
        assert abs(z.mean()) < limit and abs(z.var() - 1) < 2**0.5 * limit, label
    # Across columns, and from each row to the next.
    correlations = np.corrcoef(np.hstack([u[1:], u[:-1]]).T) - np.eye(2 * u.shape[1])
    assert abs(correlations).max() < limit, label


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", CASES)
def test_range_law_and_independence(device, name, seed):
    cases = CASES[name]
    draw = kiln.jit(
        lambda k: [case.draw(k, (COUNT, len(case.columns))) for case in cases], device=device
    )
    jitter = np.random.default_rng(seed)
    for number, (case, draws) in enumerate(zip(cases, draw(random.key(seed)), strict=True)):
        draws, label = np.asarray(draws), f"{name}, case {number}"
        assert (draws.dtype, draws.shape) == (case.dtype, (COUNT, len(case.columns))), label
        uniforms = []
        for x, (low, high, place, law) in zip(draws.T, case.columns, strict=True):
            assert low <= x.min().item() and x.max().item() < high, label
            uniforms.append(as_uniform(place(x), law, jitter))
        expect_independent_uniforms(np.stack(uniforms, 1), label)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uniform_never_rounds_up_to_its_bound(device, dtype):
    low = np.array([1, -1, 1e6, 5], dtype)
    high = low + np.array([1, 3, 2, 0], dtype) * abs(np.spacing(low))
    draw = kiln.jit(
        lambda k, low, high: random.uniform(k, (200, 4), dtype, low, high), device=device
    )
    x = np.asarray(draw(0, low, high))
    assert (x >= low).all() and (x[:, :3] < high[:3]).all() and (x[:, 3] == 5).all()


def test_a_traced_seed_gives_the_same_key():
    for seed in (0, -1, 2**63 - 1, -(2**63)):
        assert kiln.jit(random.key)(seed) == random.key(seed)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: random.uniform(0, (), minval=np.zeros(3)), "does not broadcast"),
        (lambda: random.uniform(0, (2, 1), maxval=np.ones(3)), "does not broadcast"),
        (lambda: random.bernoulli(0, np.full((2, 3), 0.5), 3), "does not broadcast"),
        (lambda: random.randint(0, 1, np.zeros(3, int), 9), "does not broadcast"),
        (lambda: random.bernoulli(0, np.array([0.5, 1.5])), "from 0 to 1"),
        (lambda: random.bernoulli(0, np.nan), "from 0 to 1"),
        (lambda: random.randint(0, 3, 5, 5), "low < high"),
        (lambda: random.randint(0, 3, 0, 129, np.int8), "out of range for i8"),
        (lambda: random.randint(0, 3, np.array(-1), 9, np.uint64), "out of range for u64"),
    ],
)
def test_bad_parameters_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        np.asarray(call())
