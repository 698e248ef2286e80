"""The graph language is NumPy's, so each expression here is run by both, and compared."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from kiln_tools import seeds


class Updatable(np.ndarray):
    """Gives NumPy's arrays `x.at[index].set(v)` and its kin."""

    @property
    def at(self):
        return Place(np.asarray(self), None)


class Place:
    def __init__(self, array, index):
        self.array, self.index = array, index

    def __getitem__(self, index):
        return Place(self.array, index)

    def __getattr__(self, name):
        def update(values):
            result = self.array.copy()
            if name == "set":
                result[self.index] = values
            else:
                ufunc = {"min": np.minimum, "max": np.maximum}.get(name) or getattr(np, name)
                shape = result[self.index].shape
                ufunc.at(result, self.index, np.broadcast_to(values, shape))
            return result

        return update


def scan(function, carry, rows, reverse=False):
    results = []
    for row in rows[::-1] if reverse else rows:
        carry, result = function(carry, row)
        results.append(result)
    return carry, np.stack(results[::-1] if reverse else results)


def while_loop(condition, body, value):
    while condition(value):
        value = body(value)
    return value


NAMES = {
    **vars(scipy.special),
    **vars(np.linalg),
    **vars(np),
    **{
        f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}").type
        for kind in "iu"
        for bits in (8, 16, 32, 64)
    },
    "f32": np.float32,
    "f64": np.float64,
    "np": np,
    "solve_triangular": scipy.linalg.solve_triangular,
    "softplus": lambda x: np.logaddexp(0, x),
    "trigamma": lambda x: scipy.special.polygamma(1, x),
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
    "scan": scan,
    "while_loop": while_loop,
    "cond": lambda test, yes, no, *operands: (yes if test else no)(*operands),
}


def expect_numpy(runner, expressions, inputs):
    arrays = {name: np.asarray(value).view(Updatable) for name, value in inputs.items()}
    problems = []
    for text, actual in zip(expressions, runner.evaluate(expressions, inputs), strict=True):
        with np.errstate(all="ignore"):
            expected = np.asarray(eval(text, NAMES | arrays))
        try:
            if expected.dtype.kind == "f":
                # The data is of order 1, and no expression has over a hundred roundings.
                bound = 100 * np.finfo(expected.dtype).eps
                np.testing.assert_allclose(actual, expected, rtol=bound, atol=bound, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
        except AssertionError as error:
            problems.append(f"{text}{error}")
    assert not problems, "\n\n".join(problems)


def make_inputs():
    random = np.random.default_rng(0)
    square = random.uniform(-1, 1, (2, 4, 4))
    edges = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, np.inf, -np.inf, np.nan]
    return {
        "x": random.uniform(-1, 1, (3, 4, 5)),
        "m": random.uniform(-1, 1, (4, 5)).astype(np.float32),
        "v": random.uniform(0.1, 0.9, 5),
        "spd": square @ square.transpose(0, 2, 1) + 3 * np.eye(4),
        "edge": np.array(edges),
        "i": random.integers(-4, 4, (2, 3)).astype(np.int32),
        "k": random.integers(-9, 10, (4, 5)),
        "small": np.array([-128, -7, -1, 0, 1, 2, 7, 8, 127], np.int8),
        "wide": np.array([0, 1, 5, 63, 64, 2**63, 2**64 - 1], np.uint64),
        "b": random.random((4, 5)) < 0.5,
    }


def each(pattern, names):
    return "; ".join(pattern.format(name) for name in names.split())


EXPRESSIONS = {
    "operators": each("edge[:, None] {} edge", "+ - * / // % ** < <= > >= == !=")
    + "; -edge; +edge; -2 ** 2; 2 ** -1.0; 2 ** 3 ** 2"
    + "; 7 - 2 - 1; 1 + 2 * 3 << 1 | 1; (v > 0.5) & ~b",
    "integers": each("small[:, None] {} small", "+ - * / // % << >> & | ^ < ==")
    + "; "
    + each("wide[:, None] {} wide", "+ - * // % << >> <=")
    + "; "
    + each("{}(small[:, None], small)", "gcd lcm fmod minimum")
    + "; "
    + each("{}(small)", "abs sign square invert negative")
    + "; small ** 3; small[:7] < wide; k ** abs(k)",
    "promotion": """m * 2.0; m * k; m + small[:5]; small + 1; small * 1.5; b + b; b * 2; b / 2;
        sum(b);
        sum(small); mean(k); cumsum(small); wide + small[:7]; where(b, m, 1); where(b, 1, 2.5);
        k.astype(u8); k.astype(f32); (v * 100).astype(i16); edge.astype(bool); v.astype(f32);
        wide.astype(f32); m.view(u32); sum(k, dtype=f32); asarray([[1, 2.5], [True, -0.0]]);
        array([v[0], 2]); float32(3) * np.pi; np.inf - edge""",
    "elementary": each(
        "{}(edge)",
        """abs sign square reciprocal sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10
        log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad isnan
        isinf isfinite logical_not erf erfc expit softplus""",
    )
    + "; "
    + each(
        "{}(edge[:, None], edge)",
        "minimum maximum fmin fmax fmod hypot arctan2 nextafter logaddexp heaviside xlogy "
        "logical_xor",
    )
    + "; "
    + each("{}(m)", "exp log1p tanh sin erf expit sqrt")
    + "; clip(x, -0.5, v); clip(k, None, 3); round(x * 10, 1); copysign(v, m); signbit(edge[:-1])",
    "special": each(
        "{}(v)", "erfcx erfinv ndtr ndtri log_ndtr gammaln digamma trigamma logit i0 i1 i0e i1e"
    )
    + "; log1mexp(-v); xlog1py(v, m); betaln(v, 2 * v); gammainc(3 * v, v); betainc(v, 2.0, v)",
    "shapes": """x.T; x.mT; transpose(x, (1, 2, 0)); x.transpose(2, 0, 1); x.reshape(6, -1);
        reshape(x, (2, 30)); x.T.ravel(); x.flatten(); expand_dims(m, (0, 2));
        squeeze(x[:1, :, :1]);
        swapaxes(x, 0, 2); moveaxis(x, 0, -1); broadcast_to(v, (2, 3, 5));
        broadcast_arrays(v, m)[0];
        x.shape[-1] * x.ndim + x.size + len(x); zeros(x.shape[:2], i8); ones_like(k);
        full((2, 3), 7);
        full_like(m, 2); arange(2, 11, 3); arange(5.0); linspace(0, 1, 7); eye(3, 4, 1)""",
    "joining": """concatenate([m, k, m], axis=1); concatenate((x, x), axis=None); stack([v, -v], 1);
        split(x, 2, axis=1)[1]; split(v, [1, 3])[1]; pad(m, 1); pad(v, (2, 1), constant_values=9);
        pad(k, ((1, 0), (2, 3)), 'reflect'); pad(v, 7, mode="wrap"); pad(v, 2, 'edge');
        tile(v, (2, 2));
        pad(v, 2, constant_values=(1, 2)); pad(m, (2, 1), constant_values=((1, 2), (3, 4)));
        pad(m, 1, constant_values=[[5], [6]]); roll(x, (1, -2), (0, 2)); roll(m, 1, (0, 1));
        repeat(m, 2, axis=0); repeat(v, [1, 0, 2, 3, 1]); roll(x, 2, 2); roll(m, -7); flip(x);
        flip(x, 1); diagonal(x, 1, 1, 2); diag(v, -1); diag(m); trace(m); tril(x); triu(m, 1);
        diff(x, 2, axis=1)""",
    "reductions": each(
        "{0}(x, axis=1); {0}(k)", "sum prod min max mean var std argmin argmax cumsum"
    )
    + """; x.sum(axis=(0, 2), keepdims=True); x.max(-1); any(b, 0); all(b, axis=1); max(edge);
        argmin(edge); var(x, 0, ddof=1); logsumexp(x, axis=2); softmax(m, axis=1);
        log_softmax(x, 0);
        cumprod(x, 2); cummax(k, 1); cummin(edge, 0); sum(x[:0], 0); prod(k[:, :0], 1)""",
    "sorting": """sort(x); sort(k, axis=0); sort(edge); argsort(k, kind='stable');
        argsort(edge, stable=True); sort(m, None); searchsorted(sort(v), x);
        searchsorted(sort(k[0]), k, side='right'); nonzero(b)[0]; nonzero(k)[1]""",
    "indexing": """x[1]; x[-1, 2]; x[:, ::-2]; x[..., 1:4:2]; x[None, :, None, -1]; x[9:]; x[:, i];
        x[0, :, i]; x[[0, 2], :, [1, -1]]; x[:, [[0], [1]], [1, 2]]; x[:, b]; m[b]; m[:, b[0]];
        x[[]];
        x[(0, 1),]; x[i[0, 0] % 3]; take(x, i, 1); take(x, i); take_along_axis(m, k % 5, axis=1);
        m.at[i].add(1); m.at[i[0]].set(m[:3]); m.at[b].set(0); k.at[1:3, ::2].multiply(3);
        k.at[i, 0].max(i); k.at[:, i].min(i); x.at[..., -1].add(m[:, 0])""",
    "products": """x @ v; m @ m.T; v @ m.T; v @ v; spd @ x[:2]; k @ k.T; b @ b.T; dot(x, v);
        outer(v, m[0]); tensordot(x, m); tensordot(x, m, ([1], [0])); einsum('ijk,jk->i', x, m);
        einsum('bii->b', spd); einsum('...k,k', x, v); convolve(v, v[:2]);
        convolve(v, v[:3], 'same')""",
    "algebra": """cholesky(spd); linalg.inv(spd); solve(spd, x[:2]); solve(flip(spd[0], 0), v[:4]);
        det(spd); slogdet(flip(spd, 2))[1]; slogdet(spd[:, [1, 0, 2, 3]])[0];
        solve_triangular(spd[0], x[0], lower=True);
        solve_triangular(spd[1], x[0], unit_diagonal=True)""",
    "control": """scan(lambda c, row: (c * 0.5 + row, c.sum()), v, x[0])[0];
        scan(lambda c, row: (c + row, c * v[0]), v[1], v, reverse=True)[1];
        while_loop(lambda s: s[0] < 20, lambda s: (s[0] * 2, s[1] + m), (v[0], m))[1];
        cond(v[0] > 0, lambda a: a * m, lambda a: a - m, v);
        cond(v[0] < 0, lambda: v[i + 99], lambda: v[i])""",
}


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions(runner, group):
    expressions = [text.strip() for text in EXPRESSIONS[group].split(";")]
    expect_numpy(runner, expressions, make_inputs())


def random_index(random, shape, inputs):
    """The text of an index into `shape`. Its arrays are added to `inputs`."""

    def name(array):
        inputs[f"a{len(inputs)}"] = array
        return f"a{len(inputs) - 1}"

    def bound(size):
        return "" if random.random() < 0.4 else random.integers(-size - 2, size + 3)

    common = random.choice([0, 1, 2, 3], random.integers(1, 3), p=[0.05, 0.15, 0.4, 0.4])
    items, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and random.random() < 0.9:
        size, kind = shape[axis], random.integers(10)
        axis += 1
        if kind < 3 or size == 0:
            items.append(f"{bound(size)}:{bound(size)}:{random.choice([1, 1, 2, 3, -1, -2])}")
        elif kind == 3:
            items.append(str(random.integers(-size, size)))
        elif kind == 4:
            items += ["None", ":"]
        elif kind == 5 and not has_ellipsis:
            has_ellipsis = True
            axis = random.integers(axis - 1, len(shape) + 1)
            items.append("...")
        elif kind == 6:
            covered = shape[axis - 1 : axis + random.integers(2)]
            mask = np.zeros(covered, bool)
            mask.flat[random.permutation(mask.size)[: common[-1]]] = True
            axis += len(covered) - 1
            items.append(name(mask))
        else:
            dtype = random.choice(["i1", "i2", "i4", "i8", "u1", "u2", "u4"])
            extents = [1 if random.random() < 0.2 else extent for extent in common]
            array = random.integers(
                -size if dtype[0] == "i" else 0, size, extents[random.integers(2) :]
            )
            items.append(name(array.astype(dtype)))
    if has_ellipsis:
        items += [":"] * (len(shape) - axis)
    return ", ".join(items) or "..."


@pytest.mark.parametrize("seed", seeds(2))
def test_random_indexing(runner, seed):
    random = np.random.default_rng(seed)
    inputs, expressions = {}, []
    while len(expressions) < 30:
        shape = tuple(
            random.choice([0, 1, 2, 3, 5], random.integers(1, 5), p=[0.03, 0.1, 0.27, 0.3, 0.3])
        )
        x = f"x{len(expressions)}"
        candidate = inputs | {x: random.integers(-99, 99, shape)}
        index = random_index(random, shape, candidate)
        try:
            selected = eval(f"{x}[{index}]", dict(candidate))
        except IndexError:  # A mask's count does not broadcast with the other arrays.
            continue
        inputs = candidate | {f"{x}_new": random.integers(-99, 99, selected.shape)}
        expressions += [
            f"{x}[{index}]",
            *(f"{x}.at[{index}].{how}({x}_new)" for how in ("set", "add")),
        ]
    expect_numpy(runner, expressions, inputs)


def test_complex_and_half_files(runner):
    """Each goes in and comes out as a .npy file, in which bfloat16 is two raw bytes."""
    if runner.device == "reference":
        pytest.skip("the interpreter's inputs and outputs are real")
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    z, h = np.array([1 + 2j, -3j], np.complex64), np.array([1.5, -2], np.float16)
    graph = """graph g(z: c64[n], h: f16[n], b: bf16[n]) {
      w = c128(z) * 2j + conj(z).imag
      y, c, s = h * h, b + 1, fft.fft(z)
      return w, y, c, s
    }"""
    found = runner.run(graph, {"z": z, "h": h, "b": h.astype(bfloat16)})
    np.testing.assert_array_equal(found["w"], z.astype(complex) * 2j - z.imag, strict=True)
    np.testing.assert_array_equal(found["y"], h * h, strict=True)
    np.testing.assert_array_equal(found["c"].view(bfloat16).astype(float), [2.5, -1])
    np.testing.assert_array_equal(found["s"], np.fft.fft(z), strict=True)
