"""Who provides each service, and the order in which that lets plugins start."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from itertools import pairwise

from attrs import Factory, define

from plugscope_api import ServiceConflict, Waiting
from plugscope_api.services import reached
from plugscope_runtime import MissingService
from plugscope_runtime.lowlevel import name_of

from ..state.version import Version


@define
class Wiring:
    """How some versions would be joined. If there is a `conflict`, only that and its `parties` count."""

    provider_of: dict[object, str] = Factory(dict)
    order: dict[str, Version] = Factory(dict)
    """Rank order, but that each provider comes before its users."""
    optional: set[str] = Factory(set)
    """The providers for which a user has a default. That may use others, so without one the order may differ."""
    conflict: ServiceConflict | None = None
    parties: list[str] = Factory(list)
    """The plugins in the conflict, less one that provides the key already."""


def used_keys(version: Version) -> list[object]:
    """Every key that a version could take from another plugin."""
    return [use.key for use in reached(version.uses, ())]


def waiting_of(version: Version, provided: Container[object]) -> Waiting | None:
    """What a version has to wait for while only these keys are `provided`, if anything."""
    absent = (use.key for use in reached(version.uses, provided) if use.needed and use.key not in provided)
    if not (names := tuple(dict.fromkeys(map(name_of, absent)))):
        return None
    cause = MissingService(f"no plugin provides {', '.join(names)}. It starts as soon as one with `provides=` serves.")
    return Waiting(version.id, version.revision, "services", cause, keys=names)


def wire(aims: Mapping[str, Version | None], standing: Mapping[object, Version]) -> Wiring:
    """Join the `aims` of a round, which are in rank order, to each other and to the providers that are `standing`."""
    running = {id: aim for id, aim in aims.items() if aim is not None}
    offers: dict[object, list[str]] = {key: [each.id] for key, each in standing.items() if each.id not in aims}
    for id, aim in running.items():
        for key in aim.offers:
            offers.setdefault(key, []).append(id)
    for key, ids in offers.items():
        if len(ids) > 1:
            error = ServiceConflict(f"{' and '.join(ids)} each provide {name_of(key)}. Disable all but one of them.")
            return Wiring(conflict=error, parties=[id for id in ids if key not in standing or standing[key].id != id])
    return _in_order(running, {key: id for key, [id] in offers.items()})


def _in_order(aims: Mapping[str, Version], provider_of: dict[object, str]) -> Wiring:
    wiring = Wiring(provider_of)

    def needs(id: str) -> Iterator[tuple[object, str]]:
        for use in reached(aims[id].uses, provider_of):
            if use.key in provider_of and (provider := provider_of[use.key]) in aims:
                if use.default is not None:
                    wiring.optional.add(provider)
                yield use.key, provider

    for first in aims:
        # Depth first, with no recursion: a chain may be of any length. Each plugin is with the key that led to it.
        path = {} if first in wiring.order else {first: (object(), needs(first))}
        while path:
            id, (_, rest) = next(reversed(path.items()))
            key, provider = next(((key, each) for key, each in rest if each not in wiring.order), (None, None))
            if provider is None:
                wiring.order[id] = aims[id]
                del path[id]
            elif provider not in path:
                path[provider] = key, needs(provider)
            else:
                circle = [(each, led) for each, (led, _) in path.items()][[*path].index(provider) :]
                return Wiring(conflict=_circular([*circle, (provider, key)]), parties=[each for each, _ in circle])
    return wiring


def _circular(circle: list[tuple[str, object]]) -> ServiceConflict:
    links = ", ".join(f"{user} uses {name_of(key)} of {provider}" for (user, _), (provider, key) in pairwise(circle))
    return ServiceConflict(f"services are used in a circle: {links}. Move what they share to a plugin of its own.")
