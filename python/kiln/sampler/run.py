"""A run of many chains: their starts, their tuning and their draws, a window at a time."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from kiln.sampler import metric
from kiln.sampler.nuts import Point
from kiln.sampler.program import MOST_OBSERVED, Chains, Draws, Program, Rules, statistics_of

MANY_CHAINS = 32
# A call ends about this often, to move a progress bar and to lose little to an interrupt.
_SECONDS_OF_A_CALL = 0.4
BYTES_OF_A_CALL = 64 << 20  # Of its positions, unless one draw of each chain is more.
_MOST_FAILED_STARTS = 500  # In a row.
_UNKNOWN = -1e300  # A log-density that any finite one replaces.
_FIRST_STEP = 0.25
_MOST_FITTED_DRAWS = 2048
# The metric is fitted until this share of the tuning is over, each time to about the last half of
# the draws. In the rest one step size is found for all chains.
_SHARE_FOR_METRIC, _WINDOW_GROWTH, _STEP_WINDOWS = 0.8, 1.4, 8


class NoStart(RuntimeError):
    """The log-density or its gradient was never finite at the start of the group `args[0]`."""


def group_count(chains: int) -> int:
    """Many chains start in groups, each from one point, as nested R-hat needs. Chain i is in the
    group i % group_count(chains)."""
    divisors = [n for n in range(4, 17) if chains % n == 0 and chains >= max(4 * n, MANY_CHAINS)]
    return max(divisors, default=chains)


def _metric_windows(tune: int) -> list[int]:
    """Where each ends."""
    ends, end = [], _SHARE_FOR_METRIC * tune
    while end >= 3:
        ends.append(round(end))
        end = min(end / _WINDOW_GROWTH, end - 2)
    return ends[::-1]


def _latest(count: int, old: Any, new: Any) -> Any:
    """Of the draws of each chain."""
    lacking = count - new.shape[1]
    return np.hstack([old[:, -lacking:], new]) if lacking > 0 else new[:, -count:]


class Run:
    def __init__(
        self, program: Program, seed: int, threads: Executor, tell: Callable[[str], Any]
    ) -> None:
        self.program, self._threads, self._tell = program, threads, tell
        self._rng = np.random.default_rng(seed)
        self._done, self._length = 0, 4  # Draws: so far, and of the next call.

    def start(self, starts: Callable[[int, int], Any], groups: int) -> None:
        """A draw with a step size of 0 finds the log-density where the chain is."""
        count, size = self.program.chains, self.program.model.size
        self._groups = np.arange(count) % groups
        keys = self._rng.integers(2**64, size=count, dtype=np.uint64)
        positions, unknown = np.zeros((groups, size)), np.full(count, _UNKNOWN)
        rules = Rules(metric.diagonal(np.ones(size), self.program.rank), 1)
        failed, failures = np.arange(groups), 0
        while len(failed) and failures < _MOST_FAILED_STARTS:
            for group in failed:
                positions[group] = starts(int(group), int(self._rng.integers(2**30)))
            point = Point(positions[self._groups], unknown, np.zeros((count, size)))
            chains = Chains(point, np.zeros(count), keys)
            chains, _ = self.program(range(-1, 0), chains, rules, self._threads)
            tried, failed = failed, np.flatnonzero(chains.point.log_density[:groups] == _UNKNOWN)
            failures = failures + len(failed) if len(failed) == len(tried) else 0
        if len(failed):
            raise NoStart(int(failed[0]))
        self.chains = chains._replace(step=np.full(count, _FIRST_STEP))
        self.metric = metric.guessed(chains.point.gradient, self.program.rank)

    def until(self, end: int, most_depth: int, gain: float = 0.0) -> Iterator[Draws]:
        longest = max(1, BYTES_OF_A_CALL // self.chains.point.position.nbytes)
        rules = Rules(self.metric, min(most_depth, self.program.most_depth), gain)
        while self._done < end:
            numbers = range(self._done, min(self._done + min(self._length, longest), end))
            began = time.perf_counter()
            self.chains, draws = self.program(numbers, self.chains, rules, self._threads)
            rate = len(numbers) / (time.perf_counter() - began)
            self._length = max(1, min(int(rate * _SECONDS_OF_A_CALL), 4 * self._length, longest))
            self._done = numbers.stop
            yield draws

    def tune_metric(self, tune: int) -> Iterator[Draws]:
        """Each chain has a step size of its own, so none stays stuck where the others' is too long.
        While the metric is poor, a deep tree would cost much and gain little."""
        observed = min(self.program.chains, MOST_OBSERVED)
        positions = gradients = np.zeros((observed, 0, self.program.model.size))
        for window, end in enumerate(_metric_windows(tune)):
            origin, count = self.chains.point.position, end - self._done
            recalls = 0.25 * tune <= end <= 0.6 * tune and self._groups.max() + 1 < len(origin)
            moments = np.zeros((2, *origin.shape))
            kept = min(end // 2 + 2, _MOST_FITTED_DRAWS // observed)
            for draws in self.until(end, most_depth=5 + window // 2, gain=1.0 + (end < 20)):
                positions = _latest(kept, positions, draws.positions[:observed])
                gradients = _latest(kept, gradients, draws.gradients)
                for position in draws.positions.swapaxes(0, 1) if recalls else ():
                    moments += np.stack([position - origin, (position - origin) ** 2]) / count
                yield draws
            self.metric = metric.fitted(positions, gradients, self.metric)
            if recalls:
                self._recall_stragglers(moments[1] - moments[0] ** 2)

    def _recall_stragglers(self, variances: Any) -> None:
        """Of many chains, some find a spurious mode or arrive late. One whose surroundings have far
        less density than a quarter of the chains have found, and far less mass too, restarts beside
        another: of its own group if it can, so that the groups stay independent."""
        heights = self.chains.point.log_density
        masses = heights + np.log(np.maximum(variances, 1e-300)).sum(axis=1) / 2
        # The log-density of a normal varies by the root of half its size.
        margin = 20 + 6 * np.sqrt(self.program.model.size)
        is_lost = np.all([x < np.quantile(x, 0.75) - margin for x in (heights, masses)], axis=0)
        sources = np.arange(len(heights))
        for chain in np.flatnonzero(is_lost):
            mates = np.flatnonzero((self._groups == self._groups[chain]) & ~is_lost)
            sources[chain] = self._rng.choice(mates if len(mates) else np.flatnonzero(~is_lost))
        if is_lost.any():
            self._tell(
                f"{is_lost.sum()} chains lay where there is next to no mass, and were moved."
            )
        point = Point(*(each[sources] for each in self.chains.point))
        self.chains = Chains(point, self.chains.step[sources], self.chains.key)

    def tune_step(self, tune: int, target: float) -> Iterator[Draws]:
        """The rate of rejection grows about as the square of the step size."""
        step = np.median(self.chains.step)
        ends = np.unique(np.linspace(self._done, tune, _STEP_WINDOWS + 1).round().astype(int))[1:]
        for window, end in enumerate(ends):
            self.chains, rates = self.chains._replace(step=np.full_like(self.chains.step, step)), []
            for draws in self.until(end, self.program.most_depth):
                rates.append(statistics_of(draws).acceptance_rate)
                yield draws
            excess = np.clip((1 - np.hstack(rates).mean()) / (1 - target), 1 / 4, 16)
            step *= excess ** (-0.5 / max(window, 1))
        self.chains = self.chains._replace(step=np.full_like(self.chains.step, step))


def sample(
    program: Program,
    starts: Callable[[int, int], Any],
    *,
    tune: int,
    draws: int,
    seed: int,
    groups: int,
    cores: int = 1,
    target_accept: float = 0.8,
    tell: Callable[[str], Any] = print,
) -> Generator[Draws]:
    """The draws of all the chains, from the first tuning step on. No item has draws of both kinds.

    `starts(group, seed)` gives a starting point, and is asked again if that one fails.
    """
    threads = ThreadPoolExecutor(cores)
    try:
        run = Run(program, seed, threads, tell)
        run.start(starts, groups)
        yield from run.tune_metric(tune)
        yield from run.tune_step(tune, target_accept)
        yield from run.until(tune + draws, program.most_depth)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
