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
    (
        "ALTER TABLE plugscope_sessions ADD COLUMN owner TEXT",
        "ALTER TABLE plugscope_sessions ADD COLUMN metadata TEXT",
        *(
            f"ALTER TABLE plugscope_sessions ADD COLUMN {count} BIGINT NOT NULL DEFAULT 0"
            for count in ("input", "output", "cache_read", "cache_write", "unpriced")
        ),
        "ALTER TABLE plugscope_sessions ADD COLUMN cost DOUBLE PRECISION NOT NULL DEFAULT 0",
        # What earlier requests cost was not added up, and unknown is not nothing.
        "UPDATE plugscope_sessions SET unpriced = 1 WHERE id IN (SELECT session_id FROM plugscope_turns)",
        "DROP INDEX plugscope_sessions_by_parent",
        "CREATE INDEX plugscope_sessions_by_parent ON plugscope_sessions (location, parent_id, updated, id)",
        "CREATE INDEX plugscope_sessions_by_owner ON plugscope_sessions (location, owner, parent_id, updated, id)",
        """CREATE TABLE plugscope_labels (
            location TEXT NOT NULL, label TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, session_id TEXT NOT NULL,
            PRIMARY KEY (location, label, updated, session_id)
        )""",
        "CREATE INDEX plugscope_labels_by_session ON plugscope_labels (session_id, label)",
        "ALTER TABLE plugscope_turns ADD COLUMN spent_tokens BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE plugscope_turns ADD COLUMN spent_cost DOUBLE PRECISION DEFAULT 0",
        "ALTER TABLE plugscope_claims ADD COLUMN parent TEXT",
        "ALTER TABLE plugscope_claims ADD COLUMN lives INTEGER",
        "ALTER TABLE plugscope_claims ADD COLUMN progress TEXT",
        "CREATE INDEX plugscope_claims_by_expiry ON plugscope_claims (expires)",
        "CREATE INDEX plugscope_claims_by_parent ON plugscope_claims (parent) WHERE parent IS NOT NULL",
        """CREATE TABLE plugscope_calls (
            session_id TEXT NOT NULL, number INTEGER NOT NULL, state TEXT NOT NULL, tool TEXT,
            PRIMARY KEY (session_id, number)
        )""",
        "ALTER TABLE plugscope_questions ADD COLUMN session_id TEXT",
        "ALTER TABLE plugscope_questions ADD COLUMN turn_id TEXT",
        "CREATE INDEX plugscope_questions_by_time ON plugscope_questions (location, id)",
        "CREATE INDEX plugscope_questions_by_session ON plugscope_questions (session_id, location, id)",
        "CREATE INDEX plugscope_questions_by_expiry ON plugscope_questions (expires)",
    ),
)

MIGRATIONS = Migrations("plugscope.agent", _STEPS)
