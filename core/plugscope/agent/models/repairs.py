"""From a provider's objection to what to leave out, so that the request can be sent again.

The rules go by what the objection names and by what the request holds, never by the model's name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal

from attrs import field, frozen

from plugscope_api import (
    ContextOverflow,
    Message,
    ModelError,
    ModelRequest,
    Omission,
    RateLimited,
    Reasoning,
    Text,
    ToolSpec,
    ToolUse,
)

from ..config.spellings import common_name
from .media import excess, image_type
from .omissions import written_by
from .sizes import estimate_tokens, files_of, images_of, unanswered

MAX_REPAIRS = 8

_REASONING = re.compile(
    r"signature|thinking.{0,3}block|redacted_thinking|encrypted|reasoning.(item|content|details)|type 'reasoning'"
    r"|extra_content|messages\W+\d+.{0,60}(reasoning|thinking)",
    re.I,
)
_IMAGE = re.compile(r"image|media.?type|mime.?type|\bvision|multi.?modal", re.I)
_FILE = re.compile(r"pdf|\bdocument|\bfile\b|input_file|file_data|filename", re.I)
_TOO_MANY = re.compile(r"\bmany\b|at most \d+|(maximum|limit) of \d+ image|number of images", re.I)
_TOOL = re.compile(r"(?:function_declarations|tools)[.\[](\d++)(?!\]?\.function_declarations)|function ['\"`]([\w-]+)")
_DEFINITION = re.compile("schema|parameters|description", re.I)
_OUTPUT = re.compile(r"(response|output|text|output_config).format|json.schema|structured.output|grammar", re.I)
_MOST_TOKENS = re.compile(r"max_\w*tokens\b.*?(?:> ?|at most |\[1, ?|equal to `?|<= ?)(\d{3,9})")
# Only what tunes a reply, or what a protocol adds unasked. Any other option may be a limit that the user relies on.
_TUNING = {
    "temperature": "temperature",
    "top_p": "top.?p",
    "top_k": "top.?k",
    "seed": r"\bseed\b",
    "frequency_penalty": "frequency.?penalty",
    "presence_penalty": "presence.?penalty",
    "verbosity": "verbosity",
    "reasoning_summary": "summar",
    "thinking": "thinking",
    "reasoning_effort": "effort|reasoning|thinking",
    "reasoning": "reasoning",
    "output_config": "output_config|effort",
}
_ADDED = {"stream_options": "stream_options", "prompt_cache_key": "prompt_cache_key", "include": "encrypted.content"}


@frozen
class Repair:
    """A change to a request: what is left out, the `options` to lay over its own, and the `tool` to withhold.

    `output` is a schema to ask for by a tool, since the provider's structured output does not take it.
    """

    omission: Omission
    options: Mapping[str, Any] = field(factory=dict)
    tool: ToolSpec | None = None
    output: Mapping[str, Any] | None = None


def tuning_of(options: Mapping[str, Any]) -> str:
    """The options that a repair can change, as text. While it stays the same, so does the need for that repair."""
    return repr([item for item in options.items() if common_name(item[0]) in _TUNING or "token" in item[0].lower()])


def repairs_for(
    error: ModelError, request: ModelRequest, tools: Sequence[ToolSpec], made: Sequence[Repair]
) -> list[Repair]:
    """What to change after this error, on top of the repairs `made`. Nothing, if no change is likely to help."""
    if (said := error.objection) is None or len(made) >= MAX_REPAIRS:
        return []
    messages = request.messages
    if isinstance(error, ContextOverflow | RateLimited):
        return _new(_for_size(said, error.status, messages), made)[:1]
    named = _new(_for_named(said, request, tools), made)[:1]
    if named or error.status not in (400, 403, 422):
        return named
    if request.output is not None:
        return [_by_tool(said, request.output)]
    files = _leaving_out("files", filter(_has_file, _untried(request)), said)  # often just "unsupported content type"
    return _new([files], made) or _new(_for_unnamed(said, messages), made)


def _untried(request: ModelRequest) -> list[Message]:
    """The messages since this model's last reply."""
    return [*takewhile(lambda each: not written_by(each, request.model.id), reversed(request.messages))][::-1]


def _left_by_earlier_turns(messages: Sequence[Message]) -> list[Message]:
    """The messages before the newest prompt that got no reply, most likely because their turn was refused."""
    stored = [each for each in unanswered(messages) if each.id]  # a summary has no id, nor has what a hook adds
    prompts = [index for index, each in enumerate(stored) if each.role == "user" and not each.synthetic]
    return stored[: prompts[-1]] if prompts else []


def _new(repairs: Iterable[Repair], made: Sequence[Repair]) -> list[Repair]:
    tried = {(each.omission.kind, each.omission.names) for each in made}
    return [each for each in repairs if each.omission.names and (each.omission.kind, each.omission.names) not in tried]


def _for_size(said: str, status: int | None, messages: Sequence[Message]) -> Iterator[Repair]:
    """A conversation that has merely grown long is for compaction to shorten."""
    left = _left_by_earlier_turns(messages)
    if 4 * sum(map(estimate_tokens, left)) > sum(map(estimate_tokens, messages)):
        yield _leaving_out("content", left, said)
    yield _leaving_out("files", filter(_has_file, left), said)
    if status == 413:
        yield _leaving_out("files", filter(_has_file, messages[:-1]), said)
        yield _leaving_out("images", filter(_has_image, messages[:-1]), said)


def _for_named(said: str, request: ModelRequest, tools: Sequence[ToolSpec]) -> Iterator[Repair]:
    if _DEFINITION.search(said) and (found := _TOOL.search(said)):
        for number, (sent, tool) in enumerate(zip(request.tools, tools, strict=False)):
            if found[1] == str(number) or found[2] == sent.id:
                yield Repair(Omission("tool", (tool.id,), said), tool=tool)
    if request.output is not None and _OUTPUT.search(said):
        yield _by_tool(said, request.output)
    if _REASONING.search(said):
        yield _leaving_out("reasoning", filter(_has_reasoning, request.messages), said)
    if _FILE.search(said):
        for suspects in (_untried(request), request.messages):
            yield _leaving_out("files", filter(_has_file, suspects), said)
    if _IMAGE.search(said):
        yield from _for_images(said, request.messages)
    yield from _for_options(said, request.options)


def _for_images(said: str, messages: Sequence[Message]) -> Iterator[Repair]:
    """The likeliest first."""
    shown, new = [*filter(_has_image, messages)], [*filter(_has_image, unanswered(messages))]
    odd = [each for each in shown if any(not image_type(image.data) or excess(image) for image in images_of(each))]
    for suspects in (odd, shown[:-1] if _TOO_MANY.search(said) else new, shown):
        yield _leaving_out("images", suspects, said)


def _for_options(said: str, options: Mapping[str, Any]) -> Iterator[Repair]:
    given = {common_name(name): value for name, value in options.items()}
    changes: list[dict[str, Any]] = [
        {name: None}
        for name, pattern in (_TUNING | _ADDED).items()
        if (name in _ADDED or given.get(name) is not None) and re.search(pattern, said, re.I)
    ]
    limit = "max_completion_tokens" if given.get("max_completion_tokens") else "max_tokens"
    if (most := _MOST_TOKENS.search(said)) and not (isinstance(given.get(limit), int) and given[limit] <= int(most[1])):
        changes.append({limit: int(most[1])})
    elif "max_completion_tokens" in said and given.get("max_tokens"):
        changes.append({"max_tokens": None, "max_completion_tokens": given["max_tokens"]})
    for change in changes:
        yield Repair(Omission("option", (next(iter(change)),), said), change)


def _for_unnamed(said: str, messages: Sequence[Message]) -> Iterator[Repair]:
    """The newest prompt stays: if that is what was refused, its turn fails, and the next leaves it out."""
    left = _left_by_earlier_turns(messages)
    if sum(message.role == "user" and not message.synthetic for message in left) > 1:  # leaving those out did not help
        left = [*[each for each in messages if each.role == "assistant" and each.id][-1:], *left]
        yield _leaving_out("images", filter(_has_image, messages[:-1]), said)
    yield _leaving_out("content", left, said)
    yield _leaving_out("reasoning", filter(_has_reasoning, messages), said)


def _by_tool(said: str, output: Mapping[str, Any]) -> Repair:
    return Repair(Omission("option", ("structured_output",), said), output=output)


def _leaving_out(
    kind: Literal["reasoning", "images", "files", "content"], messages: Iterable[Message], said: str
) -> Repair:
    return Repair(Omission(kind, tuple(message.id for message in messages), said))


def _has_file(message: Message) -> bool:
    return any(files_of(message))


def _has_image(message: Message) -> bool:
    return any(images_of(message))


def _has_reasoning(message: Message) -> bool:
    return any(
        isinstance(part, Reasoning) or (isinstance(part, Text | ToolUse) and part.provider_data)
        for part in message.parts
    )
