"""Who provides each service, and the order in which that lets plugins start."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

from attrs import Factory, define

from plugscope_api import ServiceConflict
from plugscope_api.uses import reached
from plugscope_runtime.lowlevel import name_of

from ..state.version import Version


@define
class Wiring:
    """How some versions would be joined. Unless `conflicts` is empty, nothing else here counts."""

    provider_of: dict[object, str] = Factory(dict)
    order: list[str] = Factory(list)
    """Rank order, but that each provider comes before its users."""
    conflicts: dict[str, ServiceConflict] = Factory(dict)
    """The plugins to refuse. One that serves is never among them, so what served before goes on."""


def wire(aims: Mapping[str, Version | None], standing: Mapping[object, Version]) -> Wiring:
    """Join the `aims` of a round, which are in rank order, to each other and to the providers that are `standing`."""
    wiring = Wiring()
    offers: dict[object, list[str]] = {key: [each.id] for key, each in standing.items() if each.id not in aims}
    for id, aim in aims.items():
        for key in aim.offers if aim else ():
            offers.setdefault(key, []).append(id)
    for key, ids in offers.items():
        wiring.provider_of[key] = ids[0]
        if len(ids) > 1:
            error = ServiceConflict(f"{' and '.join(ids)} each provide {name_of(key)}. Disable all but one of them.")
            wiring.conflicts |= {id: error for id in ids if key not in standing or standing[key].id != id}
    if not wiring.conflicts:
        _order(aims, wiring)
    return wiring


def _order(aims: Mapping[str, Version | None], wiring: Wiring) -> None:
    def needs(id: str) -> Iterator[tuple[object, str]]:
        aim, provider_of = aims[id], wiring.provider_of
        keys = (use.key for use in reached(aim.uses if aim else (), provider_of))
        return ((key, provider_of[key]) for key in keys if provider_of.get(key) in aims)

    done: dict[str, None] = {}
    for first in aims:
        # Depth first, with no recursion: a chain may be of any length. Each plugin is with the key that led to it.
        path = {} if first in done else {first: (object(), needs(first))}
        while path:
            _, rest = next(reversed(path.values()))
            key, provider = next(((key, each) for key, each in rest if each not in done), (None, None))
            if provider is None:
                done[path.popitem()[0]] = None
            elif provider not in path:
                path[provider] = key, needs(provider)
            else:
                circle = [(each, led) for each, (led, _) in path.items()][[*path].index(provider) :]
                return _refuse_circle([*circle, (provider, key)], aims, wiring)
    wiring.order = [*done]


def _refuse_circle(circle: list[tuple[str, object]], aims: Mapping[str, Version | None], wiring: Wiring) -> None:
    links = ", ".join(f"{user} uses {name_of(key)} of {provider}" for (user, _), (provider, key) in pairwise(circle))
    error = ServiceConflict(f"services are used in a circle: {links}. Move what they share to a plugin of its own.")
    wiring.conflicts = {id: error for id, _ in circle if (aim := aims[id]) and not aim.has_served}
