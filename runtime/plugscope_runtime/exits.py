"""The four ways in which work can end."""

from __future__ import annotations

from typing import Generic, TypeVar

from attrs import frozen

A_co = TypeVar("A_co", covariant=True)
E_co = TypeVar("E_co", covariant=True)


@frozen
class Succeeded(Generic[A_co]):
    """The Exit of work that gave a value."""

    value: A_co
    """What it gave."""

    @property
    def error(self) -> None:
        """None, so that every Exit has this attribute."""
        return None


@frozen
class Failed(Generic[E_co]):
    """The Exit of work that ended with a typed failure: an error that went through `fail`."""

    error: E_co
    """The error that was given to `fail`."""


@frozen
class Crashed:
    """The Exit of work that ended with a defect: an exception that no type declared."""

    error: BaseException
    """The exception."""


@frozen
class Cancelled:
    """The Exit of work that was cancelled, or interrupted by Ctrl-C."""

    error: BaseException
    """The event loop's exception for a cancellation, or the KeyboardInterrupt."""


Exit = Succeeded[A_co] | Failed[E_co] | Crashed | Cancelled
"""How some work ended."""

SUCCEEDED = Succeeded(None)
