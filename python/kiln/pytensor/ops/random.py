"""Random variables.

Outside a loop NumPy draws, so that a seed gives what it does in other modes. Each generator that
enters a Scan draws one key instead, and Kiln's own streams run from that.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.utils import custom_rng_deepcopy

from kiln._library.common import check
from kiln._tracing.trace import call, current
from kiln.pytensor import laws
from kiln.pytensor.builder import (
    KEY,
    RULES,
    Builder,
    Node,
    Rule,
    Term,
    Variable,
    is_generator,
    never,
    rule_of,
    translates,
    untranslatable,
)
from kiln.pytensor.foreign import Performed
from kiln.pytensor.guest import traced
from kiln.pytensor.ops.scan import translate_scan

_NEXT_KEY = np.uint64(2**60)  # A counter that no draw or split reaches.


def _stand_in(op: Op, inputs: list[Variable], outputs: list[Variable]) -> Node:
    """A node that gives the results of another, and is no part of PyTensor's graph."""
    node = Apply(op, inputs, [])
    node.outputs = outputs
    return node


class _ForScan(Op):
    def __init__(self, scan: Node, inplace: bool = False) -> None:
        self.scan, self.inplace = scan, inplace

    def __str__(self) -> str:
        return str(self.scan.op)


class DrawKeys(_ForScan):
    """Gives a key from each generator that enters the Scan, and then those that leave it."""

    @cached_property
    def _sources(self) -> list[int]:
        entering = [*filter(is_generator, self.scan.inputs)]
        sources = self.scan.op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_outer_out"]
        leaving = (i for i, v in enumerate(self.scan.outputs) if is_generator(v))
        return [entering.index(self.scan.inputs[sources[i]]) for i in leaving]

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        generators = inputs if self.inplace else [*map(custom_rng_deepcopy, inputs)]
        keys = [np.asarray(each.integers(2**63), KEY) for each in generators]
        for cell, result in zip(cells, keys + [generators[i] for i in self._sources], strict=True):
            cell[0] = result


class KeyedScan(_ForScan):
    """Takes a key for each generator, and gives only the other results."""

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        pairs = zip(self.scan.inputs, inputs, strict=True)
        operands = [np.random.default_rng(int(x)) if is_generator(v) else x for v, x in pairs]
        for cell, result in zip(cells, self.arrays(Performed(self.scan)(operands)), strict=True):
            cell[0] = result

    def arrays(self, results: Any) -> list[Any]:
        return [x for v, x in zip(self.scan.outputs, results, strict=True) if not is_generator(v)]


@translates(KeyedScan, inner=lambda op: op.scan.op.fgraph.toposort(), folds=never, has_keys=True)
def _keyed_scan(b: Builder, node: Node, *terms: Term) -> Term:
    return tuple(node.op.arrays(translate_scan(b, node.op.scan, *terms)))


def _is_spare(generator: Variable, fgraph: Any) -> bool:
    """Whether its one user may advance it, and so save a copy that takes longer than most draws."""
    updates = getattr(fgraph, "update_mapping", None) or {}  # An inner graph has none.
    updated = [fgraph.inputs[i] for i in updates.values()]
    is_own = isinstance(generator, SharedVariable) and generator in updated
    is_new = generator.owner is not None and isinstance(generator.owner.op, RandomVariable)
    return (is_own or is_new) and len(fgraph.clients[generator]) == 1


def as_drawn(node: Node, fgraph: Any) -> list[Node]:
    """The node, or if it takes generators, what stands in for it."""
    generators = [*filter(is_generator, node.inputs)]
    are_spare = bool(generators) and all(_is_spare(v, fgraph) for v in generators)
    if isinstance(node.op, RandomVariable):
        op = copy(node.op)
        op.inplace = are_spare
        return [_stand_in(op, node.inputs, node.outputs)]
    if not (generators and isinstance(node.op, Scan) and rule_of(node.op)):
        return [node]
    if not all(can_call for _, can_call in untranslatable(node, has_keys=True)):
        return [node]
    keys, scan = [pt.scalar("key", dtype=KEY) for _ in generators], KeyedScan(node)
    waiting, leaving = iter(keys), filter(is_generator, node.outputs)
    inputs = [next(waiting) if is_generator(v) else v for v in node.inputs]
    return [
        _stand_in(DrawKeys(node, are_spare), generators, [*keys, *leaving]),
        _stand_in(scan, inputs, scan.arrays(node.outputs)),
    ]


def _rule(law: laws.Law, options: Callable[[Any], dict[str, Any]] = lambda op: {}) -> Rule:
    def translate(b: Builder, node: Node, key: Term, size: Term, *parameters: Term) -> Term:
        op, rank = node.op, node.op.batch_ndim(node)
        if size is None:
            batches = (b.call("zeros", b.shape(x)[:rank]) for x in parameters)
            shape = b.call("broadcast_arrays", *batches)[0].shape
        else:
            shape = b.call("zeros", b.sizes(size)).shape

        sized = [b.known(parameters[-1])[(0,) * rank].tolist()] if law.is_sized else []

        def draw(key: Any, *arrays: Any) -> Any:
            later, batch = call("threefry", key, _NEXT_KEY), current().wrap(shape)
            if law.refuses is not None:
                key = check(key, ~law.refuses(*arrays), f"{op.name}: a parameter is out of range")
            spread = (call("broadcast_to", x, (*batch, *x.shape[rank:])) for x in arrays)
            return later, law.draw(
                key, batch, *(arrays if law.is_lazy else spread), *sized, **options(op)
            )

        dtype = None if law.keeps_dtypes else "float64"
        others = parameters[:-1] if law.is_sized else parameters
        return traced(b, draw, key, *(b.value(term, dtype) for term in others))

    return Rule(translate, folds=never)


for _name, _law in laws.OF_PYTENSOR.items():
    RULES[getattr(basic, f"{_name}RV")] = _rule(_law)
for _name, _law in laws.OF_PYMC.items():
    RULES[f"pymc.distributions.{_name}RV"] = _rule(_law)
RULES[basic.MvNormalRV] = _rule(laws.MULTIVARIATE_NORMAL, lambda op: {"method": op.method})
RULES[basic.PermutationRV] = _rule(laws.PERMUTATION)
RULES[basic.ChoiceWithoutReplacement] = _rule(laws.CHOICE)
