"""Keeps the end users of one Location apart: each has the sessions that they own, and all that is about those."""

from typing import Any

from starlette.exceptions import HTTPException

from plugscope_api import Question, Session, UnknownQuestion, UnknownSession

from .table import Operation
from .tenant import Tenant

_REMEMBERED = 4096


class Owned:
    """What one request may see of its Location's sessions. A Tenant with no `owner` sees them all."""

    def __init__(self, tenant: Tenant) -> None:
        self._here = tenant.location
        self._owner = tenant.owner
        self._known: dict[str, bool] = {}

    async def has(self, session_id: str | None) -> bool:
        """Whether it may see this session, or with None, what is about no session."""
        if self._owner is None or session_id is None:
            return self._owner is None
        if session_id not in self._known:  # an owner never changes, and a removed session is still theirs
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            session = await self._here.session.get(session_id)
            self._known[session_id] = session is not None and session.owner == self._owner
        return self._known[session_id]

    async def confine(self, operation: Operation, arguments: dict[str, Any]) -> None:
        """Make the arguments the owner's. Another's session or question is refused as one that does not exist is."""
        if self._owner is None:
            return
        if "owner" in operation.parameters:
            arguments["owner"] = self._owner
        for id in (operation.session_in(arguments), arguments.get("parent_id")):
            if id is not None and UnknownSession in operation.errors and not await self.has(id):
                raise UnknownSession(f"There is no session {id!r}.")
        if operation.name in ("permission.reply", "permission.answer"):
            if arguments.get("answer") == "always":
                raise HTTPException(403, '"always" would answer for every user of the Location. Answer "once".')
            asked = [each for each in await self._here.permission.list(owner=self._owner) if each.id == arguments["id"]]
            if not await self.keep(asked):
                raise UnknownQuestion(f"There is no question {arguments['id']!r}.")

    async def keep(self, result: Any) -> Any:
        """A result, less others' sessions and questions."""
        if self._owner is None:
            return result
        if isinstance(result, list):
            return [item for item in result if await self._shows(item)]
        return result if await self._shows(result) else None

    async def _shows(self, item: object) -> bool:
        if isinstance(item, Session):
            return item.owner == self._owner
        return not isinstance(item, Question) or await self.has(item.session_id)
