"""Making syntax from Kiln's own snippets, whose upper-case names are holes."""

import ast
from typing import Any

from kiln._imperative.rewriting.source import HOOKS


class _Filler(ast.NodeTransformer):
    def __init__(self, holes: dict[str, Any]) -> None:
        self._holes = holes | {"KILN": HOOKS}

    def visit_Name(self, node: ast.Name) -> Any:
        filling = self._holes.get(node.id, node.id)
        if isinstance(filling, str):
            node.id = filling
            return node
        return filling

    def visit_Expr(self, node: ast.Expr) -> Any:
        filling = self._holes.get(getattr(node.value, "id", ""))
        return filling if isinstance(filling, list) else self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.name = self._holes[node.name]
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.arg = self._holes[node.arg]
        return node


def statements(text: str, at: Any, /, **holes: Any) -> list[Any]:
    """A hole takes a variable's name, an expression or a block. All else is placed `at` a node."""
    tree = ast.parse(text)
    at = getattr(at, "test", getattr(at, "iter", at)) if isinstance(at, ast.stmt) else at
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    filled: list[Any] = _Filler(holes).visit(tree).body
    return filled


def expression(text: str, at: ast.AST, /, **holes: Any) -> Any:
    return statements(f"({text},)", at, **holes)[0].value.elts[0]


def cells(names: frozenset[str]) -> ast.Tuple:
    """For the body of a lambda, whose closure then holds those variables."""
    return ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(names)], ast.Load())
