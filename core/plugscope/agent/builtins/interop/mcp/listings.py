"""Takes what is not valid out of a server's lists, since the SDK refuses a whole page for one item."""

from __future__ import annotations

from typing import Any

from mcp.client import ClientSession, MCPMessage, SendNext
from mcp.types import methods
from pydantic import ValidationError

_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Sieve:
    """A client's middleware. `refused` says why, for each list and each name that was taken out of it."""

    def __init__(self) -> None:
        self.refused: dict[str, dict[str, str]] = {key: {} for key in _LISTS.values()}

    async def __call__(self, message: MCPMessage[ClientSession], send: SendNext) -> dict[str, Any]:
        result, key = await send(message), _LISTS.get(message.method)
        if key is None or not isinstance(result.get(key), list):
            return result
        if not message.params.get("cursor"):
            self.refused[key] = {}
        items = [_mended(item, key) for item in result[key]]
        if _fault(message, result | {key: items}):
            judged = [(item, _fault(message, result | {key: [item]})) for item in items]
            self.refused[key] |= {_name(item): fault for item, fault in judged if fault}
            items = [item for item, fault in judged if not fault]
        return result | {key: items}


def _mended(item: Any, key: str) -> Any:
    """Servers write null for what they mean to leave out, and no `type` for a tool that takes nothing."""
    if not isinstance(item, dict):
        return item
    item = _without_nulls(item)
    if key == "tools" and isinstance(schema := item.get("inputSchema", {}), dict):
        item["inputSchema"] = {"type": "object", **_without_nulls(schema)}
    return item


def _without_nulls(data: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None}


def _fault(message: MCPMessage[ClientSession], result: dict[str, Any]) -> str | None:
    try:
        methods.validate_server_result(message.method, message.context.protocol_version or "", result)
    except ValidationError as error:  # its own text quotes values, which may be secret
        where = ".".join(map(str, error.errors()[0]["loc"][2:]))
        return f"its {where or 'entry'} is not valid MCP"
    return None


def _name(item: Any) -> str:
    return name if isinstance(item, dict) and isinstance(name := item.get("name"), str) else "unnamed"
