"""Scalar ops, and Elemwise, which applies one to arrays. A scalar op's rule takes either."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar.basic as basic
import pytensor.scalar.math as special
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.elemwise import Elemwise

from kiln._library.common import as_array
from kiln._library.loops import for_each_element, repeat_while
from kiln._native import Value
from kiln._tracing.trace import current
from kiln.pytensor.builder import (
    RULES,
    Builder,
    Node,
    Rule,
    Term,
    is_complex,
    never,
    rule_of,
    translates,
)
from kiln.pytensor.guest import traced

# Kiln's name for each op that works in the dtype of its result.
_FUNCTIONS = {
    basic: "Add:add Sub:subtract Mul:multiply TrueDiv:divide IntDiv:floor_divide Mod:remainder "
    "Pow:power Neg:negative Abs:abs Sign:sign Sqr:square Sqrt:sqrt Reciprocal:reciprocal "
    "Maximum:maximum Minimum:minimum Ceil:ceil Floor:floor Trunc:trunc RoundHalfToEven:rint "
    "AND:bitwise_and OR:bitwise_or XOR:bitwise_xor Invert:invert Exp:exp Exp2:exp2 Expm1:expm1 "
    "Log:log Log2:log2 Log10:log10 Log1p:log1p Sin:sin Cos:cos Tan:tan ArcSin:arcsin "
    "ArcCos:arccos ArcTan:arctan ArcTan2:arctan2 Sinh:sinh Cosh:cosh Tanh:tanh ArcSinh:arcsinh "
    "ArcCosh:arccosh ArcTanh:arctanh",
    special: "Erfc:erfc Erfcx:erfcx Erfinv:erfinv GammaLn:gammaln TriGamma:trigamma I0:i0 I1:i1 "
    "Sigmoid:expit Softplus:softplus Log1mexp:log1mexp GammaInc:gammainc GammaIncC:gammaincc "
    "BetaInc:betainc",
}
_ASSOCIATIVE = {"add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"}
# These work in the dtype that NumPy would promote their operands to.
_PREDICATES = {
    basic.LT: "less",
    basic.LE: "less_equal",
    basic.GT: "greater",
    basic.GE: "greater_equal",
    basic.EQ: "equal",
    basic.NEQ: "not_equal",
    basic.IsNan: "isnan",
    basic.IsInf: "isinf",
}
_SIZE_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//"}


def _in_result_dtype(b: Builder, node: Node, *terms: Term) -> list[Any]:
    """But `abs`, which makes reals of complex numbers, takes those as they are."""
    if is_complex(*node.inputs[-len(terms) :]) and not is_complex(node.outputs[0]):
        return [*map(b.value, terms)]
    return [b.value(term, node.outputs[0].type.dtype) for term in terms]


def _are_one_size(terms: Sequence[Term]) -> bool:
    """PyTensor compares lengths to broadcast. Left to the call, that would make a new length."""
    are_dynamic = all(isinstance(term, Value) and term.constant is None for term in terms)
    return are_dynamic and all(term.same_size(terms[0]) for term in terms)


def function_rule(name: str) -> Callable[..., Term]:
    def translate(b: Builder, node: Node, *terms: Term) -> Term:
        if name in ("maximum", "minimum") and _are_one_size(terms):
            return terms[0]
        if name in _SIZE_OPERATORS and node.outputs[0].type.dtype == "int64":
            sizes = [b.size(term) for term in terms if not b.shape(term)]
            if len(sizes) == len(terms) and all(isinstance(s, int) or s.is_size for s in sizes):
                return reduce(lambda x, y: b.arithmetic(_SIZE_OPERATORS[name], x, y), sizes)
        operands = _in_result_dtype(b, node, *terms)
        if name in _ASSOCIATIVE:
            return reduce(lambda x, y: b.graph.pointwise(name, x, y), operands)
        return b.graph.pointwise(name, *operands)

    return translate


def _predicate_rule(name: str) -> Callable[..., Term]:
    def translate(b: Builder, node: Node, *terms: Term) -> Term:
        if _are_one_size(terms):
            return np.asarray(name in ("equal", "less_equal", "greater_equal"))
        return b.graph.pointwise(name, *map(b.value, terms))

    return translate


for _module, _rows in _FUNCTIONS.items():
    for _op, _name in (row.split(":") for row in _rows.split()):
        RULES[getattr(_module, _op)] = Rule(function_rule(_name))
for _name in ("I0e", "I1e"):
    RULES[f"pymc.distributions.dist_math.{_name}"] = Rule(function_rule(_name.lower()))
RULES.update({op: Rule(_predicate_rule(name)) for op, name in _PREDICATES.items()})


def broadcast(b: Builder, *terms: Term) -> tuple[Any, ...]:
    return tuple(b.call("broadcast_arrays", *map(b.value, terms)))


@translates(basic.Cast, basic.Identity)
def _identity(b: Builder, node: Node, x: Term) -> Term:
    return x


def _part_rule(name: str) -> Rule:
    return Rule(lambda b, node, x: b.call(name, b.value(x)))


RULES.update({op: _part_rule(op.__name__.lower()) for op in (basic.Real, basic.Imag, basic.Conj)})
if hasattr(basic, "Angle"):  # Up to PyTensor 3.3.
    RULES[basic.Angle] = _part_rule("angle")


@translates(basic.Complex)
def _complex(b: Builder, node: Node, *parts: Term) -> Term:
    dtype = np.finfo(node.outputs[0].type.dtype).dtype
    return b.call("complex", *(b.value(part, dtype) for part in parts))


@translates(basic.Second)
def _second(b: Builder, node: Node, model: Term, x: Term) -> Term:
    return broadcast(b, model, x)[1]


@translates(basic.Switch)
def _switch(b: Builder, node: Node, condition: Term, x: Term, y: Term) -> Term:
    return b.call("where", b.value(condition, "bool"), *_in_result_dtype(b, node, x, y))


@translates(basic.Clip)
def _clip(b: Builder, node: Node, *terms: Term) -> Term:
    """Unlike NumPy's, the lower bound wins where the two cross."""
    x, low, high = _in_result_dtype(b, node, *terms)
    capped = b.call("where", b.operator(">", x, high), high, x)
    return b.call("where", b.operator("<", x, low), low, capped)


@translates(basic.RoundHalfAwayFromZero)
def _round_away(b: Builder, node: Node, x: Term) -> Term:
    x = b.value(x)
    whole = b.call("trunc", x)
    goes_out = b.operator(">=", b.call("abs", b.operator("-", x, whole)), 0.5)
    return b.call("where", goes_out, b.operator("+", whole, b.call("sign", x)), whole)


def _inner_nodes(op: Any) -> Any:
    return op.fgraph.toposort()


@translates(basic.Composite, inner=_inner_nodes, folds=never)
def _composite(b: Builder, node: Node, *terms: Term) -> Term:
    results = b.inline(getattr(node.op, "scalar_op", node.op).fgraph, [*map(b.value, terms)])
    return broadcast(b, *results, *terms)[: len(results)]


@translates(ScalarLoop, inner=_inner_nodes, folds=never)
def _scalar_loop(b: Builder, node: Node, *terms: Term) -> Term:
    """Each element has a loop of its own."""
    op = getattr(node.op, "scalar_op", node.op)
    count = len(op.fgraph.outputs) - op.is_while

    @for_each_element
    def run(steps: Any, *operands: Any) -> Any:
        def advance(_: Any, state: Any) -> Any:
            new = b.inline(op.fgraph, [x.value for x in (*state[:count], *operands[count:])])
            pairs = zip([*new, np.False_], state, strict=False)
            return current().wrap(tuple(b.value(after, before.dtype) for after, before in pairs))

        start = *operands[:count], as_array(False)
        return repeat_while(lambda state: ~state[-1], advance, start, steps)[: len(node.outputs)]

    steps = b.value(terms[0])
    if not op.is_while:
        message = "ScalarLoop does not have a termination condition."
        steps = b.check(steps, b.operator(">=", steps, 0), ValueError, message)
    return traced(b, run, steps, *terms[1:])


def _scalar_rule(op: Any) -> Rule:
    rule = rule_of(op.scalar_op)
    assert rule is not None
    return rule


@translates(
    Elemwise,
    accepts=lambda op: rule_of(op.scalar_op) is not None,
    inner=lambda op: _scalar_rule(op).inner(op.scalar_op),
    folds=lambda op: _scalar_rule(op).folds(op.scalar_op),
    declines=lambda op: _scalar_rule(op).declines(op.scalar_op),
)
def _elemwise(b: Builder, node: Node, *terms: Term) -> Term:
    operands = b.aligned(node, terms, node.outputs[0].type.ndim)
    return _scalar_rule(node.op).translate(b, node, *operands)
