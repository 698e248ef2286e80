import copy
import gc

import kiln
import numpy as np
import pandas as pd
import pytest
from kiln._interop import strided_view


def test_work_on_device_arrays_stays_there(device, counted):
    host = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = kiln.asarray(host, device=device)
    result = kiln.jit(lambda x: x.T, device=device)(np.sqrt(2 * x[1:, ::2] + 1))
    on_host = device == "cpu"
    assert isinstance(result, np.ndarray if on_host else kiln.Array)
    assert counted("transfers") == (0 if on_host else 1)
    np.testing.assert_array_equal(np.asarray(result), np.sqrt(2 * host[1:, ::2] + 1).T, strict=True)
    assert counted("transfer_bytes") == (0 if on_host else host.nbytes + 16)


def test_an_array_is_a_copy_and_gives_copies(device):
    host = np.zeros(3)
    x = kiln.asarray(host, device=device)
    host[0] = np.asarray(x)[1] = 1
    assert np.asarray(copy.deepcopy(x).block_until_ready()).tolist() == [0, 0, 0]
    assert kiln.asarray(x) is x
    assert kiln.asarray(x, np.int8).device == x.device == kiln.device(device).name


def test_methods_and_reductions_run_on_the_device(every_device, counted):
    host = np.arange(6.0).reshape(2, 3)
    x = kiln.asarray(host, device=every_device)

    def use(x):
        return x.mean(0), x.T.clip(1, 4.0), np.any(x > 4), np.all(x, axis=1), x.reshape(-1)[::2]

    results = use(x)
    assert counted("transfer_bytes") <= host.nbytes + 8
    for actual, expected in zip((*results, np.median(x)), (*use(host), 2.5), strict=True):
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        np.median(x, overwrite_input=True)


def test_operators_defer_as_numpys_do():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return "deferred"

    x, series = kiln.asarray([1.0, 2.0]), pd.Series([3.0, 4.0], ["a", "b"])
    assert x * Unit() == kiln.jit(lambda x: x * Unit())(x) == "deferred"
    assert (x * series).equals(series * [1, 2]) and np.add(x, series).equals(series + [1, 2])


def test_changing_numbers_stop_causing_compiles(counted):
    x = kiln.asarray([1.0, 2.0])
    assert [np.hypot(x, i + 0.5)[0] for i in range(30)] == pytest.approx(
        np.hypot(1, np.arange(30) + 0.5)
    )
    assert counted("compiles") <= 9


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_a_device_array_is_never_moved_unasked(device):
    x = kiln.asarray([1.0], device=device)
    with pytest.raises(ValueError, match="kiln.asarray"):
        kiln.jit(np.exp, device="cpu")(x)
    assert kiln.jit(lambda: x + 1)().device == x.device
    assert isinstance(kiln.jit(lambda x: kiln.asarray(x + 1, device="cpu"))(x), np.ndarray)


@pytest.mark.parametrize("dtype", "?bHlLfd")
def test_dlpack_on_the_host(dtype):
    x = kiln.asarray(np.arange(6).astype(dtype).reshape(2, 3))
    first, second, copied = np.from_dlpack(x), np.from_dlpack(x), np.from_dlpack(x, copy=True)
    assert np.shares_memory(first, second) and not np.shares_memory(first, copied)
    kiln.jit(lambda x: x ^ x if dtype not in "fd" else -x, donate_argnums=0)(x)
    del x
    gc.collect()
    np.testing.assert_array_equal(first, np.arange(6).astype(dtype).reshape(2, 3), strict=True)


def test_strided_memory_is_gathered_on_its_device():
    base = np.arange(60.0).reshape(3, 4, 5)
    for view in (base, base.T, base[::-1, 1:, ::2], np.broadcast_to(base[0, 0], (2, 5))):
        strides = [stride // 8 for stride in view.strides]
        result = strided_view(view.ctypes.data, view.dtype, view.shape, strides, "cpu", base)
        np.testing.assert_array_equal(np.asarray(result), view)


def test_the_pool_fits_one_size_exactly_and_reuses_for_many(device):
    pool, double = kiln.device(device), kiln.jit(lambda x: x * 2, device=device, dynamic_argnums=0)
    values = kiln.asarray(np.ones(140_000), device=device)
    arguments = [values[: 131_100 + 10 * step] for step in range(20)]
    pool.trim()
    before = pool.memory()["in_use"]
    first = double(arguments[0])
    assert pool.memory()["in_use"] - before == 8 * 131_100
    del first
    for argument in arguments:
        double(argument)
    assert pool.memory()["cached"] < 3 * 8 * 131_100


def test_the_pool_has_a_limit_and_gives_memory_back(device):
    pool, size = kiln.device(device), 2 << 20
    fill = kiln.jit(lambda v: np.broadcast_to(v, size).astype(np.int8), device=device)
    fill(0)
    gc.collect()
    before, limit = pool.memory()["in_use"], pool.pool_limit
    pool.pool_limit = before + 5 * size // 2
    try:
        held = [fill(1), fill(2)]
        assert 2 * size <= pool.memory()["in_use"] - before < 2.1 * size
        with pytest.raises(MemoryError, match="limit"):
            fill(3)
        del held
        assert np.asarray(fill(4))[-1] == 4
    finally:
        pool.pool_limit = limit
    assert pool.memory()["cached"] >= size
    pool.trim()
    assert pool.memory()["cached"] == 0


def test_a_hopeless_allocation_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        kiln.jit(lambda v: np.broadcast_to(v, 1 << 46), device=device)(1.0)
    assert float(kiln.jit(np.negative, device=device)(1.0)) == -1
