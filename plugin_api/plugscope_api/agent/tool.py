"""Tools, and the hooks around their calls."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, Literal, Never, Protocol, Self, TypedDict, Unpack, overload

from attrs import define, field, frozen, validators
from typing_extensions import TypeVar

from plugscope_runtime import Effect, Op, Scope

from ..domain import BaseEditor, Domain, Editor
from ..event import Event
from ..hooks import Hook, HookPoint
from ..operation import after_setup, remote
from ..port import Registration
from ..rpc import JsonSchema
from ..surface import CustomDomain, Reader, Transformer
from .access import Access, FormField
from .functions import fields_of
from .message import CallStatus
from .tool_call import (
    Blocked,
    Data,
    Denied,
    InvalidInput,
    InvalidOutput,
    OnBehalf,
    Origin,
    ToolCall,
    ToolError,
    ToolResult,
    ToolTimedOut,
    UnknownTool,
)
from .tool_call import RequestKind as RequestKind

__all__ = [
    "NAMESPACES", "TOOLS", "AfterTool", "BeforeTool", "Blocked", "Denied", "InvalidInput", "InvalidOutput", "Namespace",
    "OnBehalf", "Origin", "PluginTools", "SettledTool", "Tool", "ToolCall", "ToolEditor", "ToolError", "ToolFields",
    "ToolOperations", "ToolProgress", "ToolResult", "ToolTimedOut", "Tools", "UnknownTool",
]  # fmt: skip

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=None)
A = TypeVar("A")
R = TypeVar("R")

_NO_INPUT: JsonSchema = {"type": "object", "properties": {}, "additionalProperties": False}

_Steps = Effect[A, Any, R] | Generator[Op[Any, R], Any, A]
_Ready = Coroutine[Any, Any, A] | _Steps[A, Scope]
"""What has yet to run, and needs no more than the call's Scope."""
_Returned = ToolResult[Out] | str | Data
_Execute = Callable[[In, ToolCall], _Returned[Out] | _Ready[_Returned[Out]]]
_Resources = Callable[[In], Path | Iterable[str | Path | Access]]
_Form = Callable[[In], Iterable[FormField]]


class ToolFields(TypedDict, total=False):
    """A Tool's fields, as keywords for `Tool.of` and `ToolEditor.update`."""

    name: str
    description: str
    input: type[Any] | JsonSchema
    output: type[Any] | JsonSchema | None
    execute: _Execute[Any, Any]
    namespace: str | None
    action: str | None
    resources: _Resources[Any] | None
    codemode: bool
    mutates: bool
    timeout: float | None
    cut: bool
    resumable: bool
    concurrency: int | None
    form: _Form[Any] | None


@frozen(kw_only=True)
class Tool(Generic[In, Out]):
    """A function that a model or a program can call.

        await ctx.tool.transform(lambda tools: tools.add(Tool.of(refund)))

    `Tool.of` reads the fields off a function. The constructor takes them as they are, with a function of two arguments:

        Tool(name="count", description="Counts words", input=Text, output=int, execute=count_words)
    """

    name: str = field(validator=validators.matches_re(r"\S+"))
    description: str = field(default="", validator=validators.instance_of(str))
    """What the model is told that it does."""
    input: type[In] | JsonSchema = _NO_INPUT
    """An attrs class, a dataclass, a pydantic model or a JSON Schema of an object. By default it takes nothing."""
    output: type[Out] | JsonSchema | None = None
    """As `input`, or any other JSON type. Without it, the tool gives only text."""
    execute: _Execute[In, Out] = field(validator=validators.is_callable())
    """A plain, async or effect function `(input, call)`. It returns its `output`, text, or a ToolResult."""
    namespace: str | None = None
    """The group that it is in, with which its id begins."""
    action: str | None = None
    """What permission is asked for. By default, its id."""
    resources: _Resources[In] | None = None
    """Gives what the action is on, from the checked input. By default that is `*`."""
    codemode: bool = True
    """Whether it joins the Code Mode catalog."""
    mutates: bool = False
    """Whether it changes what other calls may see. If so, it keeps its place among a reply's calls, and runs alone."""
    timeout: float | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """The seconds that a call may run, in place of `Timeouts.tool`. `math.inf` is no limit."""
    concurrency: int | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """How many of its calls may run at once in a Location. Further ones wait."""
    form: _Form[In] | None = None
    """Gives, from the checked input, what a person is asked before the tool starts. It finds that in `call.answers`."""
    cut: bool = True
    """Whether long text is cut for the model. A tool that pages or bounds its own results can say no."""
    resumable: bool = False
    """Whether a call may be stopped while a child session that it prompts waits for a person.

    It is run again, with the same `call.id`, when that turn has ended, so it must find the child again.
    """

    @property
    def id(self) -> str:
        """Its namespace and name, joined by `_`."""
        return f"{self.namespace}_{self.name}" if self.namespace else self.name

    @overload
    @staticmethod
    def of(  # type: ignore[overload-overlap]
        fn: Callable[..., ToolResult[A] | _Ready[ToolResult[A]]], /, **fields: Unpack[ToolFields]
    ) -> Tool[Any, A]: ...
    @overload
    @staticmethod
    def of(  # type: ignore[overload-overlap]
        fn: Callable[..., _Ready[A]], /, **fields: Unpack[ToolFields]
    ) -> Tool[Any, A]: ...
    @overload
    @staticmethod
    def of(  # type: ignore[overload-overlap]
        fn: Callable[..., _Steps[ToolResult[A], Scope | R]], /, **fields: Unpack[ToolFields]
    ) -> Effect[Tool[Any, A], Never, R]: ...
    @overload
    @staticmethod
    def of(  # type: ignore[overload-overlap]
        fn: Callable[..., _Steps[A, Scope | R]], /, **fields: Unpack[ToolFields]
    ) -> Effect[Tool[Any, A], Never, R]: ...
    @overload
    @staticmethod
    def of(fn: Callable[..., A], /, **fields: Unpack[ToolFields]) -> Tool[Any, A]: ...
    @staticmethod
    def of(fn: Callable[..., Any], /, **fields: Unpack[ToolFields]) -> Any:
        """The tool that calls a plain, async or effect function, or a bound method.

            async def refund(order: int, cents: int, call: ToolCall) -> Receipt:
                '''Refund part of an order.'''

            tools.add(Tool.of(refund, timeout=30))

        The name and description are the function's. The input has a field for each parameter, described by the
        docstring, and the output is the return type. A `ToolCall` parameter is given the call. `fields` replace any of
        that. Raises TypeError for a function that cannot be described.

        For an effect that needs services, write `tool = yield from Tool.of(fn)` in setup. A type checker then counts
        them among the plugin's.
        """
        return Tool(**fields_of(fn, fields))

    def __iter__(self) -> Generator[Never, Any, Self]:
        """Lets a setup `yield from` it. See `of`."""
        return self
        yield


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
