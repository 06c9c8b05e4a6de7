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

from .lineup import Lineup, Setback
from .plan import Move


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
        lineup.setbacks[id] = before if before and same else Setback(move.wanted, failure, *move.keys, move.ran_with)
        return None if same else Failure(failure)
    assert new is not None
    if old is None:
        return Success(Started(id, new.revision))
    return None if new.revision == old.revision else Success(Replaced(id, new.revision, old.revision))


def _failure(move: Move) -> StartFailed | RolledBack | RestoreFailed | Waiting | None:
    first, last, old, new = move.failure, move.last_failure, move.old, move.running
    if isinstance(last, Waiting):
        return evolve(last, serving=None)
    if last is not None:
        return StartFailed(**_fields(last)) if first is None else RestoreFailed(**_fields(first), restore=last)
    if first is None or new is None:
        return None
    if old and move.wanted and old.candidate.same_revision(move.wanted) and new.revision != old.revision:
        return None  # one of its providers was taken back, and another was not
    if isinstance(first, Waiting):
        return evolve(first, serving=new.revision)
    return RolledBack(**_fields(first), serving=new.revision)


def _fields(failure: PluginFailure) -> dict[str, Any]:
    return {field.name: getattr(failure, field.name) for field in fields(PluginFailure)}


def _is_repeat(before: PluginFailure, after: PluginFailure) -> bool:
    """Whether a second try came to the same end without running anything."""
    return before.revision == after.revision and str(before) == str(after)
