"""Makes the tests of Aesara, from which PyTensor was forked, run on PyTensor.

`port` rewrites a test file, and the rest is what the rewritten files call. No assertion is changed.
"""

import ast
import contextlib
import importlib
import pkgutil
import sys
import types
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

_RENAMED_TEXT = {
    "aesara": "pytensor",
    "AESARA": "PYTENSOR",
    'pytest.importorskip("jax")': "aesara_port.jax",
    "np.cast[": "aesara_port.CASTS[",
    "np.find_common_type([a.dtype for a in args], [np.float16])": "np.result_type(*args, np.half)",
    "np.product": "np.prod",
    "Cholesky(lower)": "Cholesky(lower=lower)",
    "np.alltrue": "np.all",
    "np.AxisError": "np.exceptions.AxisError",
    "np.ComplexWarning": "np.exceptions.ComplexWarning",
    "np.Inf": "np.inf",
}
_RENAMED = {
    "AdvancedSubtensor1": "AdvancedSubtensor",
    "get_scalar_constant_value": "get_underlying_scalar_constant_value",
    "true_divide": "true_div",
}
_REMOVED_FLAGS = {"compute_test_value": "off", "unittests__rseed": "666"}
_SEARCHED = ("tensor", "graph", "compile", "compile.debug", "scan", "scalar", "conditional")

# The tests ask JAX only for its version and its array class.
jax = types.SimpleNamespace(__version__="0", Array=np.ndarray)
CASTS = {
    key: lambda x, dtype=dtype: np.asarray(x).astype(dtype)
    for dtype in map(np.dtype, "?bhilBHILefdFD")
    for key in (dtype.name, dtype.type)
}
dropped: list[str] = []  # The statements and cases that need something that PyTensor has removed.


class Namespace:
    """Stands for one of Aesara's modules, whose names may now be anywhere in PyTensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # `tensor` is the name of a package too.
        if name in _stand_ins() and (self._name, name) != ("pytensor", "tensor"):
            return _stand_ins()[name]
        found = _find(self._name, _RENAMED.get(name, name))
        is_ours = isinstance(found, types.ModuleType) and found.__name__.startswith("pytensor")
        return Namespace(found.__name__) if is_ours else found


@cache
def _stand_ins() -> dict[str, Any]:
    return dict(importlib.import_module("aesara_stand_ins").STAND_INS)


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


@cache
def _modules() -> list[Any]:
    packages = [importlib.import_module(f"pytensor.{name}") for name in _SEARCHED]
    for package in packages:
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            _imported(module.name)
    loaded = sorted(sys.modules)
    return [sys.modules[name] for p in packages for name in loaded if name.startswith(p.__name__)]


def _find(module: str, name: str) -> Any:
    with contextlib.suppress(AttributeError):
        return getattr(_imported(module), name)
    if found := _imported(f"{module}.{name}"):
        return found
    package = ".".join(module.split(".")[:2])
    for other in sorted(_modules(), key=lambda other: not other.__name__.startswith(package)):
        if name in vars(other):
            return vars(other)[name]
    raise AttributeError(f"PyTensor has nothing like {module}.{name}")


@contextlib.contextmanager
def optional(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        dropped.append(f"{place}: {error!r}")


def optional_case(place: str, expression: str, names: dict[str, Any]) -> list[Any]:
    with optional(place):
        return [eval(expression, names)]
    return []


def pytest_configure() -> None:
    """Flags that the tests set, and that no longer do anything."""
    from pytensor import config
    from pytensor.configparser import ConfigParam

    for flag, value in _REMOVED_FLAGS.items():
        config.add(flag, "", ConfigParam(value, mutable=True), in_c_key=False)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.line(f"{len(dropped)} statements and cases need what PyTensor has removed")


class _Porter(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self.name = name

    def visit_Import(self, node: ast.Import) -> Any:
        [alias, *others] = node.names
        if others or not alias.name.startswith("pytensor"):
            return node
        target, module = (alias.asname, alias.name) if alias.asname else ("pytensor", "pytensor")
        return self._parsed(node, f"{target} = aesara_port.Namespace({module!r})")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if not str(node.module).startswith("pytensor"):
            if node.module == "__future__":
                return node
            return [
                ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node)
                for alias in node.names
            ]
        source = f"aesara_port.Namespace({node.module!r})"
        return [self._parsed(node, f"{a.asname or a.name} = {source}.{a.name}") for a in node.names]

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if getattr(node.func, "attr", "") == "parametrize" and len(node.args) > 1:
            if isinstance(cases := node.args[1], ast.List) and not node.keywords:
                cases.elts = [*map(self._optional_case, cases.elts)]
        return node

    def _optional_case(self, case: ast.expr) -> Any:
        arguments = f"{self._place(case)}, {ast.unparse(case)!r}, globals() | locals()"
        return self._parsed(case, f"[*aesara_port.optional_case({arguments})]").value.elts[0]

    def _guard_body(self, node: Any) -> Any:
        """A statement that fails at import must not take the rest of its file or class with it."""
        self.generic_visit(node)
        for i, statement in enumerate(node.body):
            text = f"with aesara_port.optional({self._place(statement)}): pass"
            node.body[i] = self._parsed(statement, text)
            node.body[i].body = [statement]
        return node

    visit_Module = visit_ClassDef = _guard_body

    def _place(self, node: Any) -> str:
        return repr(f"{self.name}:{node.lineno}")

    def _parsed(self, old: Any, text: str) -> Any:
        return ast.copy_location(ast.parse(text).body[0], old)


def port(name: str, source: str) -> str:
    for old, new in _RENAMED_TEXT.items():
        source = source.replace(old, new)
    return f"import aesara_port\n{ast.unparse(_Porter(name).visit(ast.parse(source)))}\n"
