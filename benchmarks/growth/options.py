"""What grows in one turn: its output, fallbacks, budget, files, events and spans; and a tenant's grants."""

import json
import os
from unittest.mock import patch

import anyio

from plugscope_api import Budget, File, Model, Plugin, RateLimited, Text, TextDelta

from .conversations import PROTOCOLS, providers
from .parts import INSTANT, calling, gate, model, tools
from .trial import CALLS
from .ways import http, python, through


async def options(trial, way):
    size, names = trial.size, [f"field{number}" for number in range(trial.size)]
    row = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    answers = {
        "Rows": json.dumps({"rows": [{"name": name} for name in names * 10]}),
        "Fields": json.dumps({name: {"name": name} for name in names}),
    }

    def answer(request):
        if "busy" in request.model.id:
            raise RateLimited("busy", retryable=True)
        return [Text(answers.get(request.messages[-1].text, "done"))]

    @Plugin.define("bench.models")
    async def models(ctx):
        await ctx.model.transform(lambda editor: [editor.add(Model(id)) for id in busy])
        await ctx.model.transform(lambda editor: editor.update(INSTANT, structured_output=True))

    busy = [f"instant/busy{number}" for number in range(size // 100)]
    rows = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}}
    fields = {"type": "object", "properties": dict.fromkeys(names, row)}
    files = [File("text/csv", b"a,b\n" * 100, f"{name}.csv") for name in names[::10]]
    async with way(trial, model(answer), models) as at:
        for work, units, text, given in (
            ("a typed output of 10n records", size, "Rows", {"output": rows}),
            ("a typed output of n fields", size, "Fields", {"output": fields}),
            ("fall back past n/100 models", len(busy) + 1, "Go", {"model": [*busy, INSTANT]}),
            ("attach n/10 files", size, "Go", {"attachments": files}),
            ("attach a file of n KB", size, "Go", {"attachments": [File("text/csv", b"a,b\n" * 250 * size)]}),
        ):
            session = await at.here.session.create(model=INSTANT)
            with at.timing(f"turn: {work}", units):
                reply = await at.api.session.prompt(id=session.id, text=text, **given)
            assert reply.text == answers.get(text, "done") and (reply.output is not None) == ("output" in given)


async def budget(trial, way):
    async with way(trial, tools(1), calling(trial.size)) as at:
        session = await at.here.session.create(model=INSTANT)
        with at.timing("turn: n steps within a budget", trial.size):
            reply = await at.api.session.prompt(id=session.id, text="Go", budget=Budget(tokens=10**12))
        assert reply.steps == trial.size + 1


async def streams(trial, way):
    async def deltas(id):
        if way is python:
            async with await at.here.session.stream(id, "Go") as events:
                return [event.text async for event in events if isinstance(event, TextDelta)]
        async with at.api.client.stream("POST", "/session/stream", json={"id": id, "text": "Go"}) as answer:
            events = [json.loads(line[5:]) async for line in answer.aiter_lines() if line.startswith("data:")]
        return [event["text"] for event in events if event["type"] == TextDelta.type]

    words = [f"word{number} " for number in range(trial.size)]
    async with providers(words) as (config, _), way(trial, config=config) as at:
        session = await at.here.session.create(model="own-anthropic/m")
        with at.timing("turn: stream n deltas", trial.size):
            assert "".join(await deltas(session.id)) == "".join(words)


async def documents(trial):
    document = File("application/pdf", b"%PDF-1.7\n" + b"x" * 1000 * trial.size + b"\n%%EOF\n", "long.pdf")
    async with providers(["done"]) as (config, bodies), trial.location(config=config) as here:
        for name in PROTOCOLS:
            session = await here.session.create(model=f"own-{name}/m")
            with trial.timing(f"turn: send a PDF of n KB, by {name}", trial.size):
                assert (await here.session.prompt(session.id, "Go", attachments=[document])).text == "done"
            assert len(bodies[-1]) > len(document.data)


async def wakes(trial):
    entered, opened = anyio.Event(), anyio.Event()
    async with trial.location(gate(opened, entered.set), model()) as here:
        session = await here.session.create(model=INSTANT)
        turn = await here.session.wake(session.id, "Go")
        await entered.wait()
        with trial.timing("turn: n wakes join it", trial.size):
            for number in range(trial.size):
                await here.session.wake(session.id, str(number))
            opened.set()
            await here.session.settled(session.id)
        assert sum(each.joined == turn.id for each in await here.session.turns(session.id)) == trial.size


async def traced(trial):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    with patch.dict(os.environ, OTEL_SDK_DISABLED="false"):
        exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with patch("opentelemetry.trace.get_tracer_provider", lambda: provider):  # one that is set could not be unset
        async with trial.location(tools(1), calling(trial.size)) as here:
            session = await here.session.create(model=INSTANT)
            with trial.timing("turn: n traced steps", trial.size):
                assert (await here.session.prompt(session.id, "Go")).text == "done"
    assert len(exporter.get_finished_spans()) > 2 * trial.size


async def grants(trial):
    given = [f"{kind}:other{number}" for number in range(trial.size // 2) for kind in ("agent", "model")]
    async with http(trial, model(), grants=given) as at:
        made = [await at.here.session.create(model=INSTANT) for _ in range(CALLS // 5)]
        with at.timing("grants: a prompt under n", len(made)):
            for session in made:
                assert (await at.api.session.prompt(id=session.id, text="Go")).text == "done"


_BOTH = (python, http)
USUAL_SIZES = (
    through(_BOTH, options, 100)
    | through(_BOTH, budget, 50)
    | through(_BOTH, streams, 400)
    | {documents: 300, wakes: 50, traced: 50, grants: 20}
)
