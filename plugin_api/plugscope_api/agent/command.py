"""Commands: named prompts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Never, Protocol, TypedDict, Unpack

from attrs import field, frozen

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..hooks import Eventually
from ..operation import after_setup, remote
from ..surface import Reader, Transformer, action
from .message import Attachment
from .model import ModelError
from .session import Sessions
from .session_errors import SessionError
from .session_records import Reply

__all__ = [
    "COMMANDS", "Command", "CommandCall", "CommandEditor", "CommandError", "CommandFields", "CommandOperations",
    "Commands", "PluginCommands",
]  # fmt: skip


class CommandError(Exception):
    """There is no such command, or its prompt could not be made."""


@frozen
class CommandCall:
    """One use of a command, as its `execute` is given it."""

    arguments: str
    """The text after the command's name, as it was typed."""
    session_id: str
    """The session that it runs in."""
    caller: Any = None
    """JSON that says who ran it."""
    attachments: tuple[Attachment, ...] = ()
    """What came with it. They go with the prompt that `execute` returns; one that sends its own passes them on."""
    steer: bool = False
    """Whether its prompt is to join the running turn."""


_Execute = Callable[[CommandCall], Eventually[str | None]]


@frozen
class Command:
    """A named prompt, such as `/review`."""

    id: str
    description: str = ""
    """What it does, for a listing."""
    template: str = ""
    """The prompt, in which `$ARGUMENTS` is all that was typed after the name, and `$1` its first word."""
    execute: _Execute | None = None
    """Gives the prompt, in place of `template`. If it gives None, nothing is sent, so it can send its own."""
    agent: str | None = None
    """The agent to run it with."""
    model: str | None = None
    """The model for its turn alone."""
    subagent: bool | None = None
    """Whether it runs in a child session. By default it does if its `agent` is a subagent."""
    configured: bool = field(default=False, kw_only=True, eq=False)
    """Whether config defines it. Plugins may update or remove it, but one that they add in its place gives way."""


class CommandFields(TypedDict, total=False):
    """The fields that `CommandEditor.update` can change."""

    description: str
    template: str
    execute: _Execute | None
    agent: str | None
    model: str | None
    subagent: bool | None


class CommandEditor(BaseEditor[Command]):
    """What a transform of `ctx.command` is given."""

    def update(self, id: str, /, **fields: Unpack[CommandFields]) -> None:
        """Change some fields of a command. A missing id changes nothing."""
        self._update(id, fields)


COMMANDS = Domain("command", Command, CommandEditor)
"""The domain behind `ctx.command`."""


@frozen
class Prepared:
    """A command's prompt, and where it goes."""

    session_id: str
    text: str
    attachments: tuple[Attachment, ...]
    agent: str | None
    model: str | None


class CommandOperations(Protocol):
    """The operation behind `ctx.command.run`."""

    @after_setup
    def _prepare(self, name: str, call: CommandCall) -> Effect[Prepared | None, CommandError | SessionError, Never]:
        """A command's prompt, or None if it gives none."""


class Commands(Reader[Command], CommandOperations):
    """`here.command`: the named prompts, and running them."""

    name = "command"
    domain = COMMANDS

    @remote
    def run(
        self,
        name: str,
        arguments: str = "",
        *,
        session_id: str,
        attachments: Sequence[Attachment] = (),
        steer: bool = False,
        caller: Any = None,
    ) -> Effect[Reply | None, CommandError | SessionError | ModelError, Never]:
        """Make the command's prompt, and send it to the session as `session.prompt` does. None if it gives none."""

        # In two steps, so that the turn is not held to the plugins that were serving when it began.
        async def run() -> Reply | None:
            call = CommandCall(arguments, session_id, caller, tuple(attachments), steer)
            made: Prepared | None = await self._prepare(name, call)
            if made is None:
                return None
            return await Sessions.on(self._port).prompt(
                made.session_id,
                made.text,
                attachments=(*made.attachments, *call.attachments),
                steer=steer,
                agent=made.agent,
                model=made.model,
                caller=caller,
            )

        return action(self._port, (CommandError, SessionError, ModelError), run)


class PluginCommands(Commands, Transformer[CommandEditor]):
    """`ctx.command`: reading, adding, changing and running the named prompts."""
