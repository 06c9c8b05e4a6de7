"""Which config or Markdown files are behind a record that config made, changed or removed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from .located import Steps
from .records import Config
from .showing import leaves_of

DEFAULT = "<default>"
REMOVED = "<removed>"
"""These two are asked for as a field is."""

_CONNECTION = {"base_url": ["settings.baseURL"], "api_key": ["settings.apiKey"]}
# Where in its entry a record's field is written, if not under its own name. Of several keys, the first given counts.
_KEYS: Mapping[str, Mapping[str, Sequence[str]]] = MappingProxyType(
    {
        "agent": {"headers": ["request.headers"], "body": ["request.body"], REMOVED: ["disabled"]},
        "provider": {**_CONNECTION, "timeout": ["settings.chunkTimeout", "settings.timeout"]},
        "model": {
            **_CONNECTION,
            "model_id": ["modelID"],
            "context_limit": ["limit.context"],
            "input_limit": ["limit.input"],
            "output_limit": ["limit.output"],
            "tools": ["capabilities.tools"],
            "images": ["capabilities.input"],
            "pdfs": ["capabilities.input"],
            "structured_output": ["capabilities.structuredOutput"],
            REMOVED: ["disabled"],
        },
        "websearch": {REMOVED: ["disabled"]},
    }
)
_DEFAULTS = MappingProxyType({"agent": "default_agent", "model": "model", "websearch": "websearch"})


class Origins:
    """The files behind one record. Each answer has those whose values were kept, lowest precedence first."""

    def __init__(self, config: Config, domain: str, id: str) -> None:
        self._config = config
        self._domain = domain
        self._id = id
        provider, _, model = id.partition("/")
        self._entry: Steps = {
            "model": ("providers", provider, "models", model),
            "mcp": ("mcp", "servers", id),
            "websearch": ("websearch",),
            "worktree": ("worktree",),
        }.get(domain, (f"{domain}s", id))

    def of_record(self) -> tuple[str, ...]:
        """The files that gave any part of the record."""
        if self._domain == "skill":
            return (str(self._config.skill_files[self._id]),) if self._id in self._config.skill_files else ()
        return self._under(self._entry)

    def of_field(self, field: str) -> tuple[str, ...]:
        """The files that gave one field."""
        return next(filter(None, map(self._under, self._places(field))), ())

    def of_edit(self, verb: str) -> tuple[str, ...]:
        """The files that asked to "remove" the record, or to "set_default" to it."""
        return self.of_field(REMOVED if verb == "remove" else DEFAULT)

    def rank(self, files: tuple[str, ...]) -> int:
        """The precedence of the last of them."""
        return max((rank for rank, each in enumerate(self._config.documents) if each.file in files), default=-1)

    def _places(self, field: str) -> list[Steps]:
        keys = _KEYS.get(self._domain, {}).get(field, [field])
        places: list[Steps] = [(*self._entry, *key.split(".")) for key in keys]
        if field == DEFAULT:
            return [(_DEFAULTS[self._domain],)] if self._domain in _DEFAULTS else []
        if field == REMOVED and self._domain in ("provider", "model"):
            return [*places, self._refusal(self._id.partition("/")[0] if self._domain == "model" else self._id)]
        if self._domain == "mcp" and field.endswith("_timeout"):
            return [(*holder, "timeout", field.removesuffix("_timeout")) for holder in (self._entry, ("mcp",))]
        return places

    def _refusal(self, provider: str) -> Steps:
        config = self._config
        if provider in config.disabled_providers:
            return ("disabled_providers", config.disabled_providers.index(provider))
        if config.enabled_providers is not None and provider not in config.enabled_providers:
            return ("enabled_providers",)
        return ("policies",) if config.refusal(provider) else ("providers", provider)

    def _under(self, steps: Steps) -> tuple[str, ...]:
        files = {leaf.file for _, leaf in leaves_of(self._config.documents, steps)}
        return tuple(dict.fromkeys(document.file for document in self._config.documents if document.file in files))
