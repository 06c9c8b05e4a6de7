"""From what a server said to a typed error that says what to do, and that holds no secret."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from math import isfinite
from typing import Any

from plugscope_api import BadKey, ContextOverflow, ModelError, ModelRequest, Provider, RateLimited, StreamStalled

from ..text import one_line, redacted

_MAX_QUOTED = 600
# What an error means, in the words of each vendor that we know of. A status alone says too little.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input)( is)? too (long|large)|maximum (prompt|input) length"
    r"|request_too_large|reduce the length of the (messages|prompt)|range of input length|too many (input )?tokens"
    r"|input tokens? (count|exceed)|number of tokens allowed|tokens \+ `?max_new_tokens|current length is \d+ while"
    r"|exceeded model token limit|prompt exceeds max|input text length should not|payload size exceeds"
    r"|length limit exceeded|too large for model",
    re.I,
)
_NO_CREDIT = re.compile(
    r"insufficient.(quota|balance|credits?|funds)|billing_(error|hard_limit)|credit.balance|spend(ing)?.(limit|cap)"
    r"|usage.limits?(_reached|_exceeded|\.)|budget.(has been |is )?exceeded|exceeded.?budget|exceeded_current_quota"
    r"|RequestsPerDay|ServiceQuotaExceeded|out of credits|used all available credits",
    re.I,
)
_RATE = re.compile(r"rate.?limit|tokens per min|throttl", re.I)
_TOO_LARGE = re.compile(r"request too large", re.I)
_BAD_KEY = re.compile(r"api.?key.(is )?(not valid|invalid|expired)|(invalid|incorrect).api.?key", re.I)
_FLAGGED = re.compile(r"flagged|moderation|guardrail|content.(policy|filter)", re.I)
# An error inside a stream has no status of its own, and its code or type stands for one.
_STATUS_OF = (
    (re.compile(r"authentication|invalid_api_key"), 401),
    (re.compile(r"permission"), 403),
    (re.compile(r"rate_limit|too_many_requests"), 429),
    (re.compile(r"invalid|image|policy|content_filter|context_length"), 400),
)


def how_to_set_key(provider: Provider) -> str:
    """The advice in a BadKey."""
    variable = f"Set {' or '.join(provider.env)}, or" if provider.env else "Set"
    return f"{variable} providers.{provider.id}.settings.apiKey in plugscope.json."


def no_key(provider: Provider) -> BadKey:
    """The error for a provider that needs a key and has none."""
    return BadKey(f'{provider.id} has no key. {how_to_set_key(provider)} If it needs none, set its "env" to [].')


def stalled(provider: Provider, server: str) -> StreamStalled:
    """The error for a reply that got no further within the provider's timeout."""
    advice = f"Try again; for a slow model, raise providers.{provider.id}.settings.chunkTimeout."
    return StreamStalled(f"{server} sent no more of its reply for {provider.timeout} s. {advice}")


def refusal(request: ModelRequest, status: int | None, said: Any, headers: Mapping[str, str], key: str) -> ModelError:
    """The error for what a server `said`: its JSON, or else its text. `status` is None for an error inside a stream."""
    said = said[0] if isinstance(said, list) and said else said
    error = (said.get("error") or said) if isinstance(said, dict) else said
    detail = error if isinstance(error, dict) else {}
    provider, whole, status = request.provider, str(said), status or _status_of(detail)
    text = quoted(_words(detail) or str(error), request, key)
    answered = f"{provider.id} answered {status}" + (f" ({text})." if text else ".")
    wait = _retry_after(headers)
    retryable = status in (408, 409, 429) or status >= 500
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)

    if status < 400:
        advice = "Redirects are not followed, so that the key goes nowhere else. Make the final address its baseURL."
        return ModelError(f"{answered} {advice}", status=status)
    if status == 402 or _NO_CREDIT.search(whole):
        return ModelError(f"{answered} Add credit to the account, or choose another provider.", status=status)
    if status == 401 or (status == 403 and not _FLAGGED.search(whole)) or _BAD_KEY.search(whole):
        advice = f"It refused the key for {request.model.id}. {how_to_set_key(provider)}"
        return BadKey(f"{answered} {advice}", status=status)
    if status == 429 or _RATE.search(whole):
        if status == 413 or _TOO_LARGE.search(whole):
            advice = "The request is too large for the account's rate limit. Compact the session, or raise the limit."
            return RateLimited(f"{answered} {advice}", status=status, objection=text)
        advice = f"Try again in {wait:.0f} s." if wait else "Try again later."
        return RateLimited(f"{answered} {advice}", status=status, retryable=retryable, retry_after=wait)
    if status == 413 or _OVERFLOW.search(whole):
        advice = "Compact the session, start a new one, or choose a model with a longer context."
        return ContextOverflow(f"{answered} {advice}", status=status, objection=text)
    if status == 404:
        advice = f"Check the model's name, {request.model.wire_name!r}, and the baseURL, which usually ends in /v1."
    elif retryable:
        advice = "Try again later."
    else:
        advice = "Check the prompt, and the options of the provider, the model and the agent."
    return ModelError(f"{answered} {advice}", status=status, retryable=retryable, retry_after=wait, objection=text)


def _status_of(detail: Mapping[str, Any]) -> int:
    if re.fullmatch(r"[45]\d\d", code := str(detail.get("code"))):
        return int(code)
    return next((status for words, status in _STATUS_OF if words.search(f"{code} {detail.get('type')}")), 500)


def _words(detail: Mapping[str, Any]) -> str:
    """The message, with the field that it is about, and what a gateway was told by the provider behind it."""
    behind = metadata.get("raw") if isinstance(metadata := detail.get("metadata"), dict) else None
    message = detail.get("message")
    return ": ".join(str(each) for each in (detail.get("param"), message, behind) if each) if message else ""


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
