"""A function that Kiln can trace, as a PyTensor op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.gradient import DisconnectedType, grad_not_implemented, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import kiln
from kiln import _native
from kiln.pytensor.builder import Builder, Node, Term, is_complex, never, translates
from kiln.pytensor.guest import GuestTrace, listed


@dataclass(frozen=True)
class _Pullback:
    """From a function's arguments and its results' cotangents to its arguments' gradients."""

    function: Callable[..., Any]
    arguments: tuple[int, ...]  # The positions of those with gradients.
    results: tuple[int, ...]  # The positions of those with cotangents.

    def __call__(self, *operands: Any) -> Any:
        count = len(operands) - len(self.results)

        def weighted(*arguments: Any) -> Any:
            results = listed(self.function(*arguments))
            pairs = zip(self.results, operands[count:], strict=True)
            return sum(np.sum(results[position] * cotangent) for position, cotangent in pairs)

        return kiln.grad(weighted, self.arguments)(*operands[:count])


class KilnOp(Op):
    __props__ = ("function", "output_types")

    def __init__(self, function: Callable[..., Any], output_types: Sequence[Any] | None) -> None:
        self.function = function
        self.output_types = None if output_types is None else tuple(output_types)

    def __str__(self) -> str:
        return f"KilnOp{{{getattr(self.function, '__name__', 'gradient')}}}"

    def __reduce__(self) -> Any:
        return KilnOp, (self.function, self.output_types)

    def make_node(self, *inputs: Any) -> Apply:
        variables = [pt.as_tensor(item) for item in inputs]
        types = self.output_types or self._traced_types(variables)
        return Apply(self, variables, [output_type() for output_type in types])

    def _traced_types(self, variables: list[Any]) -> list[Any]:
        b, values = Builder("types", _native.device_name(None)), []
        for i, variable in enumerate(variables):
            lengths = enumerate(variable.type.shape)
            shape = [b.graph.dim(f"n{i}_{axis}") if n is None else n for axis, n in lengths]
            values.append(b.graph.input(f"in{i}", np.dtype(variable.type.dtype), shape))
        try:
            results = GuestTrace(b, embeds=True).run(self.function, values)
        except (TypeError, ValueError) as error:
            error.add_note("If the function needs to know its lengths, give as_op `output_types`.")
            raise
        return [
            pt.TensorType(r.dtype.name, [n if isinstance(n, int) else None for n in r.shape])
            for r in results
        ]

    @cached_property
    def _jitted(self) -> Any:
        return self.function if isinstance(self.function, kiln.Jit) else kiln.jit(self.function)

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        # The function may write its arguments, which are not the op's to change.
        results = listed(self._jitted(*map(np.array, inputs)))
        for variable, cell, result in zip(node.outputs, output_storage, results, strict=True):
            cell[0] = np.asarray(result, variable.type.dtype)

    def do_constant_folding(self, fgraph: Any, node: Any) -> bool:
        return False  # The function may have a kernel only for the mode's device.

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if is_complex(*inputs, *outputs):
            return [
                grad_not_implemented(self, *pair, "It is complex") for pair in enumerate(inputs)
            ]
        arguments = tuple(i for i, v in enumerate(inputs) if v.type.dtype.startswith("float"))
        results = tuple(
            i
            for i, (output, cotangent) in enumerate(zip(outputs, cotangents, strict=True))
            if output.type.dtype.startswith("float")
            and not isinstance(cotangent.type, DisconnectedType)
        )
        if not results or not arguments:
            return [pt.zeros_like(v, dtype=config.floatX) for v in inputs]
        op = KilnOp(
            _Pullback(self.function, arguments, results), [inputs[i].type for i in arguments]
        )
        gradients = iter(op(*inputs, *(cotangents[i] for i in results), return_list=True))
        return [
            next(gradients) if i in arguments else grad_undefined(self, i, variable)
            for i, variable in enumerate(inputs)
        ]


def as_op(function: Callable[..., Any], output_types: Sequence[Any] | None = None) -> KilnOp:
    """An op, with a gradient, from a function of arrays that gives an array or a tuple of them.

    In Kiln's modes it joins the module of the graph around it. Other modes call it jitted.
    """
    return KilnOp(function, output_types)


@translates(KilnOp, folds=never)
def _trace(b: Builder, node: Node, *terms: Term) -> Term:
    results = GuestTrace(b, embeds=True).run(node.op.function, [*map(b.value, terms)])
    for variable, result in zip(node.outputs, results, strict=True):
        if result.ndim != variable.type.ndim:
            raise TypeError(f"{node.op} gave {result}, but its output type is {variable.type}")
    return tuple(results)
