"""Functions with a derivative of their own, as in JAX."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from kiln._imperative.calls import callee
from kiln._jit.pickling import found_by_name
from kiln._native import Value
from kiln._tracing.control import without_writes
from kiln._tracing.gradients import directions
from kiln._tracing.refusals import TracingError
from kiln._tracing.trace import Traced, active, current
from kiln._trees import Tree, flatten, unflatten

Function = Callable[..., Any]

_CUSTOM = "a function with a custom gradient"


class _Call:
    """One use of such a function. The graph keeps this, so this must not keep the graph."""

    def __init__(self, owner: "_WithRule", fixed: dict[int, Any], tree: tuple[Tree, ...]) -> None:
        self._owner = owner
        self.fixed = fixed
        leaves, self.skeleton = flatten(tree)
        self._are_weak = [current().array(leaf).value.is_weak for leaf in leaves]
        self.result_skeleton: Tree = None

    def varying(self, values: list[Value]) -> Any:
        """The arguments that are not fixed, or their tangents."""
        pairs = zip(values, self._are_weak, strict=True)
        own = [value.weakened() if is_weak else value for value, is_weak in pairs]
        return unflatten(self.skeleton, current().wrap(own))

    def arguments(self, values: list[Value]) -> list[Any]:
        args = list(self.varying(values))
        for position in sorted(self.fixed):
            args.insert(position, self.fixed[position])
        return args

    def forward(self, values: list[Value]) -> Any:
        arguments = self.arguments(values)

        def run() -> list[Value]:
            results, self.result_skeleton = flatten(callee(self._owner._function)(*arguments))
            return [current().array(result).value for result in results]

        return without_writes(_CUSTOM, run)

    def derive(self, values: list[Value], seeds: list[Value]) -> Any:
        def run() -> list[Value]:
            return list(map(current().lower, self._owner._derive(self, values, seeds)))

        return tuple(without_writes(_CUSTOM, run))


class _WithRule:
    _kind: str  # The graph's method that adds one.

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function = fun
        self._fixed = tuple(nondiff_argnums)
        self._rules: tuple[Function, ...] = ()

    def _derive(self, call: _Call, values: list[Value], seeds: list[Value]) -> list[Any]:
        raise NotImplementedError

    def __call__(self, *args: Any, **keywords: Any) -> Tree:
        trace = active()
        if trace is None:
            return self._function(*args, **keywords)
        if keywords or self._fixed:
            bound = inspect.signature(self._function).bind(*args, **keywords)
            bound.apply_defaults()
            args = bound.args
        fixed = {position: args[position] for position in self._fixed}
        if any(isinstance(leaf, Traced) for leaf in flatten(list(fixed.values()))[0]):
            raise TracingError("nondiff_argnums is for Python values: let the rule ignore an array")
        tree = tuple(x for i, x in enumerate(args) if i not in fixed)
        call = _Call(self, fixed, tree)
        add = getattr(trace.graph, self._kind)
        results = trace.apply(add, call.forward, call.derive, tuple(flatten(tree)[0]))
        return unflatten(call.result_skeleton, results)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A script's functions cannot be imported elsewhere, so cloudpickle takes those by value.
        if self.__module__ != "__main__" and found_by_name(self) is self:
            return vars(self)["__qualname__"]
        return super().__reduce_ex__(protocol)


class custom_vjp(_WithRule):
    """A function with a gradient of its own: decorate it, then call `defvjp`."""

    __module__ = "kiln"
    _kind = "custom_vjp"

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives (result, residuals), and `bwd(residuals, cotangent)` a tuple with a
        cotangent, or None, for each argument. Those of nondiff_argnums go first to `bwd` instead.
        """
        self._rules = fwd, bwd

    def _derive(self, call: _Call, values: list[Value], seeds: list[Value]) -> list[Any]:
        if not self._rules:
            raise TypeError("a kiln.custom_vjp function has no gradient until defvjp is called")
        fwd, bwd = map(callee, self._rules)
        _, residuals = fwd(*call.arguments(values))
        cotangent = unflatten(call.result_skeleton, current().wrap(seeds))
        pulled = bwd(*call.fixed.values(), residuals, cotangent)
        if not isinstance(pulled, tuple | list) or len(pulled) != len(call.skeleton):
            raise TypeError(
                f"bwd must return a tuple of {len(call.skeleton)}: one for each argument"
            )
        rule = "a cotangent must have the structure of its argument"
        return directions(call.skeleton, pulled, rule)


class custom_jvp(_WithRule):
    """A function with a derivative of its own: decorate it, then call `defjvp` or `defjvps`."""

    __module__ = "kiln"
    _kind = "custom_jvp"

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(primals, tangents)` gives (result, tangent), and must be linear in the tangents.
        The arguments of nondiff_argnums go before those two.
        """
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, None or a function (tangent, result, *primals) that gives its term."""
        if self._fixed:
            raise TypeError("defjvps cannot be used with nondiff_argnums: use defjvp")

        def jvp(primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
            result = self(*primals)
            pairs = zip(jvps, tangents, strict=True)
            terms = [
                flatten(callee(rule)(tangent, result, *primals))[0]
                for rule, tangent in pairs
                if rule
            ]
            totals = [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)]
            return result, unflatten(flatten(result)[1], totals) if terms else None

        self.defjvp(jvp)

    def _derive(self, call: _Call, values: list[Value], seeds: list[Value]) -> list[Any]:
        if not self._rules:
            raise TypeError("a kiln.custom_jvp function has no derivative until defjvp is called")
        pair = callee(self._rules[0])(
            *call.fixed.values(), call.varying(values), call.varying(seeds)
        )
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("the rule of a kiln.custom_jvp must return a pair (result, tangent)")
        rule = "a tangent must have the structure of its result"
        return directions(call.result_skeleton, pair[1], rule)
