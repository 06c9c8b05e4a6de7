"""Gets a step's reply: shows a model the conversation, through the hooks, and tells readers what it writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial

from attrs import define, field

from plugscope.kernel import Registry
from plugscope_api import (
    Agent,
    Message,
    ModelReply,
    Origin,
    Reasoning,
    ReasoningDelta,
    StepContext,
    StepRetried,
    StepStarted,
    Text,
    TextDelta,
    ToolSpec,
    ToolUse,
)
from plugscope_api.agent.session_hooks import CONTEXT, REQUEST

from ..config import config_in
from ..models import Models, Output, Route
from .compaction import Compaction
from .history import History

_LAST_STEP = "This is the last step that you are allowed. Call no tool: say what you have done and what remains."


@define
class Replies:
    """Asks for the replies of one turn, one step at a time."""

    _registry: Registry
    _models: Models
    _route: Route
    _output: Output | None
    _history: History
    _compaction: Compaction
    _emit: Callable[..., None]

    # Those of the step under way.
    _agent: Agent = field(init=False)
    _origin: Origin = field(init=False)
    _offered: Sequence[ToolSpec] = field(init=False)
    _last: bool = field(init=False)
    _started: bool = field(init=False)
    _shown: StepContext = field(init=False)

    async def next(self, agent: Agent, origin: Origin, offered: Sequence[ToolSpec], *, last: bool) -> ModelReply:
        """The reply of the first model that gives one. Unless it calls tools, it fits the turn's `output`."""
        self._agent, self._origin, self._offered, self._last, self._started = agent, origin, offered, last, False
        return await (self._output.obtain(self._from_any) if self._output else self._from_any(()))

    def tools_of(self, reply: ModelReply) -> Mapping[str, str | None]:
        """The tool that each name in the last reply stands for, which is None if a hook took it out."""
        if self._shown.tools is self._offered:
            return {}
        return {part.tool: self._tool_named(part.tool) for part in reply.parts if isinstance(part, ToolUse)}

    def withheld(self) -> tuple[str, ...]:
        """The tools that hooks took out of the last step, if a script could reach them: `tools_of` covers the rest."""
        if self._shown.tools is self._offered or not config_in(self._registry.current).uses_codemode:
            return ()
        left = {spec.tool for spec in (*self._shown.tools, *self._shown.unlisted)}
        return tuple(spec.id for spec in self._offered if spec.id not in left)

    def _tool_named(self, name: str) -> str | None:
        offered = {each.id: each for each in self._offered}
        spec = next((each for each in (*self._shown.tools, *self._shown.unlisted) if each.id == name), None)
        if spec is None:
            return None if name in offered else name
        if spec.tool in offered:
            return spec.tool
        # A hook made it anew, and did not `evolve` it. It is the one tool from which only its name differs.
        same = [id for id, each in offered.items() if (each.description, each.input) == (spec.description, spec.input)]
        return same[0] if len(same) == 1 else spec.tool

    async def _from_any(self, misfits: Sequence[Message]) -> ModelReply:
        config, ask = config_in(self._registry.current), partial(self._ask, misfits)
        return await self._route.follow(partial(self._compaction.within_limit, config, self._origin, ask))

    async def _ask(self, misfits: Sequence[Message]) -> ModelReply:
        agent, choice, messages = self._agent, self._route.choice, self._history.shown()
        system = [agent.system] if agent.system else []
        if self._last:
            system.append(_LAST_STEP)
        messages += misfits
        options = deepcopy(dict(agent.body)) if agent.body else {}
        shown = StepContext(choice.provider, choice.model, self._origin, system, messages, options, self._offered)
        if self._registry.is_hooked(CONTEXT):
            await self._registry.fire(CONTEXT, shown)
        if self._registry.is_hooked(REQUEST):
            await self._registry.fire(REQUEST, shown)
        self._shown = shown
        return await self._models.complete(self._route, shown, self._output, agent.headers, self._begin, self._stream)

    def _begin(self) -> None:
        origin, model = self._origin, self._route.choice.model
        if self._started:
            self._emit(StepRetried, origin.message_id, model.id)
        else:
            self._started = True
            self._emit(StepStarted, origin.message_id, origin.agent, model.id, model.replay)

    def _stream(self, delta: Text | Reasoning) -> None:
        self._emit(TextDelta if isinstance(delta, Text) else ReasoningDelta, self._origin.message_id, delta.text)
