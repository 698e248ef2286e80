"""Checks, branches, and ops that hold other ops."""

from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse, LazyIfElse
from pytensor.graph.basic import Apply
from pytensor.printing import Print
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise

from kiln.pytensor.builder import (
    Builder,
    Node,
    Term,
    as_declared,
    is_known,
    never,
    rule_of,
    translates,
)
from kiln.pytensor.ops.shapes import product


@translates(CheckAndRaise)
def _check(b: Builder, node: Node, x: Term, *conditions: Term) -> Term:
    for condition in conditions:
        x = b.check(x, condition, node.op.exc_type, node.op.msg)
    return x


@translates(Print, folds=never)
def _print(b: Builder, node: Node, x: Term) -> Term:
    def show(array: Any) -> list[Any]:
        node.op.global_fn(node.op, as_declared(node.inputs[0], np.asarray(array)))
        return [np.asarray(True)]

    b.has_callbacks = True
    [is_shown] = b.graph.callback(show, [b.value(x)], [(np.dtype(bool), ())])
    return b.call("check", b.value(x), is_shown, "Print")


@translates(OpFromGraph, inner=lambda op: op.fgraph.toposort(), folds=never)
def _inline(b: Builder, node: Node, *terms: Term) -> Term:
    return tuple(b.inline(node.op.fgraph, terms))


def _branch(b: Builder, condition: Term, if_true: Any, if_false: Any) -> Term:
    if is_known(condition):
        return tuple(if_true() if condition else if_false())
    bodies = [lambda body=body: tuple(map(b.value, body())) for body in (if_true, if_false)]
    return tuple(b.call("cond", b.value(condition, "bool"), *bodies))


@translates(IfElse, folds=never)
def _if_else(b: Builder, node: Node, condition: Term, *terms: Term) -> Term:
    """PyTensor has moved all that only one side needs into a LazyIfElse."""
    count = node.op.n_outs
    return _branch(b, condition, lambda: terms[:count], lambda: terms[count:])


@translates(
    LazyIfElse,
    inner=lambda op: [node for graph in op.inner_graphs.values() for node in graph.toposort()],
    folds=never,
)
def _lazy_if_else(b: Builder, node: Node, condition: Term, *terms: Term) -> Term:
    if_true, if_false = node.op.true_branch.fgraph, node.op.false_branch.fgraph
    return _branch(
        b, condition, lambda: b.inline(if_true, terms), lambda: b.inline(if_false, terms)
    )


def _core_node(node: Node) -> Node:
    """The node that a Blockwise applies to each block."""
    rank = node.op.batch_ndim(node)

    def core(variables: Any) -> list[Any]:
        return [TensorType(v.type.dtype, v.type.shape[rank:])() for v in variables]

    return Apply(node.op.core_op, core(node.inputs), core(node.outputs))


def _core_inner(op: Any) -> Any:
    rule = rule_of(op.core_op)
    return () if rule is None else rule.inner(op.core_op)


def _only_block(b: Builder, term: Term, rank: int) -> Term:
    """The block that all rows share, or None. If it is known it stays so, and can be a size."""
    first, is_single = (0,) * rank, b.shape(term)[:rank] == (1,) * rank
    if not is_known(term):
        return b.index(term, *first) if is_single else None
    is_whole = term.dtype.kind in "biu" and term.size > 0
    return term[*first, ...] if is_single or is_whole and (term == term[first]).all() else None


@translates(
    Blockwise, accepts=lambda op: rule_of(op.core_op) is not None, inner=_core_inner, folds=never
)
def _blockwise(b: Builder, node: Node, *terms: Term) -> Term:
    core, rank = _core_node(node), node.op.batch_ndim(node)
    terms = tuple(b.aligned(node, terms, rank))
    rule = rule_of(core.op)
    if rule is not None and rule.batched:
        return rule.translate(b, core, *terms)

    blocks = [_only_block(b, term, rank) for term in terms]
    varying = [i for i, block in enumerate(blocks) if block is None]
    batches = [b.call("zeros", b.shape(term)[:rank]) for term in terms]
    shape = b.call("broadcast_arrays", *batches)[0].shape
    if not varying:
        shared = map(b.value, b.apply(core, blocks))
        return tuple(b.call("broadcast_to", x, (*shape, *x.shape)) for x in shared)

    def as_rows(x: Any) -> Any:
        spread = b.call("broadcast_to", x, (*shape, *x.shape[rank:]))
        return b.call("reshape", spread, (product(b, shape), *x.shape[rank:]))

    def of_one(rows: Any) -> Any:
        row_of = dict(zip(varying, rows, strict=True))
        operands = [row_of.get(i, block) for i, block in enumerate(blocks)]
        return [*map(b.value, b.apply(core, operands))]

    arguments = [as_rows(b.value(terms[i])) for i in varying]
    results = b.graph.vmap(of_one, arguments, [0] * len(varying), lambda _: 0)
    return tuple(b.call("reshape", result, (*shape, *result.shape[1:])) for result in results)
