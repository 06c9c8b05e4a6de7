"""The command `plugscope status`."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from plugscope_api import McpStatus, PluginStatus, Unavailable

from .live import show_server
from .project import HERE, TRUST_HINT, Json, Project, report
from .signals import waking_on_signals
from .terminal import Failed, show, show_json, show_table


async def command(
    *,
    project: Project = HERE,
    all: Annotated[bool, Parameter(negative=())] = False,
    json: Json = False,
    url: str | None = None,
    watch: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Show the state of each plugin and MCP server, and any problems. Fails if one fails or waits, or a file does.

    Parameters
    ----------
    all
        List the internal plugins that are active too, as --json does.
    url
        Show the plugins, old versions and running work of the server at this address. Its token is in PLUGSCOPE_TOKEN.
    watch
        With --url, show them again every second.
    """
    if url is not None:
        with waking_on_signals():
            return await show_server(url, watch=watch, all=all, json=json)
    if watch:
        raise Failed("--watch needs --url. To watch a project's files, run `plugscope dev`.")
    async with project.host() as host:
        here = await host.location(project.directory)
        await report(here, held_back=json)  # the table and the list below have them all
        plugins, problems = await here.plugin.list(), await here.plugin.problems()
        servers = []
        with suppress(Unavailable):  # the MCP client is disabled
            servers = await here.mcp.status()
    if json:
        show_json({"plugins": plugins, "problems": problems, "mcp": servers})
    else:
        shown = [p for p in plugins if all or (p.origin, p.state, p.failure) != ("internal", "active", None)]
        if shown:
            show_table(
                ("plugin", "state", "revision", "source", "details"),
                ((p.id, p.state, p.revision, p.source, summary(p)) for p in shown),
            )
        if len(shown) < len(plugins):
            show(f"{len(plugins) - len(shown)} internal plugins are active; --all lists them.")
        if servers:
            show("")
            show_table(("MCP server", "state", "offers"), ((s.id, s.state, s.error or _offers(s)) for s in servers))
        for problem in problems:
            if not problem.error:
                show(str(problem))
        if any(problem.held_back for problem in problems):
            show(TRUST_HINT)
    failed = sum(p.failure is not None or p.state == "degraded" for p in plugins) + sum(p.error for p in problems)
    failed += sum(server.state == "failed" for server in servers)
    if failed:
        raise Failed(f"{failed} to mend; see above.")


def _offers(server: McpStatus) -> str:
    left_out = "".join(f"\n{id} is left out: {why}" for id, why in server.left_out.items())
    return f"tools: {len(server.tools)}; commands: {len(server.commands)}{left_out}"


def summary(status: PluginStatus) -> str:
    """One line: why a plugin is as it is, its services, and what it has registered."""
    used = {name: provider for name, provider in status.uses.items() if name not in status.waits_for}
    nobody = "no provider" if status.revision is None else "its default"
    parts = {
        "waits for": status.waits_for,
        "provides": status.provides,
        "uses": [f"{name} ({provider or nobody})" for name, provider in used.items()],
        **{name: ids if len(ids) <= 4 else [str(len(ids))] for name, ids in status.registered.items()},
    }
    said = [f"{name}: {', '.join(items)}" for name, items in parts.items() if items]
    return "; ".join([status.reason, *said] if status.reason and status.state != "waiting" else said)
