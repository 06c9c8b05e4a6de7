"""Builds the API reference from the docstrings: `python docs/api/build.py [FOLDER]`, by default into `site/`.

pdoc gives the theme, the Markdown and the search. The entries are read from the source, because pdoc's own lose the
defaults of attrs fields, overloads, the names of aliases, and the docstrings of constants that a package imports.
"""

from __future__ import annotations

import ast
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from importlib import import_module
from pathlib import Path

import pdoc.render
import pygments
from attrs import Factory, define
from definitions import Definition, bases, find, members
from markupsafe import Markup
from pdoc.render_helpers import lexer, signature_formatter, to_html
from signatures import heading, is_property

from plugscope_api import Surface

HERE = Path(__file__).parent
CONTENTS = tomllib.loads((HERE / "contents.toml").read_text(encoding="utf-8"))
_MACHINERY = ("name", "points", "on", "domain")
"""The members by which a Surface is declared. Those who use one need none of them."""
_NAMES = re.compile(r"<code>([\w.]+)(?:\(\))?</code>|<code>.*?</code>|\b((?:[A-Z][a-z]+){2,})\b", re.DOTALL)


@define
class Entry:
    """One name, as the template shows it."""

    anchor: str
    kind: str
    code: Markup
    doc: Markup
    overloads: list[Markup] = Factory(list)
    options: list[Entry] = Factory(list)
    members: list[Entry] = Factory(list)
    elsewhere: dict[str, dict[str, str]] = Factory(dict)
    """The URLs of the members that are described under another class, by that class."""
    package: str | None = None


class Reference:
    """Every public name, on the page that `contents.toml` gives to its module."""

    def __init__(self) -> None:
        self.packages: dict[Definition, str] = {}
        self.names: dict[Definition, str] = {}
        for package in CONTENTS["packages"]:
            for name in import_module(package).__all__:
                definition = find(package, name)
                self.packages.setdefault(definition, package)
                self.names.setdefault(definition, name)
        self.names |= {(each := find(*path.rsplit(".", 1))): each.name for path in CONTENTS["returned"]}
        self.places = {each: self._place(each) for each in self.names}
        self.by_name = {name: each for each, name in reversed(self.names.items())}
        self.clients = {
            base: each for each in self.names if _is_surface(each) for base in bases(each) if _is_protocol(base)
        }

    def _place(self, definition: Definition) -> tuple[str, tuple[object, ...]]:
        """Its page, and what to sort it by there. A page that names it goes before one that has its module."""
        package = self.packages.get(definition)
        for wanted in (f"{definition.module}.{definition.name}", f"{package}:{definition.module}"):
            for page in CONTENTS["page"]:
                for rank, pattern in enumerate(page["shows"]):
                    if pattern == wanted or (":" in pattern and fnmatch(wanted, pattern)):
                        return page["id"], (
                            not _is_surface(definition),
                            rank,
                            definition.module,
                            definition.node.lineno,
                        )
        sys.exit(f"{wanted} has the public name {definition.name}. Give it a page in docs/api/contents.toml.")

    def entries(self, page: str) -> list[Entry]:
        here = sorted((each for each, place in self.places.items() if place[0] == page), key=self.places.get)
        return [self._entry(each, self.names[each], each) for each in here]

    def url(self, definition: Definition, member: str = "") -> str:
        return f"{self.places[definition][0]}.html#{self.names[definition]}.{member}".removesuffix(".")

    def _entry(self, definition: Definition, anchor: str, owner: Definition) -> Entry:
        node = definition.node
        kind = "class" if isinstance(node, ast.ClassDef) else "function" if hasattr(node, "args") else "variable"
        overloads = [self._code(definition, each) for each in definition.overloads]
        few = 0 < len(overloads) <= 3  # they say more than the signature that implements them
        entry = Entry(
            anchor,
            "variable" if is_property(definition) else kind,
            Markup("\n").join(overloads) if few else self._code(definition),
            self._prose(definition, owner),
            [] if few else overloads,
            package=self.packages.get(definition),
        )
        match getattr(getattr(node, "args", None), "kwarg", None):
            case ast.arg(annotation=ast.Subscript(ast.Name("Unpack"), options)):
                keys = self._members(definition.find(options)).items()
                entry.options = [self._entry(key, f"{anchor}.{name}", owner) for name, (key, _) in keys]
        for name, (member, under) in self._members(definition).items() if kind == "class" else ():
            if (under := self.clients.get(under, under)) is definition:
                entry.members.append(self._entry(member, f"{anchor}.{name}", definition))
            else:
                entry.elsewhere.setdefault(self.names[under], {})[name] = self.url(under, name)
        return entry

    @cache  # noqa: B019  # there is one Reference
    def _members(self, cls: Definition) -> dict[str, tuple[Definition, Definition]]:
        """A class's public members, each with the class under which it is described."""
        found = {name: (each, cls) for name, each in members(cls).items()}
        inherited: dict[str, tuple[Definition, Definition]] = {}
        for base in bases(cls):
            repeated = base not in self.names or base.name in CONTENTS["repeated"] or _is_protocol(base)
            for name, (each, under) in self._members(base).items():
                inherited.setdefault(name, (each, cls if repeated and under is base else under))
        fields = {name: each for name, each in inherited.items() if isinstance(each[0].node, ast.AnnAssign)}
        found = fields | found | {name: each for name, each in inherited.items() if name not in found}
        hidden = _MACHINERY if _is_surface(cls) and cls.name != "Surface" else ()
        return {
            name: (each, under)
            for name, (each, under) in found.items()
            if name not in hidden and (name[0] != "_" or (name.endswith("__") and each.doc))
        }

    def _code(self, definition: Definition, node: ast.stmt | None = None) -> Markup:
        def link(match: re.Match[str]) -> str:
            name = match[1].removeprefix("@")
            target = find(definition.module, name) or self.by_name.get(name)
            is_type = match[1][0] == "@" or name[0].isupper()
            return f'<a href="{self.url(target)}">{match[1]}</a>' if is_type and target in self.names else match[0]

        code = heading(definition, self.names, node).replace(
            definition.name, self.names.get(definition, definition.name)
        )
        html = pygments.highlight(code, lexer, signature_formatter).strip()
        return Markup(re.sub(r'<span class="nd?">(@?\w+)</span>', link, html))

    def _prose(self, definition: Definition, owner: Definition) -> Markup:
        """A docstring as HTML. A public name is a link if it is in backticks, or could be no word, as ToolError."""
        parameters = {
            each.arg for each in ast.walk(getattr(definition.node, "args", ast.Pass())) if hasattr(each, "arg")
        }

        def link(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            url = name and name not in parameters and self._lookup(name.split("."), owner)
            return f'<a href="{url}">{match[0]}</a>' if url else match[0]

        doc = definition.doc
        match getattr(definition.node, "value", None):
            case ast.Call(ast.Name("Attached"), [surface]):
                doc = (
                    doc or re.sub(r"^`.*?`: (.)", lambda m: m[1].upper(), definition.find(surface).doc).split("\n\n")[0]
                )
        return Markup(_NAMES.sub(link, to_html(doc)))

    def _lookup(self, path: list[str], owner: Definition) -> str | None:
        """The URL of `Name`, `Name.member`, a member of `owner`, or a surface's method such as `ctx.session.list`."""
        if path[0] in ("ctx", "here") and path[1:]:
            owner, path = self.by_name["Context"], path[1:]
        first, *rest = path
        own = self._members(owner) if isinstance(owner.node, ast.ClassDef) else {}
        surfaces = self._members(self.by_name["Context"])
        if rest and first in surfaces and isinstance(call := getattr(surfaces[first][0].node, "value", None), ast.Call):
            target = surfaces[first][0].find(call.args[0])
        elif first in own and not rest:
            target, rest = owner, path
        else:
            target = find(owner.module, first) or self.by_name.get(first)
            if target and first.islower() and target.module.split(".")[0] != owner.module.split(".")[0]:
                return None  # more likely a plain word, such as `timeout`
        if target not in self.names or len(rest) > 1:
            return None
        if not rest:
            return self.url(target)
        member = self._members(target).get(rest[0]) if isinstance(target.node, ast.ClassDef) else None
        return member and self.url(self.clients.get(member[1], member[1]), rest[0])


def _is_surface(definition: Definition) -> bool:
    return isinstance(definition.node, ast.ClassDef) and issubclass(definition.value, Surface)


def _is_protocol(definition: Definition) -> bool:
    return "Protocol" in map(ast.unparse, definition.node.bases)


def searchable(page: str, entries: list[Entry]) -> Iterator[dict[str, str]]:
    """The documents of pdoc's search."""
    for each in entries:
        yield {"modulename": page, "qualname": each.anchor, "fullname": each.anchor, "kind": "module", "doc": each.doc}
        yield from searchable(page, [*each.members, *each.options])


def check_links(site: dict[str, str]) -> None:
    """Exit if an anchor is on a page twice, or a link leads nowhere."""
    anchors = [f"{file}#{each}" for file, html in site.items() for each in re.findall(r' id="(.+?)"', html)]
    links = {each for html in site.values() for each in re.findall(r'href="(\w+\.html#.+?)"', html)}
    twice = {one for one, other in zip(sorted(anchors), sorted(anchors)[1:], strict=False) if one == other}
    if wrong := sorted(links - {*anchors} | twice):
        sys.exit(f"These anchors are missing, or there twice: {', '.join(wrong)}")


def build(folder: Path) -> None:
    reference = Reference()
    pages = [{**page, "entries": reference.entries(page["id"])} for page in CONTENTS["page"]]
    pdoc.render.configure(template_directory=HERE)
    env = pdoc.render.env
    template = env.get_template("page.html.jinja2")
    site = {f"{page['id']}.html": template.render(page=page, pages=pages) for page in pages}
    site["index.html"] = template.render(page=None, pages=pages, introduction=CONTENTS["introduction"])
    check_links(site)
    documents = [each for page in pages for each in searchable(page["id"], page["entries"])]
    site["search.js"] = env.get_template("search.js.jinja2").render(search_index=json.dumps(documents))
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in site.items():
        (folder / name).write_text(text, encoding="utf-8")
    print(f"{len(reference.packages)} names on {len(pages)} pages: {folder / 'index.html'}")


if __name__ == "__main__":
    warnings.simplefilter("error")
    build(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent.parent / "site")
