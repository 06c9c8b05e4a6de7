"""Lineup: what a Location knows of its plugins between rounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from attrs import Factory, define, evolve, frozen
from returns.result import Failure, Success

from plugscope_api import (
    Outcome,
    PluginFailure,
    PluginStatus,
    RestoreFailed,
    RolledBack,
    ServiceConflict,
    StartFailed,
    Unchanged,
    Waiting,
)
from plugscope_api.services import reached
from plugscope_runtime.lowlevel import name_of

from ..sources import Candidate
from ..state.generation import Generation
from ..state.version import Version

Failed = StartFailed | RolledBack | RestoreFailed | Waiting
Stamp = Mapping[object, tuple[str, int]]
"""The id and revision of each key's provider."""


@frozen
class Attempt:
    """A start that failed. It is not made again on the same providers."""

    candidate: Candidate
    providers: Stamp
    failure: PluginFailure


@frozen
class Setback:
    """Why the version that is wanted is not the one that serves. It is not tried again until something changes."""

    candidate: Candidate
    outcome: Failed
    uses: Collection[object]
    offers: Collection[object]
    """Its keys, as far as they are known. A change to one's provider is such a change."""
    went_back: bool
    """Whether an earlier definition was tried in its place."""
    rewired: bool
    """Whether the definition that was wanted may have other keys than the one that it went back to."""
    attempts: Collection[Attempt]


@define
class Lineup:
    """The versions that serve, and the plugins that do not as they are wanted."""

    serving: dict[str, Version] = Factory(dict)
    setbacks: dict[str, Setback] = Factory(dict)
    revisions: Counter[str] = Factory(Counter)
    retried: set[frozenset[object]] = Factory(set)
    """The ids and the provided keys of each retry since the last fresh change. None is made twice, so retries end."""

    def next_revision(self, id: str) -> int:
        """Count one more version of a plugin."""
        self.revisions[id] += 1
        return self.revisions[id]

    def outcome(self, id: str) -> Outcome | None:
        """That of a plugin which a round left alone. None if it is not wanted."""
        if id in self.setbacks:
            return Failure(self.setbacks[id].outcome)
        return Success(Unchanged(id, self.serving[id].revision)) if id in self.serving else None

    def would_repeat(self, attempt: Attempt) -> bool:
        """Whether all that a start failed on is still there. The work that kept one from draining may have ended."""
        there = (
            id in self.serving and self.serving[id].revision == number for id, number in attempt.providers.values()
        )
        return attempt.failure.phase != "drain" and all(there)

    def is_restartable(self, generation: Generation) -> bool:
        """Whether a cold start would bring back what serves."""
        refused = (each for each in self.setbacks.values() if isinstance(each.outcome.cause, ServiceConflict))
        contested = {key for each in refused for key in (*each.offers, *each.uses)}
        if not contested.isdisjoint(generation.providers):
            return False  # the knowledge of which plugin came first would be lost
        for id, setback in self.setbacks.items():
            wanted, old = setback.candidate, self.serving.get(id)
            if old is not None and wanted.origin != "sdk" and not old.candidate.same_revision(wanted):
                return False  # so would the file's old version
            if setback.went_back and not contested.isdisjoint(setback.offers):
                return False  # and the order in which rivals gave way
            culprit = self.setbacks.get(setback.outcome.culprit, setback)
            if setback.outcome.culprit != id and (old is None or setback.rewired or culprit.rewired):
                return False  # and what ties it to its culprit
        return True

    def statuses(self, candidates: Iterable[Candidate], generation: Generation) -> list[PluginStatus]:
        """How these plugins stand."""
        keys = [key for setback in self.setbacks.values() for key in (*setback.uses, *setback.offers)]
        keys += [use.key for version in self.serving.values() for use in reached(version.uses, ())]
        names = _distinct_names([*generation.providers, *keys])
        return [self._status(candidate, generation, names) for candidate in candidates]

    def _status(self, candidate: Candidate, generation: Generation, names: Mapping[object, str]) -> PluginStatus:
        id, setback, version = candidate.id, self.setbacks.get(candidate.id), self.serving.get(candidate.id)
        status = PluginStatus(
            id,
            candidate.source,
            candidate.origin,
            "failed",
            imported=candidate.plugin is not None,
            required=candidate.required,
        )
        if candidate.disabled_by is not None:
            return evolve(status, state="disabled", reason=f"by {candidate.disabled_by}")
        if setback is not None:
            absent = setback.outcome.keys if isinstance(setback.outcome, Waiting) else ()
            waits_for = tuple(names[k] for k in setback.uses if name_of(k) in absent and k not in generation.providers)
            status = evolve(status, failure=setback.outcome, waits_for=waits_for)
            status = _with_services(status, setback.uses, setback.offers, generation, names)
        if version is None:
            waiting = f"for {', '.join(status.waits_for)}"
            return evolve(status, state="waiting", reason=waiting) if status.waits_for else status
        faults = [f"a transform raised {fault.error!r}" for fault in generation.faults if fault.owner is version]
        reason = f"a task raised {version.crash!r}" if version.crash else next(iter(faults), None)
        return evolve(
            _with_services(
                status, [use.key for use in reached(version.uses, version.providers)], version.offers, generation, names
            ),
            state="degraded" if reason else "active",
            reason=reason,
            revision=version.revision,
            registered=_registered(version),
        )


def stamp_of(providers: Mapping[object, Version]) -> Stamp:
    """What tells these providers from others, without keeping them in memory."""
    return {key: (each.id, each.revision) for key, each in providers.items()}


def _distinct_names(keys: Iterable[object]) -> dict[object, str]:
    """A name for each key. Two classes of one name are two keys, so each after the first is numbered."""
    names, seen = {}, Counter[str]()
    for key in dict.fromkeys(keys):
        seen[name := name_of(key)] += 1
        names[key] = name if seen[name] == 1 else f"{name} (class {seen[name]})"
    return names


def _with_services(
    status: PluginStatus,
    uses: Collection[object],
    offers: Collection[object],
    generation: Generation,
    names: Mapping[object, str],
) -> PluginStatus:
    providers = {names[key]: each.id if (each := generation.providers.get(key)) else None for key in uses}
    return evolve(status, provides=tuple(names[key] for key in offers), uses=providers)


def _registered(version: Version) -> dict[str, tuple[str, ...]]:
    registered = {
        domain.name: tuple(dict.fromkeys(edit.id for transform in transforms for edit in transform.edits))
        for domain, transforms in version.transforms.items()
    }
    registered["hooks"] = tuple(point.name for point, handlers in version.hooks.items() for _ in handlers)
    return {name: ids for name, ids in registered.items() if ids}
