"""Extension: all that an application adds to a Kernel, as one value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from attrs import Factory, frozen

from plugscope.store import Migrations
from plugscope_api import BaseContext, BaseHandle, Domain, Event, LocationRef, Plugin, Problem
from plugscope_runtime import Layer

from .belongings import Belongings
from .config import BaseConfig
from .loader import ConfigRequest, load_plain_config
from .schema import Schemas
from .settings import Settings
from .state.generation import Generation


class FieldSources(Protocol):
    """The files behind one record, for a plugin that only applies config. `explain` shows them in place of its line."""

    def of_record(self) -> tuple[str, ...]:
        """Those that mention the record."""

    def of_field(self, field: str) -> tuple[str, ...]:
        """Those that gave a field its value."""

    def of_edit(self, verb: str) -> tuple[str, ...]:
        """Those that asked to "remove" it, or to "set_default" to it."""

    def rank(self, files: tuple[str, ...]) -> int:
        """A key that sorts files by precedence."""


@frozen(kw_only=True)
class Extension:
    """What an application adds to a Kernel. The agent is one, and a Host is a Kernel with it.

    ```python
    mail = Extension(location_layer=layer(MailOperations).build(outbox()), first=[signature])
    async with Kernel.open("chatbot", extension=mail) as kernel: ...
    ```

    Whatever the layers give for a Protocol of operations serves that Protocol's Surface.
    """

    layer: Layer[Any, Any, Any] | None = None
    """Built once for the Kernel. It sees `Settings`, `Database`, `Schemas` and `Locations`."""
    location_layer: Layer[Any, Any, Any] | None = None
    """Built for each Location. It sees all those, and `LocationRef`, `EventBus`, `Registry`, `Work` and `Lifecycle`."""
    first: Sequence[Plugin[Any]] = ()
    """Built-in plugins that rank before the users' own. They are given the services of both layers."""
    last: Sequence[Plugin[Any]] = ()
    """Those that rank after them."""
    context: type[BaseContext[Any]] = BaseContext
    """The class of every plugin's `ctx`, with the surfaces that are attached to it."""
    handle: type[BaseHandle] = BaseHandle
    """The class of what `location()` returns."""
    domains: Sequence[Domain[Any, Any]] = ()
    """Those that `explain.record` knows by name, besides the domains of the context's surfaces."""
    prepare: Mapping[Domain[Any, Any], Callable[[Schemas, Any], object]] = Factory(dict)
    """For a domain, a function that checks each record as it is added. Its result is the Entry's `prepared`."""
    load_config: Callable[[ConfigRequest], BaseConfig] = load_plain_config
    """Says where a Location's plugins are. It runs in a thread, and again when a path that it noted changes."""
    field_sources: Callable[[Any, str, str, str], FieldSources | None] = lambda config, plugin, domain, id: None
    """The files behind what a plugin did to the record with this id, if it did so for the config."""
    problems: Callable[[Generation, Mapping[Any, Any]], Iterable[Problem]] = lambda generation, services: ()
    """What else `plugin.problems()` should list, given the serving generation and the Location's services."""
    subject_of: Callable[[Event], str | None] = lambda event: None
    """The id of what an event is about, by which a journal's readers filter."""
    migrations: Migrations | None = None
    """Its own tables in the store."""
    belongings: Callable[[LocationRef, Settings], Belongings] = lambda location, settings: Belongings()
    """What it keeps of a Location in those tables and in the data folder. It runs in a thread."""
