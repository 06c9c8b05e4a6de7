"""Tools, their calls and results, and the hooks around a call."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Literal, Never, Protocol, TypedDict, Unpack, cast, overload

from attrs import define, field, frozen, validators
from typing_extensions import TypeVar

from plugscope_runtime import Effect, Op, Scope

from ..domain import BaseEditor, Domain, Editor
from ..errors import Refusal
from ..event import Event
from ..hooks import Hook, HookPoint
from ..operation import after_setup, remote
from ..port import Registration
from ..rpc import JsonSchema
from ..secrets import DECLARED
from ..surface import CustomDomain, Reader, Transformer
from .message import CallStatus, Image
from .permission import Access, Rule

__all__ = [
    "NAMESPACES", "TOOLS", "AfterTool", "BeforeTool", "Blocked", "Denied", "InvalidInput", "InvalidOutput", "Namespace",
    "OnBehalf", "Origin", "PluginTools", "SettledTool", "Tool", "ToolCall", "ToolEditor", "ToolError", "ToolFields",
    "ToolOperations", "ToolProgress", "ToolResult", "Tools", "UnknownTool",
]  # fmt: skip

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=None)
RequestKind = Literal["primary", "title", "compaction", "generate"]

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_NO_INPUT: JsonSchema = {"type": "object", "properties": {}, "additionalProperties": False}


class ToolError(Refusal):
    """A call did not give a result. The message goes to the model, so say what it can do about it."""

    status: ClassVar[CallStatus] = "failed"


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


class InvalidOutput(ToolError):
    """The tool ran, and what it returned does not match what it declared."""


@frozen
class ToolResult(Generic[Out]):
    """What a tool returns.

    `content` and `images` go to the model, `output` to programs. Without `content`, the model gets `output`.
    """

    content: str = ""
    output: Out = field(default=cast("Any", None), metadata={DECLARED: True})
    metadata: Mapping[str, Any] = _NOTHING
    images: tuple[Image, ...] = ()


@frozen
class Origin:
    """On whose behalf a call is made. `rules` are the session's; `ancestors` are the agents above a subagent.

    `kind` says what a model is being asked for. A turn's steps, and their calls, are "primary".
    """

    session_id: str | None = None
    message_id: str | None = None
    agent: str | None = None
    caller: Any = None
    rules: tuple[Rule, ...] = ()
    ancestors: tuple[str, ...] = ()
    kind: RequestKind = "primary"


class OnBehalf:
    """Gives a call or a hook's event the most used fields of its `origin` as its own."""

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
    """One call, as its tool sees it. `scope` closes when the tool returns. A plain tool should poll `cancelled`."""

    __slots__ = ()
    id: str
    parent_id: str | None
    scope: Scope
    cancelled: bool

    @abstractmethod
    def progress(self, message: str = "", /, **metadata: Any) -> None:
        """Tell subscribers how the call is going. It does not wait, and works from a plain tool's thread too."""

    @abstractmethod
    def tool(self, name: str, input: object = None) -> Effect[ToolResult[Any], ToolError, Never]:
        """Call another tool, on the same behalf and the same versions, through all hooks and permissions."""


_Returned = ToolResult[Out] | str
_Execute = Callable[
    [In, ToolCall],
    _Returned[Out]
    | Coroutine[Any, Any, _Returned[Out]]
    | Generator[Op[Any, Scope], Any, _Returned[Out]]
    | Effect[_Returned[Out], Any, Scope],
]
_Resources = Callable[[In], Path | Iterable[str | Path | Access]]


@frozen(kw_only=True)
class Tool(Generic[In, Out]):
    """A function that a model or a program can call.

        tool = Tool(name="count", description="Counts words", input=Text, output=int, execute=count_words)
        await ctx.tool.transform(lambda tools: tools.add(tool))

    `input` and `output` are each an attrs class, a dataclass, a pydantic model or a JSON Schema.

    Permission is asked for `action` (by default the id) on each of `resources(input)` (by default `*`).
    """

    name: str = field(validator=validators.matches_re(r"\S+"))
    description: str = field(default="", validator=validators.instance_of(str))
    input: type[In] | JsonSchema = _NO_INPUT
    output: type[Out] | JsonSchema | None = None
    execute: _Execute[In, Out] = field(validator=validators.is_callable())
    namespace: str | None = None
    action: str | None = None
    resources: _Resources[In] | None = None
    codemode: bool = True

    @property
    def id(self) -> str:
        """Its namespace and name, joined by `_`."""
        return f"{self.namespace}_{self.name}" if self.namespace else self.name


class ToolFields(TypedDict, total=False):
    """The fields that `ToolEditor.update` can change."""

    name: str
    description: str
    input: type[Any] | JsonSchema
    output: type[Any] | JsonSchema | None
    execute: _Execute[Any, Any]
    namespace: str | None
    action: str | None
    resources: _Resources[Any] | None
    codemode: bool


class ToolEditor(BaseEditor[Tool[Any, Any]]):
    """What a transform of `ctx.tool` is given."""

    def update(self, id: str, /, **fields: Unpack[ToolFields]) -> None:
        """Change some fields of a tool. A missing id changes nothing."""
        self._update(id, fields)


@frozen
class Namespace:
    """A group of tools.

    Says what the tools with this `namespace` are for. Code Mode shows it once, for them all.
    """

    id: str
    description: str = field(validator=validators.instance_of(str))


TOOLS: Domain[Tool[Any, Any], ToolEditor] = Domain("tool", Tool, ToolEditor)
"""The domain behind `ctx.tool`."""
NAMESPACES: Domain[Namespace] = Domain("tool.namespace", Namespace)
"""The domain behind `ctx.tool.namespace`."""


@define
class BeforeTool(OnBehalf):
    """The event of `execute.before`: a call that has yet to be looked up, checked or allowed.

    `input` is unchecked JSON data, or the raw text if that was not JSON. A hook may replace it, or `tool`.
    """

    tool: str
    input: Any
    id: str
    parent_id: str | None
    origin: Origin


@define
class AfterTool(OnBehalf):
    """The event of `execute.after`.

    The tool gave a `result` or an `error`. A hook may replace either, or set `error` to None and give a result.
    """

    tool: str
    input: Any
    id: str
    parent_id: str | None
    origin: Origin
    result: ToolResult[Any] | None
    error: ToolError | None


@frozen
class SettledTool(OnBehalf):
    """How a call ended. Fired exactly once for every call."""

    tool: str
    input: Any
    id: str
    parent_id: str | None
    origin: Origin
    status: CallStatus
    result: ToolResult[Any] | None
    error: BaseException | None


@frozen
class ToolProgress(Event):
    """The event of a tool calling `call.progress`."""

    type = "tool.progress"
    call_id: str
    session_id: str | None
    message: str
    metadata: Mapping[str, Any]


BEFORE = HookPoint("tool.execute.before", BeforeTool, errors=(ToolError,))
AFTER = HookPoint("tool.execute.after", AfterTool)
SETTLED = HookPoint("tool.execute.settled", SettledTool, observes=True)

_Registered = Effect[Registration, Never, Never]


class ToolOperations(Protocol):
    """The operations of `ctx.tool`."""

    @remote
    def offered(self, agent: str | None = None) -> Effect[builtins.list[Tool[Any, Any]], Never, Never]:
        """The tools to show a model: all but those that the rules, with this agent's, could never allow."""

    @remote
    @after_setup
    def call(
        self, tool: str, input: Any = None, *, agent: str | None = None, caller: Any = None
    ) -> Effect[ToolResult[Any], ToolError, Never]:
        """Call a tool through its hooks, schemas and permissions. `input` is JSON text, JSON data or a record."""


class Tools(Reader[Tool[Any, Any]], ToolOperations):
    """`here.tool`: the tools, and calling them."""

    name = "tool"
    domain = TOOLS


class PluginTools(Tools, Transformer[ToolEditor]):
    """`ctx.tool`: as `Tools`, and a plugin can add and change tools, and hook every call."""

    points = MappingProxyType({"execute.before": BEFORE, "execute.after": AFTER, "execute.settled": SETTLED})

    @property
    def namespace(self) -> CustomDomain[Namespace, Editor[Namespace]]:
        """The domain that describes groups of tools."""
        return CustomDomain(self._port, NAMESPACES)

    @overload
    def hook(self, name: Literal["execute.before"], hook: Hook[BeforeTool], /) -> _Registered: ...
    @overload
    def hook(self, name: Literal["execute.after"], hook: Hook[AfterTool], /) -> _Registered: ...
    @overload
    def hook(self, name: Literal["execute.settled"], hook: Hook[SettledTool], /) -> _Registered: ...
    def hook(self, name: str, hook: Hook[Any], /) -> _Registered:
        """Run `hook` on every tool call, whoever makes it. Only `execute.before` may refuse, with a ToolError."""
        return self._hook(name, hook)
