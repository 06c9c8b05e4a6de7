"""swap: a plugin with some of its services replaced."""

from functools import reduce
from operator import or_
from typing import Any

from attrs import evolve

from plugscope.kernel import require_layer
from plugscope_api import BaseContext, Plugin
from plugscope_api.services import offered_by
from plugscope_runtime import Layer, layer, need

AnyLayer = Layer[Any, Any, Any]


def swap(plugin: Plugin[Any], services: AnyLayer) -> Plugin[Any]:
    """A copy of a plugin in which these services replace those with the same keys, which are not built.

    ```python
    swap(notes, layer(Db).value(FakeDb()))
    ```

    It reaches all of `layer=` and `provides=`. A `uses` that is replaced needs no provider.
    """
    own, provides, services = plugin.layer, plugin.provides, require_layer(services)
    if own is None and provides is None:
        raise ValueError(f"{plugin.id} has no layer of its own. Give the embedder's services as `services=`.")

    # A key may be in either layer, so the two are built as one, and `provides=` only passes on its share.
    def whole(ctx: BaseContext[Any]) -> AnyLayer:
        parts = (layer_of(each, ctx) for each in (own, provides) if each is not None)
        return reduce(Layer.then, parts).override(services)

    def offered(ctx: BaseContext[Any]) -> AnyLayer:
        keys: list[Any] = offered_by(layer_of(provides, ctx))
        if not keys:
            raise ValueError("its `provides=` only passes on what it uses. Move that to `layer=`.")
        return reduce(or_, (layer(key).build(need(key)) for key in keys))

    return evolve(plugin, layer=whole, provides=None if provides is None else offered)


def layer_of(given: object, ctx: BaseContext[Any]) -> AnyLayer:
    """The Layer that a `layer=` or a `provides=` stands for."""
    return require_layer(given(ctx) if callable(given) else given)
