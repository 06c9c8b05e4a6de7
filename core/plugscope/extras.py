"""Optional libraries."""

from __future__ import annotations

from importlib.util import find_spec


class MissingExtra(ImportError):
    pass


def installed(module: str) -> bool:
    """Without importing it."""
    return find_spec(module) is not None


def require(module: str, *, extra: str) -> None:
    if not installed(module):
        raise MissingExtra(f'This needs plugscope\'s `{extra}` extra. In its checkout, run: pip install ".[{extra}]"')
