"""What a round made of each plugin."""

from __future__ import annotations

from typing import Any

from attrs import evolve, fields
from returns.result import Failure, Success

from plugscope_api import (
    Outcome,
    PluginFailure,
    Replaced,
    RestoreFailed,
    RolledBack,
    Started,
    StartFailed,
    Stopped,
    Waiting,
)

from ..sources import Candidate
from .lineup import Failed, Lineup, Setback
from .plan import Move
from .wiring import used_keys


def conclude(move: Move, lineup: Lineup) -> Outcome | None:
    """Put the end of a Move in the lineup, and give its outcome if that is news."""
    id, old, new = move.id, move.old, move.running
    lineup.setbacks.pop(id, None)
    if new is None:
        lineup.serving.pop(id, None)
    else:
        lineup.serving[id] = new
    if move.wanted is None:
        return None if old is None else Success(Stopped(id, old.revision))
    if (failure := _failure(move)) is not None:
        before = move.setback
        same = before is not None and move.retry and _is_repeat(before.outcome, failure) and new is old
        lineup.setbacks[id] = _setback(move, move.wanted, before.outcome if before and same else failure)
        return None if same else Failure(failure)
    assert new is not None
    if old is None:
        return Success(Started(id, new.revision))
    return None if new.revision == old.revision else Success(Replaced(id, new.revision, old.revision))


def _setback(move: Move, wanted: Candidate, outcome: Failed) -> Setback:
    uses = dict.fromkeys(key for each in move.tried for key in used_keys(each))
    offers = dict.fromkeys(key for each in move.tried for key in each.offers)
    rewired = any(({*used_keys(each)}, {*each.offers}) != ({*uses}, {*offers}) for each in move.tried)
    rewired |= not any(each.candidate.same_revision(wanted) for each in move.tried)
    went_back = any(not each.candidate.same_revision(wanted) for each in move.tried)
    attempts = [each for each in move.attempts if each.candidate.same_revision(wanted)]
    return Setback(wanted, outcome, uses, offers, went_back, rewired, attempts)


def _failure(move: Move) -> Failed | None:
    first, down, old, new = move.failure, move.down, move.old, move.running
    bystander = old is not None and move.wanted is not None and old.candidate.same_revision(move.wanted)
    if new is None:
        if first and down and down.phase != "services":
            return RestoreFailed(**_fields(first), restore=down)
        why = down if bystander else first or down
        assert why is not None
        return why if isinstance(why, Waiting) else StartFailed(**_fields(why))
    if first is None:
        return None
    if bystander and old and new.revision != old.revision:
        return None  # one of its providers was taken back, and another was not
    if isinstance(first, Waiting):
        return evolve(first, serving=new.revision)
    return RolledBack(**_fields(first), serving=new.revision)


def _fields(failure: PluginFailure) -> dict[str, Any]:
    return {field.name: getattr(failure, field.name) for field in fields(PluginFailure)}


def _is_repeat(before: PluginFailure, after: PluginFailure) -> bool:
    """Whether a second try came to the same end without running anything."""
    return before.revision == after.revision and str(before) == str(after)
