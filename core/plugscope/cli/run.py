"""The command `plugscope run`."""

import logging
import sys
from typing import Annotated

import anyio
from cyclopts import Parameter

from plugscope import Location
from plugscope_api import (
    CommandError,
    ModelError,
    Session,
    SessionError,
    SessionEvent,
    StoreError,
    ToolProgress,
    Unavailable,
)
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import is_interruption

from ..log import trace
from .display import Display
from .project import HERE, Json, Project
from .terminal import Failed, complain
from .traces import readable

_QUIET_SECONDS = 5


async def command(
    *words: Annotated[str, Parameter(name="PROMPT")],
    model: Annotated[str | None, Parameter(alias="-m")] = None,
    agent: str | None = None,
    session: str | None = None,
    command: str | None = None,
    project: Project = HERE,
    json: Json = False,
) -> None:
    """Send a prompt to an agent. What it says goes to stdout, and what it does to stderr.

    It ends once the turns that plugins add have, too.

    Parameters
    ----------
    words
        The prompt, or the command's arguments. Without either, the prompt is read from stdin.
    model
        provider/model, or provider/model#variant.
    agent
        The agent's id.
    session
        Go on with this session.
    command
        Make the prompt with this command.
    """
    text = " ".join(words) if words or command or sys.stdin.isatty() else sys.stdin.read()
    if not text.strip() and not command:
        raise Failed('Give a prompt: plugscope run "Review calc.py"')
    async with project.open() as here:
        for status in await here.plugin.list():
            if status.required and status.failure is not None:
                raise Failed(f"{status.id} is required, so nothing was run.")
        try:
            chosen: Session = await (
                here.session.create(agent=agent, model=model)
                if session is None
                else here.session.update(session, agent=agent, model=model)
            )
            failure = await _follow(here, chosen.id, text, command, json)
        except CommandError as error:
            if session is None:  # nothing has been said in it
                await here.session.remove(chosen.id)
            raise Failed(str(error)) from None
        except (SessionError, ModelError, StoreError, Unavailable, BrokenPipeError) as error:
            raise Failed(str(error)) from None
        except Exception as defect:
            raise Failed(f"crashed:\n{readable(trace(defect))}") from None
    if failure:
        raise Failed(failure)


async def _follow(here: Location, id: str, text: str, command: str | None, json: bool) -> str:
    """Show the prompt's turn and all that follow from it, and give what went wrong in the end, if anything."""
    display = Display(id, json=json)
    events = await here.event.subscribe((SessionEvent, ToolProgress))
    refusal: Exception | None = None
    try:
        async with Scope("run") as scope:
            (log := logging.getLogger("plugscope")).addFilter(_is_unshown)
            scope.defer(log.removeFilter, _is_unshown)
            scope.defer(display.follow, events)  # for the events that are left, however the turn ends
            scope.defer(events.close)
            scope.spawn(display.follow, events)
            try:
                await (
                    here.session.prompt(id, text) if command is None else here.command.run(command, text, session_id=id)
                )
            except (SessionError, ModelError) as error:  # a plugin may yet try again
                refusal = error
            await _come_to_rest(here, display)
    except BaseException as error:
        display.end_line()
        if is_interruption(error):
            complain("Interrupted.")
        raise
    finally:
        if display.began:
            complain(f"Go on with --session {id}")
    return str(refusal) if refusal and not display.outcomes else "\n".join(filter(None, display.outcomes.values()))


def _is_unshown(record: logging.LogRecord) -> bool:
    return bool(getattr(record, "fields", {}).get("event") != "turn failed")


async def _come_to_rest(here: Location, display: Display) -> None:
    said = False
    while True:
        with anyio.move_on_after(_QUIET_SECONDS):
            return await here.session.settled()
        if not (said or display.running):
            said = True
            complain("Waiting for a plugin that is handling an event.")
