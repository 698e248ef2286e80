"""A slice of the tests that PyTensor inherited, fetched and run by bench/pymc/pytensor_suite.py."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_slice_passes():
    command = [sys.executable, "bench/pymc/pytensor_suite.py", "tests/link/jax"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if "could not fetch" in ended.stderr and not os.environ.get("CI"):
        pytest.skip("pip could not fetch the suite")
    assert ended.returncode == 0 and "Failures:\n  none" in ended.stdout, (
        ended.stdout + ended.stderr
    )
    # A port that had rotted would leave few tests to pass.
    assert int(re.search(r"\| All .* (\d+) \|\n", ended.stdout)[1]) >= 55
