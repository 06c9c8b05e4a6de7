"""The scripted model: `script/<file>` replays a JSON file. The conversation itself says which step is next."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from stat import S_ISREG
from typing import Any, NamedTuple

from plugscope.kernel import Registry, real
from plugscope_api import (
    Context,
    LocationRef,
    Message,
    Model,
    ModelEditor,
    ModelError,
    ModelReply,
    ModelRequest,
    Part,
    Plugin,
    Provider,
    Text,
    ToolReply,
    ToolUse,
    Usage,
    WireProtocol,
)
from plugscope_api.lowlevel import suggest

from ...config import config_in

DEFAULT = "script/default"
MAX_BYTES = 16 << 20
_SHAPE = '{"steps": [{"text": "...", "tool_calls": [{"tool": "name", "input": {}}]}]}'
_CALL_ID = re.compile(r"replay_(\d{1,9})_")


class Step(NamedTuple):
    """One reply of a script: its text, each call's tool and input, and what it is said to have used."""

    text: str
    calls: Sequence[tuple[str, str]] = ()
    usage: Usage = Usage()


_NO_MODEL = Step(
    'This is a replay, not a model: none is chosen. Pass --model provider/model, or set "model" in plugscope.json. '
    "The providers openai, anthropic and openrouter read their usual key variable, and ollama needs none."
)


@Plugin.define("plugscope.provider.script")
async def plugin(ctx: Context) -> None:
    """Adds the provider `script`, and makes its replay the default model."""
    scripts = _Scripts(ctx.location, ctx.service(Registry))

    def models(editor: ModelEditor) -> None:
        editor.add(Model(DEFAULT, name="A replay that says how to choose a model", replay=True))
        editor.set_default(DEFAULT)

    protocol = WireProtocol("script", scripts.complete, replay=True, structured_output=True)
    await ctx.protocol.transform(lambda protocols: protocols.add(protocol))
    await ctx.provider.transform(lambda providers: providers.add(Provider("script", "Replay", package="script")))
    await ctx.model.transform(models)


class _Scripts:
    def __init__(self, location: LocationRef, registry: Registry) -> None:
        self._location = location
        self._registry = registry
        self._parsed: dict[str, tuple[object, list[Step]]] = {}

    async def complete(self, request: ModelRequest) -> ModelReply:
        name = request.model.id.partition("/")[2]
        steps, number = ([_NO_MODEL], 0) if request.model.id == DEFAULT else (self._load(name), _next(request.messages))
        if number >= len(steps) > 0 and _goes_on(request.messages[-1]):
            number = len(steps) - 1
        if number >= len(steps):
            raise ModelError(f"The script {name} has no step {number + 1}. End it with a step that calls no tool.")
        text, calls, usage = steps[number]
        if "{results}" in text:
            text = text.replace("{results}", _results(request.messages))
        parts: list[Part] = [ToolUse(f"replay_{number}_{os.urandom(8).hex()}", *call) for call in calls]
        if text:
            request.on_delta(said := Text(text))
            parts.insert(0, said)
        return ModelReply(tuple(parts), usage, replay=True)

    def _load(self, name: str) -> list[Step]:
        path, trusted = self._location.directory / name, config_in(self._registry.current).trusted
        try:
            if not (self._location.has_directory or (trusted and os.path.isabs(name))):
                raise ValueError("this Location has no directory")
            if not trusted and not real(path).is_relative_to(self._location.project):
                raise ValueError("it is outside the project, which is not trusted. Move it inside, or pass --trust")
            status = path.stat()
            if not S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
                raise ValueError(f"it must be a file of at most {MAX_BYTES >> 20} MiB")
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            if name not in self._parsed or self._parsed[name][0] != stamp:
                self._parsed[name] = (stamp, _parse(json.loads(path.read_bytes())))
        except (OSError, ValueError, RecursionError) as error:
            raise ModelError(f"The script {name} cannot be replayed: {error}") from None
        return self._parsed[name][1]


def _next(messages: Sequence[Message]) -> int:
    """How many replies there have been since the last prompt. Our call ids say so, which saves counting them all."""
    replies = 0
    for message in reversed(messages):
        if message.role == "user" and not _goes_on(message):
            break
        if message.role == "assistant":
            replies += 1
            for part in message.parts:
                if isinstance(part, ToolUse) and (ours := _CALL_ID.match(part.id)):
                    return int(ours[1]) + replies
    return replies


def _goes_on(message: Message) -> bool:
    """Whether it asks for more of the same turn. A script then goes on, or says its last step again."""
    return message.synthetic and message.metadata.get("source") in ("idle", "repair")


def _results(messages: Sequence[Message]) -> str:
    recent = [*takewhile(lambda message: message.role != "user", reversed(messages))]
    return "\n".join(part.content for each in reversed(recent) for part in each.parts if isinstance(part, ToolReply))


def _parse(data: Any) -> list[Step]:
    steps = data.get("steps") if isinstance(data, dict) else data
    if not isinstance(steps, list):
        raise ValueError(f"it has no list of steps. A script looks like {_SHAPE}")
    return [_step(step, f"step {number}") for number, step in enumerate(steps, 1)]


def _step(data: Any, where: str) -> Step:
    _check(data, where, text=str, tool_calls=list, output=object, usage=dict)
    usage, counts = data.get("usage", {}), dict.fromkeys(("input", "output", "cache_read", "cache_write"), int)
    _check(usage, f"the usage of {where}", **counts, cost=int | float)
    calls = []
    for call in data.get("tool_calls", ()):
        _check(call, f"a call in {where}", tool=str, input=object)
        if "tool" not in call:
            raise ValueError(f"a call in {where} names no tool. A script looks like {_SHAPE}")
        input = call.get("input", {})
        calls.append((call["tool"], input if isinstance(input, str) else json.dumps(input)))
    return Step(json.dumps(data["output"]) if "output" in data else data.get("text", ""), calls, Usage(**usage))


def _check(data: Any, where: str, **kinds: Any) -> None:
    if not isinstance(data, dict):
        raise ValueError(f"{where} is not an object. A script looks like {_SHAPE}")
    for key, value in data.items():
        if key not in kinds:
            raise ValueError(f"{where} has the unknown key {key!r}.{suggest(key, [*kinds])}")
        if not isinstance(value, kinds[key]):
            raise ValueError(f"{key!r} in {where} has the wrong type. A script looks like {_SHAPE}")
