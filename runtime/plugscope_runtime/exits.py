"""The four ways in which work can end."""

from __future__ import annotations

from typing import Generic, TypeVar

from attrs import frozen

A_co = TypeVar("A_co", covariant=True)
E_co = TypeVar("E_co", covariant=True)


@frozen
class Succeeded(Generic[A_co]):
    """It gave a value."""

    value: A_co

    @property
    def error(self) -> None:
        """None, so that every Exit has this attribute."""
        return None


@frozen
class Failed(Generic[E_co]):
    """A typed failure: one that went through `fail`."""

    error: E_co


@frozen
class Crashed:
    """A defect: an exception that no type declared."""

    error: BaseException


@frozen
class Cancelled:
    """Cancellation or Ctrl-C."""

    error: BaseException


Exit = Succeeded[A_co] | Failed[E_co] | Crashed | Cancelled
"""How some work ended."""

SUCCEEDED = Succeeded(None)
