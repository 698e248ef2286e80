"""A pytest plugin that points PyTensor's own tests at Kiln. In a checkout of PyTensor:

    pytest -p kiln.pytensor.plugin -o addopts= tests/link/numba tests/scan

Kiln becomes the default mode, and takes the place of Numba and JAX. Python modes stay as they are,
since the tests compare with them.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Generator
from copy import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pytensor
import pytest
from pytensor.compile.maker import FunctionMaker
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.jax.linker import JAXLinker
from pytensor.link.numba.linker import NumbaLinker
from pytensor.link.vm import VMLinker

from kiln.pytensor import runner
from kiln.pytensor.linker import KilnLinker


@dataclass
class _Outcome:
    error: str = ""  # If the test failed, the class of the error and its lines in the tests.
    fallbacks: list[str] = field(default_factory=list)
    has_other_types: bool = False  # Complex, sparse, random or a typed list.


class _ControlLinker(VMLinker):
    """PyTensor's Python back end, where Kiln would be."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"use_cloop": False, "c_thunks": False})


class _Recorder:
    def __init__(self, linker: Any) -> None:
        self.linker = linker
        self.current: _Outcome | None = None  # None until the test reaches the linker.
        self.outcomes: dict[str, _Outcome] = {}

    def install(self, patches: pytest.MonkeyPatch) -> None:
        initialise, make_all = FunctionMaker.__init__, self.linker.make_all

        def swapping(
            maker: Any, inputs: Any, outputs: Any, mode: Any = None, *rest: Any, **more: Any
        ) -> None:
            initialise(maker, inputs, outputs, self._swapped(mode), *rest, **more)

        def counting(linker: Any, *args: Any, **keywords: Any) -> Any:
            self._reach(linker.fgraph)
            return make_all(linker, *args, **keywords)

        patches.setattr(FunctionMaker, "__init__", swapping)
        patches.setattr(self.linker, "make_all", counting)
        patches.setattr(runner, "report_fallback", self._fall_back)
        pytensor.config.mode = Mode(self.linker(), RewriteDatabaseQuery(include=["fast_run"]))

    def _swapped(self, mode: Any) -> Any:
        found = get_mode(mode)
        if not isinstance(found.linker, NumbaLinker | JAXLinker):
            return mode
        query = copy(found.provided_optimizer)
        if isinstance(query, RewriteDatabaseQuery):
            tags = [tag for tag in query.include if tag not in ("numba", "jax")]
            query.include = type(query.include)(tags)
        return Mode(self.linker(), query)

    def _reach(self, fgraph: Any) -> None:
        self.current = self.current or _Outcome()
        types = {
            f"{type(v.type).__name__} {getattr(v.type, 'dtype', '')}" for v in fgraph.variables
        }
        if re.search("complex|Sparse|Random|TypedList", " ".join(types)):
            self.current.has_other_types = True

    def _fall_back(self, settings: Any, node: Any, reason: str = "") -> None:
        self.current = self.current or _Outcome()
        name = type(getattr(node.op, "scalar_op", node.op)).__name__
        name = "float16" if "float16" in reason else name
        self.current.fallbacks = sorted({*self.current.fallbacks, name})

    def pytest_collection_finish(self) -> None:
        """These helpers assume the insides of the back end that they were written for."""
        if numba_tests := sys.modules.get("tests.link.numba.test_basic"):
            vars(numba_tests)["eval_python_only"] = lambda *args, **keywords: None
        if jax_tests := sys.modules.get("tests.link.jax.test_basic"):
            defaults = jax_tests.compare_jax_and_py.__kwdefaults__ or {}
            defaults["must_be_device_array"] = False
        if jax_draws := sys.modules.get("tests.link.jax.test_random"):
            vars(jax_draws)["compile_random_function"] = pytensor.function

    def pytest_runtest_logstart(self) -> None:
        self.current = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if call.when != "call" or report.skipped:
            return report
        outcome = self.current or _Outcome()
        if report.failed and call.excinfo is None:
            outcome.error = "passed, though marked to fail"
        elif report.failed:
            tests = item.config.rootpath / "tests"
            entries = [e for e in call.excinfo.traceback if Path(e.path).is_relative_to(tests)]
            places = [f"{Path(entry.path).name}:{entry.lineno + 1}" for entry in entries]
            outcome.error = " at ".join([call.excinfo.typename, *places[::-1]])
        if self.current or self.linker is _ControlLinker:
            self.outcomes[item.nodeid] = outcome
        return report

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if path := config.getoption("kiln_results"):
            path.write_text(json.dumps({name: asdict(o) for name, o in self.outcomes.items()}))
            return
        passed = [outcome for outcome in self.outcomes.values() if not outcome.error]
        compiled = sum(not outcome.fallbacks for outcome in passed)
        terminalreporter.section("Kiln")
        terminalreporter.line(
            f"{len(self.outcomes)} reached Kiln, {len(passed)} passed, "
            f"{compiled} passed with no fallback"
        )
        ops = Counter(op for outcome in self.outcomes.values() for op in outcome.fallbacks)
        for op, count in ops.most_common():
            terminalreporter.line(f"{op} fell back in {count}")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kiln-results", type=Path, help="write each test's outcome here, as JSON")
    text = "put PyTensor's Python back end where Kiln would be, to see what fails anyway"
    parser.addoption("--kiln-control", action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    recorder = _Recorder(_ControlLinker if config.getoption("kiln_control") else KilnLinker)
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    recorder.install(patches)
    config.pluginmanager.register(recorder)
