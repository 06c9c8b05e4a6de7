"""Finds where a name is defined, and reads it as it is written, with its aliases, defaults and overloads."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from inspect import cleandoc, getsource

from attrs import Factory, define

Function = ast.FunctionDef | ast.AsyncFunctionDef


@define(eq=False)
class Definition:
    """A class, a function or a variable, in a module or in a class."""

    module: str
    name: str
    node: ast.stmt
    doc: str = ""
    overloads: list[Function] = Factory(list)

    @property
    def value(self) -> object:
        """The object itself, if it is at the top of its module."""
        return getattr(import_module(self.module), self.name, None)

    @property
    def decorators(self) -> list[str]:
        return [ast.unparse(each) for each in getattr(self.node, "decorator_list", ())]

    @property
    def kind(self) -> str:
        """Whether it is a "class", a "function" or a "variable". A property is a variable."""
        if isinstance(self.node, Function):
            return "variable" if {"property", "cached_property"} & {*self.decorators} else "function"
        return "class" if isinstance(self.node, ast.ClassDef) else "variable"

    @property
    def attached(self) -> Definition | None:
        """The Surface, if it is an attribute such as `tool = Attached(Tools)`."""
        match self.node:
            case ast.Assign(value=ast.Call(ast.Name("Attached"), [surface])):
                return self.find(surface)
        return None

    @property
    def options(self) -> Definition | None:
        """The TypedDict, if it or the last of its overloads takes `**options: Unpack[Options]`."""
        match [self.node, *self.overloads][-1]:
            case ast.AST(args=ast.arguments(kwarg=ast.arg(annotation=ast.Subscript(ast.Name("Unpack"), options)))):
                return self.find(options)
        return None

    def find(self, written: ast.expr) -> Definition | None:
        """What a name in its source, such as `Layer` or `Layer[A]`, stands for, if that is one of ours."""
        named = written.value if isinstance(written, ast.Subscript) else written
        return find(self.module, named.id) if isinstance(named, ast.Name) else None


@cache
def find(module: str, name: str) -> Definition | None:
    """The definition of a name that a module has or imports, however lazily."""
    if own := _top_level(module).get(name):
        return own
    for statement in _statements(module):
        if isinstance(statement, ast.ImportFrom):
            source = resolve_name("." * statement.level + (statement.module or ""), import_module(module).__package__)
            for each in statement.names if source.startswith("plugscope") else ():
                if name == (each.asname or each.name):
                    return find(source, each.name)
                if each.name == "*" and name in getattr(star := import_module(source), "__all__", vars(star)):
                    return find(source, name)
    return None


def bases(cls: Definition) -> list[Definition]:
    """Those of a class's bases that are ours."""
    return [base for base in map(cls.find, getattr(cls.node, "bases", ())) if base]


@cache
def members(cls: Definition) -> dict[str, Definition]:
    """What a class itself defines, with the attributes that its `__init__` sets."""
    own = _defined(cls.module, cls.node.body) if cls.kind == "class" else {}
    if init := own.get("__init__"):
        types = {each.arg: each.annotation for each in ast.walk(init.node.args) if isinstance(each, ast.arg)}
        for name, attribute in _defined(cls.module, init.node.body, prefix="self.").items():
            written = getattr(attribute.node, "annotation", None) or types.get(ast.unparse(attribute.node.value))
            attribute.node = ast.AnnAssign(ast.Name(name), written, None, 1)
            own.setdefault(name, attribute)
    return own


@cache
def _statements(module: str) -> list[ast.stmt]:
    body = ast.parse(getsource(import_module(module))).body
    return [inner for each in body for inner in (each.body if isinstance(each, ast.If) else [each])]


@cache
def _top_level(module: str) -> dict[str, Definition]:
    return _defined(module, _statements(module))


def _defined(module: str, body: list[ast.stmt], prefix: str = "") -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for each in _each_defined(module, body):
        if each.name.startswith(prefix) and (name := each.name.removeprefix(prefix)).isidentifier():
            each.name = name
            if (earlier := found.get(name)) and "overload" in earlier.decorators:
                each.overloads, each.doc = [*earlier.overloads, earlier.node], each.doc or earlier.doc
            elif earlier:
                continue  # a property's setter
            found[name] = each
    return found


def _each_defined(module: str, body: list[ast.stmt]) -> Iterator[Definition]:
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node, following:
            case ((ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef()), _):
                yield Definition(module, node.name, node, ast.get_docstring(node) or "")
            case ((ast.AnnAssign(target) | ast.Assign([target])), ast.Expr(ast.Constant(str(doc)))):
                for each in getattr(target, "elts", [target]):
                    yield Definition(module, ast.unparse(each), node, cleandoc(doc))
            case ((ast.AnnAssign(target) | ast.Assign([target])), _):
                yield Definition(module, ast.unparse(target), node)
