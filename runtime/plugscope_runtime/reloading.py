"""`reloadable`: services that can be replaced while they are in use.

A version is built beside the one that serves, is published in one step or not at all, and closes when its last user
lets go. It is for one thing that changes over time; for many at once, see `keyed`.
"""

from __future__ import annotations

from collections.abc import Generator
from contextvars import copy_context
from itertools import count
from typing import Any, Generic, Never, overload

from typing_extensions import TypeVar

from .branches import all_or_nothing
from .building import Table
from .counted import refusal
from .effects import Effect, lazy, lazy_async, name_of
from .entries import Entry
from .graph import keys_of
from .layers import Layer, node_of
from .scope import Scope
from .services import current_scope

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
Out = TypeVar("Out")
In = TypeVar("In", contravariant=True, default=Never)


class Reloadable(Generic[Out, In]):
    """The services `Out`, in a version that `replace` changes. Each version's layer may require `In`."""

    _newest: Entry[Table]

    def __init__(self, parent: Scope, first: Layer[Out, Any, Any]) -> None:
        self._keys = keys_of(node_of(first))
        self._scope = parent.child(f"reloadable {', '.join(map(name_of, self._keys))}")
        self._context = copy_context()  # every version is built where the first was, whoever asks for it
        self._numbers = count(1)
        self._serving = 0

    @overload
    def provide(self, effect: Effect[A, E, Out], /) -> Effect[A, E, Never]: ...
    @overload
    def provide(self, effect: Effect[A, E, Out | R], /) -> Effect[A, E, R]: ...
    def provide(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Run `effect` on the newest version, and hold that until `effect` and all that it acquired have ended."""
        return lazy(self._provide, effect)

    def _provide(self, effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Any]:
        if self._scope.closing:
            raise refusal(self._scope)
        return self._newest._serve(self._newest.value, effect)

    def replace(self, layer: Layer[Out, E, In], /) -> Effect[None, E, Never]:
        """Build `layer`, and give its services to all work that begins afterwards.

        If the build fails or is cancelled, it is released and the old version goes on. Of two replacements that
        overlap, the one that began last serves. If no work is on the old version, this also waits for it to close.
        """
        keys = keys_of(node_of(layer))
        if lacking := [name_of(key) for key in self._keys if key not in keys]:
            raise TypeError(f"{layer!r} cannot replace {self._scope.name}: it gives no {', '.join(lacking)}")
        return lazy_async(self._replace, layer)

    async def _replace(self, layer: Layer[Any, Any, Any]) -> None:
        if self._scope.closing:
            raise refusal(self._scope)
        number = next(self._numbers)
        version = self._context.run(Entry[Table], f"version {number} of {self._scope.name}", self._scope, layer._build)
        try:
            await version.hold_when_built()
        except BaseException as error:
            await version._abort(error)
            raise
        version.release()
        if not self._serving:
            self._serving, self._newest = number, version
            return
        if number > self._serving:
            self._serving, self._newest, version = number, version, self._newest
        version.retire()
        if version.closing:
            await version.wait_closed()

    def __repr__(self) -> str:
        return f"<Reloadable {', '.join(map(name_of, self._keys))}: version {self._serving}>"


@overload
def reloadable(layer: Layer[Out, E, Never], /) -> Effect[Reloadable[Out], E, Scope]: ...  # type: ignore[overload-overlap]
@overload
def reloadable(layer: Layer[Out, E, R], /) -> Effect[Reloadable[Out, R], E, R | Scope]: ...
def reloadable(layer: Layer[Any, Any, Any], /) -> Effect[Any, Any, Any]:
    """Build `layer` in the current Scope, as the first version of services that can be replaced.

    ```python
    clients = yield from reloadable(client_layer(token))
    yield from clients.provide(fetch("a"))
    yield from clients.replace(client_layer(new_token))
    ```

    The services that it requires are taken from here, for the later versions too.
    """
    return lazy(all_or_nothing, lazy_async(_first_version, layer), "reloadable")


async def _first_version(layer: Layer[Out, Any, Any]) -> Reloadable[Out, Any]:
    services: Reloadable[Out, Any] = Reloadable(current_scope(), layer)
    await services._replace(layer)
    return services
