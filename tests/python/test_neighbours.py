"""Kiln in a process with other threads, other libraries and their limits."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import kiln
import numpy as np
import pytest

DAEMON_WORK = {
    "small calls": "call(np.negative, 1.0)",
    "large calls": "call(np.exp, np.ones(1 << 20))",
    "conversions": "call(np.sum, np.ones((1000, 1000)).T)",
    "a loop": "call(lambda x: kiln.while_loop(lambda s: s != 5, np.sin, x), 1.0, warm_up=5.0)",
    "products": "call(lambda a: a @ a, np.ones((1200, 1200)))",
    "callbacks": "call(lambda x: kiln.callback(lambda y: time.sleep(0.001) or y, x, x), 1.0)",
    "traces": "while True: kiln.grad(lambda x: begun.set() or time.sleep(0.01) or x)(1.0)",
    "compiles": "for i in range(10**6): kiln.jit(lambda x: np.tanh(x) + i)(1.0), begun.set()",
}


@pytest.mark.parametrize("work", DAEMON_WORK)
def test_exit_is_clean_while_daemon_threads_work(python, work):
    python(f"""
        import threading, time
        begun = threading.Event()

        def call(function, argument, warm_up=None):
            jitted = kiln.jit(function)
            jitted(warm_up or argument)
            begun.set()
            while True:
                jitted(argument)

        def work():
            {DAEMON_WORK[work]}

        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # The threads now try to take the GIL of a finalizing interpreter.

        lingers = Lingers()
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        begun.wait()
        time.sleep(0.02)
    """)


@pytest.mark.parametrize(
    "update",
    ["x + 1", "kiln.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] + 1), (0, x))[1]"],
    ids=["in place", "in a loop"],
)
def test_a_forked_child_sees_a_state_between_two_calls(python, update):
    python(f"""
        import os, signal, threading
        first, second = kiln.State(np.zeros(200_000)), kiln.State(np.zeros(3))
        is_done = False

        @kiln.jit
        def step():
            for state in (first, second):
                x = state.value
                state.value = {update}

        def update():
            while not is_done:
                step()

        step()
        threads = [threading.Thread(target=update) for _ in range(2)]
        for thread in threads:
            thread.start()
        statuses = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                seen = np.unique(np.concatenate([first.value, second.value]))
                step()
                os._exit(0 if len(seen) == 1 and (first.value == seen + 1).all() else 1)
            statuses.append(os.waitpid(child, 0)[1])
        is_done = True
        assert statuses == [0] * 20, statuses
    """)


@pytest.mark.parametrize("stack", [256 << 10, 2 << 20])
def test_large_matrices_on_a_thread_with_a_small_stack(stack):
    a = np.random.default_rng(0).normal(size=(400, 400))
    a = a @ a.T + np.eye(400)

    def work(a):
        return np.linalg.slogdet(a)[1], np.linalg.cholesky(a), np.linalg.solve(a, a @ a)

    jitted, results = kiln.jit(work), []
    jitted(a)
    before = threading.stack_size(stack)
    thread = threading.Thread(target=lambda: results.extend(jitted(a)))
    thread.start()
    threading.stack_size(before)
    thread.join()
    for result, expected in zip(results, work(a), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-7)


def test_more_threads_than_openblas_was_built_for(python):
    python("""
        kiln._native.set_thread_count(700)
        a = np.random.default_rng(0).normal(size=(60, 60)).astype(np.float32)
        sizes = kiln.jit(lambda shifts: np.linalg.slogdet(a + shifts[:, None, None])[1])
        expected = np.linalg.slogdet(a)[1]
        np.testing.assert_allclose(sizes(np.zeros(20_000, np.float32)), expected, rtol=1e-4)
    """)


def test_openblas_is_loaded_on_import_from_wherever_python_finds_it(tmp_path):
    """A copy of the system's stands for PyPI's, in a folder as from `pip install --target`."""
    kiln.jit(lambda a: a @ a)(np.ones((100, 100)))
    loaded = re.findall(r"/\S*lib(?:scipy_)?openblas\S*", Path("/proc/self/maps").read_text())
    package = tmp_path / "target" / "scipy_openblas32"
    (package / "lib").mkdir(parents=True)
    (package / "__init__.py").touch()
    # The wheels of NumPy and SciPy have copies of their own, which load only from where they lie.
    system = next(path for path in loaded if ".libs/" not in path)
    shutil.copy(system, package / "lib/libscipy_openblas.so")
    script = f"""
import kiln, numpy as np, threadpoolctl
with threadpoolctl.threadpool_limits(1, "blas"):
    assert kiln.jit(lambda a: a @ a)(np.ones((300, 300)))[0, 0] == 300
    threads = {{info["filepath"]: info["num_threads"] for info in threadpoolctl.threadpool_info()}}
assert threads[{str(package / "lib/libscipy_openblas.so")!r}] == 1, threads
"""
    folders = [str(package.parent), str(Path(kiln.__file__).parents[1])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_a_function_says_which_libraries_it_needs(device):
    def needs(function, **options):
        graph = kiln._native.Graph()
        graph.output("y", function(graph, graph.input("a", np.float64, (300, 300))))
        return kiln._native.compile(graph, kiln._native.Options(**options)).libraries

    assert needs(lambda graph, a: graph.call("argsort", a)) == []
    assert needs(lambda graph, a: graph.operator("@", a, a)) == ["OpenBLAS"]
    assert needs(lambda graph, a: graph.operator("-", a), device=device) == ["OpenCL driver"]


@pytest.mark.parametrize("method", ["__dlpack_device__", "__dlpack__"])
def test_an_array_that_dlpack_cannot_describe_comes_by_the_next_protocol(method):
    class Scattered:
        def __dlpack_device__(self):
            return 1, 0

        def __array__(self, dtype=None, copy=None):
            return np.arange(4.0)

    def refuse(*args, **keywords):
        raise BufferError("the array is in several places")

    setattr(Scattered, method, refuse)
    assert kiln.jit(np.sum)(Scattered()) == 6


def test_arrow_booleans_are_taken():
    assert kiln.jit(np.sum)(pytest.importorskip("pyarrow").array([True, True, False])) == 2


def dlpack_flags(capsule):
    """Of a DLManagedTensorVersioned, where they follow the version and two pointers."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_dlpack_says_whether_it_copied(device):
    array = kiln.asarray(np.ones(3), device=device)
    assert dlpack_flags(array.__dlpack__(max_version=(1, 0))) == 0
    assert dlpack_flags(array.__dlpack__(max_version=(1, 0), copy=True)) == 2
    on_host = array.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert dlpack_flags(on_host) == (0 if device == "cpu" else 2)
