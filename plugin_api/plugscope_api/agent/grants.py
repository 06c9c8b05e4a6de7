"""The error for what a remote caller has not been granted."""

from .session_errors import SessionError

__all__ = ["NotGranted"]


class NotGranted(SessionError):
    """A request over HTTP led to an agent or a model that its tenant has no grant for."""
