"""Names the node that failed, and tells a failed check of a value from a fault in the model."""

from collections.abc import Iterator, Sequence

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import get_variable_trace_string
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i

from kiln.pytensor.builder import Node, Variable, rule_of

# How PyTensor's own checks of lengths begin. Its rewrites may have put a length's formula in the
# place of the shape, so their graphs do not always tell.
_OF_LENGTHS = (
    "Could not broadcast dimensions",
    "Input array shape along",
    "Shape mismatch on axis",
    "`x[i]` and `y` do not have the same shape",
)


def name_culprit(error: BaseException, nodes: Sequence[Node]) -> None:
    """Adds the failing node to an error. It is the last of `nodes`, and lies inside the others."""
    traces = [get_variable_trace_string(node.outputs[0]) for node in nodes if node.outputs]
    inside = "".join(f"\nInside: {node.op}" for node in nodes[-2::-1])
    trace = next(filter(None, reversed(traces)), "")
    error.add_note(f"Apply node that caused the error: {nodes[-1]}{inside}{trace}")


def _with_inner(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if rule := rule_of(node.op):
            yield from _with_inner(list(rule.inner(node.op)))


def _is_of_shapes(conditions: Sequence[Variable]) -> bool:
    """Whether the conditions follow from shapes alone."""
    shapes = {
        v for v in ancestors(conditions) if v.owner and isinstance(v.owner.op, Shape | Shape_i)
    }
    sources = ancestors(conditions, blockers=shapes)
    return all(v.owner or isinstance(v, Constant) for v in sources)


class ValueChecks:
    """The checks of values in a graph. A matrix that cannot be factorised has failed one too."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._errors = {
            (node.op.exc_type, node.op.msg)
            for node in _with_inner(nodes)
            if isinstance(node.op, CheckAndRaise)
            if not issubclass(node.op.exc_type, IndexError)
            if not node.op.msg.startswith(_OF_LENGTHS) and not _is_of_shapes(node.inputs[1:])
        }

    def explain(self, error: Exception) -> bool:
        # PyTensor's own linkers add lines to a message.
        text = f"{error.args[0] if error.args else ''}\n"
        return isinstance(error, np.linalg.LinAlgError) or any(
            type(error) is kind and text.startswith(f"{message}\n")
            for kind, message in self._errors
        )
