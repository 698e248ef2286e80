"""Factorisations of hard matrices, and their derivatives. The sweep has their parameters."""

import kiln
import numpy as np
import pytest
import scipy.linalg
from library_checks import check_derivatives, on_host, sliced

RANDOM = np.random.default_rng(0)
large = pytest.mark.large


def hard_matrices(rows, columns, dtype):
    """With ties, zeros, low rank, graded columns, and elements whose squares are out of range."""
    random, limits = np.random.default_rng(1), np.finfo(dtype)
    usual, graded = random.normal(size=(rows, columns)), np.geomspace(1, limits.eps**2, columns)
    low_rank = usual[:, :2] @ usual[:2]
    matrices = [usual, usual * 0, usual * 0 + 1, np.eye(rows, columns), low_rank, usual * graded]
    matrices += [
        np.eye(rows, columns, 1),
        usual * float(limits.max) ** 0.9,
        usual * float(limits.tiny) ** 0.8,
    ]
    return np.array(matrices, dtype)


def assert_small(error, scale, a):
    bound = 8 * max(a.shape[-2:]) * np.finfo(a.dtype).eps
    assert np.all(abs(error).reshape(len(a), -1).max(1) <= bound * scale)


def assert_orthonormal(q, a):
    q = q.astype(np.longdouble)  # Or the rounding of these sums would be most of the error.
    assert_small(q.mT @ q - np.eye(q.shape[-1]), 1, a)


def norms(a):
    return np.linalg.norm(a.astype(np.float64), 2, (1, 2))


@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        (3, "f4"),
        (8, "f8"),
        (40, "f8"),
        *(pytest.param(n, t, marks=large) for n in (2, 7, 16) for t in ("f4", "f8")),
    ],
)
def test_eigh(device, size, dtype):
    a = hard_matrices(size, size, dtype)
    a = a + a.mT
    values, vectors = on_host(kiln.jit(np.linalg.eigh, device=device)(a))
    assert_small(values - np.linalg.eigvalsh(a), norms(a), a)
    assert_small(vectors * values[:, None] @ vectors.mT - a, norms(a), a)
    assert_orthonormal(vectors, a)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        pytest.param((9, 6), "f4", marks=large),
        ((3, 7), "f8"),
        ((50, 30), "f8"),
        *(pytest.param((n, n), t, marks=large) for n in (3, 16) for t in ("f4", "f8")),
    ],
)
def test_svd_and_qr(device, shape, dtype):
    a, count = hard_matrices(*shape, dtype), min(shape)
    both = kiln.jit(lambda a: (*np.linalg.svd(a), *np.linalg.qr(a)), device=device)
    u, values, vh, q, r = on_host(both(a))
    assert_small(values - np.linalg.svdvals(a), norms(a), a)
    assert_small(u[..., :count] * values[:, None] @ vh[:, :count] - a, norms(a), a)
    assert_small(q @ r - a, norms(a), a)
    assert np.array_equal(r, np.triu(r))
    for basis in (u, vh, q):
        assert_orthonormal(basis, a)


@pytest.mark.parametrize("dtype", sliced(["f8", "f4"], 2))
def test_the_thin_svd_of_a_tall_matrix(device, dtype):
    thin = kiln.jit(lambda a: np.linalg.svd(a, full_matrices=False), device=device)
    left, right = (np.linalg.qr(RANDOM.normal(size=(n, 8))).Q for n in (300, 8))
    mixed = [left * np.geomspace(1, 10.0**-digits, 8) @ right for digits in range(1, 12)]
    a = np.concatenate([hard_matrices(300, 8, dtype), mixed], dtype=dtype)
    u, values, vh = map(np.array, zip(*(on_host(thin(one)) for one in a), strict=True))
    square = a[:, :8]  # The bound follows the shorter side.
    assert_small(u * values[:, None] @ vh - a, norms(a), square)
    assert_orthonormal(u, square)
    assert_orthonormal(vh, square)


@pytest.mark.parametrize("size", [3, 20])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(device, size):
    a = np.stack([np.eye(size)] * 3)
    a[0, 1, 0], a[1, 0, 0] = np.nan, np.inf
    both = kiln.jit(lambda a: (*np.linalg.eigh(a), *np.linalg.svd(a)), device=device)
    for result in on_host(both(a)):
        assert np.isnan(result[:2]).all() and np.isfinite(result[2]).all()


def test_a_large_factorisation_can_be_saved(tmp_path):
    a = RANDOM.normal(size=(30, 30))
    kiln.jit(lambda a: np.linalg.eigvalsh(a)).save(tmp_path / "module", a)
    np.testing.assert_allclose(kiln.load(tmp_path / "module")(a), np.linalg.eigvalsh(a), 0, 1e-13)


def test_least_squares_without_full_rank(device):
    a, b = RANDOM.normal(size=(8, 2)) @ RANDOM.normal(size=(2, 4)), RANDOM.normal(size=(5, 8))
    solutions = kiln.jit(kiln.vmap(lambda b: np.linalg.lstsq(a + 0 * b[0], b)[0]), device=device)(b)
    np.testing.assert_allclose(solutions, np.linalg.lstsq(a, b.T)[0].T, 1e-11)
    with pytest.raises(ValueError, match="no residuals"):
        on_host(kiln.jit(np.linalg.lstsq, device=device)(a, b[0]))


@large
def test_fits_to_selected_rows(device):
    def fits(a, limit):
        rows = a[a[:, 0] > limit]
        solution, residuals, _, _ = np.linalg.lstsq(rows[:, 1:], rows[:, 0])
        return flat(solution, residuals, np.polyfit(rows[:, 1], rows[:, 2], 2))

    a, jitted = RANDOM.normal(size=(30, 3)), kiln.jit(fits, device=device)
    np.testing.assert_allclose(jitted(a, 0.0), fits(a, 0.0), 1e-12)
    check_derivatives(lambda a: fits(a, 0.0)[:2], a, device=device)
    with pytest.raises(ValueError, match="selected rows"):
        np.asarray(jitted(a, 9.0))


def test_expm_of_each_size_of_norm(device):
    a = RANDOM.normal(size=(6, 4, 4)) * np.array([0, 1e-9, 0.1, 1, 30, 0])[:, None, None]
    a[-1, :2, :2] = [[1, 1e8], [0, -1]]
    expected = scipy.linalg.expm(a)
    error = np.asarray(kiln.jit(scipy.linalg.expm, device=device)(a)) - expected
    assert np.all(norms(error) <= 1e-12 * norms(expected))


def test_a_square_root_that_is_not_real_is_an_error():
    with pytest.raises(ValueError, match="zero or negative"):
        kiln.jit(scipy.linalg.sqrtm)(np.diag([1.0, -2.0]))


def test_a_long_banded_system_that_needs_pivots(device):
    bands, b = RANDOM.normal(size=(4, 500)), RANDOM.normal(size=500)
    bands[1, ::3] = 0
    solve = scipy.linalg.solve_banded
    found = kiln.jit(lambda bands, b: solve((2, 1), bands, b), device=device)(bands, b)
    np.testing.assert_allclose(found, solve((2, 1), bands, b), 1e-7)


def flat(*results):
    return np.concatenate([np.ravel(x) for x in results])


def squared(factors):
    """Without the signs of the vectors, which are free."""
    return flat(*(x * x for x in factors))


def rest_of_space(a):
    rest = np.linalg.svd(a)[0][:, a.shape[1] :]
    return rest @ rest.T


def by_lu(a):
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), a[0], 1)


DIFFERENTIATED = {
    "eigh": (lambda a: squared(np.linalg.eigh(a)), (2, 3, 3), 2),
    "large eigh": (lambda a: squared(np.linalg.eigh(a, "U")), (20, 20), 1),
    "thin svd": (lambda a: squared(np.linalg.svd(a, full_matrices=False)), (5, 3), 2),
    "tall svd": (lambda a: squared(np.linalg.svd(a, full_matrices=False)), (300, 6), 1),
    "wide svd": (lambda a: squared(np.linalg.svd(a, full_matrices=False)), (18, 25), 1),
    "full svd": (rest_of_space, (5, 2), 1),
    "qr": (lambda a: flat(*np.linalg.qr(a)), (2, 4, 3), 2),
    "wide qr": (lambda a: flat(*np.linalg.qr(a)), (2, 4), 1),
    "lstsq": (lambda a: flat(*np.linalg.lstsq(a[:, 1:], a[:, 0])[:2]), (6, 3), 1),
    "pinv": (lambda a: np.linalg.pinv(np.outer(a[0], a[1]), 1e-9), (2, 3), 2),
    "lu": (lambda a: flat(*scipy.linalg.lu(a)[1:]), (4, 3), 1),
    "wide lu": (lambda a: flat(*scipy.linalg.lu(a)[1:]), (18, 20), 1),
    "lu_solve": (by_lu, (3, 3), 1),
    "expm": (lambda a: scipy.linalg.expm(4 * a - 4 * a.T), (3, 3), 1),
    "sqrtm": (lambda a: scipy.linalg.sqrtm(a + 4 * np.eye(3)), (3, 3), 1),
    "banded": (lambda a: scipy.linalg.solve_banded((1, 1), a[:3], a[3]), (4, 5), 1),
}


@pytest.mark.parametrize("name", sliced(DIFFERENTIATED, 3))
def test_derivatives(device, name):
    function, shape, order = DIFFERENTIATED[name]
    a = np.random.default_rng(2).normal(size=shape)
    check_derivatives(function, a, device=device, order=order)


def test_values_and_solutions_have_derivatives_at_a_tie(device):
    def total(a):
        values = np.linalg.eigh(a)[0].sum() + np.linalg.svd(a)[1].sum()
        return values + np.linalg.lstsq(a, np.ones(3))[0].sum()

    gradient = kiln.jit(kiln.grad(total), device=device)(np.eye(3))
    np.testing.assert_allclose(gradient, 2 * np.eye(3) - 1, atol=1e-14)


@pytest.mark.parametrize("sort", sliced(["iuc", "lhp", "rhp", "ouc"], 4))
@pytest.mark.parametrize("output", ["real", "complex"])
def test_sorted_schur_forms_lead_with_the_subspaces_of_scipys(device, sort, output):
    def forms(a, b):
        return scipy.linalg.schur(a, output, sort=sort), scipy.linalg.ordqz(a, b, sort, output)

    def invariants(single, pair):
        (_, vectors, count), (_, _, alpha, beta, q, z) = single, pair
        values = alpha / beta
        side = values.real > 0 if sort.endswith("hp") else abs(values) > 1
        leading = side == side[0]
        assert 0 < count < 7 and not leading.all()
        bases = vectors[:, :count], q[:, leading], z[:, leading]
        return side, np.poly(values), *(basis @ basis.conj().T for basis in bases)

    a, b = np.random.default_rng(3).normal(size=(2, 7, 7)) * 0.6
    found = on_host(kiln.jit(forms, device=device)(a, b))
    for have, want in zip(invariants(*found), invariants(*forms(a, b)), strict=True):
        np.testing.assert_allclose(have, want, 1e-10, 1e-12)
