"""The agent's tables. A released migration is never edited."""

from plugscope.store import Migrations

_STEPS = (
    (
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
    ),
)

MIGRATIONS = Migrations("plugscope.agent", _STEPS)
