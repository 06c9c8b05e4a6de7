"""One worker. A prompt is `chat JOB`, or `[subagent] work|refund JOB` for a call of that tool."""

import json
import os
import random
import socket
import sys
import time

import anyio

from plugscope import Host, Timeouts
from plugscope.agent import holders
from plugscope.cli.serve import _run
from plugscope.server import Limits, Server, Tenant, bearer
from plugscope_api import ModelReply, Plugin, Provider, Text, Tool, ToolCall, ToolReply, ToolUse, WireProtocol

from .plants import PLANTS

TENANTS = ("alder", "birch", "cedar", "damson")
CONFIG = {"model": "failover/model", "permission": {"work": "allow", "subagent": "allow", "refund": "ask"}}


def agent(log):
    def note(what, job):
        os.write(log, json.dumps([what, job, os.getpid(), time.time()]).encode() + b"\n")

    async def complete(request):
        prompt = next(message for message in reversed(request.messages) if message.role == "user").text
        (tool, rest), job = prompt.split(" ", 1), prompt.split()[-1]
        note("model", job)
        result = request.messages[-1].parts[0]
        words = [f"{job} ", "was ", result.status] if isinstance(result, ToolReply) else [f"{job} ", "begins"]
        for word in words:
            request.on_delta(Text(word))
            await anyio.sleep(random.choice((0, 0, 0.05)))
        input = {"agent": "general", "prompt": rest} if tool == "subagent" else {"job": job}
        calls = (
            []
            if tool == "chat" or isinstance(result, ToolReply)
            else [ToolUse(f"{job}_{tool}", tool, json.dumps(input))]
        )
        return ModelReply((Text("".join(words)), *calls))

    @Plugin.define("failover")
    async def plugin(ctx):
        async def work(job: str, call: ToolCall) -> str:
            """Read a value, and after a while store one."""
            note(call.id.split("_")[1], job)
            with anyio.CancelScope(shield=True):  # so that only a fence can stop a worker that has been replaced
                some = await ctx.storage.location.scan(limit=1)
                await anyio.sleep(0.3)
                await ctx.storage.location.set(f"{call.session_id} {job}", os.getpid())
            return f"did {job}, and saw {some}"

        await ctx.tool.transform(lambda tools: [tools.add(Tool.of(work, name=name)) for name in ("work", "refund")])
        await ctx.protocol.transform(lambda protocols: protocols.add(WireProtocol("failover", complete)))
        await ctx.provider.transform(lambda providers: providers.add(Provider("failover", package="failover")))

    return plugin


async def serve(listener: socket.socket, folder, store, claim):
    plugin = agent(os.open(folder / "actions", os.O_WRONLY | os.O_APPEND))
    store += f"&application_name=plugscope-{os.getpid()}"
    options = {"config": CONFIG, "data": folder / "data", "ask": "queue", "watch": False}
    async with Host.open(plugins=[plugin], store=store, timeouts=Timeouts(claim=claim, grace=0.1), **options) as host:
        tenants = {name: Tenant(await host.location(workspace=name), grants=["*"]) for name in TENANTS}

        async def authenticate(request, _):
            return tenants.get(bearer(request))

        server = Server(authenticate, limits=Limits(drain=0.1))  # so short that a deploy cuts some turns off
        async with server.serving(host):
            await _run(server, listener, f"{os.getpid()} serves")


def main(listener, folder, store, claim, remote, plant):
    with open(folder / "workers.log", "a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    if remote:  # nobody can tell that it has exited
        holders._machine = lambda: f"machine-{os.getpid()}"
    if plant:
        PLANTS[plant]()
    anyio.run(serve, listener, folder, store, claim, backend_options={"use_uvloop": True})
