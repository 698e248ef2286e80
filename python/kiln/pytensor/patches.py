"""Every change that Kiln makes to PyTensor, PyMC and nutpie, and each use of their private parts.

Each is made only to a version that it is meant for.
"""

import copy
import copyreg
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kiln import _native

# The first version that works, and the first that is not expected to. pyproject.toml says the same.
VERSIONS = {"pytensor": ("3.3.5", "4"), "pymc": ("6.3.1", "7"), "nutpie": ("0.16.10", "1")}
_SECONDS_BETWEEN_LOOKS = 0.05


def require(package: str) -> Any:
    """Imports a package, if it has a version that Kiln works with."""
    module = importlib.import_module(package)
    least, beyond = VERSIONS[package]
    # A checkout without tags has no number to go by.
    release = re.match(r"\d+(\.\d+)+", module.__version__)
    if release and not _numbers(least) <= _numbers(release[0]) < _numbers(beyond):
        raise ImportError(
            f"Kiln does not work with {package} {module.__version__}: "
            f"pip install '{package}>={least},<{beyond}'"
        )
    return module


def _numbers(version: str) -> list[int]:
    return [*map(int, version.split("."))]


pytensor = require("pytensor")


def change_class(container: Any, kind: type) -> None:
    """Each function of a shared variable holds its container, so that cannot be replaced."""
    container.__class__ = kind


def other_references(storage: list[Any]) -> int:
    """How many hold the value beside its storage. PyTensor does not record a borrowed one."""
    return _references(storage) - _references([object()])


def _references(storage: list[Any]) -> int:
    return sys.getrefcount(storage[0])


def patch_functions(
    is_direct: Callable[[Any], bool], call: Callable[[Any, Any, Any, Any], Any]
) -> type:
    """A linker has no say in the class of its functions, and hears nothing of other linkers'.

    Each new function goes to `is_direct`. If that says so, it gets the class that this returns,
    whose calls go round PyTensor's Python. Each call of any other function, however old, becomes
    `call(PyTensor's method, function, args, keywords)`.
    """
    plain, maker = pytensor.compile.executor.Function, pytensor.compile.maker.FunctionMaker
    direct, create, call_plainly = _native.direct_subclass(plain), maker.create, plain.__call__
    copyreg.pickle(direct, copyreg.dispatch_table[plain])

    @functools.wraps(create)
    def create_for_kiln(*args: Any, **keywords: Any) -> Any:
        function = create(*args, **keywords)
        if is_direct(function) and type(function) is plain:
            function.__class__ = direct
        return function

    @functools.wraps(call_plainly)
    def call_for_kiln(function: Any, /, *args: Any, **keywords: Any) -> Any:
        return call(call_plainly, function, args, keywords)

    maker.create, plain.__call__ = create_for_kiln, call_for_kiln
    return direct


def selects(tags: set[str], stage: Any, name: str) -> bool:
    """Whether a tag selects that rewrite of a stage or, if that is a stage too, names one in it."""
    rewrite = stage[name]
    inner = getattr(rewrite, "_names", ())
    return any(tag in inner or rewrite in stage.__db__.get(tag, ()) for tag in tags)


def patch_modes(linker: type, lifted: Callable[[Any], list[str]]) -> None:
    """What a linker excludes, no mode can include. For this one, `lifted(included)` is let in."""
    mode = pytensor.compile.mode

    def set_state(original: Any, made: Any, state: Any) -> None:
        original(made, state)
        query = made._optimizer
        if isinstance(made.linker, linker) and isinstance(query, mode.RewriteDatabaseQuery):
            refused = made.provided_optimizer.exclude
            query.exclude.difference_update(t for t in lifted(query.include) if t not in refused)

    mode.Mode.__setstate__ = _wrapped(mode.Mode.__setstate__, set_state)


def after_import(package: str, action: Callable[[], None]) -> None:
    """Runs `action` once a package has been imported, which may be now, later or never."""

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
            others = [f for f in sys.meta_path if f is not self] if name == package else []
            spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
            if spec is None or spec.loader is None:
                return spec
            loader, execute = copy.copy(spec.loader), spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                action()

            vars(loader)["exec_module"], spec.loader = execute_and_act, loader
            return spec

    if package in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, Finder())


@functools.cache
def patch_pymc(linker: type, around: Callable[..., Any], by_other: Callable[..., Any]) -> None:
    """`pm.sample` picks nutpie only for two linkers, and has it compile for no other.

    It now counts `linker` as it does Numba's. A call of it becomes `around(PyMC's function, ...)`,
    and its call of a sampler other than its own becomes `by_other(PyMC's function, ...)`.
    """
    pymc = require("pymc")
    mcmc = pymc.sampling.mcmc
    sample, external = mcmc.sample, getattr(mcmc, "_sample_external_nuts", None)
    reads = inspect.unwrap(sample).__code__.co_names
    needed = {"sampler", "chains", "cores", "compile_kwargs", "nuts_kwargs", "model", "initvals"}
    is_known = {"NumbaLinker", "_sample_external_nuts"} <= set(reads) and external is not None
    if not is_known or not needed <= set(inspect.signature(external).parameters):  # type: ignore[arg-type]
        raise ImportError(f"Kiln does not know how PyMC {pymc.__version__} picks its sampler")
    mcmc.NumbaLinker |= linker
    mcmc._sample_external_nuts = _wrapped(external, by_other)
    mcmc.sample = pymc.sampling.sample = pymc.sample = _wrapped(sample, around)


def _wrapped(function: Any, wrapper: Callable[..., Any]) -> Any:
    return functools.wraps(function)(lambda *args, **options: wrapper(function, *args, **options))


@functools.cache
def patch_nutpie() -> None:
    """`pm.sample` has no way to take a compiled model, but passes keywords to nutpie's compiler."""

    def compile_model(original: Any, model: Any, *, kiln: Any = None, **options: Any) -> Any:
        if kiln is None:
            return original(model, **options)
        del options["backend"], options["var_names"]
        options.pop("initial_points", None)
        return kiln(**options)

    nutpie = require("nutpie")
    nutpie.compile_pymc_model = _wrapped(nutpie.compile_pymc_model, compile_model)


class _Sampler:
    """Stands for nutpie's running sampler, and stops waiting once `check` raises."""

    def __init__(self, sampler: Any, check: Callable[[], None]) -> None:
        self._sampler, self._check = sampler, check

    def wait(self, timeout: float | None = None) -> None:
        while True:
            try:
                self._sampler.wait(_SECONDS_BETWEEN_LOOKS if timeout is None else timeout)
                return
            except TimeoutError:
                if timeout is not None:
                    raise
            finally:
                self._check()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)


def nutpie_model(public: Any, callbacks: Any, expanded_size: int, check: Callable[[], None]) -> Any:
    """A model from nutpie's `from_pyfunc`, made to end its run when `check` raises.

    Given `callbacks` for the density and the expansion, it calls those instead of Python, unless
    nutpie has changed its private interface.
    """
    library = require("nutpie")._lib

    @dataclass(frozen=True)
    class Model(type(public)):  # type: ignore[misc]
        callbacks: Any = field(kw_only=True)

        def _make_model(self, init_mean: Any) -> Any:
            if not self.callbacks:
                return super()._make_model(init_mean)
            density, expansion = self.callbacks
            return library.PyMcModel(
                library.LogpFunc(density.log_density, density.user_data, density),
                library.ExpandFunc(
                    self.n_dim, expanded_size, expansion.expand, expansion.user_data, expansion
                ),
                self._variables,
                self.n_dim,
                self._dim_sizes,
                self._coords,
                self._make_initial_points,
                None,
            )

        def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
            if not self.callbacks:
                return _Sampler(super()._make_sampler(settings, init_mean, cores, *rest), check)
            model = self._make_model(init_mean)
            return _Sampler(library.PySampler.from_pymc(settings, cores, model, *rest), check)

    model = Model(**vars(public), callbacks=callbacks)
    try:
        model._make_model(None)
    except (AttributeError, TypeError):
        return Model(**vars(public), callbacks=None)
    return model
