"""Replacing `break`, `continue`, `return` and `assert` with flags and `if`.

A flag is a variable like any other, so it is traced where the condition that sets it is. The
statements after one that may leave their block run only while its flag is false.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from kiln._imperative.rewriting.names import SCOPES, within
from kiln._imperative.rewriting.templates import statements

RESULT, _RETURNED = "<result>", "<returned>"
_LOOPS = (ast.For, ast.While)


class _Loop(NamedTuple):
    stopped: str
    skipped: str  # Whether the rest of this trip is.


def _leaves(node: ast.AST, kinds: tuple[type, ...]) -> bool:
    """Whether it holds such a statement that leads out of it."""
    if isinstance(node, kinds):
        return True
    if isinstance(node, _LOOPS):
        returns = ast.Return in kinds and any(type(x) is ast.Return for x in within(node.body))
        return returns or any(_leaves(x, kinds) for x in node.orelse)
    return not isinstance(node, (ast.expr, *SCOPES)) and any(
        _leaves(x, kinds) for x in ast.iter_child_nodes(node)
    )


def may_leave(node: ast.AST) -> bool:
    return _leaves(node, (ast.Return, ast.Break, ast.Continue))


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Return | ast.Break | ast.Continue)
        or (type(node) is ast.If and _always_leaves(node.body) and _always_leaves(node.orelse))
        for node in block
    )


def _set(flags: Sequence[str], value: bool, at: ast.AST) -> list[ast.stmt]:
    return [statements(f"FLAG = {value}", at, FLAG=flag)[0] for flag in flags]


def _unless(flag: str, block: list[ast.stmt]) -> list[ast.stmt]:
    return block and statements("if not FLAG: BLOCK", block[0], FLAG=flag, BLOCK=block)


class _Flattener:
    def __init__(self) -> None:
        self._loops: list[_Loop] = []
        self._numbers = itertools.count()

    @property
    def _left(self) -> str:
        return self._loops[-1].skipped if self._loops else _RETURNED

    def block(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for position, node in enumerate(nodes):
            if not may_leave(node):
                done += self._statement(node)
                continue
            rest = list(nodes[position + 1 :])
            if _always_leaves([node]):
                rest = []
            elif type(node) is ast.If and _always_leaves(node.body):
                node.orelse, rest = node.orelse + rest, []
            elif type(node) is ast.If and _always_leaves(node.orelse):
                node.body, rest = node.body + rest, []
            return done + self._statement(node) + _unless(self._left, self.block(rest))
        return done

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            flags = [_RETURNED, *itertools.chain(*self._loops)]
            value = node.value or ast.Constant(None)
            return statements("NAME = VALUE", node, NAME=RESULT, VALUE=value) + _set(
                flags, True, node
            )
        if isinstance(node, ast.Break | ast.Continue):
            return _set(self._loops[-1][type(node) is ast.Continue :], True, node)
        if isinstance(node, ast.Assert):
            text = "if not TEST: raise AssertionError" + ("(MESSAGE)" if node.msg else "")
            return (
                statements(text, node, TEST=node.test, MESSAGE=node.msg)
                if __debug__
                else _pass(node)
            )
        if isinstance(node, _LOOPS):
            return self._loop(node)
        if isinstance(node, ast.If | ast.With | ast.Try | ast.TryStar | ast.Match):
            self._compound(node)
        return [node]

    def _compound(self, node: ast.stmt) -> None:
        skips_else = isinstance(node, ast.Try | ast.TryStar) and any(map(may_leave, node.body))
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if block := getattr(holder, field, None):
                    block = self.block(block)
                    is_guarded = skips_else and field == "orelse"
                    setattr(holder, field, _unless(self._left, block) if is_guarded else block)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        number = next(self._numbers)
        loop = _Loop(f"<stopped {number}>", f"<skipped {number}>")
        stops = any(_leaves(x, (ast.Break, ast.Return)) for x in node.body)
        skips = any(map(may_leave, node.body))
        self._loops.append(loop)
        node.body = _set([loop.skipped] * skips, False, node) + self.block(node.body)
        self._loops.pop()
        otherwise, node.orelse = self.block(node.orelse), []
        if not stops:
            return [node, *otherwise]
        node.stop = loop.stopped  # type: ignore[union-attr]
        return [*_set([loop.stopped], False, node), node, *_unless(loop.stopped, otherwise)]


def _pass(at: ast.AST) -> list[ast.stmt]:
    return statements("pass", at)


def without_exits(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body, of which only the last statement returns."""
    first, last = body[0], body[-1]
    if not any(type(node) is ast.Return and node is not last for node in within(body)):
        returns = type(last) is ast.Return
        return _Flattener().block(body[: len(body) - returns]) + body[len(body) - returns :]
    start = statements("NAME = KILN.ANYTHING", first, NAME=RESULT) + _set([_RETURNED], False, first)
    flat = _Flattener().block(body + statements("return", last))
    return start + flat + statements("return NAME", last, NAME=RESULT)
