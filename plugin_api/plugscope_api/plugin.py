"""Plugin: a definition that does nothing until a host evaluates it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Never, overload

from attrs import evolve, field, frozen
from typing_extensions import TypeVar

from plugscope_runtime import Effect, Layer, Op, Scope
from plugscope_runtime.lowlevel import has_plain_yield

from .secrets import SECRET

if TYPE_CHECKING:
    # The widest Context, so that a setup may be annotated with it or with BaseContext.
    from .agent.context import Context

__all__ = ["Plugin"]

Options = TypeVar("Options", default=Mapping[str, Any])
Out = TypeVar("Out", default=Never)
R = TypeVar("R", default=Never)
R2 = TypeVar("R2")
Out2 = TypeVar("Out2")
R_co = TypeVar("R_co", covariant=True, default=Never)

if TYPE_CHECKING:
    _OwnLayer = Layer[Out, Any, R] | Callable[[Context[Options]], Layer[Out, Any, R]]


@frozen
class Plugin(Generic[R_co]):
    """The definition of a plugin, which does nothing until a Kernel or a Host runs it.

    ```python
    @Plugin.define("acme.filter", required=True)
    async def plugin(ctx: BaseContext) -> None:
        await ctx.hook(INCOMING, refuse_spam)
    ```

    `R` is the services that it requires of the application. See `Kernel.using`.
    """

    id: str
    setup: Callable[[Context[Any]], Any] = field(repr=False)
    """The function that `Plugin.define` decorated."""
    options_type: type[Any] | None = field(default=None, repr=False)
    """The class that its options are checked against and built as."""
    options: object = field(default=None, repr=SECRET)
    """The options that `configure` gave it. Config may give others."""
    layer: _OwnLayer[Any, Any, Any] | None = field(default=None, repr=False)
    """Its own services, or a function from `ctx` to them."""
    required: bool = False
    """Whether it is a guard: no config disables it, and nothing that it could guard runs while it is not serving."""
    exclusive: bool = False
    """Whether only one version of it can run at a time."""
    host: str | None = None
    """The plugscope versions that it works with, such as ">=0.1,<1"."""
    provides: _OwnLayer[Any, Any, Any] | None = field(default=None, repr=False)
    """The services that it gives to other plugins, or a function from `ctx` to them."""

    @overload
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Options] | None = None,
        layer: _OwnLayer[Out, R, Options] | None = None,
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Options, Out, R]: ...
    @overload
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Options] | None = None,
        layer: None = None,
        provides: _OwnLayer[Out, R, Options],
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Options, Out, R]: ...
    @overload
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Options] | None = None,
        layer: _OwnLayer[Out, R, Options],
        provides: _OwnLayer[Out2, Out, Options],
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Options, Out | Out2, R]: ...
    # mypy takes `Out` out of what `provides` requires only if it has settled `Out` first, which a function prevents.
    @overload
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Options] | None = None,
        layer: Layer[Out, Any, R],
        provides: _OwnLayer[Out2, Out | R2, Options],
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Options, Out | Out2, R | R2]: ...
    @overload
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Options] | None = None,
        layer: _OwnLayer[Out, R, Options],
        provides: _OwnLayer[Out2, R2, Options],
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Options, Out | Out2, R | R2]: ...
    @staticmethod
    def define(
        id: str,
        *,
        options: type[Any] | None = None,
        layer: _OwnLayer[Any, Any, Any] | None = None,
        provides: _OwnLayer[Any, Any, Any] | None = None,
        required: bool = False,
        exclusive: bool = False,
        host: str | None = None,
    ) -> Decorator[Any, Any, Any]:
        """A decorator that makes a Plugin of a setup function.

        Setup takes the `ctx`. It is a generator function, or an async one, which may return a cleanup.

        - `id`: its name in config, status and logs. It has no spaces, no `*` and no leading `-`.
        - `options`: a class that its options are checked against and built as, before setup. Without one, `ctx.options`
          is a mapping.
        - `layer`: its own services, as a Layer or a function from `ctx` to one. `uses(Key)` is another plugin's
          service.
        - `provides`: the services that it gives to other plugins, in the same forms. They can use those of `layer`.
        - `required`: it is a guard. No config disables it. While it is not serving, tool calls are `Blocked`, and
          prompts, hooks, `use` and RPC are refused.
        - `exclusive`: only one version can run at a time, so the old one stops before the new one starts.
        - `host`: the plugscope versions that it works with, such as ">=0.1,<1".
        """
        if not isinstance(id, str):
            raise TypeError('Plugin.define takes an id first: write `@Plugin.define("my.plugin")`')
        if not id or id.startswith("-") or "*" in id or id.split() != [id]:
            raise ValueError(f"{id!r} cannot be a plugin id: leave out spaces, '*' and a leading '-'")
        if isinstance(options, Mapping):
            raise TypeError("`options=` is the options' class. Give their values with `plugin.configure(options=...)`.")
        return Decorator(lambda setup: Plugin(id, setup, options, None, layer, required, exclusive, host, provides))

    @overload
    def configure(self, *, options: object = None, required: bool | None = None) -> Plugin[R_co]: ...
    @overload
    def configure(
        self: Plugin[Out], *, layer: _OwnLayer[Out, R, Any], options: object = None, required: bool | None = None
    ) -> Plugin[R]: ...
    @overload
    def configure(
        self, *, layer: _OwnLayer[Any, R, Any], options: object = None, required: bool | None = None
    ) -> Plugin[R_co | R]: ...
    def configure(
        self, *, layer: _OwnLayer[Any, Any, Any] | None = None, options: object = None, required: bool | None = None
    ) -> Plugin[Any]:
        """A copy with other options (a mapping or an instance of their class), another layer, or `required` changed."""
        if isinstance(options, Mapping):
            options = dict(options)
        given: dict[str, Any] = {"layer": layer, "options": options, "required": required}
        return evolve(self, **{name: value for name, value in given.items() if value is not None})


class Decorator(Generic[Options, Out, R]):
    """What `Plugin.define` returns. It takes the Scope and the plugin's own layers out of what setup requires."""

    def __init__(self, make: Callable[[Any], Plugin[Any]]) -> None:
        self._make = make

    @overload
    def __call__(
        self,
        setup: Callable[
            [Context[Options]], Coroutine[Any, Any, Callable[[], object] | Effect[object, Any, Scope | Out] | None]
        ],
        /,
    ) -> Plugin[R]: ...
    @overload
    def __call__(self, setup: Callable[[Context[Options]], Iterable[Op[Any, Scope | Out]]], /) -> Plugin[R]: ...
    @overload
    def __call__(
        self, setup: Callable[[Context[Options]], Iterable[Op[Any, Scope | Out | R2]]], /
    ) -> Plugin[R | R2]: ...
    def __call__(self, setup: Callable[[Context[Options]], Any], /) -> Plugin[Any]:
        if has_plain_yield(setup):
            raise TypeError(
                "setup has a plain `yield`. Run an effect with `yield from` or `await`, and register a cleanup with "
                "`ctx.scope.defer(fn)`."
            )
        return self._make(setup)
