"""One call of a tool: on whose behalf it is made, what it gives, and how it can fail."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Never, Protocol, cast

from attrs import field, frozen
from typing_extensions import TypeVar

from plugscope_runtime import Effect, Scope

from ..errors import Refusal
from ..secrets import DECLARED
from .access import Access, Rule
from .message import CallStatus, File, Image

Out = TypeVar("Out", default=None)
RequestKind = Literal["primary", "title", "compaction", "generate"]

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class ToolError(Refusal):
    """A call did not give a result. The message goes to the model, so say what it can do about it."""

    status: ClassVar[CallStatus] = "failed"
    """The status of a call that ends with it."""


class Blocked(ToolError):
    """An `execute.before` hook refused the call, or a required plugin is not serving."""

    status = "blocked"


class UnknownTool(ToolError):
    """There is no such tool, or the model was not offered it."""

    status = "unknown"


class InvalidInput(ToolError):
    """The input is not JSON, or does not match the tool's schema."""

    status = "invalid"


class Denied(ToolError):
    """A permission rule, or the person who was asked, refused the call."""

    status = "denied"


class ToolTimedOut(ToolError):
    """The call took longer than its Tool's `timeout`, or than `Timeouts.tool`, and was cancelled."""


class InvalidOutput(ToolError):
    """The tool ran, and what it returned does not match what it declared."""


@frozen
class ToolResult(Generic[Out]):
    """What a call gives: something for the model, and something for programs."""

    content: str = ""
    """What the model reads. Without it, the model gets `output` as JSON."""
    output: Out = field(default=cast("Any", None), metadata={DECLARED: True})
    """The data that the Tool declares."""
    metadata: Mapping[str, Any] = _NOTHING
    """JSON that is stored with the result, and that no model is shown."""
    images: tuple[Image, ...] = ()
    """Pictures for the model."""
    files: tuple[File, ...] = ()
    """Documents for the model, such as PDFs."""

    if TYPE_CHECKING:
        __sizeof__: ClassVar[None]  # type: ignore[assignment]  # so that it is no `Data`, and its `Out` is checked


class _Record(Protocol):
    def __sizeof__(self) -> int: ...


class _Dataclass(_Record, Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _AttrsInstance(_Record, Protocol):
    __attrs_attrs__: ClassVar[Any]


class _PydanticModel(Protocol):
    def model_dump_json(self) -> str: ...


Data = float | Collection[Any] | Enum | _Dataclass | _AttrsInstance | _PydanticModel
"""An output that is returned as it is. A type variable would also stand for an effect, whatever that needs."""


@frozen
class Origin:
    """On whose behalf a call, or a request to a model, is made."""

    session_id: str | None = None
    message_id: str | None = None
    """The model's message, if it is part of a step."""
    agent: str | None = None
    """The id of the agent whose rules apply, if any."""
    caller: Any = None
    """The JSON value by which the embedder said who is asking."""
    rules: tuple[Rule, ...] = ()
    """The session's permission rules."""
    ancestors: tuple[str, ...] = ()
    """The ids of the agents above a subagent."""
    kind: RequestKind = "primary"
    """What a model is being asked for. A turn's steps, and their calls, are "primary"."""


class OnBehalf:
    """The base of a call or a hook's event, which has the most used fields of its `origin` as its own."""

    __slots__ = ()
    origin: Origin

    @property
    def session_id(self) -> str | None:
        """The session, if it is part of one."""
        return self.origin.session_id

    @property
    def message_id(self) -> str | None:
        """The model's message, if it is part of a step."""
        return self.origin.message_id

    @property
    def agent(self) -> str | None:
        """The agent whose rules apply, if any."""
        return self.origin.agent

    @property
    def caller(self) -> Any:
        """The JSON value by which the embedder said who is asking."""
        return self.origin.caller


class ToolCall(OnBehalf, ABC):
    """One call, as its tool sees it."""

    __slots__ = ()
    id: str
    parent_id: str | None
    """The call that made this one, if it is nested."""
    scope: Scope
    """Closes when the tool returns."""
    cancelled: bool
    """Whether nobody waits for it any more. A plain function runs in a thread, so it should poll this."""
    answers: tuple[tuple[str, ...], ...]
    """What a person said to each field of the Tool's `form`."""

    @abstractmethod
    def progress(self, message: str = "", /, **metadata: Any) -> None:
        """Tell subscribers how the call is going. It does not wait, and works from a plain tool's thread too."""

    @abstractmethod
    def tool(self, name: str, input: object = None) -> Effect[ToolResult[Any], ToolError, Never]:
        """Call another tool, on the same behalf and the same versions, through all hooks and permissions.

        Its text is not cut short, as it is for a model.
        """

    @abstractmethod
    def require(self, action: str, /, *resources: str | Path | Access) -> Effect[None, Denied, Never]:
        """Ask permission for an action on each resource, or on `*`: for a tool that finds out what it needs as it runs.

        Rules, `evaluate` hooks and people judge it as they did the call.

        It is for async and effect tools. Its question waits in memory, so the turn is not suspended.
        """
