"""Prompts that join the running turn. Each queues as a turn of its own, and runs as one if no other takes it in."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from attrs import evolve

from plugscope_api import Turn

from .claims import HELD, MESSAGE, Claim
from .history import History
from .records import dump, load, load_request

_WAITING = (
    "SELECT record, request FROM plugscope_claims AS claims JOIN plugscope_turns ON id = turn_id "
    "WHERE claims.session_id = ? AND claims.number > ? AND steers = 1 ORDER BY claims.number"
)


async def take_steering(claim: Claim, history: History) -> list[Turn]:
    """Add the waiting prompts to the history, and give their turns, which have ended."""
    joined = []
    for record, stored in await claim.database.read(_WAITING, history.session_id, claim.number):
        request = load_request(stored)
        turn = evolve(load(record, Turn), status="joined", joined=claim.turn.id, ended=datetime.now(UTC))
        assert request.message is not None
        if request.can_join(claim.request) and await _absorb(claim, turn, history.row(request.message, history.next)):
            claim.serve_stream(request)
            history.messages.append(request.message)
            joined.append(turn)
    return joined


async def _absorb(claim: Claim, joined: Turn, row: Sequence[Any]) -> bool:
    """End a queued turn and store its prompt as part of this one, unless it has ended or been interrupted."""
    ours = (joined.id, claim.holder)
    taken, *_ = await claim.write(
        (
            f"UPDATE plugscope_claims SET holder = ? WHERE turn_id = ? AND interrupted = 0 AND {HELD}",
            (claim.holder, joined.id),
        ),
        (f"{MESSAGE.head} WHERE {HELD} AND {HELD}", (*row, *ours)),
        (
            f"UPDATE plugscope_turns SET record = ?, request = NULL WHERE id = ? AND {HELD} AND {HELD}",
            (dump(joined), joined.id, *ours),
        ),
        (f"DELETE FROM plugscope_claims WHERE turn_id = ? AND holder = ? AND {HELD}", ours),
    )
    claim.database.notifier.notify(joined.id)
    return bool(taken)
