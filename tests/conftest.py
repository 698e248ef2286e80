import os

import pytest
from kiln_tools import ROOT, Runner, device_lines, run

DEVICES = ["cpu", "opencl", "cuda"]


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE", str(tmp_path / "cache.sqlite"))
    monkeypatch.delenv("KILN_DEVICE", raising=False)
    # Saves PoCL a second compile of each kernel.
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")


def require(device):
    for line in device_lines():
        if line.startswith(f"{device} ") and "missing:" in line:
            (pytest.fail if os.environ.get("KILN_REQUIRE_GPU") == "1" else pytest.skip)(line)
    return device


@pytest.fixture(params=DEVICES)
def device(request):
    """Each back end in turn. One that is absent skips, or fails under KILN_REQUIRE_GPU=1."""
    return require(request.param)


@pytest.fixture(params=["reference", *DEVICES])
def runner(request, tmp_path):
    """The reference interpreter, then each back end."""
    return Runner(require(request.param), tmp_path)


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    """The SDK, installed outside the checkout and then moved."""
    folder = tmp_path_factory.mktemp("sdk")
    run(ROOT / "dev", "sdk", folder / "installed")
    return (folder / "installed").rename(folder / "moved")
