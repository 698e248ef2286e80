import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kiln
import numpy as np
import pytest


def opened(name):
    try:
        kiln.device(name)
    except kiln.DeviceError as error:
        (pytest.fail if os.environ.get("KILN_REQUIRE_GPU") == "1" else pytest.skip)(str(error))
    return name


@pytest.fixture(params=["cpu", pytest.param("opencl", marks=pytest.mark.large), "cuda"])
def device(request):
    """As elsewhere, but PoCL compiles slowly, so most tests leave it to `./dev test --all`."""
    return opened(request.param)


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def every_device(request):
    """For the tests that run on OpenCL each time."""
    return opened(request.param)


@pytest.fixture
def python(tmp_path):
    """Runs a script, or Python source, in a process of its own, and gives what it printed."""

    def run(script, *arguments):
        if isinstance(script, str):
            source, script = textwrap.dedent(script), tmp_path / "script.py"
            script.write_text("import numpy as np\nimport kiln\n" + source)
        folders = [str(Path(kiln.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, script, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def counted():
    """How much a counter of kiln.stats has grown since the test began."""
    before = kiln.stats()
    return lambda name: kiln.stats()[name] - before[name]


@pytest.fixture
def library():
    """Imports a GPU library. One that is absent skips, or fails under KILN_REQUIRE_GPU=1."""
    return __import__ if os.environ.get("KILN_REQUIRE_GPU") == "1" else pytest.importorskip


@pytest.fixture
def like_numpy():
    """Checks that a jitted function gives the dtypes, shapes and values that it does in NumPy."""

    def compare(actual, expected, label):
        if isinstance(expected, tuple | list | dict):
            assert len(actual) == len(expected), label
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                compare(actual[key], expected[key], f"{label}[{key!r}]")
            return
        expected = np.asarray(expected)
        tolerance = 64 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            np.asarray(actual), expected, tolerance, tolerance, err_msg=label, strict=True
        )

    def check(function, *arguments, **options):
        compare(kiln.jit(function, **options)(*arguments), function(*arguments), "result")

    return check
