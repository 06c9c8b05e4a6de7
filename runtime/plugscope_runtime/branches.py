"""A part of the current Scope that can be given up alone: a service, an attempt, one side of a race."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from .effects import Effect, name_of, steps
from .scope import Scope
from .services import Environment, get_ambient


class Branch:
    """Makes a child of an environment's Scope when first called. Most effects never ask for one."""

    __slots__ = ("_named", "_outer", "scope")

    def __init__(self, outer: Environment, named: object) -> None:
        self._outer = outer
        self._named = named
        self.scope: Scope | None = None

    def __call__(self) -> Scope | None:
        if self.scope is None and (parent := self._outer.scope) is not None:
            self.scope = parent.child(name_of(self._named))
        return self.scope


class ServiceBranch:
    """A service needs a Scope of its own only to keep its tasks in order: mere finalizers are in order in the layer's.

    So services share one of these until one of them has it make that Scope, which closes before the others' finalizers.
    """

    __slots__ = ("_parent", "named", "scope")
    named: object

    def __init__(self, parent: Scope) -> None:
        self._parent = parent
        self.scope: Scope | None = None

    def __call__(self) -> Scope:
        if self.keeper is self._parent:
            self.scope = self._parent.child(name_of(self.named))
        return self.keeper

    @property
    def keeper(self) -> Scope:
        """Where a finalizer goes now."""
        return self._parent if self.scope is None or self.scope.closed else self.scope


def all_or_nothing(effect: Effect[Any, Any, Any], named: object) -> Generator[Any, Any, Any]:
    """Run `effect`. Unless it succeeds, release at once what it put in the current Scope."""
    outer = get_ambient()
    branch = Branch(outer, named)
    try:
        value = yield from Environment(outer.services, branch).run(effect)
    except BaseException as error:
        if branch.scope is not None:
            yield from steps(branch.scope._abort(error))
        raise
    if branch.scope is not None and branch.scope._is_empty():  # or a loop would fill its Scope with empty children
        yield from steps(branch.scope.close())
        branch.scope = None
    return value
