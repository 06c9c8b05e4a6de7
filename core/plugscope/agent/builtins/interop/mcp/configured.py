"""The MCP servers that config defines, and what it says of those that plugins do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from attrs import asdict

from plugscope_api import MCP_SERVERS, Context, McpEditor, McpOAuth, McpServer, Plugin

from ....config import config_of
from ....config.records import McpConfig, McpOAuthConfig, McpServerConfig
from ...overrides import restore, transform_twice


@Plugin.define("plugscope.config.mcp")
async def plugin(ctx: Context) -> None:
    """Adds the config's servers, and applies its switches and timeouts after the users' plugins."""
    await transform_twice(ctx, MCP_SERVERS, _add, _override)


def _add(servers: McpEditor) -> None:
    for server in _defined(config_of(servers).mcp):
        servers.add(server)


def _override(servers: McpEditor) -> None:
    config = config_of(servers).mcp
    restore(servers, _defined(config))
    for id, entry in config.servers.items():
        wanted: dict[str, Any] = {"disabled": entry.disabled} if entry.type is None else _settings(entry, config)
        server = servers.get(id)
        if server and (changes := {name: value for name, value in wanted.items() if value != getattr(server, name)}):
            servers.update(id, **changes)


def _defined(config: McpConfig) -> Iterator[McpServer]:
    for id, entry in config.servers.items():
        if entry.type is not None:
            address: dict[str, Any] = (
                {"command": entry.command, "cwd": entry.cwd, "environment": entry.environment}
                if entry.type == "local"
                else {"url": entry.url, "headers": entry.headers, "oauth": _oauth(entry.oauth)}
            )
            yield McpServer(id, **address, **_settings(entry, config), protocol=entry.protocol, configured=True)


def _settings(entry: McpServerConfig, config: McpConfig) -> dict[str, Any]:
    """The fields that config has the last word on, where it gives them."""
    fields: dict[str, Any] = {"disabled": True} if entry.disabled else {}
    if entry.codemode is not None:
        fields["codemode"] = entry.codemode
    for name in ("startup", "catalog", "execution"):
        if milliseconds := getattr(entry.timeout, name) or getattr(config.timeout, name):
            fields[f"{name}_timeout"] = milliseconds / 1000
    return fields


def _oauth(given: McpOAuthConfig) -> McpOAuth | None:
    if given.disabled:
        return None
    fields = {name: value for name, value in asdict(given).items() if value is not None and name != "disabled"}
    return McpOAuth(**fields)
