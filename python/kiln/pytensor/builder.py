"""Translates PyTensor's nodes into one Kiln graph, working out at once whatever is already known.

Each variable becomes a term: a NumPy array if its elements are known, a list for a vector of sizes
of which only some are, and otherwise a Kiln value. Shapes are known, so the arithmetic that
PyTensor does on them costs nothing in a call.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT
from pytensor.xtensor.type import XTensorType

from kiln._native import Graph, Value, dtype_names

type Term = Any
type Size = Any  # An int, or an integer scalar Value.
type Node = Any
type Variable = Any

DTYPES = frozenset(dtype_names)
# Known arrays of up to this many elements are computed here, and may be specialised on.
SMALL = 64
KEY = "uint64"  # What stands for a generator inside a loop.
_LARGEST_LITERAL = 16
_TABLE_LENGTH = 64
_STRETCHED = "Runtime broadcasting not allowed: the lengths of the operands differ"


@dataclass(frozen=True)
class Rule:
    translate: Callable[..., Term]  # (builder, node, *terms) to a term, or a tuple of them.
    # The nodes that must have rules too.
    inner: Callable[[Any], Iterable[Node]] = lambda op: ()
    accepts: Callable[[Any], bool] = lambda op: True
    # Whether `perform` may be used on small known operands. Some ops could take long even so.
    folds: Callable[[Any], bool] = lambda op: True
    batched: bool = False  # Whether `translate` allows leading axes, as in a Blockwise.
    # Whether its code may refuse values that PyTensor takes, which are then left to `perform`.
    declines: Callable[[Any], bool] = lambda op: False
    has_keys: bool = False  # Whether the generators of the inner nodes are keys of Kiln's.


# By class, or by full name where importing the class would be a burden.
RULES: dict[type | str, Rule] = {}


def never(op: Any) -> bool:
    return False


def always(op: Any) -> bool:
    return True


def translates[F: Callable[..., Term]](*classes: type | str, **traits: Any) -> Callable[[F], F]:
    def register(translate: F) -> F:
        RULES.update(dict.fromkeys(classes, Rule(translate, **traits)))
        return translate

    return register


def rule_of(op: Any) -> Rule | None:
    """A subclass inherits a rule unless it computes in a way of its own."""
    for cls in type(op).__mro__:
        if rule := RULES.get(cls) or RULES.get(f"{cls.__module__}.{cls.__name__}"):
            return rule if rule.accepts(op) else None
        if not {"perform", "impl", "make_thunk"}.isdisjoint(vars(cls)):
            break
    return None


def is_dense(variable: Variable) -> bool:
    """Whether its values are ndarrays. A sparse matrix has a TensorType with a format."""
    kind = variable.type
    return isinstance(kind, TensorType | XTensorType) and not hasattr(kind, "format")


def is_array(variable: Variable) -> bool:
    is_held = is_dense(variable) or isinstance(variable.type, ScalarType)
    return is_held and variable.type.dtype in DTYPES


def is_whole(variable: Variable) -> bool:
    return np.dtype(variable.type.dtype).kind in "biu"


def is_complex(*variables: Variable) -> bool:
    return any(v.type.dtype.startswith("complex") for v in variables)


def is_generator(variable: Variable) -> bool:
    return isinstance(variable.type, RandomType)


def untranslatable(node: Node, has_keys: bool = False) -> Iterator[tuple[Node, bool]]:
    """The node itself, or those inside it, that Kiln has no way to compute.

    With each comes whether a module can call it: if it makes arrays from arrays and constants.
    """
    rule = rule_of(node.op)
    if rule is not None:
        for inner in rule.inner(node.op):
            yield from untranslatable(inner, has_keys or rule.has_keys)
    others = [
        v
        for v in (*node.inputs, *node.outputs)
        if not is_array(v) and not (has_keys and is_generator(v))
    ]
    if rule is None:
        is_plain = not any(map(is_generator, node.inputs)) or isinstance(node.op, RandomVariable)
        yield node, is_plain and bool(node.outputs) and all(isinstance(v, Constant) for v in others)
    elif not all(isinstance(v.type, NoneTypeT) and v in node.inputs for v in others):
        yield node, False


def is_known(term: Term) -> bool:
    return isinstance(term, np.ndarray)


def is_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_same_size(one: Size, other: Size) -> bool:
    """Whether that is known before the call."""
    if is_static(one) or is_static(other):
        return is_static(one, other) and one == other
    return bool(one.same_size(other))


def as_declared(variable: Variable, array: Any) -> Any:
    """PyTensor holds a value of ScalarType as a NumPy scalar."""
    is_boxed = isinstance(variable.type, ScalarType) and isinstance(array, np.ndarray)
    return array[()] if is_boxed else array


def _without_repeats(array: Any) -> Any:
    """The least part of an array that broadcasts to it."""
    for axis in range(array.ndim):
        bits = np.moveaxis(array, axis, 0).view(
            "V16" if array.itemsize == 16 else f"u{array.itemsize}"
        )
        if len(bits) > 1 and np.array_equal(bits[0], bits[-1]) and (bits == bits[0]).all():
            array = np.take(array, [0], axis)
    return array


def _content_key(dense: Any) -> Any:
    return dense.dtype, dense.shape, hashlib.sha256(dense).digest()


class Builder:
    def __init__(self, name: str, device: str, callbacks: Any = None) -> None:
        """`callbacks` translates the nodes that have no rule; see foreign.py."""
        self.graph, self.device, self.callbacks = Graph(name), device, callbacks
        self.guesses: set[Any] = set()  # The callbacks whose shapes are not certain.
        self.has_callbacks = False
        self.call: Callable[..., Any] = self.graph.call
        self.operator: Callable[..., Any] = self.graph.operator
        self.constants: list[Any] = []  # The arguments that follow those of the caller.
        self.origins: list[Sequence[Node]] = []  # Each is a node, after those that enclose it.
        self.errors: dict[str, tuple[type[Exception], str]] = {}  # By the text of their checks.
        self.has_dynamic_sizes = False
        self._enclosing: list[Node] = []
        # A value made inside a body cannot leave it, so of values these hold only inputs.
        self._parts: dict[int, tuple[Any, Any]] = {}  # Each constant, and it without repeats.
        self._inputs: dict[int, tuple[Value, bool]] = {}  # By the identity of a part.
        self._contents: dict[Any, Value] = {}
        self._matrices: set[Any] = set()  # The dtypes and shapes among those.
        self._slots: dict[Any, dict[float, int]] = {}  # By dtype, the places of scalars in tables.
        self._tables: dict[tuple[Any, int], tuple[Any, Value]] = {}

    def value(self, term: Term, dtype: Any = None) -> Any:
        if isinstance(term, list):
            term = self.call("stack", [self.value(item, "int64") for item in term])
        elif not isinstance(term, Value):
            term = self._constant(np.asarray(term))
        if dtype is None and not term.is_weak:
            return term
        return self.call("astype", term, np.dtype(term.dtype if dtype is None else dtype))

    def _constant(self, array: Any) -> Any:
        """Data become arguments, so that the module suits any other data of their shape."""
        if array.size == 0:
            return self.graph.value(array)
        if id(array) not in self._parts:
            self._parts[id(array)] = array, _without_repeats(array)
        part = self._parts[id(array)][1]
        if part.size == 1:
            value = self._scalar(part.reshape(()))
        elif part.dtype.kind in "iu" and np.array_equal(part.ravel(), np.arange(part.size)):
            value = self.call("arange", part.size, dtype=part.dtype)
            value = self.call("reshape", value, part.shape)
        else:
            if id(part) not in self._inputs:
                self._inputs[id(part)] = self._stored(np.squeeze(part))
            value, is_transposed = self._inputs[id(part)]
            value = self.call("transpose", value) if is_transposed else value
            value = self.call("reshape", value, part.shape)
        return self.call("broadcast_to", value, array.shape)

    def _stored(self, array: Any) -> tuple[Value, bool]:
        """An argument that holds the array, and whether it is the transpose.

        PyTensor makes each view of a constant a new constant. Only if a matrix and its transpose
        are one argument can one pass over it serve both a product and its gradient.
        """
        dense = np.ascontiguousarray(array)
        key = _content_key(dense)
        if key not in self._contents:
            if (array.dtype, array.T.shape) in self._matrices:
                transpose = self._contents.get(_content_key(np.ascontiguousarray(array.T)))
                if transpose is not None:
                    return transpose, True
            self._contents[key] = self.argument(dense)
            if array.ndim > 1:
                self._matrices.add((array.dtype, array.shape))
        return self._contents[key], False

    def _scalar(self, number: Any) -> Any:
        """A float may be a statistic of the data, unless it is one that passes can make use of."""
        is_float = number.dtype.kind == "f" and np.isfinite(number)
        if not is_float or (abs(number) <= _LARGEST_LITERAL and number % 0.5 == 0):
            return self.graph.value(number)
        slots = self._slots.setdefault(number.dtype, {})
        page, slot = divmod(slots.setdefault(number.item(), len(slots)), _TABLE_LENGTH)
        if (number.dtype, page) not in self._tables:
            table = np.zeros(_TABLE_LENGTH, number.dtype)
            self._tables[number.dtype, page] = table, self.argument(table)
        table, value = self._tables[number.dtype, page]
        table[slot] = number
        return self.graph.index(value, slot)

    def argument(self, array: Any) -> Any:
        self.constants.append(array)
        return self.graph.input(f"constant{len(self.constants)}", array.dtype, array.shape)

    def shape(self, term: Term) -> tuple[Size, ...]:
        return (len(term),) if isinstance(term, list) else tuple(term.shape)

    def size(self, term: Term) -> Size:
        """An integer scalar, as an int if it is known."""
        return int(term) if is_known(term) else term

    def sizes(self, term: Term) -> list[Size]:
        """The same for each element of a vector."""
        if isinstance(term, Value):
            return [self.graph.index(term, i) for i in range(self.number(term.shape[0]))]
        return [item if isinstance(item, Value) else int(item) for item in term]

    def known(self, term: Term) -> Any:
        """An array that a rule cannot do without. Failing here gets the graph specialised on it."""
        if isinstance(term, Value | list):
            raise NotImplementedError("a size or an option is known only at run time")
        return np.asarray(term)

    def number(self, term: Term) -> Any:
        return self.known(term).item()

    def arithmetic(self, symbol: str, left: Size, right: Size) -> Size:
        """One of + - * // on sizes."""
        result = self.operator(symbol, left, right)
        return result.constant if is_static(left, right) else result

    def index(self, term: Term, *index: Any) -> Any:
        return self.graph.index(self.value(term), index)

    def check(self, term: Term, condition: Any, error: type[Exception], message: str) -> Term:
        if not isinstance(condition, Value):
            if not np.all(condition):
                raise error(message)
            return term
        text = f"{error.__name__}: {message}"
        self.errors[text] = error, message
        return self.call("check", self.value(term), condition, text)

    def unstretched(self, variable: Variable, term: Term, shape: Sequence[Size]) -> Term:
        """Only a length of 1 that is part of a variable's type may broadcast to `shape`."""
        axes = zip(variable.type.shape[::-1], self.shape(term)[::-1], shape[::-1], strict=False)
        for declared, have, want in axes:
            if declared == 1 or want is None:
                continue
            fits = is_same_size(have, want)
            if not fits and not is_static(have, want):
                fits = self.operator("==", have, want)
            term = self.check(term, fits, ValueError, _STRETCHED)
        return term

    def aligned(self, node: Node, terms: Sequence[Term], rank: int) -> list[Term]:
        """The operands of a node that broadcasts their first `rank` axes."""
        common: list[Size] = [None] * rank
        for variable, term in zip(node.inputs, terms, strict=True):
            for axis, length in enumerate(self.shape(term)[:rank]):
                if variable.type.shape[axis] != 1 and not is_static(common[axis]):
                    common[axis] = length
        return [
            self.unstretched(variable, term, common + [None] * (variable.type.ndim - rank))
            for variable, term in zip(node.inputs, terms, strict=True)
        ]

    def apply(self, node: Node, terms: Sequence[Term]) -> list[Term]:
        rule = rule_of(node.op)
        if rule is None or node in self.callbacks.declined:
            rule = Rule(self.callbacks.translate, folds=never)
        are_small = all(term is None or is_known(term) and term.size <= SMALL for term in terms)
        if are_small and rule.folds(node.op):
            return self._fold(node, terms)
        self._enclosing.append(node)
        outer_origin, self.graph.origin = self.graph.origin, len(self.origins)
        self.origins.append(tuple(self._enclosing))
        try:
            results = rule.translate(self, node, *terms)
            results = results if isinstance(results, tuple) else (results,)
            return [self._typed(*pair) for pair in zip(node.outputs, results, strict=True)]
        finally:
            self._enclosing.pop()
            self.graph.origin = outer_origin

    def _fold(self, node: Node, terms: Sequence[Term]) -> list[Term]:
        operands = [
            as_declared(variable, None if term is None else term.copy())
            for variable, term in zip(node.inputs, terms, strict=True)
        ]
        cells = [[None] for _ in node.outputs]
        with np.errstate(all="ignore"):
            node.op.perform(node, operands, cells)
        return [
            np.asarray(cell[0], v.type.dtype) for v, cell in zip(node.outputs, cells, strict=True)
        ]

    def _typed(self, variable: Variable, term: Term) -> Term:
        dtype = KEY if is_generator(variable) else variable.type.dtype
        if isinstance(term, list):
            if dtype == "int64" and not is_static(*term):
                return term
            term = np.array(term) if is_static(*term) else self.value(term)
        if not isinstance(term, Value):
            return np.asarray(term).astype(dtype, copy=False)
        self.has_dynamic_sizes |= not is_static(*term.shape)
        return term if term.dtype == dtype else self.value(term, dtype)

    def operands(self, variables: Iterable[Variable], terms: dict[Variable, Term]) -> list[Term]:
        """The terms of variables, which are constants or else in `terms`."""
        return [
            terms[v] if not isinstance(v, Constant) else np.asarray(v.data) if is_array(v) else None
            for v in variables
        ]

    def inline(self, fgraph: Any, arguments: Sequence[Term]) -> list[Term]:
        terms = dict(zip(fgraph.inputs, arguments, strict=True))
        for node in fgraph.toposort():
            results = self.apply(node, self.operands(node.inputs, terms))
            terms.update(zip(node.outputs, results, strict=True))
        return self.operands(fgraph.outputs, terms)
