"""Which variables statements assign, and which of them are still needed afterwards."""

import ast
from collections.abc import Iterable, Iterator, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
Names = frozenset[str]


def within(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, but for the insides of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from within(ast.iter_child_nodes(node))


def assigned(nodes: Sequence[ast.AST]) -> Names:
    found = list(within(nodes))
    loops = (node.target for node in found if isinstance(node, ast.comprehension))
    private = {id(name) for target in loops for name in ast.walk(target)}
    names: set[str | None] = set()
    for node in found:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(None if id(node) in private else node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.pattern):
            names.add(getattr(node, "name", None) if type(node) is not ast.TypeAlias else None)
    return frozenset(filter(None, names))


def read(node: ast.AST) -> Names:
    names = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store):
            names.add(part.id)
        elif isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name):
            names.add(part.target.id)
    return frozenset(names)


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset(name for node in nodes if isinstance(node, kind) for name in node.names)


def captured(body: Sequence[ast.stmt]) -> Names:
    """Those that an inner function may use, at any time."""
    scopes = [node for node in within(body) if isinstance(node, SCOPES)]
    shared = declared((node for scope in scopes for node in ast.walk(scope)), ast.Nonlocal)
    return shared.union(*map(read, scopes))


def stop_flag(loop: ast.For | ast.While) -> Names:
    """The variable that ends the loop when it is true, if it has one."""
    return frozenset(filter(None, [getattr(loop, "stop", None)]))


def needed_between_trips(loop: ast.For | ast.While, after: Names) -> Names:
    if isinstance(loop, ast.For):
        own = needed_before(loop.body, after) - assigned([loop.target])
        return after | own | read(loop.target) | stop_flag(loop)
    return after | needed_before(loop.body, after) | read(loop.test) | stop_flag(loop)


def needed_before(statements: Sequence[ast.stmt], after: Names) -> Names:
    """The variables whose values may yet be read. No statement may leave a block early."""
    for node in reversed(statements):
        if isinstance(node, ast.If):
            sides = needed_before(node.body, after) | needed_before(node.orelse, after)
            after = sides | read(node.test)
        elif isinstance(node, ast.For):
            after = needed_between_trips(node, after) | read(node.iter)
        elif isinstance(node, ast.While):
            after = needed_between_trips(node, after)
        elif isinstance(node, ast.Assign):
            after = after - assigned(node.targets) | read(node)
        else:
            after |= read(node)
    return after
