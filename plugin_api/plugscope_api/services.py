"""Services between plugins: `uses`, and how the kernel reads a plugin's needs and offers off its layers."""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Iterable, Iterator
from typing import Any, TypeVar, overload

from plugscope_runtime import Effect, Layer, MissingService, Need, layer
from plugscope_runtime.lowlevel import get_ambient, name_of, outline

__all__ = ["uses"]

S = TypeVar("S")
E = TypeVar("E")
R = TypeVar("R")


class Provided(dict[object, object]):
    """The services that other plugins give to one version of a plugin. The kernel injects it."""


class Use(Effect[Any, Any, Any]):
    """The effect in a `uses` layer. It has a class of its own, so that it can be found in a graph without running."""

    __slots__ = ("default", "key", "needed")

    def __init__(self, key: Any, default: Layer[Any, Any, Any] | None, *, needed: bool = True) -> None:
        super().__init__(_take, (key, default), {})
        self.key = key
        self.default = default
        self.needed = needed and default is None
        """Whether its plugin has to wait for a provider."""


def _take(key: Any, default: Layer[Any, Any, Any] | None) -> Generator[Any, Any, Any]:
    provided = get_ambient().services.get(Provided, {})
    if key in provided:
        return provided[key]
    if default is None:
        raise MissingService(
            f"uses({name_of(key)}) has a provider only in a plugin's `layer=` or `provides=`. Put it there, or replace "
            "it with `override`."
        )
    return (yield from default.acquire())[key]


@overload
def uses(key: type[S] | Callable[..., S], /) -> Layer[Need[S]]: ...
@overload
def uses(key: type[S] | Callable[..., S], /, *, default: Layer[Need[S], E, R]) -> Layer[Need[S], E, R]: ...
def uses(key: Any, /, *, default: Layer[Any, Any, Any] | None = None) -> Layer[Any, Any, Any]:
    """The Layer of a service that another plugin `provides`.

    ```python
    @Plugin.define("acme.notes", layer=uses(Db))
    async def notes(ctx: BaseContext) -> None:
        await ctx.service(Db).migrate()
    ```

    The plugin starts after its provider, is replaced along with it, and waits while there is none. With a `default`, it
    builds that instead of waiting.

    It restarts when a provider comes or goes. If the first provider breaks such a plugin, the provider fails to start,
    and the default goes on.
    """
    if not callable(key):
        raise TypeError(f"uses takes a service's class, not a {type(key).__name__}: write `uses(Db)`")
    if default is not None and not (isinstance(default, Layer) and key in outline(default).given):
        raise TypeError(f"the default for {name_of(key)} is a Layer that gives it: `layer({name_of(key)}).value(...)`")
    return layer(key).build(Use(key, default))


def uses_in(given: Layer[Any, Any, Any]) -> list[Use]:
    """The `uses` in a layer's graph, however hidden, but for those inside their defaults."""
    effects = outline(given)
    spare = [Use(each.key, each.default, needed=False) for each in effects.on_demand if isinstance(each, Use)]
    return [each for each in effects.built if isinstance(each, Use)] + spare


def offered_by(given: Layer[Any, Any, Any]) -> list[object]:
    """The keys that a `provides=` layer gives, less those that it only passes on from another plugin."""
    return [key for key, effect in outline(given).given.items() if not isinstance(effect, Use)]


def reached(uses: Iterable[Use], provided: Container[object]) -> Iterator[Use]:
    """These `uses`, and those inside each default that is built when only these keys are `provided`."""
    for use in uses:
        yield use
        if use.default is not None and use.key not in provided:
            yield from reached(uses_in(use.default), provided)
