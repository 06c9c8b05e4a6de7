"""Optional libraries."""

from __future__ import annotations

from importlib.util import find_spec


class MissingExtra(ImportError):
    """A feature needs one of plugscope's extras, which is not installed."""


def installed(module: str) -> bool:
    """Without importing it."""
    return find_spec(module) is not None


def require(module: str, *, extra: str) -> None:
    """Raise MissingExtra, which says how to install `extra`, unless `module` is there."""
    if not installed(module):
        raise MissingExtra(f'This needs plugscope\'s `{extra}` extra. In its checkout, run: pip install ".[{extra}]"')
