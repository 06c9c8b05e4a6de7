"""Text from outside, made fit to show or to name something by."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count


def one_line(text: str) -> str:
    """With one space for each run of spaces, line breaks and control characters."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def redacted(text: str, secrets: Iterable[str], mask: str) -> str:
    """The longest go first, so that a secret within another does not leave the rest of that one showing."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, mask)
    return text


def safe_names(names: Sequence[str], make_safe: Callable[[str], str]) -> Iterator[str]:
    """One for each name, numbered where it would be another's. One that was safe stays, whatever the order."""
    taken, numbers = set(names), count(2)
    for given in names:
        name = safe = make_safe(given)
        while name != given and name in taken:
            name = f"{safe}_{next(numbers)}"
        taken.add(name)
        yield name
