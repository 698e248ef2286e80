"""Rewriting statements. The blocks of `if`, `for` and `while` become functions, which Kiln runs."""

import ast
from collections.abc import Sequence
from typing import Any

from kiln._imperative.rewriting import names
from kiln._imperative.rewriting.exits import RESULT, may_leave, without_exits
from kiln._imperative.rewriting.expressions import Expressions, site_of
from kiln._imperative.rewriting.names import SCOPES, Names, assigned, needed_before, within
from kiln._imperative.rewriting.source import Definition
from kiln._imperative.rewriting.templates import cells, expression, statements

BLOCKS = "<first>", "<second>"  # The names of the functions that blocks become.
_ITEM = "<item>"
_CONSTRUCTS = (ast.If, ast.For, ast.While)
_SEE_THE_FRAME = {"locals", "vars", "dir", "eval", "exec"}


class _Statements:
    def __init__(self, body: list[ast.stmt], free: Names, first_parameter: str | None) -> None:
        found = list(within(body))
        self._globals = names.declared(found, ast.Global)
        self._nonlocals = names.declared(found, ast.Nonlocal)
        self._always_needed = names.captured(body) | self._nonlocals
        constructs = [node for node in found if isinstance(node, _CONSTRUCTS)]
        self._in_blocks = assigned(constructs) - self._globals
        self._expressions = Expressions(self._in_blocks | free | {RESULT}, first_parameter)

    def function_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        inner = [node for scope in body for node in ast.walk(scope)]
        shared = names.declared(inner, ast.Nonlocal) & assigned(body) - self._nonlocals
        head = self._declarations(self._nonlocals)
        # An annotation makes a variable this function's own, and gives it no value.
        for name in sorted(self._in_blocks - self._nonlocals):
            head += statements("NAME: 0", body[0], NAME=name)
        if shared:
            head += statements("KILN.own(lambda: CELLS)", body[0], CELLS=cells(shared))
        return head + self._block(body, frozenset(), self._always_needed)

    def _declarations(self, nonlocals: Names) -> list[ast.stmt]:
        pairs = (ast.Global, self._globals), (ast.Nonlocal, nonlocals - self._globals)
        return [kind(sorted(listed)) for kind, listed in pairs if listed]

    def _block(self, nodes: Sequence[ast.stmt], after: Names, always: Names) -> list[ast.stmt]:
        """`after` is what is needed after it, and `always` at any point in it."""
        done: list[list[ast.stmt]] = []
        for node in reversed(nodes):
            before = needed_before([node], after)
            done.append(self._notices(node) + self._statement(node, after, always))
            after = before
        return [node for part in reversed(done) for node in part]

    def _notices(self, node: ast.stmt) -> list[ast.stmt]:
        """Kiln is told of a change to anything that outlives the function, before it is made."""
        changed, notices = assigned([node]), []
        if changed & self._globals:
            notices += statements("KILN.will_assign_globals(lambda: 0)", node)
        if shared := changed & self._nonlocals:
            notices += statements("KILN.will_assign(lambda: CELLS)", node, CELLS=cells(shared))
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            notices += statements("NAME = KILN.will_update(NAME)", node, NAME=node.target.id)
        return notices

    def _statement(self, node: Any, after: Names, always: Names) -> list[ast.stmt]:
        if isinstance(node, ast.If):
            return self._branch(node, after, always)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, after, always)
        if isinstance(node, ast.Global | ast.Nonlocal):
            return statements("pass", node)
        if isinstance(node, ast.AnnAssign):
            text = "TARGET = VALUE" if node.value else "pass"
            node = statements(text, node, TARGET=node.target, VALUE=node.value)[0]
        if type(node) in (*SCOPES, ast.TypeAlias):
            return [node]
        if isinstance(node, ast.Try) and node.handlers:
            for probe in (x for x in node.body if isinstance(x, ast.Expr)):
                probe.value = expression("KILN.probed(VALUE)", probe, VALUE=probe.value)
        # An exception may lead from any point of such a statement to any other.
        always |= after | names.read(node)
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field, value in ast.iter_fields(holder):
                if field in ("body", "orelse", "finalbody"):
                    setattr(holder, field, self._block(value, after, always))
                elif field not in ("handlers", "cases", "pattern"):
                    setattr(holder, field, self._rewritten(value))
        return [node]

    def _rewritten(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._rewritten(item) for item in value]
        return self._expressions.visit(value) if isinstance(value, ast.AST) else value

    def _function(
        self, name: str, body: list[ast.stmt], changed: Names, at: ast.stmt, parameter: str = ""
    ) -> list[ast.stmt]:
        body = self._declarations(changed) + (body or statements("pass", at))
        text = f"def NAME({'ITEM' if parameter else ''}): BODY"
        return statements(text, at, NAME=name, ITEM=parameter, BODY=body)

    def _variables(self, node: ast.stmt, changed: Names, needed: Names, stop: Names) -> Any:
        changed -= self._globals
        return expression(
            "KILN.Variables(lambda: CHANGED, lambda: NEEDED, lambda: STOP)",
            node,
            CHANGED=cells(changed),
            NEEDED=cells(changed & needed),
            STOP=cells(stop),
        )

    def _branch(self, node: ast.If, after: Names, always: Names) -> list[ast.stmt]:
        changed, done = assigned(node.body + node.orelse), []
        for name, side in zip(BLOCKS, (node.body, node.orelse), strict=True):
            done += self._function(name, self._block(side, after, always), changed, node)
        return done + statements(
            "KILN.branch(TEST, FIRST, SECOND, VARIABLES)",
            node,
            FIRST=BLOCKS[0],
            SECOND=BLOCKS[1],
            VARIABLES=self._variables(node, changed, after | always, frozenset()),
            TEST=self._expressions.test(node.test),
        )

    def _loop(self, node: ast.For | ast.While, after: Names, always: Names) -> list[ast.stmt]:
        changed, between = assigned([node]), names.needed_between_trips(node, after)
        holes = {
            "BODY": BLOCKS[0],
            "VARIABLES": self._variables(node, changed, between | always, names.stop_flag(node)),
            "SITE": site_of(node),
            # An `except` sees an error only if the trip that raises it runs while it is traced.
            "CATCHES": ast.Constant(
                any(isinstance(x, ast.Try) and x.handlers for x in within([node]))
            ),
        }
        if isinstance(node, ast.For):
            start = statements("TARGET = ITEM", node, TARGET=node.target, ITEM=_ITEM)
            body = self._block(start + node.body, between, always)
            text = "KILN.loop_over(ITEMS, BODY, VARIABLES, SITE, CATCHES)"
            call = statements(text, node, ITEMS=self._expressions.iterable(node.iter), **holes)
            return self._function(BLOCKS[0], body, changed, node, _ITEM) + call
        body = self._function(BLOCKS[0], self._block(node.body, between, always), changed, node)
        test = statements("return TEST", node, TEST=self._expressions.test(node.test))
        text = "KILN.loop_while(TEST, BODY, VARIABLES, SITE, CATCHES)"
        call = statements(text, node, TEST=BLOCKS[1], **holes)
        return body + self._function(BLOCKS[1], test, changed, node) + call


def _can_rewrite(body: list[ast.stmt]) -> bool:
    for node in within(body):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return False
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _SEE_THE_FRAME:
            if not node.args or getattr(node.func, "id", "") in ("eval", "exec"):
                return False
        if any(map(may_leave, getattr(node, "finalbody", ()))):
            return False
    return True


def rewritten(definition: Definition, free: Names) -> ast.FunctionDef | None:
    """None for a generator, and for a function that looks at its own frame."""
    function: Any = definition
    if isinstance(definition, ast.Lambda):
        text = "def NAME(): return VALUE"
        function = statements(text, definition, NAME="<lambda>", VALUE=definition.body)[0]
        function.args = definition.args
    if not _can_rewrite(function.body):
        return None
    body = without_exits(function.body)
    parameters = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    first = parameters[0] if parameters and "__class__" in free else None
    function.body = _Statements(body, free - {"__class__"}, first).function_body(body)
    result: ast.FunctionDef = function
    return result
