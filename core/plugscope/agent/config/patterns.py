"""The patterns of permission rules and policies."""

from __future__ import annotations

from fnmatch import fnmatchcase

DOTENV = ("*.env", "*.env.*")


def is_wild(pattern: str) -> bool:
    """Whether a pattern holds a wildcard."""
    return "*" in pattern or "?" in pattern


def matches(pattern: str, text: str) -> bool:
    """Anchored. `*` is any text and `?` one character; nothing else is special. `git *` also matches `git`."""
    if pattern in ("*", text):
        return True
    if not is_wild(pattern):
        return False
    # fnmatch, unlike the obvious regular expression, does not backtrack over each `*`.
    plain = pattern.replace("[", "[[]")
    return fnmatchcase(text, plain) or (plain.endswith(" *") and fnmatchcase(text, plain[:-2]))
