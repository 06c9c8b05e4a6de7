"""A Location's config, with all its files merged and all that trust forbids taken out.

Names follow the V2 files. None means that no file gave a value. Paths are absolute.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, cast

from attrs import Factory, define, field, frozen
from msgspec import Meta

from plugscope.kernel import CONFIG, PluginEntry, PluginFolder
from plugscope_api import SECRET, BaseEditor, Domain, Problem, Rule, Skill
from plugscope_api.lowlevel import Table

from .policies import Action, Policy, as_rules, denial

DEFAULT_AGENT = "build"
BUILT_IN_AGENTS = (DEFAULT_AGENT, "plan", "general")
Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Price = Annotated[float, Meta(ge=0)]


@frozen(kw_only=True)
class RequestConfig:
    """What is added to each model request."""

    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)


@frozen(kw_only=True)
class AgentConfig:
    """An entry in `agents`, or an agent's Markdown file."""

    description: str | None = None
    system: str | None = None
    mode: Literal["primary", "subagent", "all"] | None = None
    model: str | None = None
    request: RequestConfig = field(factory=RequestConfig)
    hidden: bool | None = None
    color: str | None = None
    steps: Positive | None = None
    disabled: bool = False
    permissions: tuple[Rule, ...] = ()


@frozen(kw_only=True)
class CommandConfig:
    """An entry in `commands`, or a command's Markdown file."""

    template: str
    description: str = ""
    agent: str | None = None
    model: str | None = None
    subagent: bool | None = None


@frozen(kw_only=True)
class VariantConfig(RequestConfig):
    """A named set of options for a model, chosen as `model#id`."""

    id: str
    settings: Mapping[str, Any] = field(factory=dict, repr=SECRET)


@frozen(kw_only=True)
class Limit:
    """A model's limits, in tokens."""

    context: Count | None = None
    input: Count | None = None
    output: Count | None = None


@frozen(kw_only=True)
class CachePrices:
    """The prices of cached tokens, in dollars for a million."""

    read: Price | None = None
    write: Price | None = None


@frozen(kw_only=True)
class Prices:
    """A model's prices, in dollars for a million tokens."""

    input: Price
    output: Price
    cache: CachePrices = field(factory=CachePrices)


@frozen(kw_only=True)
class Tier:
    """The requests whose input is over `size` tokens."""

    type: Literal["context"] = "context"
    size: Count


@frozen(kw_only=True)
class TierPrices(Prices):
    """The prices of one tier. Without a `tier`, they apply to no request."""

    tier: Tier | None = None


@frozen(kw_only=True)
class CostConfig(Prices):
    """A model's usual prices, and those of longer requests."""

    tiers: tuple[TierPrices, ...] = ()


@frozen(kw_only=True)
class ModelConfig(RequestConfig):
    """An entry in a provider's `models`. `capabilities` may hold `tools`, `input` and `output`."""

    model_id: str | None = field(default=None, alias="modelID")
    name: str | None = None
    package: str | None = None
    settings: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    capabilities: Mapping[str, Any] = field(factory=dict)
    limit: Limit = field(factory=Limit)
    cost: CostConfig | None = None
    variants: tuple[VariantConfig, ...] = ()
    disabled: bool = False


@frozen(kw_only=True)
class ProviderConfig(RequestConfig):
    """An entry in `providers`. `settings` may hold `baseURL` and `apiKey`. A `whitelist` names its only models."""

    name: str | None = None
    package: str | None = None
    env: tuple[str, ...] | None = None
    settings: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    models: Mapping[str, ModelConfig] = field(factory=dict)
    whitelist: tuple[str, ...] | None = None


@frozen(kw_only=True)
class McpTimeout:
    """An MCP server's timeouts, in milliseconds."""

    startup: Positive | None = None
    catalog: Positive | None = None
    execution: Positive | None = None


@frozen(kw_only=True)
class McpOAuthConfig:
    """How to sign in to a remote MCP server. Without a `client_id`, a client is registered with the server."""

    disabled: bool = False
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=SECRET)
    scope: str | None = None
    callback_port: Positive | None = None
    redirect_uri: str | None = None


@frozen(kw_only=True)
class McpServerConfig:
    """An MCP server: local, with a `command`, or remote, with a `url`. With no `type`, it turns another on or off."""

    type: Literal["local", "remote"] | None = None
    command: tuple[str, ...] = field(default=(), repr=SECRET)
    cwd: Path | None = None
    environment: Mapping[str, str] = field(factory=dict, repr=SECRET)
    url: str | None = field(default=None, repr=SECRET)
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    disabled: bool = False
    oauth: McpOAuthConfig = field(factory=McpOAuthConfig)
    codemode: bool | None = None
    protocol: Literal["auto", "legacy", "2026-07-28"] = "auto"
    timeout: McpTimeout = field(factory=McpTimeout)


@frozen(kw_only=True)
class McpConfig:
    """The `mcp` key: the servers, and the timeouts of those that give none."""

    timeout: McpTimeout = field(factory=McpTimeout)
    servers: Mapping[str, McpServerConfig] = field(factory=dict)


@frozen(kw_only=True)
class ReferenceConfig:
    """An entry in `references`. It has a `path` or a `repository`."""

    path: Path | None = None
    repository: str | None = field(default=None, repr=SECRET)
    branch: str | None = None
    description: str = ""
    hidden: bool = False


@frozen(kw_only=True)
class WebSearchConfig:
    """The `websearch` key: the default backend, or a SearXNG server's URL."""

    disabled: bool = False
    provider: str | None = None
    url: str | None = field(default=None, repr=SECRET)


@frozen(kw_only=True)
class WorktreeConfig:
    """The `worktree` key: where worktrees are made."""

    directory: Path | None = None


@frozen(kw_only=True)
class ToolOutputConfig:
    """The `tool_output` key: how much of a result a model is given."""

    max_lines: Positive = 2000
    max_bytes: Positive = 50 * 1024


@frozen(kw_only=True)
class Keep:
    """How much of the latest history a compaction leaves as it is."""

    tokens: Count | None = None


@frozen(kw_only=True)
class CompactionConfig:
    """The `compaction` key. `buffer` is how many tokens short of the context limit it begins."""

    auto: bool = True
    keep: Keep = field(factory=Keep)
    buffer: Count | None = None


@frozen
class Instructions:
    """A file whose text goes in the system prompt."""

    path: Path
    text: str


@define
class Document:
    """What one file, or one `config=`, gives. The `unusable_` entries were in it, and had to be left out."""

    file: str
    base: Path
    trusted: bool
    data: dict[str, Any] = field(factory=dict, repr=SECRET)
    unusable_agents: list[str] = Factory(list)
    unusable_providers: dict[str, str] = Factory(dict)
    unusable_plugins: dict[int, str] = Factory(dict)


@frozen(kw_only=True)
class Shared:
    """The keys that have one form in a file and in a Config. A `model` is `provider/model[#variant]`."""

    model: str | None = None
    default_agent: str | None = None
    shell: str | None = None
    permissions: tuple[Rule, ...] = ()
    agents: Mapping[str, AgentConfig] = field(factory=dict)
    commands: Mapping[str, CommandConfig] = field(factory=dict)
    providers: Mapping[str, ProviderConfig] = field(factory=dict)
    enabled_providers: tuple[str, ...] | None = None
    disabled_providers: tuple[str, ...] = ()
    policies: tuple[Policy, ...] = ()
    subagent_depth: Count = 3
    codemode: bool | None = None
    mcp: McpConfig = field(factory=McpConfig)
    references: Mapping[str, ReferenceConfig] = field(factory=dict)
    websearch: WebSearchConfig = field(factory=WebSearchConfig)
    worktree: WorktreeConfig = field(factory=WorktreeConfig)
    tool_output: ToolOutputConfig = field(factory=ToolOutputConfig)
    compaction: CompactionConfig = field(factory=CompactionConfig)


@frozen(kw_only=True)
class Config(Shared):
    """A Location's config, and all that its files define: the one record of the `CONFIG` domain."""

    trusted: bool = False
    plugins: tuple[PluginEntry, ...] = ()
    plugin_folders: tuple[PluginFolder, ...] = ()
    skills: tuple[Skill, ...] = ()
    instructions: tuple[Instructions, ...] = ()
    problems: tuple[Problem, ...] = ()
    unusable_providers: Mapping[str, str] = field(factory=dict)
    """Why, for each provider whose entry needs a variable or a file that is missing."""
    protected: tuple[Path, ...] = ()
    """The real paths of the files and folders that config and plugins come from."""
    documents: tuple[Document, ...] = field(default=(), repr=False)
    """What was merged, lowest precedence first. With `skill_files`, it says which file is behind a value."""
    skill_files: Mapping[str, Path] = field(factory=dict)

    @property
    def id(self) -> str:
        """Its id in the domain."""
        return "config"

    @property
    def max_lines(self) -> int:
        """The most lines of a result that a model is given."""
        return self.tool_output.max_lines

    @property
    def max_bytes(self) -> int:
        """The most bytes of a result that a model is given."""
        return self.tool_output.max_bytes

    @property
    def uses_codemode(self) -> bool:
        """Whether Code Mode is on, for all tools or for those of some MCP servers."""
        return any(each.codemode for each in self.mcp.servers.values()) if self.codemode is None else self.codemode

    @cached_property
    def ceilings(self) -> tuple[tuple[Rule, ...], ...]:
        """The policies on tool calls. In each group the last rule that matches counts, and nothing can loosen it."""
        return tuple(as_rules(self.policies))

    def may_save(self, action: str, resource: str) -> bool:
        """Whether an "always" may be saved for an access, and counts for it."""
        name = f"{action}:{resource}"
        return not (self.forbids("experimental.permission.save", name) or self.forbids("experimental.tool.auto", name))

    def forbids(self, action: Action, *names: str) -> str | None:
        """Why a policy denies the action on the thing that has these names; None if none does."""
        return denial(self.policies, action, *names) if self.policies else None

    def refusal(self, provider: str) -> str | None:
        """Why a provider may not be used, whoever defines it; None if it may."""
        if provider in self.disabled_providers:
            return "it is in disabled_providers"
        for file, enabled in self._enabled_providers.items():
            if provider not in enabled:
                return f"it is not in enabled_providers in {file}"
        forbidden = self.forbids("provider.use", provider) or self.forbids("integration.use", provider)
        return forbidden or self.unusable_providers.get(provider)

    @cached_property
    def _enabled_providers(self) -> dict[str, list[str]]:
        """By file: each list is a policy, so no other file adds to it."""
        return {
            each.file: each.data["enabled_providers"] for each in self.documents if "enabled_providers" in each.data
        }


def config_of(editor: BaseEditor[Any]) -> Config:
    """The config, from inside a transform, which is then replayed whenever the config changes."""
    return cast("Config", editor.read(CONFIG)["config"])


class _Generation(Protocol):
    def __getitem__(self, domain: Domain[Any, Any], /) -> Table: ...


def config_in(generation: _Generation) -> Config:
    """The config, from anywhere else. Judge by `registry.current`, whatever the lease: old rules never apply."""
    config: Config = generation[CONFIG].records["config"]
    return config
