"""Integrations: how to get a credential for an outside service."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Never, Protocol, TypedDict, Unpack

from attrs import field, frozen, validators

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain, Editor
from ..operation import after_setup, remote
from ..secrets import SECRET
from ..surface import CustomDomain, Reader, Transformer

__all__ = [
    "AUTH_METHODS", "INTEGRATIONS", "AuthMethod", "Authorization", "Connection", "Credential", "CredentialOperations",
    "Integration", "IntegrationEditor", "IntegrationError", "IntegrationFields", "IntegrationOperations",
    "Integrations", "PluginIntegrations",
]  # fmt: skip


class IntegrationError(Exception):
    """A credential could not be stored, obtained or refreshed. The message says what to do, and holds no secret."""


@frozen
class Credential:
    """A key or a token for an integration."""

    secret: str = field(repr=SECRET)
    """The key or the token."""
    expires: float | None = field(default=None, validator=validators.optional(validators.instance_of((int, float))))
    """When it expires, in seconds since the epoch."""
    data: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """JSON that its AuthMethod wants back, such as a refresh token."""
    bearer: bool = False
    """Whether it goes in the Authorization header even where the protocol has another header for keys."""


@frozen
class Integration:
    """A service that takes a credential."""

    id: str
    name: str = ""
    """What to call it in a listing."""
    env: Sequence[str] = field(default=(), validator=validators.not_(validators.instance_of(str)))
    """The environment variables that may hold its key."""


class IntegrationFields(TypedDict, total=False):
    """The fields that `IntegrationEditor.update` can change."""

    name: str
    env: Sequence[str]


class IntegrationEditor(BaseEditor[Integration]):
    """What a transform of `ctx.integration` is given."""

    def update(self, id: str, /, **fields: Unpack[IntegrationFields]) -> None:
        """Change some fields of an integration. A missing id changes nothing."""
        self._update(id, fields)


@frozen
class Authorization:
    """What the user has to do to sign in."""

    url: str
    """The address for the user to open."""
    instructions: str = ""
    """What to tell the user."""
    state: Any = field(default=None, repr=SECRET)
    """JSON for the AuthMethod's `finish`. No caller sees it."""


_Obtained = Credential | Awaitable[Credential]


@frozen(kw_only=True)
class AuthMethod:
    """A way to sign in to an integration, such as OAuth.

    Its callbacks are plain or async, and refuse by raising IntegrationError. Of any other exception only the type is
    reported, since its text may quote a token.
    """

    integration: str
    """The id of the Integration that it is for."""
    name: str
    """What `integration.authorize` calls it."""
    begin: Callable[[Mapping[str, str]], Authorization | Credential | Awaitable[Authorization | Credential]]
    """Takes the user's answers. Gives a Credential, or an Authorization for the user to act on."""
    finish: Callable[[Any, str | None], _Obtained] | None = None
    """Takes that Authorization's `state`, and any code that the user brought back. Gives the Credential."""
    refresh: Callable[[Credential], _Obtained] | None = None
    """Takes a Credential that is expiring, or was refused. Gives a new one."""

    @property
    def id(self) -> str:
        """The integration's id and its own name."""
        return f"{self.integration}/{self.name}"


@frozen
class Connection:
    """Where an integration's credential comes from, if from anywhere."""

    source: Literal["stored", "environment"] | None
    """None if there is no credential."""
    method: str | None = None
    """The sign-in method that gave the stored one, unless it is a key."""
    expires: float | None = None
    """When the credential expires, in seconds since the epoch."""
    methods: tuple[str, ...] = ()
    """The names of the sign-in methods that could give it one."""
    pending: str | None = None
    """The method of a sign-in that has begun, and has not been completed, been cancelled or expired."""


INTEGRATIONS = Domain("integration", Integration, IntegrationEditor)
"""The domain behind `ctx.integration`."""
AUTH_METHODS: Domain[AuthMethod] = Domain("integration.method", AuthMethod)
"""The domain behind `ctx.integration.method`."""


class IntegrationOperations(Protocol):
    """The operations of `ctx.integration`."""

    @remote
    def connect(self, id: str, key: str) -> Effect[None, IntegrationError, Never]:
        """Store a key, in place of any stored credential."""

    @remote
    @after_setup
    def authorize(
        self, id: str, method: str, answers: Mapping[str, str] | None = None
    ) -> Effect[Authorization | None, IntegrationError, Never]:
        """Sign in by a plugin's method. None means that it is done; otherwise show the result and call `complete`."""

    @remote
    @after_setup
    def complete(self, id: str, code: str | None = None) -> Effect[None, IntegrationError, Never]:
        """Finish the newest `authorize`, and store its credential."""

    @remote
    def cancel(self, id: str) -> Effect[None, Never, Never]:
        """Give up the sign-in that is under way, if one is. A stored credential stays."""

    @remote
    def disconnect(self, id: str) -> Effect[None, Never, Never]:
        """Forget the stored credential, if there is one. A key in the environment then applies again."""

    @remote
    def connection(self, id: str) -> Effect[Connection, IntegrationError, Never]:
        """Where the credential comes from, without the credential."""


class Integrations(Reader[Integration], IntegrationOperations):
    """`here.integration`: the services that take credentials, and signing in to them.

    What is stored here serves this Location, and the others of its `workspace` if it has one.
    """

    name = "integration"
    domain = INTEGRATIONS


class CredentialOperations(Protocol):
    """The operation of `ctx.integration` that only plugins have."""

    def resolve(self, id: str) -> Effect[Credential | None, IntegrationError, Never]:
        """The stored credential, refreshed if it is expiring; or else the key in the environment.

        It is refreshed within 60 seconds of expiring, and after a 401. One caller refreshes and the rest wait, across
        processes. Cancelling that caller does not stop it, and another takes over after 60 seconds. A `connect` or
        `disconnect` meanwhile stands. If refreshing fails, the old credential serves until it expires.
        """


class PluginIntegrations(Integrations, Transformer[IntegrationEditor], CredentialOperations):
    """`ctx.integration`: adding services that take credentials, signing in to them, and reading the credentials."""

    @property
    def method(self) -> CustomDomain[AuthMethod, Editor[AuthMethod]]:
        """The domain of sign-in methods."""
        return CustomDomain(self._port, AUTH_METHODS)
