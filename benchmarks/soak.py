"""python -m benchmarks.soak [reloads] [kills] [disk] [--trio]

Each part puts a real Host through one kind of fault for a long time, asserts its promises, and gives its figures.
"""

import argparse
import gc
import json
import logging
import os
import random
import resource
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from itertools import count
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from plugscope import Host, Location
from plugscope_api import (
    Context,
    ModelReply,
    ModelRequest,
    Plugin,
    Provider,
    StoreError,
    Text,
    Tool,
    ToolCall,
    ToolReply,
    ToolUse,
    TurnFailed,
    WireProtocol,
)

LATENCY = 0.05
"""Seconds that the model takes, at most."""
VERSION = """
import anyio
from plugscope_api import Plugin, Tool
from .helper import BALLAST
{imports}

@Plugin.define("soak.reloaded")
async def plugin(ctx):
    held = open(__file__)
    ctx.scope.defer(held.close)

    async def work(input, call):
        await anyio.sleep(0.01)
        held.seek(0)  # raises if this version was closed under the call
        return "{number}"

    tool = Tool(name="work", input=dict(type="object"), execute=work, codemode=False)
    await ctx.tool.transform(lambda tools: tools.add(tool))
    await ctx.tool.hook("execute.before", lambda event: held.seek(0) and None)
    await ctx.background(anyio.sleep_forever)
    {setup}
"""
BREAKAGES = (
    {"imports": "def ("},
    {"imports": "from . import missing"},
    {"setup": "raise OSError('broken')"},
    {"setup": "await ctx.agent.transform(lambda agents: 1 / 0)"},
)


async def _complete(request: ModelRequest) -> ModelReply:
    """Calls `work` with the prompt, and then repeats its result."""
    await anyio.sleep(random.uniform(0, LATENCY))
    last = request.messages[-1]
    if isinstance(result := last.parts[0], ToolReply):
        return ModelReply((Text(f"{result.status} {result.content}"),))
    return ModelReply((ToolUse("call", "work", json.dumps({"prompt": last.text[:40]})),))


@asynccontextmanager
async def _opened(folder: Path, *, watch: bool = False) -> AsyncIterator[tuple[Host, Location, Context]]:
    contexts = []

    async def work(input: dict[str, str], call: ToolCall) -> str:
        await contexts[0].storage.update(f"ran {input['prompt']}", lambda times: times + 1, 0)
        return input["prompt"]

    @Plugin.define("soak.model")
    async def plugin(ctx: Context) -> None:
        contexts.append(ctx)
        tool = Tool(name="work", input={"type": "object"}, execute=work, codemode=False)
        await ctx.tool.transform(lambda tools: tools.add(tool))
        await ctx.protocol.transform(lambda protocols: protocols.add(WireProtocol("soak", _complete)))
        await ctx.provider.transform(lambda providers: providers.add(Provider("soak", package="soak")))

    options = {"store": folder / "store.db", "data": folder / "data", "config": {"model": "soak/model"}}
    async with Host.open(plugins=[plugin], trust=True, watch=watch, **options) as host:
        yield host, await host.location(folder), contexts[0]


async def reloads(folder: Path, times: int = 10_000, sessions: int = 50) -> dict[str, object]:
    """Edit a plugin's folder again and again, while sessions call its tool. Every third edit is broken."""
    package = folder / ".plugscope/plugins/reloaded"
    package.mkdir(parents=True)
    (package / "helper.py").write_text("BALLAST = [*range(10_000)]")  # so that one leaked module in a hundred shows
    good, turns, numbers, resting = {0}, count(), count(1), True

    def save(number: int, imports: str = "", setup: str = "") -> None:
        (package / ".new").write_text(VERSION.format(number=number, imports=imports, setup=setup))
        (package / ".new").replace(package / "__init__.py")

    async def converse() -> None:
        while not resting:
            session = await here.session.create()
            for _ in range(5):
                status, number = (await here.session.prompt(session.id, "Work.")).text.split(" ", 1)
                assert status == "completed" and int(number) in good, (status, number)
                next(turns)
                if resting:
                    break
            await here.session.remove(session.id)

    async def edit(number: int) -> None:
        if number % 3:
            good.add(number)
            save(number)
        else:
            save(number, **BREAKAGES[number // 3 % len(BREAKAGES)])
        await here.plugin.refresh()
        assert (await here.tool.call("work")).content == str(number if number % 3 else number - 1)

    save(0)
    began, samples = time.perf_counter(), []
    async with _opened(folder, watch=True) as (host, here, _):
        for _ in range(5):
            resting = False
            async with anyio.create_task_group() as group:
                for _ in range(sessions):
                    group.start_soon(converse)
                for _ in range(times // 5):
                    await edit(next(numbers))
                resting = True
            await host.settled()
            samples.append(_gauges())
    figures = {name: [sample[name] for sample in samples] for name in samples[0]}
    return {"reloads": times, "turns": next(turns), "seconds": round(time.perf_counter() - began), **figures}


def _gauges() -> dict[str, int]:
    gc.collect()
    return {
        "tasks": len(anyio.get_running_tasks()),
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/dev/fd")),
        "modules": len(sys.modules),
        "objects": sys.getallocatedblocks(),
        "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10),
    }


async def kills(folder: Path, times: int = 100) -> dict[str, object]:
    """Kill a process that is writing values and running turns, then look for all that it had acknowledged."""
    chance, totals = random.Random(0), Counter[str]()
    for number in range(times):
        command = [sys.executable, "-m", "benchmarks.soak", "--victim", str(folder), str(number)]
        async with await anyio.open_process(command, cwd=Path(__file__).parent.parent, stderr=None) as victim:
            output = BufferedByteReceiveStream(victim.stdout)
            said = await output.receive_until(b"\n", 1000) + b"\n"
            await anyio.sleep(chance.uniform(0, 0.4))
            victim.kill()
            said += b"".join([chunk async for chunk in output])
        assert victim.returncode == -9, "it had ended by itself"
        totals += await _audit(folder, [json.loads(line) for line in said.split(b"\n")[:-1]])
    return {"kills": times, **totals}


async def _victim(folder: Path, name: str) -> None:
    def acknowledge(*what: str) -> None:
        print(json.dumps(what), flush=True)

    async with _opened(folder) as (_, here, ctx), anyio.create_task_group() as group:
        for worker in range(4):
            group.start_soon(_write, here, ctx, f"{name}.{worker}", acknowledge)


async def _write(here: Location, ctx: Context, name: str, acknowledge: Callable[..., object]) -> None:
    """Values and turns, without end. A second prompt is always queued behind the one that runs."""
    session, before = await here.session.create(), None
    acknowledge("session", session.id)
    for number in count():
        key = f"{name}.{number}"
        await ctx.storage.set(key, key * 500)
        acknowledge("value", key)
        turn = await here.session.send(session.id, key)
        acknowledge("prompt", session.id, turn.id)
        if before is not None:
            acknowledge("reply", session.id, before.id, (await here.session.wait(session.id, before.id)).text)
        before = turn


async def _audit(folder: Path, acknowledged: list[list[str]]) -> Counter[str]:
    """A new Host finds all that was acknowledged, every call has one result, none ran twice, and sessions go on."""
    totals = Counter(f"{kind} acknowledged" for kind, *_ in acknowledged)
    async with _opened(folder) as (_, here, ctx):
        for kind, id, *rest in acknowledged:
            if kind == "value":
                assert await ctx.storage.get(id) == id * 500
            elif kind == "session":
                assert (await here.session.prompt(id, id)).text == f"completed {id}"
                parts = [part for message in await here.session.messages(id) for part in message.parts]
                calls, results = ([part.id for part in parts if isinstance(part, k)] for k in (ToolUse, ToolReply))
                assert calls == results
                for turn in await here.session.turns(id):
                    assert turn.status not in ("queued", "running")
                    # A turn also ends well if only the tool's own write met the full disk.
                    ran = turn.reply is not None and turn.reply.text != "crashed The call crashed with StoreError."
                    assert await ctx.storage.get(f"ran {turn.text}", 0) in ((1,) if ran else (0, 1))
                    totals[f"turns {turn.status}"] += 1
            else:
                [turn] = [turn for turn in await here.session.turns(id) if turn.id == rest[0]]
                assert kind == "prompt" or turn.reply.text == rest[1]
    with closing(sqlite3.connect(folder / "store.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return totals


async def disk(folder: Path, times: int = 50) -> dict[str, object]:
    """Let the store grow until it cannot, at a different write each time. Then make room, in the same Host."""
    chance, totals = random.Random(0), Counter[str]()

    async def until_full(name: str) -> None:
        try:
            await _write(here, ctx, name, lambda *what: acknowledged.append([*what]))
        except (StoreError, TurnFailed) as error:
            assert "Free some disk space" in str(error), error
            totals["writes refused"] += 1

    for number in range(times):
        acknowledged: list[list[str]] = []
        (place := folder / str(number)).mkdir()
        async with _opened(place) as (_, here, ctx):
            with anyio.fail_after(60):
                with _no_file_over(chance.randrange(200_000, 1_500_000)):
                    async with anyio.create_task_group() as group:
                        for worker in range(4):
                            group.start_soon(until_full, str(worker))
                    await anyio.sleep(2 * LATENCY)  # so that the turns under way meet it too
                for id in [id for kind, id, *_ in acknowledged if kind == "session"]:
                    assert (await here.session.prompt(id, f"{id}!")).text == f"completed {id}!"
        totals += await _audit(place, acknowledged)
    return {"disks filled": times, **totals}


@contextmanager
def _no_file_over(size: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


PARTS = {"reloads": reloads, "kills": kills, "disk": disk}


async def main(arguments: argparse.Namespace) -> None:
    if arguments.victim:
        return await _victim(Path(arguments.victim[0]), arguments.victim[1])
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            figures = await PARTS[name](Path(folder), *arguments.times)
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--times", type=int, nargs=1, default=[], help="in place of 10,000, 100 and 50")
    parser.add_argument("--trio", action="store_true")
    parser.add_argument("--victim", nargs=2, help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    logging.disable()  # each broken edit and each refused write is logged
    anyio.run(main, parsed, backend="trio" if parsed.trio else "asyncio")
