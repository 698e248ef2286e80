"""Finding the syntax tree that a function was compiled from, and compiling another in its place."""

import __future__

import ast
import copy
import dis
import functools
import linecache
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, NamedTuple

HOOKS = "<kiln>"  # The free variable through which rewritten code reaches Kiln.
_OWN = "<function>"
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare, dis.opmap["BINARY_OP"]}
_BOOKKEEPING = {"MAKE_CELL", "LOAD_CLOSURE", "KW_NAMES"}

Definition = ast.FunctionDef | ast.Lambda


class Found(NamedTuple):
    definition: Definition
    owner: str  # The class that it stands in, which decides what `__name` means.


def _definitions(node: ast.AST, owner: str) -> Iterator[tuple[int, Found]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            lines = [part.lineno for part in (child, *getattr(child, "decorator_list", ()))]
            yield min(lines), Found(child, owner)
        yield from _definitions(child, child.name if isinstance(child, ast.ClassDef) else owner)


@functools.lru_cache(16)
def _by_first_line(text: str) -> dict[int, list[Found]]:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # The file has been edited since.
        return {}
    table: dict[int, list[Found]] = {}
    for line, found in _definitions(tree, "<module>"):
        table.setdefault(line, []).append(found)
    return table


def nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def outline(code: CodeType) -> tuple[Hashable, ...]:
    """What the code names and computes, and where: all that the same text gives in any module."""
    parts: list[Hashable] = []
    for instruction in dis.get_instructions(code):
        what, where = instruction.argval, instruction.positions
        if instruction.opname in _BOOKKEEPING or (isinstance(what, str) and "<locals>" in what):
            continue
        if isinstance(what, CodeType):
            parts.append(outline(what))
        elif instruction.opcode in _NAMING or instruction.opcode in dis.hasconst:
            parts.append((repr(what), where))
        elif "JUMP" in instruction.opname:
            parts.append(instruction.opname)
    return tuple(parts)


def compiled(found: Found, like: CodeType) -> CodeType:
    """The code of a definition, in surroundings that give its names the meanings they had."""
    definition: Any = copy.copy(found.definition)
    definition.args = arguments = copy.deepcopy(definition.args)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(definition, ast.FunctionDef):
        definition.name, definition.returns = _OWN, None
        definition.decorator_list, definition.type_params = [], []
    module: Any = ast.parse("def outer():\n class owner: pass")
    outer, owner = module.body[0], module.body[0].body[0]
    outer.args.args = [ast.arg(name) for name in (*like.co_freevars, HOOKS)]
    owner.name = found.owner
    owner.body = [definition if isinstance(definition, ast.stmt) else ast.Expr(definition)]
    # The class would otherwise hide a global of its name.
    is_free = found.owner in like.co_freevars
    outer.body[:0] = [] if is_free else [ast.Global([found.owner])]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, True)
    return nested(nested(nested(code)[0])[0])[0]


def _has_pytests_asserts(code: CodeType) -> bool:
    return "@pytest_ar" in code.co_names or any(map(_has_pytests_asserts, nested(code)))


def find(code: CodeType, namespace: dict[str, Any]) -> Found | None:
    """None if there is no source, or if it is no longer what the code was compiled from."""
    text = "".join(linecache.getlines(code.co_filename, namespace))
    for found in _by_first_line(text).get(code.co_firstlineno, ()):
        if getattr(found.definition, "name", "<lambda>") != code.co_name:
            continue
        try:
            if _has_pytests_asserts(code) or outline(compiled(found, code)) == outline(code):
                return Found(copy.deepcopy(found.definition), found.owner)
        except SyntaxError:  # It names a nonlocal that the code does not have.
            continue
    return None
