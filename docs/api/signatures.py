"""Writes a definition's heading as Python: its signature, its bases, or its type and default."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Mapping
from copy import deepcopy

from definitions import Definition, Function, find, members

WIDTH = 88


def heading(definition: Definition, node: ast.stmt, owner: Definition, shown: Mapping[Definition, str]) -> str:
    """The code that introduces a definition, or one of its overloads, as a member of `owner`.

    Aliases are spelled out, unless they are among those `shown`.
    """
    node = _Aliases(definition, shown, _inherited_types(owner, definition)).visit(deepcopy(_without_body(node)))
    if definition.kind == "class":
        listed = [ast.unparse(each) for each in node.bases if not ast.unparse(each).startswith("_")]
        marks = "".join(f"@{each}\n" for each in map(_record_mark, definition.decorators) if each)
        code = f"{marks}class {node.name}({', '.join(listed)})".removesuffix("()")
    elif definition.kind == "function":
        code = _function(node)
    elif isinstance(node, Function):
        code = f"{node.name}: {ast.unparse(node.returns)}"
    else:
        code = _variable(shown.get(definition, definition.name), node)
    return re.sub(r"\bbuiltins\.|_co\b", "", re.sub(r"'([^'\"]*)'", r'"\1"', code))


def _inherited_types(cls: Definition, member: Definition) -> dict[str, ast.expr]:
    """What a class gives for the type variables of the base that defines `member`, as in `Reader[Tool]`."""
    for written in getattr(cls.node, "bases", ()):
        base = cls.find(written)
        if base and isinstance(written, ast.Subscript) and members(base).get(member.name) is member:
            variables = [each.__name__ for each in base.value.__parameters__]
            return dict(zip(variables, _arguments(written), strict=False))
    return {}


def _arguments(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _without_body(node: ast.stmt) -> ast.stmt:
    return type(node)(**{**vars(node), "body": []}) if isinstance(node, Function | ast.ClassDef) else node


def _record_mark(decorator: str) -> str | None:
    name = decorator.removeprefix("attrs.").partition("(")[0]
    return name + "(kw_only=True)" * ("kw_only=True" in decorator) if name in ("frozen", "define") else None


def _function(node: Function) -> str:
    def written(each: ast.arg, default: ast.expr | None = None) -> str:
        return ast.unparse(each) + (f" = {ast.unparse(default)}" if default else "")

    args = node.args
    positional = [*args.posonlyargs, *args.args]
    parameters = [*map(written, positional, [None] * (len(positional) - len(args.defaults)) + args.defaults)]
    if args.posonlyargs:
        parameters.insert(len(args.posonlyargs), "/")
    if args.vararg or args.kwonlyargs:
        parameters.append("*" + (written(args.vararg) if args.vararg else ""))
    parameters += map(written, args.kwonlyargs, args.kw_defaults)
    if args.kwarg:
        parameters.append("**" + written(args.kwarg))
    if parameters[:1] in (["self"], ["cls"]):
        del parameters[: 2 if parameters[1:2] == ["/"] else 1]

    marks = [ast.unparse(each) for each in node.decorator_list]
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    end = f") -> {ast.unparse(node.returns)}" if node.returns else ")"
    line = start + ", ".join(parameters) + end
    if len(line) > WIDTH:
        line = "\n".join([start, *(f"    {each}," for each in parameters), end])
    return "".join(f"@{each}\n" for each in marks if each != "overload") + line


def _variable(name: str, node: ast.Assign | ast.AnnAssign) -> str:
    annotation, value, notes = getattr(node, "annotation", None), node.value, []
    match value:
        case ast.Call(ast.Name("Attached"), [surface]):
            annotation, value = surface, None
        case ast.Call(ast.Name("field"), [], keywords):
            given = {each.arg: each.value for each in keywords}
            value = ast.Call(given["factory"], [], []) if "factory" in given else given.get("default")
            notes += ["by keyword only"] * ("kw_only" in given)
            notes += ["secret"] * ("repr" in given and ast.unparse(given["repr"]) == "SECRET")
        case ast.Call(ast.Name("TypeAliasType"), [_, aliased]):
            value = aliased
        case ast.Call(ast.Name("Factory"), [factory]):
            value = ast.Call(factory, [], [])
    default = ast.unparse(value) if value else ""
    if "lambda" in default or default.startswith(("_", "cast(")):
        default = "..."
    typed = f"{name}: {ast.unparse(annotation)}" if annotation else name
    return typed + (f" = {default}" if default else "") + (f"  # {', '.join(notes)}" if notes else "")


class _Aliases(ast.NodeTransformer):
    """Replaces each type alias that a reader could not look up, or constant, with what it stands for."""

    def __init__(self, within: Definition, shown: Container[Definition], given: dict[str, ast.expr]) -> None:
        self._within, self._shown, self._given = within, shown, given

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(getattr(node, "ctx", None), ast.Load):
            return node
        return self._given.get(node.id) or self._expanded(node, []) or node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.slice = self.visit(node.slice)
        return self._expanded(node, _arguments(node)) or node

    def _expanded(self, node: ast.expr, arguments: list[ast.expr]) -> ast.expr | None:
        alias = self._within.find(node)
        value = getattr(alias and alias.node, "value", None)
        if alias in self._shown or not isinstance(value, ast.Subscript | ast.BinOp | ast.Constant):
            return None
        names = sorted((each for each in ast.walk(value) if isinstance(each, ast.Name)), key=_position)
        variables = dict.fromkeys(each.id for each in names if _is_type_variable(find(alias.module, each.id)))
        return _Aliases(alias, self._shown, dict(zip(variables, arguments, strict=False))).visit(deepcopy(value))


def _position(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _is_type_variable(definition: Definition | None) -> bool:
    return definition is not None and type(definition.value).__name__ == "TypeVar"
