"""Fills PyTensor's profile with the times of a function's terms.

Fused kernels leave no time to any one op. So each term of the sum that a function gives, such as
each variable's part in a log-density, is compiled and timed alone.
"""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.compile import optdb
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape

from kiln.pytensor.builder import Variable, is_array

_MOST_TERMS = 48
_MOST_NAMES = 4
_SECONDS_FOR_EACH = 0.02


class Term(Op):
    """Stands for a term in the profile's tables."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return self.label

    def make_node(self) -> Apply:
        return Apply(self, [], [ps.float64()])

    def perform(self, node: Any, inputs: Any, cells: Any) -> None:
        raise NotImplementedError("a term of a profile is only a label")


def _name(variable: Variable) -> str | None:
    """PyMC's own names for totals begin with two underscores."""
    return variable.name if variable.name and not variable.name.startswith("__") else None


def _parts(variable: Variable) -> list[Variable]:
    """What a variable adds up or joins. Empty if it is a term."""
    op = variable.owner.op if variable.owner else None
    is_sum = isinstance(getattr(op, "scalar_op", None), ps.Add) and variable.type.ndim == 0
    if isinstance(op, Sum | Reshape | DimShuffle):
        [inner, *_] = variable.owner.inputs
        return _parts(inner) if _name(inner) is None else []
    if not (is_sum or isinstance(op, MakeVector | Join)):
        return []
    return [v for v in variable.owner.inputs if v.owner]


def _terms(outputs: Sequence[Variable]) -> list[Variable]:
    terms: list[Variable] = []
    waiting = [v for v in outputs if v.owner]
    while waiting:
        variable = waiting.pop(0)
        parts = [] if _name(variable) and variable not in outputs else _parts(variable)
        if parts and len(terms) + len(waiting) + len(parts) <= _MOST_TERMS:
            waiting += parts
        else:
            terms.append(variable)
    return [*dict.fromkeys(filter(is_array, terms))]


def _label(term: Variable) -> str:
    """The term's own name, or else those of the nearest variables behind it."""
    inner = term
    while _name(inner) is None and inner.owner and isinstance(inner.owner.op, Sum):
        inner = inner.owner.inputs[0]
    named = [v for v in ancestors([term]) if _name(v) and not isinstance(v, Constant)]
    names = [*dict.fromkeys(v.name for v in ancestors([term], named) if v in named)]
    listed = ", ".join(names[:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES))
    return _name(inner) or f"{term.owner.op} of {listed or 'constants'}"


def _seconds(function: Any, arguments: Sequence[Any]) -> float:
    """The least of several batches of calls, after one that compiles."""
    function(*arguments)
    best, calls, end = np.inf, 1, time.perf_counter() + _SECONDS_FOR_EACH
    while best == np.inf or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        best, calls = min(best, (time.perf_counter() - start) / calls), 2 * calls
    return best


class _KeepOutputs(GraphRewriter):
    """Runs before the rewrites that merge the terms and lose their names."""

    def apply(self, fgraph: Any) -> None:
        if getattr(fgraph, "profile", None):
            fgraph.outputs_as_written = clone_replace(fgraph.outputs)


optdb.register("kiln_keep_outputs", _KeepOutputs(), "kiln", position=-100, use_db_name_as_tag=False)


class Profiler:
    def __init__(self, maker: Any) -> None:
        self._maker = maker
        self._values: list[Any] = []
        self._times: dict[tuple[Any, Any], float] | None = None  # By graph and node, for one call.

    def observe(self, values: list[Any]) -> None:
        """The terms are timed at the arguments of the first call."""
        if self._times is None:
            self._values = values

    def add_call(self, profile: Any) -> None:
        if self._times is None:
            self._times = self._measure()
        for key, seconds in self._times.items():
            profile.apply_time[key] = profile.apply_time.get(key, 0) + seconds
            profile.apply_callcount[key] = profile.apply_callcount.get(key, 0) + 1
            profile.apply_cimpl[key[1]] = True

    def _measure(self) -> dict[tuple[Any, Any], float]:
        maker, times = self._maker, {}
        pairs = zip(maker.fgraph.inputs, self._values, strict=True)
        given = {v: x for v, x in pairs if not isinstance(v, SharedVariable)}
        options = {"profile": False, "on_unused_input": "ignore", "accept_inplace": True}
        with warnings.catch_warnings(action="ignore"):
            for term in _terms(getattr(maker.fgraph, "outputs_as_written", maker.fgraph.outputs)):
                function = pytensor.function([*given], term, maker.mode, **options)
                times[Term(_label(term)).make_node()] = _seconds(function, [*given.values()])
        graph, self._values = FunctionGraph([], [n.outputs[0] for n in times], clone=False), []
        return {(graph, node): seconds for node, seconds in times.items()}
