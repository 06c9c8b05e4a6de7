"""Which names are public, which page and class each is described under, and what a name in a docstring links to."""

from __future__ import annotations

import ast
import sys
import tomllib
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from definitions import Definition, bases, find, members

from plugscope_api import Surface

CONTENTS = tomllib.loads(Path(__file__).with_name("contents.toml").read_text(encoding="utf-8"))
_MACHINERY = ("name", "points", "on", "domain")
"""The members by which a Surface is declared. Those who use one need none of them."""


class Member(NamedTuple):
    definition: Definition
    under: Definition
    """The class under which it is described."""


class Index:
    """Every public name, on the page that `contents.toml` gives to it or its module."""

    def __init__(self) -> None:
        self.packages: dict[Definition, str] = {}
        self.names: dict[Definition, str] = {}
        for package in CONTENTS["packages"]:
            for name in import_module(package).__all__:
                definition = find(package, name)
                self.packages.setdefault(definition, package)
                self.names.setdefault(definition, name)
        self.names |= {(each := find(*path.rsplit(".", 1))): each.name for path in CONTENTS["returned"]}
        self._by_name = {name: each for each, name in reversed(self.names.items())}
        self._places = {each: self._place(each) for each in self.names}
        surfaces = filter(_is_surface, self.names)
        self._clients = {base: each for each in surfaces for base in bases(each) if _is_protocol(base)}

    def on(self, page: str) -> list[Definition]:
        return sorted((each for each, place in self._places.items() if place[0] == page), key=self._places.get)

    def url(self, definition: Definition, member: str = "") -> str:
        return f"{self._places[definition][0]}.html#{self.names[definition]}.{member}".removesuffix(".")

    def public(self, name: str, module: str) -> Definition | None:
        """What a name means in a module, or else anywhere, if that is public."""
        found = find(module, name) or self._by_name.get(name)
        return found if found in self.names else None

    def members(self, cls: Definition) -> dict[str, Member]:
        """A class's public members: its fields, its constructor, and then its methods."""
        found = {
            name: Member(each, self._clients.get(under, under))
            for name, (each, under) in self._all_members(cls).items()
            if name[0] != "_" or (name.endswith("__") and each.doc)
            if not (name in _MACHINERY and _is_surface(cls) and cls.value is not Surface)
        }
        return dict(sorted(found.items(), key=lambda item: (item[1][0].kind != "variable", item[0] != "__init__")))

    def lookup(self, text: str, owner: Definition) -> str | None:
        """The URL of `Name`, `Name.member`, a member of `owner`, or a surface's method such as `ctx.session.list`."""
        path = text.split(".")
        holder = self._by_name["Location" if path[0] == "here" else "Context"]
        if path[0] in ("ctx", "here") and path[1:]:
            owner, path = holder, path[1:]
        first, *rest = path
        if rest and (attribute := self.members(holder).get(first)) and attribute.definition.attached:
            target = attribute.definition.attached
        elif not rest and first in self.members(owner):
            target, rest = owner, path
        else:
            target = self.public(first, owner.module)
            if target and first.islower() and target.module.split(".")[0] != owner.module.split(".")[0]:
                return None  # more likely a plain word, such as `timeout`
        if target is None or not rest:
            return target and self.url(target)
        member = self.members(target).get(".".join(rest))
        return member and self.url(member.under, rest[0])

    def _all_members(self, cls: Definition) -> dict[str, Member]:
        own = {name: Member(each, cls) for name, each in members(cls).items()}
        inherited: dict[str, Member] = {}
        for base in bases(cls):
            repeated = base not in self.names or base.name in CONTENTS["repeated"] or _is_protocol(base)
            for name, (each, under) in self._all_members(base).items():
                inherited.setdefault(name, Member(each, cls if repeated and under is base else under))
        fields = {name: each for name, each in inherited.items() if each.definition.kind == "variable"}
        return fields | own | {name: each for name, each in inherited.items() if name not in own}

    def _place(self, definition: Definition) -> tuple[object, ...]:
        """Its page, and then what to sort it by there."""
        module, name = definition.module, definition.name
        for wanted in (f"{module}.{name}", f"{self.packages.get(definition)}:{module}"):
            for page in CONTENTS["page"]:
                for rank, pattern in enumerate(page["shows"]):
                    if pattern == wanted or (":" in pattern and fnmatch(wanted, pattern)):
                        line = definition.node.lineno
                        return page["id"], _goes_last(definition), rank, module, not _is_surface(definition), line
        sys.exit(f"{module}.{name} is public. Give its module a page in docs/api/contents.toml.")


def _goes_last(definition: Definition) -> bool:
    """Whether it is an error, a constant, or a class that only serves to declare another."""
    is_error = definition.kind == "class" and issubclass(definition.value, BaseException)
    return is_error or definition.name.isupper() or definition.name.endswith(("Fields", "Operations"))


def _is_surface(definition: Definition) -> bool:
    return definition.kind == "class" and issubclass(definition.value, Surface)


def _is_protocol(definition: Definition) -> bool:
    return "Protocol" in map(ast.unparse, definition.node.bases)
