"""The array API's namespace, beside NumPy's. The standard has a test suite of its own."""

import kiln
import numpy as np
import pytest

X = np.array([[3.0, -1, 2], [0.5, 4, -2]])


def written_to_the_standard(x):
    xp = x.__array_namespace__()
    filled = xp.zeros((2, 3), dtype=x.dtype, device=x.device)
    filled[0, :] = x[1, :]
    steps = xp.arange(3, device=x.device) + xp.linspace(0, 1, 3, device=x.device)
    gram = xp.matmul(x, xp.matrix_transpose(x)) + xp.eye(2, device=x.device)
    return (
        xp.concat([filled, xp.permute_dims(x, (0, 1)) * steps], axis=0),
        xp.linalg.solve(gram, xp.linalg.eigvalsh(gram)),
        xp.cumulative_sum(xp.sort(x, axis=1), axis=0, include_initial=True),
        xp.where(x > 0, xp.astype(x, xp.int32), xp.full_like(x, xp.finfo(x.dtype).bits)),
        xp.unique_counts(xp.sign(x)).counts,
        xp.asarray([1, 2], device=x.device).to_device(x.device) * xp.max(x),
    )


def test_traced(device, like_numpy):
    like_numpy(written_to_the_standard, X, device=device)


def test_each_function_alone_stays_on_the_device(device):
    x = kiln.asarray(X, device=device)
    results = written_to_the_standard(x)
    for found, expected in zip(results, written_to_the_standard(X), strict=True):
        np.testing.assert_allclose(np.asarray(found), expected, 1e-14, strict=True)
    assert all(type(found) is kiln.Array and found.device == x.device for found in results[:-1])


def test_copies_and_versions():
    x = kiln.asarray(X)
    xp = x.__array_namespace__(api_version="2023.12")
    assert xp.asarray(x) is x and xp.astype(x, xp.float64, copy=False) is x
    xp.asarray(x, copy=True)[0, 0] = xp.astype(x, xp.float64)[0, 1] = 9
    assert x.tolist() == X.tolist()
    with pytest.raises(ValueError, match="cannot be avoided"):
        xp.asarray(x, dtype=xp.float32, copy=False)
    with pytest.raises(ValueError, match="no version"):
        x.__array_namespace__(api_version="2020.10")
