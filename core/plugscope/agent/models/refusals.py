"""From what a server said to a typed error that says what to do, and that holds no secret."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from math import isfinite
from typing import Any

from plugscope_api import BadKey, ContextOverflow, ModelError, ModelRequest, Provider, RateLimited

from ..text import one_line, redacted

_MAX_QUOTED = 600
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum prompt length|request_too_large", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error")
# An error inside a stream has no status of its own, and its type stands for one.
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
}


def how_to_set_key(provider: Provider) -> str:
    variable = f"Set {' or '.join(provider.env)}, or" if provider.env else "Set"
    return f"{variable} providers.{provider.id}.settings.apiKey in plugscope.json."


def refusal(request: ModelRequest, status: int | None, said: Any, headers: Mapping[str, str], key: str) -> ModelError:
    """`said` is the response's JSON, or else its text. `status` is None for an error inside a stream."""
    error = said.get("error", said) if isinstance(said, dict) else said
    detail = error if isinstance(error, dict) else {}
    if status is None:
        code = detail.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else _STATUS_OF.get(str(detail.get("type")), 500)
    provider, whole = request.provider, str(error)
    text = quoted(str(detail.get("message") or error), request, key)
    answered = f"{provider.id} answered {status}" + (f" ({text})." if text else ".")
    wait = _retry_after(headers)
    retryable = status in (408, 409, 429) or status >= 500
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)

    if status < 400:
        advice = "Redirects are not followed, so that the key goes nowhere else. Make the final address its baseURL."
        return ModelError(f"{answered} {advice}", status=status)
    if status in (401, 403):
        advice = f"It refused the key for {request.model.id}. {how_to_set_key(provider)}"
        return BadKey(f"{answered} {advice}", status=status)
    if status == 402 or _NO_CREDIT.search(whole):
        return ModelError(f"{answered} Add credit to the account, or choose another provider.", status=status)
    if status == 429:
        advice = f"Try again in {wait:.0f} s." if wait else "Try again later."
        return RateLimited(f"{answered} {advice}", status=status, retryable=retryable, retry_after=wait)
    if status == 413 or _OVERFLOW.search(whole):
        advice = "Compact the session, start a new one, or choose a model with a longer context."
        return ContextOverflow(f"{answered} {advice}", status=status)
    if status == 404:
        advice = f"Check the model's name, {request.model.wire_name!r}, and the baseURL, which usually ends in /v1."
    else:
        advice = "Try again later." if retryable else "Check the options of the provider, the model and the agent."
    return ModelError(f"{answered} {advice}", status=status, retryable=retryable, retry_after=wait)


def quoted(text: str, request: ModelRequest, key: str) -> str:
    """One short line of a server's text, less the secrets that it may echo. `key` is the one that hooks left."""
    secrets = {key, request.credential.secret if request.credential else ""}
    secrets.update(word for value in request.headers.values() for word in value.split() if len(word) >= 8)
    return one_line(redacted(text, (secret for secret in secrets if len(secret) > 3), "[hidden]")[:_MAX_QUOTED])


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) / per_second):
                return max(0, seconds)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - time.time())
    return None
