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

from plugscope.kernel import MAX_BYTES, Entry, EventBus, Generation, Mismatch, Registry, Work, decode, logger, to_data
from plugscope_api import (
    AGENTS,
    TOOLS,
    Access,
    AfterTool,
    Blocked,
    CallStatus,
    Denied,
    HookPoint,
    InvalidInput,
    NeverRan,
    Origin,
    SettledTool,
    ToolError,
    ToolProgress,
    ToolResult,
    ToolSpec,
    ToolUse,
    Unavailable,
    UnknownTool,
)
from plugscope_api.agent.tool import AFTER, BEFORE, SETTLED
from plugscope_api.lowlevel import suggest
from plugscope_runtime import Gen, Need, effect, layer, need
from plugscope_runtime.lowlevel import is_interruption

from ..activities import ToolActivity
from ..config import Config, config_in
from ..permission import Permissions, StoredCall, as_accesses, stored_call
from ..settings import HostSettings
from .call import Call
from .kept import KeptOutput
from .output import checked, fits, reword
from .prepared import Prepared
from .running import Runner

MAX_NESTING = 32
DOOM_LOOP = "doom_loop"
"""The action of a model making one call for the third time running. It is judged only where a rule names it."""
ARRIVALS: HookPoint[None] = HookPoint("tool.arrivals", type(None), observes=True)
"""Fired before a turn resumes. A plugin whose tools are still on their way waits for them in its hook."""


class ToolPath:
    """The path of a Location's calls."""

    def __init__(
        self,
        registry: Registry,
        permissions: Permissions,
        events: EventBus,
        work: Work,
        settings: HostSettings,
    ) -> None:
        self._registry = registry
        self._permissions = permissions
        self._events = events
        self._runner = Runner(work, settings.timeouts.tool)
        self.kept = KeptOutput(settings, events.location)
        self._settings = settings
        self._ids = map(f"call_{urandom(6).hex()}{{}}".format, count())
        self._loop = get_ident(), anyio.lowlevel.current_token()

    def offered(self, generation: Generation, origin: Origin) -> Sequence[ToolSpec]:
        """The tools to show a model: all but those that it could never be allowed to call."""
        tools, permissions = generation[TOOLS], self._permissions
        if lease := self._registry.parent():
            lease.expect(tools.authors)
        return tools.derive(
            permissions.view(origin),
            lambda: tuple(
                entry.prepared.spec
                for entry in tools.entries.values()
                if not permissions.hides(entry.prepared.action, origin)
            ),
        )

    def changes(self, tool: str) -> bool:
        """Whether a tool's calls change things, and so keep their place among those of a reply."""
        lease = self._registry.parent()
        record = (self._registry.current if lease is None else lease.generation)[TOOLS].records.get(tool)
        return record is not None and record.mutates

    async def run(
        self, tool: str, input: Any, origin: Origin, id: str | None = None, *, whole: bool = False
    ) -> ToolResult[Any]:
        """Raises a ToolError, a defect or a cancellation as it is. Under a lease, it uses that lease's tools.

        A result that goes to another tool is left `whole`: that tool's own result is cut.
        """
        with await self._registry.lease() as lease:
            call = Call(self, id or next(self._ids), tool, input, origin, lease)
            with ToolActivity(self._registry.activities, tool, call.id, origin, input) as call.activity:
                result = error = None
                try:
                    try:
                        result = call.activity.result = await self._pass(call, whole)
                    except ToolError as failure:  # the tool's, a hook's or a person's: each goes to the model
                        if not fits(str(failure), config := config_in(self._registry.current)):
                            reword(failure, await self._cut(str(failure), call, config))
                        raise
                    except Unavailable:  # from a hook point, if a guard went down during the call
                        self._require_guards()
                        raise
                    return result
                except BaseException as raised:
                    error = raised
                    call.cancelled |= is_interruption(raised)
                    raise
                finally:
                    if self._registry.is_hooked(SETTLED):
                        stored = stored_call.get()
                        if not (stored and stored.id == call.id and stored.goes_on):
                            await self._settle(call, result, error)
                    error = None  # or the traceback, this frame and the error would hold each other

    async def settle_unrun(self, use: ToolUse, origin: Origin, error: BaseException) -> None:
        """Settle a model's call that does not take the path, because of `error`."""
        with await self._registry.lease() as lease:
            await self._settle(Call(self, use.id, use.tool, use.input, origin, lease), None, error)

    async def require(self, call: Call, accesses: Sequence[Access]) -> None:
        """Judge what a call has found that it needs, after it was admitted."""
        await self._permissions.check(call, accesses, late=True)
        self._registry.require_guards()
        if stored := stored_call.get():  # another worker may have taken the turn while the question was open
            await stored.begin("", resumable=False)  # as for a nested call

    async def forget(self, *session_ids: str) -> None:
        """Delete the whole results that are kept for these sessions."""
        for id in session_ids:
            await self.kept.forget(id)

    async def _pass(self, call: Call, whole: bool) -> ToolResult[Any]:
        registry, event = self._registry, call.event
        given, malformed = event.input, None
        try:
            event.input = decode(given or "{}") if given is None or type(given) is str else to_data(given)
        except Mismatch as mismatch:
            malformed = mismatch
        if registry.is_hooked(BEFORE):
            try:
                await registry.fire(BEFORE, event)
            except ToolError as refusal:
                if type(refusal) is ToolError:
                    raise Blocked(*refusal.args) from refusal
                raise
        name = event.tool
        with await registry.lease(lambda generation: generation[TOOLS].authors_of(name)) as lease:
            self._require_guards()
            entry = lease.generation[TOOLS].entries.get(name)
            if entry is None:
                shown = [spec.id for spec in self.offered(lease.generation, call.origin)]
                raise UnknownTool(f"There is no tool {name!r}.{suggest(name, shown)}")
            if call.depth > MAX_NESTING:
                raise ToolError(f"Tool calls are nested more than {MAX_NESTING} deep")
            if malformed is not None and event.input is given:
                raise InvalidInput(f"The input for {name} is not usable JSON: {malformed}")
            call.lease = lease
            call.activity.name, call.activity.version = name, entry.owner
            input = await self._admit(entry, call)
            result = error = None
            try:
                result = checked(name, await self._runner.run(entry, input, call), entry.prepared.output)
            except ToolError as failure:
                error = failure
        call.lease = lease.parent or lease

        if registry.is_hooked(AFTER):
            after = AfterTool(name, event.input, call.id, call.parent_id, call.origin, result, error)
            await registry.fire(AFTER, after)
            error = after.error
            if error is None and (result is None or after.result is not result):
                result = checked(name, after.result, entry.prepared.output)

        if error is not None:
            raise error
        config = config_in(registry.current)
        assert result is not None
        if not whole and not fits(result.content, config):
            result = evolve(result, content=await self._cut(result.content, call, config if entry.record.cut else None))
        return result

    async def _admit(self, entry: Entry, call: Call) -> Any:
        """Check a call's input and its permission, and give the input as the tool takes it."""
        tool, prepared, agent = entry.record, entry.prepared, call.origin.agent
        try:
            input = prepared.input.load(call.event.input)
        except Mismatch as mismatch:
            raise InvalidInput(f"The input for {tool.id} is not valid: {mismatch}") from None
        if agent is not None and agent not in self._registry.current[AGENTS].records:
            raise Denied(f"There is no agent {agent!r}, so there are no rules to allow {tool.id} by")
        accesses: Sequence[Access] = prepared.everything
        if tool.resources:
            accesses = await entry.owner.call(_accesses, prepared, tool.resources, input)
        if (stored := stored_call.get()) and stored.id == call.id and self._is_looping(stored, call):
            accesses = [*accesses, Access(DOOM_LOOP, tool.id)]
        await self._permissions.check(call, accesses)
        if tool.form and (form := await entry.owner.call(lambda: [*tool.form(input)])):
            await self._permissions.fill(call, accesses, form)
        self._require_guards()  # an answer can take hours
        return input

    def _is_looping(self, stored: StoredCall, call: Call) -> bool:
        return self._permissions.names(DOOM_LOOP, call.origin) and stored.repeats(2)

    async def _cut(self, text: str, call: Call, config: Config | None) -> str:
        """Without a config's limits, it is cut only to what can be stored."""
        lines, size = (config.max_lines, config.max_bytes) if config else (MAX_BYTES, MAX_BYTES)
        return await self.kept.cut(text, call.session_id, lines=lines, size=size)

    def _require_guards(self) -> None:
        if missing := self._registry.current.missing:
            raise Blocked(f"The required plugin {missing[0]} is not serving. `plugscope status` says why.")

    async def _settle(self, call: Call, result: ToolResult[Any] | None, error: BaseException | None) -> None:
        event = call.event
        settled = SettledTool(
            event.tool, event.input, call.id, call.parent_id, call.origin, status_of(error), result, error
        )
        await self._registry.fire(SETTLED, settled, seconds=self._settings.timeouts.cleanup)

    def report(self, dropped: NeverRan) -> None:
        logger(location=str(self._events.location)).error("action never ran", reason=str(dropped))

    def emit_progress(self, call: Call, message: str, metadata: dict[str, Any]) -> None:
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
    return as_accesses(prepared.action, [named] if isinstance(named, str | Path) else named)


_Needs = Need[Registry] | Need[Permissions] | Need[EventBus] | Need[Work] | Need[HostSettings]


@effect
def _build() -> Gen[ToolPath, Never, _Needs]:
    return ToolPath(
        (yield from need(Registry)),
        (yield from need(Permissions)),
        (yield from need(EventBus)),
        (yield from need(Work)),
        (yield from need(HostSettings)),
    )


live = layer(ToolPath).build(_build())
