"""Prompts that join the running turn. Each queues as a turn of its own, and runs as one if no other takes it in."""

from __future__ import annotations

from attrs import evolve

from plugscope_api import Turn

from .claims import Claim
from .history import History
from .records import load, load_request

_WAITING = (
    "SELECT record, request FROM plugscope_claims AS claims JOIN plugscope_turns ON id = turn_id "
    "WHERE claims.session_id = ? AND claims.number > ? AND steers = 1 ORDER BY claims.number"
)


async def take_steering(claim: Claim, history: History) -> list[Turn]:
    """Add the waiting prompts to the history, and give their turns, which have ended."""
    joined = []
    for record, stored in await claim.database.read(_WAITING, history.session_id, claim.number):
        request, turn = load_request(stored), evolve(load(record, Turn), status="joined", joined=claim.turn.id)
        assert request.message is not None
        if request.can_join(claim.request) and await claim.absorb(turn, history.row(request.message, history.next)):
            history.messages.append(request.message)
            joined.append(turn)
    return joined
