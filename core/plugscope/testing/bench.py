"""Bench: the Kits that `check` opens one after another, and importing its plugins into them."""

import logging
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from returns.result import Failure

from plugscope import Extension, Timeouts
from plugscope.kernel import Namespaces, NoPlugin, import_aside
from plugscope_api import Domain, DuplicateId, Plugin, PluginFailure, PluginStatus
from plugscope_api.lowlevel import RPCS, surfaces_of
from plugscope_runtime import Scope

from ..agent.config.plugins import WORDING
from ..agent.extension import AGENT
from .kit import KernelKit, KernelKitOptions, is_for_a_host, watched
from .probe import Shapes, shapes
from .sources import Source


class Bench:
    """`kit` and `namespaces` are those of the `open` block that is running."""

    kit: KernelKit
    namespaces: Namespaces
    _imports: Scope

    def __init__(
        self, sources: Sequence[Source], for_all: object, by_id: Mapping[str, object], options: KernelKitOptions
    ) -> None:
        self.sources = sources
        self.options = options
        self.options_by_id = by_id
        self._options_for_all = for_all

    @asynccontextmanager
    async def open(self, beside: Iterable[Source] = ()) -> AsyncIterator[list[str]]:
        """A new Kit, with the plugins `beside` in it if they can start. The list has its leaks after the block."""

        def elsewhere(record: logging.LogRecord) -> bool:  # what this Kit would log is planted, or is in the report
            return str(self.kit.directory) not in record.getMessage()

        code, self.namespaces = [each.path for each in self.sources if each.path], Namespaces()
        async with watched(code=code, **self.options) as (self.kit, leaks), Scope() as self._imports:
            logging.getLogger("plugscope").addFilter(elsewhere)
            self._imports.defer(logging.getLogger("plugscope").removeFilter, elsewhere)
            for root in dict.fromkeys(str(each.root) for each in self.sources if each.root):
                sys.path.insert(0, root)
                self._imports.defer(sys.path.remove, root)
            for source in beside:
                if isinstance(plugin := await self.load(source), Plugin):
                    with suppress(DuplicateId):  # its own report says so
                        await self.register(plugin)
            yield leaks

    async def load(self, source: Source) -> Plugin[Any] | BaseException:
        """A new version, with its options, or what importing it raised."""
        seconds = self.options.get("timeouts", Timeouts()).setup
        loaded = await import_aside(seconds, source.load, self.namespaces, self._imports)
        if isinstance(loaded, NoPlugin) and WORDING.no_plugin and is_for_a_host(self.options):
            loaded.add_note(WORDING.no_plugin)
        return self.configured(loaded) if isinstance(loaded, Plugin) else loaded

    def configured(self, plugin: Plugin[Any]) -> Plugin[Any]:
        """With the options that were given for it."""
        return plugin.configure(options=self.options_by_id.get(plugin.id, self._options_for_all))

    async def register(self, plugin: Plugin[Any]) -> PluginFailure | None:
        """Why it is not serving, if it is not. Raises DuplicateId, and then leaves it out."""
        outcome = (await self.kit.kernel.register(plugin))[self.kit.here.ref]
        if not isinstance(outcome, Failure):
            return None
        failure: PluginFailure | DuplicateId = outcome.failure()
        if isinstance(failure, DuplicateId):
            await self.kit.kernel.unregister(plugin.id)
            raise failure
        return failure

    async def status(self, id: str) -> PluginStatus:
        """That of a plugin which is registered."""
        return next(status for status in await self.kit.here.plugin.list() if status.id == id)

    async def records(self) -> dict[Domain[Any, Any], Shapes]:
        """Those of each domain that the application declares."""
        extension = AGENT if is_for_a_host(self.options) else self.options.get("extension", Extension())
        domains = [each.domain for each in surfaces_of(extension.context) if hasattr(each, "domain")]
        return {each: shapes(await self.kit.here.domain(each).list()) for each in (*domains, *extension.domains, RPCS)}
