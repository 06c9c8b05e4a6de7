"""A part of the current Scope that can be given up alone: an attempt, one side of a race, the work of one `provide`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from .effects import Effect, name_of, steps
from .exits import SUCCEEDED
from .fiber import Fiber
from .scope import Scope
from .services import Environment, ambient


class BranchScope(Scope):
    """What one effect has put in its Scope. Once the effect has ended, it lasts only while it holds something."""

    effect_ended = False
    _then: Callable[[], None] | None = None

    def outlive_effect(self, then: Callable[[], None] | None = None) -> None:
        """The effect has succeeded. Call `then` once all that it left here has ended."""
        self.effect_ended, self._then = True, then
        self._close_if_spent()

    def _forget(self, ended: Fiber[Any, Any] | Scope) -> None:
        super()._forget(ended)
        self._close_if_spent()

    def _close_if_spent(self) -> None:
        if self.effect_ended and self._is_empty():  # or a loop would fill its Scope with empty children
            self._begin(SUCCEEDED)

    def _on_closed(self) -> None:
        then, self._then = self._then, None
        super()._on_closed()
        if then is not None:
            then()


class Branch:
    """Makes a child of an environment's Scope when first called. Most effects never ask for one."""

    __slots__ = ("_named", "_outer", "scope")

    def __init__(self, outer: Environment, named: object) -> None:
        self._outer = outer
        self._named = named
        self.scope: BranchScope | None = None

    def __call__(self) -> Scope | None:
        if self.scope is None:
            if (parent := self._outer.scope) is None or parent.closed:
                return parent
            parent._require_room(name := name_of(self._named))
            self.scope = BranchScope(name)
            parent._adopt(self.scope)
        return self._outer.scope if self.scope.closed and self.scope.effect_ended else self.scope

    def abort(self, error: BaseException) -> Generator[Any, Any, None]:
        """Release what it holds because of `error`, which the caller goes on to raise."""
        if self.scope is not None:
            yield from steps(self.scope._abort(error))


def all_or_nothing(effect: Effect[Any, Any, Any], named: object) -> Generator[Any, Any, Any]:
    """Run `effect`. Unless it succeeds, release at once what it put in the current Scope."""
    outer = ambient.get()
    branch = Branch(outer, named)
    try:
        value = yield from Environment(outer.services, branch).run(effect)
    except BaseException as error:
        yield from branch.abort(error)
        raise
    if branch.scope is not None:
        branch.scope.outlive_effect()
    return value
