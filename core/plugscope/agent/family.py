"""The query for a session and its descendants."""

# Most sessions have the empty parent. Unless the last test rules it out, PostgreSQL expects as many children of every
# parent, and reads all sessions. It needs a range for that, and the NOT keeps SQLite from searching by the range.
FAMILY = (
    "WITH RECURSIVE family (member) AS (SELECT id FROM plugscope_sessions WHERE id = ? UNION ALL "
    "SELECT id FROM family JOIN plugscope_sessions ON location = ? AND parent_id = member AND NOT parent_id <= '')"
)
"""A clause that defines the table `family`, given a session's id and its Location's key."""
