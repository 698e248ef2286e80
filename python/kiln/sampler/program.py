"""The module that moves chains by some draws, and the threads that call it."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import kiln
from kiln import _native
from kiln._tracing.trace import Trace
from kiln._tracing.tracer import Tracer
from kiln._trees import Tree, flatten, unflatten
from kiln.sampler import nuts
from kiln.sampler.metric import Metric, diagonal
from kiln.sampler.nuts import Point, Statistics

# A chain that tunes its own step size aims at this acceptance rate.
_OWN_TARGET = 0.8
# More chains than these would make the metric no better, so their gradients stay on the device.
MOST_OBSERVED = 64


@dataclass(frozen=True)
class Model:
    """`function(position, *data)` is traced. It gives the log-density and its gradient."""

    function: Callable[..., Any]
    size: int
    device: str = "cpu"
    data: Sequence[Any] = ()  # Arrays on that device.
    annotate: Callable[[int, str], str] | None = None  # For the errors of embedded graphs.


class Chains(NamedTuple):
    """Each array has a row for each chain."""

    point: Point
    step: Any
    key: Any


class Rules(NamedTuple):
    metric: Metric
    most_depth: int
    gain: float = 0.0  # How fast each chain tunes its own step size.


class Draws(NamedTuple):
    """Each array has the axes [chain, draw, ...]."""

    positions: Any
    gradients: Any  # Of the first MOST_OBSERVED chains.
    statistics: Any  # The last axis has the fields of Statistics.


class _Trace(Trace):
    def locate(self, position: tuple[str, int] | None = None) -> None:
        """Only what is embedded can fail, and that has origins of its own."""


class Compiled:
    """A function of trees of arrays. The first axis of its first argument has any length."""

    def __init__(self, function: Callable[..., Tree], examples: Tree, model: Model) -> None:
        self.graph, self._model = _native.Graph("sampler"), model
        self.options = _native.Options(model.device, relaxed=True)
        trace = _Trace(self.graph, Tracer, model.device, embeds=True)
        leaves, skeleton = flatten(examples)
        types = [(x.dtype, [*x.shape]) for x in (*map(np.asarray, leaves), *model.data)]
        types[0][1][0] = self.graph.dim("draws")
        inputs = trace.wrap([trace.input("in", *each) for each in types])
        with trace.activate():
            results = function(*unflatten(skeleton, inputs), *inputs[len(leaves) :])
            results, self._skeleton = flatten(results)
            for i, result in enumerate(results):
                self.graph.output(f"out{i}", trace.array(result).value)

    @functools.cached_property
    def function(self) -> _native.Function:
        return _native.compile(self.graph, self.options, self._model.annotate)

    def __call__(self, *arguments: Tree) -> Tree:
        device, arrays = self._model.device, map(np.asarray, flatten(arguments)[0])
        placed = arrays if device == "cpu" else (kiln.asarray(x, device=device) for x in arrays)
        return unflatten(self._skeleton, map(np.asarray, self.function(*placed, *self._model.data)))


def _advanced(
    model: Model, most_depth: int, numbers: Any, chains: Chains, rules: Rules, *data: Any
) -> tuple[Chains, Draws]:
    """The trips of the outer loop need nothing of each other, so a GPU gives each a warp or a block
    to itself. Under vmap all the chains' branches would become selects."""

    def of_one_chain(_: None, chain: Chains) -> tuple[None, Any]:
        def next_draw(carry: Any, number: Any) -> tuple[Any, Draws]:
            point, step, stack = carry
            key = kiln.random.fold_in(chain.key, number)
            point, stack, statistics = nuts.draw(
                density, rules.metric, point, stack, step, rules.most_depth, key
            )
            step = step * np.exp(rules.gain * (statistics.acceptance_rate - _OWN_TARGET))
            row = np.stack([np.astype(each, np.float64) for each in statistics])
            return (point, step, stack), Draws(point.position, point.gradient, row)

        first = chain.point, chain.step, nuts.new_stack(model.size, most_depth)
        (point, step, _), draws = kiln.scan(next_draw, first, numbers)
        return None, (point, step, draws)

    def density(position: Any) -> Any:
        return model.function(position, *data)

    point, step, draws = kiln.scan(of_one_chain, None, chains)[1]
    return Chains(point, step, chains.key), draws._replace(
        gradients=draws.gradients[:MOST_OBSERVED]
    )


class Program:
    """All the chains are one call if each can have a part of a GPU. Otherwise each is a call of its
    own, with the whole device at its disposal, and threads make several at once."""

    def __init__(self, model: Model, chains: int, rank: int, most_depth: int) -> None:
        self.model, self.chains, self.rank, self.most_depth = model, chains, rank, most_depth
        self.is_one_call = model.device != "cpu"
        self._compiled = self._traced(chains if self.is_one_call else 1)
        if self.is_one_call:
            rows = _native.rows_of_loops(self._compiled.graph, self._compiled.options)
            if chains not in rows:
                self.is_one_call, self._compiled = False, self._traced(1)

    def _traced(self, count: int) -> Compiled:
        vectors, numbers = np.zeros((count, self.model.size)), np.zeros(count)
        chains = Chains(Point(vectors, numbers, vectors), numbers, numbers.astype(np.uint64))
        rules = Rules(diagonal(vectors[0], self.rank), self.most_depth)
        function = functools.partial(_advanced, self.model, self.most_depth)
        return Compiled(function, (np.arange(1), chains, rules), self.model)

    def compile(self) -> _native.Function:
        return self._compiled.function

    def __call__(
        self, numbers: range, chains: Chains, rules: Rules, threads: Executor
    ) -> tuple[Chains, Draws]:
        """A draw depends on its number, and not on how the draws are divided among calls."""
        self.compile()  # Before the threads would each do so.
        call = functools.partial(self._compiled, np.array(numbers))
        if self.is_one_call or self.chains == 1:
            together: tuple[Chains, Draws] = call(chains, rules)
            return together
        leaves, skeleton = flatten(chains)
        each = (unflatten(skeleton, (x[i : i + 1] for x in leaves)) for i in range(self.chains))
        parts = [*map(flatten, threads.map(lambda chain: call(chain, rules), each))]
        joined = map(np.concatenate, zip(*(part for part, _ in parts), strict=True))
        chains, draws = unflatten(parts[0][1], joined)
        return chains, draws._replace(gradients=draws.gradients[:MOST_OBSERVED])


def statistics_of(draws: Draws) -> Statistics:
    return Statistics(*np.moveaxis(draws.statistics, -1, 0))
