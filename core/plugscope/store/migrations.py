"""The store's format. A store at version N has had the first N migrations. A released one is never edited."""

from __future__ import annotations

from plugscope_api import StoreError

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE plugscope_values (
            plugin TEXT NOT NULL, view TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (plugin, view, key)
        )""",
        """CREATE TABLE plugscope_sessions (
            id TEXT PRIMARY KEY, location TEXT NOT NULL, parent_id TEXT NOT NULL, agent TEXT, model TEXT, title TEXT,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL, lineage TEXT NOT NULL,
            revision INTEGER NOT NULL DEFAULT 0, summary TEXT
        )""",
        "CREATE INDEX plugscope_sessions_by_parent ON plugscope_sessions (location, parent_id)",
        """CREATE TABLE plugscope_messages (
            session_id TEXT NOT NULL, number INTEGER NOT NULL, role TEXT NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (session_id, number)
        )""",
        """CREATE TABLE plugscope_notes (
            session_id TEXT NOT NULL, number INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (session_id, number)
        )""",
        """CREATE TABLE plugscope_turns (
            id TEXT PRIMARY KEY, session_id TEXT NOT NULL, number INTEGER NOT NULL, digest TEXT NOT NULL,
            record TEXT NOT NULL, request TEXT, UNIQUE (session_id, number)
        )""",
        """CREATE TABLE plugscope_claims (
            turn_id TEXT PRIMARY KEY, session_id TEXT NOT NULL, number INTEGER NOT NULL, holder TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL, interrupted INTEGER NOT NULL DEFAULT 0, steers INTEGER NOT NULL,
            UNIQUE (session_id, number)
        )""",
        """CREATE TABLE plugscope_questions (
            id TEXT PRIMARY KEY, location TEXT NOT NULL, record TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL,
            holder TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL, answer TEXT, message TEXT
        )""",
        "CREATE TABLE plugscope_journals (location TEXT PRIMARY KEY, last BIGINT NOT NULL)",
        """CREATE TABLE plugscope_events (
            location TEXT NOT NULL, number BIGINT NOT NULL, type TEXT NOT NULL, session_id TEXT, record TEXT NOT NULL,
            PRIMARY KEY (location, number)
        )""",
    ),
)


def require_known(store: str, version: int) -> None:
    if version > len(MIGRATIONS):
        raise StoreError(
            f"the store {store} has format {version}, and this plugscope reads up to {len(MIGRATIONS)}. "
            "Upgrade plugscope; the store was not changed."
        )
