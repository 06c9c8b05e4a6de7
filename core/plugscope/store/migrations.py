"""The store's format: the kernel's tables, and an extension's. Each has a version of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence

from attrs import field, frozen

from plugscope_api import StoreError

from .database import Statement

KERNEL_STEPS = (  # a released one is never edited
    (
        """CREATE TABLE plugscope_values (
            plugin TEXT NOT NULL, view TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (plugin, view, key)
        )""",
        "CREATE TABLE plugscope_journals (location TEXT PRIMARY KEY, last BIGINT NOT NULL)",
        """CREATE TABLE plugscope_events (
            location TEXT NOT NULL, number BIGINT NOT NULL, type TEXT NOT NULL, session_id TEXT, record TEXT NOT NULL,
            PRIMARY KEY (location, number)
        )""",
    ),
    (
        "CREATE INDEX plugscope_values_by_view ON plugscope_values (view)",
        "ALTER TABLE plugscope_journals ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE plugscope_journals ADD COLUMN trimmed BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE plugscope_events ADD COLUMN start BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE plugscope_events ADD COLUMN size INTEGER",
        "UPDATE plugscope_events SET session_id = '' WHERE type = 'gap'",
        "CREATE INDEX plugscope_events_by_subject ON plugscope_events (location, session_id, number)",
        "CREATE TABLE plugscope_writers (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
    ),
)
_VERSIONS = "extension versions"  # no plugin's id has a space, so none can reach these values
_SET_VERSION = (
    "INSERT INTO plugscope_values (plugin, view, key, value) VALUES (?, '', ?, ?) "
    "ON CONFLICT (plugin, view, key) DO UPDATE SET value = excluded.value"
)


@frozen
class Migrations:
    """An extension's tables, as the steps that make and change them. A step is a list of SQL statements.

        Migrations("chatbot", [
            ["CREATE TABLE chatbot_rooms (id TEXT PRIMARY KEY)"],
            ["ALTER TABLE chatbot_rooms ADD COLUMN topic TEXT"],
        ])

    Opening a store runs, in one transaction, the steps that it has not had. Add steps, and never edit one that has been
    released. The first step begins with a CREATE TABLE, and a store that has that table has had the step.
    """

    name: str
    steps: Sequence[Sequence[str]]
    _first_table: str = field(init=False, repr=False)

    @_first_table.default
    def _find_first_table(self) -> str:
        if any(isinstance(step, str) for step in self.steps):
            raise TypeError(f"each step of the migrations of {self.name} is a list of SQL statements")
        first = self.steps[0][0] if self.steps and self.steps[0] else ""
        if not (found := re.match(r"(?i)\s*CREATE\s+TABLE\s+(\w+)\s*\(", first)):
            raise ValueError(f"the migrations of {self.name} must begin with `CREATE TABLE name (...)`")
        return found[1].lower()

    def version_query(self, table_names: str) -> Statement:
        """The query for how many steps a store has had. `table_names` is a query that lists the store's tables."""
        stored = "SELECT CAST(value AS INTEGER) FROM plugscope_values WHERE plugin = ? AND view = '' AND key = ?"
        sql = f"SELECT COALESCE(({stored}), CASE WHEN ? IN ({table_names}) THEN 1 ELSE 0 END)"
        return sql, (_VERSIONS, self.name, self._first_table)

    def after(self, version: int, store: str) -> list[Statement]:
        """The statements that bring a store up to date, if it has had `version` steps."""
        if version > len(self.steps):
            raise StoreError(
                f"the store {store} has format {version} of {self.name}'s tables, and this program reads up to "
                f"{len(self.steps)}. Upgrade it; the store was not changed."
            )
        statements: list[Statement] = [(sql, ()) for step in self.steps[version:] for sql in step]
        if len(self.steps) > max(version, 1):
            statements.append((_SET_VERSION, (_VERSIONS, self.name, str(len(self.steps)))))
        return statements


def kernel_after(version: int, store: str) -> list[Statement]:
    """The statements that bring the kernel's tables up to date, from format `version`."""
    if version > len(KERNEL_STEPS):
        raise StoreError(
            f"the store {store} has format {version}, and this plugscope reads up to {len(KERNEL_STEPS)}. "
            "Upgrade plugscope; the store was not changed."
        )
    return [(sql, ()) for step in KERNEL_STEPS[version:] for sql in step]
