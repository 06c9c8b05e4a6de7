"""Reports how many turns the store holds, if the application has a provider of metrics."""

from __future__ import annotations

from contextlib import suppress
from typing import Never

import anyio

from plugscope.kernel import Metric, Monitor
from plugscope.store import Database
from plugscope_api import StoreError
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope

from .holders import NEVER, NOBODY

_EVERY_SECONDS = 5
_DEPTH = Metric("plugscope.turns", "gauge", "{turn}", "Unfinished turns in the store, of all workers.")
_COUNT = """
    SELECT CASE
        WHEN number > (SELECT min(number) FROM plugscope_claims f WHERE f.session_id = c.session_id) THEN 'queued'
        WHEN expires = ? THEN 'suspended'
        WHEN holder = ? THEN 'queued'
        ELSE 'running'
    END, count(*) FROM plugscope_claims c GROUP BY 1
"""


class QueueDepth:
    """Sets the gauge every few seconds. An exporter's own thread could not ask the store."""

    def __init__(self, monitor: Monitor, database: Database) -> None:
        self._monitor = monitor
        self._database = database

    async def report(self) -> None:
        """Run until cancelled."""
        telemetry = await self._monitor.wait_for_telemetry()
        while True:
            if telemetry.has_meter:
                with suppress(StoreError):  # no figure is better than an old one
                    counts = {row[0]: row[1] for row in await self._database.read(_COUNT, NEVER, NOBODY)}
                    for state in ("queued", "running", "suspended"):
                        telemetry.record(_DEPTH, counts.get(state, 0), {"plugscope.turn.state": state})
            await anyio.sleep(_EVERY_SECONDS)


@effect
def _build() -> Gen[QueueDepth, Never, Need[Monitor] | Need[Database] | Scope]:
    depth = QueueDepth((yield from need(Monitor)), (yield from need(Database)))
    (yield from subscope("queue depth")).spawn(depth.report)
    return depth


live = layer(QueueDepth).build(_build())
