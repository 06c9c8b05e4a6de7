"""A typed answer at the edge: the caller's class becomes a JSON Schema, and the model's JSON an instance."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from plugscope.kernel import Mismatch, Schema, Schemas
from plugscope_api import OutputError, Reply, SessionError
from plugscope_api.agent.session import Output


class Outputs:
    """Compiles what callers give as `output`."""

    def __init__(self) -> None:
        self._schemas = Schemas()

    def compile(self, output: Output[Any]) -> Schema | None:
        """Raises SessionError for a JSON Schema that cannot be used, which may have come from a remote caller."""
        try:
            return None if output is None else self._schemas[output]
        except ValueError as error:
            raise SessionError(f"`output` is {error}") from None


def typed(reply: Reply, schema: Schema | None) -> Reply:
    """The reply, with its `output` made into what the schema describes."""
    if schema is None:
        return reply
    try:
        return evolve(reply, output=schema.load(reply.output))
    except Mismatch as error:
        raise OutputError(f"The reply does not fit `output`: {error}") from None
