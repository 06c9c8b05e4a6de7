"""What the hooks of a session are given. Those around a model request are in `model_hooks`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import Factory, define, field

from ..hooks import HookPoint
from ..secrets import SECRET
from .checks import require, require_each, require_json
from .message import Attachment, Message, Part, Usage
from .model_hooks import AboutModel
from .model_protocol import ToolSpec
from .session_errors import SessionError
from .session_records import Budget
from .tool import OnBehalf, Origin

__all__ = [
    "BeforeCompaction", "BeforeGenerate", "BeforeIdle", "BeforePrompt", "BeforeRequest", "BeforeTitle", "StepContext",
]  # fmt: skip


@define
class BeforePrompt(OnBehalf):
    """The event of the `prompt` hook: a prompt that is about to be stored. A hook may change all but `origin`."""

    text: str
    """What the prompt says."""
    attachments: list[Attachment]
    """The parts that follow its text."""
    origin: Origin
    metadata: dict[str, Any] = Factory(dict)
    """JSON to store with its message. No model is shown it."""
    models: list[str] = Factory(list)
    """The models to try, in order. If there is none, the session's or the agent's is used."""
    budget: Budget | None = None
    """The most that the turn may use."""

    def _check(self) -> None:
        require("text", self.text, str)
        require_each("attachments", self.attachments, Attachment)
        require("metadata", self.metadata, dict)
        require_each("models", self.models, str)
        require("budget", self.budget, Budget | None)


@define
class BeforeRequest(AboutModel):
    """The event of the `request` hook: what a model is about to be shown, for a step, a title, a summary or `generate`.

    A hook's edits hold for this request alone: the history does not change.
    """

    system: list[str]
    """The paragraphs of the system prompt."""
    messages: list[Message]
    """The conversation."""
    options: dict[str, Any] = field(repr=SECRET)
    """What is merged into the request's body, such as `temperature`."""
    tools: Sequence[ToolSpec] = field(default=(), kw_only=True)
    """The tools to show. To change them, assign another sequence. Only a step begins with any, or runs their calls."""
    _checked: tuple[list[Message], Sequence[ToolSpec]] = field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        self._checked = [*self.messages], tuple(self.tools)

    def _check(self) -> None:
        require_each("system", self.system, str)
        if self.options != {}:
            require_json("options", self.options)
        # Most hooks leave these two alone, and they can be long.
        messages, tools = self._checked
        if self.tools is not tools:
            require_each("tools", self.tools, ToolSpec)
            self._checked = messages, tuple(self.tools)
        if self.messages != messages:
            require_each("messages", self.messages, Message)
            for message in self.messages:
                require_each("messages[].parts", message.parts, Part)
            self.__attrs_post_init__()


@define
class StepContext(BeforeRequest):
    """The event of the `context` hook: what one step shows the model.

    The model cannot call a tool that a hook took out, unless it is put in `unlisted`. Another tool still can.
    """

    tools: Sequence[ToolSpec]
    """The tools to show. To change them, assign another sequence; to rename one, use `evolve(tool, id="name")`.

    Tool hooks and permission rules still see a renamed tool's own id.
    """
    unlisted: Sequence[ToolSpec] = ()
    """Tools that the model may call, though it is not shown them."""


@define
class BeforeGenerate(BeforeRequest):
    """The event of the `generate` hook: what `session.generate` is about to ask."""


@define
class BeforeCompaction(BeforeRequest):
    """The event of the `compaction` hook: the `messages` that are about to give way to a summary."""

    summary: str | None = None
    """If a hook sets it, it is the summary, and no model is asked."""

    def _check(self) -> None:
        super()._check()
        require("summary", self.summary, str | None)


@define
class BeforeTitle(BeforeRequest):
    """The event of the `title` hook: a session that is about to be named."""

    title: str | None
    """The title. It begins as the prompt's first line. Set it to None to have the model write one."""

    def _check(self) -> None:
        super()._check()
        require("title", self.title, str | None)


@define
class BeforeIdle(OnBehalf):
    """The event of the `idle` hook: a turn that is about to end well, with no prompt waiting behind it.

    A hook that sets `message` makes the turn go on, within the same budget and step limit.

    It does not fire after a failure, an interrupt, a rejected call or `session.compact`.
    """

    origin: Origin
    text: str
    """The model's last words."""
    output: Any = None
    """Its typed answer as JSON data, if one was asked for."""
    steps: int = 1
    """How many steps the turn has taken."""
    usage: Usage = Usage()  # noqa: RUF009
    """What the turn has used."""
    message: str | None = None
    """What to tell the model.

    It is stored as a synthetic message with the metadata `{"source": "idle"}`, and passes no `prompt` hook.
    """

    def _check(self) -> None:
        require("message", self.message, str | None)


PROMPT = HookPoint("session.prompt", BeforePrompt, (SessionError,), check=BeforePrompt._check)
REQUEST = HookPoint("session.request", BeforeRequest, (SessionError,), check=BeforeRequest._check)
CONTEXT = HookPoint("session.context", StepContext, (SessionError,), check=StepContext._check)
GENERATE = HookPoint("session.generate", BeforeGenerate, (SessionError,), check=BeforeGenerate._check)
COMPACTION = HookPoint("session.compaction", BeforeCompaction, (SessionError,), check=BeforeCompaction._check)
TITLE = HookPoint("session.title", BeforeTitle, (SessionError,), check=BeforeTitle._check)
IDLE = HookPoint("session.idle", BeforeIdle, (SessionError,), check=BeforeIdle._check)
