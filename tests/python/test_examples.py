"""Each example checks its own results."""

import pytest
from kiln_tools import ROOT

EXAMPLES = ROOT / "examples/python"
on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_network(python, device):
    assert "loss fell" in python(EXAMPLES / "network.py", device)


def test_custom_ops(python, device):
    assert "custom multiply" in python(EXAMPLES / "custom_ops.py", device)


@pytest.mark.parametrize(
    ("device", "side"), [("opencl", "500"), ("cuda", "10000")], indirect=["device"]
)
def test_producer_thread(python, device, side):
    assert "5 transfers" in python(EXAMPLES / "producer_thread.py", device, side)


@on_cuda
def test_beside_pycuda(python, device, library):
    library("pycuda")
    assert "300 exact products" in python(EXAMPLES / "beside_pycuda.py")


@on_cuda
def test_torch_to_cupy(python, device, library):
    library("torch"), library("cupy")
    assert "no copy" in python(EXAMPLES / "torch_to_cupy.py")


def test_dask(python):
    pytest.importorskip("distributed")
    assert "'compiles': 0" in python(EXAMPLES / "dask_cluster.py")


def test_resnet(python, device):
    assert "loss fell" in python(EXAMPLES / "resnet.py", device)


def test_gpt2(python, device):
    assert "same tokens" in python(EXAMPLES / "gpt2.py", device)
