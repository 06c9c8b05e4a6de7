"""The routes: each `@remote` method of each Surface of the Location handle, as its annotations describe it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from types import UnionType
from typing import Any, Never, Union, get_args, get_origin, get_type_hints

from starlette.exceptions import HTTPException

import plugscope_api
from plugscope.kernel import Definitions, Json, Mismatch, Schema, from_wire, to_wire
from plugscope_api import Event, Location, NotGranted, Reader, RpcError, Surface, TurnStream
from plugscope_api.lowlevel import errors_of, surfaces_of
from plugscope_runtime import Effect
from plugscope_runtime.lowlevel import lazy


class Operation:
    def __init__(self, surface: type[Surface], method: Callable[..., Any]) -> None:
        self.surface, self.verb = surface.name, method.__name__
        self.name = f"{self.surface}.{self.verb}"
        self.path = f"/{self.surface}/{self.verb}"
        self.description = inspect.getdoc(method) or ""
        self.parameters = {parameter.name: parameter for parameter in _parameters(method)}
        self.runs = self.parameters.pop("caller", None) is not None
        """Whether it runs tools or a model on somebody's behalf. Only the auth function says whose."""
        self.result, _, _ = get_args(get_type_hints(method)["return"])
        self.takes_turn = self.runs and self.surface in ("session", "command") and self.verb != "generate"
        self.streams = get_origin(self.result) is TurnStream
        """Whether it is answered with server-sent events."""
        generic = getattr(self.result, "__parameters__", ())
        if generic and issubclass(surface, Reader):
            self.result = self.result[surface.domain.record]
        kinds = dict.fromkeys(kind for error in errors_of(method) for kind in _family(error))
        self.errors: list[type] = [kind for kind in kinds if kind is not NotGranted]

    def describe_arguments(self, definitions: Definitions) -> Json:
        properties, required = {}, []
        for name, parameter in self.parameters.items():
            properties[name] = definitions.describe(parameter.annotation, incoming=True)
            if parameter.default is parameter.empty:
                required.append(name)
            elif parameter.default is not None:
                properties[name]["default"] = to_wire(parameter.default)
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def load(self, data: Any) -> dict[str, Any]:
        try:
            self._schema.check(data)
            return {name: from_wire(self.parameters[name].annotation, value) for name, value in data.items()}
        except (Mismatch, ValueError) as error:
            raise HTTPException(400, f"The arguments for {self.name} are not valid: {error}") from None

    def session_in(self, arguments: Mapping[str, Any]) -> str | None:
        """The id of the session that a call is about, if it is about one."""
        return arguments.get("id" if self.surface == "session" and "id" in self.parameters else "session_id")

    def on(self, handle: Location, arguments: Mapping[str, Any]) -> Effect[Any, Exception, Never]:
        # Made only when it runs: the request may yet be refused, and an action that is dropped is reported.
        return lazy(lambda: iter(getattr(getattr(handle, self.surface), self.verb)(**arguments)))

    def failure(self, error: Exception) -> tuple[Json, int]:
        """A typed error's body and status. A plugin's own class goes by the nearest one that a client can know."""
        kind = next((each for each in type(error).__mro__ if each in self.errors), None)
        if kind is None or isinstance(error, NotGranted):
            raise error
        details = {"name": error.name, "data": error.data} if isinstance(error, RpcError) else {}
        return {"type": kind.__name__, "message": str(error), **details}, status_of(kind)

    @cached_property
    def _schema(self) -> Schema:
        definitions = Definitions()
        return Schema({**self.describe_arguments(definitions), "$defs": definitions.records})


@cache
def operations() -> list[Operation]:
    return [
        Operation(surface, method)
        for surface in surfaces_of(Location)
        for _, method in inspect.getmembers(surface, lambda member: getattr(member, "is_remote", False))
    ]


def events() -> list[type[Event]]:
    return [kind for kind in _family(Event) if isinstance(vars(kind).get("type"), str)]


def status_of(error: type) -> int:
    return 404 if error.__name__.startswith("Unknown") or issubclass(error, LookupError) else 409


def _parameters(method: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """Those after `self`, each annotated with what JSON can give for it. `**options: Unpack[...]` is spelt out."""
    hints = get_type_hints(method)
    _, *parameters = inspect.signature(method).parameters.values()
    for parameter in parameters:
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield parameter.replace(annotation=_as_data(hints[parameter.name]))
            continue
        for name, hint in get_type_hints(get_args(hints[parameter.name])[0]).items():
            yield inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=_as_data(hint))


def _as_data(hint: Any) -> Any:
    """Where a class or a JSON Schema may be given, only the schema."""
    if get_origin(hint) not in (Union, UnionType):
        return hint
    return Union[tuple(member for member in get_args(hint) if get_origin(member) is not type)]  # noqa: UP007


def _family(root: type) -> Iterator[Any]:
    """A class and its public subclasses."""
    yield root
    for member in (getattr(plugscope_api, name) for name in dir(plugscope_api)):
        if isinstance(member, type) and issubclass(member, root) and member is not root:
            yield member
