"""The command `plugscope run`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from plugscope import Location
from plugscope_api import (
    CallEnded,
    CallStarted,
    CommandError,
    Event,
    EventStream,
    ModelError,
    Reply,
    Session,
    SessionCompacted,
    SessionError,
    SessionEvent,
    SessionNoted,
    StepEnded,
    StepStarted,
    StoreError,
    TextDelta,
    ToolProgress,
    TurnStarted,
    Unavailable,
)
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import is_interruption

from ..log import trace
from .project import HERE, Json, Project
from .terminal import Failed, complain, show, show_json
from .traces import readable

_LINE = 160
_UNFINISHED = {
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused.",
    "steps": "The agent reached its step limit before it had answered.",
}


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
            reply = await _follow(here, chosen.id, text, command, json)
        except CommandError as error:
            if session is None:  # nothing has been said in it
                await here.session.remove(chosen.id)
            raise Failed(str(error)) from None
        except (SessionError, ModelError, StoreError, Unavailable, BrokenPipeError) as error:
            raise Failed(str(error)) from None
        except Exception as defect:
            raise Failed(f"crashed:\n{readable(trace(defect))}") from None
    if reply is not None and reply.finish != "stop":
        raise Failed(_UNFINISHED[reply.finish])


async def _follow(here: Location, id: str, text: str, command: str | None, json: bool) -> Reply | None:
    display = _Display(id, json)
    events = await here.event.subscribe((SessionEvent, ToolProgress))
    try:
        async with Scope("run") as scope:
            scope.defer(display.follow, events)  # for the events that are left, however the turn ends
            scope.defer(events.close)
            scope.spawn(display.follow, events)
            reply: Reply | None = await (
                here.session.prompt(id, text) if command is None else here.command.run(command, text, session_id=id)
            )
        if reply is not None:
            display.finish(reply)
        return reply
    except BaseException as error:
        display.end_line()
        if is_interruption(error):
            complain("Interrupted.")
        raise
    finally:
        if display.began:
            complain(f"Go on with --session {id}")


class _Display:
    def __init__(self, session_id: str, json: bool) -> None:
        self._session_id = session_id
        self.began = False
        self._json = json
        self._replays: set[str] = set()
        self._streamed: list[str] = []
        self._last_said: str | None = None
        self._line_open = False

    async def follow(self, events: EventStream[Event]) -> None:
        async for event in events:
            self.began |= isinstance(event, TurnStarted)
            if isinstance(event, StepStarted) and event.replay and event.model not in self._replays:
                self._replays.add(event.model)
                complain(f"[replay] {event.model} is a script: no model is being asked.")
            if self._json:
                show_json(event)
            else:
                self._show(event)

    def finish(self, reply: Reply) -> None:
        if not self._json and reply.text != self._last_said:  # a command had a child session answer
            self._say(reply.text)
            self.end_line()

    def end_line(self) -> None:
        if self._line_open:
            self._say("\n")

    def _show(self, event: Event) -> None:
        own = getattr(event, "session_id", None) == self._session_id
        match event:
            case TextDelta() if own:
                self._streamed.append(event.text)
                self._say(event.text)
            case StepEnded() if own:
                whole, streamed = event.message.text, "".join(self._streamed)
                if not whole.startswith(streamed):  # a retry began again, or we fell behind
                    self.end_line()
                self._say(whole.removeprefix(streamed))
                self.end_line()
                self._streamed, self._last_said = [], whole
            case CallStarted(call=call):
                _note(own, f"> {call.tool} {call.input}")
            case ToolProgress() if event.message:
                _note(own, f"  {event.message}")
            case CallEnded(result=result) if result.status != "completed":
                _note(own, f"  {result.tool} {result.status}: {result.content}")
            case SessionNoted() if own:
                self._say(event.message.text)
                self.end_line()
            case SessionCompacted():
                _note(own, "[compacted] Earlier messages have given way to a summary.")

    def _say(self, text: str) -> None:
        if text:
            self._line_open = not text.endswith("\n")
            show(text, end="")


def _note(own: bool, text: str) -> None:
    """One line of progress. A child session's are indented."""
    line = text[:_LINE].replace("\n", " ") + ("…" if len(text) > _LINE else "")
    complain(line if own else f"    {line}")
