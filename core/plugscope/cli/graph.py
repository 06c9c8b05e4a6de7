"""The command `plugscope graph`."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Annotated

from attrs import Factory, define
from cyclopts import Parameter

from plugscope_api import PluginStatus

from .project import HERE, Project
from .terminal import show

_DEEPEST = 12
"""A tree goes on from the margin below this, so that a long chain fits a terminal."""
_MARKUP = re.compile(r"[^\w .-]|(?<![^\W_])[_.-]|[_.-](?![^\W_])")
"""What Mermaid, or the Markdown and HTML in its labels, could act on."""


async def command(
    *,
    mermaid: Annotated[bool, Parameter(negative=())] = False,
    all: Annotated[bool, Parameter(negative=())] = False,
    project: Project = HERE,
) -> None:
    """Draw each plugin, under it the services that it provides, and under those the plugins that use them.

    Parameters
    ----------
    mermaid
        Print a Mermaid flowchart in place of the tree.
    all
        Draw the internal plugins that none of yours uses too.
    """
    async with project.open() as here:
        nodes = graph(await here.plugin.list(), everything=all)
    lines = flowchart(nodes) if mermaid else tree(nodes)
    show("\n".join(lines) or "There are only internal plugins; --all draws them.")


@define(eq=False)
class Node:
    """A plugin, with its services `below` it; or a service, with its users."""

    name: str
    note: str = ""
    is_service: bool = False
    below: list["Node"] = Factory(list)


def graph(statuses: Sequence[PluginStatus], *, everything: bool = False) -> list[Node]:
    """The plugins, in rank order, and then their services."""
    chosen = [each for each in statuses if everything or each.origin != "internal"]
    # A service is known by its provider as well as its name, since two keys may have one name.
    services = {(each.id, name): Node(name, is_service=True) for each in chosen for name in each.provides}
    offered = {name: each.id for each in chosen if each.revision is None for name in each.provides}
    nodes = [Node(each.id, "" if each.state == "active" else each.state.replace("_", " ")) for each in chosen]
    plugins = {node.name: node for node in nodes}
    for each, node in zip(chosen, [*nodes], strict=True):
        for name, provider in (dict.fromkeys(each.waits_for) | dict(each.uses)).items():
            key = (provider or (offered.get(name, "") if name in each.waits_for else ""), name)
            services.setdefault(key, Node(name, "" if key[0] else "no provider", is_service=True)).below.append(node)
    for (provider, _), service in services.items():
        if provider and provider not in plugins:
            nodes.append(plugins.setdefault(provider, Node(provider)))
        if provider:
            plugins[provider].below.append(service)
    return [*nodes, *services.values()]


def tree(nodes: Sequence[Node]) -> Iterator[str]:
    """What is below a node is drawn once, however many paths lead to it."""
    drawn: set[Node] = set()
    pending: deque[Node] = deque()

    def branches(node: Node, margin: str, depth: int) -> Iterator[str]:
        for number, each in enumerate(node.below, 1):
            fork, trunk = ("└─ ", "   ") if number == len(node.below) else ("├─ ", "│  ")
            if each in drawn:
                yield margin + fork + _label(each, "drawn already" if each.below else "")
                continue
            drawn.add(each)
            if depth >= _DEEPEST and each.below:
                pending.append(each)
                yield margin + fork + _label(each, "continued below")
            else:
                yield margin + fork + _label(each)
                yield from branches(each, margin + trunk, depth + 1)

    inner = {each for node in nodes for each in node.below}
    for root in sorted(nodes, key=inner.__contains__):  # what is left after the true roots is in a circle
        if root not in drawn:
            drawn.add(root)
            pending.append(root)
        while pending:
            node = pending.popleft()
            yield _label(node, "" if node is root else "continued")
            yield from branches(node, "", 1)


def _label(node: Node, more: str = "") -> str:
    notes = ", ".join(filter(None, (node.note, more)))
    return node.name.replace("\n", r"\n") + (f" ({notes})" if notes else "")


def flowchart(nodes: Sequence[Node]) -> Iterator[str]:
    """Plugins are boxes, and services have round ends."""
    ids = {node: f"n{number}" for number, node in enumerate(nodes)}
    yield "flowchart LR"
    for node, id in ids.items():
        label = _MARKUP.sub(lambda sign: f"#{ord(sign[0])};", node.name) + (f" ({node.note})" if node.note else "")
        yield f'  {id}(["{label}"])' if node.is_service else f'  {id}["{label}"]'
    for node, id in ids.items():
        yield from (f"  {id} --> {ids[each]}" for each in node.below)
