"""Faults to build into a worker. Each is named after the promise that it breaks."""

import random
from contextlib import suppress

from plugscope.agent.sessions.worker import Worker
from plugscope.kernel import journal, journal_table
from plugscope.store import fence
from plugscope.store.postgres import Postgres


class _RolledBack(Exception):
    pass


def _lose_writes(containing, share):
    """Some writes answer as usual, but are not committed."""
    write = Postgres.write

    async def losing(self, *statements, then=None):
        if not any(containing in sql for sql, _ in statements) or random.random() > share:
            return await write(self, *statements, then=then)
        seen = []

        def roll_back(rows):
            seen[:] = rows
            raise _RolledBack

        with suppress(_RolledBack):
            await write(self, *statements, then=roll_back)
        return seen

    Postgres.write = losing


def _ignore_fences():
    fence.fences_around = tuple


def _overtake_gathered_events():
    async def flush(self):
        return True

    journal.Journal.flush, journal._GATHER_SECONDS = flush, 0.5


def _leave_dead_workers_turns():
    Worker.may_take = lambda self, holder, expires: expires == 0


def _share_one_journal():
    journal_table.location_key = lambda location: "everybody"


PLANTS = {
    "prompts": lambda: _lose_writes("INSERT INTO plugscope_turns", 0.1),
    "answers": lambda: _lose_writes("UPDATE plugscope_questions SET answer", 0.3),
    "once": lambda: _lose_writes("INSERT INTO plugscope_calls", 1),
    "fencing": _ignore_fences,
    "order": _overtake_gathered_events,
    "progress": _leave_dead_workers_turns,
    "tenants": _share_one_journal,
}
