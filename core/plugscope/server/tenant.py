"""Who sent a request, and what they may do."""

from collections.abc import Iterable
from typing import Any

from attrs import field, frozen
from starlette.exceptions import HTTPException
from starlette.requests import Request

from plugscope import Location
from plugscope_api import Rule

from ..agent.grants import UNCHECKED, covers, refusal
from .table import Operation

_CONVERSING = "create list get update remove fork messages turns prompt send stream wait interrupt compact"

# Lists of what is safe, so that a new operation is closed until somebody opens it.
DEFAULT_GRANTS = (
    *(f"session.{verb}" for verb in _CONVERSING.split()),
    *("command.run", "model.list", "model.get", "model.default"),
    *(f"event:{kind}.*" for kind in ("session", "turn", "step", "text", "reasoning", "call", "tool")),
)
"""What a Tenant may do by default, as an end user: hold conversations, and hear their events."""

OPERATOR_GRANTS = (
    *DEFAULT_GRANTS,
    *("session.*", "permission.*", "tool.*", "command.*", "agent.*", "model.*", "plugin.list"),
    *("event:permission.*", "event:plugin.*", "event:config.changed", "event:domain.changed"),
    *("files:*", "shell", "paths", UNCHECKED),
)
"""What `plugscope serve` grants: to work in a project as its owner would, under its permission rules."""


def bearer(request: Request) -> str:
    """The request's bearer token. One that has none is answered with 401."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise HTTPException(401, "Send the header `Authorization: Bearer <token>`.")
    return token.strip()


def _patterns(grants: Iterable[str]) -> tuple[str, ...]:
    if isinstance(grants, str):  # its characters would be patterns, and `*` grants everything
        raise TypeError(f"grants are a list of patterns: write [{grants!r}]")
    return tuple(grants)


@frozen
class Tenant:
    """Who sent a request, as `authenticate` gives it: where it is served, for whom, and what it may do."""

    location: Location
    """The Location that serves it."""
    caller: Any = None
    """Any JSON value, which hooks and tools are given as the `caller`."""
    grants: tuple[str, ...] = field(default=DEFAULT_GRANTS, converter=_patterns, kw_only=True)
    """Patterns over operations (`vcs.*`), events (`event:rpc.event`), and what turns use (`agent:plan`, `shell`)."""
    owner: str | None = field(default=None, kw_only=True)
    """The end user, who then has only the sessions that they own. Without one, it has all of the Location's."""

    def may(self, what: str) -> bool:
        """Whether one of its grants matches."""
        return covers(self.grants, what)

    def require(self, what: str) -> None:
        """Refuse the request with 403 unless a grant matches."""
        if not self.may(what):
            raise HTTPException(403, refusal(what))

    async def confine(self, operation: Operation, arguments: dict[str, Any]) -> None:
        """See to it that the arguments leave the tenant with no more than its Location's defaults give it."""
        # Not even `ask`, which over a deny would be a question that the tenant answers itself.
        if any(isinstance(rule, Rule) and rule.effect != "deny" for rule in arguments.get("rules", ())):
            raise HTTPException(403, "Over HTTP, a session's rules can only deny.")
        if operation.surface == "tool" and "agent" in operation.parameters and arguments.get("agent") is None:
            if (default := await self.location.agent.default()) is None:  # a call would be under no agent's rules
                raise HTTPException(403, "The Location has no default agent, so name one that is granted.")
            arguments["agent"] = default.id
        if self.may(UNCHECKED):  # otherwise, agents and models are checked as they are used
            await self._check_names(arguments.get("agent"), arguments.get("model") or ())
        if operation.runs:
            arguments["caller"] = self.caller

    async def _check_names(self, agent: str | None, models: str | Iterable[str]) -> None:
        if agent is not None and ((default := await self.location.agent.default()) is None or agent != default.id):
            self.require(f"agent:{agent}")
        for model in [models] if isinstance(models, str) else models:
            if await self.location.model.get(model.partition("#")[0]) is None:
                self.require(f"model:{model}")
