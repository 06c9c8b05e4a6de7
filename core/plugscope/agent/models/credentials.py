"""Credentials: what `ctx.integration` does. They stay where they were given, and one caller refreshes each."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio
from attrs import asdict, evolve

from plugscope.kernel import Entry, Registry, Table
from plugscope.store import unfenced
from plugscope_api import (
    AUTH_METHODS,
    INTEGRATIONS,
    Authorization,
    Connection,
    Credential,
    Domain,
    Integration,
    IntegrationError,
    implementation,
)
from plugscope_api.lowlevel import suggest
from plugscope_runtime import uninterruptible, wait

from .vault import Vault

EARLY = 60
"""A credential is refreshed this many seconds before it expires."""
REFRESH_SECONDS = 30
SIGN_IN_SECONDS = 900

Stored = dict[str, Any]
"""`credential`, the `method` that gave it, and during a refresh its caller's `claim`: an id and a deadline."""


class Credentials:
    """A Location's stored keys and sign-ins."""

    def __init__(self, registry: Registry, vault: Vault) -> None:
        self._registry = registry
        self._vault = vault

    @implementation(IntegrationError)
    async def connect(self, id: str, key: str) -> None:
        self._integration(id)
        await self._store(id, None, Credential(key.strip()))

    @implementation(IntegrationError)
    async def authorize(self, id: str, method: str, answers: Mapping[str, str] | None = None) -> Authorization | None:
        self._integration(id)
        entry = self._method(id, method)
        begun = await _call(entry, "begin", dict(answers or {}))
        if not isinstance(begun, Authorization):
            await self._store(id, method, begun)
            return None
        pending = {"method": method, "state": begun.state, "until": time.time() + SIGN_IN_SECONDS}
        await self._vault.pending(id).set(pending)
        return evolve(begun, state=None)

    @implementation(IntegrationError)
    async def complete(self, id: str, code: str | None = None) -> None:
        self._integration(id)
        if (pending := await self._pending(id)) is None:
            raise IntegrationError(f"No sign-in to {id} is under way, or it has expired. Call `authorize` first.")
        method = pending["method"]
        credential = await _call(self._method(id, method), "finish", pending["state"], code)
        if await self._vault.pending(id).get() != pending:  # `finish` may poll for minutes
            raise IntegrationError(f"The sign-in to {id} was cancelled or replaced meanwhile, so nothing was stored.")
        await self._store(id, method, credential)

    @implementation()
    async def cancel(self, id: str) -> None:
        await self._vault.pending(id).remove()

    @implementation()
    async def disconnect(self, id: str) -> None:
        await self.cancel(id)
        await self._vault.forget(id)

    @implementation(IntegrationError)
    async def connection(self, id: str) -> Connection:
        env, methods = self._integration(id).env, tuple(self._methods(id))
        pending = begun["method"] if (begun := await self._pending(id)) else None
        if stored := await self._stored(id):
            return Connection("stored", stored["method"], stored["credential"]["expires"], methods, pending)
        return Connection("environment" if from_environment(env) else None, methods=methods, pending=pending)

    @implementation(IntegrationError)
    async def resolve(self, id: str) -> Credential | None:
        return await self.find(id, self._integration(id).env)

    async def find(self, id: str, env: Sequence[str], refused: Credential | None = None) -> Credential | None:
        """The credential to use now. One that a server has `refused` is refreshed, where its method can."""
        stored = await self._stored(id)
        if stored is not None:
            credential, entry = Credential(**stored["credential"]), self._methods(id).get(stored["method"])
            if entry and entry.record.refresh and (credential == refused or _expires_within(credential, EARLY)):
                try:
                    stored = await self._refreshed(id, entry, stored["credential"])
                except IntegrationError:
                    if credential == refused or _expires_within(credential, 0):
                        raise
        if stored is None:
            return from_environment(env)
        if _expires_within(credential := Credential(**stored["credential"]), 0):
            raise IntegrationError(f"The credential for {id} has expired. Sign in again.")
        return credential

    async def _refreshed(self, id: str, entry: Entry, old: Mapping[str, Any]) -> Stored | None:
        """A refresh token may be good for one use, so Locations and processes take turns by a claim in the store."""
        while (stored := await self._stored(id)) and stored["credential"] == old:
            if stored.get("claim") and stored["claim"][1] > time.time():
                await anyio.sleep(0.05)
                continue
            with unfenced():  # neither a takeover nor a cancellation may lose the new token
                await uninterruptible(wait(self._take_turn(id, entry, stored)))
            if (stored := await self._stored(id)) is None or not stored.get("claim"):
                break
        return stored

    async def _take_turn(self, id: str, entry: Entry, before: Stored) -> None:
        claimed = {**before, "claim": [os.urandom(8).hex(), time.time() + 2 * REFRESH_SECONDS]}
        place, _ = await self._vault.find(id)
        if await place.update(_swap(before, claimed)) != claimed:
            return
        after = {**before, "claim": None}
        try:
            with anyio.move_on_after(REFRESH_SECONDS) as waiting:
                after = _record(id, before["method"], await _call(entry, "refresh", Credential(**before["credential"])))
            if waiting.cancelled_caught:
                raise IntegrationError(f"Refreshing the credential for {id} took over {REFRESH_SECONDS} s. Try again.")
        finally:  # a `connect` or `disconnect` that came meanwhile stands
            await place.update(_swap(claimed, after))

    async def _store(self, id: str, method: str | None, credential: object) -> None:
        await self._vault.store(id, _record(id, method, credential))
        await self.cancel(id)

    async def _pending(self, id: str) -> dict[str, Any] | None:
        pending: dict[str, Any] | None = await self._vault.pending(id).get()
        return pending if pending and pending["until"] >= time.time() else None

    async def _stored(self, id: str) -> Stored | None:
        stored: Stored | None = (await self._vault.find(id))[1]
        return stored

    def _table(self, domain: Domain[Any, Any]) -> Table:
        """From the caller's lease, which in a setup is on the generation being built."""
        lease = self._registry.parent()
        return (lease.generation if lease else self._registry.current)[domain]

    def _integration(self, id: str) -> Integration:
        integrations: Mapping[str, Integration] = self._table(INTEGRATIONS).records
        if id not in integrations:
            raise IntegrationError(f"There is no integration {id!r}.{suggest(id, [*integrations])}")
        return integrations[id]

    def _methods(self, id: str) -> dict[str, Entry]:
        entries = self._table(AUTH_METHODS).entries.values()
        return {entry.record.name: entry for entry in entries if entry.record.integration == id}

    def _method(self, id: str, name: str) -> Entry:
        if name not in (methods := self._methods(id)):
            raise IntegrationError(f"{id} has no sign-in method {name!r}.{suggest(name, [*methods])}")
        return methods[name]


async def _call(entry: Entry, callback: str, *args: Any) -> Any:
    if getattr(entry.record, callback) is None:
        raise IntegrationError(f"The sign-in method {entry.record.id} of {entry.owner.id} has no `{callback}`.")
    try:
        return await entry.call(lambda method: getattr(method, callback)(*args))
    except IntegrationError:
        raise
    except Exception as error:  # its text may quote a token, so only its type is passed on
        failed = f"The sign-in method {entry.record.id} of {entry.owner.id} raised {type(error).__name__}"
        raise IntegrationError(f"{failed} in `{callback}`. Try again, or sign in anew.") from None


def _record(id: str, method: str | None, credential: object) -> Stored:
    if not isinstance(credential, Credential):
        raise IntegrationError(
            f"The sign-in method {id}/{method} gave a {type(credential).__name__}, not a Credential."
        )
    if not isinstance(credential.secret, str) or not credential.secret:
        raise IntegrationError(f"The credential for {id} is empty, so it was not stored.")
    return {"method": method, "credential": asdict(credential)}


def _swap(expected: Stored, new: Stored) -> Callable[[Stored | None], Stored | None]:
    return lambda stored: new if stored == expected else stored


def _expires_within(credential: Credential, seconds: float) -> bool:
    return credential.expires is not None and credential.expires <= time.time() + seconds


def from_environment(names: Sequence[str]) -> Credential | None:
    return next((Credential(key) for name in names if (key := os.environ.get(name, "").strip())), None)
