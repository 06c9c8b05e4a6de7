"""execute.before, look up, check input, permission, execute, check output, execute.after, cut, execute.settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from os import urandom
from pathlib import Path
from threading import get_ident
from typing import Any, Never

import anyio.lowlevel
from attrs import evolve

from plugscope.kernel import (
    Entry,
    EventBus,
    Generation,
    Lease,
    Mismatch,
    Registry,
    Work,
    acts,
    decode,
    to_data,
)
from plugscope_api import (
    AGENTS,
    TOOLS,
    Access,
    AfterTool,
    BeforeTool,
    Blocked,
    CallStatus,
    Denied,
    InvalidInput,
    Origin,
    SettledTool,
    Tool,
    ToolCall,
    ToolError,
    ToolProgress,
    ToolResult,
    ToolSpec,
    UnknownTool,
)
from plugscope_api.agent.tool import AFTER, BEFORE, SETTLED
from plugscope_api.domain import suggest
from plugscope_api.port import later
from plugscope_runtime import Effect, Gen, Need, Scope, effect, layer, need
from plugscope_runtime.lowlevel import is_interruption

from ..config import Config, config_in
from ..permission import Permissions
from ..settings import HostSettings
from .output import checked, cut, fits
from .prepared import Prepared
from .threads import ToolThreads

MAX_NESTING = 32
_NOBODY = Origin()


class Call(ToolCall):
    __slots__ = ("_path", "cancelled", "depth", "id", "lease", "origin", "parent_id", "scope")

    def __init__(self, path: ToolPath, id: str, origin: Origin, lease: Lease) -> None:
        parent: Call | None = lease.call
        self._path = path
        self.id = id
        self.origin = origin
        self.parent_id = None if parent is None else parent.id
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.cancelled = False
        self.lease = lease
        lease.call = self

    def progress(self, message: str = "", /, **metadata: Any) -> None:
        self._path.report(self, message, metadata)

    def tool(self, name: str, input: object = None) -> Effect[ToolResult[Any], ToolError, Never]:
        return later((ToolError,), self._nested, name, input)

    async def _nested(self, name: str, input: object) -> ToolResult[Any]:
        if not self.lease.held:
            raise RuntimeError(f"the call {self.id} has ended, so it can make no nested calls")
        with Lease(self.lease.registry, self.lease.generation, self):  # the calling task may not be the call's own
            return await self._path.run(name, input, self.origin, whole=True)


class ToolPath:
    def __init__(
        self,
        registry: Registry,
        permissions: Permissions,
        events: EventBus,
        work: Work,
        threads: ToolThreads,
        settings: HostSettings,
    ) -> None:
        self._registry = registry
        self._permissions = permissions
        self._events = events
        self._work = work
        self._threads = threads
        self._settings = settings
        self._ids = map(f"call_{urandom(6).hex()}{{}}".format, count())
        self._loop = get_ident(), anyio.lowlevel.current_token()

    def offered(self, generation: Generation, origin: Origin) -> Sequence[ToolSpec]:
        """The tools to show a model: all but those that it could never be allowed to call."""
        tools, permissions = generation[TOOLS], self._permissions
        return tools.derive(
            permissions.view(origin),
            lambda: tuple(
                entry.prepared.spec
                for entry in tools.entries.values()
                if not permissions.hides(entry.prepared.action, origin)
            ),
        )

    async def offered_to(self, agent: str | None) -> list[Tool[Any, Any]]:
        generation = self._registry.current
        if agent is not None and agent not in generation[AGENTS].records:
            return []  # every call would be denied
        return [generation[TOOLS].records[spec.id] for spec in self.offered(generation, Origin(agent=agent))]

    @acts
    async def call(self, tool: str, input: Any, *, agent: str | None, caller: Any) -> ToolResult[Any]:
        """A call from an embedder or a plugin. One made during another call is on that call's behalf."""
        parent = self._registry.parent()
        if parent is None or parent.call is None:
            return await self.run(
                tool, input, _NOBODY if agent is caller is None else Origin(None, None, agent, caller)
            )
        origin: Origin = parent.call.origin
        if agent is not None or caller is not None:
            origin = evolve(origin, agent=agent or origin.agent, caller=origin.caller if caller is None else caller)
        return await self.run(tool, input, origin)

    async def run(
        self, tool: str, input: Any, origin: Origin, id: str | None = None, *, whole: bool = False
    ) -> ToolResult[Any]:
        """Raises a ToolError, a defect or a cancellation as it is. Under a lease, it uses that lease's tools.

        A result that goes to another tool is left `whole`: that tool's own result is cut.
        """
        with await self._registry.lease() as lease:
            call = Call(self, id or next(self._ids), origin, lease)
            event = BeforeTool(tool, input, call.id, call.parent_id, origin)
            result = error = None
            try:
                result = await self._pass(event, call, whole)
                return result
            except BaseException as raised:
                error = raised
                call.cancelled = is_interruption(raised)
                raise
            finally:
                if self._registry.is_hooked(SETTLED):
                    await self._settle(event, call, result, error)
                error = None  # or the traceback, this frame and the error would hold each other

    async def refuse(self, tool: str, input: Any, origin: Origin, id: str) -> Never:
        """Settle a model's call to a tool that it was not offered. Raises UnknownTool."""
        error = UnknownTool(f"The tool {tool!r} is not on offer in this step. Use one of those that are.")
        with await self._registry.lease() as lease:
            call = Call(self, id, origin, lease)
            await self._settle(BeforeTool(tool, input, id, call.parent_id, origin), call, None, error)
        raise error

    async def _pass(self, event: BeforeTool, call: Call, whole: bool) -> ToolResult[Any]:
        registry = self._registry
        given, malformed = event.input, None
        try:
            event.input = decode(given or "{}") if given is None or type(given) is str else to_data(given)
        except Mismatch as mismatch:
            malformed = mismatch
        self._require_guards()
        if registry.is_hooked(BEFORE):
            try:
                await registry.fire(BEFORE, event)
            except ToolError as refusal:
                if type(refusal) is ToolError:
                    raise Blocked(*refusal.args) from refusal
                raise
            self._require_guards()

        name, tools = event.tool, call.lease.generation[TOOLS]
        entry = tools.entries.get(name)
        if entry is None:
            shown = [spec.id for spec in self.offered(call.lease.generation, call.origin)]
            raise UnknownTool(f"There is no tool {name!r}.{suggest(name, shown)}")
        if call.depth > MAX_NESTING:
            raise ToolError(f"Tool calls are nested more than {MAX_NESTING} deep")
        tool, prepared = entry.record, entry.prepared
        if malformed is not None and event.input is given:
            raise InvalidInput(f"The input for {name} is not usable JSON: {malformed}")
        try:
            input = prepared.input.load(event.input)
        except Mismatch as mismatch:
            raise InvalidInput(f"The input for {name} is not valid: {mismatch}") from None

        if call.origin.agent is not None and call.origin.agent not in registry.current[AGENTS].records:
            raise Denied(f"There is no agent {call.origin.agent!r}, so there are no rules to allow {name} by")
        accesses = tool.resources and await entry.owner.invoke(_accesses, prepared, tool.resources, input)
        await self._permissions.check(name, accesses or prepared.everything, call)

        result = error = None
        try:
            result = checked(name, await self._execute(entry, input, call), prepared.output)
        except ToolError as failure:
            error = failure
        if registry.is_hooked(AFTER):
            after = AfterTool(name, event.input, call.id, call.parent_id, call.origin, result, error)
            await registry.fire(AFTER, after)
            error = after.error
            if error is None and (result is None or after.result is not result):
                result = checked(name, after.result, prepared.output)

        config = config_in(registry.current)
        if error is not None:
            if not fits(str(error), config):
                BaseException.__init__(error, await self._cut(str(error), config))  # it keeps its class
            raise error
        assert result is not None
        if not whole and not fits(result.content, config):
            result = evolve(result, content=await self._cut(result.content, config))
        return result

    async def _execute(self, entry: Entry, input: Any, call: Call) -> Any:
        if entry.prepared.blocks:
            return await self._threads.run(entry, input, call, call.lease, self._work.scope)
        async with Scope(entry.prepared.spec.id) as call.scope:
            return await entry.owner.invoke(entry.record.execute, input, call, scope=call.scope)

    async def _cut(self, text: str, config: Config) -> str:
        return await cut(text, config, self._settings.tool_output(self._events.location))

    def _require_guards(self) -> None:
        if missing := self._registry.current.missing:
            raise Blocked(f"The required plugin {missing[0]} is not serving. `plugscope status` says why.")

    async def _settle(
        self, event: BeforeTool, call: Call, result: ToolResult[Any] | None, error: BaseException | None
    ) -> None:
        settled = SettledTool(
            event.tool, event.input, call.id, call.parent_id, call.origin, status_of(error), result, error
        )
        await self._registry.observe(SETTLED, settled, self._settings.timeouts.cleanup)

    def report(self, call: Call, message: str, metadata: dict[str, Any]) -> None:
        event = ToolProgress(self._events.location, call.id, call.origin.session_id, message, metadata)
        thread, token = self._loop
        if get_ident() == thread:
            self._events.emit(event)
        else:
            anyio.from_thread.run_sync(self._events.emit, event, token=token)


def status_of(error: BaseException | None) -> CallStatus:
    if error is None:
        return "completed"
    if isinstance(error, ToolError):
        return error.status
    return "cancelled" if is_interruption(error) else "crashed"


def _accesses(prepared: Prepared, resources: Callable[[Any], Any], input: Any) -> list[Access]:
    named = resources(input)
    return [
        resource if isinstance(resource, Access) else Access(prepared.action, resource)
        for resource in ([named] if isinstance(named, str | Path) else named)
    ]


_Needs = Need[Registry] | Need[Permissions] | Need[EventBus] | Need[Work] | Need[ToolThreads] | Need[HostSettings]


@effect
def _build() -> Gen[ToolPath, Never, _Needs]:
    return ToolPath(
        (yield from need(Registry)),
        (yield from need(Permissions)),
        (yield from need(EventBus)),
        (yield from need(Work)),
        (yield from need(ToolThreads)),
        (yield from need(HostSettings)),
    )


live = layer(ToolPath).build(_build())
