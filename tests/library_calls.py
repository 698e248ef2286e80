"""What the sweep must know of single functions: arguments that suit them, and free choices."""

import numpy as np
import scipy.linalg
from numpy_calls import DTYPES, Draw, Operand, among

FLAG = among(True, False)
SQUARE = [(1, 1), (2, 2), (3, 3), (3, 3), (6, 6), (2, 3, 3), (0, 0)]
OBLONG = [*SQUARE, (4, 2), (2, 4), (2, 5, 3), (3, 1), (0, 3)]


def matrices(shapes, is_symmetric=False, size=1):
    """Far from singular, and with eigenvalues and singular values that are far apart."""

    def make(draw):
        draw.shape = shape = draw.pick(*shapes)
        draw.dtype = np.dtype(draw.pick(*"dddffilFDD"))
        a = draw.random.uniform(-0.3, 0.3, shape) + np.eye(*shape[-2:]) * np.arange(
            2, shape[-1] + 2
        )
        a = a + 1j * draw.random.uniform(-0.3, 0.3, shape) if draw.dtype.kind == "c" else a
        a = (a + a.mT.conj()) / 2 if is_symmetric else a
        return Operand((a * (size if draw.dtype.kind in "fc" else 4 * size)).astype(draw.dtype))

    return make


def second_of_pair(draw):
    return matrices([draw.shape], size=0.3)(draw)


def right_side(draw):
    rows = draw.shape[-2]
    return draw.like(draw.pick((rows,), (rows, 2), (*draw.shape[:-1], 1)))


def vector(draw):
    return draw.array_of((1,), (3,), (4,), (7,))


def alike(draw):
    return draw.like(draw.shape)


def positive(shape_of):
    return lambda draw: Operand(draw.random.integers(1, 5, shape_of(draw)) * draw.pick(1, 1.0))


def rising(length_of):
    return lambda draw: Operand(np.cumsum(draw.random.integers(1, 9, length_of(draw))) / 4 - 1)


def fractions(whole):
    some = np.array([0, 0.3, 0.5, 1]) * whole
    return among(
        0, whole, 0.5 * whole, Operand(0.3 * whole), some.tolist(), Operand(some.reshape(2, 2))
    )


def factored(function):
    def make(draw):
        factors = getattr(scipy.linalg, function)(matrices(SQUARE[:5], True)(draw).value)
        return tuple(Operand(x) if np.ndim(x) else x for x in factors)

    return make


def banded(draw):
    draw.shape = (4, draw.pick(2, 5))
    bands = draw.random.uniform(-1, 1, draw.shape) + [[0], [3], [-3], [0]]
    return Operand(bands.astype(draw.pick("f4", "f8")))


METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
    closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased""".split()
PADS = "constant edge reflect symmetric wrap maximum minimum mean median linear_ramp".split()
STRUCTURES = "gen,sym,pos,diagonal,tridiagonal,upper triangular,lower triangular".split(",")
WEIGHTS = positive(lambda draw: draw.pick(draw.shape, draw.shape[-1:]))
BINS = among(1, 4, [-1, 0, 0.5, 3], Operand(np.array([0.0, 1, 2])))
RANGE = among((0, 2), (-1.0, 1.5), (1, 1), (Operand(-1.0), Operand(3.0)))
TOLERANCE = among(1e-3, 0.6, Operand(0.6))
POSITIONS = among(0, -1, Operand(1), [0, 1], [1, 1, 0], slice(0, 2), Operand(np.array([1, 0])), [])
SMALL = among(0, 1, 2, 3)

# SciPy's values at the poles and limits of these follow no one rule.
FOR_POSITIVE_OPERANDS = """jv yv iv kv ive kve yn kn expn beta binom poch comb zeta polygamma
    gammaincinv gammainccinv betaincinv hyp1f1 hyp2f1 voigt_profile stdtr boxcox boxcox1p
    inv_boxcox fresnel j0 j1 y0 y1""".split()


def doubles(draw):
    return Operand(np.array(draw.random.integers(5, 40, draw.shape) / 8))


def positive_operand(draw):
    shape, dtype = draw.pick(draw.shape, ()), draw.pick(draw.dtype, draw.pick(*DTYPES))
    values = draw.random.uniform(0.1, 0.9, shape) * draw.pick(1, 1, 5)
    return Operand(np.array(values if dtype.kind == "f" else np.ceil(values), dtype))


# For each group of functions, what to pass for some parameters. A later row adds to an earlier one.
_ROWS = {
    "quantile nanquantile": {"q": fractions(1)},
    "percentile nanpercentile": {"q": fractions(100)},
    "quantile nanquantile percentile nanpercentile": {
        "method": among(*METHODS),
        "weights": WEIGHTS,
    },
    "var std nanvar nanstd": {"mean": among(0.5, Operand(np.float32(1)))},
    "average": {"weights": WEIGHTS},
    "partition argpartition": {
        "kth": among(0, -1, [0, 1], Operand(1), 5),
        "kind": among("introselect"),
    },
    "lexsort": {"keys": Draw.several},
    "isin": {
        "kind": among(None, "sort"),
        "test_elements": lambda d: d.like(d.pick((), (3,), (40,))),
    },
    "isin intersect1d setdiff1d setxor1d": {"assume_unique": among(False)},
    "unique": {"sorted": among(True)},
    "histogram histogram_bin_edges": {
        "bins": BINS,
        "range": RANGE,
        "weights": positive(lambda d: d.shape),
    },
    "histogram2d": {
        "x": vector,
        "y": alike,
        "bins": among(3, [2, 3], [0, 1, 2]),
        "weights": alike,
        "range": among([(0, 2), (-1, 1)]),
    },
    "histogramdd": {
        "sample": lambda draw: draw.array_of((5, 2), (5,)),
        "bins": among(2, [2, [0, 1, 3]]),
        "range": among([(0, 2), None]),
        "weights": lambda draw: draw.like((5,)),
    },
    "digitize": {"bins": among([0, 1, 1, 2], Operand(np.array([2.0, 0.5, -1])), [1.0], [0, 2, 1])},
    "bincount": {"x": lambda draw: Operand(draw.random.integers(0, 4, 3))},
    "cov corrcoef": {"y": alike, "fweights": positive(lambda d: d.shape[-1:]), "aweights": WEIGHTS},
    "correlate convolve": {"a": vector, "v": vector},
    "gradient": {
        "varargs": lambda d: d.pick([], [0.5], [rising(lambda d: d.shape[-1:])(d)]),
        "edge_order": among(1, 2),
    },
    "trapezoid": {"dx": Draw.number},
    "unwrap": {"discont": Draw.number, "period": among(1.5, 2, 3)},
    "interp": {
        "xp": rising(lambda draw: 4),
        "fp": lambda draw: draw.like((4,)),
        "left": Draw.number,
        "right": Draw.number,
        "period": among(2.25, -7.25),
    },
    "real_if_close": {"tol": among(10)},
    "packbits unpackbits": {"bitorder": among("big", "little"), "count": among(3, -2, 30)},
    "unpackbits": {
        "a": lambda draw: Operand(
            draw.random.integers(1, 256, np.maximum(draw.shape, 1).astype(int), np.uint8)
        )
    },
    "block": {
        "arrays": lambda d: d.pick([d.first(), d.other()], [[d.first(), d.first()]] * 2, d.first())
    },
    "insert delete": {"obj": POSITIONS},
    "resize": {"new_shape": Draw.sizes},
    "meshgrid": {"indexing": among("xy", "ij")},
    "trim_zeros": {"trim": among("f", "b", "fb")},
    "pad": {
        "mode": among(*PADS),
        "stat_length": among(2, (1, 3)),
        "end_values": among(1, (2, -1)),
        "reflect_type": among("even", "odd"),
    },
    "take put choose ravel_multi_index": {"mode": among("raise", "wrap", "clip")},
    "choose": {"a": Draw.positions, "choices": lambda draw: [draw.first(), draw.other()]},
    "compress": {"condition": lambda draw: draw.like((2,))},
    "piecewise": {
        "condlist": lambda draw: [draw.mask(), draw.mask()],
        "args": among([]),
        "funclist": among([1, np.square], [lambda x: x + x.size, -1, np.abs]),
    },
    "unravel_index": {"shape": among((2, 3), 4, (1, 2, 2))},
    "ravel_multi_index": {
        "multi_index": lambda d: (d.positions(), d.positions()),
        "dims": among((2, 3)),
    },
    "ix_": {"args": lambda draw: [vector(draw), vector(draw)]},
    "put_along_axis": {"indices": lambda d: Operand(d.random.integers(-1, 1, d.shape))},
    "place putmask": {"mask": alike},
    "apply_along_axis": {
        "func1d": among(np.sum, np.sort, lambda x: np.outer(x, x)),
        "args": among([]),
    },
    "apply_over_axes": {"func": among(np.sum, np.max)},
    "linspace logspace geomspace": {"start": Draw.first, "stop": Draw.other, "base": among(2, 1.5)},
    "can_cast": {"to": among("i2", "f4")},
    "polyadd polysub polymul": {"a1": vector, "a2": vector},
    "polydiv": {"u": vector, "v": among([2, 1], Operand(np.array([1.0, 0.5, 2])))},
    "polyder polyint": {"p": vector, "m": SMALL},
    "polyfit": {
        "x": among(Operand(np.array([-1, -0.5, 0, 0.25, 1]))),
        "y": lambda d: d.like(d.pick((5,), (5, 2))),
        "deg": among(0, 1, 2),
        "w": positive(lambda draw: 5),
        "rcond": among(1e-6),
        "cov": among(True, "unscaled"),
    },
    "cross": dict.fromkeys(("axisa", "axisb", "axisc"), Draw.axis),
    "rollaxis": {"start": Draw.axis},
    "rot90": {"axes": among((1, 0), (0, -1))},
    "dsplit": {"ary": lambda draw: draw.array_of((2, 3, 3), (2, 1, 4))},
    "sliding_window_view": {"window_shape": among(1, 2, (2, 2)), "writeable": among(False)},
    "cholesky cho_factor eigh eigvalsh": {"a": matrices(SQUARE, True)},
    "solve solve_triangular inv det matrix_power schur sqrtm expm eig eigvals": dict.fromkeys(
        "aA", matrices(SQUARE, size=0.4)
    ),
    "svd svdvals qr pinv lstsq matrix_rank cond lu lu_factor polar": dict.fromkeys(
        "aAx", matrices(OBLONG)
    ),
    "solve solve_triangular lstsq cho_solve lu_solve": {"b": right_side, "trans": among(0, 1, 2)},
    "solve inv": {"assume_a": among(*STRUCTURES)},
    "eigh eigvalsh": {
        "UPLO": among("L", "U"),
        "type": among(1, 2, 3),
        "driver": among(None),
        "b": lambda draw: (
            matrices([draw.shape], True, 0.1)(draw).value + np.eye(draw.shape[-1]) * 3
        ),
        "subset_by_index": among((0, 0), (1, 2)),
        "subset_by_value": among((-np.inf, 2.5)),
    },
    "qr": {"mode": among(*"reduced complete r raw full economic".split()), "lwork": among(None)},
    "svd lstsq": {"lapack_driver": among("gesvd", "gelss", "gelsy")},
    "pinv lstsq matrix_rank": dict.fromkeys(("rcond", "rtol", "atol", "tol", "cond"), TOLERANCE),
    "norm matrix_norm cond": dict.fromkeys(
        ("ord", "p"), among(None, 0, 1, 2, 3, -1, -2, np.inf, -np.inf, "fro", "nuc")
    ),
    "multi_dot": {"arrays": lambda d: [d.like(s) for s in ((2, 3), (3, 4), (4, 1), (1, 2))]},
    "tensorsolve": {
        "a": lambda d: Operand(matrices([(4, 4)])(d).value.reshape(4, 2, 2)),
        "b": lambda draw: draw.like((4,)),
        "axes": among((1,), (2, 1)),
    },
    "tensorinv": {
        "a": lambda d: Operand(matrices([(4, 4)])(d).value.reshape(2, 2, 4)),
        "ind": among(2, 1),
    },
    "cho_solve": {"c_and_lower": factored("cho_factor")},
    "lu_solve": {"lu_and_piv": factored("lu_factor")},
    "solve_banded": {
        "l_and_u": among((1, 2), (2, 1)),
        "ab": banded,
        "b": lambda d: d.like(d.shape[1:]),
    },
    "fft ifft rfft irfft hfft ihfft": {"n": among(1, 2, 5, 12)},
    "fftn ifftn rfftn irfftn fft2 ifft2 rfft2 irfft2": {"s": among((2,), (3, 4), (-1, 9))},
    "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fft2 ifft2 rfft2 irfft2": {
        "norm": among(None, "backward", "ortho", "forward")
    },
    "fftfreq rfftfreq": {"n": among(1, 4, Operand(5)), "d": among(Operand(0.5), Operand(2))},
    "roots": {"p": vector},
    "eig eigvals": {
        "b": among(None),
        "left": among(False),
        "right": among(True),
        "homogeneous_eigvals": among(False),
    },
    "schur qz ordqz": {"output": among("real", "complex"), "lwork": among(None)},
    "schur ordqz": {"sort": among("lhp", "rhp", "iuc", "ouc")},
    "qz ordqz": {"A": matrices(SQUARE, size=0.4), "B": second_of_pair},
    "qz": {"sort": among(None)},
    "hankel poly": dict.fromkeys(("c", "r", "seq_of_zeros"), vector),
    "spacing": {"x0": lambda draw: Operand(draw.elements(draw.shape, np.dtype(draw.pick(*"fdi"))))},
    " ".join(FOR_POSITIVE_OPERANDS): dict.fromkeys("x0 x1 x2 x3 x q".split(), positive_operand),
    "comb factorial": {
        "exact": among(False),
        "repetition": FLAG,
        "extend": among("zero"),
        "k": Draw.other,
    },
    "comb": {"N": doubles},
    "factorial": {
        "n": lambda draw: Operand(draw.elements(draw.shape, np.dtype(draw.pick(*"dil"))))
    },
    "polygamma": {
        "n": among(0, 1, 3, Operand(np.array(2))),
        "x": doubles,
    },
    "multigammaln": {"a": doubles, "d": among(1, 2)},
    "logsumexp": {
        "a": lambda draw: draw.array_of((), (3,), (2, 3), (2, 1, 4)),
        "return_sign": FLAG,
    },
    "polar": {"side": among("left", "right"), "a": matrices(OBLONG, size=0.25)},
}
_FLAGS = """return_index return_inverse return_counts return_indices invert density right rowvar
    bias include_initial deg sparse increasing full full_matrices compute_uv hermitian
    lower transposed unit_diagonal permute_l p_indices pivoting eigvals_only return_rank
    check_finite"""
# What a function may overwrite is undefined afterwards.
_PERMITS = "overwrite_input overwrite_a overwrite_ab overwrite_b overwrite_data"
_SHARED = dict.fromkeys(_FLAGS.split(), FLAG) | dict.fromkeys(_PERMITS.split(), among(False))


def values_for(name):
    rows = (row for names, row in _ROWS.items() if name.rpartition(".")[2] in names.split())
    return _SHARED | {parameter: make for row in rows for parameter, make in row.items()}


def _with_signs_fixed(vectors):
    """Each column's largest element becomes real and positive."""
    if vectors.size == 0:
        return vectors
    return vectors / np.sign(
        np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2)
    )


def _eigh(result, args, settings):
    return (result[0], _with_signs_fixed(result[1])) if isinstance(result, tuple) else result


def _roots(result, args, settings):
    """Kiln's are always complex."""
    return np.sort(result.astype(np.result_type(result, 1j)).round(3))


def _eig(result, args, settings):
    """SciPy's vectors are real if all the values are. Kiln's are always complex."""
    return result[0], _with_signs_fixed(result[1].astype(result[0].dtype))


def _schur(result, args, settings):
    """The order of the eigenvalues, and the phases, depend on rounding."""
    t, z, *count = result
    below = np.tril(t, -1 if t.dtype.kind == "c" else -2)
    return z @ t @ z.mT.conj(), z @ z.mT.conj(), below, *count


def _qz(result, args, settings):
    s, t, *_, q, z = result
    return *(q @ form @ z.mT.conj() for form in (s, t)), q @ q.mT.conj(), np.tril(t, -1)


def _svd(result, args, settings):
    if not isinstance(result, tuple):
        return result
    u, values, v = result[0], result[1], result[2].mT
    # Any basis of the rest of the space will do.
    count = values.shape[-1]
    return values, *(
        (_with_signs_fixed(x[..., :count]), x @ x.mT.conj(), x.mT.conj() @ x) for x in (u, v)
    )


def _partition(result, args, settings):
    axis = settings["axis"]
    return np.sort(result, axis), np.take(result, settings["kth"], axis) if result.size else None


def _argpartition(result, args, settings):
    a = np.ravel(args[0]) if settings["axis"] is None else np.asarray(args[0])
    taken = np.take_along_axis(a, result, settings["axis"] or 0)
    return np.sort(result, settings["axis"]), _partition(taken, args, settings)


def _det(result, args, settings):
    """SciPy gives float64, but has worked in the matrix's precision."""
    return result.dtype, result.astype(np.result_type(args[0], 1.0))


def _argsort(result, args, settings):
    if settings["stable"] or settings["kind"] == "stable" or np.ndim(args[0]) == 0:
        return result
    return np.sort(result, settings["axis"]), np.take_along_axis(
        np.asarray(args[0]), result, settings["axis"]
    )


# Where several results are right, these keep what all have in common.
CANONICAL = {
    "eigh": _eigh,
    "eig": _eig,
    "roots": _roots,
    "schur": _schur,
    "qz": _qz,
    "ordqz": _qz,
    "svd": _svd,
    "argsort": _argsort,
    "cho_factor": lambda result, args, _: (
        (np.tril if result[1].all() else np.triu)(result[0]),
        result[1],
    ),
    "det": _det,
    "partition": _partition,
    "argpartition": _argpartition,
    "unique_values": lambda result, args, settings: np.sort(result),
}
