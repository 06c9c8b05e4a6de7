"""What the hooks of a session are given. Those around a model request are in `model`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import Factory, define, field

from ..hooks import HookPoint
from ..secrets import SECRET
from .message import Image, Message, Text
from .model import AboutModel, ToolSpec
from .tool import OnBehalf, Origin

__all__ = ["BeforeCompaction", "BeforeGenerate", "BeforePrompt", "BeforeRequest", "BeforeTitle", "StepContext"]


@define
class BeforePrompt(OnBehalf):
    """A prompt that is about to be stored. A hook may change its `text`, `attachments` and `metadata`."""

    text: str
    attachments: list[Text | Image]
    origin: Origin
    metadata: dict[str, Any] = Factory(dict)


@define
class BeforeRequest(AboutModel):
    """What a model is about to be shown, for a step, a title, a summary or `generate`.

    Edits to `system`, `messages` and `options` hold for this request alone: the history does not change.
    """

    system: list[str]
    messages: list[Message]
    options: dict[str, Any] = field(repr=SECRET)


@define
class StepContext(BeforeRequest):
    """What one step shows the model. To change `tools`, assign another sequence.

    The model cannot call a tool that a hook took out, unless it is put in `unlisted`. Another tool still can.
    """

    tools: Sequence[ToolSpec]
    unlisted: Sequence[ToolSpec] = ()


@define
class BeforeGenerate(BeforeRequest):
    """What `session.generate` is about to ask."""


@define
class BeforeCompaction(BeforeRequest):
    """The `messages` that are about to give way to a summary. A hook that sets `summary` saves asking the model."""

    summary: str | None = None


@define
class BeforeTitle(BeforeRequest):
    """A session about to be named. `title` begins as the prompt's first line; None has the model write one."""

    title: str | None


PROMPT = HookPoint("session.prompt", BeforePrompt)
REQUEST = HookPoint("session.request", BeforeRequest)
CONTEXT = HookPoint("session.context", StepContext)
GENERATE = HookPoint("session.generate", BeforeGenerate)
COMPACTION = HookPoint("session.compaction", BeforeCompaction)
TITLE = HookPoint("session.title", BeforeTitle)
