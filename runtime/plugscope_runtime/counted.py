"""A Scope with a count of users: the one mechanism under everything that is shared and later replaced or evicted."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context

from .scope import Scope, ScopeClosed
from .tasks import Latch


class CountedScope(Scope):
    """A Scope that counts its users, and closes when it has been retired and the last of them lets go.

        version = CountedScope("v1", parent=scope)
        version.defer(client.close)
        version.hold()      # work begins
        version.retire()    # a newer version serves from now on
        version.release()   # the work ends, and the client is closed

    Nobody is waiting for such a close, so each of its errors is a crash: it goes to `on_crash`, or else to the parent.
    With neither, it is kept for `wait_closed` or `close` to raise.

    If it is closed sooner, by `close` or with its parent, it takes no more users, and waits for those that it has
    before it ends any task or runs any finalizer. Its `deadline` bounds that wait.
    """

    __slots__ = ("_context", "_gone", "_unattended", "_unused", "retired", "users")

    def __init__(
        self,
        name: str = "scope",
        *,
        parent: Scope | None = None,
        deadline: float | None = None,
        on_crash: Callable[[BaseException], None] | None = None,
    ) -> None:
        if parent is not None:
            parent._require_room(name)
        super().__init__(name, deadline=deadline, on_crash=on_crash)
        self.users = 0
        """How many holds have not been released."""
        self.retired = False
        """Whether it is to close as soon as it has no user."""
        self._context: Context | None = copy_context()  # finalizers must not see the ContextVars of the last user
        self._unattended = False
        self._unused, self._gone = Latch(), Latch()
        if parent is not None:
            parent._adopt(self)

    def hold(self) -> None:
        """Count one more user, even after `retire`. Raises `ScopeClosed` once closing has begun."""
        if self.closing:
            raise ScopeClosed(f"{self.name} {'has closed' if self.closed else 'is closing'}, so it cannot be used")
        self.users += 1

    def release(self) -> None:
        """Count one user less. Any task may do it. If that begins the closing, plain finalizers run in this call."""
        if not self.users:
            raise RuntimeError(f"{self.name} was released more often than it was held")
        self.users -= 1
        self._close_if_unused()

    def retire(self) -> None:
        """Close as soon as there is no user, which may be now."""
        self.retired = True
        self._close_if_unused()

    async def wait_closed(self) -> None:
        """Wait until it has closed, without asking it to. Unlike `close`, this wait can be cancelled."""
        await self._gone.wait()
        if self._unattended:
            await self._outcome(None)

    def _close_if_unused(self) -> None:
        if self.users:
            return
        if self.closing:
            self._unused.set()
        elif self.retired and self._context is not None:
            self._unattended = self._block is None
            self._context.run(self._begin, self._ending(None))

    def _in_use(self) -> bool:
        return self.users > 0 and not self._unused.is_set

    async def _outwait_users(self) -> None:
        if not await self._unused.wait_for(self.deadline):
            self._overdue(f"the work of {self.users} of its users")
            self._unused.set()

    def _end(self) -> None:
        if self._unattended:
            errors, self._errors = self._errors, []
            for error in errors:
                self._escalate(error)
        super()._end()
        self._context = None
        self._gone.set()
