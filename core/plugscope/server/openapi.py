"""The table of operations as an OpenAPI 3.1 document."""

from collections.abc import Iterable
from typing import Any

from plugscope import __version__
from plugscope.kernel import Definitions, Json
from plugscope_api import RpcError

from .refusal import REFUSALS
from .table import Operation, events, status_of

_TEXT = {"type": "string"}


def document(operations: Iterable[Operation], prefix: str) -> Json:
    """The OpenAPI document of these operations, served under `prefix`."""
    definitions = Definitions("#/components/schemas/")
    paths = {operation.path: {"post": _operation(operation, definitions)} for operation in operations}
    paths["/events"] = {"get": _events(definitions)}
    refusals = {name: _json(_error([name]), description) for name, description in REFUSALS.values()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "plugscope", "version": __version__},
        "servers": [{"url": prefix or "/"}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": definitions.records,
            "responses": refusals,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(operation: Operation, definitions: Definitions) -> Json:
    answer = _stream(definitions) if operation.streams else _json(definitions.describe(operation.result), "The result.")
    responses = {"200": answer}
    for status in {*map(status_of, operation.errors)}:
        kinds = [kind for kind in operation.errors if status_of(kind) == status]
        details = {"name": _TEXT, "data": {}} if RpcError in kinds else {}
        responses[str(status)] = _json(_error([kind.__name__ for kind in kinds], **details), "A typed error.")
    return {
        "operationId": operation.name,
        "tags": [operation.surface],
        "description": operation.description,
        "requestBody": _json(operation.describe_arguments(definitions), "The arguments, by name.") | {"required": True},
        "responses": responses | _refusals(400, 401, 403, 413, 415, 422, 429, 500, 503),
    }


def _stream(definitions: Definitions) -> Json:
    definitions.records["Event"] = {"anyOf": [definitions.describe(kind) for kind in events()]}
    data = {**_TEXT, "contentMediaType": "application/json", "contentSchema": {"$ref": "#/components/schemas/Event"}}
    frame = {"type": "object", "properties": {"id": _TEXT, "data": data}}
    return {"description": "A stream of events.", "content": {"text/event-stream": {"schema": frame}}}


def _events(definitions: Definitions) -> Json:
    position = {**_TEXT, "pattern": "^[0-9]{0,18}$"}
    return {
        "operationId": "event.subscribe",
        "tags": ["event"],
        "description": "The Location's events. One of type `gap` stands for those that can no longer be had.",
        "parameters": [
            {"name": "Last-Event-ID", "in": "header", "schema": position, "description": "Go on after this event."},
            {"name": "after", "in": "query", "schema": position, "description": "The same, where there is no header."},
            {"name": "session_id", "in": "query", "schema": _TEXT, "description": "Only this session's events."},
        ],
        "responses": {"200": _stream(definitions)} | _refusals(400, 401, 403, 422, 429, 500, 503),
    }


def _json(schema: Json, description: str) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _error(names: list[str], **details: Any) -> Json:
    properties = {"type": {"enum": names}, "message": _TEXT, **details}
    return {"type": "object", "properties": properties, "required": ["type", "message"]}


def _refusals(*statuses: int) -> Json:
    return {str(status): {"$ref": f"#/components/responses/{REFUSALS[status][0]}"} for status in statuses}
