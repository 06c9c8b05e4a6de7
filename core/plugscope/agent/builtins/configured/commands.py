"""Makes commands' prompts, and applies the commands that config and Markdown define."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from attrs import evolve

from plugscope.kernel import Entry, Registry
from plugscope_api import (
    AGENTS,
    COMMANDS,
    Attachment,
    Command,
    CommandCall,
    CommandError,
    CommandOperations,
    Context,
    Origin,
    Plugin,
    SessionError,
    Text,
    ToolError,
    ToolResult,
    UnknownAgent,
    UnknownSession,
    implementation,
)
from plugscope_api.agent.command import Prepared
from plugscope_api.lowlevel import suggest
from plugscope_runtime import layer

from ...config import Config
from ...sessions import origin_in
from ...tools import ToolPath
from ..overrides import define
from .template import Template


class _Commands:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @implementation(CommandError, SessionError)
    async def _prepare(self, name: str, call: CommandCall) -> Prepared | None:
        registry = self._ctx.service(Registry)
        with await registry.lease(lambda generation: generation[COMMANDS].authors_of(name)) as lease:
            commands, agents = lease.generation[COMMANDS].entries, lease.generation[AGENTS].records
            if name not in commands:
                raise CommandError(f"There is no command {name!r}.{suggest(name, [*commands])}")
            command: Command = commands[name].record
            session = await self._ctx.session.get(call.session_id)
            if session is None:
                raise UnknownSession(f"There is no session {call.session_id!r}.")
            if command.agent is not None and command.agent not in agents:
                hint = suggest(command.agent, [*agents])
                raise UnknownAgent(
                    f"The command {name} is for the agent {command.agent!r}, which does not exist.{hint}"
                )
            for_subagent = command.agent is not None and agents[command.agent].mode == "subagent"
            if for_subagent if command.subagent is None else command.subagent:
                session = await self._ctx.session.create(
                    agent=command.agent or session.agent, title=name, parent_id=session.id
                )
            origin = origin_in(session, command.agent or session.agent, call.caller)
            text, attachments = await self._prompt(commands[name], evolve(call, session_id=session.id), origin)
        return None if text is None else Prepared(session.id, text, attachments, command.agent, command.model)

    async def _prompt(
        self, entry: Entry, call: CommandCall, origin: Origin
    ) -> tuple[str | None, tuple[Attachment, ...]]:
        command: Command = entry.record
        if command.execute is not None:
            text = await entry.call(lambda command: command.execute(call))
            if not isinstance(text, str | None):
                raise TypeError(f"the command {command.id} must return its prompt or None, not {type(text).__name__}")
            return text, ()
        template = Template(command.template, call.arguments)
        attachments = [part for path in template.mentions() async for part in self._attach(origin, path)]
        return await template.fill(partial(self._output, origin)), tuple(attachments)

    async def _attach(self, origin: Origin, written: str) -> AsyncIterator[Attachment]:
        path = self._ctx.location.directory / os.path.expanduser(written)
        if os.path.isfile(path):  # or it is a name, as in @reviewer
            result = await self._call("read", {"path": str(path)}, origin, f"@{written}")
            yield Text(f"The file {written}:\n{result.content}")
            for image in result.images:
                yield image
            for file in result.files:
                yield file

    async def _output(self, origin: Origin, command: str) -> str:
        result = await self._call("shell", {"command": command}, origin, f"!`{command}`")
        return result.content.rstrip("\n")

    async def _call(self, tool: str, input: object, origin: Origin, what: str) -> ToolResult[Any]:
        try:
            return await self._ctx.service(ToolPath).run(tool, input, origin)
        except ToolError as error:
            raise CommandError(f"The command's {what} did not go through: {error}") from error


def _defined(config: Config) -> Iterator[Command]:
    for id, each in config.commands.items():
        yield Command(id, each.description, each.template, None, each.agent, each.model, each.subagent, configured=True)


@Plugin.define("plugscope.commands", provides=lambda ctx: layer(CommandOperations).value(_Commands(ctx)))
async def runner(ctx: Context) -> None:
    """Provides `ctx.command`."""


@Plugin.define("plugscope.config.commands")
async def configured(ctx: Context) -> None:
    """Adds the commands that config and Markdown define."""
    await define(ctx, COMMANDS, _defined)
