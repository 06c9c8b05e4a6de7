"""Vault: where a Location's credentials are in the store, and so who else can spend them.

A workspace's Locations share theirs. A Location with no workspace has its own, unless its Host is one user's
(`user_config`): that user keeps theirs from project to project. An MCP server's stay in their Location in any
case, since its name means nothing in another.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from plugscope.kernel import Values
from plugscope.store import Database, location_key
from plugscope_api import LocationRef

from ..grants import GRANTS

_PLUGIN = "plugscope credentials"  # no plugin's id has a space in it, so no `ctx.storage` reaches these
_ELSEWHERE = "SELECT 1 FROM plugscope_sessions WHERE location <> ? AND location LIKE ? LIMIT 1"


class Place(NamedTuple):
    """One stored value."""

    values: Values
    key: str

    async def get(self) -> Any:
        return await self.values.get(self.key)

    async def set(self, value: Any) -> None:
        await self.values.set(self.key, value)

    async def update(self, change: Callable[[Any], Any]) -> Any:
        return await self.values.update(self.key, change)

    async def remove(self) -> None:
        await self.values.remove(self.key)


class Vault:
    """The places of one Location's credentials and of its sign-ins under way, by integration."""

    def __init__(self, database: Database, location: LocationRef, *, of_user: bool) -> None:
        self._database = database
        self._location = location
        self._of_user = of_user
        self._shared = Values(database, _PLUGIN, location, "plugin")
        private = location.workspace is None and not of_user
        self._local = Values(database, _PLUGIN, location, "location")
        self._own = self._local if private else self._shared

    def pending(self, id: str) -> Place:
        """Where the sign-in that is under way is kept."""
        return self._place("pending", id)

    async def find(self, id: str) -> tuple[Place, Any]:
        """Where the credential is, and what is there."""
        place = self._place("credential", id)
        if (stored := await place.get()) is None and (found := await self._ownerless(id)):
            return found
        return place, stored

    async def store(self, id: str, stored: Any) -> None:
        """Put this in place of the credential."""
        await self._place("credential", id).set(stored)
        await self._remove_ownerless(id)

    async def forget(self, id: str) -> None:
        """Leave the Location with no stored credential."""
        await self._place("credential", id).remove()
        await self._remove_ownerless(id)

    async def _remove_ownerless(self, id: str) -> None:
        if found := await self._ownerless(id):
            await found[0].remove()

    def _place(self, kind: str, id: str) -> Place:
        workspace, values = self._location.workspace, self._local if id.startswith("mcp:") else self._own
        return Place(values, json.dumps([kind, id] if workspace is None else [kind, workspace, id]))

    async def _ownerless(self, id: str) -> tuple[Place, Any] | None:
        """Format 1 did not record which Location a credential with no workspace was given in.

        It serves the user; and a Location that is the only one to have sessions here, unless that works for a tenant.
        """
        place = Place(self._shared, json.dumps(["credential", None, id]))
        if self._location.workspace is not None or (stored := await place.get()) is None:
            return None
        if not self._of_user and (
            GRANTS.get() is not None or await self._database.read(_ELSEWHERE, location_key(self._location), "%, null]")
        ):
            return None
        return place, stored
