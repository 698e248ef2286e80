from pathlib import Path

import pytest

# An OpenCL compile takes seconds, so by default only these run there: the paths that no other
# device takes.
QUICK = {"test_linear_algebra[opencl-20]", "test_sorting_and_accumulating[opencl-1000]"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_here = item.path.parent == Path(__file__).parent
        if is_here and "opencl" in item.name and item.name not in QUICK:
            item.add_marker(pytest.mark.large)
