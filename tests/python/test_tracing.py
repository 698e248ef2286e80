import itertools
import traceback

import kiln
import numpy as np
import pytest
import scipy.linalg
import scipy.special

RANDOM = np.random.default_rng(0)
OPERANDS = {
    "x": RANDOM.normal(size=(4, 5)),
    "v": RANDOM.uniform(0.1, 0.9, 5).astype(np.float32),
    "i": np.array([3, 0, 3, 1], np.int32),
    "a": np.eye(4) * 5 + np.ones((4, 4)),
}

EXPRESSIONS = {
    "operators": """x + v; 2 - x; v * 2.0; v / 3; i // 2; i % -3; 2 ** i; v ** 2; -x; +v; abs(x); ~i
        i << 1; 8 >> i; i & 1; i | 4; i ^ i[::-1]; x < v; 0 >= x; i == 3; x != x; a @ x
        divmod(i, 2)
        np.ones(5) * x; np.float32(2) * v; np.float64(2) * v; v * [1, 2, 3, 4, 5]; np.eye(4) @ x""",
    "ufuncs": """np.exp(x); np.absolute(i); np.arctan2(x, v); np.maximum(v, 0.5); np.isnan(x)
        np.add(v, 1, dtype=np.float64); np.add.reduce(x); np.multiply.accumulate(x, 1); np.conj(x)
        np.maximum.reduce(x, axis=None); np.logaddexp.reduce(x, 1); np.subtract.outer(i, v)
        np.float_power(v, 2); np.divmod(x, v); np.vecdot(x, x); np.degrees(x); np.matmul(a, x)""",
    "special": """sp.erf(x); sp.gammaln(v); sp.digamma(v + 2); sp.expit(x); sp.logit(v); sp.i0(x)
        sp.xlogy(i, 2.0); sp.ndtr(x); sp.log_expit(x); sp.entr(v); sp.erfcinv(v); sp.softplus(x)
        sp.exp10(v); sp.log1p(v); np.i0(x)""",
    "reductions": """x.sum(); np.sum(i); x.mean(1, keepdims=True); x.var(ddof=1); np.std(x, 0)
        x.max(0); np.amin(x); x.argmax(1); (x > 0).any(0); np.prod(v); np.cumsum(x, 1); np.ptp(x, 0)
        np.count_nonzero(i); np.nansum(np.where(x > 0, x, np.nan)); np.linalg.norm(x); x.trace()
        np.linalg.norm(x, 1, axis=1); np.linalg.norm(v, np.inf); np.allclose(x, x + 1e-12)""",
    "shapes": """x.T; x.reshape(2, -1); x.reshape((20,)); x.transpose(1, 0); x.flatten(); x.mT
        np.concatenate([x, np.ones((1, 5))]); np.stack((v, v), 1); np.vstack([x, v]); x.copy()
        np.hstack([v, 1.0]); np.column_stack([i, x]); np.split(x, [1, 3]); np.pad(v, (1, 2))
        np.roll(x, np.array([1, 2]), (0, 1)); np.roll(v, i[0]); np.pad(v, 1, constant_values=(3, 4))
        np.tile(v, 2); np.repeat(i, 2); np.roll(x, 1, 0); np.flipud(x); np.append(v, 1); list(a)
        np.broadcast_to(v, (2, 5)); np.atleast_2d(v); np.zeros_like(i); np.arange(3, like=x)
        np.zeros(x.shape, like=x); np.array([v[0], v[1]], like=v); x.astype('int8')
        v.view('u4')""",
    "indexing": """x[1]; x[-1, ::-2]; x[..., None]; x[i]; x[i, i]; x[[0, 2], 1:]; x[x > 0]; x[i[0]]
        x[np.arange(4)[:, None], i[None]]; x[:, np.array([True, False] * 2 + [True])]; x[range(2)]
        np.take(v, i); np.take_along_axis(x, i[:, None], 1); np.where(i); np.sort(x); np.argsort(v)
        np.searchsorted(np.sort(v), 0.5); np.bincount(i); np.argwhere(x > 1); np.triu(x); x[()]""",
    "others": """np.clip(x, -0.5, v); x.clip(min=0); x.round(1); np.diff(x); np.isclose(x, v)
        x.dot(v)
        np.select([x > 1, x < -1], [x, -x], 0.0); np.nan_to_num(np.where(x > 0, np.inf, x))
        np.einsum('ij,kj->ik', x, x, optimize=True); np.outer(v, i); np.inner(x, v)
        np.polyval(v, x)
        np.convolve(v, v); np.linalg.solve(a, x); np.linalg.cholesky(a); np.linalg.slogdet(a)
        np.linalg.slogdet(a).sign; np.average(x, 1, v); np.split(x, np.cumsum([1, 2]))
        np.transpose(x, np.argsort([0, 1])); np.ones_like(x, dtype='int8')""",
}


@pytest.mark.parametrize("family", EXPRESSIONS)
def test_numpy_code_means_the_same(family, like_numpy):
    expressions = [e.strip() for e in EXPRESSIONS[family].replace("\n", ";").split(";")]

    def evaluate(operands):
        return {e: eval(e, {"np": np, "sp": scipy.special, **operands}) for e in expressions}

    like_numpy(evaluate, OPERANDS)


def test_promotion_is_numpys(like_numpy):
    arrays = [np.array([1, 2], code) for code in "?bBhIlLfd"]
    pairs = list(itertools.combinations(range(len(arrays)), 2))

    def mix(arrays, whole, real):
        with_numbers = [(x + 1, x * 0.5, x + whole, x * real, x < whole) for x in arrays]
        return with_numbers, [arrays[i] + arrays[j] for i, j in pairs]

    like_numpy(mix, arrays, 3, 0.25)


def test_an_in_place_operator_keeps_the_dtype(like_numpy):
    def accumulate(v):
        total = v * 1
        total += np.float64(0.5)
        return total

    like_numpy(accumulate, OPERANDS["v"])


def test_functions_that_scipy_cannot_hand_over():
    x, a = OPERANDS["x"], OPERANDS["a"]
    for name in ("logsumexp", "softmax", "log_softmax"):
        actual, expected = (getattr(space, name)(x, 1) for space in (kiln.special, scipy.special))
        np.testing.assert_allclose(actual, expected, 1e-13)
    solved = kiln.special.solve_triangular(a, x, lower=True)
    np.testing.assert_allclose(solved, scipy.linalg.solve_triangular(a, x, lower=True), 1e-13)


def test_updates_by_index(device):
    update = kiln.jit(
        lambda x, i: (x.at[i].add(1.0), x.at[1:3].set(7), x.at[i].max(i)), device=device
    )
    results = np.array(update(np.zeros(4), OPERANDS["i"]))
    assert results.tolist() == [[1, 1, 0, 2], [0, 7, 7, 0], [0, 1, 0, 3]]


OUTSIDE = np.zeros(5)


def assign_element(x):
    OUTSIDE[1] = x[0]


def add_into_numpy(x):
    total = OUTSIDE
    total += x


def generated(x):
    yield 1 if x[0] > 0 else 0


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: next(generated(x)), "generator.*kiln.cond"),
        (lambda x: ["a", "b"][x.argmax()], "make that an array"),
        (lambda x: list(range(x.argmax())), "a `for` statement"),
        (lambda x: np.min_scalar_type(x), "numpy.min_scalar_type.*kiln.callback"),
        (lambda x: np.array2string(x), "array2string"),
        (lambda x: scipy.special.airy(x), "airy.*kiln.callback"),
        (lambda x: np.sort(x, order="a"), "numpy.sort with order="),
        (lambda x: {x[0]: 1}, "key of a dict"),
        (assign_element, "stored in a NumPy array from outside"),
        (add_into_numpy, "stored in a NumPy array from outside"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(kiln.TracingError, match=advice) as caught:
        kiln.jit(function)(np.ones(5))
    assert function.__name__ in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_an_integer_argument_must_fit_the_dtype_that_it_meets():
    add = kiln.jit(np.add)
    assert add(np.int8([1]), 100) == 101
    with pytest.raises(ValueError, match="out of range for i8"):
        add(np.int8([1]), 300)


@pytest.mark.parametrize("large", [lambda k: 2**k, lambda k: 1 << k, lambda k: k**10 * (k + 1)])
def test_python_integers_never_wrap(large):
    of_argument = kiln.jit(lambda k: np.ones(()) / large(k))
    of_rows = kiln.jit(lambda x: x[0] / large(x.shape[0]), dynamic_argnums=0)
    assert of_argument(50) == of_rows(np.ones(50)) == 1 / float(large(50))
    for function, argument in (of_argument, 70), (of_rows, np.ones(70)):
        with pytest.raises(ValueError, match="does not fit in 64 bits"):
            function(argument)


def test_a_negative_power_of_a_row_count_is_a_float():
    scaled = kiln.jit(lambda x: x.sum() * x.shape[0] ** -2)
    assert [scaled(np.ones(n)) for n in (2, 4, 8, 16)] == [0.5, 0.25, 0.125, 0.0625]


def test_a_leaked_value_is_refused():
    leaked = []
    kiln.jit(lambda x: leaked.append(x) or x)(1.0)
    for use in (
        lambda: leaked[0] + 1,
        kiln.jit(lambda: leaked[0] + 1),
        lambda: kiln.asarray(*leaked),
    ):
        with pytest.raises(kiln.TracingError, match="after its function returned"):
            use()


def test_an_index_error_names_the_line_and_the_next_call_works(device):
    @kiln.jit(device=device)
    def pick(x, i):
        return 2 * x[i]

    with pytest.raises(IndexError, match=r"(?s)axis 0 with size 3.*test_tracing.py.*2 \* x\[i\]"):
        np.asarray(pick(np.arange(3), 3))
    assert int(pick(np.arange(3), -1)) == 4
