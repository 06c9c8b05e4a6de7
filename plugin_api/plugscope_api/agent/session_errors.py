"""The typed errors of sessions."""

__all__ = [
    "BudgetExceeded", "Interrupted", "OutputError", "SessionError", "TurnFailed", "UnknownAgent", "UnknownSession",
]  # fmt: skip


class SessionError(Exception):
    """A session could not do what was asked. The message says why."""


class UnknownSession(SessionError):
    """This Location has no such session, or the session has no such turn."""


class UnknownAgent(SessionError):
    """The Location has no agent with this id."""


class Interrupted(SessionError):
    """The turn was cancelled. What it had done is in the history, and the session can go on."""


class TurnFailed(SessionError):
    """A turn that you were waiting for, but not running, failed or crashed."""


class BudgetExceeded(SessionError):
    """The turn has used up its Budget. What it had done is in the history, and the session can go on."""


class OutputError(SessionError):
    """The model gave no reply that fits the `output` that was asked for, even when told what was wrong."""
