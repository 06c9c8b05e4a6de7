"""Keeps secrets out of what is shown."""

import re


def without_secrets(url: str) -> str:
    """A URL as it may be shown. All up to the last `@` goes, since a password may hold any character."""
    return re.sub(r"(?s)(?<=://).*@|^[^/]*:(?!//).*@", "", url).partition("?")[0]
