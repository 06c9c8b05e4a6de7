"""What goes wrong with a server. A reason reads on from its name: "exited with code 1"."""

from __future__ import annotations


class McpFailure(Exception):
    pass


class Lost(McpFailure):
    """The connection is ending under a request, which may or may not have been carried out."""


class Forgotten(Lost):
    """A remote server no longer knows our session, so it did not carry out the request."""


class Unauthorized(Lost):
    """A remote server wants somebody to sign in."""


def cause_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(McpFailure) or error).exceptions[0]
    return error


def reason_of(error: BaseException) -> str:
    if isinstance(error := cause_of(error), McpFailure):
        return str(error)
    if hasattr(error, "errors"):  # pydantic's text would quote part of the message, and part of a secret with it
        return "sent a message that is not valid MCP"
    return f"failed: {type(error).__name__}: {error}".removesuffix(": ")
