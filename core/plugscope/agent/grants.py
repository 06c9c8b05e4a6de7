"""Grants: what work for a remote caller may use. They are checked where a thing is used, whatever led to it.

A tenant may be able to write its Location's files. So an agent or a model is free only if the operator chose it: in
`config=`, in a plugin, or in a trusted file.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from fnmatch import fnmatchcase

from plugscope.kernel import CONFIG, Generation, Table
from plugscope_api import AGENTS, COMMANDS, MODELS, NotGranted, Rule

from .config import config_in
from .config.records import Document

Grants = tuple[str, ...]

GRANTS: ContextVar[Grants | None] = ContextVar("grants", default=None)
"""The patterns that the running work is held to, or None for the embedder's own. A turn keeps those of its prompt."""
UNCHECKED = "configured"
"""The grant to use whichever agents and models config, commands and the model itself choose."""

_ACTIONS = {
    "files:read": ("read", "glob", "grep"),
    "files:write": ("edit",),
    "shell": ("shell",),
    "permission.answer": ("question",),
}


def covers(grants: Grants, what: str) -> bool:
    """Whether one of the patterns matches."""
    return any(fnmatchcase(what, pattern) for pattern in grants)


def refusal(what: str) -> str:
    """What a caller is told who lacks a grant."""
    return f"{what[:200]!r} is not granted. The operator can add it to `grants=` or --grant."


def require_agent(generation: Generation, id: str) -> None:
    """Raise NotGranted unless the running work may use this agent."""
    if (grants := GRANTS.get()) is not None and not _may_use_agent(generation, grants, id):
        raise NotGranted(refusal(f"agent:{id}"))


def require_model(generation: Generation, name: str) -> None:
    """Raise NotGranted unless the running work may ask this model, which is `provider/model[#variant]`."""
    if (grants := GRANTS.get()) is None or (id := name.partition("#")[0]) in _operators_models(generation):
        return
    if not any(covers(grants, what) for what in (UNCHECKED, f"model:{id}", f"model:{name}")):
        raise NotGranted(refusal(f"model:{name}"))


def denials(generation: Generation, agent: str | None) -> tuple[Rule, ...]:
    """Rules that deny an agent's calls what the running work has no grant for. They go after all others."""
    if (grants := GRANTS.get()) is None:
        return ()

    def deny(action: str, resource: str, grant: str) -> Rule:
        return Rule(action, resource, "deny", f"{grant!r} is not granted")

    def rules() -> Iterator[Rule]:
        for grant, actions in _ACTIONS.items():
            yield from (deny(action, "*", grant) for action in actions if not covers(grants, grant))
        subagents = [each.id for each in generation[AGENTS].records.values() if each.mode != "primary"]
        closed = [id for id in subagents if not _may_use_agent(generation, grants, id)]
        yield from (deny("subagent", id, f"agent:{id}") for id in (["*"] if closed == subagents else closed))
        if agent is not None and not _may_use_agent(generation, grants, agent):
            yield deny("*", "*", f"agent:{agent}")

    return generation[CONFIG].derive((denials, generation.number, grants, agent), lambda: tuple(rules()))


def _may_use_agent(generation: Generation, grants: Grants, id: str) -> bool:
    return id == _operators_agent(generation) or covers(grants, UNCHECKED) or covers(grants, f"agent:{id}")


def _operators_agent(generation: Generation) -> str | None:
    """The default agent, as it would be without the untrusted files."""
    agents, documents = generation[AGENTS], config_in(generation).documents
    if all(each.trusted or not each.data.keys() & {"default_agent", "agents"} for each in documents):
        return agents.default
    configured = (each.data.get("default_agent") for each in documents if each.trusted)
    return [None, *_by_plugins(agents, "set_default"), *filter(None, configured)][-1]


def _operators_models(generation: Generation) -> set[str]:
    """The models that are listed or named, less those that only untrusted files list or name."""

    def find() -> set[str]:
        models, documents = generation[MODELS], config_in(generation).documents
        named = [each.model for domain in (AGENTS, COMMANDS) for each in generation[domain].records.values()]
        offered = _ids(*models.records, models.default, *named)
        theirs = set().union(*(_models_in(each) for each in documents if not each.trusted))
        ours = _ids(*_by_plugins(models, "add"), *_by_plugins(models, "set_default"))
        return (offered - theirs).union(ours, *(_models_in(each) for each in documents if each.trusted))

    return generation[CONFIG].derive((_operators_models, generation.number), find)


def _models_in(document: Document) -> set[str]:
    data = document.data
    holders = (data, *data.get("agents", {}).values(), *data.get("commands", {}).values())
    listed = (f"{id}/{name}" for id, each in data.get("providers", {}).items() for name in each.get("models", ()))
    return _ids(*listed, *(holder.get("model") for holder in holders))


def _by_plugins(table: Table, verb: str) -> list[str]:
    """The ids in the edits of one kind, but for those of the built-in plugins that only apply config."""
    own = (edits for transform, edits in table.history if not transform.owner.id.startswith("plugscope.config."))
    return [edit.id for edits in own for edit in edits if edit.verb == verb]


def _ids(*names: str | None) -> set[str]:
    return {name.partition("#")[0] for name in names if name}
