"""Finds the turns that no worker has: those left at a deploy or by a crash, and those whose answers have come."""

from __future__ import annotations

from contextlib import suppress
from math import inf
from typing import Never

from plugscope.kernel import Locations, Work, location_from_key, logger, trace
from plugscope.store import Database, location_key
from plugscope_api import ConfigError, DuplicateId, HostClosed, LocationRef, SessionOperations, StoreError
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope

from ..holders import NEVER, UNCLAIMED
from ..settings import HostSettings
from .worker import Worker

_OPEN = (
    "SELECT DISTINCT location, holder, expires FROM plugscope_claims JOIN plugscope_sessions ON id = session_id "
    f"WHERE expires < {NEVER}"
)


class Recovery:
    """One task for a Host. It looks when it is told of a turn that is due, when a Location starts, and now and then."""

    def __init__(self, worker: Worker, locations: Locations, settings: HostSettings, scope: Scope) -> None:
        self._worker = worker
        self._locations = locations
        self._open = settings.recover if callable(settings.recover) else None
        self._scope = scope
        self._again: dict[str, bool] = {}
        """The Locations that are being swept, and whether each has had news since that began."""

    async def watch(self) -> None:
        """Run for as long as the Host does."""
        worker = self._worker
        await worker.looked_for(worker.patience if self._open else inf)  # a Location's start is the first news
        worker.database.notifier.add(UNCLAIMED, worker.look)
        self._scope.defer(worker.database.notifier.remove, UNCLAIMED, worker.look)
        while not worker.draining:
            free: set[str] = set()
            with suppress(StoreError):
                free = {key for key, *claim in await worker.database.read(_OPEN) if worker.may_take(*claim)}
            for key in free:
                started, self._again[key] = key in self._again, True
                if not started:
                    self._scope.spawn(self._sweep, key)
            await worker.looked_for(worker.patience if worker.shares or free else inf)

    async def _sweep(self, key: str) -> None:
        try:
            while self._again[key]:
                self._again[key] = False
                if self._open is not None and self._find(key) is None:
                    await self._open(location_from_key(key))
                if (ref := self._find(key)) is not None:
                    services = await self._locations.services(ref)
                    await services[Work].run(services[SessionOperations].queue.dispatcher.sweep)
        except (ConfigError, DuplicateId, HostClosed, StoreError):  # each is reported to whoever uses the Location
            pass
        except Exception as defect:
            logger(location=key).error("turns were not recovered", exception=trace(defect))
        finally:
            del self._again[key]

    def _find(self, key: str) -> LocationRef | None:
        return next((ref for ref in self._locations.refs() if location_key(ref) == key), None)


@effect
def _build() -> Gen[Worker, Never, Need[Database] | Need[HostSettings] | Need[Locations] | Scope]:
    settings, locations = (yield from need(HostSettings)), (yield from need(Locations))
    worker = Worker((yield from need(Database)), settings, locations)
    if settings.recover is not False:
        scope = yield from subscope("recovery")
        scope.spawn(Recovery(worker, locations, settings, scope).watch)
    return worker


recovering_worker = layer(Worker).build(_build())
