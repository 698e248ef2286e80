"""A pytest plugin that points PyTensor's own tests at Kiln. In a checkout of PyTensor:

    pytest -p kiln.pytensor.plugin -o addopts= tests/link/numba tests/scan

Kiln becomes the default mode, and takes the place of Numba and JAX. Python modes stay as they are,
since the tests compare with them.
"""

import sys
from collections import Counter
from collections.abc import Generator
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import pytest
from pytensor.compile.maker import FunctionMaker
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.jax.linker import JAXLinker
from pytensor.link.numba.linker import NumbaLinker

from kiln.pytensor import KilnLinker, program, set_default


@dataclass
class _Tally:
    linked: bool = False  # This and the next are of the current test.
    fallbacks: set[str] = field(default_factory=set)
    tests: Counter[str] = field(default_factory=Counter)
    ops: Counter[str] = field(default_factory=Counter)


_tally = _Tally()


def _on_kiln(mode: Any) -> Any:
    found = get_mode(mode)
    if not isinstance(found.linker, NumbaLinker | JAXLinker):
        return mode
    query = copy(found.provided_optimizer)
    if isinstance(query, RewriteDatabaseQuery):
        query.include = type(query.include)(t for t in query.include if t not in ("numba", "jax"))
    return Mode(KilnLinker(), query)


def pytest_configure(config: pytest.Config) -> None:
    set_default()
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    initialise, make_all = FunctionMaker.__init__, KilnLinker.make_all

    def swapping(
        maker: Any, inputs: Any, outputs: Any, mode: Any = None, *rest: Any, **more: Any
    ) -> None:
        initialise(maker, inputs, outputs, _on_kiln(mode), *rest, **more)

    def counting(*args: Any, **keywords: Any) -> Any:
        _tally.linked = True
        return make_all(*args, **keywords)

    def recording(settings: Any, node: Any, reason: str = "") -> None:
        _tally.fallbacks.add(type(getattr(node.op, "scalar_op", node.op)).__name__)

    patches.setattr(FunctionMaker, "__init__", swapping)
    patches.setattr(KilnLinker, "make_all", counting)
    patches.setattr(program, "report_fallback", recording)


def pytest_collection_finish() -> None:
    """These helpers assume the insides of the back end that they were written for."""
    if numba_tests := sys.modules.get("tests.link.numba.test_basic"):
        vars(numba_tests)["eval_python_only"] = lambda *args, **keywords: None
    if jax_tests := sys.modules.get("tests.link.jax.test_basic"):
        jax_tests.compare_jax_and_py.__kwdefaults__["must_be_device_array"] = False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: Any) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and _tally.linked and not report.skipped:
        _tally.tests["reached Kiln"] += 1
        _tally.tests["passed"] += report.passed
        _tally.tests["passed with no fallback"] += report.passed and not _tally.fallbacks
        _tally.ops.update(_tally.fallbacks)
    if call.when == "teardown":
        _tally.linked, _tally.fallbacks = False, set()
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.section("Kiln")
    terminalreporter.line(", ".join(f"{n} {what}" for what, n in _tally.tests.items()))
    for op, count in _tally.ops.most_common():
        terminalreporter.line(f"{op} fell back in {count}")
