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

    ```python
    await ctx.tool.transform(lambda tools: tools.add(Tool.of(refund)))
    ```

    `Tool.of` reads the fields off a function. The constructor takes them as they are:

    ```python
    Tool(name="count", description="Counts words", input=Text, output=int, execute=count_words)
    ```
    """

    name: str = field(validator=validators.matches_re(r"\S+"))
    """What it is called within its `namespace`. It has no spaces."""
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
    """Gives, from the checked input, what the action is on. By default that is `*`.

    A Path is judged as a file, and so is text if the action is `read` or `edit`.
    """
    codemode: bool = True
    """Whether it joins the Code Mode catalog."""
    mutates: bool = False
    """Whether it changes what other calls may see.

    Such a call waits for the earlier calls of its reply, and the later ones wait for it. Others run side by side.
    """
    timeout: float | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """The seconds that a call may run, in place of `Timeouts.tool`. `math.inf` is no limit.

    Waiting for a thread or behind `concurrency` counts. Waiting for a person does not.
    """
    concurrency: int | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """How many of its calls may run at once in a Location. Further ones wait."""
    form: _Form[In] | None = None
    """Gives, from the checked input, what a person is asked before the tool starts. It finds that in `call.answers`."""
    cut: bool = True
    """Whether long text is cut for the model. A tool that pages or bounds its own results can say no."""
    resumable: bool = False
    """Whether a call may be stopped while a child session that it prompts waits for a person.

    It is run again, with the same `call.id`, when that turn has ended. Give `session.create` and `session.prompt` each
    a `key` made from `call.message_id` and `call.id`, and they give the child and the reply that there were before.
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

        ```python
        async def refund(order: int, cents: int, call: ToolCall) -> Receipt:
            '''Refund part of an order.'''

        tools.add(Tool.of(refund, timeout=30))
        ```

        The name and description are the function's. The input has a field for each parameter, described by the
        docstring, and the output is the return type. A `ToolCall` parameter is given the call. An `Image` or a `File`
        that it returns goes to the model.

        `fields` replace any of that. `resources` and `form` are given an object with an attribute for each argument.

        Raises TypeError for a function that cannot be described, such as one with `*args` or a parameter with no type.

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
    """A group of tools: those whose `namespace` is this `id`."""

    id: str
    description: str = field(validator=validators.instance_of(str))
    """What they are for. Code Mode shows it once, for them all."""


TOOLS: Domain[Tool[Any, Any], ToolEditor] = Domain("tool", Tool, ToolEditor)
"""The domain behind `ctx.tool`."""
NAMESPACES: Domain[Namespace] = Domain("tool.namespace", Namespace)
"""The domain behind `ctx.tool.namespace`."""


@define
class BeforeTool(OnBehalf):
    """The event of the `execute.before` hook: a call that has yet to be looked up, checked or allowed.

    A hook may replace `tool` or `input`, or refuse the call by raising a ToolError.
    """

    tool: str
    """The id of the tool that is asked for."""
    input: Any
    """Unchecked JSON data, or the raw text if that was not JSON."""
    id: str
    parent_id: str | None
    """The call that made this one, if it is nested."""
    origin: Origin


@define
class AfterTool(OnBehalf):
    """The event of the `execute.after` hook: a tool has given a result or an error.

    A hook may replace either, or set `error` to None and give a result. A new result is checked as the tool's was.
    """

    tool: str
    """The tool's id."""
    input: Any
    """The input, as the `execute.before` hooks left it."""
    id: str
    parent_id: str | None
    """The call that made this one, if it is nested."""
    origin: Origin
    result: ToolResult[Any] | None
    """What the tool gave, unless it failed."""
    error: ToolError | None
    """Why it failed, if it did."""


@frozen
class SettledTool(OnBehalf):
    """The event of the `execute.settled` hook: how a call ended.

    It fires exactly once for every call. After a cancellation, its hooks still run, for up to `Timeouts.cleanup`.
    """

    tool: str
    """The tool's id."""
    input: Any
    """The input, as the `execute.before` hooks left it."""
    id: str
    parent_id: str | None
    """The call that made this one, if it is nested."""
    origin: Origin
    status: CallStatus
    """How it ended."""
    result: ToolResult[Any] | None
    """Its result, if it completed."""
    error: BaseException | None
    """Why it did not: a ToolError, a defect or the cancellation."""


@frozen
class ToolProgress(Event):
    """A tool has said how its call is going, with `ToolCall.progress`."""

    type = "tool.progress"
    call_id: str
    session_id: str | None
    message: str
    """What it said."""
    metadata: Mapping[str, Any]
    """The keywords that it gave."""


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
    """`ctx.tool`: adding, changing and calling tools, and hooking every call.

    ```python
    def guard(event: BeforeTool) -> None:
        if event.tool == "refund" and event.caller != "admin":
            raise ToolError("Only an admin may refund.")

    await ctx.tool.transform(lambda tools: tools.add(Tool.of(refund)))
    await ctx.tool.hook("execute.before", guard)
    ```
    """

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
