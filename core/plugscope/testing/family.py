"""Which of the plugins that `check` was given provide services to which."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Never

from attrs import Factory, define, evolve

from plugscope.kernel import reachable
from plugscope_api import BaseContext, DuplicateId, Plugin
from plugscope_api.lowlevel import suggest
from plugscope_api.services import offered_by, reached, uses_in
from plugscope_runtime.lowlevel import name_of

from .bench import Bench
from .probe import Planted
from .sources import Source
from .swapping import layer_of


@define(eq=False)
class Member:
    """One plugin. Its `id` is its source's label while it has not been imported."""

    source: Source
    id: str
    uses: list[object] = Factory(list)
    offers: list[object] = Factory(list)
    providers: list["Member"] = Factory(list)
    """All that it depends on, nearest first."""
    namesakes: dict[str, str] = Factory(dict)
    """For the name of a key that it uses, a plugin that provides another key of that name."""

    def how_to_provide(self, names: Collection[str]) -> str:
        """The mend, if it waits for the keys with these names."""
        for name in names:
            for provider in self.providers:
                if name in map(name_of, provider.offers):
                    return f"{provider.id} provides {name}, and did not start. Mend that first."
            if name in self.namesakes:
                return (
                    f"{self.namesakes[name]} provides another class that is named {name}. Define it once, in a module "
                    f"that both import: an installed one, or one beside them, as in `from ._contracts import {name}`."
                )
        return (
            "Check it together with its provider: `plugscope check PROVIDER USER`, or the folder that has both.\n"
            f"From Python you can stand in for that: `check(swap(plugin, layer({next(iter(names))}).value(fake)))`."
        )


async def survey(bench: Bench) -> list[Member]:
    """A Member for each source. It imports them and reads their layers, and builds nothing."""
    members = [Member(source, source.label) for source in bench.sources]
    if len(members) == 1 and not bench.options_by_id:
        return members
    async with bench.open():
        imported = [await _read(member, bench) for member in members]
    ids = [member.id for member in members]
    for id in bench.options_by_id:
        if id not in ids and all(imported):
            raise LookupError(f"options were given for {id!r}, and no plugin here has that id.{suggest(id, ids)}")

    first: dict[object, Member] = {}
    for member in members:
        twin = first.setdefault((member.source.found_in or member, member.id), member)
        if twin.source.label != member.source.label:
            raise DuplicateId(member.id, twin.source.label, member.source.label)

    offering: dict[object, list[Member]] = {}
    for member in members:
        for key in member.offers:
            offering.setdefault(key, []).append(member)
    named = {name_of(key): providers[0].id for key, providers in offering.items()}
    for member in members:
        _, *member.providers = reachable([member], lambda each: (p for k in each.uses for p in offering.get(k, ())))
        absent = (name_of(key) for key in member.uses if key not in offering)
        member.namesakes = {name: named[name] for name in absent if name in named}
    return members


async def _read(member: Member, bench: Bench) -> bool:
    """Says whether it could be imported. A layer may be a function of `ctx`, which only a Kernel can make."""
    if not isinstance(plugin := await bench.load(member.source), Plugin):
        return False

    def read(ctx: BaseContext[Any]) -> Never:
        layers = [layer_of(each, ctx) for each in (plugin.layer, plugin.provides) if each is not None]
        member.uses = [use.key for each in layers for use in reached(uses_in(each), ())]
        member.offers = [] if plugin.provides is None else offered_by(layers[-1])
        raise Planted("plugscope check only wanted to see its layers")

    member.id = plugin.id
    with suppress(DuplicateId):
        await bench.register(evolve(plugin, layer=read))
    return True
