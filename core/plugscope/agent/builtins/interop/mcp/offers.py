"""A server's tools and prompts, as our tools and commands."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attrs import evolve

from plugscope.kernel import Schemas, encode
from plugscope_api import Command, CommandCall, CommandError, Image, McpServer, Tool, ToolCall, ToolError, ToolResult

from ....text import safe_names
from ....tools import prepare
from ...configured.template import positional
from .errors import McpFailure

if TYPE_CHECKING:
    from mcp import types

    from .link import Link

A = TypeVar("A")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # a provider refuses a request with any other


class _Connection(Protocol):
    server: McpServer

    async def request(self, send: Callable[[Link], Awaitable[A]]) -> A: ...
    def redacted(self, text: str) -> str: ...


class Offers:
    def __init__(self, connection: _Connection, schemas: Schemas) -> None:
        self.tools: dict[str, Tool[Any, Any]] = {}
        self.commands: dict[str, Command] = {}
        self.unusable: dict[str, str] = {}
        self._connection = connection
        self._schemas = schemas
        self._listed: object = ([], [])

    def update(self, tools: Sequence[types.Tool], prompts: Sequence[types.Prompt]) -> bool:
        """Returns whether anything changed."""
        if (tools, prompts) == self._listed:
            return False
        self._listed, server = (tools, prompts), self._connection.server
        self.tools, self.unusable, namespace = {}, {}, _safe(server.id)
        for name, listed in _named(tools):
            tool: Tool[Any, Any] = Tool(
                namespace=namespace,
                name=name,
                description=listed.description or listed.title or "",
                input=listed.input_schema,
                execute=partial(self._call, listed.name, False),
                action=f"{namespace}_{_safe(listed.name)}",  # a rule on the name holds for a numbered namesake too
                codemode=server.codemode,
            )
            try:
                self.tools[tool.id] = self._usable(tool, listed)
            except ValueError as error:
                self.unusable[tool.id] = self._connection.redacted(str(error))
        commands = (
            Command(f"{namespace}:{name}", prompt.description or "", execute=partial(self._prompt, prompt))
            for name, prompt in _named(prompts)
        )
        self.commands = {command.id: command for command in commands}
        return True

    def _usable(self, tool: Tool[Any, Any], listed: types.Tool) -> Tool[Any, Any]:
        """Checked here, since one bad schema would fail the transform that adds every server's tools."""
        if listed.execution is not None and listed.execution.task_support == "required":
            raise ValueError("it can only run as an MCP task, which this client does not support")
        if listed.output_schema is not None:
            with suppress(ValueError):  # its text can still be had
                typed = evolve(tool, output=listed.output_schema, execute=partial(self._call, listed.name, True))
                prepare(self._schemas, typed)
                return typed
        prepare(self._schemas, tool)
        return tool

    async def _call(self, name: str, typed: bool, input: dict[str, Any], call: ToolCall) -> ToolResult[Any]:
        try:
            result = await self._connection.request(lambda link: link.call_tool(name, input, call.progress))
        except McpFailure as failure:
            raise ToolError(str(failure)) from None
        parts = [_part(block) for block in result.content]
        text, data = "\n".join(part for part in parts if isinstance(part, str)), result.structured_content
        if not text and data is not None:
            text = encode(data).decode()
        if result.is_error:
            raise ToolError(self._connection.redacted(text) or f"{name} failed, and its server did not say why")
        images = tuple(part for part in parts if isinstance(part, Image))
        return ToolResult(text, data if typed else None, images=images)

    async def _prompt(self, prompt: types.Prompt, call: CommandCall) -> str:
        wanted = prompt.arguments or []
        typed = positional(call.arguments, len(wanted))
        arguments = {each.name: text for each, text in zip(wanted, typed, strict=True) if text}
        if missing := [each.name for each in wanted if each.required and each.name not in arguments]:
            order = " ".join(each.name for each in wanted)
            raise CommandError(f"The prompt {prompt.name} needs {', '.join(missing)}. Its arguments are: {order}")
        try:
            result = await self._connection.request(lambda link: link.get_prompt(prompt.name, arguments))
        except McpFailure as failure:
            raise CommandError(str(failure)) from None
        parts = [_part(message.content) for message in result.messages]
        texts = [part if isinstance(part, str) else f"[{part.media_type} left out]" for part in parts]
        return "\n\n".join([*texts, call.arguments] if call.arguments and not wanted else texts)


def _safe(name: str) -> str:
    """As OpenCode spells it, so that a permission rule written for that names the same tool here."""
    return re.sub(r"[^\w-]", "_", name) or "_"


def _named(listed: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    return zip(safe_names([each.name for each in listed], _safe), listed, strict=True)


def _part(block: types.ContentBlock) -> str | Image:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    content: Any = block.resource if block.type == "resource" else block
    if hasattr(content, "text"):
        return str(content.text)
    kind = content.mime_type or "binary data"
    with suppress(ValueError):  # it is not base64
        data = b64decode(content.blob if block.type == "resource" else content.data)
        if kind in _IMAGE_TYPES:
            return Image(kind, data)
        if kind.startswith("text/"):
            return data.decode(errors="replace")
    return f"[{kind} left out]"
