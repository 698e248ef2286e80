import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kiln
import numpy as np
import pytest


@kiln.jit
def decorated(x):
    return x + 1


def test_threads_share_one_function(device, counted):
    double = kiln.jit(lambda x: 2 * x, device=device)
    count = kiln.State(0, device)
    bump = kiln.jit(lambda: setattr(count, "value", count.value + 1))

    def work(seed):
        for i in range(100):
            assert (np.asarray(double(np.full(100, seed + i))) == 2 * (seed + i)).all()
            bump()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(0, 8000, 1000)))
    assert (int(count.value), counted("compiles")) == (800, 2)


def test_threads_compile_at_once():
    with ThreadPoolExecutor(32) as threads:
        sums = list(threads.map(lambda i: kiln.jit(lambda x: x + i)(1), range(32)))
    assert sums == list(range(1, 33))


def test_a_call_releases_the_gil():
    source = """void meet(volatile long *flags, long *met) {
      flags[0] = 1;
      for (long i = 0; i < 20000000000 && !flags[1]; ++i) {}
      *met = flags[1];
    }"""
    flags = np.zeros(2, np.int64)

    def answer():
        while not flags[0]:
            pass
        flags[1] = 1

    meet = kiln.jit(lambda flags: kiln.kernel("meet", cpu=source)(flags, outputs=flags[0]))
    meet(np.ones(2, np.int64))
    threading.Thread(target=answer, daemon=True).start()
    assert meet(flags) == 1


def test_a_pickle_brings_its_modules(device, monkeypatch, counted):
    monkeypatch.setenv("KILN_CACHE", "off")
    state = kiln.State(np.ones(2), device)
    functions = [decorated, kiln.jit(lambda x: x + state.value), kiln.jit(np.cbrt, device=device)]
    x = np.array([8.0, 27.0])
    expected = [np.asarray(function(x)) for function in functions]
    compiles = counted("compiles")
    copies = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(functions))))
    np.testing.assert_array_equal([function(x) for function in copies], expected)
    assert counted("compiles") == compiles


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_a_pickle_recompiles_for_another_target(device, monkeypatch, counted):
    negative = kiln.jit(np.negative)
    negative(1.0)
    monkeypatch.setenv("KILN_DEVICE", device)
    result = pickle.loads(pickle.dumps(negative))(2.0)
    assert (result.device, float(result), counted("compiles")) == ("opencl:0:0", -2, 2)


def test_import_and_compile_map_no_driver(python):
    python("""
        import sys
        def mapped(name):
            return name in open("/proc/self/maps").read()
        assert not any(map(mapped, ["libkiln_clang", "libnvrtc", "libcuda", "libOpenCL"]))
        assert not {"scipy", "cloudpickle", "subprocess"} & set(sys.modules)
        kiln.jit(np.exp)(1.0)
        assert mapped("libkiln_clang") and not mapped("libcuda.")
        kiln.jit(np.exp, device="cuda", arch="sm_90").save_named("exp", 1.0)
        assert mapped("libnvrtc") and not mapped("libOpenCL")
    """)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_call_and_compile(python, method):
    python(f"""
        import multiprocessing

        @kiln.jit
        def total(x):
            return np.exp(x).sum()

        if __name__ == "__main__":
            large = np.zeros(1 << 21)  # Enough to start the threads that a child will not have.
            assert total(large) == large.size
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                assert pool.map(total, [large, large[:5]]) == [large.size, 5]
            assert total(large) == large.size
    """)


def test_memory_is_flat(device):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    state = kiln.State(0.0, device)

    @kiln.jit(dynamic_argnums=0)
    def step(x, tree):
        state.value += tree["by"]
        return {"y": x * state.value}

    def run(calls):
        for i in range(calls):
            step(np.ones(1 + i % 2000), {"by": 1.0})

    # PoCL takes a hundred times as long over a call.
    calls = 4_000 if device == "opencl" else 100_000
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, [2000, 2000]))
        host, pool = resident(), kiln.device(device).memory()["in_use"]
        list(threads.map(run, [calls // 2] * 2))
    assert float(state.value) == 4000 + calls
    assert resident() - host < 1 << 20
    assert kiln.device(device).memory()["in_use"] - pool < 1 << 16
