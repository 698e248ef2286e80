"""Products with SciPy's sparse matrices, as constants and as arguments."""

import kiln
import numpy as np
import pytest
import scipy.sparse
from library_checks import check_derivatives

RANDOM = np.random.default_rng(0)


def uneven():
    """With empty rows, a full one, and an empty last column."""
    dense = RANDOM.normal(size=(9, 7)) * (RANDOM.random((9, 7)) < 0.4)
    dense[[0, 4, 8]], dense[2], dense[:, -1] = 0, 1.5, 0
    return dense


def products(a, x, y):
    return a @ x, a @ x[:, 0], y @ a, a.T @ y, a.dot(x[:, 1]), x.T @ a.T, (y[0] * a) @ x, -a @ x


@pytest.mark.parametrize("kind", "csr_array csc_array coo_array csr_matrix dia_array".split())
def test_products(device, like_numpy, kind):
    a, x, y = (
        getattr(scipy.sparse, kind)(uneven()),
        RANDOM.normal(size=(7, 2)),
        RANDOM.normal(size=9),
    )
    if kind != "dia_array":
        x[-1] = np.inf  # No stored element meets it.
    like_numpy(products, a, x, y, device=device)
    like_numpy(lambda x, y: products(a, x, y), x, y, device=device)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4"])
def test_dtypes_and_repeated_positions(like_numpy, dtype):
    a = scipy.sparse.coo_array((np.ones(4, dtype), ([2, 0, 2, 1], [1, 0, 1, 2])), shape=(3, 4))

    def use(b, x):
        others = b.toarray(), b.diagonal(-1), b.diagonal(5), b.sum(), (b / 4) @ x
        return a @ x, b @ x, b @ np.arange(4), *others

    like_numpy(use, a if dtype != "?" else a.tocsr(), np.array([1, 2, 0, 3], dtype))


def test_a_matrix_with_no_elements(like_numpy):
    a = scipy.sparse.csr_array((3, 2))
    like_numpy(lambda b, x: (a @ x, b @ x, b.sum(0)), a, np.ones(2))


def test_a_star_multiplies_a_matrix_but_not_an_array(like_numpy):
    matrix, array = scipy.sparse.csr_matrix(uneven()), scipy.sparse.csr_array(uneven())
    like_numpy(lambda b, x: (matrix * x, b * x, scipy.sparse.issparse(b)), matrix, np.ones(7))
    with pytest.raises(kiln.TracingError, match="elementwise"):
        kiln.jit(lambda x: x * array)(np.ones(7))


def test_changes_to_a_matrix_are_seen():
    a, x = scipy.sparse.csr_array(uneven()), RANDOM.normal(size=7)
    outside, passed = kiln.jit(lambda x: a @ x), kiln.jit(lambda a, x: a @ x)
    for _ in range(3):
        np.testing.assert_allclose([outside(x), passed(a, x)], [a @ x] * 2, 1e-13)
        a.data *= 2
        a.indices[:] = RANDOM.integers(0, 7, a.nnz)


def test_a_matrix_as_a_result(device):
    a = scipy.sparse.csc_array(uneven())
    result = kiln.jit(lambda a, s: (s * a).T, device=device)(a, 2.0)
    assert type(result) is scipy.sparse.csr_array
    assert np.array_equal(result.toarray(), 2 * a.toarray().T)


def test_gradients_in_the_values_and_the_vectors(device):
    a = scipy.sparse.csr_array(uneven())
    csr, coo = scipy.sparse.csr_array, scipy.sparse.coo_array

    def function(data, x):
        b = csr((data, a.indices, a.indptr), shape=a.shape)
        return b.T @ (a @ x) + (b @ x) @ coo((data**2, a.tocoo().coords), shape=a.shape)

    check_derivatives(function, a.data, RANDOM.normal(size=7), device=device, order=2)


def test_conjugate_gradients_for_several_right_sides(device):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(12, 12))
    a, b = scipy.sparse.kronsum(line, line, format="csr"), RANDOM.normal(size=(3, 144))

    def solve(b):
        def step(state):
            x, r, p = state
            moved = a @ p
            length = (r @ r) / (p @ moved)
            rest = r - length * moved
            return x + length * p, rest, rest + (rest @ rest) / (r @ r) * p

        return kiln.while_loop(lambda state: state[1] @ state[1] > 1e-24, step, (0 * b, b, b))[0]

    x = np.asarray(kiln.jit(kiln.vmap(solve), device=device)(b))
    np.testing.assert_allclose(x @ a, b, atol=1e-11)
