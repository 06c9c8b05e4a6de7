"""What grows with sessions: their number, their histories, and the requests that carry those to a provider."""

import json
from contextlib import asynccontextmanager

import anyio
import anyio.abc
from anyio.streams.buffered import BufferedByteReceiveStream

from .parts import INSTANT, calling, model, tools

_PROMPTS = 5


def _openai(words):
    for word in words:
        yield {"choices": [{"index": 0, "delta": {"content": word}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


def _anthropic(words):
    yield {"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 1}}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in words:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


PROTOCOLS = {"openai-compatible": _openai, "anthropic": _anthropic}


@asynccontextmanager
async def providers(words):
    """Config for a provider of each protocol on loopback, which streams these words; and the requests' bodies."""
    bodies = []
    replies = {
        name: "".join(f"data: {json.dumps(event)}\n\n" for event in events(words)).encode()
        for name, events in PROTOCOLS.items()
    }

    async def answer(connection):
        async with connection:
            received = BufferedByteReceiveStream(connection)
            head = (await received.receive_until(b"\r\n\r\n", 1 << 16)).decode().lower()
            bodies.append(await received.receive_exactly(int(head.partition("content-length:")[2].split()[0])))
            await connection.send(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
            await connection.send(replies[head.split("/")[1]])

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, answer)
        url = f"http://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}"
        given = {f"own-{name}": {"package": name, "settings": {"baseURL": f"{url}/{name}"}} for name in PROTOCOLS}
        yield {"providers": given}, bodies
        tasks.cancel_scope.cancel()


async def history(trial):
    steps = trial.size // 2
    async with (
        providers(["done"]) as (config, bodies),
        trial.location(tools(1), calling(steps), config=config | {"agents": {"build": {"steps": steps + 1}}}) as here,
    ):
        session = await here.session.create(model=INSTANT)
        with trial.timing("history: a turn that makes n messages", trial.size):
            assert (await here.session.prompt(session.id, "Go")).text == "done"
        with trial.timing("history: read n messages", trial.size):
            assert len(await here.session.messages(session.id)) == trial.size + 2
        with trial.timing("history: resume after n messages, 5 times", _PROMPTS * trial.size):
            for _ in range(_PROMPTS):
                assert (await here.session.prompt(session.id, "More")).text == "done"
        for name in PROTOCOLS:
            await here.session.prompt(session.id, "Connect", model=f"own-{name}/m")
            with trial.timing(f"history: send n messages by {name}, 5 times", _PROMPTS * trial.size):
                for _ in range(_PROMPTS):
                    assert (await here.session.prompt(session.id, "More", model=f"own-{name}/m")).text == "done"
            assert bodies[-1].count(b"some words") == 40 * trial.size


async def wide_steps(trial):
    words = [f"word{number} " for number in range(10 * trial.size)]
    async with (
        providers(words) as (config, bodies),
        trial.location(tools(trial.size, codemode=False), calling(1, trial.size), config=config) as here,
    ):
        session = await here.session.create(model=INSTANT)
        with trial.timing("step: n tool calls side by side", trial.size):
            assert (await here.session.prompt(session.id, "Go")).text == "done"
        for name in PROTOCOLS:
            session = await here.session.create(model=f"own-{name}/m")
            with trial.timing(f"step: n tools out and 10n words in, by {name}", trial.size):
                assert (await here.session.prompt(session.id, "Go")).text == "".join(words)
            assert bodies[-1].count(b"Echoes for") == trial.size


async def sessions(trial):
    async def prompt(session):
        assert (await here.session.prompt(session.id, "Go")).text == "done"

    async with trial.location(model()) as here:
        with trial.timing("sessions: create n", trial.size):
            made = [await here.session.create(model=INSTANT) for _ in range(trial.size)]
        with trial.timing("sessions: prompt n at once", trial.size):
            async with anyio.create_task_group() as tasks:
                for session in made:
                    tasks.start_soon(prompt, session)
        with trial.timing("sessions: prompt one of n", 20):
            for session in made[:20]:
                await prompt(session)
        with trial.timing("sessions: list n", trial.size):
            assert len(await here.session.list()) == trial.size
        with trial.timing("sessions: remove n", trial.size):
            for session in made:
                await here.session.remove(session.id)
        assert await here.session.list() == []
        session = await here.session.create(model=INSTANT)
        queued = trial.size // 10
        with trial.timing("sessions: queue n/10 prompts, by the messages sent", queued**2):
            turns = [await here.session.send(session.id, "Go") for _ in range(queued)]
            assert (await here.session.wait(session.id, turns[-1].id)).text == "done"


USUAL_SIZES = {history: 200, wide_steps: 100, sessions: 100}
