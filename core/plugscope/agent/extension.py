"""The agent, as one Extension."""

from __future__ import annotations

from plugscope.kernel import ConfigRequest, Extension
from plugscope_api import AUTH_METHODS, TOOLS, Context, Location, SessionOperations
from plugscope_runtime import acquire, layer

from . import builtins, models, permission, queue_depth, sessions, tools
from .belongings import belongings
from .builtins.explain import field_sources
from .builtins.sources.cache import held_by
from .config import Config, load_config
from .migrations import MIGRATIONS
from .settings import HostSettings


def _load_config(request: ConfigRequest) -> Config:
    assert isinstance(request.settings, HostSettings)
    return load_config(
        request.location, request.settings, request.inline, request.trust, request.seen, request.own_files
    )


AGENT = Extension(
    layer=queue_depth.live
    | sessions.heartbeat
    | tools.sweeping
    | layer(models.Tls).build(acquire(models.Tls, lambda tls: None)),
    location_layer=permission.live.then(tools.live).then(models.live).then(sessions.live),
    first=builtins.PRE,
    last=builtins.POST,
    context=Context,
    handle=Location,
    domains=[AUTH_METHODS],
    prepare={TOOLS: tools.prepare},
    load_config=_load_config,
    field_sources=field_sources,
    problems=lambda generation, services: permission.unmatched_rules(
        generation, services[SessionOperations].latest_rules
    ),
    subject_of=sessions.session_of,
    migrations=MIGRATIONS,
    belongings=lambda location, settings: belongings(location, settings, held_by(settings.data, location)),
)
