"""SignIn: the stored credential of one connection."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

from attrs import evolve

from plugscope_api import Context, Credential, IntegrationError, StoreError

from ....models import Models

METHOD = "oauth"


class SignIn:
    """Finds the credential of the integration `id`."""

    def __init__(self, ctx: Context, id: str) -> None:
        self.id = id
        self.secrets: deque[str] = deque(maxlen=4)
        """The tokens that were sent last, which the server's errors may quote."""
        self.problem: str | None = None
        """Why the stored credential cannot be used."""
        self._credentials = ctx.service(Models).credentials
        self._last: Credential | None = None

    async def credential(self, refused: Credential | None = None) -> Credential | None:
        """The one to send now, which is refreshed if it is expiring or was `refused`."""
        try:
            self._last, self.problem = await self._credentials.find(self.id, (), refused), None
        except IntegrationError as error:
            self._last, self.problem = None, str(error)
        except StoreError:
            pass  # an outage need not fail the server's calls
        if self._last is not None and self._last.secret not in self.secrets:
            self.secrets.append(self._last.secret)
        return self._last

    async def stored(self) -> object:
        """A value that changes when somebody signs in, in any process; None if nobody has. It refreshes nothing."""
        with suppress(IntegrationError, StoreError):
            if (connection := await self._credentials.connection(self.id)).source:
                return evolve(connection, pending=None)
        return None
