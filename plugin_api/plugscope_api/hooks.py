"""Hook points: places where plugins adjust one execution."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, Never, TypeAlias, overload

from attrs import frozen
from typing_extensions import TypeVar

__all__ = ["Hook", "HookPoint"]

A = TypeVar("A")
Ev = TypeVar("Ev")
Ev2 = TypeVar("Ev2")
E1 = TypeVar("E1", bound=Exception)
E2 = TypeVar("E2", bound=Exception)
E3 = TypeVar("E3", bound=Exception)
E_co = TypeVar("E_co", covariant=True, default=Any)

Eventually: TypeAlias = A | Awaitable[A] | Generator[Any, Any, A]
"""What a plain, coroutine or generator function returns. A plain one runs in place, so it must not block."""

Hook = Callable[[Ev], Eventually[None]]
"""A plain, coroutine or generator function that edits its event in place."""


@frozen(eq=False, init=False)
class HookPoint(Generic[Ev, E_co]):
    """A place where plugins' hooks run, one after another, on one mutable `event`.

    ```python
    INCOMING = HookPoint("incoming", Message, errors=(Spam,))
    await ctx.hook(INCOMING, refuse_spam)                       # in a plugin
    result = await run(here.fire(INCOMING, Message("hi")))      # in the application: Result[Message, Spam]
    ```

    A hook may refuse the operation by raising one of `errors`. Any other exception is a defect of its plugin, and stops
    the operation too, unless the point only `observes`: then it is logged, and the other hooks still run. The same goes
    for a hook that outlasts `Timeouts.hook`.
    """

    name: str
    """What status, logs and traces call it. Points are told apart by identity, not by name."""
    event: type[Ev]
    """The class of what its hooks are given."""
    errors: tuple[type[Exception], ...]
    """What a hook may raise to refuse."""
    observes: bool
    """Whether its hooks only look on, so that one that fails stops nothing."""
    check: Callable[[Ev], object] | None
    """Called on the event after each hook. What it raises is that hook's, so a wrong value names its plugin."""

    @overload
    def __init__(
        self: HookPoint[Ev2, Never],
        name: str,
        event: type[Ev2],
        errors: tuple[()] = (),
        observes: bool = False,
        *,
        check: Callable[[Ev2], object] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: HookPoint[Ev2, E1 | E2],
        name: str,
        event: type[Ev2],
        errors: tuple[type[E1], type[E2]],
        observes: bool = False,
        *,
        check: Callable[[Ev2], object] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: HookPoint[Ev2, E1 | E2 | E3],
        name: str,
        event: type[Ev2],
        errors: tuple[type[E1], type[E2], type[E3]],
        observes: bool = False,
        *,
        check: Callable[[Ev2], object] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: HookPoint[Ev2, E1],
        name: str,
        event: type[Ev2],
        errors: tuple[type[E1], ...],
        observes: bool = False,
        *,
        check: Callable[[Ev2], object] | None = None,
    ) -> None: ...
    def __init__(
        self, name: str, event: Any, errors: tuple[Any, ...] = (), observes: bool = False, *, check: Any = None
    ) -> None:
        """Define a point. Each argument is the field of the same name."""
        if not isinstance(errors, tuple):
            raise TypeError(f"the errors of {name} are a tuple of exception classes, as in `errors=(Spam,)`")
        self.__attrs_init__(name, event, errors, observes, check)
