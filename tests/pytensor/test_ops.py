"""Each rule against PyTensor's Python mode, with no fallback allowed."""

import kiln.pytensor
import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pymc.distributions import dist_math
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import ifelse
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.checkpoints import scan_checkpoints
from pytensor.scan.utils import until
from pytensor.tensor import extra_ops, fft, fourier, linalg
from pytensor.tensor.linalg.solvers.tridiagonal import LUFactorTridiagonal, SolveLUFactorTridiagonal
from scipy.interpolate import InterpolatedUnivariateSpline

rng = np.random.default_rng(0)
root = rng.normal(size=(2, 4, 4))

COUNTING = pt.constant(np.arange(5))
KNOTS = np.array([-1, -0.7, 0, 0.2, 0.9, 1.3])
SPARSE = sparse.as_sparse(scipy.sparse.random(5, 5, 0.4, "csr", rng=0))
SQUARE = np.random.default_rng(1).normal(size=(12, 12)) + 4 * np.eye(12)

# A case names the arguments that it takes.
ARGUMENTS = {
    "s": np.float64(0.7),
    "v": rng.normal(size=5),
    "w": rng.uniform(0.1, 0.9, 5),
    "f": rng.normal(size=5).astype("float32"),
    "edge": np.array([-np.inf, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 30, np.inf, np.nan]),
    "m": rng.normal(size=(4, 5)),
    "t": rng.normal(size=(3, 4, 5)),
    "a": root[0],
    "p": root[0] @ root[0].T + np.eye(4),
    "pp": root @ root.mT + np.eye(4),
    "z": rng.normal(size=5) + 1j * rng.normal(size=5),
    "c": root[0] + 1j * root[1],
    "h": rng.normal(size=5).astype("float16"),
    "empty": np.zeros((0, 5)),
    "k": np.int64(3),
    "i": np.array([3, 0, -1, 3, 1]),
    "j": np.array([[2, 0, 1, 4, 3], [4, 3, 2, 1, 0]], "int32"),
    "small": np.array([100, -128, 7, -3, 127], "int8"),
    "u": np.array([200, 1, 7, 3, 255], "uint8"),
    "mask": np.array([True, False, True, True, False]),
}


def scan(*args, **options):
    return pytensor.scan(*args, **options, return_updates=False)


def with_gradient(outputs, *wrt):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return [*outputs, *pt.grad(sum(pt.sin(output).sum() for output in outputs), list(wrt))]


def each(names, *operands):
    return [getattr(pt, name)(*operands) for name in names.split()]


def scalar_loop(stops):
    x, limit = ps.float64("x"), ps.float64("limit")
    stop = {"until": x * 2 > limit} if stops else {}
    return pt.elemwise.Elemwise(ScalarLoop(init=[x], update=[x * 2], constant=[limit], **stop))


def inner_graph(x, y):
    first, second = x.type(), y.type()
    return OpFromGraph([first, second], [first * second, pt.exp(first)], inline=False)(x, y)


def schur_invariants(c):
    """The phases of the vectors differ between builds of LAPACK."""
    form, vectors = linalg.schur(c, "complex")
    return [abs(form), vectors @ form @ vectors.conj().T]


def two_taps(s):
    return {"initial": pt.stack([s, 2 * s, 3 * s]), "taps": [-3, -1]}


CASES = {
    "elementary": lambda edge: each(
        "abs sign neg sqr sqrt reciprocal ceil floor trunc exp exp2 expm1 log log2 log10 log1p sin "
        "cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh isnan isinf "
        "round_half_to_even round_half_away_from_zero",
        edge,
    ),
    "special": lambda edge: each("erf erfc erfcx erfinv sigmoid softplus log1mexp", edge),
    "gammas": lambda v, w: [*each("gamma gammaln psi tri_gamma i0 i1", 3 * v), pt.erfcinv(w)],
    "scaled_bessel": lambda v: [dist_math.i0e(v), dist_math.i1e(v)],
    "gamma_poles": lambda edge: pt.gamma(edge),
    "incomplete": lambda w, s: [pt.gammainc(w, s), pt.gammaincc(s, w), pt.betainc(s, 2 * w, w)],
    "incomplete_gradient": lambda w, s: with_gradient(pt.gammainc(w + 1, s), w, s),
    "binary": lambda edge: each(
        "add sub mul true_div maximum minimum arctan2 lt le gt ge eq neq", edge, edge[:, None]
    ),
    "division": lambda v, w, small, u: [v // w, v % w, small // 7, small % -7, small / u, w**v],
    "integers_wrap": lambda small, u: [small + small, small * 3, small + u, abs(small), u * u],
    "bits": lambda small, mask: [
        small & 12,
        small | 1,
        small ^ 5,
        ~small,
        ~mask,
        mask ^ (small > 0),
    ],
    "dtypes": lambda f, small, mask: [
        f * 0.5,
        f + small,
        pt.exp(small),
        mask * 3000,
        f.astype("int16"),
    ],
    "switch_hides_nan": lambda v: pt.switch(v > 0, pt.log(v), 0),
    "clip": lambda v, w: [pt.clip(v, -0.5, w), pt.clip(v, w, -w)],
    "scalars": lambda s: pt.as_tensor(ps.exp(pt.scalar_from_tensor(s)) + 2),
    "scalar_loop": lambda i, w: scalar_loop(False)(abs(i), w, w),
    "scalar_while": lambda w, v: scalar_loop(True)(3, w, 3 * v),
    "reductions": lambda t: [
        reduce(t, axis=axis)
        for reduce in (pt.sum, pt.prod, pt.max, pt.min, pt.argmax, pt.argmin, pt.var)
        for axis in (None, 1, (0, 2))
    ],
    "integer_reductions": lambda small, mask, f: [
        small.sum(),
        small.prod(),
        small.sum(dtype="int8"),
        mask.sum(),
        mask.all(),
        mask.any(),
        f.sum(),
    ],
    "bit_reductions": lambda small: [
        pt.elemwise.CAReduce(op, axis=(0,))(small) for op in (ps.and_, ps.or_, ps.xor)
    ],
    "empty": lambda empty: [empty.sum(0), empty.prod(), empty.T @ empty, pt.exp(empty), empty[1:]],
    "product_gradient": lambda m: with_gradient(pt.prod(m * (m > -1), axis=0), m),
    "softmax": lambda m: with_gradient(
        [pt.special.softmax(m, 1), pt.special.log_softmax(m, 0), pt.logsumexp(m)], m
    ),
    "running": lambda m, small: [m.cumsum(1), m.cumprod(0), m.cumsum(), small.cumsum()],
    "sorting": lambda m, v: (
        with_gradient(pt.sort(m, 0), m)
        + [pt.argsort(m), pt.searchsorted(v, m, "right", pt.argsort(v))]
    ),
    "views": lambda t: [
        t.dimshuffle(2, "x", 0, 1),
        t.reshape((-1, 6)),
        t.ravel(),
        t.shape,
        pt.join_dims(t, 1, 2),
        pt.split_dims(t, (2, 2), 1),
        t.diagonal(1, 2, 0),
    ],
    "sizes_from_values": lambda m, k: [
        m.reshape((k + 7, -1)),
        pt.zeros((k, 2)),
        pt.eye(k, 4, k - 2),
    ],
    "joins": lambda v, f, s: [pt.concatenate([v, f]), pt.stack([s, 2]), *pt.split(v, [1, 0, 4])],
    "ranges": lambda k, s, v: [pt.arange(k), pt.arange(s, 3, 0.4), pt.arange(v.shape[0], 0, -2)],
    "repeats": lambda m, i, k: [m.repeat(2, 0), m.repeat(abs(i), 1), pt.tile(m, (k, 2))],
    "padding": lambda m: [pt.pad(m, 2, mode) for mode in ("constant", "edge", "wrap", "reflect")],
    "diagonals": lambda m, v, s, k: [
        pt.diag(v, 1),
        pt.tril(m),
        extra_ops.fill_diagonal(m.T, s),
        extra_ops.fill_diagonal_offset(m, s, -k),
    ],
    "slices": lambda t: with_gradient([t[1, ::-2], t[:, 1:-1, -1], t[5:], t[..., None, 3:0:-1]], t),
    "moving_slices": lambda m, v, k: with_gradient(
        [m[k], m[:, k - 2 : k] * v[:2], v[-k::-1]], m, v
    ),
    "moving_step": lambda v, k: v[:: k - 1],
    "gathers": lambda t, i, j: with_gradient(
        [t[:, i], t[1, i, j], t[[0, 2], :, [1, 1]], t[..., j]], t
    ),
    "masks": lambda m, v, mask: with_gradient(
        [m[:, mask], m[m > 0], v[mask] * v[mask][::-1]], m, v
    ),
    "known_mask": lambda t: t[:, np.array([True, False, False, True]), [0, 2]],
    "slice_updates": lambda m, v, s, k: [m[1].set(v), m[::2, 1:].inc(s), m[k].inc(v), v[:k].set(0)],
    "scatters": lambda m, v, i, mask: [
        m[i].inc(v),
        v[i].set(v),
        v[i].inc(v, ignore_duplicates=True),
        m[i, i].inc(1),
        v[mask].set(-1),
        m[:, mask].inc(v[:3]),
    ],
    "positions": lambda m, j, i: [
        *pt.nonzero(m > 0),
        *pt.unravel_index(j, (2, 3)),
        pt.ravel_multi_index((i, i), (2, 3), "wrap", "F"),
        pt.choose(i, m, "clip"),
        pt.permute_row_elements(m[:2], j),
        pt.inverse_permutation(j),
    ],
    "products": lambda m, v, t, j: (
        with_gradient(
            [m @ v, v @ v, m.T @ m, t @ m.T, pt.einsum("ijk,jk->ik", t, m), pt.outer(v, v)], m, v
        )
        + [j @ j.T]
    ),
    "convolution": lambda m, v: [
        pt.signal.convolve1d(x, v[:3], mode) for x in (v, m) for mode in ("full", "valid")
    ],
    "cholesky": lambda p, pp: with_gradient(
        [linalg.cholesky(p), linalg.cholesky(pp, lower=False)], p
    ),
    "cholesky_fails": lambda p: linalg.cholesky(-p),
    "solves": lambda a, p, m: [
        linalg.solve(a, m),
        linalg.solve(a, m[:, 0], assume_a="sym"),
        linalg.solve(p, m, assume_a="pos"),
        linalg.solve(a, m, assume_a="tridiagonal"),
        linalg.cho_solve((a, False), m),
        linalg.solve_triangular(a, m, lower=True, unit_diagonal=True),
        linalg.solve_triangular(a, m, trans=1),
    ],
    "batched_solves": lambda pp, m, t: with_gradient(
        [linalg.solve(pp, m, b_ndim=2), linalg.solve_triangular(pp[:, None], t[..., 0], b_ndim=1)],
        pp,
    ),
    "inverses": lambda a, pp: [linalg.inv(a), linalg.det(pp), *linalg.slogdet(a), linalg.inv(pp)],
    "blocks": lambda a, m: [linalg.block_diag(a, m), linalg.kron(a, m)],
    "blockwise": lambda t, v: pt.vectorize(
        lambda x, y: scan(lambda a, b: a + b * y[0], [x], [y[1]]), "(n),(n)->(n)"
    )(t, v),
    "batched_svd_gradient": lambda t: with_gradient(linalg.svd(t, False)[0] ** 2, t),
    "inner_graph": lambda v, w: with_gradient(inner_graph(v, w), v, w),
    "branches": lambda v, s: with_gradient(
        [ifelse(s > 0, pt.exp(v), v * s), ifelse(s > 1, v, pt.cos(v))], v, s
    ),
    "branch_is_lazy": lambda v, k: ifelse(k < 3, v[k + 9], v[k]),
    "branch_shapes": lambda v, s: ifelse(s > 1, v[:2], pt.exp(v)),
    "scan": lambda m, v, s: with_gradient(
        scan(lambda x, h, s: [pt.tanh(h * s + x), x.sum()], [m], [v, None], [s]), m, v, s
    ),
    "scan_last": lambda m, v: with_gradient(scan(lambda x, h: h * x, [m], [v])[-1], m, v),
    "scan_taps": lambda v, s: with_gradient(
        scan(lambda x0, x1, a, b: a * x0 - b * x1, [{"input": v, "taps": [-1, 0]}], [two_taps(s)]),
        v,
        s,
    ),
    "scan_tail": lambda s: scan(lambda a, b: a + b, None, [two_taps(s)], n_steps=9)[-5:],
    "scan_backwards": lambda v, s: scan(lambda x, h: h * x, [v], [s], go_backwards=True),
    "scan_steps": lambda v, k: with_gradient(scan(lambda h: pt.sin(h), None, [v], n_steps=k), v),
    "scan_truncated": lambda v, s: with_gradient(
        scan(lambda x, h: h * x, [v], [s], truncate_gradient=2), v, s
    ),
    "scan_nested": lambda m: with_gradient(
        scan(lambda row: scan(lambda x, h: h * x + 1, [row], [row[0]]), [m]), m
    ),
    "scan_checkpoints": lambda w, k: with_gradient(
        scan_checkpoints(lambda h, w: h * w, None, [w], [w], n_steps=k + 2, save_every_N=4)[0][-1],
        w,
    ),
    "scan_until": lambda s: with_gradient(
        scan(lambda h: ([2 * h, h + 1], until(h > 9)), None, [s, None], n_steps=50), s
    ),
    "scan_until_last": lambda s: scan(lambda h: (2 * h, until(h > 9)), None, [s], n_steps=10**9)[
        -1
    ],
    "scan_never_until": lambda v, s: scan(lambda x, h: (x + h, until(h > 99)), [v], [s])[-2:],
    "constants_in_and_out_of_bodies": lambda v, s: [
        ifelse(s > 0, pt.exp(v * 0.3) + COUNTING, v),
        scan(lambda h: h * 0.3 + COUNTING, None, [v], n_steps=3) * COUNTING + 0.3,
        pt.stack([pt.sin(s + n / 7) for n in range(90)]),
    ],
    "bessel": lambda v, w: with_gradient(
        [pt.j0(9 * v), pt.j1(9 * v), pt.jv(1.5, w), pt.ive(COUNTING, w), pt.kve(0.3, w)], w
    ),
    "polygamma": lambda w, i: [pt.polygamma(3, w), pt.polygamma(abs(i), w)],
    "normal_tails": lambda v, w: [pt.owens_t(3 * v, 4 * w), pt.ndtri_exp(-(w**-4))],
    "incomplete_inverses": lambda w, s: [
        pt.gammaincinv(s, w),
        pt.gammainccinv(s, w),
        pt.betaincinv(s, 2, w),
    ],
    "hypergeometric": lambda w, s: with_gradient(pt.hyp2f1(s, 2 * s, 3 + s, w), w, s),
    "splines": lambda v: [
        dist_math.SplineWrapper(spline)(2 * v)
        for ext, degree in ((0, 3), (1, 1), (3, 2))
        for whole in [InterpolatedUnivariateSpline(KNOTS, np.cos(KNOTS), k=degree, ext=ext)]
        for spline in (whole, whole.derivative())
    ],
    "unique": lambda i, j: [
        *pt.unique(i, True, True, True),
        pt.unique(j // 2, axis=1),
        pt.unique(j),
    ],
    "eigh": lambda a, p, pp: (
        with_gradient([linalg.eigh(p)[1] ** 2, linalg.eigh(pp)[0]], p)
        + [linalg.eigvalsh(a, p, lower=False)]
    ),
    "svd": lambda m: [linalg.svd(m, compute_uv=False), *(u**2 for u in linalg.svd(m, False))],
    "pseudoinverse": lambda m, v, a: [
        linalg.pinv(m),
        *linalg.lstsq(m.T, v[:, None], pt.as_tensor(1e-12)),
        linalg.tensorinv(a.reshape((2, 2, 4))),
    ],
    "qr": lambda m: [
        *linalg.qr(m.T, "economic"),
        *linalg.qr(m, "full", pivoting=True),
        *linalg.qr(m.T, "raw"),
    ],
    "lu": lambda a, m: [
        *linalg.lu(a),
        *linalg.lu_factor(a),
        linalg.lu_solve(linalg.lu_factor(a), m),
    ],
    "tridiagonal": lambda v, w, t: [
        *(factors := LUFactorTridiagonal()(v[1:], w, v[:-1] + 1)),
        *(SolveLUFactorTridiagonal(2, flips)(*factors, t[0].T) for flips in (False, True)),
    ],
    "expm": lambda a: with_gradient(linalg.expm(a), a),
    "lyapunov": lambda a, p: with_gradient(linalg.solve_discrete_lyapunov(a / 4, p), a, p),
    "large_sylvester": lambda s: linalg.solve_sylvester(
        s * SQUARE, SQUARE[:9, :9].T, SQUARE[:, :9]
    ),
    "sparse_products": lambda m, v: with_gradient(
        [sparse.dot(m, SPARSE), sparse.dot(SPARSE.T, v), sparse.structured_dot(SPARSE.T, m.T)], m, v
    ),
    "built_sparse": lambda v, m, s: (
        with_gradient(
            sparse.structured_dot(sparse.CSR(v, [0, 4, 1, 3, 2], [0, 2, 2, 5], [3, 5]), m.T), v, m
        )
        + [sparse.dot(m, SPARSE * s)]
    ),
    "sparse_in_a_scan": lambda v: with_gradient(
        scan(lambda h: pt.tanh(sparse.dot(SPARSE, h)), None, [v], n_steps=3), v
    ),
    "complex": lambda z, v, c: [
        *each("abs real imag conj angle exp sqrt sum prod cumsum isnan", z),
        pt.switch(v > 0, z * v + 2j, z**2) / np.array([1j, 2, 3, 4, 5]),
        pt.complex(v, 2 * v),
        c @ z[:4],
    ],
    "complex_solves": lambda c, m: [
        *(linalg.cholesky(c @ c.conj().T, lower=lower) for lower in (True, False)),
        *(
            linalg.solve(c + len(kind), m, assume_a=kind)
            for kind in ("sym", "hermitian", "tridiagonal")
        ),
        linalg.solve(c @ c.conj().T, m, assume_a="pos"),
        linalg.cho_solve((linalg.cholesky(c @ c.conj().T, lower=False), False), m),
        linalg.solve_sylvester(c, c.T, c),
    ],
    "halves": lambda h, f: [h * 2, h + f, f.astype("float16"), h.max()],
    "eig_and_schur": lambda a, c: [*linalg.eig(a), *linalg.schur(a), *schur_invariants(c)],
    "riccati": lambda a, m, p: with_gradient(
        linalg.solve_discrete_are(a, m[:, :2], p, p[:2, :2]), a
    ),
    "sorted_schur": lambda a, p: [
        *map(abs, linalg.schur(a, sort="rhp")),
        *map(abs, linalg.qz(a, p, sort="lhp", return_eigenvalues=True)),
    ],
    "complex_qr": lambda c: [*linalg.qr(c[:3], "full", pivoting=True), *linalg.qr(c[:, :3], "raw")],
    "complex_special": lambda z: each("erf gamma psi", z),
    "fourier": lambda t, m: (
        with_gradient([fft.rfft(t[..., :4]), fft.irfft(t[..., :2])], t) + [fourier.fft(m, 6, 0)]
    ),
    "convolution_2d": lambda m, t: with_gradient(
        [pt.signal.convolve2d(t, m[:2, :3], mode) for mode in ("full", "valid")], t, m
    ),
    "hessian": lambda v: pytensor.gradient.hessian(pt.logsumexp(v**2), v),
}
# Its buffer would fill the memory of a mode that does not shorten it.
EXPECTED = {"scan_until_last": [np.asarray(0.7 * 2**5)]}


def check(name, device):
    build = CASES[name]
    names = build.__code__.co_varnames[: build.__code__.co_argcount]
    values = [ARGUMENTS[argument] for argument in names]
    inputs = [pt.tensor(dtype=value.dtype.name, shape=[None] * value.ndim) for value in values]
    outputs = build(*inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    with np.errstate(all="ignore"):
        expected = EXPECTED.get(name) or pytensor.function(inputs, outputs, "FAST_COMPILE")(*values)
    found = pytensor.function(inputs, outputs, kiln.pytensor.mode(device, strict=True))(*values)
    for position, (output, have, want) in enumerate(zip(outputs, found, expected, strict=True)):
        assert have.dtype == output.dtype and have.shape == want.shape, position
        assert have.flags.writeable
        tolerance = 1e-6 if have.dtype == "float32" else 1e-11
        np.testing.assert_allclose(have, want, tolerance, tolerance / 10, err_msg=str(position))


@pytest.mark.parametrize("name", CASES)
def test_agrees_on_the_cpu(name):
    check(name, "cpu")


@pytest.mark.large
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_agrees_on_a_gpu(name, device):
    check(name, device)
