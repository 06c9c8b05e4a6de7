"""The code that a Scope surrounds, and how a crash in the Scope interrupts it."""

from __future__ import annotations

from contextvars import ContextVar

from .tasks import cancel_scope


class Block:
    """The body of a Scope's `async with`, from now until `leave`. A crash in the scope interrupts it."""

    __slots__ = ("_cancel", "_outer", "crash")

    def __init__(self) -> None:
        self.crash: BaseException | None = None
        self._cancel = cancel_scope().__enter__()
        self._outer = _innermost.get()
        _innermost.set(self)

    def interrupt(self, crash: BaseException) -> None:
        if self.crash is None:
            self.crash = crash
            self._cancel.cancel()

    def leave(self, error: BaseException | None) -> BaseException | None:
        """Given the exception that is leaving the body, give the one that should: never our own cancellation."""
        _innermost.set(self._outer)
        self._outer = None
        try:
            if error is None:
                self._cancel.__exit__(None, None, None)
            elif self._cancel.__exit__(type(error), error, error.__traceback__):
                return self.crash
        except BaseException as rest:  # of a group that held the cancellation
            return rest
        return error

    def surrounds_caller(self) -> bool:
        block = _innermost.get()
        while block is not None and block is not self:
            block = block._outer
        return block is self


_innermost: ContextVar[Block | None] = ContextVar("plugscope.block", default=None)
