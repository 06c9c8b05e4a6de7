"""Who sent a request, and what they may do."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from attrs import field, frozen
from starlette.exceptions import HTTPException
from starlette.requests import Request

from plugscope import Location
from plugscope_api import Rule

from .table import Operation

# A list of what is safe, so that a new operation is closed until somebody opens it. Left out is whatever reads files,
# settings or the network without passing the permission rules, or changes the project or its credentials.
DEFAULT_GRANTS = (
    *("session.*", "permission.*", "tool.*", "command.*", "agent.*", "model.*", "plugin.list"),
    *(f"event:{kind}.*" for kind in ("session", "turn", "step", "text", "reasoning", "call", "tool", "permission")),
    *("event:plugin.*", "event:config.changed", "event:domain.changed"),
)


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
    """What an auth function makes of a request. All who are given one Location share all that is in it.

    `grants` are patterns over operations (`vcs.*`), events (`event:rpc.event`), and the agents other than the default
    (`agent:plan`) and unlisted models (`model:ollama/*`) that a request may name.
    """

    location: Location
    caller: Any = None
    grants: tuple[str, ...] = field(default=DEFAULT_GRANTS, converter=_patterns, kw_only=True)

    def may(self, what: str) -> bool:
        """Whether a grant matches this operation, event, agent or model."""
        return any(fnmatchcase(what, pattern) for pattern in self.grants)

    def require(self, what: str) -> None:
        """Refuse the request with 403 unless a grant matches."""
        if not self.may(what):
            raise HTTPException(403, f"{what[:200]!r} is not granted. The operator can add it to `grants=` or --grant.")

    async def confine(self, operation: Operation, arguments: dict[str, Any]) -> None:
        """See to it that the arguments leave the tenant with no more than its Location's defaults give it."""
        # Not even `ask`, which over a deny would be a question that the tenant answers itself.
        if any(isinstance(rule, Rule) and rule.effect != "deny" for rule in arguments.get("rules", ())):
            raise HTTPException(403, "Over HTTP, a session's rules can only deny.")
        if "agent" in operation.parameters:
            default = await self.location.agent.default()
            named = arguments.get("agent")
            if named is None and operation.surface == "tool":  # with no agent, a call would escape the default's rules
                if default is None:
                    raise HTTPException(403, "The Location has no default agent, so name one that is granted.")
                arguments["agent"] = default.id
            elif named is not None and (default is None or named != default.id):
                self.require(f"agent:{named}")
        # An unlisted name is spent on the operator's key, and a replay's is a path.
        models = arguments.get("model") or ()
        for model in [models] if isinstance(models, str) else models:
            if await self.location.model.get(model.partition("#")[0]) is None:
                self.require(f"model:{model}")
        if operation.runs:
            arguments["caller"] = self.caller
