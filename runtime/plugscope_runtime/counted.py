"""A Scope with a count of users: the one mechanism under everything that is shared and later replaced or evicted."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Mapping
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import anyio

from .branches import Branch, BranchScope
from .closing import inside
from .effects import Effect, name_of
from .exits import SUCCEEDED
from .failures import make_defect
from .scope import Scope, ScopeClosed
from .services import Environment, ambient
from .tasks import Latch, cancel_scope


class CountedScope(Scope):
    """A Scope that counts its users, and closes when it has been retired and the last of them lets go.

    ```python
    version = CountedScope("v1", parent=scope)
    version.defer(client.close)
    version.hold()      # work begins
    version.retire()    # a newer version serves from now on
    version.release()   # the work ends, and the client is closed
    ```

    Nobody is waiting for such a close, so each of its errors is a crash: it goes to `on_crash`, or else to the parent.
    With neither, it is kept for `wait_closed` or `close` to raise.

    If it is closed sooner, by `close` or with its parent, it takes no more users, and waits for those that it has
    before it ends any task or runs any finalizer. Its `deadline` bounds that wait.
    """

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
        self._unattended = False  # whether a release or `retire` began the closing
        self._unused, self._gone = Latch(), Latch()
        self._running: dict[anyio.CancelScope, None] = {}  # one for each user that is a running effect
        self._holders: dict[object, Scope] = {}  # the users that are scopes
        if parent is not None:
            parent._adopt(self)

    def hold(self) -> None:
        """Count one more user, even after `retire`. Raises `ScopeClosed` once closing has begun."""
        if self.closing:
            raise refusal(self)
        self.users += 1

    def release(self) -> None:
        """Count one user less. Any task may do it. If that begins the closing, plain finalizers run in this call."""
        if not self.users:
            raise RuntimeError(f"{self.name} was released more often than it was held")
        self.users -= 1
        if self.retired or self.closing:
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

    def _serve(self, services: Mapping[Any, Any], effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run `effect` on `services` as a user. What it leaves in its own Scope may need them, so that is one too."""
        outer, stop = ambient.get(), cancel_scope()
        branch = Branch(outer, effect)
        self.hold()
        self._running[stop] = None
        token = inside.set((*inside.get(), self))
        try:
            with stop:
                value = yield from Environment({**outer.services, **services}, branch).run(effect)
            if stop.cancelled_caught or (branch.scope is not None and self.closing):
                raise self._closed_under(name_of(effect))
            if branch.scope is not None and not branch.scope.closed:
                self.hold()
                branch.scope.outlive_effect(self._pass_hold_to(branch.scope))
            return value
        except BaseException as error:
            yield from branch.abort(error)
            raise
        finally:
            inside.reset(token)
            del self._running[stop]
            self.release()

    def _pass_hold_to(self, holder: Scope) -> Callable[[], None]:
        """Say that one of the holds lasts until `holder` closes. Gives the function that is then to release it."""
        self._holders[hold := object()] = holder
        return partial(self._release_hold, hold)

    def _release_hold(self, hold: object) -> None:
        del self._holders[hold]
        self.release()

    def _close_if_unused(self) -> None:
        if self.users:
            return
        if self.closing:
            self._unused.set()
        elif self.retired and self._context is not None:
            self._unattended = self._block is None
            self._context.run(self._begin, SUCCEEDED)

    def _is_empty(self) -> bool:
        return not self.users and super()._is_empty()

    def _on_closing(self) -> Awaitable[None] | None:
        for stop in self._running:
            stop.cancel()
        for holder in reversed(list(self._holders.values())):
            self._dismiss(holder)
        return self._outwait_users() if self.users and not self.closed else None

    def _dismiss(self, holder: Scope) -> None:
        """See to it that a scope that holds this one ends first."""
        # Left alone, it ends with the nearest scope, from itself up, that is closing or has a block.
        owner: Scope | None = holder
        while owner is not None and not owner.closing and owner._block is None:
            owner = owner._parent
        if owner is not None and (owner._block.surrounds_caller() if owner._block else owner._waits_for([self])):
            holder._begin(self._exit or SUCCEEDED)  # or each would wait for the other
        elif isinstance(holder, BranchScope):  # the rest of an effect's work, which is stopped as a running one is
            if owner is None:
                holder._begin(self._exit or SUCCEEDED)
            elif not owner.closing and not owner._errors:
                owner._fail(self._closed_under(holder.name))

    def _closed_under(self, user: str) -> ScopeClosed:
        return ScopeClosed(f"{self.name} began to close while {user} was using it")

    async def _outwait_users(self) -> None:
        if not await self._unused.wait_for(self.deadline):
            self._overdue(f"the work of {self.users} of its users")

    def _on_closed(self) -> None:
        if self._unattended:
            errors, self._errors = self._errors, []
            for error in errors:
                make_defect(error)
                self._escalate(error)
        self._context = None
        super()._on_closed()
        self._gone.set()


def refusal(scope: Scope) -> ScopeClosed:
    """The error for those who come to use what `scope` owns after it has begun to close."""
    return ScopeClosed(f"{scope.name} {'has closed' if scope.closed else 'is closing'}, so it cannot be used")
