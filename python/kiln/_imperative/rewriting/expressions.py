"""Rewriting expressions: calls, subscripts, and the operators that ask whether a value is true."""

import ast
import copy
from typing import Any

from kiln._imperative.rewriting.names import Names, within
from kiln._imperative.rewriting.templates import expression

_ITEM = "<item>"
_STACKING = {"array", "asarray", "stack"}
_ITERATING = {"range", "enumerate", "zip", "reversed", "product", "ndindex", "count"}


def site_of(node: Any) -> ast.expr:
    """What tells one place in a file from another."""
    position: Any = node.lineno, node.col_offset, node.end_col_offset
    return ast.Constant(position)


def _can_defer(*nodes: ast.AST) -> bool:
    """In a lambda, `:=` would assign a variable of that lambda."""
    return not any(isinstance(node, ast.NamedExpr) for node in within(nodes))


def _of_each_item(loop: ast.comprehension, term: Any, at: ast.expr) -> Any:
    """A comprehension's term, as a function of the item."""
    text = "lambda ITEM: [TERM for TARGET in [ITEM]][0]"
    return expression(text, at, ITEM=_ITEM, TERM=term, TARGET=loop.target)


class Expressions(ast.NodeTransformer):
    """It leaves inner functions alone, which are rewritten when they are called."""

    def __init__(self, unsure: Names, first_parameter: str | None) -> None:
        self._unsure = unsure  # The variables that a branch or loop may leave with no value.
        self._first_parameter = first_parameter

    def test(self, node: ast.expr) -> Any:
        """Of an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_defer(*node.values[1:]):
            return self._chain(node, [self.test(value) for value in node.values])
        return expression("KILN.truth(VALUE)", node, VALUE=self.visit(node))

    def iterable(self, node: ast.expr) -> Any:
        """What a `for` goes over. It may be a range of traced integers, which Python has not."""
        if not isinstance(node, ast.Call) or any(type(x) is ast.Starred for x in node.args):
            return self.visit(node)
        if getattr(node.func, "id", getattr(node.func, "attr", "")) not in _ITERATING:
            return self.visit(node)
        node.func = expression("KILN.iterating(VALUE)", node, VALUE=self.visit(node.func))
        node.args = [self.iterable(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        is_unsure = isinstance(node.ctx, ast.Load) and node.id in self._unsure
        return expression("KILN.load(VALUE)", node, VALUE=node) if is_unsure else node

    def visit_Call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "id", "")
        if name == "super" and not node.args and self._first_parameter:
            return expression("super(__class__, SELF)", node, SELF=self._first_parameter)
        if stacked := self._stacked(node):
            return self._made(stacked)
        total = self._total(copy.deepcopy(node)) if name == "sum" else None
        self.generic_visit(node)
        node.func = expression("KILN.callee(VALUE)", node, VALUE=node.func)
        made = self._made(node)
        if total is None:
            return made
        return expression("TOTAL if sum is KILN.SUM else CALL", node, TOTAL=total, CALL=made)

    def _stacked(self, node: ast.Call) -> Any:
        """An array from a comprehension as a loop, or None."""
        terms = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if getattr(node.func, "attr", getattr(node.func, "id", "")) not in _STACKING:
            return None
        if not isinstance(terms, ast.ListComp) or not _can_defer(terms):
            return None
        loop, *others = terms.generators
        if others or loop.ifs:
            return None
        return expression(
            "KILN.stacked(FUNCTION, ITEMS, TERM, SITE)",
            node,
            FUNCTION=self.visit(node.func),
            SITE=site_of(loop.iter),
            ITEMS=self.iterable(loop.iter),
            TERM=_of_each_item(loop, self.visit(terms.elt), node),
        )

    def _total(self, node: ast.Call) -> Any:
        """`sum` of a comprehension as loops, or None."""
        terms = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if not isinstance(terms, ast.GeneratorExp | ast.ListComp) or not _can_defer(terms):
            return None
        term = self.visit(terms.elt)
        for loop in reversed(terms.generators):
            for test in reversed(loop.ifs):
                term = self._choice(test, term, ast.Constant(0))
            text = "KILN.total(ITEMS, TERM, SITE)"
            term = expression(
                text,
                node,
                ITEMS=self.iterable(loop.iter),
                TERM=_of_each_item(loop, term, node),
                SITE=site_of(loop.iter),
            )
        return term

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        hook = "indexed" if isinstance(node.ctx, ast.Load) else "stored"
        node.value = expression(f"KILN.{hook}(VALUE)", node, VALUE=node.value)
        return self._made(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        hook = "with_property" if isinstance(node.ctx, ast.Load) else "owner"
        holes = {"VALUE": node.value, "NAME": ast.Constant(node.attr)}
        node.value = expression(f"KILN.{hook}(VALUE, NAME)", node, **holes)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        is_text = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
        self.generic_visit(node)
        if is_text and isinstance(node.op, ast.Mod):
            return expression("KILN.percent(TEXT, VALUE)", node, TEXT=node.left, VALUE=node.right)
        return self._made(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return expression("KILN.negation(VALUE)", node, VALUE=self.test(node.operand))
        return self._made(self.generic_visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _can_defer(*node.values[1:]):
            return self.generic_visit(node)
        return self._chain(node, [self.visit(value) for value in node.values])

    def _chain(self, node: ast.BoolOp, values: list[Any]) -> Any:
        text = f"KILN.{'both' if isinstance(node.op, ast.And) else 'either'}(FIRST, lambda: REST)"
        rest = values.pop()
        for first in reversed(values):
            rest = expression(text, node, FIRST=first, REST=rest)
        return rest

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        return self._choice(node.test, self.visit(node.body), self.visit(node.orelse))

    def _choice(self, test: ast.expr, first: Any, second: Any) -> Any:
        text = "KILN.choose(TEST, lambda: FIRST, lambda: SECOND)"
        return expression(text, test, TEST=self.test(test), FIRST=first, SECOND=second)

    def visit_Compare(self, node: ast.Compare) -> Any:
        operator, right = node.ops[0], node.comparators[0]
        is_none = isinstance(right, ast.Constant) and right.value is None and len(node.ops) == 1
        if is_none and isinstance(operator, ast.Is | ast.IsNot) and isinstance(node.left, ast.Name):
            test = expression("KILN.is_none(VALUE)", node, VALUE=node.left)
            is_negated = isinstance(operator, ast.IsNot)
            return expression("KILN.negation(VALUE)", node, VALUE=test) if is_negated else test
        can_defer = _can_defer(*node.comparators)
        self.generic_visit(node)
        is_operator = not isinstance(operator, ast.In | ast.NotIn | ast.Is | ast.IsNot)
        if not can_defer or (len(node.ops) == 1 and is_operator):
            return self._made(node)
        chain = expression("KILN.compare(FIRST)", node, FIRST=node.left)
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            name = ast.Constant(type(operator).__name__)
            chain.args.append(expression("(NAME, lambda: VALUE)", node, NAME=name, VALUE=operand))
        return chain

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        self.generic_visit(node)
        node.iter = expression("KILN.consumed(VALUE)", node.iter, VALUE=node.iter)
        return node

    def _container(self, node: Any) -> Any:
        self.generic_visit(node)
        return self._made(node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_List = visit_Dict = visit_Set = _container
    visit_ListComp = visit_DictComp = visit_SetComp = visit_GeneratorExp = _container

    def _made(self, node: Any) -> Any:
        return expression("KILN.made(VALUE, SITE)", node, VALUE=node, SITE=site_of(node))
