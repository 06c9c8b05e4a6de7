"""What sessions are listed by: an owner, and the items of their metadata, each of which is a row in an index."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from plugscope.kernel import Mismatch, decode, encode
from plugscope.store import Statement
from plugscope_api import SessionError

MAX_OWNER = 256
MAX_KEYS = 64
MAX_METADATA_BYTES = 64 * 1024
_INSERT = (
    "INSERT INTO plugscope_labels (location, label, updated, session_id) "
    "SELECT location, ?, updated, id FROM plugscope_sessions WHERE id = ?"
)


def checked_owner(owner: str | None) -> str | None:
    """Raises SessionError unless it could be somebody's id."""
    if not isinstance(owner, str | None):
        raise TypeError(f"`owner` is a str, not {type(owner).__name__}")
    if owner is not None and not (0 < len(owner) <= MAX_OWNER and owner.isprintable()):
        raise SessionError(f"`owner` is 1 to {MAX_OWNER} printable characters.")
    return owner


def checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata as it is stored. Raises SessionError if it cannot be."""
    try:
        text = encode({**metadata})
    except Mismatch as error:
        raise SessionError(f"A session's `metadata` must be JSON: {error}") from None
    if len(metadata) > MAX_KEYS or len(text) > MAX_METADATA_BYTES:
        raise SessionError(f"A session's `metadata` holds at most {MAX_KEYS} keys and {MAX_METADATA_BYTES >> 10} KiB.")
    stored: dict[str, Any] = decode(text)
    return stored


def labels(parent_id: str | None, metadata: Mapping[str, Any]) -> list[str]:
    """One for each item. Sessions are listed a family at a time, so the parent is part of it."""
    items = (json.dumps([parent_id, *item], sort_keys=True) for item in metadata.items())
    return [hashlib.sha256(item.encode()).hexdigest()[:32] for item in items]


def labelling(id: str, parent_id: str | None, metadata: Mapping[str, Any]) -> list[Statement]:
    """The statements that put a session in the index."""
    return [(_INSERT, (label, id)) for label in labels(parent_id, metadata)]
