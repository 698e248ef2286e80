"""Sampling with Kiln's own sampler, into whose graph the model's is embedded."""

import contextlib
import functools
import logging
import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError
from pymc.progress_bar.progress import create_simple_progress

import kiln
from kiln import _native
from kiln._tracing.trace import current
from kiln.pytensor.module import Declined, Translation
from kiln.pytensor.posterior import Posterior
from kiln.pytensor.results import (
    IDATA_KEYS,
    Record,
    bytes_of_a_draw,
    data_tree,
    judge,
    recorded_shapes,
)
from kiln.sampler import run
from kiln.sampler.program import Compiled, Draws, Model, Program

# The options in `nuts`. nutpie's `maxdepth` is taken too.
_OPTIONS: dict[str, Any] = {"target_accept": 0.8, "max_treedepth": 10, "adaptation": None}
_RANKS = {"diag": 0, "low_rank": 16}
# Many chains get a low-rank metric. With more parameters, the host takes too long to fit it.
_MOST_PARAMETERS_FOR_LOW_RANK = 256
_MOST_DEPTH = 30
# For a few chains and for many, which pool more and need only forget their starts.
_TUNE, _DRAWS = (400, 200), (1000, 300)
_BYTES_OF_A_TRACE = 1 << 30  # At most, where Kiln picks its size.
# In the cycles of `Graph.work`. A model with less leaves part of a multiprocessor idle.
_WORK_OF_A_MULTIPROCESSOR = 1e6
_MOST_CHAINS_OF_A_MULTIPROCESSOR = 8

_log = logging.getLogger("pymc")


def _embedded(
    translation: Translation, size: int, excused: Sequence[str], finish: Callable[..., Any]
) -> Model:
    """`finish` gets the results, and whether the excused checks have passed."""

    def function(*arguments: Any) -> Any:
        trace = current()
        results, passed = trace.apply(trace.graph.embed, translation.graph, arguments, excused)
        return finish(*results, passed)

    data = translation.prepared([])
    return Model(function, size, translation.device, data, translation.annotate)


def _called(function: Callable[[Any], Any], posterior: Posterior, results: Any) -> Model:
    call = functools.partial(kiln.callback, function, results)
    return Model(call, posterior.size, posterior.density.device)


@contextlib.contextmanager
def _errors_of(translation: Translation | None) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError) as error:
        translated = error if translation is None else translation.translated(error)
        raise translated from translated.__cause__


def _density(posterior: Posterior, translation: Translation | None) -> Model:
    if translation is None:
        posterior.passing_point(posterior.density)
        return _called(posterior.log_density, posterior, (np.zeros(()), np.zeros(posterior.size)))
    errors, explain = translation.builder.errors, posterior.density.checks.explain
    excused = [text for text, (kind, message) in errors.items() if explain(kind(message))]
    return _embedded(
        translation,
        posterior.size,
        excused,
        lambda value, gradient, passed: (np.where(passed, value, np.nan), gradient),
    )


class _Expansion:
    """From draws to the variables of the trace, a bounded number at a time."""

    def __init__(self, posterior: Posterior, embeds: bool) -> None:
        self._posterior = posterior
        translation = posterior.expansion.translation() if embeds else None
        if translation is None or translation.builder.has_dynamic_sizes:
            translation = None
            model = _called(posterior.expand, posterior, np.zeros(posterior.expanded_size))
        else:
            with _errors_of(translation):
                model = _embedded(translation, posterior.size, [], lambda values, passed: values)

        def of_all(positions: Any, *data: Any) -> Any:
            return kiln.scan(lambda _, x: (None, model.function(x, *data)), None, positions)[1]

        self._translation = translation
        self.compiled = Compiled(of_all, (np.zeros((1, posterior.size)),), model)

    def __call__(self, draws: Draws, record: Record) -> None:
        chains, count, size = draws.positions.shape
        length = max(1, run.BYTES_OF_A_CALL // (8 * chains * self._posterior.expanded_size))
        for start in range(0, count, length):
            part = np.s_[:, start : start + length]
            with _errors_of(self._translation):
                rows = self.compiled(draws.positions[part].reshape(-1, size))
            variables = self._posterior.variables(rows.reshape(chains, -1, rows.shape[1]))
            record.add(variables, draws.statistics[part])


def _nuts_options(options: dict[str, Any]) -> dict[str, Any]:
    nuts = {{"maxdepth": "max_treedepth"}.get(k, k): v for k, v in options["nuts_kwargs"].items()}
    for argument, given, known in (
        ("nuts", nuts, _OPTIONS),
        ("compile_kwargs", options["compile_kwargs"], ["mode"]),
        ("idata_kwargs", options["idata_kwargs"] or (), IDATA_KEYS),
    ):
        if unknown := {*given} - {*known}:
            raise TypeError(
                f"Kiln's sampler does not take {', '.join(sorted(unknown))}. "
                f"In `{argument}` it takes {', '.join(sorted(known))}"
            )
    wishes, names = options["idata_kwargs"] or {}, options["var_names"]
    model = options["model"]
    if unknown := {*(names or ())} - {*model.named_vars, *(v.name for v in model.value_vars)}:
        raise ValueError(f"var_names has {', '.join(sorted(unknown))}, which the model lacks")
    if names is not None and (wishes.get("log_likelihood") or wishes.get("log_prior")):
        if lacking := [v.name for v in model.free_RVs if v.name not in names]:
            raise ValueError(f"for log-densities, var_names must include {', '.join(lacking)}")
    nuts = _OPTIONS | nuts
    if not 0 < nuts["target_accept"] < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {nuts['target_accept']}")
    if not 1 <= operator.index(nuts["max_treedepth"]) <= _MOST_DEPTH:
        raise ValueError(f"max_treedepth must be from 1 to {_MOST_DEPTH}")
    if nuts["adaptation"] not in (None, *_RANKS):
        raise ValueError(f"adaptation must be one of {[*_RANKS]}, not {nuts['adaptation']!r}")
    return nuts


class Job:
    """`options` are the arguments of PyMC's call of a sampler. Kiln picks the `chains` and `draws`
    that are not among the `given`."""

    def __init__(self, posterior: Posterior, options: dict[str, Any], given: Any) -> None:
        self.posterior, self.options, self.nuts = posterior, options, _nuts_options(options)
        self._given, self._wishes = given, options["idata_kwargs"] or {}
        self._plan(posterior.density.translation())

    def _plan(self, translation: Translation | None) -> None:
        """Without a translation, the density is called back in Python."""
        self.translation, self.chains = translation, self.options["chains"]
        vars(self).pop("program", None)
        if isinstance(starts := self.options["initvals"], Sequence):
            self.chains = len(starts) if self._given.get("chains") is None else self.chains
            if len(starts) != self.chains:
                raise ValueError(f"there are {len(starts)} initvals for {self.chains} chains")
        elif self._given.get("chains") is None:
            self._fill_device()
        self.tune, self.draws = self._lengths(is_many=bool(self.chains >= run.MANY_CHAINS))
        if min(operator.index(self.tune), operator.index(self.draws)) < 0 or self.chains < 1:
            raise ValueError("there must be a chain, and `tune` and `draws` cannot be negative")
        self.groups = self.chains if isinstance(starts, Sequence) else run.group_count(self.chains)

    def _lengths(self, is_many: bool) -> tuple[int, int]:
        tune, picks_draws = self.options["tune"], self._given.get("draws") is None
        draws = _DRAWS[is_many] if picks_draws else self.options["draws"]
        return _TUNE[is_many] if tune is None else tune, draws

    @functools.cached_property
    def program(self) -> Program:
        size = self.posterior.size
        suits_low_rank = self.chains >= run.MANY_CHAINS and size <= _MOST_PARAMETERS_FOR_LOW_RANK
        rank = min(
            _RANKS[self.nuts["adaptation"] or ("low_rank" if suits_low_rank else "diag")], size
        )
        with _errors_of(self.translation):
            model = _density(self.posterior, self.translation)
        return Program(model, self.chains, rank, self.nuts["max_treedepth"])

    def _fill_device(self) -> None:
        """A multiprocessor takes several chains of a small model in hardly more time than one."""
        device, few = self.posterior.density.device, self.chains
        if device == "cpu" or self.translation is None:
            return
        each = np.clip(
            _WORK_OF_A_MULTIPROCESSOR / max(self.translation.graph.work, 1),
            1,
            _MOST_CHAINS_OF_A_MULTIPROCESSOR,
        )
        tune, draws = self._lengths(is_many=True)
        kept = draws if self.options["discard_tuned_samples"] else tune + draws
        room = _BYTES_OF_A_TRACE // (bytes_of_a_draw(self.posterior, self._wishes) * max(kept, 1))
        chains = min(_native.multiprocessors(device) << int(math.log2(each)), room) // 4 * 4
        if chains >= run.MANY_CHAINS:
            self.chains = chains
            if not self.program.is_one_call:
                self.chains = few
                del self.program

    def run(self, compiled: Callable[[], None]) -> Any:
        try:
            return self._run(compiled)
        except Declined:  # The functions of the posterior know the way around it.
            self._plan(None)
            return self.run(compiled)
        except run.NoStart as failure:
            self.posterior.passing_point(self.posterior.density, chain=failure.args[0])
            raise SamplingError(self.posterior.start_report(failure.args[0])) from None

    def _run(self, compiled: Callable[[], None]) -> Any:
        posterior, options = self.posterior, self.options
        with ThreadPoolExecutor(1) as thread:
            compiling = thread.submit(self.program.compile)
            expand = _Expansion(posterior, embeds=self.translation is not None)
            expand.compiled.function  # noqa: B018
            compiling.result()
        compiled()
        self._tell(f"NUTS[kiln] on {posterior.density.device}: {posterior.model.free_RVs}")
        shapes = recorded_shapes(posterior, self._wishes)
        tuning = Record(shapes, self.chains, 0 if options["discard_tuned_samples"] else self.tune)
        drawn, began = Record(shapes, self.chains, self.draws), time.perf_counter()
        try:
            for is_tuning, draws in self._windows():
                if (record := tuning if is_tuning else drawn).room:
                    expand(draws, record)
        except KeyboardInterrupt:
            if not drawn.count and not tuning.count:
                raise
        attributes = {"sampling_time": time.perf_counter() - began, "tuning_steps": self.tune}
        if options["compute_convergence_checks"] and not options["quiet"]:
            judge(posterior, drawn, self.groups)
        return data_tree(posterior, tuning, drawn, self.groups, attributes, self._wishes)

    def _tell(self, news: str) -> None:
        if not self.options["quiet"]:
            _log.info(news)

    def _windows(self) -> Iterator[tuple[bool, Draws]]:
        windows = run.sample(
            self.program,
            lambda group, seed: self.posterior.start(seed, group),
            tune=self.tune,
            draws=self.draws,
            seed=int(self.options["random_seed"][0]),
            groups=self.groups,
            cores=self.options["cores"],
            target_accept=self.nuts["target_accept"],
            tell=self._tell,
        )
        bar = create_simple_progress(
            bool(self.options["progressbar"]), self.options["progressbar_theme"]
        )
        with bar, contextlib.closing(windows), _errors_of(self.translation):
            title, done = f"Sampling {self.chains} chains", 0
            task = bar.add_task(title, completed=0, total=self.tune + self.draws)
            for draws in windows:
                yield done < self.tune, draws
                done += draws.positions.shape[1]
                bar.advance(task, draws.positions.shape[1])
