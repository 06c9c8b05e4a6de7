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

__all__ = ["BeforeCompaction", "BeforeGenerate", "BeforePrompt", "BeforeTitle", "StepContext"]


@define
class BeforePrompt(OnBehalf):
    """A prompt that is about to be stored. A hook may change its `text`, `attachments` and `metadata`."""

    text: str
    attachments: list[Text | Image]
    origin: Origin
    metadata: dict[str, Any] = Factory(dict)


@define
class _Request(AboutModel):
    """Edits to `system`, `messages` and `options` hold for this request alone: the history does not change."""

    system: list[str]
    messages: list[Message]
    options: dict[str, Any] = field(repr=SECRET)


@define
class StepContext(_Request):
    """What one step shows the model. To change `tools`, assign another sequence.

    The model cannot call a tool that a hook took out, unless it is put in `unlisted`. Another tool still can.
    """

    tools: Sequence[ToolSpec]
    unlisted: Sequence[ToolSpec] = ()


@define
class BeforeGenerate(_Request):
    pass


@define
class BeforeCompaction(_Request):
    """`messages` are about to give way to a summary. A hook that sets `summary` saves asking the model for one."""

    summary: str | None = None


@define
class BeforeTitle(_Request):
    """`title` begins as the first prompt's first line. Change it, or set it to None to have the model write one."""

    title: str | None


PROMPT = HookPoint("session.prompt", BeforePrompt)
CONTEXT = HookPoint("session.context", StepContext)
GENERATE = HookPoint("session.generate", BeforeGenerate)
COMPACTION = HookPoint("session.compaction", BeforeCompaction)
TITLE = HookPoint("session.title", BeforeTitle)
