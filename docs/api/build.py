"""Builds the API reference from the docstrings: `python docs/api/build.py [FOLDER]`, by default into `site/`.

pdoc gives the theme, the Markdown and the search. The entries are read from the source, because pdoc's own lose the
defaults of attrs fields, overloads, the names of aliases, and the docstrings of constants that a package imports.
"""

from __future__ import annotations

import ast
import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pdoc.render
import pygments
from attrs import Factory, define
from definitions import Definition
from index import CONTENTS, Index
from markupsafe import Markup
from pdoc.render_helpers import lexer, signature_formatter, to_html
from signatures import heading

HERE = Path(__file__).parent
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


def describe(index: Index, definition: Definition, anchor: str, owner: Definition) -> Entry:
    """The entry of a public name, which is its own `owner`, or of a member of one."""
    overloads = [code(index, definition, owner, each) for each in definition.overloads]
    few = 0 < len(overloads) <= 3  # they say more than the signature that implements them
    entry = Entry(
        anchor,
        definition.kind,
        Markup("\n").join(overloads) if few else code(index, definition, owner, definition.node),
        prose(index, definition, owner),
        [] if few else overloads,
        package=index.packages.get(definition),
    )
    for name, (key, _) in index.members(definition.options).items() if definition.options else ():
        entry.options.append(describe(index, key, f"{anchor}.{name}", owner))
    for name, (member, under) in index.members(definition).items():
        if under is definition:
            entry.members.append(describe(index, member, f"{anchor}.{name}", definition))
        else:
            entry.elsewhere.setdefault(index.names[under], {})[name] = index.url(under, name)
    return entry


def code(index: Index, definition: Definition, owner: Definition, node: ast.stmt) -> Markup:
    """A heading as HTML, in which each public type or decorator is a link."""

    def link(match: re.Match[str]) -> str:
        target = index.public(match[1].removeprefix("@"), definition.module)
        return f'<a href="{index.url(target)}">{match[1]}</a>' if target else match[0]

    html = pygments.highlight(heading(definition, node, owner, index.names), lexer, signature_formatter).strip()
    return Markup(re.sub(r'<span class="nd?">([@A-Z]\w+)</span>', link, html))


def prose(index: Index, definition: Definition, owner: Definition) -> Markup:
    """A docstring as HTML. A public name is a link if it is in backticks, or could be no word, as ToolError."""
    parameters = {each.arg for each in ast.walk(getattr(definition.node, "args", ast.Pass())) if hasattr(each, "arg")}

    def link(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        url = name and name not in parameters and index.lookup(name, owner)
        return f'<a href="{url}">{match[0]}</a>' if url else match[0]

    doc = definition.doc
    if not doc and definition.attached:  # the Surface's first line, without its "`ctx.name`: "
        summary = definition.attached.doc.splitlines()[0].partition(": ")[2]
        doc = summary[:1].upper() + summary[1:]
    return Markup(_NAMES.sub(link, to_html(doc)))


def searchable(page: str, entries: list[Entry]) -> Iterator[dict[str, str]]:
    """The documents of pdoc's search."""
    for each in entries:
        yield {"modulename": page, "qualname": each.anchor, "fullname": each.anchor, "kind": "module", "doc": each.doc}
        yield from searchable(page, [*each.members, *each.options])


def check_links(site: dict[str, str]) -> None:
    """Exit if an anchor is on a page twice, or a link leads nowhere."""
    anchors = Counter(f"{file}#{each}" for file, html in site.items() for each in re.findall(r' id="(.+?)"', html))
    links = {each for html in site.values() for each in re.findall(r'href="(\w+\.html#.+?)"', html)}
    if wrong := sorted(each for each in {*links, *anchors} if anchors[each] != 1):
        sys.exit(f"These anchors are missing, or there twice: {', '.join(wrong)}")


def build(folder: Path) -> None:
    index = Index()
    pages = [
        {**page, "entries": [describe(index, each, index.names[each], each) for each in index.on(page["id"])]}
        for page in CONTENTS["page"]
    ]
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
    print(f"{len(index.packages)} names on {len(pages)} pages: {folder / 'index.html'}")


if __name__ == "__main__":
    warnings.simplefilter("error")
    build(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent.parent / "site")
