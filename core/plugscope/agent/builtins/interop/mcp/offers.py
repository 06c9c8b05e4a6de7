"""A server's tools and prompts, as our tools and commands."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attrs import evolve

from plugscope.kernel import Schemas
from plugscope_api import Command, CommandCall, CommandError, McpServer, Text, Tool, ToolCall, ToolError, ToolResult

from ....text import safe_names
from ....tools import prepare
from ...configured.template import positional
from .content import as_result, of_block
from .errors import McpFailure
from .schemas import readings

if TYPE_CHECKING:
    from mcp import types

    from .link import Link

A = TypeVar("A")
_USUAL_TIMEOUT = 600
"""A server that is given longer is not held to `Timeouts.tool`."""


class _Connection(Protocol):
    server: McpServer

    async def request(self, send: Callable[[Link], Awaitable[A]]) -> A: ...
    def redacted(self, text: str) -> str: ...


class Offers:
    def __init__(self, connection: _Connection, schemas: Schemas) -> None:
        self.tools: dict[str, Tool[Any, Any]] = {}
        self.commands: dict[str, Command] = {}
        self.unusable: dict[str, str] = {}
        self.has_resources = False
        self._connection = connection
        self._schemas = schemas
        self._listed: object = None

    def update(self, link: Link) -> bool:
        """Returns whether anything changed."""
        tools, prompts, refused = link.tools, link.prompts, link.refused
        listed_now = (tools, prompts, link.has_resources, {**refused["tools"]}, {**refused["prompts"]})
        if listed_now == self._listed:
            return False
        self._listed, self.has_resources, server = listed_now, link.has_resources, self._connection.server
        self.tools, namespace = {}, safe_name(server.id)
        self.unusable = {
            f"{namespace}{joint}{safe_name(name)}": why
            for kind, joint in (("tools", "_"), ("prompts", ":"))
            for name, why in refused[kind].items()
        }
        for name, listed in _named(tools):
            tool: Tool[Any, Any] = Tool(
                namespace=namespace,
                name=name,
                description=listed.description or listed.title or "",
                output={},
                execute=partial(self._call, listed.name),
                action=f"{namespace}_{safe_name(listed.name)}",  # a rule on the name holds for a numbered namesake too
                codemode=server.codemode,
                mutates=not (listed.annotations and listed.annotations.read_only_hint),
                timeout=inf if server.execution_timeout > _USUAL_TIMEOUT else None,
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
        tool = self._with_schema(tool, "input", listed.input_schema)
        if listed.output_schema is not None:
            with suppress(ValueError):  # its results can still be had, unchecked
                return self._with_schema(tool, "output", listed.output_schema)
        return tool

    def _with_schema(self, tool: Tool[Any, Any], field: str, schema: dict[str, Any]) -> Tool[Any, Any]:
        errors = []
        for reading in readings(schema):
            changes: dict[str, Any] = {field: reading}
            try:
                prepare(self._schemas, typed := evolve(tool, **changes))
            except ValueError as error:
                errors.append(error)
            else:
                return typed
        raise errors[0]

    async def _call(self, name: str, input: dict[str, Any], call: ToolCall) -> ToolResult[Any]:
        try:
            given = await self._connection.request(lambda link: link.call_tool(name, input, call.progress))
        except McpFailure as failure:
            raise ToolError(str(failure)) from None
        result = as_result([*map(of_block, given.content)], given.structured_content)
        if given.is_error:
            said = self._connection.redacted(result.content)
            raise ToolError(said or f"{name} failed, and its server did not say why")
        return result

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
        parts = [of_block(message.content) for message in result.messages]
        texts = [part.text if isinstance(part, Text) else f"[{part.media_type} left out]" for part in parts]
        return "\n\n".join([*texts, call.arguments] if call.arguments and not wanted else texts)


def safe_name(name: str) -> str:
    """As OpenCode spells it, so that a permission rule written for that names the same tool here."""
    return re.sub(r"[^\w-]", "_", name) or "_"


def _named(listed: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    return zip(safe_names([each.name for each in listed], safe_name), listed, strict=True)
