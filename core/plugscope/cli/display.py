"""What `plugscope run` shows of its turns, and how they came out."""

from plugscope_api import (
    CallEnded,
    CallStarted,
    Event,
    EventStream,
    SessionCompacted,
    SessionCreated,
    SessionNoted,
    StepEnded,
    StepRetried,
    StepStarted,
    TextDelta,
    ToolProgress,
    Turn,
    TurnEnded,
    TurnResumed,
    TurnStarted,
)

from .terminal import complain, show, show_json

_LINE = 160
_UNFINISHED = {
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused.",
    "steps": "The agent reached its step limit before it had answered.",
    "rejected": "A call was rejected, so the agent stopped.",
}


class Display:
    """Streams one session's text to stdout, with the replies of other sessions that nobody else is there to hear."""

    def __init__(self, session_id: str, *, json: bool) -> None:
        self.began = False
        self.running: set[str] = set()
        """The sessions in which a turn is under way."""
        self.outcomes: dict[str, str | None] = {}
        """What went wrong, if anything, with the session's last turn, and with other sessions' since that began."""
        self._session_id = session_id
        self._json = json
        self._parents: dict[str, str | None] = {}
        self._replays: set[str] = set()
        self._streamed: list[str] = []
        self._line_open = False

    async def follow(self, events: EventStream[Event]) -> None:
        """Show events until their stream ends."""
        async for event in events:
            if isinstance(event, StepStarted) and event.replay and event.model not in self._replays:
                self._replays.add(event.model)
                complain(f"[replay] {event.model} is a script: no model is being asked.")
            if self._json:
                show_json(event)
            else:
                self._show(event)
            self._track(event)

    def end_line(self) -> None:
        """End the line on stdout, if one has been begun."""
        if self._line_open:
            self._say("\n")

    def _track(self, event: Event) -> None:
        match event:
            case SessionCreated():
                self._parents[event.session_id] = event.session.parent_id
            case TurnStarted() | TurnResumed():
                self.began = True
                self.running.add(event.session_id)
                if event.session_id == self._session_id:
                    self.outcomes.clear()
            case TurnEnded(turn=turn) if turn.status != "joined":
                self.running.discard(event.session_id)
                if not self._is_subagent(event.session_id):
                    self.outcomes[event.session_id] = _fault(turn)

    def _is_subagent(self, id: str) -> bool:
        """Whether the turn above this session is still there, to make what it will of the outcome."""
        return id != self._session_id and self._parents.get(id, self._session_id) in self.running

    def _show(self, event: Event) -> None:
        own = getattr(event, "session_id", None) == self._session_id
        match event:
            case TurnStarted(turn=turn) if own and self.outcomes:
                for fault in filter(None, self.outcomes.values()):
                    complain(fault)
                _note(own, f"[continued] {turn.text}")
            case TextDelta() if own:
                self._streamed.append(event.text)
                self._say(event.text)
            case StepRetried() if own:
                self.end_line()
                self._streamed = []
                _note(own, f"[retry] Asking {event.model}.")
            case StepEnded() if own:
                whole, streamed = event.message.text, "".join(self._streamed)
                if not whole.startswith(streamed):  # we fell behind
                    self.end_line()
                self._say(whole.removeprefix(streamed))
                self.end_line()
                self._streamed = []
            case CallStarted(call=call):
                _note(own, f"> {call.tool} {call.input}")
            case ToolProgress() if event.message:
                _note(own, f"  {event.message}")
            case CallEnded(result=result) if result.status != "completed":
                _note(own, f"  {result.tool} {result.status}: {result.content}")
            case SessionNoted() if own and event.turn_id:  # an `idle` hook's words to the model
                _note(own, f"[continued] {event.message.text}")
            case SessionNoted() if own:
                self._say_line(event.message.text)
            case SessionCompacted():
                _note(own, "[compacted] Earlier messages have given way to a summary.")
            case TurnEnded() if own:
                self.end_line()
                self._streamed = []
            case TurnEnded(turn=turn) if turn.reply and turn.text and not self._is_subagent(event.session_id):
                self._say_line(turn.reply.text)

    def _say(self, text: str) -> None:
        if text:
            self._line_open = not text.endswith("\n")
            show(text, end="")

    def _say_line(self, text: str) -> None:
        self.end_line()
        self._say(text)
        self.end_line()


def _fault(turn: Turn) -> str | None:
    if turn.reply is not None:
        return _UNFINISHED.get(turn.reply.finish)
    if turn.status == "cancelled":
        return "The turn was interrupted."
    return turn.error if turn.status == "failed" else f"The turn crashed: {turn.error}"


def _note(own: bool, text: str) -> None:
    """One line of progress. A child session's are indented."""
    line = text[:_LINE].replace("\n", " ") + ("…" if len(text) > _LINE else "")
    complain(line if own else f"    {line}")
