"""From a model's name to its provider and protocol, in one generation."""

from __future__ import annotations

from attrs import evolve, frozen

from plugscope.kernel import Entry, Generation, Table
from plugscope_api import MODELS, PROTOCOLS, PROVIDERS, Model, ModelError, Provider, Variant
from plugscope_api.lowlevel import suggest

from ..config import Config
from ..grants import require_model
from .prices import context_window

_HOW = 'Pass --model provider/model, or set "model" in plugscope.json.'
_NO_VARIANT = Variant()


@frozen
class Choice:
    """A model that can be called for as long as the generation that it came from is leased."""

    name: str
    """`provider/model`, with its variant."""
    provider: Provider
    model: Model
    protocol: Entry
    variant: Variant
    allowed_by: Config

    @property
    def input_limit(self) -> int | None:
        """How many tokens a request may hold, if that is known."""
        return min(filter(None, (self.model.input_limit, self.model.context_limit)), default=None)

    @property
    def structured_output(self) -> bool:
        """Whether the provider is sent the schema that an answer must match."""
        own = self.model.structured_output
        has = self.protocol.record.structured_output if own is None else own
        return bool(self.protocol.owner.call_plain(has, self.provider, self.model) if callable(has) else has)


def choose(generation: Generation, config: Config, name: str | None) -> Choice:
    """The model `provider/model` or `provider/model#variant`, or the default. Raises ModelError or NotGranted."""
    models, providers, protocols = generation[MODELS], generation[PROVIDERS].records, generation[PROTOCOLS].entries
    name = name or models.default
    if name is None:
        raise ModelError(f"No model is chosen. {_HOW}")
    id, _, variant = name.partition("#")
    provider_id, _, own_name = id.partition("/")
    if not provider_id or not own_name or not id.isprintable():
        raise ModelError(f"{name!r} is not the name of a model. {_HOW}")
    require_model(generation, name)
    require_allowed(config, id)
    if provider_id not in providers:
        raise ModelError(f"No provider serves {name!r}.{suggest(provider_id, [*providers])}")
    if id in models.derive(_removed, lambda: _removed(models)):
        raise ModelError(f"A plugin has removed the model {id}. Choose another.")

    provider, model = providers[provider_id], models.records.get(id) or Model(id)
    package = model.package or provider.package or ""
    if package not in protocols:
        raise ModelError(f"{id} needs the package {package!r}, which no plugin speaks.{suggest(package, [*protocols])}")
    protocol = protocols[package].record
    variants = {**protocol.variants, **model.variants}
    if variant and variant not in variants:
        raise ModelError(f"{id} has no variant {variant!r}.{suggest(variant, [*variants])}")
    if protocol.replay and not model.replay:
        model = evolve(model, replay=True)
    elif model.context_limit is None and (window := context_window(provider, model)):
        model = evolve(model, context_limit=window)
    return Choice(name, provider, model, protocols[package], variants[variant] if variant else _NO_VARIANT, config)


def require_allowed(config: Config, id: str) -> None:
    """Raise ModelError if config forbids the model. It is no transform, so no plugin or selector can lift it."""
    provider = id.partition("/")[0]
    if why := config.refusal(provider):
        raise ModelError(f"The provider {provider} cannot be used: {why}. To choose another: {_HOW}")
    if is_disabled(config, id):
        raise ModelError(f"The model {id} is disabled in the config, or not in its whitelist. {_HOW}")


def is_disabled(config: Config, id: str) -> bool:
    """Whether config turns the model off, or leaves it out of its provider's whitelist."""
    provider, _, name = id.partition("/")
    if (given := config.providers.get(provider)) is None:
        return False
    unlisted = given.whitelist is not None and name not in given.whitelist
    return unlisted or (name in given.models and given.models[name].disabled)


def _removed(models: Table) -> set[str]:
    """A model need not be listed to be used, so being absent is not the same as having been removed.

    Only `add` brings one back. A later `update` would make a bare record of it, and does not mean to.
    """
    last = {edit.id: edit.verb for _, edits in models.history for edit in edits if edit.verb in ("add", "remove")}
    return {id for id, verb in last.items() if verb == "remove"}
